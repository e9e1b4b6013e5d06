//! Solves a network's unspecified hyperparameters from anatomical targets.
//!
//! ```text
//! Draft + Anatomy ─▶ live layers ─▶ strides ─▶ channels ─▶ kernels, c, sigma ─▶ Fit ─▶ Report
//! ```
//!
//! The model of neurons, FLNe and receptive fields is that of Tripp 2019.

mod kernels;
mod min_cut;
mod objective;
mod report;
mod solver;
mod strides;
mod system;
mod targets;
pub(crate) mod tracer;
mod violations;

#[cfg(feature = "internals")]
pub use report::Measure;
pub use report::{Fit, Report};
pub(crate) use solver::solve_anatomy;
pub(crate) use targets::{Anatomy, Channels, Population, Projection};
