//! Typed access to properties and arguments. An entry that is never read is an error.

use std::ops::{Bound, RangeBounds, RangeInclusive};

use super::value::{EvalError, EvalResult, NONE, Value, ValueKind};
use crate::diagnostic::{Diagnostic, Site, find_nearest_name, format_list, suggest_choices};
use crate::network::ROUNDING_TOLERANCE;
use crate::syntax::Name;

/// A value, with the name that its errors use.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn new(name: &'a str, value: &'a Value) -> Self {
        Self { name, value }
    }

    /// Fails with "`name` must be `expected`", or silently if the value is already an error.
    pub fn reject_value<T>(self, expected: &str, help: impl Into<String>) -> EvalResult<T> {
        let Self { name, value } = self;
        let title = match value.kind {
            ValueKind::Error => return Err(EvalError::default()),
            _ if name.contains(' ') => format!("{name} must be {expected}"),
            _ => format!("`{name}` must be {expected}"),
        };
        let label = format!("this is {}", value.kind);
        Err(Diagnostic::error(title)
            .with_label(&value.site, label)
            .help(help))?
    }

    pub fn to_number(self) -> EvalResult<f64> {
        if let ValueKind::Number(number) = self.value.kind {
            return Ok(number);
        }
        if self.value.as_word().is_some() || matches!(self.value.kind, ValueKind::Call(_)) {
            let (errors, undefined) = (Vec::new(), vec![self.value.clone()]);
            return Err(EvalError { errors, undefined });
        }
        let help = "write one number, or the name of a `param` or `let`";
        self.reject_value("a number", help)
    }

    pub fn to_real(self, range: impl RangeBounds<f64>) -> EvalResult<f64> {
        let number = self.to_number()?;
        if range.contains(&number) {
            return Ok(number);
        }
        let describe = |bound: Bound<&f64>, closed: &str, open: &str| match bound {
            Bound::Included(limit) => Some(format!("{closed} {limit}")),
            Bound::Excluded(limit) => Some(format!("{open} {limit}")),
            Bound::Unbounded => None,
        };
        let low = describe(range.start_bound(), "at least", "above");
        let high = describe(range.end_bound(), "at most", "under");
        let expected = format_list(low.into_iter().chain(high), "and");
        // A decay rate is never a percentage: `momentum: 9` is a typo for 0.9.
        let is_percentage = number >= 5.0 && !matches!(self.name, "momentum" | "betas");
        let help = match is_percentage && range.contains(&(number / 100.0)) {
            true => format!("for {number}%, write `{}`", number / 100.0),
            false => format!("write a number that is {expected}"),
        };
        self.reject_value(&expected, help)
    }

    pub fn to_positive(self) -> EvalResult<f64> {
        self.to_real((Bound::Excluded(0.0), Bound::Unbounded))
    }

    /// Accepts the interval (0, 1].
    pub fn to_fraction(self) -> EvalResult<f64> {
        self.to_real((Bound::Excluded(0.0), Bound::Included(1.0)))
    }

    pub fn to_count(self, range: RangeInclusive<usize>) -> EvalResult<usize> {
        let (number, (min, max)) = (self.to_number()?, range.into_inner());
        let integer = number.round();
        if (number - integer).abs() > ROUNDING_TOLERANCE {
            let help = "put it in `round(…)`, `floor(…)` or `ceil(…)`";
            self.reject_value("an integer", help)
        } else if integer < min as f64 {
            self.reject_value(&format!("at least {min}"), format!("write {min} or more"))
        } else if integer > max as f64 {
            self.reject_value(&format!("at most {max}"), format!("write {max} or less"))
        } else {
            Ok(integer as usize)
        }
    }

    /// Accepts a word or a string.
    pub fn to_text(self) -> EvalResult<&'a str> {
        let reject = || self.reject_value("a name", "put it in double quotes");
        self.value.as_word().map_or_else(reject, Ok)
    }

    pub fn to_choice<T: Copy>(self, choices: &[(&str, T)]) -> EvalResult<T> {
        let word = self.value.as_word().unwrap_or_default();
        if let Some(&(_, choice)) = choices.iter().find(|(name, _)| *name == word) {
            return Ok(choice);
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        let expected = format_list(names.iter().map(|name| format!("`{name}`")), "or");
        self.reject_value(&expected, suggest_choices(word, &names))
    }

    pub fn to_boolean(self) -> EvalResult<bool> {
        self.to_choice(&[("true", true), ("false", false)])
    }

    /// Reads every item of a list, and collects the errors of all items.
    pub fn map_items<T>(self, read: impl Fn(Self) -> EvalResult<T>) -> EvalResult<Vec<T>> {
        let (mut items, mut error) = (Vec::new(), None::<EvalError>);
        for value in self.value.flatten_items() {
            match read(Field { value, ..self }) {
                Ok(item) => items.push(item),
                Err(item_error) => error.get_or_insert_default().merge_errors(item_error),
            }
        }
        error.map_or(Ok(items), Err)
    }

    /// Accepts a list of exactly `N` items.
    pub fn to_tuple<const N: usize>(self, example: &str) -> EvalResult<[Self; N]> {
        self.map_items(Ok)?.try_into().or_else(|_| {
            let help = format!("write it as in `{}: {example}`", self.name);
            self.reject_value(&format!("a list of {N}"), help)
        })
    }

    /// Accepts one of `names`, with optional arguments, and passes both to `read`.
    pub fn read_call<T>(
        self,
        category: &str,
        names: &[&str],
        read: impl FnOnce(&str, &mut Fields<'a>) -> Option<T>,
    ) -> EvalResult<T> {
        let (name, arguments) = match (&self.value.kind, self.value.as_word()) {
            (ValueKind::Call(call), _) => (&*call.name.text, &call.arguments[..]),
            (_, Some(word)) => (word, &[][..]),
            _ => {
                let expected = format!("a name of a known {category}");
                // A qualified name, such as `nn.ReLU`, is matched by its last component.
                let source = self.value.to_source();
                let name = source.rsplit('.').next().unwrap_or_default();
                return self.reject_value(&expected, suggest_choices(name, names));
            }
        };
        if !names.contains(&name) {
            Err(Diagnostic::error(format!("unknown {category} `{name}`"))
                .with_label(&self.value.site, "not recognised")
                .help(suggest_choices(name, names)))?;
        }
        let mut fields = Fields::new(format!("`{name}`"), &self.value.site, arguments);
        let result = read(name, &mut fields);
        fields.check_entries()?;
        result.ok_or_else(EvalError::default)
    }
}

/// The properties of a statement, or the arguments of a call. Each `read_*` method returns `None`
/// for an absent or invalid field, and defers the error to `check_entries`.
pub struct Fields<'a> {
    /// Some entries did not parse, so missing fields are not reported.
    pub has_syntax_errors: bool,
    owner: String,
    site: &'a Site,
    entries: &'a [(Option<Name>, Value)],
    known: Vec<&'a str>,
    invalid: Vec<&'a str>,
    /// The number of positional entries read so far.
    positional_count: usize,
    /// The name of each missing required field, with a usage example.
    missing: Vec<(&'a str, &'a str)>,
    error: Option<EvalError>,
}

