//! The state shared by all of elaboration: variables, the step budget and error recovery.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::file::{FileLoader, SourceFile};
use super::value::{EvalError, EvalResult, Value};
use crate::diagnostic::{Diagnostic, Diagnostics, Expansion, Site, Span};
use crate::limits::{MAX_DIAGNOSTICS, MAX_EXPANSION_STEPS};
use crate::syntax::Template;

/// Building an error is slow, so this also counts the duplicates that a loop produces.
const MAX_ERROR_COUNT: usize = 500;

/// The definitions of one block.
#[derive(Default)]
pub struct Frame {
    pub values: HashMap<Rc<str>, (Value, Site)>,
    pub templates: HashMap<Rc<str>, Rc<Template>>,
}

pub struct Context<'a> {
    pub diagnostics: &'a mut Diagnostics,
    /// Innermost last. Scoping is dynamic: a template's body sees its caller's frames.
    pub frames: Vec<Frame>,
    pub expansion: Option<Arc<Expansion>>,
    loader: Option<FileLoader>,
    /// The expanded files by name. A table's path is relative to the file that contains the path.
    pub files: HashMap<String, Rc<SourceFile>>,
    /// The words of statements that were skipped after an error. Those statements may have declared
    /// or connected these names, so errors about their absence are suppressed.
    skipped_words: HashSet<String>,
    skipped_spans: HashSet<Span>,
    /// The layer names that an unresolved connection may have referred to.
    pub unresolved_names: HashSet<String>,
    /// An import or template is missing, so all errors about absent names are suppressed.
    pub is_incomplete: bool,
    pub is_aborted: bool,
    step_count: usize,
    error_count: usize,
}

impl<'a> Context<'a> {
    pub fn new(diagnostics: &'a mut Diagnostics, loader: Option<FileLoader>) -> Self {
        Self {
            diagnostics,
            frames: vec![Frame::default()],
            expansion: None,
            loader,
            files: HashMap::new(),
            skipped_words: HashSet::new(),
            skipped_spans: HashSet::new(),
            unresolved_names: HashSet::new(),
            is_incomplete: false,
            is_aborted: false,
            step_count: 0,
            error_count: 0,
        }
    }

    pub fn get_site(&self, span: Span) -> Site {
        let expansion = self.expansion.clone();
        Site { span, expansion }
    }

    pub fn get_frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the root frame remains")
    }

    pub fn find_value(&self, name: &str) -> Option<&(Value, Site)> {
        self.frames.iter().rev().find_map(|f| f.values.get(name))
    }

    pub fn find_template(&self, name: &str) -> Option<&Rc<Template>> {
        self.frames.iter().rev().find_map(|f| f.templates.get(name))
    }

    /// Loads an import or a table on behalf of `importer`.
    pub fn load_file(&self, importer: &SourceFile, name: &str) -> Result<SourceFile, Diagnostic> {
        let error = Diagnostic::error("only a program can read a table");
        self.loader.ok_or(error)?(importer, name)
    }

    pub fn report_error(&mut self, error: impl Into<EvalError>) {
        if !self.is_aborted {
            let mut error: EvalError = error.into();
            for value in error.undefined.iter().take(MAX_DIAGNOSTICS) {
                error.errors.extend(self.diagnose_unknown_value(value));
            }
            self.error_count += error.errors.len();
            self.diagnostics.extend(error.errors);
            self.is_aborted = self.diagnostics.is_truncated() || self.error_count > MAX_ERROR_COUNT;
        }
    }

    pub fn handle_result<T>(&mut self, result: EvalResult<T>) -> Option<T> {
        result.map_err(|error| self.report_error(error)).ok()
    }

    pub fn abort_expansion(&mut self, error: Diagnostic) {
        self.report_error(error);
        self.is_aborted = true;
    }

    /// Subtracts `steps` from the budget, and returns whether expansion may continue.
    pub fn consume_budget(&mut self, steps: usize, span: Span) -> bool {
        self.step_count = self.step_count.saturating_add(steps);
        if self.step_count > MAX_EXPANSION_STEPS && !self.is_aborted {
            let title = format!("expanding the program takes over {MAX_EXPANSION_STEPS} steps");
            let error = Diagnostic::from_limit(title, &self.get_site(span));
            self.abort_expansion(error.help("use shorter loops, or fewer calls"));
        }
        !self.is_aborted
    }

    /// Whether an earlier error may explain why `word` is undeclared.
    pub fn is_error_suppressed(&self, word: &str) -> bool {
        self.is_incomplete || self.skipped_words.contains(word)
    }

    /// Marks the text at `span` as skipped, along with the templates that it calls.
    pub fn mark_span_skipped(&mut self, span: Span) {
        let mut spans = vec![span];
        while let Some(span) = spans.pop() {
            if !self.skipped_spans.insert(span) {
                continue;
            }
            let text = self.diagnostics.sources.get_excerpt(span);
            let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
            for word in words.chain(text.split('"').skip(1).step_by(2)) {
                self.is_incomplete |= word == "import";
                let is_new = self.skipped_words.insert(word.into());
                if is_new && let Some(template) = self.find_template(word) {
                    spans.extend(template.body.iter().map(|statement| statement.span));
                }
            }
        }
    }
}

pub fn diagnose_duplicate(subject: &str, duplicate: &Site, first: &Site) -> Diagnostic {
    let (duplicate_label, first_label) = match duplicate.span == first.span {
        true => ("this is expanded more than once", ""),
        false => ("again here", "first here"),
    };
    let mut error = Diagnostic::error(format!("{subject} is declared twice"))
        .with_label(duplicate, duplicate_label)
        .with_label(first, first_label);
    // If the spans are equal, only the expansion stack of `first` is labelled.
    error.labels.retain(|(_, text)| !text.is_empty());
    error
}
