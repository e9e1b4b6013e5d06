//! Initial weights, with PyTorch's default distributions.

use rayon::prelude::*;

use super::masks::Masks;
use super::parameter_table::ParameterTable;
use crate::ir::{KernelSpec, ParameterId, ParameterRole::*};
use crate::random::Key;

/// Values by [`ParameterId`]. A masked kernel holds only those at its mask's positions.
pub type Tensors = Vec<Vec<f32>>;

/// A value depends only on the seed, its parameter's name and its index, so masking changes none.
pub fn initialize_weights(table: &ParameterTable, masks: &Masks, seed: u64) -> Tensors {
    let specs = table.get_parameters().par_iter().enumerate();
    let values = specs.map(|(id, spec)| match spec.role {
        Scale | RunningVariance => vec![1.0; spec.get_size()],
        Shift | RunningMean => vec![0.0; spec.get_size()],
        Kernel(KernelSpec { fan_in, .. }) | Bias { fan_in } => {
            let key = Key::new(seed).fold_name("weights").fold_name(&spec.name);
            let bound = (fan_in as f32).sqrt().recip();
            let sample =
                |index: u32| (2.0 * key.fold_index(index.into()).sample_uniform() - 1.0) * bound;
            match masks.get_positions(ParameterId(id as u32)) {
                Some(positions) => positions.iter().copied().map(sample).collect(),
                None => (0..spec.get_size() as u32).map(sample).collect(),
            }
        }
    });
    values.collect()
}
