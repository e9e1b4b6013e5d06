//! The interface to the file system. Elaboration itself performs no I/O.

use std::path::PathBuf;

use crate::diagnostic::Diagnostic;

/// A program, an import or a table.
#[derive(Clone, Debug, Default)]
pub struct SourceFile {
    /// The name in diagnostics.
    pub name: String,
    /// The canonical name, equal for every path to the file.
    pub identity: String,
    /// The first search directory for imports. It is `None` for a standard library file.
    pub directory: Option<PathBuf>,
    pub text: String,
}

/// Loads the import or table with the given name, on behalf of the given file.
pub type FileLoader = fn(&SourceFile, &str) -> Result<SourceFile, Diagnostic>;
