//! The parser's entry points. Each adds its text, under `name`, and its errors to `diagnostics`.

use pest::Parser;

use super::ast::{Ast, Call, Expression, Properties};
use super::ast_builder::{AstBuilder, Node};
use super::grammar::{Grammar, Rule, parse_total_rule};
use super::parse_errors::build_diagnostic;
use crate::diagnostic::{Diagnostic, Diagnostics, FileId, Span};
use crate::limits::MAX_NESTING;

pub fn parse_file(name: &str, text: &str, diagnostics: &mut Diagnostics) -> Ast {
    let file = diagnostics.sources.add_file(name, text);
    let Some(comments) = scan_comments(file, text, diagnostics) else {
        return Ast::default();
    };
    let mut builder = AstBuilder::new(file, diagnostics);
    Ast {
        statements: builder.build_statements(parse_total_rule(Rule::file, text)),
        comments,
        is_reliable: builder.are_braces_balanced,
    }
}

pub fn parse_expression(
    name: &str,
    text: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Expression> {
    let (mut builder, root) = parse_fragment(Rule::single_expression, name, text, diagnostics)?;
    Some(builder.build_expression(root.into_inner().next()?))
}

/// Parses one `name: value`.
pub fn parse_property(name: &str, text: &str, diagnostics: &mut Diagnostics) -> Option<Properties> {
    let (mut builder, root) = parse_fragment(Rule::single_property, name, text, diagnostics)?;
    Some(builder.build_entries(root))
}

/// Parses the operand of a `rewrite` statement.
pub fn parse_passes(name: &str, text: &str, diagnostics: &mut Diagnostics) -> Option<Vec<Call>> {
    let (mut builder, root) = parse_fragment(Rule::pass_sequence, name, text, diagnostics)?;
    Some(builder.build_calls(root))
}

fn parse_fragment<'a>(
    rule: Rule,
    name: &str,
    text: &'a str,
    diagnostics: &'a mut Diagnostics,
) -> Option<(AstBuilder<'a>, Node<'a>)> {
    let file = diagnostics.sources.add_file(name, text);
    scan_comments(file, text, diagnostics)?;
    let Ok(mut pairs) = Grammar::parse(rule, text) else {
        diagnostics.add_diagnostic(build_diagnostic(rule, text, Span::new(file, 0, text.len())));
        return None;
    };
    Some((AstBuilder::new(file, diagnostics), pairs.next()?))
}

/// Returns `None` if the nesting depth could overflow the recursive parser's stack.
fn scan_comments(file: FileId, text: &str, diagnostics: &mut Diagnostics) -> Option<Vec<Span>> {
    let mut comments = Vec::new();
    let (mut braces, mut brackets) = (0_usize, 0_usize);
    for pair in parse_total_rule(Rule::prescan, text).into_inner() {
        let span = Span::new(file, pair.as_span().start(), pair.as_span().end());
        match pair.as_str() {
            "{" => (braces, brackets) = (braces + 1, 0),
            "}" => (braces, brackets) = (braces.saturating_sub(1), 0),
            "(" | "[" => brackets += 1,
            ")" | "]" => brackets = brackets.saturating_sub(1),
            _ if pair.as_rule() == Rule::comment => comments.push(span),
            _ => {}
        }
        if braces.max(brackets) > MAX_NESTING {
            let title = format!("brackets nest more than {MAX_NESTING} deep");
            let help = "close the brackets before it, or name inner parts with `let` or a template";
            diagnostics.add_diagnostic(Diagnostic::from_limit(title, &span.into()).help(help));
            return None;
        }
    }
    Some(comments)
}
