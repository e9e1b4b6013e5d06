//! Compiles one point of a grid.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::types::{Analysis, Assignments, GridPoint, format_title};
use crate::diagnostic::{Cause, Diagnostic, Diagnostics, Site, suggest_choices};
use crate::elaborate::{self, Axes, EvalResult, Field, Grid, NONE, SourceFile, Value, ValueKind};
use crate::limits::{MAX_BATCH, MAX_EPOCHS, MAX_SWEEP_RUNS};
use crate::network::Network;
use crate::rewrite;
use crate::source::compile::{Compiler, apply_passes};
use crate::source::files::{find_file, load_import};
use crate::syntax::PASS_CHAIN;

/// These also set a `param` of the same name, so that a label is correct for either meaning.
const RECIPE_FIELDS: [&str; 6] = ["recipe", "data", "epochs", "batch", "lr", "limit"];
/// Selected last, so that their values may depend on `param`s.
pub const STRUCTURAL_AXES: [&str; 2] = ["network", "pass"];
/// Never axes, even if their value is a list.
pub const SCALAR_PROPERTIES: [&str; 2] = ["seeds", "analyze"];

/// A file's sweeps for given `param` values, with the caller's overrides applied.
pub struct ResolvedSweeps {
    pub grids: Vec<Grid>,
    pub params: BTreeSet<Rc<str>>,
    /// The caller's passes.
    pub passes: Vec<Value>,
}

/// The values selected so far, one per axis.
#[derive(Clone, Default)]
pub struct AxisSelection {
    pub values: Axes,
    pub labels: Assignments,
    /// Overrides for each file that declares the `param`.
    pub set: Assignments,
}

impl AxisSelection {
    pub fn get_field<'a>(&'a self, key: &'a str) -> Option<Field<'a>> {
        let entry = self.values.iter().find(|(name, _)| &*name.text == key);
        entry.map(|(_, value)| Field::new(key, value))
    }

    /// Labels each diagnostic that `action` adds with this selection.
    pub fn label_diagnostics<T>(
        &self,
        grid: &Grid,
        diagnostics: &mut Diagnostics,
        action: impl FnOnce(&mut Diagnostics) -> T,
    ) -> T {
        let text = match format_title(&grid.name, &self.labels) {
            title if title.is_empty() => "in this sweep".into(),
            title => format!("in `{title}`"),
        };
        let start = diagnostics.list.len();
        let result = action(diagnostics);
        for diagnostic in &mut diagnostics.list[start..] {
            *diagnostic = diagnostic.clone().with_label(grid.site.as_ref(), &text);
        }
        result
    }

    /// Returns `None` for an absent or invalid field, and adds to `errors` for an invalid one.
    fn read_field<'a, T>(
        &'a self,
        key: &'a str,
        errors: &mut Vec<Diagnostic>,
        read: impl FnOnce(Field<'a>) -> EvalResult<T>,
    ) -> Option<T> {
        let result = read(self.get_field(key)?);
        result.map_err(|e| errors.extend(e.into_errors())).ok()
    }

    /// Returns an error for each property that is neither a sweep property nor in `params`.
    fn diagnose_unknown_properties(&self, params: &BTreeSet<Rc<str>>) -> Vec<Diagnostic> {
        let mut known = [&STRUCTURAL_AXES[..], &RECIPE_FIELDS, &SCALAR_PROPERTIES].concat();
        known.extend(params.iter().map(|name| &**name));
        let unknown = (self.values.iter()).filter(|(name, _)| !known.contains(&&*name.text));
        Vec::from_iter(unknown.map(|(name, _)| {
            let key = &name.text;
            Diagnostic::error(format!(
                "`{key}` is neither a property of sweeps nor a `param`"
            ))
            .with_label(&Site::from(name.span), "not recognised")
            .help(suggest_choices(key, &known))
        }))
    }
}

#[derive(Default)]
pub struct PointCompiler {
    /// The file that declares the sweep.
    file: SourceFile,
    compiler: Compiler,
    /// The last network, by file identity and overrides. Points that differ only in `pass` share it.
    cached: Option<((String, Assignments), Network)>,
    /// The `param`s of every file compiled so far.
    params: BTreeSet<Rc<str>>,
}

impl PointCompiler {
    pub fn new(file: SourceFile) -> Self {
        Self {
            file,
            ..Self::default()
        }
    }

    pub fn diagnose_unused_override(&self, name: &str) -> Option<Diagnostic> {
        let known: Vec<&str> = self.params.iter().map(|name| &**name).collect();
        let error = Diagnostic::error(format!("no network of the sweep has `param {name}`"));
        let error = error.with_cause(Cause::UnknownOverride(name.into()));
        (!known.contains(&name)).then(|| error.help(suggest_choices(name, &known)))
    }

