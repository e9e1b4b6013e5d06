//! Computes the channel statistics that normalise a model's input.

use rayon::prelude::*;

use super::Images;
use super::error::Result;
use crate::backend::Normalisation;

/// Larger splits are subsampled evenly. CIFAR is below this size.
const MAX_SAMPLED_BYTES: usize = 1 << 28;
/// The limit for images that are not in memory.
const MAX_SAMPLED_FILE_COUNT: usize = 2048;
/// A channel whose deviation is below this fraction of the largest is only centred.
const NEARLY_CONSTANT_RATIO: f64 = 1.0 / 16.0;
/// In 8-bit levels. It keeps every normalised value within ±16.
const MIN_DEVIATION: f64 = 16.0;

impl Images {
    /// Each channel's mean and standard deviation, with no augmentation.
    pub fn normalisation(&self) -> Result<Normalisation> {
        let (shape, image_count) = (self.get_shape(), self.len());
        let mut sample_count = image_count.min((MAX_SAMPLED_BYTES / shape.units()).max(1));
        if !self.is_in_memory() {
            sample_count = sample_count.min(MAX_SAMPLED_FILE_COUNT);
        }
        let sum_image = |sample| -> Result<Vec<_>> {
            let image = self.read_input(sample * image_count / sample_count)?;
            let planes = image.chunks_exact(shape.count_pixels());
            Ok(planes.map(compute_power_sums).collect())
        };
        // Integer sums do not depend on the order of the reduction.
        let create_zero_sums = || vec![[0_u64; 2]; shape.channels];
        let image_sums = (0..sample_count).into_par_iter().map(sum_image);
        let sums = image_sums.try_reduce(create_zero_sums, |left, right| {
            let pairs = left.iter().zip(&right);
            Ok(pairs.map(|(a, b)| [a[0] + b[0], a[1] + b[1]]).collect())
        })?;
        let value_count = (sample_count * shape.count_pixels()) as f64;
        let statistics = sums.iter().map(|sums| {
            let [mean, mean_square] = sums.map(|sum| sum as f64 / value_count);
            (mean, (mean_square - mean * mean).max(0.0).sqrt())
        });
        let (means, deviations): (Vec<_>, Vec<_>) = statistics.unzip();
        let max_deviation = deviations.iter().copied().fold(0.0, f64::max);
        let constant_threshold = (NEARLY_CONSTANT_RATIO * max_deviation).max(1e-3);
        // Dividing by a tiny deviation would turn the values of other images into huge inputs.
        let bound_deviation = |deviation: f64| match deviation < constant_threshold {
            true => 255.0,
            false => deviation.max(MIN_DEVIATION),
        };
        let scale_level = |level: f64| (level / 255.0) as f32;
        Ok(Normalisation {
            mean: means.into_iter().map(scale_level).collect(),
            deviation: (deviations.into_iter().map(bound_deviation).map(scale_level)).collect(),
        })
    }
}

fn compute_power_sums(plane: &[u8]) -> [u64; 2] {
    // Chunks of this length cannot overflow 32 bits, which vectorise better than 64.
    plane.chunks(1 << 16).fold([0, 0], |[sum, squares], chunk| {
        let values = chunk.iter().map(|&value| u32::from(value));
        let chunk_squares = u64::from(values.clone().map(|value| value * value).sum::<u32>());
        let chunk_sum = u64::from(values.sum::<u32>());
        [sum + chunk_sum, squares + chunk_squares]
    })
}
