//! Pearson's and Spearman's correlations.

use statrs::function::beta::beta_reg;

use super::{Ranks, TestResult, compute_mean, has_variance};

/// The largest sample for an exact Spearman test, which has 40,320 permutations.
const MAX_EXACT_PAIRS: usize = 8;

/// Values centred and scaled to length 1, so that a correlation is one dot product.
#[derive(Clone, Debug)]
pub struct Standardised(Vec<f64>);

impl Standardised {
    pub fn from_values(values: &[f64]) -> Option<Self> {
        let mean = compute_mean(values).filter(|_| has_variance(values))?;
        let centred = || values.iter().map(|value| value - mean);
        let length = centred().map(|value| value * value).sum::<f64>().sqrt();
        Some(Self(centred().map(|value| value / length).collect()))
    }

    /// Pearson's r, or `None` if the lengths differ.
    pub fn compute_correlation(&self, other: &Self) -> Option<f64> {
        let products = self.0.iter().zip(&other.0).map(|(a, b)| a * b);
        (self.0.len() == other.0.len()).then(|| products.sum::<f64>().clamp(-1.0, 1.0))
    }
}

/// The p-value is from Student's t, which needs at least three pairs.
pub fn compute_pearson(x: &[f64], y: &[f64]) -> Option<TestResult> {
    let r = Standardised::from_values(x)?.compute_correlation(&Standardised::from_values(y)?)?;
    let degrees_of_freedom = (x.len() > 2).then(|| x.len() - 2)?;
    let p = beta_reg(degrees_of_freedom as f64 / 2.0, 0.5, (1.0 - r) * (1.0 + r));
    Some(TestResult::new("Pearson", r, p, x.len()))
}

/// Exact for small samples, where Student's t would give p = 0 for any monotonic order.
pub fn compute_spearman(x: &[f64], y: &[f64]) -> Option<TestResult> {
    let (x, mut y) = (Ranks::from_values(x).ranks, Ranks::from_values(y).ranks);
    let mut test = compute_pearson(&x, &y)?;
    test.name = "Spearman";
    if test.n <= MAX_EXACT_PAIRS {
        // Ranks are multiples of a half, so equal sums of their products compare equal.
        let observed: f64 = x.iter().zip(&y).map(|(a, b)| a * b).sum();
        let (mut permutation_count, mut below, mut above) = (0.0, 0, 0);
        visit_permutations(&x, &mut y, 0.0, &mut |sum| {
            permutation_count += 1.0;
            below += u32::from(sum <= observed);
            above += u32::from(sum >= observed);
        });
        test.p = (2.0 * f64::from(below.min(above)) / permutation_count).min(1.0);
    }
    Some(test)
}

/// Calls `visit` with `sum` plus the dot product of `x` and each permutation of `y`.
fn visit_permutations(x: &[f64], y: &mut [f64], sum: f64, visit: &mut impl FnMut(f64)) {
    let Some((first, rest)) = x.split_first() else {
        return visit(sum);
    };
    for index in 0..y.len() {
        y.swap(0, index);
        let sum = sum + first * y[0];
        visit_permutations(rest, &mut y[1..], sum, visit);
        y.swap(0, index);
    }
}
