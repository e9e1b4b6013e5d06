//! Checks a file's own network and every network of its sweeps.

use std::io::Read;
use std::path::Path;

use super::compile::Compiler;
use super::files::{find_root_file, load_import, read_file};
use super::sweeps::{SweepOverrides, expand_file};
use crate::diagnostic::Diagnostics;
use crate::elaborate::{SourceFile, collect_sweeps};
use crate::network::Network;

#[derive(Debug, Default)]
pub struct CheckResult {
    /// `None` if the file only declares sweeps over other files.
    pub network: Option<Network>,
    /// The total over the file's sweeps.
    pub run_count: usize,
    pub warnings: Diagnostics,
    pub from_stdlib: bool,
}

/// Checks the file at `path`, with its contents taken from `reader` if one is given.
pub fn check_program(
    path: &Path,
    reader: Option<&mut dyn Read>,
    overrides: &[(String, String)],
    passes: &[String],
) -> Result<CheckResult, Diagnostics> {
    let file = reader.map_or_else(|| find_root_file(path), |reader| read_file(path, reader));
    check_file(file?, overrides, passes)
}

pub fn check_file(
    file: SourceFile,
    overrides: &[(String, String)],
    passes: &[String],
) -> Result<CheckResult, Diagnostics> {
    // The substring test avoids a second expansion of most files.
    let ignored = &mut Diagnostics::default();
    let declared = (file.text.contains("sweep"))
        .then(|| collect_sweeps(file.clone(), overrides, load_import, ignored));
    let declared = declared.flatten().unwrap_or_default();
    let mut result = CheckResult {
        from_stdlib: file.directory.is_none(),
        ..CheckResult::default()
    };
    if !declared.has_only_sweeps() {
        let compiled = Compiler::default().compile_file(file.clone(), overrides, passes)?;
        (result.network, result.warnings) = (Some(compiled.network), compiled.warnings);
    }
    if !declared.grids.is_empty() {
        let mut overrides = SweepOverrides {
            set: overrides.to_vec(),
            passes: passes.to_vec(),
            ..SweepOverrides::default()
        };
        let sweep = expand_file(&file, &overrides)?;
        result.run_count = sweep.points.iter().map(|point| point.seeds).sum();
        result.warnings.merge_diagnostics(&sweep.warnings);
        if !declared.short.is_empty() {
            overrides.short = true;
            expand_file(&file, &overrides)?;
        }
    }
    Ok(result)
}
