//! The types of a plan: fused operations on buffers in one arena, in levels.
//!
//! A buffer's layout is `[channel][block][y][x][lane]`. Image `i` is lane `i % lanes` of block
//! `i / lanes`, so one channel at one pixel of a block is a contiguous *row*. Lanes past the
//! batch's last image repeat its first: they stay finite, their gradients are zero, and
//! statistics exclude them.

mod access;
mod affected;
mod axis;
mod draft;
mod operation;
mod options;
mod print;
mod storage;

pub use access::Access;
pub use axis::ConvAxis;
pub use draft::{Phase, PlanDraft};
pub use operation::*;
pub use options::{ExecutionMode, PlanOptions, Target};
pub use storage::*;
