use std::path::{Path, PathBuf};

use super::format::{CHECKPOINT_FILE, FORMAT_VERSION, NETWORK_FILE};
use crate::backend::EngineError;
use crate::backend::cuda::CudaError;
use crate::data::DataError;
use crate::diagnostic::Diagnostics;
use crate::files::FileError;
use crate::ir::ValidationError;
use crate::lower::InsufficientMemoryError;
use crate::network::UnknownRecipe;

pub type Result<T = (), E = TrainError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Cuda(#[from] CudaError),
    #[error(transparent)]
    InsufficientMemory(#[from] InsufficientMemoryError),
    #[error(transparent)]
    Validation(#[from] ValidationError),
    #[error(transparent)]
    Network(#[from] Diagnostics),
    #[error(transparent)]
    UnknownRecipe(#[from] UnknownRecipe),
    #[cfg(feature = "candle")]
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
    /// An image could not be read. The run is saved, and resumes once the file is fixed or removed.
    #[error("{0}")]
    Unreadable(DataError),
    #[error("the initial run must have the same layers and connections, but {0}")]
    IncompatibleNetwork(String),
    #[error("the data has {data} classes, but the model has {model}")]
    ClassCountMismatch { data: usize, model: usize },
    #[error("the network cannot be saved, because its expanded {NETWORK_FILE} is invalid: {0}")]
    Unstorable(String),
    #[error("{0} must be above 0")]
    ZeroValue(&'static str),
    #[error("{path} is corrupt or belongs to another network: {problem}")]
    Corrupt { path: PathBuf, problem: String },
    #[error("{path} has format {found}, but this netc reads format {FORMAT_VERSION}")]
    UnsupportedFormat { path: PathBuf, found: u32 },
    #[error("{0} is not a run directory: it has no {NETWORK_FILE}")]
    NotARun(PathBuf),
    #[error("{0} is not the network that its weights were trained in")]
    NetworkEdited(PathBuf),
    #[error("{0} already contains a run")]
    RunExists(PathBuf),
    #[error("the run in {0} has no {CHECKPOINT_FILE} to resume from")]
    NoCheckpoint(PathBuf),
    #[error("another process is training in {0}")]
    Locked(PathBuf),
    #[error("cannot resume: {0}")]
    ResumeMismatch(String),
    #[error("the loss or the weights became non-finite in epoch {epoch}, at step {step}")]
    Diverged { epoch: usize, step: usize },
    /// The observer returned `Break`.
    #[error("training was stopped")]
    Stopped,
}

impl TrainError {
    pub(super) fn from_corrupt_file(path: &Path, problem: impl ToString) -> Self {
        let (path, problem) = (path.into(), problem.to_string());
        Self::Corrupt { path, problem }
    }

    pub(super) fn from_changed_setting(setting: &str) -> Self {
        Self::ResumeMismatch(format!("the run began with {setting}"))
    }
}

/// Rejects a file of another format version.
pub fn check_format(path: &Path, found: u32) -> Result {
    let path = path.into();
    (found == FORMAT_VERSION).ok_or(TrainError::UnsupportedFormat { path, found })
}
