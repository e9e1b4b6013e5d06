//! The CUDA back end, which runs a step as one graph launch. The driver and NVRTC are loaded at
//! run time, so netc builds and runs without them.

mod array;
mod autotune;
mod device;
mod executable;
mod input_pipeline;
mod kernel;
mod nvrtc;
mod program;
mod raw;
mod records;
mod resizer;
mod staging;
mod verify;
mod workspace;

pub use super::CudaError;
pub use device::Cuda;
pub use executable::CudaExecutable;
pub use kernel::{Precision, RowFormat};

pub use program::{Program, Tuning};
pub use verify::{STARTUP_IMAGE_COUNT, VerificationReport};
#[cfg(feature = "internals")]
pub use {
    autotune::Timing, autotune::search_tunings, kernel::Kernel, kernel::TileSize, nvrtc::Compiler,
    program::GraphKind, program::Product, program::Variant,
};

use crate::lower::Target;

/// The multiprocessor count of an H100 SXM, for estimates without a GPU.
pub const H100_MULTIPROCESSOR_COUNT: usize = 132;

/// Returns the cost model. A sparse kernel loads a row per multiply-add and needs its own launches,
/// so it is faster only for large kernels of very low density.
pub fn create_target(precision: Precision) -> Target {
    create_biased_target(precision, 0)
}

/// Applies a [`Tuning::sparse_bias`] to the cost model.
pub fn create_biased_target(precision: Precision, sparse_bias: u8) -> Target {
    let estimate = if precision == Precision::F32 {
        10.0
    } else {
        60.0
    };
    let sparse_cost = estimate * 0.5f64.powi(sparse_bias.into());
    Target {
        // `Program::new` chooses the lane count for the batch size.
        lanes: RowFormat::LANE_COUNTS[0],
        sparse_cost,
        sparse_start_cost: 256.0 * sparse_cost,
    }
}
