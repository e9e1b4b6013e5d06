//! Rank tests, which are exact for the same sample sizes as SciPy's `method="auto"`.

use statrs::distribution::{ChiSquared, ContinuousCDF, Normal};

use super::{Ranks, TestResult, has_variance};

/// Mann-Whitney is exact with no ties and a sample of up to this size.
const MAX_EXACT_SAMPLE: usize = 8;
/// Wilcoxon is exact up to this pair count.
const MAX_EXACT_PAIRS: usize = 50;
/// The same limit if there are ties or zeros.
const MAX_EXACT_TIED_PAIRS: usize = 13;

/// The statistic is the U of `x`.
pub fn compute_mann_whitney(x: &[f64], y: &[f64]) -> Option<TestResult> {
    let (min_size, max_size) = (x.len().min(y.len()), x.len().max(y.len()));
    if min_size == 0 {
        return None;
    }
    let Ranks { ranks, ties } = Ranks::from_values(&[x, y].concat());
    let (first, second, n) = (x.len() as f64, y.len() as f64, ranks.len() as f64);
    let u = ranks[..x.len()].iter().sum::<f64>() - first * (first + 1.0) / 2.0;
    let smaller = u.min(first * second - u);
    let tail = if min_size <= MAX_EXACT_SAMPLE && ties == 0.0 {
        compute_u_cdf(smaller as usize, min_size, max_size)
    } else {
        let variance = first * second / 12.0 * (n + 1.0 - ties / (n * (n - 1.0)));
        compute_normal_tail(first * second / 2.0 - smaller - 0.5, variance.max(0.0))
    };
    Some(TestResult::new("Mann-Whitney", u, 2.0 * tail, ranks.len()))
}

/// The counts of each U are the coefficients of a Gaussian binomial, Π (1 − qᵐ⁺ⁱ) / (1 − qⁱ).
fn compute_u_cdf(u: usize, min_size: usize, max_size: usize) -> f64 {
    let (mut counts, mut total) = (vec![0.0; u + 1], 1.0);
    counts[0] = 1.0;
    for i in 1..=min_size {
        for index in (max_size + i..=u).rev() {
            counts[index] -= counts[index - max_size - i];
        }
        for index in i..=u {
            counts[index] += counts[index - i];
        }
        total *= (max_size + i) as f64 / i as f64;
    }
    counts.iter().sum::<f64>() / total
}

/// Ignores zero `differences`. The statistic is the smaller of the two signed rank sums.
pub fn compute_wilcoxon(differences: &[f64]) -> Option<TestResult> {
    let nonzero = || differences.iter().filter(|&&difference| difference != 0.0);
    let magnitudes: Vec<f64> = nonzero().map(|difference| difference.abs()).collect();
    if magnitudes.is_empty() {
        return None;
    }
    let (Ranks { ranks, ties }, n) = (Ranks::from_values(&magnitudes), magnitudes.len() as f64);
    let signed = nonzero().zip(&ranks);
    let positive: f64 = signed.filter(|(d, _)| **d > 0.0).map(|(_, r)| r).sum();
    let total = n * (n + 1.0) / 2.0;
    let smaller = positive.abs().min(total - positive);
    let pair_count = differences.len();
    let is_tied = ties > 0.0 || magnitudes.len() < pair_count;
    let tail = if pair_count <= MAX_EXACT_TIED_PAIRS || !is_tied && pair_count <= MAX_EXACT_PAIRS {
        compute_rank_sum_cdf(smaller, &ranks)
    } else {
        let variance = (total * (2.0 * n + 1.0) - ties / 4.0) / 12.0;
        compute_normal_tail(total / 2.0 - smaller, variance)
    };
    Some(TestResult::new("Wilcoxon", smaller, 2.0 * tail, pair_count))
}

/// The CDF over all sign assignments. Ranks are doubled, since tied ones can be half-integers.
fn compute_rank_sum_cdf(sum: f64, ranks: &[f64]) -> f64 {
    let mut counts = vec![0.0; (2.0 * sum) as usize + 1];
    counts[0] = 1.0;
    for rank in ranks.iter().map(|rank| (2.0 * rank) as usize) {
        for index in (rank..counts.len()).rev() {
            counts[index] += counts[index - rank];
        }
    }
    counts.iter().sum::<f64>() / (ranks.len() as f64).exp2()
}

/// Two or more independent samples, none empty.
pub fn compute_kruskal_wallis(groups: &[Vec<f64>]) -> Option<TestResult> {
    let pooled = groups.concat();
    if groups.len() < 2 || groups.iter().any(Vec::is_empty) || !has_variance(&pooled) {
        return None;
    }
    let (Ranks { ranks, ties }, n) = (Ranks::from_values(&pooled), pooled.len() as f64);
    let mut ranks = ranks.into_iter();
    let between = groups.iter().map(|group| {
        let (sum, size) = (ranks.by_ref().take(group.len()), group.len() as f64);
        size * (sum.sum::<f64>() / size - (n + 1.0) / 2.0).powi(2)
    });
    let h = 12.0 * between.sum::<f64>() / (n * (n + 1.0)) / (1.0 - ties / (n.powi(3) - n));
    let p = compute_chi_squared_tail(h, groups.len());
    Some(TestResult::new("Kruskal-Wallis", h, p, pooled.len()))
}

/// Two or more subjects, each measured in the same three or more conditions.
pub fn compute_friedman(subjects: &[Vec<f64>]) -> Option<TestResult> {
    let conditions = subjects.first()?.len();
    let is_complete = subjects.iter().all(|subject| subject.len() == conditions);
    let any_varies = subjects.iter().any(|subject| has_variance(subject));
    if subjects.len() < 2 || conditions < 3 || !is_complete || !any_varies {
        return None;
    }
    let ranked = Vec::from_iter(subjects.iter().map(|subject| Ranks::from_values(subject)));
    let (n, k) = (subjects.len() as f64, conditions as f64);
    let between = (0..conditions).map(|index| {
        let sum: f64 = ranked.iter().map(|subject| subject.ranks[index]).sum();
        (sum - n * (k + 1.0) / 2.0).powi(2)
    });
    let ties: f64 = ranked.iter().map(|subject| subject.ties).sum();
    let statistic = 12.0 * between.sum::<f64>() / (n * k * (k + 1.0) - ties / (k - 1.0));
    let p = compute_chi_squared_tail(statistic, conditions);
    Some(TestResult::new("Friedman", statistic, p, subjects.len()))
}

fn compute_normal_tail(excess: f64, variance: f64) -> f64 {
    Normal::standard().sf(excess / variance.sqrt())
}

fn compute_chi_squared_tail(statistic: f64, group_count: usize) -> f64 {
    let distribution = ChiSquared::new(group_count as f64 - 1.0);
    distribution.expect("`group_count` exceeds 1").sf(statistic)
}
