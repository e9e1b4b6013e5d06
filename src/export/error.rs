use std::path::PathBuf;

use crate::backend::EngineError;
use crate::data::DataError;
use crate::files::FileError;
use crate::train::TrainError;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Model(#[from] TrainError),
    #[error("{} holds a recording of other images; choose another directory", .0.display())]
    OtherImages(PathBuf),
    #[error("{} holds a recording of another model or preprocessing; choose another directory", .0.display())]
    OtherModel(PathBuf),
    #[error("another process is recording into {}", .0.display())]
    Locked(PathBuf),
    #[error("{} does not describe a recording; choose another directory", .0.display())]
    InvalidManifest(PathBuf),
    #[error("the name of {0:?} has a line break, so images.txt cannot list it")]
    LineBreak(PathBuf),
    #[cfg(feature = "candle")]
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
    #[error("{} is not a safetensors file that netc can read: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("these are not this model's weights: `{key}` {problem}")]
    Mismatch { key: String, problem: String },
    #[error("the model's weights take {0} bytes, and an ONNX file must be under 2 GiB")]
    ModelTooLarge(usize),
}
