//! The progress events of a training run.

use std::ops::ControlFlow;

use super::error::{Result, TrainError};
use super::{Evaluation, Metrics, Settings};
use crate::data::DownloadProgress;

/// Receives each event. `Break` ends training with [`TrainError::Stopped`], after any download has
/// completed and, from `Started` on, after the run is saved. It is ignored at the last `Epoch`.
pub type Observer<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Downloading(DownloadProgress<'a>),
    /// A message for the user.
    Note(&'a str),
    /// SNIP is selecting the masks.
    Scoring {
        completed: usize,
        batch_count: usize,
    },
    Started(Start<'a>),
    Step(Progress),
    Validating {
        completed: usize,
        image_count: usize,
    },
    Epoch(&'a Metrics),
}

impl Event<'_> {
    /// Sends the event, and converts a `Break` to an error.
    pub(super) fn send_to(self, observe: Observer) -> Result {
        observe(self).continue_value().ok_or(TrainError::Stopped)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Start<'a> {
    pub settings: &'a Settings,
    /// Includes the frozen parameters.
    pub parameter_count: usize,
    pub frozen_parameter_count: usize,
    pub class_count: usize,
    pub training_image_count: usize,
    pub validation_image_count: usize,
    pub steps_per_epoch: usize,
    /// Above 0 in a resumed run.
    pub completed_step_count: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Counted from 1.
    pub epoch: usize,
    /// Counted over the whole run.
    pub completed_step_count: usize,
    /// The mean over this epoch's completed batches.
    pub training: Evaluation,
    pub images_per_second: f64,
}
