//! The architecture graph: layers, connections, the readout and the training recipes.

mod builder;
mod checked;
mod draft;
mod elements;
mod gaussian;
mod geometry;
pub(crate) mod path;
mod print;
mod recipe;
mod rounding;
mod select;
mod shape_inference;
mod topology;
mod validation;

pub use crate::elementwise::Elementwise;
pub use builder::Builder;
pub use checked::{Network, UnknownRecipe};
pub use draft::{Draft, Removal};
pub use elements::{
    Combine, Connection, ConnectionId, Layer, LayerId, LayerRole, Mask, Pooling, Readout,
    ReadoutStage, Stage,
};
pub use gaussian::Gaussian;
pub use geometry::{Shape, Window};
pub use recipe::{Augmentation, Optimizer, Recipe, Rule, Schedule};

pub(crate) use draft::{RemovedItem, SourceMap};
pub(crate) use gaussian::Density;
pub(crate) use print::{HISTORY_PREFIX, format_array};
pub(crate) use rounding::{
    ROUNDING_TOLERANCE, is_below_threshold, round_half_up, round_to_four_digits, scale_count,
};
pub(crate) use select::matches_pattern;
pub(crate) use topology::check_topology;
