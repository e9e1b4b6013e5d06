//! The memory that a plan takes, and the refusal of one that would not fit.

use indicatif::HumanBytes;

use super::compile::estimate_plan;
use super::masks::{estimate_value_count, has_snip_mask};
use super::parameter_table::ParameterTable;
use super::plan::{ExecutionMode, Op, PlanDraft, PlanOptions, Target};
use crate::ir::ParameterSpec;
use crate::network::Network;

/// The size of a sparse weight's entries in its two tables, in `f32`s.
const TABLE_VALUES: usize = 6;

#[derive(Debug, thiserror::Error)]
#[error(
    "the network needs about {} of memory at batch {batch}, and {} is available: {}",
    HumanBytes(*.required),
    HumanBytes(*.available),
    if *.fits_smaller_batch { "use a smaller batch" } else { "give it fewer channels or smaller maps" }
)]
pub struct InsufficientMemoryError {
    pub required: u64,
    pub available: u64,
    pub batch: usize,
    pub fits_smaller_batch: bool,
}

impl PlanDraft {
    /// For the activations, weights, gradients, moments and sparse tables.
    pub fn count_bytes(&self) -> usize {
        (self.count_activation_bytes()).saturating_add(self.count_parameter_bytes())
    }

    /// Refuses a plan that needs more than `available` bytes, with `extra_bytes` beside it.
    pub fn check_fits(
        &self,
        extra_bytes: usize,
        available: u64,
    ) -> Result<(), InsufficientMemoryError> {
        let fixed = self.count_parameter_bytes() + extra_bytes;
        let [required, minimum] = [1, self.options.count_blocks()]
            .map(|divisor| (self.count_activation_bytes() / divisor).saturating_add(fixed) as u64);
        (required <= available).ok_or(InsufficientMemoryError {
            required,
            available,
            batch: self.options.batch,
            fits_smaller_batch: minimum <= available,
        })
    }

    fn count_activation_bytes(&self) -> usize {
        (self.arena_rows).saturating_mul(self.options.target.lanes * size_of::<f32>())
    }

    fn count_parameter_bytes(&self) -> usize {
        let moments = self.options.mode.count_moments();
        let copies = 1 + moments + moments.min(1);
        let sizes = self.parameters.iter().map(|parameter| parameter.size);
        let mut values = Vec::from_iter(sizes.map(|size| size * copies));
        for op in self.iter_ops() {
            if let Op::ConvForward(conv) = op
                && conv.is_sparse
            {
                for id in conv.iter_kernels().map(|kernel| kernel.parameter) {
                    values[id.to_index()] = self[id].value_count * (copies + TABLE_VALUES);
                }
            }
        }
        values.iter().sum::<usize>() * size_of::<f32>()
    }
}

/// Refuses a network that would not fit in `available` bytes, before any mask or weight exists.
/// It includes SNIP's dense scoring pass, and the copy that a checkpoint is written from.
pub fn check_memory(
    network: &Network,
    table: &ParameterTable,
    batch: usize,
    mode: ExecutionMode,
    available: u64,
) -> Result<(), InsufficientMemoryError> {
    let count_values =
        |spec: &ParameterSpec| match has_snip_mask(spec) && mode != ExecutionMode::Inference {
            true => spec.get_size(),
            false => estimate_value_count(spec),
        };
    let options = PlanOptions::new(batch, mode, Target::CPU);
    let plan = estimate_plan(network, table, count_values, options);
    let stored: usize = table.get_parameters().iter().map(count_values).sum();
    let stored_bytes = stored * (1 + mode.count_moments()) * size_of::<f32>();
    plan.check_fits(stored_bytes, available)
}
