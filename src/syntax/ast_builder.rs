//! Converts pest's parse tree into the typed syntax tree.

use std::rc::Rc;

use pest::iterators::Pair;

use super::ast::*;
use super::grammar::Rule;
use super::parse_errors::{build_diagnostic, diagnose_stray_brace, diagnose_unclosed_brace};
use crate::diagnostic::{Diagnostic, Diagnostics, FileId, Site, Span};
use crate::limits::MAX_NAME_BYTES;

pub type Node<'a> = Pair<'a, Rule>;

pub struct AstBuilder<'a> {
    file: FileId,
    diagnostics: &'a mut Diagnostics,
    pub are_braces_balanced: bool,
}

/// Returns the children of `node`, without punctuation.
fn get_children(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    use Rule::*;
    node.into_inner().filter(|child| {
        !matches!(child.as_rule(), arrow | colon | comma | dot | dots | EOI)
            && !matches!(child.as_rule(), equals | less_than | in_keyword)
            && !matches!(child.as_rule(), open_brace | open_bracket | open_paren)
            && !matches!(child.as_rule(), close_brace | close_bracket | close_paren)
    })
}

fn take_node<'a>(nodes: &mut impl Iterator<Item = Node<'a>>) -> Node<'a> {
    nodes.next().expect("the grammar requires this child")
}

impl<'a> AstBuilder<'a> {
    pub fn new(file: FileId, diagnostics: &'a mut Diagnostics) -> Self {
        Self {
            file,
            diagnostics,
            are_braces_balanced: true,
        }
    }

    /// Ends at the last token, whereas pest's span includes trailing spaces and comments.
    fn get_span(&self, node: &Node) -> Span {
        let mut last = node.clone();
        while let Some(child) = last.clone().into_inner().next_back() {
            last = child;
        }
        let end = last.as_span().start() + last.as_str().trim_end().len();
        Span::new(self.file, node.as_span().start(), end)
    }

    fn report_invalid_node(&mut self, rule: Rule, node: &Node) {
        if !self.diagnostics.is_truncated() {
            let error = build_diagnostic(rule, node.as_str().trim_end(), self.get_span(node));
            self.diagnostics.add_diagnostic(error);
        }
    }

    fn check_closing_brace(&mut self, node: &Node) -> bool {
        let mut tokens = node.clone().into_inner();
        let open_brace = self.get_span(&take_node(&mut tokens));
        let is_closed = tokens.next_back().map(|last| last.as_rule()) == Some(Rule::close_brace);
        if !is_closed {
            let error = diagnose_unclosed_brace(node, open_brace);
            self.diagnostics.add_diagnostic(error);
        }
        is_closed
    }

    pub fn build_statements(&mut self, node: Node<'a>) -> Vec<Statement> {
        if node.as_rule() == Rule::block {
            self.are_braces_balanced &= self.check_closing_brace(&node);
        }
        let statements = get_children(node).map(|child| Statement {
            span: self.get_span(&child),
            kind: self.build_statement(child),
        });
        statements.collect()
    }

    fn build_statement(&mut self, node: Node<'a>) -> StatementKind {
        use StatementKind::*;
        let parts = &mut get_children(node.clone()).peekable();
        match node.as_rule() {
            Rule::param => Param(self.take_name(parts), self.take_expression(parts)),
            Rule::let_binding => Let(self.take_name(parts), self.take_expression(parts)),
            Rule::input => Input(self.take_name(parts), self.take_properties(parts)),
            rule @ (Rule::area | Rule::stream) => {
                let names = std::iter::from_fn(|| parts.next_if(|p| p.as_rule() != Rule::block));
                let names = names.map(|name| self.build_name(name)).collect();
                let variant = if rule == Rule::area { Areas } else { Streams };
                variant(names, self.build_statements(take_node(parts)))
            }
            Rule::layer => {
                let name = self.take_name(parts);
                let subscript = parts.next_if(|part| part.as_rule() == Rule::subscript);
                let indices = subscript.map(|node| self.take_selection(&mut get_children(node)));
                Layer(name, indices, self.take_properties(parts))
            }
            Rule::connection => {
                let (sources, targets) = (self.take_paths(parts), self.take_paths(parts));
                Connection(sources, targets, self.take_properties(parts))
            }
            Rule::template => Template(Rc::new(self::Template {
                name: self.take_name(parts),
                parameters: (get_children(take_node(parts)).map(|p| self.build_name(p))).collect(),
                body: self.build_statements(take_node(parts)),
            })),
            Rule::call => Call(self.build_call(node)),
            Rule::for_loop => {
                let (variable, iterable) = (self.take_name(parts), self.take_selection(parts));
                For(variable, iterable, self.build_statements(take_node(parts)))
            }
            Rule::defaults => match take_node(parts).as_str() {
                "layer" => LayerDefaults(self.take_properties(parts)),
                "sweep" => SweepDefaults(self.take_properties(parts)),
                _ => ConnectionDefaults(self.take_properties(parts)),
            },
            Rule::import => Import(self.take_name(parts)),
            Rule::prune => match take_node(parts).as_str() {
                "flne" => Prune(PruneMeasure::Flne, self.take_expression(parts)),
                _ => Prune(PruneMeasure::Share, self.take_expression(parts)),
            },
            Rule::readout => Readout(self.take_paths(parts), self.take_properties(parts)),
            Rule::train => Train(self.take_name(parts), self.take_properties(parts)),
            Rule::rewrite => Rewrite(self.build_calls(node)),
            Rule::sweep => {
                let name = parts.next_if(|part| part.as_rule() != Rule::properties);
                let name = name.map(|name| self.build_name(name));
                Sweep(name, self.take_properties(parts))
            }
            Rule::short => Short(self.take_properties(parts)),
            Rule::stray_brace => {
                self.are_braces_balanced = false;
                (self.diagnostics).add_diagnostic(diagnose_stray_brace(self.get_span(&node)));
                Invalid
            }
            _ => {
                self.report_invalid_node(Rule::single_statement, &node);
                Invalid
            }
        }
    }

