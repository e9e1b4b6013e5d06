//! The anatomical targets and fixed hyperparameters that a program specifies.

use crate::limits::MAX_WINDOW;
use crate::network::Density;

#[derive(Clone, Debug)]
pub struct Anatomy {
    /// The pixel count of the whole visual field, which is centred on the image.
    pub field_pixels: f64,
    /// By layer.
    pub populations: Vec<Population>,
    /// By connection.
    pub projections: Vec<Projection>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Population {
    pub channels: Option<Channels>,
    /// Over the whole field.
    pub neurons: Option<f64>,
    /// The in-degree over all connections.
    pub inputs: Option<f64>,
    /// In degrees. For the input, the width of a pixel.
    pub rf: Option<f64>,
    /// The cumulative stride.
    pub reduction: Option<usize>,
    /// The fraction of channels that leave the area.
    pub projecting: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channels {
    Exactly(usize),
    /// A hint for the stride solver.
    About(f64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Projection {
    /// The in-degree from this connection.
    pub inputs: Option<f64>,
    pub kernel: Option<usize>,
    pub stride: Option<usize>,
    pub padding: Option<usize>,
    pub c: Option<f64>,
    pub density: Option<Density>,
}

impl Population {
    pub fn has_target(&self) -> bool {
        [self.neurons, self.inputs, self.rf, self.projecting] != [None; 4]
            || self.reduction.is_some()
    }

    pub fn get_exact_channels(&self) -> Option<usize> {
        match self.channels? {
            Channels::Exactly(count) => Some(count),
            Channels::About(_) => None,
        }
    }
}

impl Channels {
    pub fn get_count(self) -> f64 {
        match self {
            Self::Exactly(count) => count as f64,
            Self::About(count) => count,
        }
    }
}

impl Projection {
    /// Returns `kernel`, or else the only kernel that preserves the map size with `padding`.
    pub fn get_fixed_kernel(&self) -> Option<usize> {
        let to_kernel = |padding: usize| (2 * padding + 1).min(MAX_WINDOW - 1);
        self.kernel.or(self.padding.map(to_kernel))
    }
}
