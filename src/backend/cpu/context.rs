//! The memory and the step's arguments, as a task sees them.
//!
//! # The task contract
//!
//! A task is an `unsafe fn`, and its caller must guarantee that:
//!
//! 1. the [`Context`] points to buffers that were allocated for the task's program;
//! 2. the only concurrent tasks are *other* tasks of the same level of that program;
//! 3. [`Context::scratch`] belongs to the calling thread.
//!
//! `validate_plan` proves that an operation stays inside its buffers, and that two operations of a
//! level share storage only if both only read it. The inputs of a task's operation are therefore
//! readable, and only tasks of the same job can access its outputs. Each task's `SAFETY` comment
//! gives the partition that separates it from those.

use super::memory::FloatPtr;
use super::update::Updater;

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub lanes: usize,
    pub blocks: usize,
    /// The plan's buffers.
    pub arena: FloatPtr,
    /// Results for later tasks: batch statistics, partial sums and metrics.
    pub auxiliary: FloatPtr,
    pub weights: FloatPtr,
    /// One row per block: 1 for an image, and 0 for a padding lane.
    pub lane_mask: FloatPtr,
    pub scratch: FloatPtr,
    pub norms: &'a [NormChannel],
    pub gates: &'a [f32],
    pub image_count: usize,
    /// `None` unless the backward pass is part of this call.
    pub updater: Option<&'a Updater>,
    pub arguments: &'a Arguments<'a>,
}

/// The caller's part of a [`Context`].
#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub pixels: &'a [u8],
    pub labels: &'a [u32],
    /// The seed and the step index, or `None` in evaluation.
    pub training: Option<(u64, u64)>,
    /// Rounds the packed operands of dense convolutions, to emulate a GPU's precision.
    pub round_operand: Option<fn(f32) -> f32>,
    /// Whether each of the plan's operations runs. All do by default.
    pub selected: Option<&'a [bool]>,
}

/// One channel of one batch norm.
#[derive(Clone, Copy)]
pub(super) struct NormChannel {
    /// Auxiliary offsets of the batch statistics, and of each part's Σd and Σd·(x − mean).
    pub statistics: usize,
    pub sums: usize,
    /// Weight slots.
    pub scale: usize,
    pub shift: usize,
    pub running_mean: usize,
    pub running_variance: usize,
    pub is_frozen: bool,
}

impl Context<'_> {
    #[inline(always)]
    pub fn is_training(&self) -> bool {
        self.arguments.training.is_some()
    }

    /// Padding lanes repeat image 0.
    #[inline(always)]
    pub fn get_image_index(&self, block: usize, lane: usize) -> usize {
        let image = block * self.lanes + lane;
        if image < self.image_count { image } else { 0 }
    }

    #[inline(always)]
    pub fn get_updater(&self) -> &Updater {
        self.updater.expect("a backward task has an updater")
    }
}
