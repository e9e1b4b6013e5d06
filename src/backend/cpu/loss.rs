//! Cross-entropy, its gradient and the rank of each label. A task scores one block.

use super::builder::Builder;
use super::context::Context;
use crate::backend::step::MetricSums;

/// Smaller probabilities would only seed the backward pass with slow subnormal numbers.
const MIN_PROBABILITY: f32 = 1e-20;

#[derive(Clone, Copy)]
pub(super) struct Loss {
    classes: usize,
    /// Arena offsets, and the floats per class.
    logits: usize,
    gradient: Option<usize>,
    class_stride: usize,
    /// The auxiliary offset of each image's loss and rank.
    metrics: usize,
}

impl Loss {
    pub fn new(builder: &mut Builder) -> Self {
        let id = builder.plan.logits;
        let buffer = &builder.plan[id];
        Self {
            classes: buffer.shape.channels,
            logits: builder.get_offset(id, 0),
            gradient: builder.get_gradient_offset(id, 0),
            class_stride: buffer.channel_rows * builder.lanes,
            metrics: builder.allocate_auxiliary(2 * builder.blocks * builder.lanes),
        }
    }

    pub fn sum_metrics(&self, auxiliary: &[f32], image_count: usize) -> MetricSums {
        let mut sums = MetricSums::default();
        for &[loss, rank] in auxiliary[self.metrics..][..2 * image_count].as_chunks().0 {
            sums += MetricSums {
                loss: loss.into(),
                top1: usize::from(rank < 1.0),
                top5: usize::from(rank < 5.0),
                image_count: 1,
            };
        }
        sums
    }

    /// # Safety
    /// The [task contract](super::context).
    pub unsafe fn run_task(&self, block: usize, context: &Context) {
        for image in block * context.lanes..(block + 1) * context.lanes {
            let locate = |start: usize, class: usize| {
                assert!(class < self.classes);
                context.arena + (start + class * self.class_stride + image)
            };
            // SAFETY: the plan makes the logits readable.
            let read_logit = |class| unsafe { locate(self.logits, class).read_float(0) };
            let write_gradient = |gradient_of: &dyn Fn(usize) -> f32| {
                if let Some(start) = self.gradient.filter(|_| context.is_training()) {
                    for class in 0..self.classes {
                        // SAFETY: tasks partition the images.
                        unsafe { locate(start, class).write_float(0, gradient_of(class)) };
                    }
                }
            };
            let Some(&label) = context.arguments.labels.get(image) else {
                write_gradient(&|_| 0.0);
                continue;
            };
            let (label, logits) = (label as usize, (0..self.classes).map(read_logit));
            let max_logit = logits.clone().fold(f32::NEG_INFINITY, f32::max);
            let exponentials = logits.clone().map(|logit| (logit - max_logit).exp());
            let log_sum = exponentials.map(f64::from).sum::<f64>().ln() as f32;
            let label_logit = read_logit(label);
            let loss = log_sum + (max_logit - label_logit);
            // The lower class wins a tie, so that equal logits are not all counted as correct.
            let ranks_higher =
                |&(class, logit): &(usize, f32)| (logit, label) > (label_logit, class);
            let rank = logits.enumerate().filter(ranks_higher).count() as f32;
            // SAFETY: tasks partition the images.
            let metrics = unsafe { (context.auxiliary + self.metrics + 2 * image).as_mut_slice(2) };
            metrics.copy_from_slice(&[loss, if loss.is_nan() { f32::INFINITY } else { rank }]);
            write_gradient(&|class| {
                let probability = match (read_logit(class) - max_logit - log_sum).exp() {
                    ..MIN_PROBABILITY => 0.0,
                    probability => probability,
                };
                (probability - f32::from(class == label)) / context.image_count as f32
            });
        }
    }
}
