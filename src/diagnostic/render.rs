//! Renders diagnostics for a terminal, with miette.

use std::fmt;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
};

use super::{Diagnostic, Diagnostics, FileId, Severity, Sources, Span};
use crate::limits::MAX_DIAGNOSTICS;

/// A longer line is cited by number instead of printed.
const MAX_LINE_BYTES: usize = 400;

impl Diagnostics {
    /// Formats every diagnostic with its source lines, using ANSI colours if `color` is set.
    pub fn render(&self, color: bool) -> String {
        let handler = GraphicalReportHandler::new_themed(match color {
            true => GraphicalTheme::unicode(),
            false => GraphicalTheme::unicode_nocolor(),
        });
        let handler = handler.with_break_words(false).with_width(100);
        let mut text = String::new();
        for diagnostic in self.to_sorted() {
            for report in build_reports(diagnostic, &self.sources) {
                let result = handler.render_report(&mut text, report.as_ref());
                result.expect("spans are within their sources");
            }
            text.push('\n');
        }
        if self.is_truncated() {
            text += &format!("Only the first {MAX_DIAGNOSTICS} problems are shown.\n");
        }
        text
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.render(false).trim_end())
    }
}

/// Prints the rendered text, so that `unwrap` and `?` in `main` give readable output.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

/// Builds one report per labelled file, since a miette report has a single source.
fn build_reports(diagnostic: &Diagnostic, sources: &Sources) -> Vec<Report> {
    let mut title = sanitize_text(&diagnostic.title);
    let mut files: Vec<(FileId, Vec<LabeledSpan>)> = Vec::new();
    for (span, label) in &diagnostic.labels {
        let (text, label) = (sources.get_text(span.file), sanitize_text(label));
        let Some((start, end)) = clip_to_first_line(text, *span) else {
            let line = text[..span.start as usize].matches('\n').count() + 1;
            title += &format!("\n{}:{line}: {label}", sources.get_name(span.file));
            continue;
        };
        let label = LabeledSpan::at(start..end, label);
        match files.iter_mut().find(|(file, _)| *file == span.file) {
            Some((_, labels)) => labels.push(label),
            None => files.push((span.file, vec![label])),
        }
    }
    let mut heading = MietteDiagnostic::new(title).with_severity(match diagnostic.severity {
        Severity::Error => miette::Severity::Error,
        Severity::Warning => miette::Severity::Warning,
    });
    heading.help = diagnostic.help.as_deref().map(sanitize_text);
    if files.is_empty() {
        return vec![heading.into()];
    }
    let mut heading = Some(heading);
    let reports = files.into_iter().map(|(file, labels)| {
        let name = sources.get_name(file);
        let note = MietteDiagnostic::new(format!("in {name}"));
        let heading = (heading.take()).unwrap_or(note.with_severity(miette::Severity::Advice));
        let source = NamedSource::new(name, sanitize_text(sources.get_text(file)));
        Report::from(heading.with_labels(labels)).with_source_code(source)
    });
    reports.collect()
}

/// Returns `None` if a line that would be printed exceeds `MAX_LINE_BYTES`.
fn clip_to_first_line(text: &str, span: Span) -> Option<(usize, usize)> {
    let start = span.start as usize;
    let (before, after) = text.split_at(start);
    // miette also prints the previous and the next line.
    let mut lines = before.rsplit('\n').take(2).chain(after.split('\n').take(2));
    let end = start + after.find(['\n', '\r']).unwrap_or(after.len());
    let is_printable = lines.all(|line| line.len() <= MAX_LINE_BYTES);
    is_printable.then_some((start, end.min(span.end as usize)))
}

/// Replaces control characters, which a terminal would interpret, and preserves byte offsets.
fn sanitize_text(text: &str) -> String {
    let mut sanitized = String::with_capacity(text.len());
    for (offset, character) in text.char_indices() {
        match character {
            '\r' if !text[offset..].starts_with("\r\n") => sanitized.push('\n'),
            '\r' | '\n' | '\t' => sanitized.push(character),
            _ if character.is_control() => sanitized += &"?".repeat(character.len_utf8()),
            _ => sanitized.push(character),
        }
    }
    sanitized
}
