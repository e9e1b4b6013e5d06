//! Matches the rows of a matrix to the images.

use super::grid::{self, Axes, DELIMITERS, MAX_HEADING_LINES, are_default_labels};
use crate::analysis::error::{Hint, Message, ParseResult};
use crate::data::names::match_labels;

/// A file's own labels, or the reason why they are unusable.
pub type Labels = Result<Axes, String>;
/// Possible labels, with the name of their variable or column.
pub type Candidate = (String, Vec<String>);

pub struct RowOrder {
    /// The row of each image.
    pub rows: Vec<usize>,
    /// For each row, the column of the same image.
    pub columns: Vec<usize>,
    pub note: Message,
}

impl RowOrder {
    /// Both slices are indexed by image.
    fn new(rows: &[usize], image_columns: &[usize], note: impl Into<Message>) -> Self {
        let (rows, mut columns) = (rows.to_vec(), vec![0; rows.len()]);
        for (&row, &column) in rows.iter().zip(image_columns) {
            columns[row] = column;
        }
        Self {
            rows,
            columns,
            note: note.into(),
        }
    }
}

pub struct RowMatcher<'a> {
    pub image_names: &'a [String],
    /// Why an unlabelled matrix cannot be assumed to follow `image_names`.
    pub order_conflict: Option<String>,
    /// The row of each image, according to the labels file.
    pub label_indices: Option<Vec<usize>>,
}

impl RowMatcher<'_> {
    /// Prefers the matrix's own `labels`, then the labels file, then the order of the images.
    pub fn resolve_row_order(&self, labels: Labels) -> ParseResult<RowOrder> {
        let match_axes = |use_defaults| self.match_axes(labels.as_ref()?, use_defaults);
        match (match_axes(false), &self.label_indices) {
            (Ok(Some(order)), _) => return Ok(order),
            (_, Some(rows)) => {
                let note = "Rows are matched to images by the labels file.";
                return Ok(RowOrder::new(rows, rows, note));
            }
            (Err(problem), None) => return Err(Message::new(problem, [Hint::ProvideLabels])),
            (Ok(None), None) => {}
        }
        // Row numbers may also be the names of the images.
        if let Ok(Some(order)) = match_axes(true) {
            return Ok(order);
        }
        if let Some(conflict) = &self.order_conflict {
            let problem = format!("it has no labels, and its row order is ambiguous: {conflict}");
            return Err(Message::new(problem, [Hint::ProvideLabels]));
        }
        let (names, rows) = (self.image_names, Vec::from_iter(0..self.image_names.len()));
        let (first, last) = (names[..2].join(", "), &names[names.len() - 1]);
        let text =
            format!("It has no labels, so rows are taken in image order: {first}, …, {last}.");
        let note = Message::new(text, [Hint::CheckLabels]);
        Ok(RowOrder::new(&rows, &rows, note))
    }

    /// Parses a labels file: a list of names, or a table with a column of names.
    pub fn set_labels(&mut self, text: &str) -> ParseResult<()> {
        let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
        let candidates = list_label_candidates(text, self.image_names.len());
        let matched = match select_labels(candidates, self.image_names).transpose()? {
            Some([Some(labels), _]) => match_labels(&labels, self.image_names),
            _ => match_labels(&lines, self.image_names),
        };
        self.label_indices = Some(matched.map_err(|error| error.to_string())?);
        Ok(())
    }

    /// Matches only the axes with default labels if `use_defaults`, and otherwise only the others.
    fn match_axes(&self, axes: &Axes, use_defaults: bool) -> Result<Option<RowOrder>, String> {
        let matched = (axes.iter().flatten())
            .filter(|labels| are_default_labels(labels) == use_defaults)
            .map(|labels| match_labels(labels, self.image_names).map_err(|error| error.to_string()))
            .collect::<Result<Vec<_>, _>>()?;
        let note = "Rows are matched to images by their labels.";
        let indices = matched.first().zip(matched.last());
        Ok(indices.map(|(rows, columns)| RowOrder::new(rows, columns, note)))
    }
}

/// Selects the candidate that names the images. If none does, returns the last, so that the
/// mismatch is reported.
pub fn select_labels(mut candidates: Vec<Candidate>, image_names: &[String]) -> Option<Labels> {
    candidates.retain(|(_, labels)| !are_default_labels(labels));
    let mut matching = (candidates.iter())
        .filter_map(|candidate| Some((candidate, match_labels(&candidate.1, image_names).ok()?)));
    let Some(((name, labels), indices)) = matching.next() else {
        return Some(Ok([Some(candidates.pop()?.1), None]));
    };
    Some(match matching.find(|(_, other)| *other != indices) {
        Some(((other, _), _)) => Err(format!(
            "`{name}` and `{other}` order the images differently"
        )),
        None => Ok([Some(labels.clone()), None]),
    })
}

/// Every sequence of `count` cells that a column or a single row of `text` could supply.
fn list_label_candidates(text: &str, count: usize) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    // NUL never occurs, so with it each line is one label.
    for delimiter in DELIMITERS.into_iter().chain([0]) {
        let lines = Vec::from_iter(grid::read_lines(text, delimiter));
        if let [line] = &lines[..] {
            candidates.extend(grid::parse_labels(line, count).map(|l| ("line 1".into(), l)));
        }
        for window in lines.windows(count).take(MAX_HEADING_LINES + 1) {
            let width = window.iter().map(|line| line.cells.len()).min();
            candidates.extend((0..width.unwrap_or(0)).map(|column| {
                let labels = window.iter().map(|line| line.cells[column].clone());
                (format!("column {}", column + 1), labels.collect())
            }));
        }
    }
    candidates
}
