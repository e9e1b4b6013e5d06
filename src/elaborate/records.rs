//! Built-in functions on lists of records, such as `[figures(name: V1, rf: 1.3), …]`.

use std::collections::HashSet;

use super::context::Context;
use super::fields::{Field, Fields};
use super::value::{Call, EvalResult, Value, ValueKind};
use crate::diagnostic::{Diagnostic, Site, suggest_choices};
use crate::syntax;

/// Returns the argument `name` of `record`. A call with named arguments is a record.
pub fn get_record_field<'a>(record: &'a Call, name: &str, site: &Site) -> EvalResult<&'a Value> {
    let fields = (record.arguments.iter()).filter_map(|(k, v)| Some((&*k.as_ref()?.text, v)));
    if let Some((_, value)) = fields.clone().find(|(key, _)| *key == name) {
        return Ok(value);
    }
    let keys = Vec::from_iter(fields.map(|(key, _)| key));
    let error = Diagnostic::error(format!("`{}(…)` has no field `{name}`", record.name.text));
    Err((error.with_label(site, "not recognised")).help(suggest_choices(name, &keys)))?
}

/// Converts a word or a number to a comparison key. Some areas have numeric names.
pub fn read_key(field: Field) -> EvalResult<String> {
    match field.value.kind {
        ValueKind::Number(number) => Ok(number.to_string()),
        _ => field.to_text().map(String::from),
    }
}

impl Context<'_> {
    pub fn evaluate_length(&mut self, call: &syntax::Call) -> EvalResult<ValueKind> {
        let (arguments, site) = (self.evaluate_arguments(call), self.get_site(call.span));
        let mut fields = Fields::new("`length`", &site, &arguments);
        let length = fields.read_required("list", "length(areas)", |list| match &list.value.kind {
            ValueKind::List(items) => Ok(ValueKind::Number(items.len() as f64)),
            _ => list.reject_value("a list", "put it in square brackets"),
        });
        fields.check_entries()?;
        Ok(length.unwrap_or(ValueKind::Error))
    }

    /// `select(records, field: values, …)` keeps the records in which every named field has one of
    /// its `values`. `pick` also rejects a value that no record has.
    pub fn select_records(&mut self, call: &syntax::Call) -> EvalResult<ValueKind> {
        let arguments = self.evaluate_arguments(call);
        let usage_error = || self.diagnose_arguments(call, "rows, source: [V1, V2]");
        let [(None, list), conditions @ ..] = &arguments[..] else {
            return Err(usage_error().into());
        };
        let (records, list) = (list.flatten_items(), Field::new("the first argument", list));
        let mut mask = vec![true; records.len()];
        for (key, values) in conditions {
            let key = key.as_ref().ok_or_else(usage_error)?;
            let (key, site) = (&*key.text, self.get_site(key.span));
            let actual = list.map_items(|item| match &item.value.kind {
                ValueKind::Call(call) => {
                    read_key(Field::new(key, get_record_field(call, key, &site)?))
                }
                _ => item.reject_value("a list of records", "write one as in `row(source: V1)`"),
            })?;
            let actual = Vec::from_iter(actual.iter().map(String::as_str));
            let known: HashSet<&str> = actual.iter().copied().collect();
            let expected = Field::new(key, values).map_items(|field| {
                let word = read_key(field)?;
                if &*call.name.text == "pick" && !known.contains(&*word) {
                    Err(Diagnostic::error(format!("unknown {key} `{word}`"))
                        .with_label(&field.value.site, "not among the choices")
                        .help(suggest_choices(&word, &actual)))?;
                }
                Ok(word)
            })?;
            let expected: HashSet<String> = expected.into_iter().collect();
            for (is_selected, word) in mask.iter_mut().zip(actual) {
                *is_selected &= expected.contains(word);
            }
        }
        let selected = (records.into_iter().zip(mask)).filter(|&(_, is_selected)| is_selected);
        Ok(selected.map(|(record, _)| record.clone()).collect())
    }
}
