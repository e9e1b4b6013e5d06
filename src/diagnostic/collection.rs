//! A diagnostic, and the deduplicated diagnostics of one compilation.

use std::collections::HashSet;

use super::span::{Site, Sources, Span};
use crate::limits::MAX_DIAGNOSTICS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// Identifies the errors whose handling or remedy depends on the calling program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A program, import or table does not exist.
    MissingFile,
    /// The override with this name matches no `param`.
    UnknownOverride(String),
    /// The sweep axis with this name is overridden twice.
    DuplicateOverride(String),
    /// The file declares sweeps but no network.
    MissingNetwork,
    /// An assignment lacks `let` or `param`.
    BareAssignment,
    /// A file that a pass refers to does not compile.
    InvalidDependency,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub title: String,
    /// The first label is the primary location.
    pub labels: Vec<(Span, String)>,
    pub help: Option<String>,
    pub cause: Option<Cause>,
}

impl Diagnostic {
    pub fn error(title: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            title: title.into(),
            labels: Vec::new(),
            help: None,
            cause: None,
        }
    }

    pub(crate) fn new_warning(title: impl Into<String>) -> Self {
        let mut warning = Self::error(title);
        warning.severity = Severity::Warning;
        warning
    }

    pub(crate) fn from_limit(title: String, site: &Site) -> Self {
        Self::error(title).with_label(site, "the limit is exceeded here")
    }

    /// Labels `site` and its expansion stack. A network built in code has no sites.
    pub(crate) fn with_label<'a>(
        mut self,
        site: impl Into<Option<&'a Site>>,
        text: impl Into<String>,
    ) -> Self {
        let Some(mut site) = site.into() else {
            return self;
        };
        self.labels.push((site.span, text.into()));
        while let Some(expansion) = &site.expansion {
            site = &expansion.site;
            if self.labels.iter().all(|(span, _)| *span != site.span) {
                self.labels.push((site.span, expansion.label.into()));
            }
        }
        self
    }

    pub(crate) fn with_cause(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
        self
    }

    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.help = Some(text.into());
        self
    }
}

/// The errors and warnings of one compilation, with the texts that they refer to.
#[derive(Clone, Default)]
pub struct Diagnostics {
    pub sources: Sources,
    pub(crate) list: Vec<Diagnostic>,
    seen: HashSet<(Vec<Span>, String)>,
    is_truncated: bool,
}

impl Diagnostics {
    /// Adds `diagnostic`, unless it duplicates one from another call or loop iteration.
    pub(crate) fn add_diagnostic(&mut self, diagnostic: Diagnostic) {
        if self.list.len() >= MAX_DIAGNOSTICS {
            self.is_truncated = true;
            // Warnings must not displace the error that fails the compilation.
            if diagnostic.severity == Severity::Warning || self.has_errors() {
                return;
            }
        }
        let (title, labels) = (&diagnostic.title, &diagnostic.labels);
        let spans = Vec::from_iter(labels.iter().map(|(span, _)| *span));
        let exact_key = (Vec::from_iter(spans.first().copied()), title.clone());
        let loop_key = (spans, title.replace(|c: char| c.is_ascii_digit(), ""));
        let is_loop_duplicate = !labels.is_empty() && self.seen.contains(&loop_key);
        if !is_loop_duplicate && !self.seen.contains(&exact_key) {
            self.seen.extend([exact_key, loop_key]);
            self.list.push(diagnostic);
        }
    }

    /// Adds the diagnostics of another compilation, and remaps their file IDs.
    pub(crate) fn merge_diagnostics(&mut self, Self { list, sources, .. }: &Self) {
        for mut diagnostic in list.iter().cloned() {
            for (Span { file, .. }, _) in &mut diagnostic.labels {
                *file = (self.sources).add_file(sources.get_name(*file), sources.get_text(*file));
            }
            self.add_diagnostic(diagnostic);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether diagnostics beyond the limit were discarded.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    pub fn has_errors(&self) -> bool {
        self.list.iter().any(|d| d.severity == Severity::Error)
    }

    /// Errors before warnings, each in source order.
    pub fn to_sorted(&self) -> Vec<&Diagnostic> {
        let mut sorted = Vec::from_iter(&self.list);
        sorted.sort_by_key(|d| (d.severity, d.labels.first().map(|(span, _)| *span)));
        sorted
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<T: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: T) {
        diagnostics.into_iter().for_each(|d| self.add_diagnostic(d));
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        let mut diagnostics = Self::default();
        diagnostics.add_diagnostic(diagnostic);
        diagnostics
    }
}
