//! The tensors that a graph's nodes read and that a checkpoint stores.

use std::ops::Range;

use crate::network::{ConnectionId, LayerId, Mask, scale_count};

/// A parameter's index in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParameterId(pub u32);

impl ParameterId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParameterSpec {
    /// The key in checkpoints, and the name of its random streams.
    pub name: String,
    /// `[outputs, inputs, rows, columns]` for a convolution. A dense stage has `[units, inputs]`,
    /// with the inputs flattened channel first.
    pub shape: Vec<usize>,
    pub role: ParameterRole,
    pub owner: Owner,
}

/// The part of the network that declares a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// Its bias and stages, and those of its inbound connections.
    Layer(LayerId),
    ReadoutStage,
    Classifier,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParameterRole {
    Kernel(KernelSpec),
    Bias { fan_in: usize },
    Scale,
    Shift,
    RunningMean,
    RunningVariance,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KernelSpec {
    /// `None` in the readout.
    pub connection: Option<ConnectionId>,
    pub fan_in: usize,
    /// The weight count, including taps that only read padding.
    pub declared_size: usize,
    /// The rows and the columns of the declared kernel that are stored.
    pub taps: [Range<usize>; 2],
    /// The fraction of `declared_size` that is trainable.
    pub sigma: f64,
    /// How the trainable weights are chosen, if `sigma` excludes any.
    pub mask: Mask,
}

impl KernelSpec {
    pub fn count_nonzero(&self) -> usize {
        scale_count(self.declared_size, self.sigma)
    }
}

impl ParameterSpec {
    /// The element count of `shape`.
    pub fn get_size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn as_kernel(&self) -> Option<&KernelSpec> {
        match &self.role {
            ParameterRole::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// The kernel, if some of its weights are fixed at zero.
    pub fn as_masked_kernel(&self) -> Option<&KernelSpec> {
        (self.as_kernel()).filter(|kernel| kernel.count_nonzero() < kernel.declared_size)
    }

    pub fn is_statistic(&self) -> bool {
        use ParameterRole::*;
        matches!(self.role, RunningMean | RunningVariance)
    }

    /// The trainable values, counted as the papers do: with taps that only read padding.
    pub fn count_parameters(&self) -> usize {
        match self.as_kernel() {
            Some(kernel) => kernel.count_nonzero(),
            None if self.is_statistic() => 0,
            None => self.get_size(),
        }
    }
}
