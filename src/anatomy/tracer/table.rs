//! A tracer table's text, and the checks that edge lists and matrices share.

use super::headings::{Role, is_percent_heading};
use super::records::{parse_number, read_records};
use crate::diagnostic::{Diagnostic, FileId, Site, Span};
use crate::files::csv::{Delimiter, Record};

pub type Result<T> = std::result::Result<T, Diagnostic>;

/// The maximum number of rows above the header.
pub const MAX_TITLE_ROWS: usize = 50;

#[derive(Clone, Debug)]
pub struct Column {
    pub selector: ColumnSelector,
    pub percent: bool,
}

#[derive(Clone, Debug)]
pub enum ColumnSelector {
    Heading(String),
    /// 1-based.
    Number(usize),
    /// No column has the role, regardless of the headings.
    Absent,
}

pub struct CsvTable<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub file: FileId,
    /// By [`Role`]: the column that the program specifies. The others are found by heading.
    pub columns: [Option<Column>; 5],
    /// For a matrix: whether its rows are [`Role::Source`] or [`Role::Target`].
    pub matrix_row_role: Option<Role>,
}

/// A predicate on a source and a target.
pub type PairFilter<'a> = &'a dyn Fn(&str, &str) -> bool;

pub struct Row {
    pub source: String,
    pub target: String,
    pub injection: Option<String>,
    pub flne: Option<f64>,
    pub sln: Option<f64>,
    pub site: Site,
}

impl CsvTable<'_> {
    /// Reads every record except comments.
    pub fn read_records(&self, delimiter: Delimiter) -> impl Iterator<Item = Record> {
        read_records(self.text, delimiter, false)
    }

    pub fn get_selector(&self, role: Role) -> Option<&ColumnSelector> {
        Some(&self.columns[role as usize].as_ref()?.selector)
    }

    /// Rejects a record in which an unclosed quote has merged subsequent rows into a cell.
    pub fn check_quotes(&self, record: &Record, delimiter: Delimiter) -> Result<()> {
        let mut lines = (record.cells.iter()).flat_map(|cell| cell.split(['\r', '\n']).skip(1));
        let is_row = |line: &str| line.matches([',', ';', '\t', '|']).count() >= 2;
        if lines.any(|line| delimiter == Delimiter::Whitespace || is_row(line)) {
            let error = self.create_error(record, "has an unclosed quote");
            return Err(error.help("close the quote on its own line, or remove it"));
        }
        Ok(())
    }

    /// Rejects a record whose cells may be misaligned with the header's `expected` cells.
    pub fn check_width(
        &self,
        record: &Record,
        expected: usize,
        delimiter: Delimiter,
    ) -> Result<()> {
        let actual = record.cells.len();
        let (problem, help) = match delimiter {
            Delimiter::Whitespace if actual != expected => (
                format!("has {actual} space-separated cells, and the header has {expected}"),
                "put names that have spaces in double quotes, write NA for a missing value, or \
                 start the row with `#` to skip it",
            ),
            Delimiter::Byte(_) if actual > expected => (
                "has more cells than the header".into(),
                "with decimal commas, save it with semicolons between the cells",
            ),
            _ => return Ok(()),
        };
        Err(self.create_error(record, &problem).help(help))
    }

    /// Returns whether the heading at `index` declares its values to be in percent.
    pub fn check_unit(&self, header: &Record, index: usize) -> Result<bool> {
        if header.get_cell(index).contains('‰') {
            let error = self.create_error(header, "has a heading in ‰");
            return Err(error.help("convert its values to fractions or percentages"));
        }
        Ok(is_percent_heading(header.get_cell(index)))
    }

    /// Parses the cell of `record` at `index`.
    pub fn parse_fraction(
        &self,
        record: &Record,
        index: usize,
        role: Role,
        is_percent: bool,
    ) -> Result<f64> {
        let (name, text) = (role.get_name(), record.get_cell(index));
        let is_percent = is_percent || text.ends_with('%');
        let maximum = if is_percent { 100.0 } else { 1.0 };
        let (cause, help) = match parse_number(text) {
            Some(value) if (0.0..=maximum).contains(&value) => return Ok(value / maximum),
            Some(1.0..=100.0) if self.matrix_row_role.is_some() => (
                "is over 1",
                "if the matrix is in percent, write `%` in its top left cell".into(),
            ),
            Some(1.0..=100.0) => {
                let number = index + 1;
                let help =
                    format!("if the column is in percent, write `{name}: percent({number})`");
                ("is over 1", help)
            }
            Some(value) if value.is_finite() => (
                "is not a fraction",
                "use values from 0 to 1, not counts or logarithms".into(),
            ),
            _ => (
                "is not a number",
                "write a number, or start the row with `#` to skip it".into(),
            ),
        };
        let problem = format!("has `{text}` for {name}, which {cause}");
        Err(self.create_error(record, &problem).help(help))
    }

    pub fn get_site(&self, record: &Record) -> Site {
        Span::new(self.file, record.bytes.start, record.bytes.end).into()
    }

    pub fn create_error(&self, record: &Record, problem: &str) -> Diagnostic {
        let title = format!("row {} of {} {problem}", record.line_number, self.name);
        Diagnostic::error(title).with_label(&self.get_site(record), "this row")
    }
}
