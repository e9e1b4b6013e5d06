//! The arguments and results of a step.

use serde::{Deserialize, Serialize};

use super::sample::SampleDescriptor;
use super::window::ImageWindow;
use crate::network::Optimizer;

/// Labelled images: at least one, and at most the compiled batch size.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// `[image][channel][y][x]`, after augmentation.
    pub pixels: &'a [u8],
    pub labels: &'a [u32],
}

/// Unlabelled images, `[image][channel][y][x]`, of the plan's input type.
#[derive(Clone, Copy, Debug)]
pub enum Images<'a> {
    /// The executable normalises these.
    Bytes(&'a [u8]),
    /// These are already normalised.
    Floats(&'a [f32]),
}

#[derive(Clone, Copy, Debug)]
pub enum BatchSource<'a> {
    Pixels(Batch<'a>),
    /// Images of the data set that was uploaded to the device.
    DeviceCache(&'a [SampleDescriptor]),
    /// Images that the device resizes, and one sample of the results per window.
    Windows(&'a [ImageWindow], &'a [SampleDescriptor]),
}

/// The statistics of each input channel, with pixels scaled to `0..=1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// With `index`, it seeds dropout.
    pub seed: u64,
    /// The count of earlier steps.
    pub index: u64,
    pub update: Update,
}

impl Step {
    pub(crate) fn new(seed: u64, index: u64, update: Update) -> Self {
        Self {
            seed,
            index,
            update,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Update {
    /// The learning rate is the scheduled one for this step.
    Optimize(Optimizer),
    /// Adds the gradients to [`TensorStore::Gradients`], and changes nothing else.
    Accumulate,
}

/// Sums over `image_count` images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricSums {
    pub loss: f64,
    pub top1: usize,
    pub top5: usize,
    #[serde(rename = "images")]
    pub image_count: usize,
}

impl std::ops::AddAssign for MetricSums {
    fn add_assign(&mut self, other: Self) {
        self.loss += other.loss;
        self.top1 += other.top1;
        self.top5 += other.top5;
        self.image_count += other.image_count;
    }
}

/// An array with one value per parameter value. Every store starts at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorStore {
    /// The only store that is non-zero for running statistics.
    Weights,
    Moment(usize),
    /// Allocated on first use.
    Gradients,
}
