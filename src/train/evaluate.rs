//! Evaluating a model on every image of a split.

use super::error::Result;
use super::event::{Event, Observer};
use super::{Evaluation, TrainingSet};
use crate::backend::{Batch, BatchSource, Executable, MetricSums};
use crate::data::{Images, Pass};

/// Evaluates the `images` that are not in `excluded`, and sends [`Event::Validating`]. Filtering
/// each batch after it is read saves a second pass over the files.
pub fn evaluate_images(
    executable: &mut dyn Executable,
    images: &Images,
    batch_size: usize,
    excluded: &TrainingSet,
    observe: Observer,
) -> Result<Evaluation> {
    let (image_size, image_count) = (images.get_shape().units(), images.get_labels().len());
    let mut total = MetricSums::default();
    let mut add_sums = |sums| {
        total += sums;
        let completed = total.image_count;
        Event::Validating {
            completed,
            image_count,
        }
        .send_to(observe)
    };
    let (pass, mut indices) = (Pass::plain(images, batch_size), 0..);
    let result = pass.for_each(0..pass.batches(), |batch| {
        let (mut pixels, mut labels) = (Vec::with_capacity(batch.pixels.len()), Vec::new());
        let samples = batch.pixels.chunks_exact(image_size).zip(batch.labels);
        for ((image, &label), index) in samples.zip(&mut indices) {
            if !excluded.contains_image(images, index)? {
                pixels.extend_from_slice(image);
                labels.push(label);
            }
        }
        if labels.is_empty() {
            return Ok(());
        }
        let (pixels, labels) = (&pixels, &labels);
        let sums = executable.submit_step(BatchSource::Pixels(Batch { pixels, labels }), None)?;
        sums.into_iter().try_for_each(&mut add_sums)
    });
    // Drain the executable even after a failure, or its next caller would receive these sums.
    let pending = executable.wait_for_metrics();
    result?;
    pending?.into_iter().try_for_each(add_sums)?;
    Ok(total.into())
}
