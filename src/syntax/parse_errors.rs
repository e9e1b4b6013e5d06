//! Builds diagnostics for text that does not parse.

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::grammar::{Grammar, KEYWORDS, Rule, split_tokens};
use super::syntax_hints::{get_keyword_hint, get_token_hint};
use crate::diagnostic::{Cause, Diagnostic, Site, Span, find_spelling_correction, format_list};

/// `brace` is the opening brace of `node`, which has no closing brace.
pub fn diagnose_unclosed_brace(node: &Pair<Rule>, brace: Span) -> Diagnostic {
    let error = Diagnostic::error("a `{` is never closed");
    let error = error.help("add the `}` that is missing from it, or from something inside it");
    match (node.as_rule() == Rule::block).then(|| locate_unclosed_brace(node, brace)) {
        Some(Some([inner_brace, next_token])) => error
            .with_label(&inner_brace, "opened here")
            .with_label(&next_token, "it seems to end before this"),
        _ => error.with_label(&Site::from(brace), "opened here"),
    }
}

/// Infers from the indentation which brace is unclosed, since an inner block may have consumed the
/// outer block's `}`. Returns that brace and the first token after its indented body.
fn locate_unclosed_brace(block: &Pair<Rule>, brace: Span) -> Option<[Site; 2]> {
    let text = &block.get_input()[..block.as_span().end()];
    let start = (text[..brace.start as usize].rfind(['\n', '\r'])).map_or(0, |end| end + 1);
    // Each open brace, the indentation of its line, and whether it has an indented line.
    let mut open: Vec<(Span, usize, bool)> = Vec::new();
    let (mut indent, mut line_start) = (0, Some(0));
    for (offset, token) in split_tokens(&text[start..]) {
        let span = Span::new(brace.file, start + offset, start + offset + token.len());
        if matches!(token, "\n" | "\r") {
            line_start = Some(offset + 1);
        }
        if token.trim().is_empty() || token.starts_with('#') {
            continue;
        }
        if let Some(line_start) = line_start.take() {
            indent = offset - line_start;
            if let Some((brace, outer_indent, has_body)) = open.last_mut() {
                if *has_body && indent + usize::from(token == "}") <= *outer_indent {
                    return Some([*brace, span].map(Site::from));
                }
                *has_body |= indent > *outer_indent;
            }
        }
        match token {
            "{" => open.push((span, indent, false)),
            "}" => drop(open.pop()),
            _ => {}
        }
    }
    None
}

pub fn diagnose_stray_brace(brace: Span) -> Diagnostic {
    Diagnostic::error("a `}` closes nothing")
        .with_label(&Site::from(brace), "no `{` is open here")
        .help("remove it, or add the `{` that is missing above")
}

/// Explains why `text`, located at `span`, does not match `rule`.
pub fn build_diagnostic(rule: Rule, text: &str, span: Span) -> Diagnostic {
    let (offset, rules) = match Grammar::parse(rule, text).map_err(|e| (e.location, e.variant)) {
        Err((InputLocation::Pos(offset), ErrorVariant::ParsingError { positives, .. })) => {
            (offset, positives)
        }
        _ => (0, Vec::new()),
    };
    // The grammar may have consumed all or part of a foreign operator.
    let end = text[..offset].trim_end().len();
    let operator_start = (end.saturating_sub(2)..end).find(|&start| {
        let token = text.get(start..).map_or("", get_first_token);
        FOREIGN_TOKENS.contains(&token) && start + token.len() >= end
    });
    let (parsed, rest) = text.split_at(operator_start.unwrap_or(offset));
    let (first, found) = (get_first_token(text), get_first_token(rest));
    let get_site = |offset: usize, token: &str| {
        let start = span.start as usize + offset;
        Site::from(Span::new(span.file, start, start + token.len()))
    };

    let is_single_word = parsed.trim_end() == first && first.starts_with(is_word_character);
    let is_unknown_keyword = is_single_word && !KEYWORDS.contains(&first);
    if rule == Rule::single_statement
        && is_unknown_keyword
        && let Some(help) = suggest_statement(first, found)
    {
        let mut error = Diagnostic::error(format!("`{first}` does not start a statement"));
        error.cause = (found == "=").then_some(Cause::BareAssignment);
        return (error.with_label(&get_site(0, first), "not a keyword")).help(help);
    }

    // A keyword can also be a layer's name, but that is the less likely reading.
    let follows_keyword = KEYWORDS.contains(&parsed.trim_end());
    let is_likely = |next: &Rule| !(follows_keyword && matches!(next, Rule::arrow | Rule::comma));
    let mut descriptions = Vec::new();
    for next in rules.into_iter().filter(is_likely) {
        descriptions.extend(describe_rule(next, rule).filter(|new| !descriptions.contains(new)));
    }
    let expected = match descriptions.is_empty() {
        true => "something else".into(),
        false => format_list(descriptions, "or"),
    };
    let tokens = split_tokens(parsed).filter(|(_, token)| !token.trim().is_empty());
    let (escaped, found_site) = (escape_token(found), get_site(parsed.len(), found));
    let (title, site) = match tokens.last() {
        Some((offset, last)) if found.is_empty() => {
            let (site, last) = (get_site(offset, last), escape_token(get_first_token(last)));
            (format!("expected {expected} after `{last}`"), site)
        }
        _ if found.is_empty() => (format!("expected {expected}"), get_site(0, "")),
        _ if expected == "`,`" && !found.starts_with(is_word_character) => {
            (format!("unexpected `{escaped}` after a value"), found_site)
        }
        _ => (
            format!("expected {expected}, found `{escaped}`"),
            found_site,
        ),
    };
    let help = get_token_hint(rule, parsed, found, rest).unwrap_or(get_example(rule, first).into());
    Diagnostic::error(title)
        .with_label(&site, "here")
        .help(help)
}

