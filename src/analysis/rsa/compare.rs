//! The correlation of two matrices, with a bootstrap interval over the stimuli.

use rayon::prelude::*;

use super::matrix::{Matrix, iter_upper_triangle};
use crate::analysis::statistics::{compute_quantiles, sort_with_indices};
use crate::random::Key;

const METHODS: [&str; 2] = ["Pearson", "Spearman"];

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub method: &'static str,
    pub r: Option<f64>,
    /// The central 95% of the resamples.
    pub interval: Option<[f64; 2]>,
}

/// The pairs of stimuli for which two matrices both have a value.
pub struct Overlap {
    pub stimulus_count: usize,
    /// Sorted by the first matrix's values.
    pairs: Vec<Pair>,
    /// The second matrix's values in ascending order, with their indices into `pairs`.
    by_second: Vec<(f64, usize)>,
}

struct Pair {
    stimuli: [u32; 2],
    values: [f64; 2],
}

impl Overlap {
    pub fn new(first: &Matrix, second: &Matrix) -> Self {
        let find_shared = |(index, id)| Some([index, second.stimuli.binary_search(id).ok()?]);
        let shared = Vec::from_iter(first.stimuli.iter().enumerate().filter_map(find_shared));
        let pairs = iter_upper_triangle(shared.len()).map(|(row, column)| {
            let (a, b) = (shared[row], shared[column]);
            Pair {
                stimuli: [row as u32, column as u32],
                values: [first.get_value(a[0], b[0]), second.get_value(a[1], b[1])],
            }
        });
        let mut pairs: Vec<_> = (pairs.filter(|p| !p.values.iter().any(|v| v.is_nan()))).collect();
        pairs.par_sort_by(|a, b| a.values[0].total_cmp(&b.values[0]));
        Self {
            stimulus_count: shared.len(),
            by_second: sort_with_indices(&Vec::from_iter(pairs.iter().map(|pair| pair.values[1]))),
            pairs,
        }
    }

    pub fn count_pairs(&self) -> usize {
        self.pairs.len()
    }

    /// Returns Pearson's and Spearman's correlations.
    pub fn estimate_correlations(&self, resamples: usize, seed: u64) -> [Estimate; 2] {
        let resampled = (0..resamples as u64).into_par_iter().map(|resample| {
            let key = Key::new(seed).fold_name("bootstrap").fold_index(resample);
            let mut counts = vec![0; self.stimulus_count];
            for draw in 0..self.stimulus_count as u64 {
                counts[key.fold_index(draw).sample_index(self.stimulus_count)] += 1;
            }
            self.compute_correlations(&counts)
        });
        let resampled: Vec<_> = resampled.collect();
        let observed = self.compute_correlations(&vec![1; self.stimulus_count]);
        [0, 1].map(|method| {
            let values = Vec::from_iter(resampled.iter().filter_map(|r| r[method]));
            Estimate {
                method: METHODS[method],
                r: observed[method],
                interval: compute_quantiles(&values, [0.025, 0.975]),
            }
        })
    }

    /// Both correlations, with stimulus `i` repeated `counts[i]` times. A stimulus is not paired
    /// with its own copies, whose zeros would agree in any two matrices.
    ///
    /// Repeats are weights on the pairs, so no resample is built or sorted.
    pub fn compute_correlations(&self, counts: &[u32]) -> [Option<f64>; 2] {
        let get_weight = |[a, b]: [u32; 2]| counts[a as usize] * counts[b as usize];
        let weights = Vec::from_iter(self.pairs.iter().map(|pair| get_weight(pair.stimuli)));
        let by_first = self.pairs.iter().map(|pair| pair.values[0]).zip(0..);
        let first = compute_weighted_ranks(by_first, &weights);
        let second = compute_weighted_ranks(self.by_second.iter().copied(), &weights);
        let values = self.pairs.iter().map(|pair| pair.values);
        let ranks = first.iter().zip(&second).map(|(&a, &b)| [a, b]);
        let pearson = compute_weighted_correlation(values, &weights);
        [pearson, compute_weighted_correlation(ranks, &weights)]
    }
}

/// The weighted ranks minus 0.5. `ascending` has the sorted values with their indices.
fn compute_weighted_ranks(
    ascending: impl Iterator<Item = (f64, usize)>,
    weights: &[u32],
) -> Vec<f64> {
    let (mut ranks, mut tied) = (vec![0.0; weights.len()], Vec::new());
    let (mut weight_before, mut weight_through) = (0, 0);
    let mut ascending = ascending.peekable();
    while let Some((value, index)) = ascending.next() {
        tied.push(index);
        weight_through += u64::from(weights[index]);
        if ascending.peek().is_none_or(|next| next.0 != value) {
            let rank = (weight_before + weight_through) as f64 / 2.0;
            tied.drain(..).for_each(|index| ranks[index] = rank);
            weight_before = weight_through;
        }
    }
    ranks
}

fn compute_weighted_correlation(
    points: impl Iterator<Item = [f64; 2]> + Clone,
    weights: &[u32],
) -> Option<f64> {
    // Sums are relative to a sample point, so that constant values give exactly 0.
    let (origin, _) = (points.clone().zip(weights)).find(|&(_, &weight)| weight > 0)?;
    let mut sums = [0.0; 6];
    for (point, &weight) in points.zip(weights) {
        let (x, y) = (point[0] - origin[0], point[1] - origin[1]);
        for (sum, term) in sums.iter_mut().zip([1.0, x, y, x * x, y * y, x * y]) {
            *sum += f64::from(weight) * term;
        }
    }
    let [n, x, y, xx, yy, xy] = sums;
    let scale = (xx - x * x / n).sqrt() * (yy - y * y / n).sqrt();
    (scale > 0.0).then(|| ((xy - x * y / n) / scale).clamp(-1.0, 1.0))
}
