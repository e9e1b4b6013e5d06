//! Elaborates a program and applies its passes, whose arguments may name further programs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::files::{find_root_file, find_sibling_file, load_import, read_file};
use crate::anatomy::Fit;
use crate::diagnostic::{Cause, Diagnostic, Diagnostics, Site};
use crate::elaborate::{SourceFile, Value, elaborate_program, evaluate_passes};
use crate::limits::{MAX_NESTING, MAX_PASSES};
use crate::lower::ParameterTable;
use crate::network::{HISTORY_PREFIX, Network};
use crate::rewrite::{self, Pass};

#[derive(Debug)]
pub struct Compilation {
    pub network: Network,
    /// The network before the caller's passes or, without any, before the file's passes. It is
    /// `None` if no pass ran.
    pub original: Option<Network>,
    /// The solution of the anatomy, before any pass. It is `None` if the program has no anatomy.
    pub fit: Option<Fit>,
    pub warnings: Diagnostics,
    /// The path did not exist, and named a standard library file.
    pub from_stdlib: bool,
    /// The program, its imports, its tables and the files that its passes name.
    pub input_paths: Vec<PathBuf>,
}

/// Compiles the file at `path`, then applies `passes`, each in the syntax of `rewrite`.
pub fn load_rewritten(
    path: &Path,
    overrides: &[(String, String)],
    passes: &[String],
) -> Result<Compilation, Diagnostics> {
    Compiler::default().compile_file(find_root_file(path)?, overrides, passes)
}

/// Like [`load_rewritten`], with the contents of the file `name` taken from `reader`.
pub fn compile_reader(
    name: &str,
    reader: impl Read,
    overrides: &[(String, String)],
    passes: &[String],
) -> Result<Compilation, Diagnostics> {
    Compiler::default().compile_file(read_file(name.as_ref(), reader)?, overrides, passes)
}

/// The state shared by the compilations of a program and of the files that its passes name.
#[derive(Default)]
pub struct Compiler {
    /// By file identity.
    parameter_counts: HashMap<String, Result<usize, Diagnostic>>,
    depth: usize,
    input_paths: BTreeSet<PathBuf>,
}

impl Compiler {
    pub fn compile_file(
        &mut self,
        file: SourceFile,
        overrides: &[(String, String)],
        passes: &[String],
    ) -> Result<Compilation, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let (from_stdlib, history) = (file.directory.is_none(), read_history(&file.text));
        let compile = || {
            let diagnostics = &mut diagnostics;
            let program = elaborate_program(file, overrides, load_import, diagnostics)?;
            let extra_passes = evaluate_passes(passes, diagnostics)?;
            let groups = [program.passes, extra_passes].map(|p| self.read_passes(&p, diagnostics));
            if diagnostics.has_errors() {
                return None;
            }
            let mut network = program.network.with_history(history);
            let mut removed_areas = network.find_removed_areas(&program.source_map);
            let mut original = None;
            for passes in groups.iter().filter(|passes| !passes.is_empty()) {
                original = Some(network.clone());
                network = apply_passes(network, passes, diagnostics)?;
            }
            // A pass may have reconnected an area.
            let layers = network.get_live_layers().iter();
            let areas: HashSet<_> = layers.flat_map(|&id| &network.layer(id).area).collect();
            removed_areas.retain(|(area, _)| !areas.contains(area));
            diagnostics.extend(removed_areas.into_iter().map(|(_, warning)| warning));
            if original.is_some() {
                diagnostics.extend(rewrite::find_unconnected_channels(&network));
            }
            Some((network, original, program.fit))
        };
        let result = compile();
        let paths = diagnostics.sources.0.iter().map(|(n, _)| PathBuf::from(n));
        self.input_paths.extend(paths.filter(|path| path.is_file()));
        let Some((network, original, fit)) = result else {
            return Err(diagnostics);
        };
        Ok(Compilation {
            network,
            original,
            fit,
            warnings: diagnostics,
            from_stdlib,
            input_paths: self.input_paths.iter().cloned().collect(),
        })
    }

    /// Returns the valid passes, and reports the others.
    pub fn read_passes(&mut self, values: &[Value], diagnostics: &mut Diagnostics) -> Passes {
        if let Some(extra) = values.get(MAX_PASSES) {
            let title = format!("there are more than {MAX_PASSES} passes");
            diagnostics.add_diagnostic(Diagnostic::from_limit(title, &extra.site));
            return Vec::new();
        }
        let mut passes = Vec::new();
        for value in values {
            let mut count_parameters = |name: &str, site: &Site| {
                let file = find_sibling_file(diagnostics.sources.get_name(site.span.file), name);
                let count = file.and_then(|file| self.count_parameters(file));
                count.map_err(|error| error.with_label(site, "named here"))
            };
            match rewrite::parse_pass(value, &mut count_parameters) {
                Ok(pass) => passes.push((pass, value.site.clone())),
                Err(errors) => diagnostics.extend(errors),
            }
        }
        passes
    }

    fn count_parameters(&mut self, file: SourceFile) -> Result<usize, Diagnostic> {
        if let Some(count) = self.parameter_counts.get(&file.identity) {
            return count.clone();
        }
        let (name, identity) = (file.name.clone(), file.identity.clone());
        if self.depth == MAX_NESTING {
            let title = format!("{name} is matched through more than {MAX_NESTING} files");
            return Err(Diagnostic::error(title).help("give the count as a number"));
        }
        // A recursive lookup of this file finds the error.
        let error = Diagnostic::error(format!("the parameters of {name} depend on themselves"));
        self.parameter_counts.insert(identity.clone(), Err(error));
        self.depth += 1;
        let count = match self.compile_file(file, &[], &[]) {
            Ok(loaded) => Ok(ParameterTable::new(&loaded.network, 0).count_parameters()),
            Err(errors) => {
                let reason = errors.to_sorted().first().map_or("", |error| &error.title);
                let error = Diagnostic::error(format!("{name} does not compile: {reason}"));
                Err(error.with_cause(Cause::InvalidDependency))
            }
        };
        self.depth -= 1;
        self.parameter_counts.insert(identity, count.clone());
        count
    }
}

pub type Passes = Vec<(Box<dyn Pass>, Site)>;

pub fn apply_passes(
    network: Network,
    passes: &Passes,
    diagnostics: &mut Diagnostics,
) -> Option<Network> {
    passes.iter().try_fold(network, |network, (pass, site)| {
        rewrite::apply_pass(&network, pass.as_ref(), Some(site), diagnostics)
    })
}

/// Reads the passes in the header of a rewritten file, so that another rewrite appends to them.
fn read_history(text: &str) -> Vec<String> {
    let lines = text.split(['\r', '\n']).map(str::trim);
    let lines = lines.filter(|line| !line.is_empty());
    let passes = lines.map_while(|line| line.strip_prefix(HISTORY_PREFIX));
    passes.map(String::from).collect()
}
