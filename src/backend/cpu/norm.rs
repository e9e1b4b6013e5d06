//! Batch norm's two reductions over a channel: its statistics, and its backward pass.

use std::ops::Range;

use fearless_simd::Simd;

use super::builder::Builder;
use super::channel::{MAX_PARTS, Statistics};
use super::context::{Context, NormChannel};
use super::row::{Isa, vectorized};
use super::update::Updater;
use crate::ir::ParameterId;
use crate::lower::plan::{BufferId, NORM_MOMENTUM, UpdateMode};

/// The rows that are summed in `f32` before their sum is added in `f64`.
const CHUNK_ROWS: usize = 256;

/// One channel of a buffer, with the trained parameters that depend on its reductions.
pub(super) struct Reduction {
    /// Arena offsets.
    values: usize,
    gradient: Option<usize>,
    pixels: usize,
    /// They share one set of statistics.
    norms: Box<[NormChannel]>,
    bias: Option<(usize, UpdateMode)>,
}

pub(super) fn build_reductions(
    builder: &mut Builder,
    buffer: BufferId,
    bias: Option<ParameterId>,
) -> Vec<Reduction> {
    let shape = builder.plan[buffer].shape;
    let bias = bias.map(|id| {
        let mode = builder.plan[id].update;
        (builder.place_vector(id, Some(buffer)), mode)
    });
    let build_reduction = |channel| Reduction {
        values: builder.get_offset(buffer, channel),
        gradient: builder.get_gradient_offset(buffer, channel),
        pixels: shape.count_pixels(),
        norms: builder.list_trained_norms(buffer, channel),
        bias: bias.map(|(slot, mode)| (slot + channel, mode)),
    };
    (0..shape.channels).map(build_reduction).collect()
}

/// Splits a channel's rows into chunks, each with the block that contains it.
#[inline(always)]
fn split_rows(blocks: usize, pixels: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (0..blocks).flat_map(move |block| {
        let (start, end) = (block * pixels, (block + 1) * pixels);
        let starts = (start..end).step_by(CHUNK_ROWS);
        starts.map(move |first| (block, first..end.min(first + CHUNK_ROWS)))
    })
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// Computes the batch statistics, and updates the running ones.
    ///
    /// # Safety
    /// The channel must be readable, and its norms' batch and running statistics writable.
    #[inline(never)]
    pub unsafe fn compute_statistics(self, channel: &Reduction, context: &Context) {
        let Some(first) = channel.norms.first().filter(|_| context.is_training()) else {
            return;
        };
        let values = context.arena + channel.values;
        // Centring on one of the values avoids cancellation when the mean is far from zero.
        let pivot = unsafe { values.read_float(0) };
        let [sum, squares] = vectorized!(self, unsafe {
            let mut totals = [0.0; 2];
            for (block, rows) in split_rows(context.blocks, channel.pixels) {
                let (mut sum, mut squares) = (self.splat_row(0.0), self.splat_row(0.0));
                for row in rows {
                    let centred = self.load_row(values + row * Self::LANES) - self.splat_row(pivot);
                    (sum, squares) = (sum + centred, centred.mul_add(centred, squares));
                }
                let lane_mask = self.load_row(context.lane_mask + block * Self::LANES);
                totals[0] += f64::from((sum * lane_mask).sum_lanes());
                totals[1] += f64::from((squares * lane_mask).sum_lanes());
            }
            totals
        });
        let count = (context.image_count * channel.pixels) as f64;
        let offset = sum / count;
        let variance = (squares / count - offset * offset).abs() as f32;
        let mut statistics = Statistics::new(f64::from(pivot) + offset, variance);
        if count == 1.0 {
            // A single value always normalises to 0, so its gradient must be exactly 0.
            statistics.inverse_std = 0.0;
        }
        let destination = context.auxiliary + first.statistics;
        unsafe { destination.as_mut_slice(Statistics::FLOAT_COUNT) }
            .copy_from_slice(&statistics.to_array());
        if context.updater.is_none_or(Updater::changes_weights) {
            let unbiased = variance * count as f32 / (count as f32 - 1.0).max(1.0);
            let update_average = |slot, value: f32| {
                let average = unsafe { &mut (context.weights + slot).as_mut_slice(1)[0] };
                *average += NORM_MOMENTUM * (value - *average);
            };
            for norm in &channel.norms {
                update_average(norm.running_mean, statistics.mean);
                update_average(norm.running_variance, unbiased);
            }
        }
    }

    /// Adds the statistics' term to the channel's gradient, and updates its norms and its bias.
    ///
    /// # Safety
    /// The slots of the norms and the bias must be writable, and the channel's gradient readable.
    /// With a norm, that gradient must be writable, and the values, statistics and sums readable.
    #[inline(never)]
    pub unsafe fn backpropagate_norms(self, channel: &Reduction, context: &Context) {
        let (auxiliary, updater) = (context.auxiliary, context.get_updater());
        let count = (context.image_count * channel.pixels) as f32;
        let (mut mean, mut intercept, mut slope) = (0.0, 0.0, 0.0);
        for norm in &channel.norms {
            let values = unsafe { (auxiliary + norm.statistics).as_slice(Statistics::FLOAT_COUNT) };
            let statistics = Statistics::from_slice(values);
            let (inverse_std, mean_error) = (statistics.inverse_std, statistics.mean_error);
            let factor = unsafe { context.weights.read_float(norm.scale) } * inverse_std / count;
            let parts = unsafe { (auxiliary + norm.sums).as_slice(2 * MAX_PARTS) }.chunks(2);
            let (sum, dot) = parts.fold((0.0, 0.0), |sums, part| {
                (sums.0 + part[0], sums.1 + part[1])
            });
            let scale_gradient = (dot - sum * mean_error) * inverse_std;
            unsafe { updater.apply_gradients(norm.shift, &[sum], 1.0) };
            unsafe { updater.apply_gradients(norm.scale, &[scale_gradient], 1.0) };
            mean = statistics.mean;
            intercept += factor * (sum - scale_gradient * inverse_std * mean_error);
            slope += factor * scale_gradient * inverse_std;
        }
        let values = context.arena + channel.values;
        let gradient = context.arena + channel.gradient.expect("a trained channel has a gradient");
        let bias_gradient = vectorized!(self, unsafe {
            let (slope, intercept) = (self.splat_row(slope), self.splat_row(intercept));
            let mut total = 0.0;
            for (block, rows) in split_rows(context.blocks, channel.pixels) {
                let lane_mask = self.load_row(context.lane_mask + block * Self::LANES);
                let mut sum = self.splat_row(0.0);
                for offset in rows.map(|row| row * Self::LANES) {
                    let mut row = self.load_row(gradient + offset);
                    if !channel.norms.is_empty() {
                        let centred = self.load_row(values + offset) - self.splat_row(mean);
                        row = row - lane_mask * centred.mul_add(slope, intercept);
                        self.store_row(row, gradient + offset);
                    }
                    sum = sum + row;
                }
                total += f64::from(sum.sum_lanes());
            }
            total as f32
        });
        if let Some((slot, mode)) = channel.bias {
            unsafe { updater.submit_gradients(mode, slot, &[bias_gradient], 1.0) };
        }
    }
}
