//! The request handlers.

use std::collections::{BTreeSet, HashSet};

use gen_lsp_types::{
    CompletionItem, CompletionItemKind as Kind, Hover, Location, MarkupContent, MarkupKind,
    TextEdit,
};

use super::cursor::{Cursor, CursorContext::*};
use super::document::Document;
use super::index::Binding;
use super::protocol::{Locator, StdlibCopy, to_range};
use super::vocabulary::list_words;
use crate::diagnostic::LineIndex;
use crate::elaborate::Symbol;
use crate::network::path::quote_name;
use crate::syntax;

const MAX_HOVER_LINES: usize = 12;

enum Referent<'a> {
    Binding(&'a Binding),
    Symbols(Vec<&'a Symbol>),
}

/// Resolves the word at the cursor. As in the compiler, a value shadows a layer.
fn resolve_word<'a>(Document { index, .. }: &'a Document, cursor: &Cursor) -> Option<Referent<'a>> {
    if cursor.word.is_empty() || matches!(cursor.context, Property(_)) {
        return None;
    }
    let is_declaration = matches!(cursor.context, After("layer" | "area" | "stream" | "input"));
    let bindings = index.list_bindings(cursor.offset);
    let binding = bindings.iter().find(|b| *b.name.text == *cursor.word);
    let symbols = index.match_symbols(cursor, cursor.word);
    match binding.filter(|_| cursor.prefix.is_empty() && !is_declaration) {
        Some(binding) => Some(Referent::Binding(binding)),
        None => (!symbols.is_empty()).then_some(Referent::Symbols(symbols)),
    }
}

pub fn find_definition(
    document: &Document,
    offset: usize,
    stdlib: &StdlibCopy,
) -> Option<Vec<Location>> {
    let spans = match resolve_word(document, &Cursor::new(&document.text, offset))? {
        Referent::Binding(binding) => BTreeSet::from([binding.name.span]),
        Referent::Symbols(symbols) => symbols.iter().map(|symbol| symbol.span).collect(),
    };
    let mut locator = Locator::new(&document.uri, &document.index.sources, stdlib);
    let locations = spans.iter().filter_map(|&span| locator.locate_span(span));
    Some(locations.collect())
}

pub fn build_hover(document: &Document, offset: usize, _: &StdlibCopy) -> Option<Hover> {
    let cursor = Cursor::new(&document.text, offset);
    let mut words = list_words(cursor.context).into_iter();
    let text = match resolve_word(document, &cursor) {
        Some(Referent::Binding(binding)) => get_signature(document, binding),
        Some(Referent::Symbols(symbols)) => describe_symbols(document, &symbols),
        None => words.find(|(word, _)| word == cursor.word)?.1,
    };
    // Plain text, so that no name is interpreted as markup.
    let contents = MarkupContent::new(MarkupKind::PlainText, text);
    Some(Hover::new(contents.into(), None))
}

/// Returns the first line of the statement that defines `binding`.
fn get_signature(document: &Document, binding: &Binding) -> String {
    let statement = document.index.sources.get_excerpt(binding.statement);
    let end = statement.find(['{', '\n', '\r']).unwrap_or(statement.len());
    statement[..end].trim_end().into()
}

/// Describes the layers that `symbols` name or contain.
fn describe_symbols(document: &Document, symbols: &[&Symbol]) -> String {
    let layers =
        document.index.symbols.iter().filter(|layer| {
            layer.is_layer && symbols.iter().any(|s| layer.path.starts_with(&s.path))
        });
    let mut lines = Vec::new();
    for layer in layers.take(MAX_HOVER_LINES + 1) {
        let path: Vec<String> = layer.path.iter().map(|name| name.to_string()).collect();
        let Some(streams) = document.details.get(&path) else {
            lines.push(path.join("."));
            continue;
        };
        lines.extend(streams.chunk_by(|a, b| a.1 == b.1).map(|run| match run {
            [(first, text), .., (last, _)] => format!("{first} to {last}, each: {text}"),
            _ => format!("{}: {}", run[0].0, run[0].1),
        }));
    }
    if lines.len() > MAX_HOVER_LINES {
        lines.splice(MAX_HOVER_LINES.., ["…".into()]);
    }
    if !document.are_details_current {
        lines.push("The text has not compiled since it last changed.".into());
    }
    lines.join("\n")
}

pub fn list_completions(
    document: &Document,
    offset: usize,
    _: &StdlibCopy,
) -> Option<Vec<CompletionItem>> {
    let cursor = Cursor::new(&document.text, offset);
    let (context, is_unqualified) = (cursor.context, cursor.prefix.is_empty());
    let accepts_layers = match context {
        After("readout") | Start | Within | Argument(_) => true,
        After(first) => !syntax::KEYWORDS.contains(&first),
        _ => false,
    };
    let is_path_character = |c: char| c.is_alphanumeric() || "._".contains(c);
    let before_word = document.text[..offset].trim_end_matches(is_path_character);
    let needs_quotes = context == After("import") && !before_word.ends_with('"');
    let (mut items, mut labels) = (Vec::new(), HashSet::new());
    let mut add_item = |label: String, kind, detail| {
        let text = match kind {
            _ if needs_quotes => format!("\"{label}\""),
            Kind::Property if cursor.word != label => format!("{label}: "),
            _ => label.clone(),
        };
        items.extend(labels.insert(label.clone()).then(|| CompletionItem {
            label,
            kind: Some(kind),
            detail: Some(detail),
            insert_text: Some(text),
            ..Default::default()
        }));
    };
    for (word, description) in list_words(context).into_iter().filter(|_| is_unqualified) {
        match context {
            Property(_) | Argument(_) => add_item(word, Kind::Property, description),
            _ => add_item(word, Kind::Keyword, description),
        }
    }
    if accepts_layers {
        for Symbol { path, is_layer, .. } in document.index.match_symbols(&cursor, "*") {
            let kind = if *is_layer { Kind::Field } else { Kind::Module };
            add_item(quote_name(path.last()?), kind, path.join("."));
        }
    }
    if is_unqualified && (accepts_layers || matches!(context, Value(_))) {
        for binding in document.index.list_bindings(offset) {
            let (name, signature) = (
                binding.name.text.to_string(),
                get_signature(document, binding),
            );
            match binding.is_template {
                false => add_item(name, Kind::Variable, signature),
                true if context == Start => add_item(name, Kind::Function, signature),
                true => {}
            }
        }
    }
    Some(items)
}

pub fn format_document(document: &Document, _: usize, _: &StdlibCopy) -> Option<Vec<TextEdit>> {
    let new_text = syntax::format_source(&document.uri.0, &document.text).ok()?;
    let range = to_range(&LineIndex::new(&document.text), 0, document.text.len());
    (new_text != document.text).then(|| vec![TextEdit { range, new_text }])
}
