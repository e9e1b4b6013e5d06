//! Text tables that label each value with its two images, and need not fill a square.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::grid::{Grid, count_cells, is_text, parse_number};
use crate::analysis::error::ParseResult;
use crate::data::names::match_labels;
use crate::files::csv::Record;

/// Later columns are not searched for labels, which keeps the time linear.
const MAX_LABEL_COLUMN: usize = 10;

/// A line, the labels of two images, and their value.
type Pair<'a> = (&'a Record, [&'a str; 2], &'a str);

/// Returns `None` if `lines` have neither layout.
pub fn parse_pairs(lines: &[Record], image_names: &[String]) -> Option<ParseResult<Grid>> {
    let side = image_names.len();
    let triangle = find_triangle_pairs(lines, side).map(Ok);
    let pairs = triangle.or_else(|| find_row_pairs(lines, side))?;
    Some(pairs.and_then(|pairs| build_grid(&pairs, image_names)))
}

/// A labelled lower triangle without its empty first row and last column, as R prints a `dist`.
fn find_triangle_pairs(lines: &[Record], side: usize) -> Option<Vec<Pair<'_>>> {
    let (header, body) = lines[lines.len().checked_sub(side)?..].split_first()?;
    let headings = Vec::from_iter(header.iter_nonempty_cells());
    let headings = &headings[headings.len().checked_sub(side - 1)?..];
    let mut pairs = Vec::new();
    for (line, value_count) in body.iter().zip(1..) {
        let mut cells = line.iter_nonempty_cells();
        let label = cells.next()?;
        let is_label_expected = (headings.get(value_count)).is_none_or(|&other| other == label);
        if count_cells(line) != value_count + 1 || !is_label_expected {
            return None;
        }
        let values = headings.iter().zip(cells);
        pairs.extend(values.map(|(&heading, value)| (line, [label, heading], value)));
    }
    Some(pairs)
}

/// Long format: one row per pair, with two adjacent label columns and a later numeric column.
fn find_row_pairs(lines: &[Record], side: usize) -> Option<ParseResult<Vec<Pair<'_>>>> {
    let width = lines.last()?.cells.len();
    // A spreadsheet pads a title to the width of the table.
    let is_row = |line: &Record| line.cells.len() == width && count_cells(line) > 1;
    let rows = &lines[lines.iter().position(is_row)?..];
    if rows.iter().any(|line| line.cells.len() != width) {
        return None;
    }
    let columns = 0..width.checked_sub(2)?.min(MAX_LABEL_COLUMN);
    let mut candidates = columns.flat_map(|column| [(column, rows), (column, &rows[1..])]);
    let (column, body) = candidates.find(|&(column, body)| {
        let labels = body.iter().flat_map(|line| &line.cells[column..][..2]);
        body.len() >= side * (side - 1) / 2 && HashSet::<_>::from_iter(labels).len() == side
    })?;
    // A majority test lets an invalid value be reported with its line.
    let value_columns = (column + 2..width).filter(|&index| {
        let cells = body.iter().map(|line| line.get_cell(index));
        let text_count = cells.clone().filter(|cell| is_text(cell)).count();
        2 * text_count < cells.filter(|cell| !cell.is_empty()).count()
    });
    let [value_column] = Vec::from_iter(value_columns)[..] else {
        let problem = "a table of pairs needs exactly one column of numbers after its labels";
        return Some(Err(problem.into()));
    };
    let pairs = body.iter().map(|line| {
        let labels = [column, column + 1].map(|index| line.get_cell(index));
        (line, labels, line.get_cell(value_column))
    });
    Some(Ok(pairs.collect()))
}

/// The rows of the result are in the order of `image_names`.
fn build_grid(pairs: &[Pair], image_names: &[String]) -> ParseResult<Grid> {
    let labels = Vec::from_iter(BTreeSet::from_iter(pairs.iter().flat_map(|pair| pair.1)));
    let label_indices = match_labels(&labels, image_names).map_err(|error| error.to_string())?;
    let ordered_labels = label_indices.iter().map(|&index| labels[index]);
    let image_indices: HashMap<&str, usize> = ordered_labels.zip(0..).collect();
    let side = image_names.len();
    let mut values = vec![None; side * side];
    for &(line, [a, b], cell) in pairs {
        let value = &mut values[image_indices[a] * side + image_indices[b]];
        if value.replace(parse_number(line, cell)?).is_some() {
            let problem = format!("line {} repeats the pair `{a}`, `{b}`", line.line_number);
            return Err(format!("{problem}\nSave each subject in its own file.").into());
        }
    }
    let values = Vec::from_iter(values.iter().map(|value| value.unwrap_or(f64::NAN)));
    Ok(Grid::from_square(values, [Some(image_names.into()), None]))
}
