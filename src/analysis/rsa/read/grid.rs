//! The values and labels of a matrix in a text file, and the parsing of its cells.

use crate::analysis::error::ParseResult;
use crate::files::csv::{self, Delimiter, Record};

pub const DELIMITERS: [u8; 4] = *b", \t;";
pub const MAX_HEADING_LINES: usize = 10;
/// The prefixes of unnamed columns in pandas, R, MATLAB and Excel.
const DEFAULT_PREFIXES: [&str; 6] = ["", "V", "X", "Var", "Column", "Column "];

/// The row labels and the column labels.
pub type Axes = [Option<Vec<String>>; 2];

pub struct Grid {
    /// In reading order, with NaN for missing values.
    pub values: Vec<f64>,
    /// Otherwise `values` is square.
    pub is_flat_list: bool,
    pub axes: Axes,
}

impl Grid {
    pub fn from_list(values: Vec<f64>) -> Self {
        Self {
            values,
            is_flat_list: true,
            axes: [None, None],
        }
    }

    pub fn from_square(values: Vec<f64>, axes: Axes) -> Self {
        Self {
            values,
            is_flat_list: false,
            axes,
        }
    }
}

pub fn read_lines(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    csv::read_records(text, Delimiter::Byte(delimiter))
}

fn parse_cell(cell: &str) -> Option<f64> {
    let value = csv::parse_number(cell).filter(|value| value.is_finite());
    value.or_else(|| csv::is_missing(cell).then_some(f64::NAN))
}

pub fn is_text(cell: &str) -> bool {
    parse_cell(cell).is_none()
}

pub fn parse_number(line: &Record, cell: &str) -> ParseResult<f64> {
    let describe = || format!("line {}: `{cell}` is not a number", line.line_number).into();
    parse_cell(cell).ok_or_else(describe)
}

pub fn count_cells(line: &Record) -> usize {
    line.iter_nonempty_cells().count()
}

/// The `count` labels of `line`, after an optional corner cell.
pub fn parse_labels(line: &Record, count: usize) -> ParseResult<Vec<String>> {
    let Some(corner_count @ ..=1) = count_cells(line).checked_sub(count) else {
        return Err(format!("line {} does not name {count} columns", line.line_number).into());
    };
    let labels = line.iter_nonempty_cells().skip(corner_count);
    Ok(labels.map(String::from).collect())
}

/// Whether `labels` only number the rows, from 0 or from 1.
pub fn are_default_labels(labels: &[impl AsRef<str>]) -> bool {
    let counts_from = |prefix: &str, first: usize| {
        (labels.iter().zip(first..)).all(|(label, n)| label.as_ref() == format!("{prefix}{n}"))
    };
    (DEFAULT_PREFIXES.iter()).any(|prefix| counts_from(prefix, 0) || counts_from(prefix, 1))
}
