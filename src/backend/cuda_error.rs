//! The failures of the CUDA back end.

use cudarc::driver::DriverError;

/// Returns the instructions to install an NVRTC for a driver of CUDA `major`.
fn describe_nvrtc_installation(major: i32) -> String {
    let suffix = if major == 12 { "-cu12" } else { "" };
    format!(
        "run `pip install nvidia-cuda-nvrtc{suffix}` in the active Python environment, or set \
         CUDA_HOME to a CUDA {major} toolkit"
    )
}

#[derive(Debug, thiserror::Error)]
pub enum CudaError {
    #[error("no NVIDIA GPU is available ({0}): install one and its driver")]
    NoGpu(&'static str),
    #[error("cuda:{ordinal} does not exist: the GPUs are numbered from 0 to {}", count - 1)]
    NoSuchGpu { ordinal: usize, count: usize },
    #[error("the NVIDIA driver is for CUDA {0}, and netc needs 12 or later: update it")]
    UnsupportedDriver(i32),
    #[error("the {name} is sm_{architecture}, and netc needs sm_80 (Ampere) or later")]
    UnsupportedGpu { name: String, architecture: u32 },
    /// The value is the driver's major CUDA version.
    #[error("NVRTC, the CUDA compiler, is not installed: {}", describe_nvrtc_installation(*.0))]
    NvrtcNotFound(i32),
    #[error("NVRTC {nvrtc} is too new for a CUDA {driver} driver: {}", describe_nvrtc_installation(*driver))]
    NvrtcTooNew { nvrtc: i32, driver: i32 },
    #[error("the installed NVRTC does not support sm_{0}: install another version")]
    UnknownArchitecture(u32),
    #[error("NVRTC could not compile {kernel}:\n{log}")]
    Compilation { kernel: String, log: String },
    #[error(
        "{} MiB of GPU memory are required, and {} MiB are free",
        required_bytes.div_ceil(1 << 20),
        free_bytes >> 20
    )]
    OutOfMemory {
        required_bytes: usize,
        free_bytes: usize,
    },
    #[error("the GPU kernels index at most 2^31 parameters or rows")]
    IndexOverflow,
    #[error("a max-pool window in bf16 is limited to 65,536 pixels")]
    PoolTooLarge,
    #[error("the GPU failed verification against the CPU: {0}")]
    VerificationFailed(String),
    #[error("the NVIDIA driver failed with {:?}", .0.0)]
    Driver(#[from] DriverError),
}
