//! The failures of a back end.

use super::cuda_error::CudaError;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// The caller's data does not match the plan.
    #[error("{0}")]
    Mismatch(String),
    #[error(
        "the workspace belongs to another executable, or the weights changed after its forward pass"
    )]
    InvalidWorkspace,
    /// The value names the feature.
    #[error("{0} requires a GPU, and the device is the CPU")]
    RequiresGpu(&'static str),
    #[error("NETC_SIMD is `{requested}`; this machine has {available}")]
    UnavailableSimd {
        requested: String,
        available: String,
    },
    #[error("the feature maps have {0} rows, and the CPU kernels index at most 2^31")]
    IndexOverflow(usize),
    #[error("cannot allocate {bytes} bytes: {error}")]
    Allocation { bytes: usize, error: std::io::Error },
    #[error(transparent)]
    Cuda(#[from] CudaError),
}
