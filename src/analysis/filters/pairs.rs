//! The pairwise differences between filters.

use rayon::prelude::*;

use super::bank::Filter;
use super::distance::Distances;
use super::kernel::Tuning;
use crate::analysis::statistics::Standardised;

/// The minimum orientation or colour index at which preferences are compared.
const SELECTIVITY_THRESHOLD: f64 = 0.5;
const HISTOGRAM_BINS: usize = 20;

pub struct Measure {
    /// The column name.
    pub name: &'static str,
    /// The axis label.
    pub label: &'static str,
}

const fn define_measure(name: &'static str, label: &'static str) -> Measure {
    Measure { name, label }
}

pub const MEASURES: [Measure; 9] = [
    define_measure("dOI", "Δ orientation index"),
    define_measure("dCI", "Δ colour index"),
    define_measure("dpO", "Δ preferred orientation (°)"),
    define_measure("dpH", "Δ preferred hue (°)"),
    define_measure("dR", "dR (responses)"),
    define_measure("dW", "dW (weights)"),
    define_measure("dWas", "dWas (amplitude spectra)"),
    define_measure("dWhist", "dWhist (weight histograms)"),
    define_measure("dpP", "Δ spatial phase (°)"),
];

/// A value for each of [`MEASURES`].
pub type ByMeasure<T> = [T; MEASURES.len()];

#[derive(Clone, Debug)]
pub struct Pair {
    /// Indices of two filters that are not flat.
    pub filters: [usize; 2],
    pub distance: usize,
    pub differences: ByMeasure<Option<f64>>,
}

/// `responses` has one list per filter, which is empty if it was not measured.
pub(super) fn compare_all_pairs(
    filters: &[Filter],
    responses: &[Vec<f64>],
    distances: &Distances,
) -> Vec<Pair> {
    let weights = filters.iter().flat_map(|filter| &filter.kernel.weights);
    let range = weights.fold([f64::MAX, f64::MIN], |[min, max], &weight| {
        [min.min(weight), max.max(weight)]
    });
    let profiles = (filters.par_iter().enumerate()).filter_map(|(index, filter)| {
        let (tuning, weights) = (filter.tuning?, &filter.kernel.weights);
        let amplitudes = filter.kernel.compute_amplitudes();
        let histogram = compute_histogram(weights, range);
        let vectors = [&responses[index], weights, &amplitudes, &histogram];
        Some((index, tuning, vectors.map(|v| Standardised::from_values(v))))
    });
    let profiles: Vec<_> = profiles.collect();
    let compare_with_later = |index: usize| {
        let ((a, tuning, vectors), later) = (&profiles[index], &profiles[index + 1..]);
        later.iter().map(move |(b, other_tuning, other_vectors)| {
            let [oi, ci, orientation, hue, phase] = compare_tuning(tuning, other_tuning);
            let [r, w, was, whist] = std::array::from_fn(|index| {
                let (x, y) = (vectors[index].as_ref()?, other_vectors[index].as_ref()?);
                Some(0.5 - 0.5 * x.compute_correlation(y)?)
            });
            Pair {
                filters: [*a, *b],
                distance: distances.get_distance(*a, *b),
                differences: [oi, ci, orientation, hue, r, w, was, whist, phase],
            }
        })
    };
    let indices = (0..profiles.len()).into_par_iter();
    indices.flat_map_iter(compare_with_later).collect()
}

/// Ignores zeros, since masked weights would dominate one bin of every filter.
fn compute_histogram(weights: &[f64], [min, max]: [f64; 2]) -> Vec<f64> {
    let mut counts = vec![0.0; HISTOGRAM_BINS];
    for weight in weights.iter().filter(|&&weight| weight != 0.0) {
        let bin = (weight - min) / (max - min) * HISTOGRAM_BINS as f64;
        counts[(bin as usize).min(HISTOGRAM_BINS - 1)] += 1.0;
    }
    counts
}

fn compare_tuning(a: &Tuning, b: &Tuning) -> [Option<f64>; 5] {
    let orientation_indices = a.orientation_index.zip(b.orientation_index);
    let indices = [orientation_indices, a.colour_index.zip(b.colour_index)];
    let [is_oriented, is_coloured] =
        indices.map(|pair| pair.is_some_and(|(a, b)| a.min(b) >= SELECTIVITY_THRESHOLD));
    let [oi, ci] = indices.map(|pair| pair.map(|(a, b)| (a - b).abs()));
    let orientations = a.orientation.zip(b.orientation).filter(|_| is_oriented);
    let hues = a.hue.zip(b.hue).filter(|_| is_coloured);
    // Stripes at 89° and −89° are similar, but their phases have opposite signs.
    let sign = orientations.map(|(a, b)| if (a - b).abs() > 90.0 { -1.0 } else { 1.0 });
    let phases = sign.and_then(|sign| Some((a.phase?, sign * b.phase?)));
    let angles = [(orientations, 180.0), (hues, 360.0), (phases, 360.0)];
    let [orientation, hue, phase] = angles.map(|(pair, period)| {
        let difference = pair.map(|(a, b)| (a - b).abs() % period)?;
        Some(difference.min(period - difference))
    });
    [oi, ci, orientation, hue, phase]
}
