//! Passes that transform a [`Network`](crate::network::Network).
//!
//! A custom pass implements [`Pass`], as in `examples/custom_pass.rs`.

pub(crate) mod catalog;
pub(crate) mod diff;
mod modules;
mod pass;
mod passes;
mod resolution;
mod warnings;

pub use pass::{Pass, Rewritten, rewrite};
pub use passes::*;

pub(crate) use catalog::{CATALOG, parse_pass};
pub(crate) use diff::{Difference, diff_networks};
pub(crate) use pass::apply_pass;
pub(crate) use warnings::find_unconnected_channels;
