//! Compiles a file, a standard library program or a string to a checked
//! [`Network`](crate::network::Network).

mod check;
pub(crate) mod compile;
mod files;
pub(crate) mod stdlib;
pub mod sweeps;

use std::path::Path;

use compile::Compiler;

pub use crate::diagnostic::Diagnostics;
pub use compile::Compilation;

pub(crate) use check::{CheckResult, check_file, check_program};
pub(crate) use compile::{compile_reader, load_rewritten};
pub(crate) use files::{RUN_NETWORK_FILE, create_source_file, load_import, read_file};

/// Compiles the file at `path`, or else the standard library file of that name. `overrides` holds
/// `param` names and the source text of their values.
pub fn load(path: &Path, overrides: &[(String, String)]) -> Result<Compilation, Diagnostics> {
    load_rewritten(path, overrides, &[])
}

/// Compiles `text` as the contents of the file `name`.
pub fn parse(name: &str, text: &str) -> Result<Compilation, Diagnostics> {
    Compiler::default().compile_file(create_source_file(name.as_ref(), text.into()), &[], &[])
}
