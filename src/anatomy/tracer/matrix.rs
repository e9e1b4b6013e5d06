//! Tracer tables with one area per row and per column.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::headings::{Role, is_annotation_heading, is_summary_label};
use super::records::{DELIMITERS, has_decimal_number, is_missing, is_note, parse_number};
use super::table::{CsvTable, MAX_TITLE_ROWS, Result, Row};
use crate::data::names::compute_identifier_key;
use crate::diagnostic::Diagnostic;
use crate::files::csv::{Delimiter, Record};

pub struct Matrix<'a> {
    table: &'a CsvTable<'a>,
    delimiter: Delimiter,
    header: Record,
    /// Whether the header starts with a cell above the row labels.
    has_corner: bool,
    records: Vec<Record>,
}

impl<'a> Matrix<'a> {
    /// Returns `None` unless a header is followed by rows of a label and numbers.
    pub fn from_table(table: &'a CsvTable) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let first = Vec::from_iter(table.read_records(delimiter).take(MAX_TITLE_ROWS));
            let index = (0..first.len()).find(|&i| is_header(&first[i], &first[i + 1..]))?;
            let mut header = first[index].clone();
            let mut records = table.read_records(delimiter).skip(index + 1).collect_vec();
            let labels: HashSet<&String> = header.cells.iter().collect();
            records.retain(|record| {
                let is_sentence = delimiter == Delimiter::Whitespace
                    && !has_decimal_number(record)
                    && !labels.contains(&record.cells[0])
                    && count_numbers(record).is_none_or(|count| count + 1 < labels.len() / 2);
                !is_sentence && !is_note(record) && record.cells != header.cells
            });
            move_labels_to_first_column(&mut header, &mut records);
            records.retain(|record| !is_summary_label(record.get_cell(0)));
            let corner = header.get_cell(0);
            let has_corner = corner.is_empty()
                || !records.iter().any(|record| record.get_cell(0) == corner)
                    && !(records.iter()).all(|record| record.cells.len() > header.cells.len());
            Some(Self {
                table,
                delimiter,
                header,
                has_corner,
                records,
            })
        })
    }

    fn iter_column_labels(&self) -> impl Iterator<Item = &str> {
        (self.header.cells[usize::from(self.has_corner)..].iter()).map(String::as_str)
    }

    /// Returns an error that asks for the orientation, if an area labels both a row and a column.
    pub fn request_orientation(&self) -> Option<Diagnostic> {
        let labels: HashSet<&str> = self.iter_column_labels().collect();
        (self.records.iter()).find(|record| labels.contains(record.get_cell(0)))?;
        let (name, site) = (self.table.name, self.table.get_site(&self.header));
        let title = format!("{name} is a matrix: are its rows sources or targets?");
        let error = Diagnostic::error(title).with_label(&site, "its columns");
        Some(error.help("after the file's name, write `rows: source` or `rows: target`"))
    }

    /// Returns one row per cell off the diagonal. A repeated target is another injection.
    pub fn read_rows(&self, row_role: Role, value_role: Role) -> Result<Vec<Row>> {
        let (table, mut labels) = (self.table, self.iter_column_labels().collect_vec());
        let mut row_labels = Vec::from_iter(self.records.iter().map(|record| record.get_cell(0)));
        remove_repeat_suffixes(match row_role {
            Role::Source => &mut labels,
            _ => &mut row_labels,
        });
        restore_column_labels(&mut labels, &row_labels);
        if labels.contains(&"") {
            return Err(table.create_error(&self.header, "has a column with no area"));
        }
        let is_percent = self.has_corner && table.check_unit(&self.header, 0)?;
        let is_annotation = Vec::from_iter(labels.iter().map(|label| is_annotation_heading(label)));
        let is_summary = Vec::from_iter(labels.iter().map(|label| is_summary_label(label)));
        let mut rows = Vec::new();
        for (row, (record, row_label)) in self.records.iter().zip(row_labels).enumerate() {
            table.check_quotes(record, self.delimiter)?;
            table.check_width(record, labels.len() + 1, self.delimiter)?;
            if row_label.is_empty() {
                return Err(table.create_error(record, "has no area in its first cell"));
            }
            // The first row and column retain their zeros, to record every area and injection.
            let column_count = match row {
                0 => labels.len(),
                _ => (record.cells.len() - 1).max(1),
            };
            for (column, &column_label) in labels[..column_count].iter().enumerate() {
                let text = record.get_cell(column + 1);
                let is_text = !is_missing(text) && parse_number(text).is_none();
                if is_summary[column] || is_annotation[column] && is_text {
                    continue;
                }
                let parse_value =
                    || table.parse_fraction(record, column + 1, value_role, is_percent);
                let has_value = !is_missing(text) && row_label != column_label;
                let value = has_value.then(parse_value).transpose()?;
                let flne = (value_role == Role::Flne).then(|| value.unwrap_or(0.0));
                if flne.map_or(value.is_none(), |flne| flne == 0.0) && row * column > 0 {
                    continue;
                }
                let (source, target, injection) = match row_role {
                    Role::Source => (row_label, column_label, column),
                    _ => (column_label, row_label, row),
                };
                rows.push(Row {
                    source: source.into(),
                    target: target.into(),
                    injection: Some(injection.to_string()),
                    flne,
                    sln: value.filter(|_| value_role == Role::Sln),
                    site: table.get_site(record),
                });
            }
        }
        Ok(rows)
    }
}

