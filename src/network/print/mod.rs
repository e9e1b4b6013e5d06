//! Prints a network as a self-contained `.net` file that parses back to an equal network.

mod graph;
mod values;

pub use graph::HISTORY_PREFIX;
pub use values::format_array;
