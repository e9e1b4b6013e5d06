//! The fused operations that back ends implement.

use std::sync::Arc;

use super::axis::ConvAxis;
use super::storage::{BufferId, NormId, View};
use crate::elementwise::Elementwise;
use crate::ir::ParameterId;
use crate::network::Pooling;

#[derive(Clone, Debug)]
pub enum Op {
    /// Fills the input buffer with normalised pixels. The caller writes float inputs itself.
    LoadInput,
    ConvForward(Arc<Convolution>),
    /// Scores the logits, and in training writes the mean cross-entropy's gradient. It also stands
    /// for the caller writing the gradients of the seeds.
    Loss,
    /// Computes the gradients of the inputs that have one, and of the kernels unless frozen.
    ConvBackward(Arc<Convolution>, OverwriteFlags),
    /// Steps in order, with one channel count. Channel `c` of a step needs only channel `c` of
    /// the earlier ones, so a channel can pass through them all while it is in cache.
    Channelwise(Vec<ChannelOp>),
    /// Applies the optimizer to a parameter with several uses.
    Update(ParameterId),
}

/// A part of an operation that propagates the gradients of `outputs` to those of `views`.
pub struct BackwardStep<'a> {
    pub outputs: Vec<BufferId>,
    pub views: Vec<&'a View>,
    pub flags: &'a OverwriteFlags,
}

impl Op {
    pub fn list_backward_steps(&self) -> Vec<BackwardStep<'_>> {
        match self {
            Self::ConvBackward(conv, flags) => vec![BackwardStep {
                outputs: conv.iter_output_buffers().collect(),
                views: conv.iter_views().collect(),
                flags,
            }],
            Self::Channelwise(chain) => {
                Vec::from_iter(chain.iter().filter_map(|step| match step {
                    ChannelOp::MapBackward(map, flags) => Some(BackwardStep {
                        outputs: vec![map.output],
                        views: map.inputs.iter().collect(),
                        flags,
                    }),
                    _ => None,
                }))
            }
            _ => Vec::new(),
        }
    }
}

/// For each input view that has a gradient, and each of its channels: whether this operation is
/// the first to write that gradient, and so overwrites it.
pub type OverwriteFlags = Vec<Option<Vec<bool>>>;

/// `output = (bias, or the output so far) + scale × Σ convolution(input)`, for each output. All
/// its kernels have one update mode.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Of distinct buffers. Plain, if `is_sparse`.
    pub inputs: Vec<ConvInput>,
    /// Sibling layers with the same inputs. A sparse convolution has one.
    pub outputs: Vec<ConvOutput>,
    pub scale: f32,
    /// Whether only the masks' positions are multiplied. A dense one may have masked kernels too.
    pub is_sparse: bool,
    /// Whether it adds to what another convolution wrote.
    pub accumulates: bool,
}

impl Convolution {
    pub fn iter_views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().map(|input| &input.view)
    }

    pub fn iter_output_buffers(&self) -> impl Iterator<Item = BufferId> {
        self.outputs.iter().map(|output| output.buffer)
    }

    pub fn iter_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.outputs.iter().flat_map(|output| &output.kernels)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvInput {
    pub view: View,
    /// The y axis, then the x axis. There may be no taps. A dense stage's cover the whole map.
    pub axes: [ConvAxis; 2],
}

#[derive(Clone, Debug)]
pub struct ConvOutput {
    pub buffer: BufferId,
    /// One for each input.
    pub kernels: Vec<Kernel>,
    /// `BatchNormBackward` computes its gradient.
    pub bias: Option<ParameterId>,
}

/// An input's slice of a parameter `[outputs][channels][rows][columns]`. Only the readout's
/// sources divide a parameter between them, and that is never masked.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub parameter: ParameterId,
    /// The input's first channel in the parameter.
    pub first: usize,
    /// The parameter's channel count.
    pub channels: usize,
}

#[derive(Clone, Debug)]
pub enum ChannelOp {
    /// Computes each channel's mean and variance over the batch, for all norms of the buffer, and
    /// updates their running statistics. Evaluation skips it.
    BatchNormStats(BufferId),
    Map(Arc<Map>),
    MapBackward(Arc<Map>, OverwriteFlags),
    BatchNormBackward(BatchNormBackward),
}

/// Applies `kind` to the inputs' channels, and writes them side by side into a buffer.
#[derive(Clone, Debug)]
pub struct Map {
    /// Of distinct buffers, with one height and width.
    pub inputs: Vec<View>,
    pub output: BufferId,
    pub kind: MapKind,
}

#[derive(Clone, Debug)]
pub enum MapKind {
    Copy,
    /// Multiplies by the run-time factor with this index.
    Gate(usize),
    /// The inputs are plain.
    Elementwise(Elementwise),
    /// `stage` names the random stream, which is indexed by the output's `[channel][y][x]`.
    /// Evaluation treats it as a copy.
    Dropout {
        probability: f32,
        stage: String,
    },
    /// An average counts the padding. In training, a maximum stores in `argmax_indices` the `u32`
    /// index `row × columns + column` of its first largest tap.
    Pool {
        pooling: Pooling,
        axes: [ConvAxis; 2],
        argmax_indices: Option<BufferId>,
    },
}

/// Completes a buffer's gradient, once all its readers have added to it.
///
/// Each norm's sums give the gradients of its shift (Σ`d`) and scale (Σ`d`·x̂). All norms together
/// then subtract Σ scale / deviation × (shift's gradient + x̂ × scale's gradient) / n from the
/// buffer's gradient, whose sum after that is the bias's gradient. It lists nothing frozen.
#[derive(Clone, Debug)]
pub struct BatchNormBackward {
    pub buffer: BufferId,
    pub norms: Vec<NormId>,
    pub bias: Option<ParameterId>,
}
