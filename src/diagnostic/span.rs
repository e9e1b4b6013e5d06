//! Source texts and locations in them.

use std::sync::Arc;

/// A file's index in its [`Sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

/// A byte range in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(crate) fn new(file: FileId, start: usize, end: usize) -> Self {
        let (start, end) = (start as u32, end as u32);
        Self { file, start, end }
    }

    pub(crate) fn join_span(self, Self { end, .. }: Self) -> Self {
        Self { end, ..self }
    }
}

/// The name and text of each file that spans refer to.
#[derive(Clone, Debug, Default)]
pub struct Sources(pub(crate) Vec<(String, Arc<str>)>);

impl Sources {
    /// A file that is added again keeps its ID, so that its diagnostics can be deduplicated.
    pub(crate) fn add_file(&mut self, name: &str, text: &str) -> FileId {
        let index = (self.0.iter()).position(|file| file.0 == name && *file.1 == *text);
        if index.is_none() {
            self.0.push((name.into(), text.into()));
        }
        FileId(index.unwrap_or(self.0.len() - 1) as u32)
    }

    pub fn get_name(&self, file: FileId) -> &str {
        &self.0[file.0 as usize].0
    }

    pub fn get_text(&self, file: FileId) -> &str {
        &self.0[file.0 as usize].1
    }

    pub(crate) fn get_excerpt(&self, span: Span) -> &str {
        &self.get_text(span.file)[span.start as usize..span.end as usize]
    }
}

/// A span with its expansion stack.
#[derive(Clone, Debug)]
pub struct Site {
    pub span: Span,
    pub expansion: Option<Arc<Expansion>>,
}

/// A template call or an import.
#[derive(Debug)]
pub struct Expansion {
    pub site: Site,
    pub label: &'static str,
}

impl From<Span> for Site {
    fn from(span: Span) -> Self {
        let expansion = None;
        Self { span, expansion }
    }
}
