//! The interface of a page section, and the markup that sections share.

use std::path::{Path, PathBuf};

use maud::{Markup, html};
use plotters::style::RGBColor;
use serde_json::Value;

use super::plot::{Panel, get_colour};
use crate::analysis::statistics::TestResult;
use crate::analysis::{Study, Table, Tables, format_cell};
use crate::files::FileError;

pub trait Section {
    fn get_title(&self) -> &'static str;
    fn render_figures(&self) -> Markup;
    fn build_tables(&self) -> Tables<'_>;

    /// The page header already lists the study's runs.
    fn is_table_shown(&self, table: &Table) -> bool {
        table.name != "runs"
    }

    /// The files that [`Section::write_extras`] replaces or deletes.
    fn list_extra_paths(&self, _directory: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Writes any results that are not tables.
    fn write_extras(&self, _directory: &Path) -> Result<(), FileError> {
        Ok(())
    }
}

pub fn render_table(table: &Table) -> Markup {
    let rows: Vec<_> = table.iter_rows().collect();
    let is_number = |cell: &Value| cell.is_number() || cell.is_null();
    let is_numeric = |column: usize| rows.iter().all(|row| is_number(&row[column]));
    let numeric: Vec<_> = (0..table.columns.len()).map(is_numeric).collect();
    html! {
        .scroll { table {
            tr { @for (name, &numeric) in table.columns.iter().zip(&numeric) {
                th.number[numeric] { (name.replace('_', " ")) }
            } }
            @for row in &rows {
                tr { @for (value, &numeric) in row.iter().zip(&numeric) {
                    td.number[numeric] { (format_cell(value)) }
                } }
            }
        } }
    }
}

/// Renders nothing if no panel has data.
pub fn render_figure(
    heading: &str,
    caption: impl maud::Render,
    panels: impl IntoIterator<Item = Panel>,
) -> Markup {
    let panels = html! { @for panel in panels { (panel.render_figure()) } };
    html! { @if !panels.0.is_empty() { h3 { (heading) } p { (caption) } .panels { (panels) } } }
}

/// Only the first run's figures are expanded.
pub fn render_per_run<T>(study: &Study, runs: &[T], render_run: fn(&T) -> Markup) -> Markup {
    html! {
        @for (index, (name, run)) in study.zip_names(runs).enumerate() {
            details open[index == 0] { summary { "Run " (name) } (render_run(run)) }
        }
    }
}

pub fn render_legend(names: impl IntoIterator<Item: maud::Render>) -> Markup {
    html! {
        @for (index, name) in names.into_iter().enumerate() {
            @let RGBColor(red, green, blue) = get_colour(index);
            span.key { i style={ "background: rgb(" (red) " " (green) " " (blue) ")" } {} (name) }
        }
    }
}

pub fn format_test(test: Option<TestResult>) -> String {
    let Some(test @ TestResult { name, n, .. }) = test else {
        return "too few values to test".into();
    };
    let p = match test.p {
        p @ ..1e-3 => format!("{p:.1e}"),
        p => format!("{p:.3}"),
    };
    match name {
        "Spearman" => format!("{name} r = {:.2}, p = {p}, n = {n}", test.statistic),
        _ => format!("{name} p = {p}, n = {n}"),
    }
}
