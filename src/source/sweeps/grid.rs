//! Enumerates the points of each block's grid, depth first.

use std::collections::HashSet;
use std::path::Path;

use super::point::{
    AxisSelection, PointCompiler, ResolvedSweeps, SCALAR_PROPERTIES, STRUCTURAL_AXES,
};
use super::types::{Assignments, ExpandedSweep, GridPoint, SweepOverrides};
use crate::diagnostic::{Cause, Diagnostic, Diagnostics};
use crate::elaborate::{self, Axes, Grid, SourceFile, Value, ValueKind, upsert_axis};
use crate::limits::MAX_SWEEP_CELLS;
use crate::source::files::{find_root_file, load_import};

/// Compiles every point of a file's sweeps. A file without sweeps has one point.
pub fn expand_sweeps(
    path: &Path,
    overrides: &SweepOverrides,
) -> Result<ExpandedSweep, Diagnostics> {
    expand_file(&find_root_file(path)?, overrides)
}

pub fn expand_file(
    file: &SourceFile,
    overrides: &SweepOverrides,
) -> Result<ExpandedSweep, Diagnostics> {
    let mut expander = GridExpander {
        file,
        overrides,
        compiler: PointCompiler::new(file.clone()),
        diagnostics: Diagnostics::default(),
        points: Vec::new(),
    };
    if expander.expand_grids().is_none() || expander.diagnostics.has_errors() {
        return Err(expander.diagnostics);
    }
    Ok(ExpandedSweep {
        points: expander.points,
        warnings: expander.diagnostics,
        from_stdlib: file.directory.is_none(),
    })
}

/// Expands `file` with the `param` values in `set`, and applies `overrides` to its grids.
fn resolve_sweeps(
    file: &SourceFile,
    overrides: &SweepOverrides,
    set: &Assignments,
    diagnostics: &mut Diagnostics,
) -> Option<ResolvedSweeps> {
    let mut declared = elaborate::collect_sweeps(file.clone(), set, load_import, diagnostics)?;
    let is_fixed = |name: &str| {
        overrides.excluded.contains(&name) || overrides.set.iter().any(|(key, _)| key == name)
    };
    let mut extra_axes = Axes::new();
    for (name, values) in &overrides.vary {
        if is_fixed(name) || extra_axes.iter().any(|(key, _)| *key.text == **name) {
            let error = Diagnostic::error(format!("`{name}` is overridden twice"));
            diagnostics.add_diagnostic(error.with_cause(Cause::DuplicateOverride(name.clone())));
            return None;
        }
        extra_axes.extend(elaborate::parse_axis(name, values, diagnostics)?);
    }
    (declared.grids).extend(declared.grids.is_empty().then(Grid::default));
    for Grid { axes, .. } in &mut declared.grids {
        if overrides.short {
            axes.retain(|(name, _)| &*name.text != "epochs");
            (declared.short.iter()).for_each(|axis| upsert_axis(axes, axis.clone()));
        }
        axes.retain(|(name, _)| !is_fixed(&name.text));
        (extra_axes.iter()).for_each(|axis| upsert_axis(axes, axis.clone()));
        axes.sort_by_key(|(name, _)| STRUCTURAL_AXES.iter().position(|key| **key == *name.text));
    }
    Some(ResolvedSweeps {
        grids: declared.grids,
        params: declared.params,
        passes: elaborate::evaluate_passes(&overrides.passes, diagnostics)?,
    })
}

struct GridExpander<'a> {
    file: &'a SourceFile,
    overrides: &'a SweepOverrides,
    compiler: PointCompiler,
    diagnostics: Diagnostics,
    points: Vec<GridPoint>,
}

impl GridExpander<'_> {
    fn expand_grids(&mut self) -> Option<()> {
        let set = &self.overrides.set;
        let sweeps = resolve_sweeps(self.file, self.overrides, set, &mut self.diagnostics)?;
        let sizes = sweeps.grids.iter().map(|grid| {
            let axes = (grid.axes.iter()).filter_map(|(key, axis)| list_values(&key.text, axis));
            axes.map(<[_]>::len).fold(1, usize::saturating_mul)
        });
        if sizes.fold(0, usize::saturating_add) > MAX_SWEEP_CELLS {
            return self.report_error(elaborate::diagnose_too_many_cells());
        }
        let mut root = AxisSelection::default();
        root.set.clone_from(set);
        // Continue after an invalid block, to report the errors of the others.
        let results =
            (sweeps.grids.iter()).map(|grid| self.expand_axis(&sweeps, &grid.name, &root));
        results.fold(Some(()), Option::and)?;
        let errors =
            (set.iter()).filter_map(|(name, _)| self.compiler.diagnose_unused_override(name));
        self.diagnostics.extend(errors);
        Some(())
    }

    /// Recurses on each value of the next unselected axis of `block`, until the first error.
    fn expand_axis(
        &mut self,
        sweeps: &ResolvedSweeps,
        block: &str,
        selection: &AxisSelection,
    ) -> Option<()> {
        // With other `param` values, a loop may no longer declare the block.
        let Some(grid) = sweeps.grids.iter().find(|grid| &*grid.name == block) else {
            return Some(());
        };
        let mut axes = grid.axes.iter();
        let Some((name, axis)) = axes.find(|(name, _)| selection.get_field(&name.text).is_none())
        else {
            if self.points.len() == MAX_SWEEP_CELLS {
                return self.report_error(elaborate::diagnose_too_many_cells());
            }
            let point = selection.label_diagnostics(grid, &mut self.diagnostics, |diagnostics| {
                (self.compiler).compile_point(sweeps, grid, selection, diagnostics)
            });
            return point.map(|point| self.points.push(point));
        };
        let (key, list) = (&*name.text, list_values(&name.text, axis));
        let values = list.unwrap_or(std::slice::from_ref(axis));
        let mut seen = HashSet::new();
        if let Some(duplicate) = values.iter().find(|value| !seen.insert(value.to_source())) {
            let error = Diagnostic::error(format!("`{key}` has the same value twice"));
            let error = error.with_label(&duplicate.site, "again here");
            return self.report_error(error.help("remove one"));
        }
        if values.is_empty() {
            let error = Diagnostic::error(format!("`{key}` has no values"));
            let error = error.with_label(&axis.site, "this is empty");
            return self.report_error(error.help("list the values to try, or omit it"));
        }
        for value in values {
            let mut next = selection.clone();
            next.values.push((name.clone(), value.clone()));
            let label = value.as_word().map_or(value.to_source(), String::from);
            next.labels.extend(list.map(|_| (key.into(), label)));
            let mut updated = None;
            if !STRUCTURAL_AXES.contains(&key) && !SCALAR_PROPERTIES.contains(&key) {
                next.set.push((key.into(), value.to_source()));
                // The block's remaining axes may depend on this `param`.
                if sweeps.params.contains(key) {
                    updated = Some(next.label_diagnostics(grid, &mut self.diagnostics, |d| {
                        resolve_sweeps(self.file, self.overrides, &next.set, d)
                    })?);
                }
            }
            self.expand_axis(updated.as_ref().unwrap_or(sweeps), block, &next)?;
        }
        Some(())
    }

    fn report_error(&mut self, error: Diagnostic) -> Option<()> {
        self.diagnostics.add_diagnostic(error);
        None
    }
}

/// Returns the alternatives of the property `name`, if `value` is a list of them.
fn list_values<'a>(name: &str, value: &'a Value) -> Option<&'a [Value]> {
    match &value.kind {
        ValueKind::List(items) if !SCALAR_PROPERTIES.contains(&name) => Some(items),
        _ => None,
    }
}
