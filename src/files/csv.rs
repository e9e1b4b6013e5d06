//! The reader for CSV and other delimited text: tracer tables, annotation files and matrices.

use std::borrow::Cow;
use std::io::Cursor;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delimiter {
    /// An ASCII character. For a space, a run counts as one delimiter.
    Byte(u8),
    /// Any run of spaces, no-break spaces and tabs.
    Whitespace,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// Unquoted and trimmed.
    pub cells: Vec<String>,
    /// Of the record's first line, from 1.
    pub line_number: usize,
    /// The record's range in the text, without trailing white space.
    pub bytes: Range<usize>,
}

impl Record {
    /// Returns an empty cell if `index` is out of range.
    pub fn get_cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }

    pub fn iter_nonempty_cells(&self) -> impl Iterator<Item = &str> {
        let cells = self.cells.iter().map(String::as_str);
        cells.filter(|cell| !cell.is_empty())
    }
}

/// Lazily reads the records that have a non-empty cell. Their lengths may differ, and lines may
/// end in LF, CRLF or CR.
pub fn read_records(text: &str, delimiter: Delimiter) -> impl Iterator<Item = Record> {
    let (input, byte): (Cow<[u8]>, _) = match delimiter {
        Delimiter::Byte(byte) => (text.as_bytes().into(), byte),
        Delimiter::Whitespace => {
            // The replacements preserve byte offsets.
            let spaced = text.replace('\t', " ").replace('\u{a0}', "  ");
            (spaced.into_bytes().into(), b' ')
        }
    };
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(byte).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(Cursor::new(input));
    let (mut fields, mut previous_start, mut line_number) = (csv::StringRecord::new(), 0, 1);
    let records = std::iter::from_fn(move || {
        let offset = reader.position().byte() as usize;
        // In-memory UTF-8 with flexible lengths cannot fail to parse.
        reader.read_record(&mut fields).ok()?.then_some(())?;
        let end = reader.position().byte() as usize;
        // The reader's position precedes any blank lines, and its line count ignores a lone CR.
        let line = text[offset..end].trim_start_matches(['\r', '\n']);
        let start = end - line.len();
        let previous = &text[previous_start..start];
        line_number += previous.matches(['\r', '\n']).count() - previous.matches("\r\n").count();
        previous_start = start;
        let cells = fields.iter().map(str::trim);
        let cells = cells.filter(|cell| byte != b' ' || !cell.is_empty());
        Some(Record {
            cells: cells.map(String::from).collect(),
            line_number,
            bytes: start..start + line.trim_end().len(),
        })
    });
    records.filter(|record| record.iter_nonempty_cells().next().is_some())
}

/// Whether `cell` is empty, or a missing-value marker of R, pandas or a spreadsheet.
pub fn is_missing(cell: &str) -> bool {
    const MARKERS: [&str; 8] = ["", "-", "–", "na", "n/a", "#n/a", "nan", "null"];
    (MARKERS.iter()).any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// Also accepts a decimal comma and the Unicode minus sign. The result may be infinite or NaN.
pub fn parse_number(cell: &str) -> Option<f64> {
    let parse_localised = |_| cell.replace(',', ".").replace('−', "-").parse();
    cell.parse().or_else(parse_localised).ok()
}
