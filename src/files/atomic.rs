//! Writes files so that a crash leaves the old contents or the new, never a part.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use walkdir::WalkDir;

use super::process::{Liveness, ProcessId};
use super::{FileError, get_parent_directory};

/// A process token follows, so that the name is unique and tells whether its writer has exited.
const TEMPORARY_PREFIX: &str = ".netc-partial-";
/// A temporary file from another host is abandoned once it is unmodified for this long.
const ABANDONMENT_TIMEOUT: Duration = Duration::from_hours(1);

/// Calls `write_contents` on a temporary file beside `path`, syncs it, and renames it to `path`.
pub fn write_atomically<E: From<FileError>>(
    path: &Path,
    write_contents: impl FnOnce(&mut BufWriter<File>) -> Result<(), E>,
) -> Result<(), E> {
    let to_error = FileError::wrap_write_error(path);
    // A rename would replace a device or a pipe, such as `/dev/null`, with a regular file.
    if (path.metadata()).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        let mut writer = BufWriter::new(File::create(path).map_err(to_error)?);
        write_contents(&mut writer)?;
        return Ok(writer.flush().map_err(to_error)?);
    }
    let temporary = TemporaryPath::new(get_parent_directory(path));
    let mut writer = BufWriter::new(File::create_new(&temporary.0).map_err(to_error)?);
    write_contents(&mut writer)?;
    let commit = || {
        writer.into_inner()?.sync_all()?;
        rename_file_durably(&temporary.0, path)
    };
    Ok(commit().map_err(to_error)?)
}

/// [`write_atomically`] for contents that are already in memory.
pub fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), FileError> {
    write_atomically(path, |file| {
        (file.write_all(bytes.as_ref())).map_err(FileError::wrap_write_error(path))
    })
}

/// A temporary directory for files that must not appear until all of them are complete.
pub struct StagingDirectory(TemporaryPath);

impl StagingDirectory {
    /// Creates it in `directory`, where [`Self::commit_entries`] moves its entries.
    pub fn new(directory: &Path) -> Result<Self, FileError> {
        let temporary = TemporaryPath::new(directory);
        fs::create_dir(&temporary.0).map_err(FileError::wrap_write_error(directory))?;
        Ok(Self(temporary))
    }

    pub fn get_path(&self) -> &Path {
        &self.0.0
    }

    /// Syncs every entry, renames those in `names` in order, and discards the others.
    pub fn commit_entries(
        self,
        names: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<(), FileError> {
        let directory = get_parent_directory(self.get_path());
        let commit = || {
            for entry in WalkDir::new(self.get_path()) {
                let entry = entry?;
                if entry.file_type().is_dir() {
                    sync_directory(entry.path())?;
                } else if entry.file_type().is_file() {
                    // Windows syncs only a writable handle, and an archive's files may be read-only.
                    let mut options = File::options();
                    (options.read(true).write(cfg!(windows)).open(entry.path()))?.sync_all()?;
                }
            }
            for name in names {
                fs::rename(self.get_path().join(&name), directory.join(&name))?;
            }
            sync_directory(directory)
        };
        commit().map_err(FileError::wrap_write_error(directory))
    }
}

/// A unique path, whose file or directory is removed on drop.
pub(super) struct TemporaryPath(pub PathBuf);

impl TemporaryPath {
    pub fn new(directory: &Path) -> Self {
        // One scan per directory keeps the time to write many files linear.
        static SCANNED_DIRECTORIES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let is_first_write = (SCANNED_DIRECTORIES.lock())
            .expect("inserting a path does not panic")
            .insert(directory.into());
        if is_first_write {
            remove_temporaries(directory, |writer, entry| match writer.query_liveness() {
                Liveness::Running => false,
                Liveness::Exited => true,
                Liveness::Unknown => is_abandoned(entry),
            });
        }
        Self(directory.join(format!("{TEMPORARY_PREFIX}{}", ProcessId::create_token())))
    }
}

impl Drop for TemporaryPath {
    fn drop(&mut self) {
        remove_entry(&self.0);
    }
}

/// Removes the temporary entries of `directory` that `predicate` selects, given their writer.
pub(super) fn remove_temporaries(
    directory: &Path,
    predicate: impl Fn(ProcessId, &DirEntry) -> bool,
) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if let Some(name) = entry.file_name().to_str()
            && let Some(token) = name.strip_prefix(TEMPORARY_PREFIX)
            && ProcessId::parse_token(token).is_some_and(|writer| predicate(writer, &entry))
        {
            remove_entry(&entry.path());
        }
    }
}

fn is_abandoned(entry: &DirEntry) -> bool {
    WalkDir::new(entry.path()).into_iter().all(|entry| {
        let get_age = || entry.ok()?.metadata().ok()?.modified().ok()?.elapsed().ok();
        get_age().is_some_and(|age| age > ABANDONMENT_TIMEOUT)
    })
}

/// A failure only wastes space, so it is ignored.
fn remove_entry(path: &Path) {
    (fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))).ok();
}

/// Renames a file that is already synced, and syncs the directory of `destination`.
pub(crate) fn rename_file_durably(source: &Path, destination: &Path) -> io::Result<()> {
    fs::rename(source, destination)?;
    sync_directory(get_parent_directory(destination))
}

/// Makes renames durable, unless the platform or the file system cannot sync a directory.
fn sync_directory(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        result => result,
    }
}
