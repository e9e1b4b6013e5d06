//! The CPU back end. Vector lanes run across images, and a step allocates nothing.

mod builder;
mod chain;
mod channel;
mod context;
mod dense;
mod executable;
mod input;
mod job;
mod loss;
mod map;
mod memory;
mod norm;
mod partition;
mod placement;
mod prefetch;
mod program;
mod row;
mod shared;
mod simd;
mod sparse;
mod update;
mod workers;

pub use executable::CpuExecutable;
pub(super) use executable::Probe;
pub use simd::Simd;
