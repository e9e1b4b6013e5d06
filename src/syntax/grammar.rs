//! The generated parser, and lexical queries on it.

use pest::Parser;
use pest::iterators::Pair;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/net.pest"]
pub struct Grammar;

/// The words that start a statement.
pub const KEYWORDS: [&str; 16] = [
    "area", "defaults", "for", "import", "input", "layer", "let", "param", "prune", "readout",
    "rewrite", "short", "stream", "sweep", "template", "train",
];

/// Whether `name` can be written without quotes.
pub fn is_identifier(name: &str) -> bool {
    Grammar::parse(Rule::identifier, name).is_ok_and(|pairs| pairs.as_str() == name)
}

/// Whether `text` can be written as a string literal, which has no escapes.
pub fn is_quotable(text: &str) -> bool {
    let quoted = format!("\"{text}\"");
    Grammar::parse(Rule::string, &quoted).is_ok_and(|pairs| pairs.as_str() == quoted)
}

/// Matches the grammar's `WHITESPACE`.
pub fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\u{FEFF}' | '\u{200B}')
        || !character.is_ascii() && character.is_whitespace()
}

/// Splits any text into words, numbers, strings, comments and single characters, with offsets.
pub fn split_tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let tokens = parse_total_rule(Rule::tokens, text).into_inner();
    tokens.map(|token| (token.as_span().start(), token.as_str()))
}

/// Parses `text` with a `rule` that matches every input.
pub fn parse_total_rule(rule: Rule, text: &str) -> Pair<'_, Rule> {
    let root = Grammar::parse(rule, text).into_iter().flatten().next();
    root.expect("the rule matches any text")
}
