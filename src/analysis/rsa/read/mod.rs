//! Reads reference matrices, and arranges their rows in the order of the images.

mod delimited;
mod format;
mod grid;
mod labels;
mod matlab;
mod numpy;
mod pairs;
mod values;
mod variables;

pub use values::{Conventions, Triangle, ValueKind};

use std::path::Path;

use super::matrix::{Reference, iter_upper_triangle};
use crate::analysis::error::ParseResult;
use crate::analysis::{AnalysisError, Hint, Message, Result};
use crate::files::FileError;
use labels::{RowMatcher, RowOrder};
use variables::{Contents, Variable};

pub struct ReferenceReader<'a> {
    matcher: RowMatcher<'a>,
    conventions: Conventions,
}

impl<'a> ReferenceReader<'a> {
    /// `image_names` has at least three entries. `order_conflict` is the reason, if any, why an
    /// unlabelled matrix cannot be assumed to follow their order.
    pub fn new(
        image_names: &'a [String],
        order_conflict: Option<String>,
        conventions: Conventions,
    ) -> Self {
        Self {
            matcher: RowMatcher {
                image_names,
                order_conflict,
                label_indices: None,
            },
            conventions,
        }
    }

    /// Reads the row labels for unlabelled matrices.
    pub fn load_labels(&mut self, path: &Path) -> Result<()> {
        parse_file(path, |bytes| {
            self.matcher.set_labels(&format::decode_text(bytes)?)
        })
    }

    /// Appends the assumed conventions and the ignored variables to `notes`.
    pub fn read_file(&self, path: &Path, notes: &mut Vec<Message>) -> Result<Vec<Reference>> {
        let (mut contents, order) = parse_file(path, |bytes| self.parse_contents(bytes))?;
        let (name, rows) = (path.display(), &order.rows);
        let conventions = self.describe_conventions(&contents, &order);
        notes.push(conventions.with_context(&name));
        notes.extend((contents.notes.into_iter()).map(|note| note.with_context(&name)));
        for reference in &mut contents.references {
            let (matrix, pairs) = (&mut reference.matrix, iter_upper_triangle(rows.len()));
            matrix.values = Vec::from_iter(pairs.map(|(a, b)| matrix.get_value(rows[a], rows[b])));
            reference.name = format!("{name}{}", reference.name);
        }
        Ok(contents.references)
    }

    /// Detects the format from its signature.
    fn parse_contents(&self, bytes: &[u8]) -> ParseResult<(Contents, RowOrder)> {
        let names = self.matcher.image_names;
        let variables = match bytes {
            _ if bytes.starts_with(b"\x93NUMPY") => {
                vec![Variable::new("", numpy::parse_array(bytes, names.len())?)]
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                numpy::parse_archive(bytes, names.len())?
            }
            _ if bytes.get(124..128) == Some(b"\x00\x01IM") => matlab::parse_variables(bytes)?,
            _ => return self.parse_text(&format::decode_text(bytes)?),
        };
        let (contents, labels) = variables::extract_matrices(variables, names, self.conventions)?;
        Ok((contents, self.matcher.resolve_row_order(labels)?))
    }

    fn parse_text(&self, text: &str) -> ParseResult<(Contents, RowOrder)> {
        let grid = delimited::parse_grid(text, self.matcher.image_names)?;
        let order = self.matcher.resolve_row_order(Ok(grid.axes))?;
        let side = order.rows.len();
        let matrix = match grid.is_flat_list {
            true => self.conventions.convert_list(side, grid.values)?,
            // Permuting the columns into row order preserves a triangular layout.
            false => self.conventions.convert_square(side, |row, column| {
                grid.values[row * side + order.columns[column]]
            })?,
        };
        let contents = Contents {
            references: vec![variables::create_reference(matrix, None)],
            has_flat_list: grid.is_flat_list,
            notes: Vec::new(),
        };
        Ok((contents, order))
    }

    fn describe_conventions(&self, contents: &Contents, order: &RowOrder) -> Message {
        let (values, hint) = match self.conventions.values {
            ValueKind::Dissimilarities => ("dissimilarities", Some(Hint::CheckValues)),
            ValueKind::Similarities => ("similarities, and converted to 1 − value", None),
        };
        let layout = match (contents.has_flat_list, self.conventions.triangle) {
            (false, _) => "",
            (true, Triangle::Upper) => ", listing the upper triangle row by row",
            (true, Triangle::Lower) => ", listing the lower triangle row by row",
        };
        let layout_hint = contents.has_flat_list.then_some(Hint::CheckTriangle);
        let hints = [hint, layout_hint].into_iter().flatten();
        let text = format!("read as {values}{layout}. {}", order.note.text);
        Message::new(text, hints.chain(order.note.hints.clone()))
    }
}

fn parse_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> ParseResult<T>) -> Result<T> {
    let bytes = std::fs::read(path).map_err(FileError::wrap_read_error(path))?;
    let path = path.into();
    parse(&bytes).map_err(|problem| AnalysisError::Matrix { path, problem })
}
