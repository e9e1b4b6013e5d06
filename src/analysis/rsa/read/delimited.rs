//! Detects the layout of a matrix in a text file.

use std::collections::HashSet;
use std::hash::Hash;

use super::grid::{Axes, DELIMITERS, Grid, MAX_HEADING_LINES, read_lines};
use super::grid::{are_default_labels, count_cells, is_text, parse_labels, parse_number};
use super::pairs::parse_pairs;
use crate::analysis::error::ParseResult;
use crate::data::names::match_labels;
use crate::files::csv::Record;

/// The number of lines from which the delimiter is detected.
const SAMPLE_LINES: usize = 50;

/// Reads a square, a triangle, a flat list in one row or one column, or a table of pairs.
pub fn parse_grid(text: &str, image_names: &[String]) -> ParseResult<Grid> {
    // NumPy's `savetxt` writes a header as a comment.
    let text = text.strip_prefix("# ").unwrap_or(text);
    // The last of equal scores wins, so a decimal comma is not taken for a delimiter.
    let delimiter = DELIMITERS.into_iter().max_by_key(|&delimiter| -> usize {
        let lines = read_lines(text, delimiter).take(SAMPLE_LINES);
        // A cell that ends in a comma or a semicolon was split at the space after its delimiter.
        let lines = lines.filter(|line| !line.cells.iter().any(|cell| cell.ends_with([',', ';'])));
        lines.map(|line| count_numbers(&line)).sum()
    });
    let delimiter = delimiter.unwrap_or(b',');
    let read_all = || Vec::from_iter(read_lines(text, delimiter));
    let lines = read_all();
    check_commas(&lines)?;
    parse_matrix(lines, text, delimiter, image_names)
        .or_else(|problem| parse_pairs(&read_all(), image_names).unwrap_or(Err(problem)))
}

fn count_numbers(line: &Record) -> usize {
    let cells = line.iter_nonempty_cells();
    cells.filter(|cell| !is_text(cell)).count()
}

fn count_distinct(items: impl IntoIterator<Item: Eq + Hash>) -> usize {
    HashSet::<_>::from_iter(items).len()
}

/// Whether `line` is a title or a footnote.
fn is_comment(line: &Record) -> bool {
    line.iter_nonempty_cells().next().is_some_and(is_text) && count_numbers(line) < 2
}

/// Counts the image names among the first `limit` cells of `line`.
fn count_image_names(line: &Record, limit: usize, image_names: &[String]) -> usize {
    let is_name = |cell: &&str| (image_names.chunks(1)).any(|n| match_labels(&[cell], n).is_ok());
    let cells = line.iter_nonempty_cells().take(limit);
    cells.filter(is_name).count()
}

fn parse_matrix(
    mut lines: Vec<Record>,
    text: &str,
    delimiter: u8,
    image_names: &[String],
) -> ParseResult<Grid> {
    let side = image_names.len();
    // The last row of a labelled upper triangle has at most one number.
    let is_row = |line: &_| count_cells(line) <= 2 && count_image_names(line, 1, image_names) == 1;
    let mut comments = Vec::new();
    while lines.len() > side
        && let Some(footnote) = lines.pop_if(|line| is_comment(line) && !is_row(line))
    {
        comments.push(footnote);
    }
    let extra_count = lines.len().saturating_sub(side);
    let title_count = (lines[..extra_count].iter().zip(1..))
        .take_while(|&(line, n)| is_comment(line) && (n < extra_count || count_cells(line) < side))
        .count();
    comments.extend(lines.drain(..title_count));
    remove_annotation_columns(&mut lines, image_names);
    lines.retain(|line| count_cells(line) > 0);

    let mut grid = parse_body(&lines, image_names)?;
    apply_comment_labels(&mut grid.axes, &comments, delimiter, image_names);
    match &mut grid.axes {
        [rows @ None, None] => *rows = find_title_labels(text, title_count, image_names)?,
        [rows @ None, Some(columns)] => *rows = infer_row_labels(&grid.values, columns),
        _ => {}
    }
    Ok(grid)
}

/// An extra header row or a footer labels the columns if it names the images. If it has other
/// names and the matrix has none, it is kept, so that the mismatch is reported.
fn apply_comment_labels(axes: &mut Axes, comments: &[Record], delimiter: u8, names: &[String]) {
    let is_matched = |labels: &Vec<String>| match_labels(labels, names).is_ok();
    let (matched, unmatched): (Vec<_>, Vec<_>) = (comments.iter())
        .filter_map(|line| parse_labels(line, names.len()).ok())
        .filter(|labels| count_distinct(labels) == names.len())
        .partition(is_matched);
    let has_names = (axes.iter().flatten()).any(|labels| !are_default_labels(labels));
    let has_matched_header =
        (axes[1].iter()).any(|labels| !are_default_labels(labels) && is_matched(labels));
    // With spaces as delimiters, the words of a title resemble labels.
    let unmatched = (unmatched.into_iter()).filter(|_| !has_names && delimiter != b' ');
    if !has_matched_header && let Some(labels) = matched.into_iter().chain(unmatched).next() {
        axes[1] = Some(labels);
    }
}

