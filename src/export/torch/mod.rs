//! A model as a PyTorch module, and the import of that module's weights.

mod modules;
mod paths;
mod python;
mod state;

use std::fs;
use std::path::Path;

use candle_core::Device;

pub use state::{State, state, with_state};

use super::error::ExportError;
use crate::files::{self, FileError};
use crate::train::Model;

/// The module, and its weights.
pub const FILES: [&str; 2] = ["model.py", "model.safetensors"];

/// Writes [`FILES`] into `directory`.
pub fn write_module(model: &Model, directory: &Path) -> Result<(), ExportError> {
    let weights = safetensors::serialize(state(model)?, None).map_err(candle_core::Error::from)?;
    files::create_directory(directory)?;
    files::write_bytes(&directory.join(FILES[1]), weights)?;
    let source = python::generate_source(model);
    Ok(files::write_bytes(&directory.join(FILES[0]), source)?)
}

/// Reads what `safetensors.torch.save_file(module.state_dict(), path)` wrote.
pub fn read_state(path: &Path) -> Result<State, ExportError> {
    let bytes = fs::read(path).map_err(FileError::wrap_read_error(path))?;
    candle_core::safetensors::load_buffer(&bytes, &Device::Cpu).map_err(|error| {
        ExportError::Unreadable {
            path: path.into(),
            cause: error.to_string(),
        }
    })
}
