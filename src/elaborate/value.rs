//! The values and errors of evaluation.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use crate::diagnostic::{Diagnostic, Site};
use crate::network::path::quote_name;
use crate::syntax::{Name, PASS_CHAIN};

/// The word for a missing measurement.
pub const NONE: &str = "none";

/// The properties of a sweep, in source order. Each is a single value or a list of alternatives.
pub type Axes = Vec<(Name, Value)>;

#[derive(Clone, Debug)]
pub struct Value {
    pub kind: ValueKind,
    pub site: Site,
}

#[derive(Clone, Debug)]
pub enum ValueKind {
    /// Always finite.
    Number(f64),
    /// A word, a string or layers. Layers are resolved after all have been declared.
    Path(Rc<[Step]>),
    List(Rc<[Value]>),
    Call(Rc<Call>),
    /// Replaces a value whose error has been reported, and suppresses further errors.
    Error,
}

#[derive(Debug)]
pub struct Call {
    pub name: Name,
    pub arguments: Vec<(Option<Name>, Value)>,
}

/// An evaluated path segment.
#[derive(Clone, Debug)]
pub enum Step {
    Name(Rc<str>, Site),
    Wildcard,
    Index(usize),
    Range(Range<usize>),
}

impl Step {
    pub fn as_name(&self) -> Option<&str> {
        match self {
            Self::Name(name, _) => Some(name),
            _ => None,
        }
    }
}

pub type EvalResult<T> = Result<T, EvalError>;

/// Empty if the cause has already been reported.
#[derive(Debug, Default)]
pub struct EvalError {
    pub errors: Vec<Diagnostic>,
    /// Words and calls found where a number is expected. Their diagnostics need the `Context`.
    pub undefined: Vec<Value>,
}

impl EvalError {
    pub fn merge_errors(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.undefined.extend(other.undefined);
    }

    /// Converts to diagnostics without a `Context`, and therefore without spelling suggestions.
    pub fn into_errors(self) -> Vec<Diagnostic> {
        let undefined = self.undefined.iter().map(|value| {
            Diagnostic::error(format!("{} is not a number", value.kind))
                .with_label(&value.site, "expected a number")
        });
        self.errors.into_iter().chain(undefined).collect()
    }
}

impl From<Diagnostic> for EvalError {
    fn from(diagnostic: Diagnostic) -> Self {
        let (errors, undefined) = (vec![diagnostic], Vec::new());
        Self { errors, undefined }
    }
}

impl Value {
    pub fn new(kind: ValueKind, site: &Site) -> Self {
        let site = site.clone();
        Self { kind, site }
    }

    /// Returns the text of a single name, quoted or not.
    pub fn as_word(&self) -> Option<&str> {
        match &self.kind {
            ValueKind::Path(steps) if let [step] = &steps[..] => step.as_name(),
            _ => None,
        }
    }

    /// Accepts a quoted name, or an unquoted one such as `ventral.net`, which parses as a path.
    pub fn to_file_name(&self) -> Option<String> {
        let ValueKind::Path(steps) = &self.kind else {
            return None;
        };
        let names: Option<Vec<_>> = steps.iter().map(Step::as_name).collect();
        Some(names?.join("."))
    }

    pub fn to_source(&self) -> String {
        match &self.kind {
            ValueKind::Number(_) | ValueKind::Error => self.kind.to_string(),
            ValueKind::Path(steps) => format_path_with(steps, quote_name),
            ValueKind::List(items) => {
                let items = Vec::from_iter(items.iter().map(Self::to_source));
                format!("[{}]", items.join(", "))
            }
            ValueKind::Call(call) => {
                let arguments = call.arguments.iter().map(|(name, value)| match name {
                    Some(name) => format!("{}: {}", name.text, value.to_source()),
                    None => value.to_source(),
                });
                match (&*call.name.text, Vec::from_iter(arguments)) {
                    (PASS_CHAIN, passes) => passes.join(" + "),
                    (name, arguments) if arguments.is_empty() => name.into(),
                    (name, arguments) => format!("{name}({})", arguments.join(", ")),
                }
            }
        }
    }

    /// Flattens nested lists. Any other value is a list of one item.
    pub fn flatten_items(&self) -> Vec<&Self> {
        match &self.kind {
            ValueKind::List(items) => items.iter().flat_map(Self::flatten_items).collect(),
            _ => vec![self],
        }
    }
}

impl ValueKind {
    pub fn from_word(word: &str, site: &Site) -> Self {
        Self::Path([Step::Name(word.into(), site.clone())].into())
    }

    /// Returns the node count and the nesting depth.
    pub fn measure_size(&self) -> (usize, usize) {
        let add = |(count, depth): (usize, usize), child: &Value| {
            let (child_count, child_depth) = child.kind.measure_size();
            (count + child_count, depth.max(child_depth + 1))
        };
        match self {
            Self::Number(_) | Self::Error => (1, 0),
            Self::Path(steps) => (steps.len(), steps.len() / 4),
            Self::List(items) => items.iter().fold((1, 1), add),
            Self::Call(call) => call.arguments.iter().map(|(_, v)| v).fold((1, 1), add),
        }
    }
}

impl FromIterator<Value> for ValueKind {
    fn from_iter<T: IntoIterator<Item = Value>>(items: T) -> Self {
        Self::List(items.into_iter().collect())
    }
}

/// A short description for error messages.
impl fmt::Display for ValueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => f.write_str(format!("{number:?}").trim_end_matches(".0")),
            Self::Path(steps) => write!(f, "`{}`", format_path(steps)),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Call(call) => write!(f, "`{}(…)`", call.name.text),
            Self::Error => f.write_str("not known"),
        }
    }
}

/// Formats a path without quoting its names.
pub fn format_path(steps: &[Step]) -> String {
    format_path_with(steps, str::to_owned)
}

fn format_path_with(steps: &[Step], format_name: fn(&str) -> String) -> String {
    let text = steps.iter().map(|step| match step {
        Step::Name(name, _) => format!(".{}", format_name(name)),
        Step::Wildcard => ".*".into(),
        Step::Index(index) => format!("[{index}]"),
        Step::Range(range) => format!("[{range:?}]"),
    });
    text.collect::<String>().chars().skip(1).collect()
}
