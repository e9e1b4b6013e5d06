//! An open file, with its symbol index and compilation results.

use std::io;

use crossbeam_channel::Sender;
use gen_lsp_types::{PublishDiagnosticsParams as Report, Uri};

use super::compiler::{CompileResult, LayerDetails, spawn_compiler};
use super::index::Index;
use super::protocol::{Locator, StdlibCopy, parse_uri_path};
use crate::diagnostic::Diagnostics;
use crate::elaborate::index_symbols;
use crate::source::{create_source_file, load_import};

pub struct Document {
    pub uri: Uri,
    pub text: String,
    /// The text or an import has changed since the index was built.
    pub is_dirty: bool,
    pub index: Index,
    /// From the last successful compilation.
    pub details: LayerDetails,
    pub are_details_current: bool,
    version: Option<i32>,
    revision: u64,
    has_index_errors: bool,
    compiler: Sender<(u64, String)>,
}

impl Document {
    pub fn new(uri: &Uri, results: Sender<CompileResult>) -> io::Result<Self> {
        Ok(Self {
            uri: uri.clone(),
            text: String::new(),
            is_dirty: true,
            index: Index::default(),
            details: LayerDetails::new(),
            are_details_current: false,
            version: None,
            revision: 0,
            has_index_errors: false,
            compiler: spawn_compiler(uri.clone(), results)?,
        })
    }

    pub fn set_text(&mut self, text: String, version: Option<i32>) {
        (self.text, self.version, self.is_dirty) = (text, version, true);
    }

    /// Indexes the text and starts its compilation. Returns a report only if indexing finds or
    /// clears errors: other diagnostics remain until the compilation ends, to avoid flicker.
    pub fn update_index(&mut self, revision: u64, stdlib: &StdlibCopy) -> Option<Report> {
        (self.revision, self.is_dirty, self.are_details_current) = (revision, false, false);
        let file = create_source_file(&parse_uri_path(&self.uri), self.text.clone());
        let mut diagnostics = Diagnostics::default();
        // While the braces are unbalanced, which is common during typing, the old index remains.
        if let Some(symbols) = index_symbols(file, load_import, &mut diagnostics) {
            self.index = Index::new(symbols, diagnostics.sources.clone());
        }
        self.compiler.send((revision, self.text.clone())).ok();
        let had_errors = std::mem::replace(&mut self.has_index_errors, diagnostics.has_errors());
        (had_errors || self.has_index_errors).then(|| self.build_report(&diagnostics, stdlib))
    }

    /// Stores `result`, and returns its diagnostics unless they are stale.
    pub fn apply_result(&mut self, result: CompileResult, stdlib: &StdlibCopy) -> Option<Report> {
        let is_current = result.revision == self.revision && !self.is_dirty;
        if let Some(details) = result.details {
            (self.details, self.are_details_current) = (details, is_current);
        }
        is_current.then(|| self.build_report(&result.diagnostics, stdlib))
    }

    fn build_report(&self, diagnostics: &Diagnostics, stdlib: &StdlibCopy) -> Report {
        let mut locator = Locator::new(&self.uri, &diagnostics.sources, stdlib);
        let sorted = diagnostics.to_sorted().into_iter();
        let converted = sorted.filter_map(|diagnostic| locator.convert_diagnostic(diagnostic));
        Report::new(self.uri.clone(), self.version, converted.collect())
    }
}
