//! The syntax tree of a `.net` file.

use std::rc::Rc;

use crate::diagnostic::Span;

/// The name of the call that represents `a + b` in a sweep's `pass`.
pub const PASS_CHAIN: &str = "+";

#[derive(Debug, Default)]
pub struct Ast {
    pub statements: Vec<Statement>,
    /// In source order, each from its `#` to the end of its line.
    #[allow(
        dead_code,
        reason = "printed through `Debug`, and compared by the fuzzer"
    )]
    pub comments: Vec<Span>,
    /// False if the braces are unbalanced, in which case statements may be in the wrong scope.
    pub is_reliable: bool,
}

#[derive(Debug)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum StatementKind {
    Param(Name, Expression),
    Let(Name, Expression),
    Input(Name, Properties),
    Areas(Vec<Name>, Vec<Statement>),
    Streams(Vec<Name>, Vec<Statement>),
    Layer(Name, Option<Selection>, Properties),
    /// Sources, targets and properties.
    Connection(Vec<Path>, Vec<Path>, Properties),
    Template(Rc<Template>),
    Call(Call),
    For(Name, Selection, Vec<Statement>),
    LayerDefaults(Properties),
    ConnectionDefaults(Properties),
    SweepDefaults(Properties),
    Import(Name),
    Prune(PruneMeasure, Expression),
    Readout(Vec<Path>, Properties),
    Train(Name, Properties),
    Rewrite(Vec<Call>),
    Sweep(Option<Name>, Properties),
    Short(Properties),
    /// Text that did not parse. Its error has been reported.
    Invalid,
}

/// An identifier, or a string without its quotes.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: Rc<str>,
    pub is_quoted: bool,
    pub span: Span,
}

impl Name {
    pub fn new(text: &str, span: Span) -> Self {
        Self {
            text: text.into(),
            is_quoted: false,
            span,
        }
    }
}

#[derive(Debug)]
pub struct Template {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Vec<Statement>,
}

/// The quantity that `prune` compares with its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneMeasure {
    Flne,
    /// `flne` divided by the total `flne` into the target.
    Share,
}

#[derive(Debug, Default)]
pub struct Properties {
    pub entries: Vec<(Name, Expression)>,
    /// Entries that did not parse. Their errors have been reported.
    pub invalid: Vec<Span>,
}

#[derive(Debug)]
pub struct Expression {
    pub kind: ExpressionKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExpressionKind {
    Number(f64),
    /// A variable, a word such as `relu`, a string or layers, depending on the context.
    Path(Path),
    Call(Call),
    List(Vec<Expression>),
    Group(Box<Expression>),
    Negation(Box<Expression>),
    /// Left-associative operators of equal precedence.
    Arithmetic(Box<Expression>, Vec<(Operator, Expression)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Debug)]
pub struct Call {
    pub name: Name,
    pub arguments: Vec<(Option<Name>, Expression)>,
    pub span: Span,
}

/// `V2.*.L4` or `unit[0..i]`. The first segment is never a subscript.
#[derive(Debug)]
pub struct Path {
    pub segments: Vec<Segment>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Segment {
    Name(Name),
    Wildcard,
    Subscript(Selection),
}

/// `first`, or the half-open range `first..end`.
#[derive(Debug)]
pub struct Selection {
    pub first: Expression,
    pub end: Option<Expression>,
    pub span: Span,
}