/// Finds a line of labels that was classified as a title. Its delimiter may differ from the
/// detected one, since a single column of numbers has none.
fn find_title_labels(
    text: &str,
    title_count: usize,
    image_names: &[String],
) -> ParseResult<Option<Vec<String>>> {
    (DELIMITERS.into_iter())
        .flat_map(|delimiter| read_lines(text, delimiter).take(title_count.min(MAX_HEADING_LINES)))
        .find(|line| count_image_names(line, 3, image_names) >= 2)
        .map(|line| parse_labels(&line, image_names.len()))
        .transpose()
}

/// If only the columns were reordered, each row is identified by the column of its only zero.
fn infer_row_labels(values: &[f64], column_labels: &[String]) -> Option<Vec<String>> {
    let side = column_labels.len();
    if (values.iter().step_by(side + 1)).all(|&value| value == values[0]) {
        return None;
    }
    let labels = values.chunks(side).map(|row| {
        let mut zeros = (row.iter().zip(column_labels)).filter(|(value, _)| **value == 0.0);
        let (_, label) = zeros.next()?;
        zeros.next().is_none().then(|| label.clone())
    });
    let labels: Vec<_> = labels.collect::<Option<_>>()?;
    (count_distinct(&labels) == side).then_some(labels)
}

/// In a rectangular table, moves a column that names the images to the front and removes other text
/// columns. Without such a column, it keeps those that could be unmatched labels.
fn remove_annotation_columns(lines: &mut [Record], image_names: &[String]) {
    let side = image_names.len();
    let width = lines.first().map_or(0, |line| line.cells.len());
    if lines.len() < side || lines.iter().any(|line| line.cells.len() != width) {
        return;
    }
    let get_cells = |column: usize, count: usize| {
        (lines[lines.len() - count..].iter()).map(move |line| line.get_cell(column))
    };
    let get_body = |column| get_cells(column, lines.len() - 1).filter(|cell| !cell.is_empty());
    let is_text_column =
        |column| get_body(column).all(is_text) && get_body(column).next().is_some();
    let label_column = (0..width).find(|&column| {
        is_text_column(column)
            && match_labels(&Vec::from_iter(get_cells(column, side)), image_names).is_ok()
    });
    let could_be_labels = |column| {
        label_column.is_none() && (column == 0 || count_distinct(get_body(column)) + 1 >= side)
    };
    let others = (0..width).filter(|&column| !is_text_column(column) || could_be_labels(column));
    let mut columns = Vec::from_iter(label_column.into_iter().chain(others));
    // pandas and R also number the rows of a table that has a column of names.
    if label_column.is_some_and(|column| column > 0)
        && columns.len() > side + 1
        && are_default_labels(&Vec::from_iter(get_cells(0, side)))
    {
        columns.retain(|&column| column > 0);
    }
    for Record { cells, .. } in lines {
        let take_cell = |&column: &usize| std::mem::take(&mut cells[column]);
        *cells = columns.iter().map(take_cell).collect();
    }
}

fn parse_body(lines: &[Record], image_names: &[String]) -> ParseResult<Grid> {
    let side = image_names.len();
    if let Some(body) = find_series(lines, side * (side - 1) / 2) {
        let parse_last = |line: &Record| parse_number(line, &line.cells[line.cells.len() - 1]);
        let values = body.iter().map(parse_last).collect::<ParseResult<_>>()?;
        return Ok(Grid::from_list(values));
    }
    let counts = Vec::from_iter(lines.iter().map(count_cells));
    let is_list = counts.len() == 1 || counts.iter().all(|&count| count == 1);
    // A triangle without the diagonal has `side - 1` lines.
    let is_lower = counts.iter().copied().eq(1..side);
    let is_upper = counts.iter().copied().rev().eq(1..side)
        || counts.iter().copied().rev().eq(1..=side) && count_numbers(&lines[0]) == side;
    if !is_list && !is_lower && !is_upper {
        return parse_square(lines, image_names);
    }
    let parse_row = |line: &Record| {
        let cells = line.iter_nonempty_cells();
        cells.map(|cell| parse_number(line, cell)).collect()
    };
    let rows: Vec<Vec<f64>> = lines.iter().map(parse_row).collect::<ParseResult<_>>()?;
    if is_list {
        return Ok(Grid::from_list(rows.concat()));
    }
    let mut values = vec![f64::NAN; side * side];
    for (index, row) in rows.iter().enumerate() {
        let start = (index + 1) * side - if is_lower { 0 } else { row.len() };
        values[start..][..row.len()].copy_from_slice(row);
    }
    Ok(Grid::from_square(values, [None, None]))
}

