//! What operations read and write: buffers, views of them, and parameters.

use std::ops::Range;
use std::sync::Arc;

use crate::ir::ParameterId;
use crate::network::Shape;

pub const NORM_EPSILON: f32 = 1e-5;
/// The weight of a batch's statistics in the running ones.
pub const NORM_MOMENTUM: f32 = 0.1;

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    /// The element count of its stored shape.
    pub size: usize,
    /// The elements that are not masked.
    pub value_count: usize,
    /// Their ascending flat indices, if it is masked.
    pub positions: Option<Arc<[u32]>>,
    pub update: UpdateMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UpdateMode {
    /// It has one use, whose backward operation may apply the optimizer.
    Fused,
    /// It has several uses, and an `Op::Update` applies the sum of their gradients.
    Separate,
    /// It has no gradient. A norm with a frozen scale always uses its running statistics.
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub u32);

impl BufferId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// Activations, their gradient, or a max pool's indices. Buffers whose lifetimes have no level in
/// common may share rows.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    pub shape: Shape,
    /// Its first row in the arena.
    pub start: usize,
    /// The stride between channels, in rows: at least blocks × pixels.
    pub channel_rows: usize,
    /// The buffer of the loss's gradient with respect to this one, if that is needed.
    pub gradient: Option<BufferId>,
}

impl Buffer {
    pub fn get_rows(&self) -> Range<usize> {
        self.start..self.get_channel_start(self.shape.channels)
    }

    pub fn get_channel_start(&self, channel: usize) -> usize {
        self.start + channel * self.channel_rows
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NormId(pub u32);

impl NormId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// Batch norm of some channels of a buffer. Exactly one view has it, with these same channels.
#[derive(Clone, Debug)]
pub struct Norm {
    pub buffer: BufferId,
    pub channels: Arc<[u32]>,
    /// The index of its first channel in the four parameters, which the readout's sources share.
    pub first: usize,
    pub scale: ParameterId,
    pub shift: ParameterId,
    pub running_mean: ParameterId,
    pub running_variance: ParameterId,
}

impl Norm {
    pub fn list_parameters(&self) -> [ParameterId; 4] {
        let (mean, variance) = (self.running_mean, self.running_variance);
        [self.scale, self.shift, mean, variance]
    }
}

/// Some channels of a buffer, normalised and then rectified as they are read.
///
/// In the backward pass, the reader zeroes the view's gradient `d` where ReLU gave 0. Under a norm
/// it records Σ`d` and Σ`d`·(x − mean) for `BatchNormBackward`, and multiplies `d` by scale /
/// deviation. It then adds `d` to the buffer's gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    /// Ascending.
    pub channels: Arc<[u32]>,
    pub norm: Option<NormId>,
    pub relu: bool,
}

impl View {
    pub fn is_plain(&self) -> bool {
        self.norm.is_none() && !self.relu
    }
}
