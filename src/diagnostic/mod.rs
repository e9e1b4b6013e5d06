//! Errors and warnings about a program: a title, labelled spans and a suggested fix.

mod collection;
mod json;
mod lines;
mod render;
mod span;
mod suggest;

pub use collection::{Cause, Diagnostic, Diagnostics, Severity};
pub use span::{FileId, Sources, Span};

pub(crate) use lines::LineIndex;
pub(crate) use span::{Expansion, Site};
pub(crate) use suggest::{
    find_nearest_name, find_spelling_correction, format_list, suggest_choices,
};
