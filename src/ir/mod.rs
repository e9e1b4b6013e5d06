//! The graph IR: a network as values, parameters and gradients, for no particular device.

mod autodiff;
mod build;
mod gates;
mod graph;
pub mod names;
mod parameter;
mod print;
mod simplify;
mod validate;

pub use autodiff::{GradientOptions, add_optimizer, differentiate_graph};
pub use build::build_graph;
pub use gates::insert_gates;
pub use graph::{ElementType, Graph, Node, Operator, ValueId};
pub use parameter::{KernelSpec, Owner, ParameterId, ParameterRole, ParameterSpec};
pub use simplify::{
    merge_common_subexpressions, remove_dead_channels, remove_dead_code, remove_dead_taps,
};
pub use validate::{ValidationError, is_ascending_below, validate_graph};
