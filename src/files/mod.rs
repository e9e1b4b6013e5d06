//! Atomic writes and locks that hold on cluster file systems, and a guard for a command's inputs.

mod atomic;
pub(crate) mod csv;
mod lock;
mod process;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use atomic::rename_file_durably;
pub use atomic::{StagingDirectory, write_atomically, write_bytes};
pub use lock::Lock;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    /// For `map_err`: names the path that was being read.
    pub fn wrap_read_error(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        Self::wrap_error("read", path)
    }

    /// For `map_err`: names the path that was being written.
    pub fn wrap_write_error(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        Self::wrap_error("write", path)
    }

    pub fn wrap_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self {
            action,
            path: path.into(),
            cause,
        }
    }
}

/// Creates `path` and its missing ancestors.
pub fn create_directory(path: &Path) -> Result<(), FileError> {
    fs::create_dir_all(path).map_err(FileError::wrap_error("create", path))
}

/// Fails if one of `outputs`, the files that a command writes or deletes, is one of its `inputs`.
pub fn require_distinct_outputs(
    outputs: impl IntoIterator<Item = impl AsRef<Path>>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<(), FileError> {
    let existing_outputs: HashMap<_, _> = (outputs.into_iter())
        .filter(|output| output.as_ref().is_file())
        .filter_map(|output| Some((get_file_id(output.as_ref())?, output)))
        .collect();
    // The inputs may be a million images.
    if existing_outputs.is_empty() {
        return Ok(());
    }
    let mut input_ids = (inputs.into_iter()).filter_map(|input| get_file_id(input.as_ref()));
    match input_ids.find_map(|id| existing_outputs.get(&id)) {
        Some(output) => Err(FileError::wrap_write_error(output.as_ref())(
            io::Error::other("it is an input of this command; choose another output path"),
        )),
        None => Ok(()),
    }
}

/// Identifies an existing file on this host, whatever link or mount leads to it.
fn get_file_id(path: &Path) -> Option<String> {
    cfg_select! {
        unix => {
            use std::os::unix::fs::MetadataExt;
            let metadata = path.metadata().ok()?;
            Some(format!("{}:{}", metadata.dev(), metadata.ino()))
        }
        _ => Some(path.canonicalize().ok()?.display().to_string()),
    }
}

/// The directory that contains `path`, which is `.` for a bare file name.
fn get_parent_directory(path: &Path) -> &Path {
    let is_explicit = |parent: &&Path| !parent.as_os_str().is_empty();
    path.parent().filter(is_explicit).unwrap_or(Path::new("."))
}
