//! The optimizers, over a range of slots.

use super::memory::FloatPtr;
use crate::backend::optimizer::OptimizerCoefficients::{self, Accumulate, Adam, Sgd};
use crate::lower::plan::UpdateMode;

/// Pointers to distinct stores, except that an unused moment may be any of them.
pub(super) struct Updater {
    pub weights: FloatPtr,
    /// Under `Accumulate`, the first is the gradient store.
    pub moments: [FloatPtr; 2],
    /// The gradient of each use of a shared parameter.
    pub use_gradients: FloatPtr,
    pub coefficients: OptimizerCoefficients,
}

impl Updater {
    pub fn changes_weights(&self) -> bool {
        !matches!(self.coefficients, Accumulate)
    }

    /// The moments that an update reads.
    pub fn get_moments(&self) -> &[FloatPtr] {
        &self.moments[..1 + usize::from(matches!(self.coefficients, Adam { .. }))]
    }

    /// Consumes one use's gradient, `scale × gradients`, for the slots from `slot` on.
    ///
    /// # Safety
    /// Those slots must be writable in every store, and not overlap `gradients`.
    #[inline(always)]
    pub unsafe fn submit_gradients(
        &self,
        mode: UpdateMode,
        slot: usize,
        gradients: &[f32],
        scale: f32,
    ) {
        match mode {
            UpdateMode::Frozen => {}
            UpdateMode::Fused => unsafe { self.apply_gradients(slot, gradients, scale) },
            UpdateMode::Separate => {
                let terms = unsafe { (self.use_gradients + slot).as_mut_slice(gradients.len()) };
                for (term, gradient) in terms.iter_mut().zip(gradients) {
                    *term = scale * gradient;
                }
            }
        }
    }

    /// Updates the slots from `slot` on with `scale × gradients`.
    ///
    /// # Safety
    /// Those slots must be writable in the weights and the moments, and not overlap `gradients`.
    #[inline(always)]
    pub unsafe fn apply_gradients(&self, slot: usize, gradients: &[f32], scale: f32) {
        // SAFETY: each store that is used is borrowed once.
        let borrow = |store: FloatPtr| unsafe { (store + slot).as_mut_slice(gradients.len()) };
        let values = borrow(self.weights).iter_mut().zip(borrow(self.moments[0]));
        let values = values.zip(gradients);
        match self.coefficients {
            Accumulate => {
                for ((_, sum), gradient) in values {
                    *sum += scale * gradient;
                }
            }
            Sgd {
                learning_rate,
                weight_decay,
                momentum,
            } => {
                for ((weight, velocity), gradient) in values {
                    let undecayed = momentum * *velocity + scale * gradient;
                    *velocity = flush_subnormal(undecayed + weight_decay * *weight);
                    *weight = flush_subnormal(*weight - learning_rate * *velocity);
                }
            }
            Adam {
                learning_rate,
                weight_decay,
                weight_scale,
                one_minus_betas: gains,
                second_correction,
                epsilon,
            } => {
                for (((weight, first), gradient), second) in values.zip(borrow(self.moments[1])) {
                    let gradient = scale * gradient + weight_decay * *weight;
                    *first = flush_subnormal(*first + gains[0] * (gradient - *first));
                    *second = flush_subnormal(*second + gains[1] * (gradient * gradient - *second));
                    let denominator = second.sqrt() * second_correction + epsilon;
                    let change = learning_rate * *first / denominator;
                    *weight = flush_subnormal(weight_scale * *weight - change);
                }
            }
        }
    }
}

/// An inactive unit's values decay to subnormal numbers, which many processors multiply slowly.
#[inline(always)]
fn flush_subnormal(value: f32) -> f32 {
    let is_subnormal = value.abs() < f32::MIN_POSITIVE;
    if is_subnormal { 0.0 } else { value }
}
