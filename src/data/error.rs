use std::path::{Path, PathBuf};

use crate::files::FileError;

pub type Result<T, E = DataError> = std::result::Result<T, E>;

/// A failure to find, download or read a data set or an image.
#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "there is no data set or path `{0}`\n\
         The names are shapes, cifar10, cifar100, mnist and fashion-mnist."
    )]
    UnknownDataset(String),
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("cannot read the image {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    /// The sample values indicate another [bit depth](super::ImageOptions::bit_depth).
    #[error("{}: {problem}", path.display())]
    BitDepth {
        path: PathBuf,
        problem: String,
        /// The smallest common bit depth that holds the values.
        suggested_bit_depth: u8,
        /// The stored bit depth, if it would be correct for a very dark image.
        dark_bit_depth: Option<u8>,
    },
    #[error("{}: its images are already decoded with another background or bit depth", .0.display())]
    PackOptions(PathBuf),
    #[error("{}: it is not a directory or a pack", .0.display())]
    NotAPack(PathBuf),
    #[error("no images were given")]
    NoImages,
    #[error("cannot download {url}: {cause}\nPut {file_names} in {}.", directory.display())]
    Download {
        url: String,
        cause: String,
        file_names: String,
        directory: PathBuf,
    },
    #[error("there is no cache directory for data sets: set NETC_DATA to one")]
    NoCacheDirectory,
    #[error("the images are RGB, so the network's input needs 1 or 3 channels, not {0}")]
    Channels(usize),
    #[error("the data has a class `{0}` that is not among the training classes")]
    UnknownClass(String),
    #[error("none of the {0} images can be scored: the run trained on them or on copies of them")]
    NoHeldOutImages(usize),
}

impl DataError {
    pub(super) fn from_problem(path: &Path, problem: impl ToString) -> Self {
        let (path, problem) = (path.into(), problem.to_string());
        Self::Invalid { path, problem }
    }
}

/// Returns [`DataError::Invalid`] for a path, with a formatted problem.
macro_rules! bail {
    ($path:expr, $($problem:tt)+) => {
        return Err($crate::data::DataError::from_problem(&$path, format_args!($($problem)+)))
    };
}
pub(super) use bail;
