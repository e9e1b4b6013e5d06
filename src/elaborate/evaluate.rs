//! Evaluates expressions.

use super::context::Context;
use super::fields::Field;
use super::records::get_record_field;
use super::value::{Call, EvalResult, NONE, Step, Value, ValueKind};
use crate::diagnostic::{Diagnostic, Span, find_spelling_correction, suggest_choices};
use crate::limits::MAX_NESTING;
use crate::network::{ROUNDING_TOLERANCE, round_half_up};
use crate::syntax::{self, Expression, ExpressionKind, Name, Operator, Path, Segment, Selection};

const FUNCTIONS: [&str; 5] = ["round", "floor", "ceil", "min", "max"];
/// Exceeds every count within the limits, and is exact as an `f64`.
const MAX_INDEX: usize = 1 << 50;

impl Context<'_> {
    pub fn evaluate_expression(&mut self, expression: &Expression) -> Value {
        use ExpressionKind::*;
        let kind = match &expression.kind {
            _ if !self.consume_budget(1, expression.span) => Ok(ValueKind::Error),
            Path(path) => return self.evaluate_path(path, false),
            Call(call) => return self.evaluate_call(call),
            Group(inner) => Ok(self.evaluate_expression(inner).kind),
            Number(number) => Ok(ValueKind::Number(*number)),
            Negation(inner) => (self.evaluate_number(inner)).map(|n| ValueKind::Number(0.0 - n)),
            Arithmetic(first, rest) => Ok(self.evaluate_arithmetic(first, rest)),
            List(items) => Ok(items.iter().map(|e| self.evaluate_expression(e)).collect()),
        };
        self.validate_value(kind, expression.span)
    }

    pub fn evaluate_property(&mut self, name: &Name, value: &Expression) -> Value {
        let text = self.diagnostics.sources.get_excerpt(value.span);
        let is_unquoted = || !text.contains(|c: char| c == '"' || c.is_whitespace());
        let kind = match &value.kind {
            // `data: fashion-mnist` and `data: sets/cifar` are names, not arithmetic.
            ExpressionKind::Arithmetic(..) if &*name.text == "data" && is_unquoted() => {
                ValueKind::from_word(text, &self.get_site(value.span))
            }
            ExpressionKind::List(items) if &*name.text == "data" => {
                ValueKind::from_iter(items.iter().map(|item| self.evaluate_property(name, item)))
            }
            _ => return self.evaluate_expression(value),
        };
        self.validate_value(Ok(kind), value.span)
    }

    /// Reports an error in `kind` or an exceeded limit, and then returns an error value.
    fn validate_value(&mut self, kind: EvalResult<ValueKind>, span: Span) -> Value {
        let kind = self.handle_result(kind).unwrap_or(ValueKind::Error);
        let ((node_count, depth), site) = (kind.measure_size(), self.get_site(span));
        match kind {
            _ if !self.consume_budget(node_count - 1, span) => {}
            ValueKind::Number(number) if !number.is_finite() => {
                let error = Diagnostic::error("a number is not finite");
                self.report_error(error.with_label(&site, "this divides by zero, or overflows"));
            }
            _ if depth > MAX_NESTING => {
                let title = format!("a value nests more than {MAX_NESTING} deep");
                self.report_error(Diagnostic::from_limit(title, &site));
            }
            _ => return Value { kind, site },
        }
        Value::new(ValueKind::Error, &site)
    }

    fn evaluate_number(&mut self, expression: &Expression) -> EvalResult<f64> {
        Field::new("this value", &self.evaluate_expression(expression)).to_number()
    }

    /// Builds the error for a word or a call where a number is expected.
    pub fn diagnose_unknown_value(&self, value: &Value) -> Option<Diagnostic> {
        let error = match (&value.kind, value.as_word()) {
            (ValueKind::Call(call), _) => {
                Diagnostic::error(format!("unknown function `{}`", call.name.text))
                    .help(suggest_choices(&call.name.text, &FUNCTIONS))
            }
            (ValueKind::Path(steps), Some(NONE)) if let Step::Name(_, origin) = &steps[0] => {
                Diagnostic::error("a measurement is missing")
                    .with_label(origin, "this gives none")
                    .help("fill it in; `table` takes `missing_sln` for rows with no SLN")
            }
            (_, Some(word)) if !self.is_error_suppressed(word) => {
                let names = self.frames.iter().flat_map(|frame| frame.values.keys());
                let help = match find_spelling_correction(word, names.map(|name| &**name)) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None if matches!(word, "same" | "valid") => {
                        "omit `padding` to keep the map's size, or write 0 for none".into()
                    }
                    None if !syntax::is_identifier(word) => "write a number without quotes".into(),
                    None => format!("define it above this line, as in `param {word} = 16`"),
                };
                Diagnostic::error(format!("unknown value `{word}`")).help(help)
            }
            _ => return None,
        };
        Some(error.with_label(&value.site, "expected a number"))
    }

    fn evaluate_arithmetic(
        &mut self,
        first: &Expression,
        rest: &[(Operator, Expression)],
    ) -> ValueKind {
        let first = self.evaluate_number(first);
        let mut total = self.handle_result(first);
        for (operator, operand) in rest {
            let operand = self.evaluate_number(operand);
            let operands = total.zip(self.handle_result(operand));
            total = operands.map(|(left, right)| match operator {
                Operator::Add => left + right,
                Operator::Subtract => left - right,
                Operator::Multiply => left * right,
                Operator::Divide => left / right,
            });
        }
        total.map_or(ValueKind::Error, ValueKind::Number)
    }

    pub fn evaluate_arguments(&mut self, call: &syntax::Call) -> Vec<(Option<Name>, Value)> {
        (call.arguments.iter())
            .map(|(name, value)| (name.clone(), self.evaluate_expression(value)))
            .collect()
    }

    /// Applies a built-in function. Any other call, such as `maxpool(2)`, evaluates to a record.
    pub fn evaluate_call(&mut self, call: &syntax::Call) -> Value {
        let kind = match &*call.name.text {
            name if FUNCTIONS.contains(&name) => self.apply_function(call).map(ValueKind::Number),
            "select" | "pick" => self.select_records(call),
            "length" => self.evaluate_length(call),
            "table" => self.evaluate_table(call),
            _ => {
                let (name, arguments) = (call.name.clone(), self.evaluate_arguments(call));
                Ok(ValueKind::Call(Call { name, arguments }.into()))
            }
        };
        self.validate_value(kind, call.span)
    }

    fn apply_function(&mut self, call: &syntax::Call) -> EvalResult<f64> {
        let numbers = call.arguments.iter().map(|(_, e)| self.evaluate_number(e));
        let numbers: Vec<f64> = numbers.collect::<Result<_, _>>()?;
        let is_positional = call.arguments.iter().all(|(name, _)| name.is_none());
        Ok(match (&*call.name.text, &numbers[..]) {
            ("round", &[number]) if is_positional => round_half_up(number),
            ("floor", &[number]) if is_positional => (number + ROUNDING_TOLERANCE).floor(),
            ("ceil", &[number]) if is_positional => (number - ROUNDING_TOLERANCE).ceil() + 0.0,
            ("min", &[first, ..]) if is_positional => numbers.into_iter().fold(first, f64::min),
            ("max", &[first, ..]) if is_positional => numbers.into_iter().fold(first, f64::max),
            ("min" | "max", _) => Err(self.diagnose_arguments(call, "width, 8"))?,
            _ => Err(self.diagnose_arguments(call, "width / 3"))?,
        })
    }

    pub fn diagnose_arguments(&self, call: &syntax::Call, example: &str) -> Diagnostic {
        Diagnostic::error(format!("wrong arguments for `{}`", call.name.text))
            .with_label(&self.get_site(call.span), "here")
            .help(format!("write it as in `{}({example})`", call.name.text))
    }

    /// If `expects_layers` is set, a numeric variable does not shadow a layer of the same name.
    pub fn evaluate_path(&mut self, path: &Path, expects_layers: bool) -> Value {
        let (start, rest) = if let [Segment::Name(name), rest @ ..] = &path.segments[..]
            && !name.is_quoted
            && let Some((variable, _)) = self.find_value(&name.text)
            && !(expects_layers && matches!(variable.kind, ValueKind::Number(_)))
        {
            (variable.kind.clone(), rest)
        } else {
            (ValueKind::Path([].into()), &path.segments[..])
        };
        let apply = |kind, segment| self.apply_segment(kind, segment, path.span);
        let kind = rest.iter().try_fold(start, apply);
        self.validate_value(kind, path.span)
    }

    fn apply_segment(
        &mut self,
        kind: ValueKind,
        segment: &Segment,
        path: Span,
    ) -> EvalResult<ValueKind> {
        use ValueKind::{Call, Error, List, Path};
        let step = match segment {
            Segment::Name(name) => Step::Name(name.text.clone(), self.get_site(name.span)),
            Segment::Wildcard => Step::Wildcard,
            Segment::Subscript(selection) => self.evaluate_selection(selection, 0)?,
        };
        Ok(match (&kind, step) {
            (Error, _) => Error,
            (Path(steps), step) if steps.len() < 4 * MAX_NESTING => {
                Path(steps.iter().cloned().chain([step]).collect())
            }
            (Call(call), Step::Name(key, site)) => {
                get_record_field(call, &key, &site)?.kind.clone()
            }
            (List(items), Step::Index(index)) if index < items.len() => items[index].kind.clone(),
            (List(items), Step::Range(range)) if range.end <= items.len() => {
                List(items[range].into())
            }
            _ => Err(Diagnostic::error("a value has no such element")
                .with_label(&self.get_site(path), format!("this indexes {kind}"))
                .help("only a list or parallel streams take an index, and the first is 0"))?,
        })
    }

    /// Evaluates a range, or an index of at least `min`. A reversed range is empty.
    pub fn evaluate_selection(&mut self, selection: &Selection, min: usize) -> EvalResult<Step> {
        let mut evaluate = |name, expression, min| {
            Field::new(name, &self.evaluate_expression(expression)).to_count(min..=MAX_INDEX)
        };
        Ok(match &selection.end {
            None if min > 0 => Step::Index(evaluate("a count of streams", &selection.first, min)?),
            None => Step::Index(evaluate("an index", &selection.first, 0)?),
            Some(end) => {
                let start = evaluate("the start of a range", &selection.first, 0)?;
                Step::Range(start..evaluate("the end of a range", end, 0)?.max(start))
            }
        })
    }
}
