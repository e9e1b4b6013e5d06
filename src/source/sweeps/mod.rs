//! Expands a file's `sweep` blocks into compiled networks.

mod grid;
mod point;
mod types;

pub use types::{Analysis, Assignments, SweepOverrides};

pub(super) use grid::expand_file;
pub(crate) use grid::expand_sweeps;
pub(crate) use types::{GridPoint, format_title};
