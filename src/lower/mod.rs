//! From a graph to a validated [`Plan`] for one target. `passes.rs` lists the steps.

mod allocate;
mod compile;
mod fuse;
mod initialization;
mod masks;
mod memory;
mod parameter_table;
mod passes;
pub mod plan;
mod schedule;
mod subsets;
mod summary;
mod validate;

pub use compile::{LoweringOptions, format_after_passes, lower_network, lower_with_options};
pub use initialization::{Tensors, initialize_weights};
pub use masks::Masks;
pub use memory::{InsufficientMemoryError, check_memory};
pub use parameter_table::ParameterTable;
pub use passes::{PASSES, simplify_graph};
pub use plan::{Access, ExecutionMode, Phase, PlanOptions, Target, UpdateMode};
pub use summary::Summary;
pub use validate::Plan;
#[cfg(feature = "internals")]
pub use {compile::lower_graph, validate::validate_plan};
