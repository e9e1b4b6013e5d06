//! Re-estimating batch norm's running statistics early in a run, when the moving averages are
//! still dominated by their initial values and by outdated weights.

use std::collections::HashSet;

use super::Trainer;
use super::error::Result;
use crate::backend::TensorStore;
use crate::data::{Images, Pass};
use crate::ir::ParameterId;
use crate::lower::ParameterTable;
use crate::lower::plan::NORM_MOMENTUM;
use crate::network::{Optimizer, Rule};
use crate::random::Key;

/// After this many steps the initial values have a weight of 0.1% in the moving averages.
pub const WARM_UP_STEP_COUNT: usize = 64;
/// An estimate uses about this many training images.
const SAMPLE_SIZE: usize = 512;

/// Returns the tensor indices of the running means and variances that are not `frozen`.
pub fn find_running_statistics(layout: &ParameterTable, frozen: &[ParameterId]) -> Vec<usize> {
    let frozen: HashSet<_> = frozen.iter().map(|id| id.to_index()).collect();
    let tensors = layout.get_parameters().iter().enumerate();
    tensors
        .filter(|(_, tensor)| tensor.is_statistic())
        .map(|(index, _)| index)
        .filter(|index| !frozen.contains(index))
        .collect()
}

/// Replaces the tensors at `indices` with the statistics of unaugmented `training` images under
/// the current weights, and returns whether they are finite. The other weights and the moments
/// keep their values, so later steps are unaffected.
pub fn estimate_running_statistics(
    trainer: &mut Trainer,
    indices: &[usize],
    training: &Images,
    batch_size: usize,
    rule: Rule,
    key: Key,
) -> Result<bool> {
    let moments = trainer.read_moments()?;
    let executable = trainer.get_executable();
    let mut weights = executable.read_tensors(TensorStore::Weights)?;
    let zeros = indices
        .iter()
        .map(|&index| (ParameterId(index as u32), vec![0.0; weights[index].len()]));
    executable.write_weights(&Vec::from_iter(zeros))?;

    // Executables update the averages only in a training step.
    let optimizer = Optimizer {
        rule,
        lr: 0.0,
        weight_decay: 0.0,
    };
    let batch_count = SAMPLE_SIZE
        .div_ceil(batch_size)
        .min(training.get_labels().len() / batch_size);
    let mut step_index = 0;
    let pass = Pass::create_shuffled(training, batch_size, &[], key.fold_name("statistics"));
    let result = pass.for_each(0..batch_count, |batch| {
        trainer.step(batch, step_index, optimizer)?;
        step_index += 1;
        Result::<()>::Ok(())
    });
    let executable = trainer.get_executable();
    if result.is_ok() {
        let averages = executable.read_tensors(TensorStore::Weights)?;
        // The total weight of the batches in an average that started at zero.
        let total_weight = 1.0 - (1.0 - NORM_MOMENTUM).powi(batch_count as i32);
        for &index in indices {
            let values = averages[index].iter().map(|average| average / total_weight);
            weights[index] = values.collect();
        }
    }
    // Restore even after an unreadable image, since the run is then saved.
    executable.write_tensors(TensorStore::Weights, &weights)?;
    trainer.write_moments(&moments)?;
    let mut values = indices.iter().flat_map(|&index| &weights[index]);
    result.map(|()| values.all(|value| value.is_finite()))
}
