//! The back ends, which execute a compiled plan and do not define its semantics.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod cuda_error;
mod error;
pub(crate) mod executable;
mod optimizer;
mod profile;
pub(crate) mod sample;
pub(crate) mod step;
mod transpose;
mod validation;
pub(crate) mod window;
pub(crate) mod workspace;

pub use cuda::Precision;
pub use cuda_error::CudaError;
pub use error::EngineError;
pub use step::{Batch, MetricSums, Normalisation};

pub(crate) use executable::Executable;
pub(crate) use step::{BatchSource, Images, Step, TensorStore, Update};
pub(crate) use {profile::LaunchProfile, sample::SampleDescriptor, window::ImageWindow};
