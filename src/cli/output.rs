//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use comfy_table::{CellAlignment, Row, Table, presets};
use serde::Serialize;

use super::Result;
use super::hints::add_flag_hints;
use crate::source::Diagnostics;

pub fn print_result(text: impl Display) -> Result {
    let mut stdout = BufWriter::new(io::stdout().lock());
    writeln!(stdout, "{text}")?;
    Ok(stdout.flush()?)
}

pub fn print_json(value: &impl Serialize) -> Result {
    print_result(serde_json::to_string(value)?)
}

/// Ignores write errors, so that a closed terminal does not end a run.
pub fn print_note(text: impl Display) {
    // A single write, since a sweep's workers share the stream.
    io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}

pub fn print_diagnostics(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        let color = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        print_note(add_flag_hints(diagnostics).render(color).trim_end());
    }
}

/// Reports whether `file` came from the standard library, and prints its warnings.
pub fn print_source_notes(file: &Path, from_stdlib: bool, warnings: &Diagnostics) {
    if from_stdlib {
        let file = file.display();
        print_note(format_args!("Using {file} from the standard library."));
    }
    print_diagnostics(warnings);
}

/// Aligns the first column left, and the others right.
pub fn format_table(header: impl Into<Row>, rows: impl Iterator<Item = impl Into<Row>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn format_percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}
