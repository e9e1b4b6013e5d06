//! Which weights of the sparse connections are trainable.

use std::sync::Arc;

use rayon::prelude::*;

use super::parameter_table::ParameterTable;
use super::subsets::ParameterError;
use crate::ir::{KernelSpec, ParameterId, ParameterSpec, is_ascending_below};
use crate::network::{Gaussian, Mask};
use crate::random::Key;

/// For each masked kernel, the ascending flat indices of its trainable weights.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Masks(pub(super) Vec<Option<Arc<[u32]>>>);

impl Masks {
    /// Samples the random masks. SNIP kernels stay dense, to be scored by [`Self::apply_snip`].
    pub fn sample_masks(table: &ParameterTable, seed: u64) -> Self {
        Self::sample_selected_masks(table, seed, |mask| mask != Mask::Snip)
    }

    /// Samples every mask, with random ones instead of SNIP's.
    pub fn from_seed(table: &ParameterTable, seed: u64) -> Self {
        Self::sample_selected_masks(table, seed, |_| true)
    }

    /// Whether any kernel has a SNIP mask.
    pub fn needs_scores(table: &ParameterTable) -> bool {
        table.get_parameters().iter().any(has_snip_mask)
    }

    /// Keeps the largest |weight × gradient| of each SNIP kernel (Lee et al. 2019). A tie keeps
    /// the lower index.
    pub fn apply_snip(
        &self,
        table: &ParameterTable,
        weights: &[Vec<f32>],
        gradients: &[Vec<f32>],
    ) -> Self {
        let specs = table.get_parameters().par_iter().enumerate();
        let masks = specs.map(|(id, spec)| {
            if !has_snip_mask(spec) {
                return self.0[id].clone();
            }
            let compute_score =
                |index: u32| (weights[id][index as usize] * gradients[id][index as usize]).abs();
            let mut kept = Vec::from_iter(0..spec.get_size() as u32);
            let count = spec.count_parameters();
            if count < kept.len() {
                kept.select_nth_unstable_by(count, |&a, &b| {
                    let order = compute_score(b).total_cmp(&compute_score(a));
                    order.then(a.cmp(&b))
                });
                kept.truncate(count);
                kept.sort_unstable();
            }
            Some(kept.into())
        });
        Self(masks.collect())
    }

    /// Takes the masks that a checkpoint stored, indexed by [`ParameterId`].
    pub fn from_positions(
        table: &ParameterTable,
        masks: Vec<Option<Vec<u32>>>,
    ) -> Result<Self, ParameterError> {
        if masks.len() != table.get_parameters().len() {
            return Err(ParameterError::Count("masks"));
        }
        for (spec, positions) in table.get_parameters().iter().zip(&masks) {
            let fits = |positions: &Vec<u32>| {
                positions.len() <= spec.count_parameters()
                    && is_ascending_below(positions, spec.get_size())
            };
            if positions.as_ref().map(fits) != spec.as_masked_kernel().map(|_| true) {
                return Err(ParameterError::Mask(spec.name.clone()));
            }
        }
        let masks = masks.into_iter().map(|mask| mask.map(Arc::from));
        Ok(Self(masks.collect()))
    }

    /// `None` if every stored value is trainable.
    pub fn get_positions(&self, id: ParameterId) -> Option<&[u32]> {
        self.0[id.to_index()].as_deref()
    }

    fn sample_selected_masks(
        table: &ParameterTable,
        seed: u64,
        is_sampled: fn(Mask) -> bool,
    ) -> Self {
        let masks = table.get_parameters().par_iter().map(|spec| {
            let kernel = spec.as_masked_kernel();
            let kernel = kernel.filter(|kernel| is_sampled(kernel.mask))?;
            let (count, total) = (kernel.count_nonzero(), kernel.declared_size);
            let key = Key::new(seed).fold_name("mask").fold_name(&spec.name);
            Some(Arc::from(match kernel.mask {
                Mask::Gaussian(gaussian) => sample_gaussian(spec, kernel, gaussian, key),
                _ => sample_indices(count, total, spec.get_size(), key),
            }))
        });
        Self(masks.collect())
    }
}

pub(super) fn has_snip_mask(spec: &ParameterSpec) -> bool {
    spec.as_masked_kernel()
        .is_some_and(|kernel| kernel.mask == Mask::Snip)
}

/// Selection sampling of `count` indices among `total`, stopped at `end`, where dead taps begin.
fn sample_indices(count: usize, total: usize, end: usize, key: Key) -> Vec<u32> {
    let mut kept = Vec::new();
    for index in 0..end {
        if key.fold_index(index as u64).sample_index(total - index) < count - kept.len() {
            kept.push(index as u32);
        }
    }
    kept
}

/// Each stored tap gets its expected count of weights, with stochastic rounding that keeps the
/// total exact, among uniformly sampled pairs of channels.
fn sample_gaussian(
    spec: &ParameterSpec,
    kernel: &KernelSpec,
    gaussian: Gaussian,
    key: Key,
) -> Vec<u32> {
    let pair_count = spec.shape[0] * spec.shape[1];
    let densities = compute_stored_densities(spec, kernel, gaussian);
    let mut expected_count = f64::from(key.fold_name("rounding").sample_uniform());
    let mut kept = Vec::new();
    for (tap, density) in densities.iter().enumerate() {
        expected_count += density * pair_count as f64;
        let count = (expected_count as usize).min(kernel.count_nonzero()) - kept.len();
        let tap_key = key.fold_index(tap as u64);
        let pairs = sample_indices(count.min(pair_count), pair_count, pair_count, tap_key);
        let to_position = |pair: u32| pair * densities.len() as u32 + tap as u32;
        kept.extend(pairs.into_iter().map(to_position));
    }
    kept.sort_unstable();
    kept
}

fn compute_stored_densities(
    spec: &ParameterSpec,
    kernel: &KernelSpec,
    gaussian: Gaussian,
) -> Vec<f64> {
    let side = (kernel.declared_size / (spec.shape[0] * spec.shape[1])).isqrt();
    let sigma = kernel.count_nonzero() as f64 / kernel.declared_size as f64;
    let (densities, [rows, columns]) =
        (gaussian.compute_densities(side, sigma), kernel.taps.clone());
    let stored = rows.flat_map(|row| &densities[row * side..][columns.clone()]);
    stored.copied().collect()
}

/// The number of values that a parameter will hold, or its mean for a random mask.
pub(super) fn estimate_value_count(spec: &ParameterSpec) -> usize {
    let Some(kernel) = spec.as_masked_kernel() else {
        return spec.get_size();
    };
    match kernel.mask {
        Mask::Snip => kernel.count_nonzero().min(spec.get_size()),
        Mask::Random => kernel.count_nonzero() * spec.get_size() / kernel.declared_size,
        Mask::Gaussian(gaussian) => {
            let densities = compute_stored_densities(spec, kernel, gaussian);
            let taps: f64 = densities.iter().sum();
            (taps * (spec.shape[0] * spec.shape[1]) as f64).round() as usize
        }
    }
}
