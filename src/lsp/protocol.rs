//! Converts paths, spans and diagnostics to and from the protocol's types.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{self, Path, PathBuf};

use gen_lsp_types::{self as lsp, DiagnosticSeverity, Location, Position, Range, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::diagnostic::{Cause, Diagnostic, FileId, LineIndex, Severity, Sources, Span};
use crate::source::stdlib;

/// Deserializes `params`, with defaults for the required fields that the server can do without.
pub fn parse_params<T: DeserializeOwned>(params: &Value) -> serde_json::Result<T> {
    let defaults = json!({
        "textDocument": { "languageId": "netc", "version": 0, "text": "" },
        "position": { "line": 0, "character": 0 },
    });
    let mut params = params.clone();
    fill_defaults(&mut params, &defaults);
    serde_json::from_value(params)
}

fn fill_defaults(value: &mut Value, defaults: &Value) {
    if value.is_null() {
        value.clone_from(defaults);
    } else if let (Value::Object(fields), Value::Object(defaults)) = (value, defaults) {
        for (key, default) in defaults {
            fill_defaults(fields.entry(key).or_insert(Value::Null), default);
        }
    }
}

pub fn to_offset(text: &str, position: Position) -> usize {
    LineIndex::new(text).get_offset(position.line as usize, position.character as usize)
}

pub fn to_range(lines: &LineIndex, start: usize, end: usize) -> Range {
    let [start, end] = [start, end].map(|offset| {
        let (line, prefix) = lines.locate_offset(offset);
        Position::new(line as u32, prefix.encode_utf16().count() as u32)
    });
    Range { start, end }
}

fn is_file_uri(uri: &str) -> bool {
    (uri.split_once(':')).is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))
}

/// Returns the path component of any URI. For a `git:` revision it names the working tree's file,
/// and for an unsaved buffer it is relative to the working directory.
pub fn parse_uri_path(Uri(uri): &Uri) -> PathBuf {
    let location = uri.split_once(':').map_or(&**uri, |(_, location)| location);
    let location = location.split(['?', '#']).next().unwrap_or_default();
    let path = match (location.strip_prefix("//")).and_then(|rest| rest.split_once('/')) {
        // On Windows, a file's authority is the server of a UNC path.
        Some((host, _)) if cfg!(windows) && is_file_uri(uri) && !host.is_empty() => location,
        Some((_, path)) if cfg!(windows) => path,
        Some((host, _)) => &location["//".len() + host.len()..],
        None if cfg!(windows) => location.trim_start_matches('/'),
        None => location,
    };
    PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy())
}

fn format_file_uri(path: &Path) -> Option<Uri> {
    const RESERVED: AsciiSet = NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    const ESCAPED: &AsciiSet = &RESERVED.remove(b'/').remove(b':');
    let path = path::absolute(path).ok()?;
    let path = path.to_str()?.replace(path::MAIN_SEPARATOR, "/");
    let path = utf8_percent_encode(path.trim_start_matches('/'), ESCAPED);
    Some(Uri(format!("file:///{path}")))
}

/// A temporary copy of the standard library that an editor can open. It is created on first use.
#[derive(Default)]
pub struct StdlibCopy(OnceCell<TempDir>);

impl StdlibCopy {
    fn get_path(&self, name: &Path) -> Option<PathBuf> {
        if self.0.get().is_none() {
            let directory = TempDir::with_prefix("netc-stdlib-").ok()?;
            stdlib::FILES.extract(directory.path()).ok()?;
            self.0.set(directory).ok()?;
        }
        Some(self.0.get()?.path().join(name))
    }
}

/// Converts the spans of one compilation to locations.
pub struct Locator<'a> {
    uri: &'a Uri,
    sources: &'a Sources,
    stdlib: &'a StdlibCopy,
    lines: HashMap<FileId, LineIndex<'a>>,
}

impl<'a> Locator<'a> {
    /// `uri` identifies the first file of `sources`.
    pub fn new(uri: &'a Uri, sources: &'a Sources, stdlib: &'a StdlibCopy) -> Self {
        Self {
            uri,
            sources,
            stdlib,
            lines: HashMap::new(),
        }
    }

    pub fn locate_span(&mut self, span: Span) -> Option<Location> {
        let name = Path::new(self.sources.get_name(span.file));
        let uri = match name.strip_prefix(stdlib::DIRECTORY).ok() {
            _ if span.file == FileId(0) => self.uri.clone(),
            Some(name) => format_file_uri(&self.stdlib.get_path(name)?)?,
            None => format_file_uri(name)?,
        };
        let create_index = || LineIndex::new(self.sources.get_text(span.file));
        let lines = self.lines.entry(span.file).or_insert_with(create_index);
        let range = to_range(lines, span.start as usize, span.end as usize);
        Some(Location { uri, range })
    }

    /// An error in an import is located at the statement that imports or calls it.
    pub fn convert_diagnostic(&mut self, diagnostic: &Diagnostic) -> Option<lsp::Diagnostic> {
        // The imports of a virtual document may be readable only by the editor.
        if diagnostic.cause == Some(Cause::MissingFile) && !is_file_uri(&self.uri.0) {
            return None;
        }
        let mut spans = diagnostic.labels.iter().map(|&(span, _)| span);
        let span = spans.find(|span| span.file == FileId(0));
        let location = span.and_then(|span| self.locate_span(span));
        let related = diagnostic.labels.iter().filter_map(|(span, label)| {
            let (location, message) = (self.locate_span(*span)?, label.clone());
            Some(lsp::DiagnosticRelatedInformation { location, message })
        });
        let help = diagnostic.help.iter().map(|help| format!("\nhelp: {help}"));
        Some(lsp::Diagnostic {
            range: location.map_or(Range::default(), |location| location.range),
            severity: Some(match diagnostic.severity {
                Severity::Error => DiagnosticSeverity::Error,
                Severity::Warning => DiagnosticSeverity::Warning,
            }),
            source: Some("netc".into()),
            message: (diagnostic.title.clone() + &String::from_iter(help)).into(),
            related_information: Some(related.collect()),
            ..Default::default()
        })
    }
}
