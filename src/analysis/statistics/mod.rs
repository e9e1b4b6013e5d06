//! Descriptive statistics and two-sided tests, which match SciPy's.
//!
//! Values must be finite. An undefined statistic, as for too few or constant values, is `None`.

mod correlation;
mod rank_tests;

#[cfg(feature = "internals")]
pub use correlation::compute_pearson;
pub use correlation::{Standardised, compute_spearman};
pub use rank_tests::{compute_friedman, compute_kruskal_wallis};
pub use rank_tests::{compute_mann_whitney, compute_wilcoxon};

/// As in the papers.
const SIGNIFICANCE_LEVEL: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TestResult {
    pub name: &'static str,
    pub statistic: f64,
    pub p: f64,
    /// The total sample size, or the pair count of a paired test.
    pub n: usize,
}

impl TestResult {
    /// Clamps `p` to 1, which a doubled tail probability can exceed.
    fn new(name: &'static str, statistic: f64, p: f64, n: usize) -> Self {
        Self {
            name,
            statistic,
            p: p.min(1.0),
            n,
        }
    }

    pub fn is_significant(self) -> bool {
        self.p < SIGNIFICANCE_LEVEL
    }
}

/// The five-number summary of `n` values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BoxStatistics {
    pub n: usize,
    pub min: f64,
    pub quartiles: [f64; 3],
    pub max: f64,
}

impl BoxStatistics {
    pub fn from_values(values: &[f64]) -> Option<Self> {
        let [min, quartiles @ .., max] = compute_quantiles(values, [0.0, 0.25, 0.5, 0.75, 1.0])?;
        Some(Self {
            n: values.len(),
            min,
            quartiles,
            max,
        })
    }

    pub fn get_median(self) -> f64 {
        self.quartiles[1]
    }
}

pub fn compute_mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The sample standard deviation, over `n − 1`.
pub fn compute_deviation(values: &[f64]) -> Option<f64> {
    let mean = compute_mean(values).filter(|_| values.len() > 1)?;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    Some((squares / (values.len() - 1) as f64).sqrt())
}

pub fn compute_median(values: &[f64]) -> Option<f64> {
    compute_quantiles(values, [0.5]).map(|[median]| median)
}

/// Interpolated linearly between the two nearest values.
pub fn compute_quantiles<const N: usize>(values: &[f64], fractions: [f64; N]) -> Option<[f64; N]> {
    let last = values.len().checked_sub(1)?;
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    Some(fractions.map(|fraction| {
        let position = fraction * last as f64;
        let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
        below + (above - below) * position.fract()
    }))
}

/// The biased estimator, with no correction for sample size.
pub fn compute_excess_kurtosis(values: &[f64]) -> Option<f64> {
    let mean = compute_mean(values).filter(|_| has_variance(values))?;
    let squares = values.iter().map(|value| (value - mean).powi(2));
    let (second, fourth) = squares.fold((0.0, 0.0), |(second, fourth), square| {
        (second + square, fourth + square * square)
    });
    Some(values.len() as f64 * fourth / (second * second) - 3.0)
}

pub fn has_variance<T: PartialEq>(values: &[T]) -> bool {
    values.iter().any(|value| *value != values[0])
}

/// Ascending ranks from 1. Tied values get their mean rank.
pub struct Ranks {
    pub ranks: Vec<f64>,
    /// Σ (t³ − t) over the groups of t tied values.
    pub ties: f64,
}

impl Ranks {
    pub fn from_values(values: &[f64]) -> Self {
        let (mut ranks, mut ties, mut before) = (vec![0.0; values.len()], 0.0, 0.0);
        for tied in sort_with_indices(values).chunk_by(|a, b| a.0 == b.0) {
            let count = tied.len() as f64;
            for &(_, index) in tied {
                ranks[index] = before + (count + 1.0) / 2.0;
            }
            ties += count.powi(3) - count;
            before += count;
        }
        Self { ranks, ties }
    }
}

pub(super) fn sort_with_indices(values: &[f64]) -> Vec<(f64, usize)> {
    let mut order: Vec<_> = values.iter().copied().zip(0..).collect();
    order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    order
}
