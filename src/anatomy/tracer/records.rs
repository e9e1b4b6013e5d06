//! The conventions of tracer tables for comments, notes, missing values and numbers.

use crate::files::csv::{self, Delimiter, Record};

/// In detection order. Commas and spaces also occur inside the cells of the earlier formats.
pub const DELIMITERS: [Delimiter; 5] = [
    Delimiter::Byte(b'\t'),
    Delimiter::Byte(b';'),
    Delimiter::Byte(b'|'),
    Delimiter::Byte(b','),
    Delimiter::Whitespace,
];

/// Reads either the lines that start with `#`, without it, or all other lines. Removes stray
/// quotes, trailing empty cells and horizontal rules.
pub fn read_records(
    text: &str,
    delimiter: Delimiter,
    comments: bool,
) -> impl Iterator<Item = Record> {
    csv::read_records(text, delimiter).filter_map(move |mut record| {
        let line = text[record.bytes.clone()].trim_start_matches([' ', '"']);
        for (index, cell) in record.cells.iter_mut().enumerate() {
            let is_marker = |character| character == '#' && index == 0;
            *cell = (cell.trim_matches('"').trim_start_matches(is_marker).trim()).into();
        }
        (record.cells).retain(|cell| !cell.is_empty() || delimiter != Delimiter::Whitespace);
        while record.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let is_rule = record.cells.concat().chars().all(|c| "-=:+| ".contains(c));
        (line.starts_with('#') == comments && !is_rule).then_some(record)
    })
}

pub fn has_decimal_number(record: &Record) -> bool {
    let is_decimal = |bytes: &[u8]| matches!(bytes, [b'0'..=b'9', b'.' | b',', b'0'..=b'9']);
    (record.cells.iter()).any(|cell| cell.as_bytes().windows(3).any(is_decimal))
}

/// Whether `record` is a sentence, as opposed to a data row with the wrong delimiter.
pub fn is_note(record: &Record) -> bool {
    matches!(&record.cells[..], [text] if text.contains(' ')) && !has_decimal_number(record)
}

pub fn is_missing(cell: &str) -> bool {
    csv::is_missing(cell) || cell.eq_ignore_ascii_case("none")
}

/// Ignores a trailing `%`. No value reaches 1000, so a comma is always a decimal separator.
pub fn parse_number(cell: &str) -> Option<f64> {
    csv::parse_number(cell.trim_end_matches('%').trim_end())
}
