//! Converts a file's numbers to dissimilarities.

use serde::Serialize;

use crate::analysis::error::{Hint, Message, ParseResult};
use crate::analysis::rsa::matrix::{Matrix, iter_upper_triangle};

/// The tolerated rounding error, as a fraction of the largest value.
const RELATIVE_TOLERANCE: f64 = 1e-4;

/// The interpretation of a file's numbers, which the file does not record.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Conventions {
    pub values: ValueKind,
    /// The triangle that a flat list holds, row by row.
    pub triangle: Triangle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum ValueKind {
    #[default]
    #[cfg_attr(feature = "cli", value(alias = "dissimilarity"))]
    Dissimilarities,
    #[cfg_attr(feature = "cli", value(alias = "similarity"))]
    Similarities,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Triangle {
    #[default]
    Upper,
    Lower,
}

impl Conventions {
    /// `values` is one triangle without the diagonal, row by row.
    pub(super) fn convert_list(self, side: usize, values: Vec<f64>) -> ParseResult<Matrix> {
        if values.len() != side * (side - 1) / 2 {
            let actual = format!("{} numbers", values.len());
            return Err(describe_size_mismatch(&actual, side));
        }
        let get_lower = |(row, column): (usize, usize)| values[column * (column - 1) / 2 + row];
        let upper = match self.triangle {
            Triangle::Upper => values,
            Triangle::Lower => iter_upper_triangle(side).map(get_lower).collect(),
        };
        self.build_matrix(side, upper)
    }

    /// Uses both triangles, or the only one that has non-zero values.
    pub(super) fn convert_square(
        self,
        side: usize,
        get_value: impl Fn(usize, usize) -> f64,
    ) -> ParseResult<Matrix> {
        let pairs = || iter_upper_triangle(side);
        let mut upper = Vec::from_iter(pairs().map(|(row, column)| get_value(row, column)));
        let lower = Vec::from_iter(pairs().map(|(row, column)| get_value(column, row)));
        let [upper_max, lower_max] = [&upper, &lower].map(|values| find_max_magnitude(values));
        let tolerance = RELATIVE_TOLERANCE * upper_max.max(lower_max);
        if self.values == ValueKind::Dissimilarities
            && let Some(row) = (0..side).find(|&row| get_value(row, row).abs() > tolerance)
        {
            let (value, row) = (get_value(row, row), row + 1);
            let problem = format!(
                "row {row} has {value} on the diagonal, where a dissimilarity is 0\n\
                 If the rows and the columns have different orders, label both."
            );
            return Err(Message::new(problem, [Hint::UseSimilarities]));
        }
        if upper_max == 0.0 || lower_max == 0.0 {
            return self.build_matrix(side, if upper_max == 0.0 { lower } else { upper });
        }
        for ((row, column), (a, b)) in pairs().zip(upper.iter_mut().zip(lower)) {
            if (*a - b).abs() > tolerance {
                let first = format!("row {}, column {} has {a}", row + 1, column + 1);
                let second = format!("row {}, column {} has {b}", column + 1, row + 1);
                return Err(format!("it is not symmetric: {first}, and {second}").into());
            }
            *a = if a.is_nan() { b } else { *a };
        }
        self.build_matrix(side, upper)
    }

    fn build_matrix(self, side: usize, mut values: Vec<f64>) -> ParseResult<Matrix> {
        match find_max_magnitude(&values) {
            0.0 => return Err("it has no non-zero value".into()),
            f64::INFINITY => return Err("it has an infinite value".into()),
            _ => {}
        }
        if self.values == ValueKind::Similarities {
            values.iter_mut().for_each(|value| *value = 1.0 - *value);
        }
        let stimuli = (0..side).collect();
        Ok(Matrix { stimuli, values })
    }
}

pub(super) fn describe_size_mismatch(actual: &str, side: usize) -> Message {
    let pair_count = side * (side - 1) / 2;
    format!("it has {actual}, and {side} images need {side}×{side}, or a list of {pair_count}")
        .into()
}

/// Ignores NaN.
fn find_max_magnitude(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |max, value| value.abs().max(max))
}
