//! One channel of a view: its batch norm and ReLU, forward and backward.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::context::Context;
use super::memory::FloatPtr;
use super::row::{Isa, Row};
use crate::lower::plan::NORM_EPSILON;

/// The maximum count of partial sums in a reduction over the batch. The partition depends only on
/// the plan, so results do not depend on the thread count.
pub(super) const MAX_PARTS: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Channel {
    /// Arena offsets, in floats.
    pub values: usize,
    pub gradient: Option<usize>,
    /// Whether the gradient is overwritten, not accumulated.
    pub overwrites: bool,
    pub relu: bool,
    /// An index into [`Context::norms`].
    pub norm: Option<u32>,
}

impl Channel {
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.norm.is_none() && !self.relu
    }
}

#[derive(Clone, Copy)]
pub(super) struct Statistics {
    pub mean: f32,
    /// The rounding error of `mean`, which matters in a nearly constant channel.
    pub mean_error: f32,
    pub variance: f32,
    pub inverse_std: f32,
}

impl Statistics {
    pub const FLOAT_COUNT: usize = 4;

    #[inline(always)]
    pub fn new(mean: f64, variance: f32) -> Self {
        Self {
            mean: mean as f32,
            mean_error: (mean - f64::from(mean as f32)) as f32,
            variance,
            inverse_std: (variance + NORM_EPSILON).sqrt().recip(),
        }
    }

    #[inline(always)]
    pub fn from_slice(values: &[f32]) -> Self {
        Self {
            mean: values[0],
            mean_error: values[1],
            variance: values[2],
            inverse_std: values[3],
        }
    }

    pub fn to_array(self) -> [f32; Self::FLOAT_COUNT] {
        [self.mean, self.mean_error, self.variance, self.inverse_std]
    }
}

/// `max(lower_bound, (x − mean) × gain + shift)`, which expresses every view.
#[derive(Clone, Copy)]
pub(super) struct Activation {
    mean: f32,
    gain: f32,
    shift: f32,
    lower_bound: f32,
}

impl Activation {
    /// # Safety
    /// The parameters and batch statistics of the channel's norm must be readable.
    #[inline(always)]
    pub unsafe fn from_channel(channel: &Channel, context: &Context) -> Self {
        let mut activation = Self {
            mean: 0.0,
            gain: 1.0,
            shift: 0.0,
            lower_bound: if channel.relu { 0.0 } else { f32::NEG_INFINITY },
        };
        if let Some(index) = channel.norm {
            let norm = &context.norms[index as usize];
            let read_slot = |slot| unsafe { context.weights.read_float(slot) };
            let statistics = if context.is_training() && !norm.is_frozen {
                let source = context.auxiliary + norm.statistics;
                Statistics::from_slice(unsafe { source.as_slice(Statistics::FLOAT_COUNT) })
            } else {
                let mean = read_slot(norm.running_mean);
                Statistics::new(mean.into(), read_slot(norm.running_variance))
            };
            activation.mean = statistics.mean;
            activation.gain = read_slot(norm.scale) * statistics.inverse_std;
            activation.shift = read_slot(norm.shift) - activation.gain * statistics.mean_error;
        }
        activation
    }
}

/// The destination of the gradient with respect to a view's channel.
#[derive(Clone, Copy)]
pub(super) struct GradientTarget {
    values: FloatPtr,
    gradient: FloatPtr,
    activation: Activation,
    is_plain: bool,
    overwrites: bool,
}

impl GradientTarget {
    /// Returns `None` if the channel has no gradient. Only the first write to a row, which
    /// `is_first` marks, may overwrite it.
    ///
    /// # Safety
    /// As for [`Activation::from_channel`].
    #[inline(always)]
    pub unsafe fn new(channel: &Channel, context: &Context, is_first: bool) -> Option<Self> {
        Some(Self {
            values: context.arena + channel.values,
            gradient: context.arena + channel.gradient?,
            activation: unsafe { Activation::from_channel(channel, context) },
            is_plain: channel.is_plain(),
            overwrites: channel.overwrites && is_first,
        })
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    #[inline(always)]
    pub fn apply_activation(self, activation: Activation, x: Row<S, V>) -> Row<S, V> {
        let centred = x - self.splat_row(activation.mean);
        (self.splat_row(activation.lower_bound)).select_max(self.normalise_row(activation, centred))
    }

    /// Backpropagates `scale × gradient` through the view to the row at `offset`, and adds its
    /// terms to the norm's `sums`.
    ///
    /// # Safety
    /// At `offset`, the gradient row must be writable, and a non-plain view's value row readable.
    #[inline(always)]
    pub unsafe fn accumulate_gradient(
        self,
        target: &GradientTarget,
        offset: usize,
        (mut gradient, mut scale): (Row<S, V>, f32),
        sums: &mut [S::f32s; 2],
    ) {
        let activation = target.activation;
        if !target.is_plain {
            let values = unsafe { self.load_row(target.values + offset) };
            let centred = values - self.splat_row(activation.mean);
            let normalised = self.normalise_row(activation, centred);
            let lower_bound = self.splat_row(activation.lower_bound);
            gradient = normalised.select_if_greater(lower_bound, gradient, self.splat_row(0.0));
            sums[0] += gradient.sum_vectors();
            sums[1] = gradient.accumulate_dot(centred, sums[1]);
            scale *= activation.gain;
        }
        if target.overwrites {
            unsafe { self.store_row(gradient * self.splat_row(scale), target.gradient + offset) };
        } else {
            unsafe { self.accumulate_row(gradient, scale, target.gradient + offset) };
        }
    }

    /// Stores one part's `sums` for the backward pass of the channel's norm.
    ///
    /// # Safety
    /// No concurrent task may have the same `channel` and `part`, which is below [`MAX_PARTS`].
    #[inline(always)]
    pub unsafe fn store_norm_sums(
        self,
        channel: &Channel,
        (sums, scale): ([S::f32s; 2], f32),
        part: usize,
        context: &Context,
    ) {
        if let Some(norm) = channel.norm {
            let destination = context.auxiliary + context.norms[norm as usize].sums + 2 * part;
            let totals = [scale * sums[0].reduce_sum(), scale * sums[1].reduce_sum()];
            unsafe { destination.as_mut_slice(2) }.copy_from_slice(&totals);
        }
    }

    #[inline(always)]
    fn normalise_row(self, activation: Activation, centred: Row<S, V>) -> Row<S, V> {
        let gain = self.splat_row(activation.gain);
        centred.mul_add(gain, self.splat_row(activation.shift))
    }
}