    pub fn compile_point(
        &mut self,
        sweeps: &ResolvedSweeps,
        grid: &Grid,
        selection: &AxisSelection,
        diagnostics: &mut Diagnostics,
    ) -> Option<GridPoint> {
        let errors = &mut Vec::new();
        let read_text = |field: Field| field.to_text().map(String::from);
        let read_count = |max| move |field: Field| field.to_count(1..=max);
        let file = selection.read_field("network", errors, |field| self.find_network_file(field));
        let recipe = selection.read_field("recipe", errors, read_text);
        let data = selection.read_field("data", errors, read_text);
        let epochs = selection.read_field("epochs", errors, read_count(MAX_EPOCHS));
        let batch = selection.read_field("batch", errors, read_count(MAX_BATCH));
        let lr = selection.read_field("lr", errors, Field::to_positive);
        let limit = selection.read_field("limit", errors, read_count(u32::MAX as usize));
        let seeds = selection.read_field("seeds", errors, |f| match f.value.kind {
            ValueKind::List(_) => f.reject_value("a count", "`seeds: 4` trains with seeds 0 to 3"),
            _ => f.to_count(1..=MAX_SWEEP_RUNS),
        });
        let choices = [("filters", Analysis::Filters), ("lesion", Analysis::Lesion)];
        let read_analyses = |field: Field| field.map_items(|item| item.to_choice(&choices));
        let analyses = selection.read_field("analyze", errors, read_analyses);
        let chain = selection.read_field("pass", errors, |f| Ok(flatten_pass_chain(f.value)));
        let chain = [chain.unwrap_or_default(), sweeps.passes.clone()].concat();
        let passes = self.compiler.read_passes(&chain, diagnostics);
        if !errors.is_empty() || passes.len() < chain.len() {
            diagnostics.extend(errors.drain(..));
            return None;
        }
        let base_directory = file.as_ref().unwrap_or(&self.file).directory.clone();
        let network = self.compile_network(file, sweeps, selection, diagnostics)?;
        let network = apply_passes(network, &passes, diagnostics)?;
        if !passes.is_empty() {
            diagnostics.extend(rewrite::find_unconnected_channels(&network));
        }
        if let Some(field) = selection.get_field("recipe")
            && let Err(error) = network.find_recipe(recipe.as_deref())
        {
            let error = Diagnostic::error(error.to_string());
            diagnostics.add_diagnostic(error.with_label(&field.value.site, "named here"));
            return None;
        }
        Some(GridPoint {
            sweep: grid.name.to_string(),
            labels: selection.labels.clone(),
            network,
            base_directory: base_directory.unwrap_or_default(),
            recipe,
            data,
            epochs,
            batch,
            lr,
            limit,
            seeds: seeds.unwrap_or(1),
            analyses: analyses.unwrap_or_default(),
        })
    }

    fn find_network_file(&self, field: Field) -> EvalResult<SourceFile> {
        let Some(name) = field.value.to_file_name() else {
            return field.reject_value("a file", "write it as in `network: \"densenet.net\"`");
        };
        let file = find_file(self.file.directory.as_deref(), name.as_ref());
        Ok(file.map_err(|error| error.with_label(&field.value.site, "named here"))?)
    }

    /// Compiles `file`, or else the sweep's own file, with the selected `param` values.
    fn compile_network(
        &mut self,
        file: Option<SourceFile>,
        sweeps: &ResolvedSweeps,
        selection: &AxisSelection,
        diagnostics: &mut Diagnostics,
    ) -> Option<Network> {
        let mut set = selection.set.clone();
        let params = if let Some(file) = file.clone() {
            // The precedence of `param`s depends on file IDs, so another file needs its own sources.
            let mut local = Diagnostics::default();
            let declared = elaborate::collect_sweeps(file, &set, load_import, &mut local);
            diagnostics.merge_diagnostics(&local);
            &declared?.params
        } else {
            &sweeps.params
        };
        let known = params | &sweeps.params;
        let errors = selection.diagnose_unknown_properties(&known);
        self.params.extend(known);
        if !errors.is_empty() {
            diagnostics.extend(errors);
            return None;
        }
        set.retain(|(name, _)| params.contains(&**name));
        let file = file.unwrap_or_else(|| self.file.clone());
        let key = (file.identity.clone(), set);
        if self.cached.as_ref().is_none_or(|(last, _)| *last != key) {
            let result = self.compiler.compile_file(file, &key.1, &[]);
            let compiled = result.map_err(|e| diagnostics.merge_diagnostics(&e)).ok()?;
            diagnostics.merge_diagnostics(&compiled.warnings);
            self.cached = Some((key, compiled.network));
        }
        self.cached.as_ref().map(|(_, network)| network.clone())
    }
}

/// Splits `a + b` into its passes, and drops `none`.
fn flatten_pass_chain(chain: &Value) -> Vec<Value> {
    match &chain.kind {
        ValueKind::Call(call) if &*call.name.text == PASS_CHAIN => {
            Vec::from_iter(call.arguments.iter().flat_map(|a| flatten_pass_chain(&a.1)))
        }
        ValueKind::Call(call) if &*call.name.text == NONE => Vec::new(),
        _ => vec![chain.clone()],
    }
}