/// The lines of a vector as pandas or R saves it: with row numbers, or under the heading `0`.
fn find_series(lines: &[Record], value_count: usize) -> Option<&[Record]> {
    let (header, body) = lines.split_at(lines.len().checked_sub(value_count)?);
    let has_width = |width| body.iter().all(|line| line.cells.len() == width);
    let has_default_header = matches!(header, [line] if line.iter_nonempty_cells().eq(["0"]));
    let is_numbered = (header.is_empty() || has_default_header)
        && has_width(2)
        && are_default_labels(&Vec::from_iter(body.iter().map(|line| &line.cells[0])));
    (is_numbered || has_default_header && has_width(1)).then_some(body)
}

fn parse_square(lines: &[Record], image_names: &[String]) -> ParseResult<Grid> {
    let side = image_names.len();
    // Labels are text, distinct integers, or image names that resemble values, such as `0.25`.
    let are_labels = |cells: &[&str]| {
        let mut integers = HashSet::new();
        let mut is_new_integer = |cell: &str| cell.parse().is_ok_and(|n: u64| integers.insert(n));
        (cells.iter()).all(|cell| is_text(cell) || is_new_integer(cell))
            || match_labels(&cells[cells.len().saturating_sub(side)..], image_names).is_ok()
    };
    let has_header = lines.len() == side + 1 && count_cells(&lines[0]) <= side + 1;
    let header = lines.first().filter(|_| has_header);
    let body = &lines[has_header.into()..];
    let is_label_line = |line: &Record| are_labels(&Vec::from_iter(line.iter_nonempty_cells()));
    if body.len() != side || !header.is_none_or(is_label_line) {
        let row_count = lines.len() - usize::from(lines.first().is_some_and(is_comment));
        let problem = match row_count == side {
            true => format!("line {} does not name {side} columns", lines[0].line_number),
            false => format!("it has {row_count} rows, and there are {side} images"),
        };
        return Err(problem.into());
    }
    let (first, end) = (body.iter())
        .flat_map(|line| (0..line.cells.len()).filter(|&index| !line.cells[index].is_empty()))
        .fold((usize::MAX, 0), |(a, b), index| {
            (a.min(index), b.max(index + 1))
        });
    let leftmost = Vec::from_iter(body.iter().map(|line| line.get_cell(first)));
    let has_labels = leftmost.iter().all(|cell| is_text(cell))
        || end - first == side + 1 && are_labels(&leftmost);
    let first = first + usize::from(has_labels);
    let count = end - first;
    // A lower triangle without the diagonal has no last column.
    if !(side - 1..=side).contains(&count) {
        let problem = format!("it has {count} columns of numbers, and there are {side} images");
        return Err(problem.into());
    }
    let values = (body.iter())
        .flat_map(|line| (first..first + side).map(|i| parse_number(line, line.get_cell(i))))
        .collect::<ParseResult<_>>()?;
    let rows = has_labels.then(|| leftmost.iter().map(|&cell| cell.into()).collect());
    let columns = header.map(|line| parse_labels(line, side)).transpose()?;
    Ok(Grid::from_square(values, [rows, columns]))
}

/// A comma is a decimal separator, unless every one could be a thousands separator.
fn check_commas(lines: &[Record]) -> ParseResult<()> {
    let cells = (lines.iter()).flat_map(|line| line.cells.iter().map(|c| (line.line_number, c)));
    let mut commas = cells.filter(|(_, cell)| cell.contains(',') && !is_text(cell));
    let is_ambiguous = |cell: &str| {
        (cell.split_once(',')).is_some_and(|(integer, rest)| integer != "0" && rest.len() == 3)
    };
    match commas.next() {
        Some((line, cell)) if is_ambiguous(cell) && commas.all(|(_, cell)| is_ambiguous(cell)) => {
            let problem = format!("the comma in `{cell}` could separate decimals or thousands");
            let remedy = "Save the numbers with a decimal point and no thousands separator.";
            Err(format!("line {line}: {problem}\n{remedy}").into())
        }
        _ => Ok(()),
    }
}