/// Returns help for a statement that starts with the non-keyword `first`, followed by `next`.
fn suggest_statement(first: &str, next: &str) -> Option<String> {
    let correction = find_spelling_correction(first, KEYWORDS);
    Some(match next {
        "=" => format!("write `let {first} = …`, or `param {first} = …` to allow overrides"),
        ":" => "a property goes between the braces of its layer or connection".into(),
        _ if next == "to" || !next.starts_with(|c| is_word_character(c) || c == '"') => {
            return None;
        }
        _ if let Some(hint) = get_keyword_hint(first) => hint.into(),
        _ if let Some(keyword) = correction => format!("did you mean `{keyword}`?"),
        _ => "write a connection as `A -> B`, or start with a keyword such as `layer`".into(),
    })
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The operators and comment delimiters of other languages. Longer ones come first.
const FOREIGN_TOKENS: [&str; 8] = ["\"\"\"", "<->", "-->", "<-", "=>", "**", "//", "/*"];

/// An operator, a string or word of up to 40 characters, or else one character.
fn get_first_token(text: &str) -> &str {
    let mut operators = FOREIGN_TOKENS.into_iter().chain(["->"]);
    if let Some(operator) = operators.find(|operator| text.starts_with(operator)) {
        return operator;
    }
    if text.starts_with(['\n', '\r', '#']) {
        return "";
    }
    let prefix = &text[..text.floor_char_boundary(40)];
    let token = split_tokens(prefix).next().map_or("", |(_, token)| token);
    if token.starts_with('"') {
        return token;
    }
    let word = text.chars().take(40).take_while(|&c| is_word_character(c));
    &text[..text.ceil_char_boundary(word.map(char::len_utf8).sum::<usize>().max(1))]
}

fn escape_token(token: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    token.chars().map(escape).collect()
}

/// Returns `None` for a rule that only extends a complete construct, such as an operator.
fn describe_rule(expected: Rule, parent: Rule) -> Option<&'static str> {
    Some(match expected {
        Rule::single_statement | Rule::keyword => "a statement",
        Rule::single_property | Rule::property => "a property",
        Rule::identifier | Rule::path | Rule::paths | Rule::connection | Rule::call => "a name",
        Rule::string => "a quoted name",
        Rule::single_expression | Rule::expression | Rule::product | Rule::operand => "a value",
        Rule::number | Rule::argument | Rule::selection | Rule::list | Rule::group => "a value",
        Rule::pass_sequence | Rule::pass_chain | Rule::pass_list => "a pass",
        Rule::pass | Rule::pass_name => "a pass",
        Rule::arrow => "`->`",
        Rule::colon => "`:`",
        Rule::comma | Rule::property_end => "`,`",
        Rule::equals => "`=`",
        Rule::less_than => "`<`",
        Rule::in_keyword => "`in`",
        Rule::open_brace | Rule::block | Rule::properties => "`{`",
        Rule::parameters => "`(`",
        Rule::close_bracket => "`]`",
        Rule::close_paren => "`)`",
        Rule::defaults_target => "`layer`, `connection` or `sweep`",
        Rule::prune_measure => "`flne` or `share`",
        Rule::statement_end => "the end of the line",
        Rule::EOI if parent != Rule::single_statement => "nothing more",
        _ => return None,
    })
}

fn get_example(rule: Rule, first_word: &str) -> &'static str {
    match (rule, first_word) {
        (Rule::single_property, "pass") => {
            "write it as in `pass: [none, h1, h1 + bottleneck(growth: 0.2)]`"
        }
        (Rule::single_property, _) => "write properties as in `{ kernel: 3, stride: 2 }`",
        (Rule::single_expression, _) => "write a number, a word, or text in double quotes",
        (Rule::pass_sequence, _) => "write it as in `bottleneck(growth: 0.2)`",
        (_, "area") => "write it as in `area V1 { … }`",
        (_, "defaults") => "write it as in `defaults connection { kernel: 3 }`",
        (_, "for") => "write it as in `for i in 0..4 { … }`",
        (_, "import") => "write it as in `import \"ventral.net\"`",
        (_, "input") => "write it as in `input retina { shape: [3, 32, 32] }`",
        (_, "layer") => "write it as in `layer L4 { channels: 16 }`",
        (_, "let") => "write it as in `let wide = 2 * width`",
        (_, "param") => "write it as in `param width = 16`",
        (_, "prune") => "write it as in `prune flne < 0.02`",
        (_, "readout") => "write it as in `readout V4.L23 { classes: 10 }`",
        (_, "rewrite") => "write it as in `rewrite h1, bottleneck(growth: 0.2)`",
        (_, "short") => "write it as in `short { seeds: 2 }`",
        (_, "sweep") => "write it as in `sweep widths { width: [8, 16], seeds: 4 }`",
        (_, "stream") => "write it as in `stream thin, pale { … }`",
        (_, "template") => "write it as in `template column(size) { … }`",
        (_, "train") => "write it as in `train quick { epochs: 5 }`",
        _ => "write a connection as in `A -> B { kernel: 3 }`, and a call as in `column(16)`",
    }
}