    fn take_properties(&mut self, parts: &mut impl Iterator<Item = Node<'a>>) -> Properties {
        parts.next().map_or_else(Properties::default, |node| {
            self.check_closing_brace(&node);
            self.build_entries(node)
        })
    }

    pub fn build_entries(&mut self, node: Node<'a>) -> Properties {
        let mut properties = Properties::default();
        for entry in get_children(node) {
            if entry.as_rule() == Rule::property {
                let parts = &mut get_children(entry);
                (properties.entries).push((self.take_name(parts), self.take_expression(parts)));
            } else {
                self.report_invalid_node(Rule::single_property, &entry);
                properties.invalid.push(self.get_span(&entry));
            }
        }
        properties
    }

    fn take_name(&mut self, parts: &mut impl Iterator<Item = Node<'a>>) -> Name {
        self.build_name(take_node(parts))
    }

    fn build_name(&mut self, node: Node<'a>) -> Name {
        let (text, span) = (node.as_str().trim_matches('"'), self.get_span(&node));
        if text.len() > MAX_NAME_BYTES {
            let error = Diagnostic::error(format!("a name is longer than {MAX_NAME_BYTES} bytes"));
            (self.diagnostics).add_diagnostic(error.with_label(&Site::from(span), "shorten this"));
        }
        Name {
            text: text[..text.floor_char_boundary(MAX_NAME_BYTES)].into(),
            is_quoted: node.as_rule() == Rule::string,
            span,
        }
    }

    fn take_expression(&mut self, parts: &mut impl Iterator<Item = Node<'a>>) -> Expression {
        self.build_expression(take_node(parts))
    }

    pub fn build_expression(&mut self, node: Node<'a>) -> Expression {
        let parts = &mut get_children(node.clone()).peekable();
        let kind = match node.as_rule() {
            Rule::expression | Rule::product => {
                let first = self.take_expression(parts);
                let mut rest = Vec::new();
                while let Some(operator) = parts.next() {
                    let operator = match operator.as_rule() {
                        Rule::plus => Operator::Add,
                        Rule::minus => Operator::Subtract,
                        Rule::times => Operator::Multiply,
                        _ => Operator::Divide,
                    };
                    rest.push((operator, self.take_expression(parts)));
                }
                if rest.is_empty() {
                    return first;
                }
                ExpressionKind::Arithmetic(Box::new(first), rest)
            }
            Rule::operand => match parts.next_if(|part| part.as_rule() == Rule::minus) {
                Some(_) => ExpressionKind::Negation(Box::new(self.take_expression(parts))),
                None => return self.take_expression(parts),
            },
            Rule::group => ExpressionKind::Group(Box::new(self.take_expression(parts))),
            Rule::list | Rule::pass_list => {
                ExpressionKind::List(parts.map(|item| self.build_expression(item)).collect())
            }
            Rule::pass_chain => {
                let passes = parts.filter(|part| part.as_rule() == Rule::pass);
                let arguments = passes.map(|pass| (None, self.build_expression(pass)));
                ExpressionKind::Call(Call {
                    arguments: arguments.collect(),
                    name: Name::new(PASS_CHAIN, self.get_span(&node)),
                    span: self.get_span(&node),
                })
            }
            Rule::call | Rule::pass => ExpressionKind::Call(self.build_call(node.clone())),
            Rule::path => ExpressionKind::Path(self.build_path(node.clone())),
            _ => ExpressionKind::Number(node.as_str().parse().expect("the grammar checked it")),
        };
        let span = self.get_span(&node);
        Expression { kind, span }
    }

    pub fn build_calls(&mut self, node: Node<'a>) -> Vec<Call> {
        Vec::from_iter(get_children(node).map(|call| self.build_call(call)))
    }

    fn build_call(&mut self, node: Node<'a>) -> Call {
        let span = self.get_span(&node);
        let parts = &mut get_children(node);
        let name = self.take_name(parts);
        let arguments = parts.flat_map(get_children).map(|argument| {
            let parts = &mut get_children(argument).peekable();
            let key = parts.next_if(|part| part.as_rule() == Rule::identifier);
            let key = key.map(|key| self.build_name(key));
            (key, self.take_expression(parts))
        });
        Call {
            name,
            arguments: arguments.collect(),
            span,
        }
    }

    fn take_paths(&mut self, parts: &mut impl Iterator<Item = Node<'a>>) -> Vec<Path> {
        Vec::from_iter(get_children(take_node(parts)).map(|path| self.build_path(path)))
    }

    fn build_path(&mut self, node: Node<'a>) -> Path {
        let span = self.get_span(&node);
        let segments = Vec::from_iter(get_children(node).map(|node| match node.as_rule() {
            Rule::wildcard => Segment::Wildcard,
            Rule::subscript => Segment::Subscript(self.take_selection(&mut get_children(node))),
            _ => Segment::Name(self.build_name(node)),
        }));
        Path { segments, span }
    }

    fn take_selection(&mut self, parts: &mut impl Iterator<Item = Node<'a>>) -> Selection {
        let node = take_node(parts);
        let span = self.get_span(&node);
        let bounds = &mut get_children(node);
        let first = self.take_expression(bounds);
        let end = bounds.next().map(|end| self.build_expression(end));
        Selection { first, end, span }
    }
}
