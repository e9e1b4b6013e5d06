//! Invariants for any input text. The fuzzer and `tests/suite/mutations.rs` share it.

use netc::draw::Drawing;
use netc::internals::syntax;
use netc::source::{self, Diagnostics};

/// Checks that formatting is idempotent and preserves the tree and the comments. Returns the
/// formatted text, or `None` for a syntax error.
pub fn check_formatting(text: &str) -> Option<String> {
    let formatted = syntax::format_source("fuzz.net", text)
        .map_err(|errors| assert_rendered(&errors))
        .ok()?;
    assert_eq!(
        parse_without_spans(&formatted),
        parse_without_spans(text),
        "{formatted}"
    );
    assert_eq!(
        syntax::format_source("fuzz.net", &formatted).unwrap(),
        formatted
    );
    Some(formatted)
}

/// Returns whether `text` compiles. If so, checks that it can be drawn, and that `formatted`
/// compiles to the same network.
pub fn check_compilation(text: &str, formatted: Option<&str>) -> bool {
    let Ok(loaded) = source::parse("fuzz.net", text).map_err(|errors| assert_rendered(&errors))
    else {
        return false;
    };
    assert!(!Drawing::new(&loaded.network).svg().contains("\"NaN"));
    if let Some(formatted) = formatted.filter(|&formatted| formatted != text) {
        assert!(source::parse("fuzz.net", formatted).unwrap().network == loaded.network);
    }
    true
}

fn assert_rendered(errors: &Diagnostics) {
    assert!(errors.render(false).contains('×'));
}

/// Returns the tree's debug text without spans, and the comments.
fn parse_without_spans(text: &str) -> (String, Vec<&str>) {
    let ast = syntax::parse_file("fuzz.net", text, &mut Diagnostics::default());
    let tree = format!("{:?}", ast.statements);
    let fragments = tree.split("Span { file: FileId(0), start: ");
    let fragments = fragments.map(|fragment| {
        fragment.trim_start_matches(|c: char| c.is_ascii_digit() || ", end:".contains(c))
    });
    let comments = ast
        .comments
        .iter()
        .map(|span| text[span.start as usize..span.end as usize].trim_end());
    (fragments.collect(), comments.collect())
}
