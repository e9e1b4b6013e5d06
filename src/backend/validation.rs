//! Checks a caller's arguments against the plan. The kernels check no bounds after these.

use super::error::EngineError;
use super::sample::SampleDescriptor;
use super::step::{Batch, Images, Normalisation, Step, TensorStore, Update};
use super::window::ImageWindow;
use crate::ir::{ElementType, ParameterId};
use crate::lower::{Plan, Tensors};

type Result<T = ()> = std::result::Result<T, EngineError>;

/// Returns [`EngineError::Mismatch`] unless `$condition` holds.
macro_rules! ensure {
    ($condition:expr, $message:literal) => {
        if !$condition {
            return Err(EngineError::Mismatch(format!($message)));
        }
    };
}
pub(super) use ensure;

pub(super) fn check_count(noun: &str, actual: usize, expected: usize) -> Result {
    let is_equal = actual == expected;
    ensure!(is_equal, "expected {expected} {noun}, got {actual}");
    Ok(())
}

pub(super) fn check_normalisation(plan: &Plan, normalisation: &Normalisation) -> Result {
    let channels = plan[plan.input].shape.channels;
    let is_complete = [normalisation.mean.len(), normalisation.deviation.len()] == [channels; 2];
    ensure!(
        is_complete,
        "the input needs a mean and a deviation for each of {channels} channels"
    );
    Ok(())
}

/// Returns the image count.
pub(super) fn check_images(plan: &Plan, images: Images) -> Result<usize> {
    let (actual, length) = match images {
        Images::Bytes(values) => (ElementType::Byte, values.len()),
        Images::Floats(values) => (ElementType::Float, values.len()),
    };
    let shape = plan[plan.input].shape;
    let is_whole = length.is_multiple_of(shape.units());
    ensure!(
        is_whole,
        "{length} values are not a whole number of images of {shape}"
    );
    check_input(plan, actual, length / shape.units())
}

fn check_input(plan: &Plan, actual: ElementType, count: usize) -> Result<usize> {
    let (expected, max) = (plan.input_type, plan.options.batch);
    ensure!(
        actual == expected,
        "the plan's input type is {expected:?}, not {actual:?}"
    );
    let is_in_range = (1..=max).contains(&count);
    ensure!(
        is_in_range,
        "the batch has {count} images, and the plan takes 1 to {max}"
    );
    Ok(count)
}

/// `step` is `None` for an evaluation.
pub(super) fn check_step(plan: &Plan, batch: Batch, step: Option<Step>) -> Result {
    check_labels(plan, batch.labels.iter().copied(), step)?;
    let (bytes, count) = (batch.pixels.len(), batch.labels.len());
    let shape = plan[plan.input].shape;
    ensure!(
        bytes == count * shape.units(),
        "{bytes} bytes are not {count} images of {shape}"
    );
    Ok(())
}

/// As [`check_step`], for samples of `count` images on the device.
pub(super) fn check_samples(
    plan: &Plan,
    samples: &[SampleDescriptor],
    count: usize,
    step: Option<Step>,
) -> Result {
    check_labels(plan, samples.iter().map(|sample| sample.label as u32), step)?;
    let shape = plan[plan.input].shape;
    let is_in_bounds = |sample: &SampleDescriptor| sample.is_in_bounds(count, shape);
    ensure!(
        samples.iter().all(is_in_bounds),
        "a sample is outside the {count} images on the device"
    );
    Ok(())
}

/// As [`check_samples`], for samples of the resized `windows`.
pub(super) fn check_windows(
    plan: &Plan,
    windows: &[ImageWindow],
    samples: &[SampleDescriptor],
    step: Option<Step>,
) -> Result {
    let (shape, count) = (plan[plan.input].shape, samples.len());
    let is_valid =
        |window: &ImageWindow| window.is_within_limit(shape) && window.is_in_bounds(shape);
    let are_valid = windows.len() == count && windows.iter().all(is_valid);
    let max_bytes = ImageWindow::count_max_bytes(shape);
    ensure!(
        are_valid && [1, 3].contains(&shape.channels),
        "expected {count} RGB windows of at most {max_bytes} bytes that resize to {shape}"
    );
    check_samples(plan, samples, count, step)
}

fn check_labels(
    plan: &Plan,
    labels: impl ExactSizeIterator<Item = u32>,
    step: Option<Step>,
) -> Result {
    check_input(plan, ElementType::Byte, labels.len())?;
    let classes = plan[plan.logits].shape.channels;
    let label = labels.max().unwrap_or(0) as usize;
    ensure!(
        label < classes,
        "label {label} is not one of the {classes} classes, counted from 0"
    );
    let Some(step) = step else { return Ok(()) };
    ensure!(
        !plan.has_output_gradients,
        "a train step cannot supply the plan's output gradients"
    );
    check_training(plan, step.update)
}

pub(super) fn check_training(plan: &Plan, update: Update) -> Result {
    let actual = plan.options.mode.count_moments();
    ensure!(
        actual > 0,
        "the step needs a training plan, and this one is for inference"
    );
    if let Update::Optimize(optimizer) = update {
        let required = optimizer.rule.count_moments();
        ensure!(
            required <= actual,
            "the optimizer needs {required} moments, and the plan has {actual}"
        );
    }
    Ok(())
}

/// Returns 0 for the weights, followed by the moments and then the gradients.
pub(super) fn get_store_index(plan: &Plan, store: TensorStore) -> Result<usize> {
    let count = plan.options.mode.count_moments();
    match store {
        TensorStore::Weights => Ok(0),
        TensorStore::Moment(index) => {
            ensure!(
                index < count,
                "there is no moment {index}: the plan has {count} moments"
            );
            Ok(1 + index)
        }
        TensorStore::Gradients => check_training(plan, Update::Accumulate).map(|()| 1 + count),
    }
}

pub(super) fn check_tensors(plan: &Plan, tensors: &Tensors) -> Result {
    check_count("tensors", tensors.len(), plan.parameters.len())?;
    (tensors.iter().zip(0..))
        .try_for_each(|(values, id)| check_tensor(plan, ParameterId(id), values))
}

pub(super) fn check_tensor(plan: &Plan, id: ParameterId, values: &[f32]) -> Result {
    let Some(parameter) = plan.parameters.get(id.to_index()) else {
        return Err(EngineError::Mismatch(format!("the plan has no {id:?}")));
    };
    let (name, actual, expected) = (&parameter.name, values.len(), parameter.value_count);
    ensure!(
        actual == expected,
        "{name} has {actual} values, expected {expected}"
    );
    Ok(())
}