impl<'a> Fields<'a> {
    pub fn new(
        owner: impl Into<String>,
        site: &'a Site,
        entries: &'a [(Option<Name>, Value)],
    ) -> Self {
        Self {
            has_syntax_errors: false,
            owner: owner.into(),
            site,
            entries,
            known: Vec::new(),
            invalid: Vec::new(),
            positional_count: 0,
            missing: Vec::new(),
            error: None,
        }
    }

    fn add_error(&mut self, error: impl Into<EvalError>) {
        (self.error.get_or_insert_default()).merge_errors(error.into());
    }

    fn record_result<T>(&mut self, name: &'a str, result: EvalResult<T>) -> Option<T> {
        self.invalid.extend(result.is_err().then_some(name));
        result.map_err(|error| self.add_error(error)).ok()
    }

    fn get_site(&self, &Name { span, .. }: &Name) -> Site {
        let expansion = self.site.expansion.clone();
        Site { span, expansion }
    }

    fn list_entries(&self) -> impl Iterator<Item = (&'a Name, &'a Value)> + use<'a> {
        (self.entries.iter()).filter_map(|(key, value)| Some((key.as_ref()?, value)))
    }

    fn peek_argument(&self) -> Option<&'a Value> {
        let mut positional = self.entries.iter().filter(|(key, _)| key.is_none());
        Some(&positional.nth(self.positional_count)?.1)
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.list_entries().any(|(key, _)| &*key.text == name)
    }

    pub fn read_field<T>(&mut self, name: &'a str, read: impl Reader<'a, T>) -> Option<T> {
        self.known.push(name);
        let mut matches = self.list_entries().filter(|(key, _)| &*key.text == name);
        let (first, value) = matches.next()?;
        if let Some((duplicate, _)) = matches.next() {
            let error = Diagnostic::error(format!("`{name}` is given twice"))
                .with_label(&self.get_site(duplicate), "again here")
                .with_label(&self.get_site(first), "first here");
            self.add_error(error.help("remove one"));
        }
        self.record_result(name, read(Field { name, value }))
    }

    /// Like `read_field`, with a `default` of type `T` or `Option<T>`.
    pub fn read_value<T, D: From<T>>(
        &mut self,
        name: &'a str,
        default: D,
        read: impl Reader<'a, T>,
    ) -> D {
        self.read_field(name, read).map_or(default, D::from)
    }

    /// Like `read_value`, but the word `none` overrides `default` with `None`.
    pub fn read_option<T>(
        &mut self,
        name: &'a str,
        default: Option<T>,
        read: impl Reader<'a, T>,
    ) -> Option<T> {
        self.read_value(name, default, |field| match field.value.as_word() {
            Some(NONE) => Ok(None),
            _ => read(field).map(Some),
        })
    }

    /// Reads an argument that is either named or positional.
    pub fn read_argument<T>(&mut self, name: &'a str, read: impl Reader<'a, T>) -> Option<T> {
        let Some(value) = self.peek_argument().filter(|_| !self.has_field(name)) else {
            return self.read_field(name, read);
        };
        self.known.push(name);
        self.positional_count += 1;
        self.record_result(name, read(Field { name, value }))
    }

    /// Like `read_argument`, but an absent argument is an error.
    pub fn read_required<T>(
        &mut self,
        name: &'a str,
        example: &'a str,
        read: impl Reader<'a, T>,
    ) -> Option<T> {
        if !self.has_syntax_errors && !self.has_field(name) && self.peek_argument().is_none() {
            self.missing.push((name, example));
        }
        self.read_argument(name, read)
    }

    /// Whether one of `names` is invalid, or may be what an unknown or unparsed entry meant.
    pub fn has_invalid_field(&self, names: &[&str]) -> bool {
        self.has_syntax_errors
            || names.iter().any(|name| self.invalid.contains(name))
            || (self.list_entries()).any(|(key, _)| !self.known.contains(&&*key.text))
    }

    /// Returns the deferred errors, and one for each unread or missing entry.
    pub fn check_entries(mut self) -> EvalResult<()> {
        let owner = std::mem::take(&mut self.owner);
        for (key @ Name { text, .. }, _) in self.list_entries() {
            if !self.known.contains(&&**text) {
                let nearest = find_nearest_name(text, self.known.iter().copied());
                self.missing.retain(|(name, _)| Some(*name) != nearest);
                let error = Diagnostic::error(format!("{owner} has no property `{text}`"));
                let error = error.with_label(&self.get_site(key), "not recognised");
                self.add_error(error.help(suggest_choices(text, &self.known)));
            }
        }
        if let Some(extra) = self.peek_argument() {
            let help = match self.known.get(self.positional_count) {
                Some(name) => format!("give it a name, as in `{name}: …`"),
                None => "remove it".into(),
            };
            let error = Diagnostic::error(format!("too many arguments for {owner}"));
            self.add_error(error.with_label(&extra.site, "not expected").help(help));
        }
        for (name, example) in std::mem::take(&mut self.missing) {
            let error = Diagnostic::error(format!("{owner} needs `{name}`"));
            let error = error.with_label(self.site, format!("no `{name}` here"));
            self.add_error(error.help(format!("write it as in `{example}`")));
        }
        self.error.map_or(Ok(()), Err)
    }
}

/// Converts a field to a `T`.
pub trait Reader<'a, T>: FnOnce(Field<'a>) -> EvalResult<T> {}

impl<'a, T, F: FnOnce(Field<'a>) -> EvalResult<T>> Reader<'a, T> for F {}
