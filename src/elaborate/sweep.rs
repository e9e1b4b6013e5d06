//! Evaluates `sweep` and `short` blocks. `source::sweeps` interprets their properties.

use super::context::{Context, diagnose_duplicate};
use super::declarations::{Declarations, Grid};
use super::expand::Expander;
use super::file::{FileLoader, SourceFile};
use super::value::{Axes, Value};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::limits::{MAX_SWEEP_AXES, MAX_SWEEP_CELLS};
use crate::syntax::{self, Name, Properties};

/// Expands a program for its sweeps and `param`s. Overrides that match no `param` are ignored.
pub fn collect_sweeps(
    file: SourceFile,
    overrides: &[(String, String)],
    loader: FileLoader,
    diagnostics: &mut Diagnostics,
) -> Option<Declarations> {
    let declared = Expander::expand_program(file, overrides, loader, diagnostics)?.declared;
    (!diagnostics.has_errors()).then_some(declared)
}

/// Evaluates the comma-separated `values` of an axis, in a source named `<axis NAME>`.
pub fn parse_axis(name: &str, values: &str, diagnostics: &mut Diagnostics) -> Option<Axes> {
    let text = format!("{name}: [{values}]");
    let properties = syntax::parse_property(&format!("<axis {name}>"), &text, diagnostics)?;
    Some(Context::new(diagnostics, None).evaluate_axes(Axes::new(), &properties))
}

pub fn upsert_axis(axes: &mut Axes, axis: (Name, Value)) {
    match axes.iter_mut().find(|(old, _)| old.text == axis.0.text) {
        Some(old) => *old = axis,
        None => axes.push(axis),
    }
}

pub fn diagnose_too_many_cells() -> Diagnostic {
    let title = format!("the sweep has more than {MAX_SWEEP_CELLS} combinations");
    Diagnostic::error(title).help("use fewer values, or split it into several files")
}

impl Context<'_> {
    /// Returns `axes`, updated with `properties`.
    pub fn evaluate_axes(&mut self, mut axes: Axes, properties: &Properties) -> Axes {
        for (index, (name, value)) in properties.entries.iter().enumerate() {
            let site = self.get_site(name.span);
            if !self.consume_budget(axes.len(), name.span) {
                break;
            }
            let mut previous = properties.entries[..index].iter().map(|(name, _)| name);
            if let Some(first) = previous.find(|first| first.text == name.text) {
                let first = self.get_site(first.span);
                let error = diagnose_duplicate(&format!("`{}`", name.text), &site, &first);
                self.report_error(error.help("give all its values in one list, as in `[8, 16]`"));
            }
            let value = self.evaluate_property(name, value);
            upsert_axis(&mut axes, (name.clone(), value));
            if axes.len() > MAX_SWEEP_AXES {
                let title = format!("a sweep has more than {MAX_SWEEP_AXES} properties");
                self.abort_expansion(Diagnostic::from_limit(title, &site));
            }
        }
        axes
    }
}

impl Expander<'_> {
    pub fn declare_sweep(&mut self, name: Option<&Name>, properties: &Properties, statement: Span) {
        let (context, grids) = (&mut self.context, &mut self.declared.grids);
        let end = statement.start + "sweep".len() as u32;
        let site = context.get_site(name.map_or(Span { end, ..statement }, |name| name.span));
        let name = name.map_or("".into(), |name| name.text.clone());
        let axes = context.evaluate_axes(self.defaults.sweep.to_vec(), properties);
        if self.import_stack.len() > 1 {
            return;
        }
        if grids.len() == MAX_SWEEP_CELLS {
            return context.abort_expansion(diagnose_too_many_cells());
        }
        let previous = grids.iter().find(|grid| grid.name == name);
        if let Some(first) = previous.and_then(|grid| grid.site.as_ref()) {
            let help = "give each its own name, or write one with lists, as in `width: [8, 16]`";
            return context.report_error(diagnose_duplicate("a sweep", &site, first).help(help));
        }
        let site = Some(site);
        grids.push(Grid { name, site, axes });
    }

    pub fn declare_short_block(&mut self, properties: &Properties) {
        let axes = (self.context).evaluate_axes(self.declared.short.clone(), properties);
        if self.import_stack.len() == 1 {
            self.declared.short = axes;
        }
    }
}
