//! The structure of the page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::runs;
use super::section::{Section, render_table};
use crate::analysis::{Study, Table};
use crate::sweep::Results;

/// Longer tables are written only as CSV.
const MAX_TABLE_ROWS: usize = 2000;
/// Blocks all scripts and network requests.
const SECURITY_POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

pub fn render_page(study: &Study, sections: &[&dyn Section]) -> String {
    let mut parts = vec![
        ("Training", runs::render_training_curves(study)),
        ("Architecture", runs::render_architectures(study)),
    ];
    parts.extend(sections.iter().map(|&section| render_section(section)));
    let names: Vec<_> = study.runs.iter().map(|run| run.name.as_str()).collect();
    let header = html! {
        @for note in &study.notes { p.note { (note) } }
        (render_table(&study.build_run_table()))
    };
    render_document(&names.join(", "), header, &parts)
}

/// Renders only the sweep's results, without loading a model.
pub fn render_sweep_page(results: &Results) -> String {
    let name = results.sweep.get_directory().file_name();
    let title = name.unwrap_or_default().to_string_lossy();
    render_document(&title, html! {}, &[render_section(results)])
}

fn render_document(title: &str, header: Markup, parts: &[(&str, Markup)]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "netc: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "netc report" }
                nav {
                    @for (index, (title, _)) in parts.iter().enumerate() {
                        a href={ "#part" (index) } { (title) }
                    }
                }
                (header)
                @for (index, (title, body)) in parts.iter().enumerate() {
                    h2 id={ "part" (index) } { (title) }
                    (body)
                }
            }
        }
    };
    page.into_string()
}

/// Returns the title and the body.
fn render_section(section: &dyn Section) -> (&'static str, Markup) {
    let tables = section.build_tables();
    let settings = tables.build_settings_table();
    let is_shown = |table: &&Table| {
        let row_count = table.iter_rows().take(MAX_TABLE_ROWS + 1).count();
        section.is_table_shown(table) && (1..=MAX_TABLE_ROWS).contains(&row_count)
    };
    let body = html! {
        @for note in &tables.notes { p.note { (note) } }
        (section.render_figures())
        h3 { "Tables" }
        @for table in tables.tables.iter().chain([&settings]).filter(is_shown) {
            details { summary { (table.name.replace('_', " ")) } (render_table(table)) }
        }
    };
    (section.get_title(), body)
}
