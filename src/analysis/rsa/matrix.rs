//! Dissimilarity matrices: computing them from responses, and exporting them.

use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::analysis::statistics::{Ranks, has_variance};
use crate::analysis::table::{row, write_csv, write_file};
use crate::files::FileError;

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// The indices of the included stimuli, ascending.
    pub stimuli: Vec<usize>,
    /// The upper triangle, row by row. NaN marks a missing value in a reference.
    pub values: Vec<f64>,
}

/// A user-supplied dissimilarity matrix.
pub struct Reference {
    /// The path as given, with the variable and the subject if the file has several.
    pub name: String,
    pub matrix: Matrix,
    /// Whether it is one of several matrices in one array.
    pub is_subject: bool,
}

/// The `(row, column)` pairs above the diagonal, row by row.
pub(super) fn iter_upper_triangle(side: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..side).flat_map(move |row| (row + 1..side).map(move |column| (row, column)))
}

impl Matrix {
    /// 1 − Pearson's r between the rows of `responses`, which is `[stimulus][unit]`. A constant row
    /// has no correlation, and is excluded.
    pub fn from_responses(mut responses: Vec<f32>, unit_count: usize) -> Self {
        let patterns = responses.par_chunks_exact_mut(unit_count);
        let is_varying: Vec<bool> = patterns.map(standardise_pattern).collect();
        let side = is_varying.len();
        let products = compute_gram_matrix(&responses, unit_count);
        let stimuli = Vec::from_iter((0..side).filter(|&index| is_varying[index]));
        let values = Vec::from_iter(iter_upper_triangle(stimuli.len()).map(|(row, column)| {
            1.0 - f64::from(products[stimuli[row] * side + stimuli[column]]).clamp(-1.0, 1.0)
        }));
        Self { stimuli, values }
    }

    /// `row` and `column` are indices into [`Matrix::stimuli`].
    pub fn get_value(&self, row: usize, column: usize) -> f64 {
        let (side, first, last) = (self.stimuli.len(), row.min(column), row.max(column));
        match last - first {
            0 => 0.0,
            offset => self.values[first * (2 * side - first - 1) / 2 + offset - 1],
        }
    }

    /// Replaces each value with its percentile rank. Ties count half.
    pub fn to_percentiles(&self) -> Self {
        let known = Vec::from_iter(self.values.iter().copied().filter(|value| !value.is_nan()));
        let (mut matrix, max_rank) = (self.clone(), (known.len().max(2) - 1) as f64);
        let values = matrix.values.iter_mut().filter(|value| !value.is_nan());
        for (value, rank) in values.zip(Ranks::from_values(&known).ranks) {
            *value = 100.0 * (rank - 1.0) / max_rank;
        }
        matrix
    }

    /// Writes the square matrix, with `names` as row and column labels.
    pub(super) fn write_csv(&self, path: &Path, names: &[String]) -> Result<(), FileError> {
        let labels = self.stimuli.iter().map(|&index| &names[index]);
        let rows = labels.clone().enumerate().map(|(row, label)| {
            row![label; (0..self.stimuli.len()).map(|column| self.get_value(row, column))]
        });
        write_csv(path, row!["image"; labels], rows)
    }

    /// Writes the dictionary that rsatoolbox's `load_rdm` unpickles.
    pub(super) fn write_pickle(
        &self,
        path: &Path,
        names: &[String],
        descriptors: Value,
        settings: &Value,
    ) -> Result<(), FileError> {
        let names: Vec<_> = self.stimuli.iter().map(|&index| &names[index]).collect();
        let fields = json!({
            "dissimilarity_measure": "correlation",
            "descriptors": settings,
            "rdm_descriptors": descriptors,
            "pattern_descriptors": { "image": names },
        });
        // It evaluates `json.loads(fields) | {"dissimilarities": numpy.array(json.loads(values))}`,
        // so user-supplied names occur only inside a string.
        write_file(path, |file| {
            file.write_all(b"\x80\x04")?;
            write_pickled_json(file, &serde_json::to_vec(&fields)?)?;
            file.write_all(b"Vdissimilarities\ncnumpy\narray\n")?;
            write_pickled_json(file, &serde_json::to_vec(&[&self.values])?)?;
            file.write_all(b"\x85Rs.")
        })
    }
}

/// Writes the opcodes GLOBAL, BINUNICODE8, TUPLE1 and REDUCE.
fn write_pickled_json(file: &mut dyn Write, json: &[u8]) -> io::Result<()> {
    file.write_all(b"cjson\nloads\n\x8d")?;
    file.write_all(&(json.len() as u64).to_le_bytes())?;
    file.write_all(json)?;
    file.write_all(b"\x85R")
}

/// Centres `pattern` and scales it to length 1. Zeroes it and returns `false` if it is constant.
fn standardise_pattern(pattern: &mut [f32]) -> bool {
    let values = || pattern.iter().copied().map(f64::from);
    let mean = values().sum::<f64>() / pattern.len() as f64;
    let squares: f64 = values().map(|value| (value - mean).powi(2)).sum();
    let scale = has_variance(pattern).then(|| squares.sqrt().recip());
    for value in pattern {
        *value = ((f64::from(*value) - mean) * scale.unwrap_or(0.0)) as f32;
    }
    scale.is_some()
}

/// The dot product of every two rows of the row-major `matrix`, which has `k` columns.
fn compute_gram_matrix(matrix: &[f32], k: usize) -> Vec<f32> {
    let (n, threads) = (matrix.len() / k, gemm::Parallelism::Rayon(0));
    let mut products = vec![0.0; n * n];
    let (a, c) = (matrix.as_ptr(), products.as_mut_ptr());
    let (lda, ldc) = (k as isize, n as isize);
    // SAFETY: the strides address `matrix` as n × k and as its transpose, and `products` as n × n.
    unsafe {
        gemm::gemm(
            n, n, k, c, 1, ldc, false, a, 1, lda, a, lda, 1, 0.0, 1.0, false, false, false, threads,
        );
    }
    products
}