/// pandas and R save the repeats of a label `V4` as `V4.1`, `V4.2` and so on.
fn remove_repeat_suffixes(labels: &mut [&str]) {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for label in labels {
        if let Some((base, suffix)) = label.rsplit_once('.')
            && counts.get(base).is_some_and(|n| suffix == n.to_string())
        {
            *label = base;
        }
        *counts.entry(*label).or_default() += 1;
    }
}

/// R saves the area `9/46d` as `X9.46d` in the header, and unchanged in its row.
fn restore_column_labels<'a>(column_labels: &mut [&'a str], row_labels: &[&'a str]) {
    let known: HashSet<&str> = row_labels.iter().copied().collect();
    let keys = row_labels.iter().map(|label| compute_identifier_key(label));
    let by_key: HashMap<_, _> = keys.zip(row_labels).collect();
    for label in column_labels.iter_mut().filter(|l| !known.contains(**l)) {
        if let Some(&&original) = by_key.get(&compute_identifier_key(label)) {
            *label = original;
        }
    }
}

fn is_header(candidate: &Record, records_below: &[Record]) -> bool {
    let is_row = |record: &Record| {
        let is_labeled = has_decimal_number(record) && candidate.cells.contains(&record.cells[0]);
        (is_labeled || count_numbers(record).is_some())
            && record.cells.len() <= candidate.cells.len() + 1
    };
    // The first rows of a triangular matrix may have no number.
    let has_values = |record: &Record| count_numbers(record) != Some(0);
    let is_fraction = |cell: &String| parse_number(cell).is_some_and(|number| number.fract() > 0.0);
    candidate.cells.len() >= 2
        && has_values(candidate)
        && !candidate.cells.iter().any(is_fraction)
        && (records_below.iter().find(|record| has_values(record))).is_some_and(is_row)
}

/// Data frames are often saved with their labels in the last column.
fn move_labels_to_first_column(header: &mut Record, records: &mut [Record]) {
    let labels: HashSet<&String> = header.cells.iter().collect();
    let is_label = |cell: Option<&String>| cell.is_some_and(|cell| labels.contains(cell));
    if !records.iter().any(|record| is_label(record.cells.first()))
        && records.iter().any(|record| is_label(record.cells.last()))
    {
        header.cells.resize(records[0].cells.len(), String::new());
        for record in records.iter_mut().chain([header]) {
            record.cells.rotate_right(1);
        }
    }
}

/// Counts the numbers after the label. Returns `None` with no label, or more words than numbers.
fn count_numbers(record: &Record) -> Option<usize> {
    let (label, cells) = record.cells.split_first()?;
    let values = cells.iter().filter(|cell| !is_missing(cell));
    let (numbers, words): (Vec<_>, Vec<_>) = values.partition(|cell| parse_number(cell).is_some());
    (!label.is_empty() && words.len() <= numbers.len()).then_some(numbers.len())
}
