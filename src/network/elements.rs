//! Layers, connections, stages and the readout, with every default explicit.

use std::ops::{Index, IndexMut};

use super::gaussian::Gaussian;
use super::geometry::{Shape, Window};
use crate::elementwise::Elementwise;

/// Defines an id type that indexes vectors and slices.
macro_rules! define_id {
    ($name:ident, $doc:literal, $($collection:ty),*) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn to_index(self) -> usize {
                self.0 as usize
            }
        }

        $(impl<T> Index<$name> for $collection {
            type Output = T;
            fn index(&self, id: $name) -> &T {
                &self[id.to_index()]
            }
        }

        impl<T> IndexMut<$name> for $collection {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.to_index()]
            }
        })*
    };
}

define_id!(LayerId, "The index of a layer or the input.", [T], Vec<T>);
define_id!(ConnectionId, "The index of a connection.", [T], Vec<T>);

/// Computes `after(combine over inbound connections of conv(before(source)) + bias)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The unique full path, such as `V2.thin.L4` or `c1[3]`.
    pub name: String,
    /// The full path of the innermost enclosing `area`.
    pub area: Option<String>,
    pub channels: usize,
    pub combine: Combine,
    pub bias: bool,
    pub after: Vec<Stage>,
    /// The DenseNet block that contains the layer or, for a transition, precedes it.
    pub block: Option<usize>,
    pub role: Option<LayerRole>,
}

/// An annotation for rewrite passes. It does not affect the computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LayerRole {
    /// The layer before the first block.
    Stem,
    /// The 1×1 layer of a bottleneck module, whose only reader is the module's output layer.
    Squeeze,
    Transition,
}

impl LayerRole {
    pub(crate) const NAMES: [(&str, Self); 3] = [
        ("stem", Self::Stem),
        ("squeeze", Self::Squeeze),
        ("transition", Self::Transition),
    ];
}

impl Layer {
    /// Creates a layer outside any area, with the language's defaults.
    pub fn new(name: impl Into<String>, channels: usize) -> Self {
        Self {
            name: name.into(),
            area: None,
            channels,
            combine: Combine::Mean,
            bias: false,
            block: None,
            role: None,
            after: vec![Stage::BatchNorm, Stage::Relu],
        }
    }

    /// Returns the default for `bias`, which is false if batch norm would cancel it.
    pub(crate) fn needs_bias(&self) -> bool {
        self.after.first() != Some(&Stage::BatchNorm)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Mean,
    Sum,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub source: LayerId,
    pub target: LayerId,
    /// The connection's own `before`, or else that of its target.
    pub before: Vec<Stage>,
    pub window: Window,
    /// The fraction of source channels that are read, in (0, 1].
    pub c: f64,
    /// The fraction of non-zero weights, in (0, 1].
    pub sigma: f64,
    pub mask: Mask,
    pub flne: Option<f64>,
}

impl Connection {
    /// Creates a dense 1×1 connection, which is the language's default.
    pub fn new(source: LayerId, target: LayerId) -> Self {
        Self {
            source,
            target,
            before: Vec::new(),
            window: Window::with_same_padding(1, 1),
            c: 1.0,
            sigma: 1.0,
            mask: Mask::Snip,
            flne: None,
        }
    }
}

/// How a sparse connection's non-zero weights are selected.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Mask {
    #[display("snip")]
    Snip,
    #[display("random")]
    Random,
    /// Random, with a density that decreases with distance from the kernel's centre.
    #[display("gaussian(width: {})", _0.width)]
    Gaussian(Gaussian),
}

/// An operation on each channel independently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    BatchNorm,
    Relu,
    Elementwise(Elementwise),
    /// The probability of dropping a unit, in [0, 1).
    Dropout(f64),
    /// With no window, the pool is global. Padding is at most half the kernel.
    Pool(Pooling, Option<Window>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    Max,
    Average,
}

impl Stage {
    /// Returns the output shape, or `None` if the window does not fit `input`.
    pub fn infer_shape(self, input: Shape) -> Option<Shape> {
        match self {
            Self::Pool(_, Some(window)) => window.infer_shape(input),
            Self::Pool(_, None) => Some(Shape::new(input.channels, 1, 1)),
            _ => Some(input),
        }
    }
}

/// Concatenates the sources' channels, then applies the stages and a linear classifier with a bias.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readout {
    /// Distinct layers of equal height and width.
    pub sources: Vec<LayerId>,
    pub classes: usize,
    pub stages: Vec<ReadoutStage>,
}

/// `Conv` and `Dense` have a bias unless batch norm follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadoutStage {
    Plain(Stage),
    Conv { channels: usize, window: Window },
    Dense { units: usize },
}

impl ReadoutStage {
    /// Returns the output shape, or `None` if the window does not fit `input`.
    pub fn infer_shape(self, input: Shape) -> Option<Shape> {
        match self {
            Self::Plain(stage) => stage.infer_shape(input),
            Self::Conv { channels, window } => window.infer_shape(input.with_channels(channels)),
            Self::Dense { units } => Some(Shape::new(units, 1, 1)),
        }
    }
}
