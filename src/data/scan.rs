//! Scans a data set's directories, and explains what it cannot use.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::error::{DataError, Result};
use super::{listing, names};
use crate::files::FileError;

pub const UNLABELLED_IMAGES: &str = "its images must be in one directory for each class";
/// The number of files per directory tree whose header is read to detect an extensionless image.
const MAX_SNIFFED_FILE_COUNT: usize = 256;
const MAX_CONTAINER_DEPTH: usize = 3;

/// A directory's entries, without hidden ones, sorted as torchvision sorts classes.
#[derive(Default)]
pub struct DirectoryEntries {
    pub directories: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
}

pub fn read_entries(directory: &Path) -> Result<DirectoryEntries> {
    let mut entries = DirectoryEntries::default();
    let map_error = FileError::wrap_read_error(directory);
    for entry in directory.read_dir().map_err(map_error)? {
        let entry = entry.map_err(map_error)?;
        let (path, mut file_type) = (entry.path(), entry.file_type().map_err(map_error)?);
        if listing::is_ignored_file(&path) {
            continue;
        }
        if file_type.is_symlink() {
            // A broken link may have been a class.
            let metadata = path.metadata().map_err(FileError::wrap_read_error(&path))?;
            file_type = metadata.file_type();
        }
        if file_type.is_dir() {
            entries.directories.push(path);
        } else if file_type.is_file() {
            entries.files.push(path);
        }
    }
    for paths in [&mut entries.directories, &mut entries.files] {
        paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    }
    Ok(entries)
}

pub fn list_subdirectory_names(directory: &Path) -> Result<BTreeSet<String>> {
    let directories = read_entries(directory)?.directories;
    Ok(directories.iter().map(|path| get_file_name(path)).collect())
}

impl DirectoryEntries {
    pub fn find_image(&self) -> Option<&PathBuf> {
        self.files.iter().find(|file| listing::is_image(file))
    }

    /// Rejects an image beside the class directories, since it has no label.
    pub fn require_no_image(&self) -> Result<()> {
        let problem = "this image is outside the class directories";
        (self.find_image()).map_or(Ok(()), |image| Err(DataError::from_problem(image, problem)))
    }
}

/// The last component of `path`, in Unicode NFC.
pub fn get_file_name(path: &Path) -> String {
    names::compose_name(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Whether there is an image at any depth.
pub fn contains_image(directory: &Path) -> bool {
    let mut files = walk_files(WalkDir::new(directory)).enumerate();
    files.any(|(index, file)| match index < MAX_SNIFFED_FILE_COUNT {
        true => listing::is_image(&file),
        false => listing::has_image_extension(&file),
    })
}

/// A message that lists the `paths` that no split uses.
pub fn describe_ignored<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    reason: &str,
) -> Option<String> {
    let names = Vec::from_iter(paths.into_iter().map(|path| path.display().to_string()));
    (!names.is_empty()).then(|| format!("Ignored {}: {reason}.", names.join(", ")))
}

/// If `path` is a container format that netc does not read, explains how to convert it.
pub fn describe_container(path: &Path) -> Option<String> {
    let extension = path.extension()?.to_str()?.to_lowercase();
    let export_step = "Save each image as DIRECTORY/SPLIT/CLASS/NAME.png, where SPLIT is train, \
                       val or test, and use DIRECTORY";
    Some(match extension.as_str() {
        "tar" | "tgz" | "gz" | "bz2" | "xz" | "zst" | "zip" | "7z" | "rar" => {
            let command = match extension.as_str() {
                "zip" => "unzip",
                "7z" | "rar" => "7z x",
                _ => "tar -xf",
            };
            format!(
                "netc does not read images inside an archive. Extract it with `{command}`, and \
                 each archive of a class into its own directory, and use the extracted directory"
            )
        }
        "parquet" | "arrow" => format!(
            "netc does not read Parquet or Arrow files. Load them with Python's `datasets` \
             package. {export_step}"
        ),
        "h5" | "hdf5" | "npz" | "npy" | "mat" | "tfrecord" | "mdb" | "pt" => {
            format!("netc does not read images inside a .{extension} file. {export_step}")
        }
        _ => return None,
    })
}

/// The error for a directory that lacks the expected images. If it holds an archive or another
/// container, the error gives the remedy for that, and otherwise it states `problem`.
pub fn diagnose_missing_images(directory: &Path, problem: &str) -> DataError {
    let walk = WalkDir::new(directory).max_depth(MAX_CONTAINER_DEPTH);
    walk_files(walk.sort_by_file_name())
        .find_map(|file| Some(DataError::from_problem(&file, describe_container(&file)?)))
        .unwrap_or_else(|| DataError::from_problem(directory, problem))
}

/// Skips unreadable entries, which are reported when the images are listed.
fn walk_files(walk: WalkDir) -> impl Iterator<Item = PathBuf> {
    let entries = walk.min_depth(1).follow_links(true).into_iter();
    (entries.filter_entry(|entry| !listing::is_ignored_file(entry.path())))
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
}
