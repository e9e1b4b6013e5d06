//! How well conditioned a forward pass of the f64 reference is.
//!
//! Rounding can move a ReLU input across zero, or swap the two largest inputs of a max pool, which
//! changes the gradients by far more than any tolerance. The tests use only batches on which the
//! reference shows that it cannot, and select them before any back end runs.

use candle_core::Tensor;
use netc::network::{Pooling, Stage, Window};

use crate::reference_engine::to_f64_values;

/// The minimum distance from a discontinuity, relative to the root mean square of the values around
/// it: about 30 times the precision of f32.
pub const MIN_MARGIN: f64 = 4e-6;

/// A smaller relative distance is an exact tie, such as between the zeros that a ReLU outputs.
/// Rounding preserves it, or either choice has the same gradient.
const EXACT_TIE: f64 = 1e-12;

/// The smallest of `distances` that is not an exact tie, relative to the scale of `values`.
fn find_margin(values: &[f64], distances: impl Iterator<Item = f64>) -> f64 {
    let squares: f64 = values.iter().map(|value| value * value).sum();
    let scale = (squares / values.len() as f64).sqrt();
    let margins = distances.map(|distance| distance.abs() / scale);
    (margins.filter(|&margin| margin > EXACT_TIE)).fold(f64::INFINITY, f64::min)
}

/// `input` is `[channels, height, width, images]`.
pub fn compute_stage_margin(stage: Stage, input: &Tensor) -> f64 {
    let (_, height, width, image_count) = input.dims4().unwrap();
    let compute_channel_margin = |values: &[f64]| match stage {
        Stage::Relu => find_margin(values, values.iter().copied()),
        Stage::Pool(Pooling::Max, window) => {
            let mut gaps = Vec::new();
            for pixels in list_windows(window, height, width) {
                for image in 0..image_count {
                    let inputs = pixels
                        .iter()
                        .map(|pixel| values[pixel * image_count + image]);
                    let maximum = inputs.clone().fold(f64::MIN, f64::max);
                    gaps.extend(inputs.map(|input| maximum - input));
                }
            }
            find_margin(values, gaps.into_iter())
        }
        _ => f64::INFINITY,
    };
    let values = to_f64_values(input);
    let channels = values.chunks(height * width * image_count);
    channels
        .map(compute_channel_margin)
        .fold(f64::INFINITY, f64::min)
}

/// The channels that a batch norm divides by `sqrt(epsilon)`, because they have almost no variance.
/// Each multiplies the rounding error of its gradient by about 300.
pub fn count_constant_channels(stage: Stage, input: &Tensor) -> usize {
    if stage != Stage::BatchNorm {
        return 0;
    }
    let values = to_f64_values(input);
    let channels = values.chunks(values.len() / input.dim(0).unwrap());
    let is_constant = |channel: &&[f64]| {
        channel
            .iter()
            .all(|value| (value - channel[0]).abs() < 1e-3)
    };
    channels.filter(is_constant).count()
}

/// The pixel indices under each position of a pool's window. `None` is a global pool.
fn list_windows(window: Option<Window>, height: usize, width: usize) -> Vec<Vec<usize>> {
    let Some(window) = window else {
        return vec![(0..height * width).collect()];
    };
    let [lines, columns] = [height, width].map(|side| {
        let outputs = 0..window.compute_output_size(side).unwrap();
        Vec::from_iter(outputs.map(|output| {
            let start = output * window.stride;
            let end = start + window.kernel - window.padding;
            start.saturating_sub(window.padding)..end.min(side)
        }))
    });
    let mut windows = Vec::new();
    for ys in &lines {
        for xs in &columns {
            let pixels = ys
                .clone()
                .flat_map(|y| xs.clone().map(move |x| y * width + x));
            windows.push(pixels.collect());
        }
    }
    windows
}

/// The distance from a change in any label's rank. `logits` is `[image][class]`.
pub fn compute_rank_margin(logits: &[f64], labels: &[u32]) -> f64 {
    let rows = logits.chunks(logits.len() / labels.len()).zip(labels);
    let gaps =
        rows.flat_map(|(row, &label)| row.iter().map(move |logit| logit - row[label as usize]));
    find_margin(logits, gaps)
}

#[test]
fn measures_conditioning_of_stages() {
    let values = [3.0, 0.0, -4.0, 2.5, 3.0, -0.25];
    let input = Tensor::from_slice(&values, (1, 2, 3, 1), &candle_core::Device::Cpu).unwrap();
    let scale = (values.map(|value: f64| value * value).iter().sum::<f64>() / 6.0).sqrt();
    let window = Window {
        kernel: 2,
        stride: 2,
        padding: 1,
    };
    for (stage, distance) in [
        (Stage::Relu, 0.25),
        (Stage::Pool(Pooling::Max, None), 0.5),
        (Stage::Pool(Pooling::Max, Some(window)), 3.25),
        (Stage::BatchNorm, f64::INFINITY),
    ] {
        assert_eq!(
            compute_stage_margin(stage, &input),
            distance / scale,
            "{stage:?}"
        );
    }
    let channels = input
        .reshape((3, 1, 1, 2))
        .unwrap()
        .clamp(0.0, 0.5)
        .unwrap();
    assert_eq!(count_constant_channels(Stage::BatchNorm, &channels), 0);
    let channels = channels.clamp(0.5, 1.0).unwrap();
    assert_eq!(count_constant_channels(Stage::BatchNorm, &channels), 3);
    assert_eq!(compute_rank_margin(&values, &[1, 0]), 0.5 / scale);
}
