//! A lock between processes, also on different hosts.
//!
//! `flock` fails on some cluster file systems, and on others succeeds but is local to one node. An
//! exclusively created owner file holds on all of them, but outlives a killed process. So it names
//! its holder, which processes on the same host look up, and the holder rewrites it as a heartbeat
//! for processes on other hosts.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use super::atomic::{TemporaryPath, remove_temporaries};
use super::process::{Liveness, ProcessId};
use super::{FileError, get_file_id, get_parent_directory};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A holder on another host loses the lock after this long without a heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_mins(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
const OWNER_SUFFIX: &str = ".owner";

/// An exclusive lock on a name in a directory. It is released on drop.
#[derive(Debug)]
pub struct Lock {
    path: PathBuf,
    /// The owner file's contents: a process token and the file's ID, one per line.
    contents: String,
    /// Dropping the sender ends the thread.
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

/// An owner file at one instant.
#[derive(PartialEq)]
struct OwnerState {
    contents: String,
    modified: SystemTime,
}

impl Lock {
    /// Returns `None` if a running process holds the lock. If the holder is on another host, this
    /// blocks until its next heartbeat or for at most one minute.
    pub fn try_acquire_exclusive(directory: &Path, name: &str) -> Result<Option<Self>, FileError> {
        let path = directory.join(format!(".{name}{OWNER_SUFFIX}"));
        Self::try_acquire_path(&path).map_err(FileError::wrap_error("lock", directory))
    }

    /// Blocks until the lock is free.
    pub fn acquire_exclusive(directory: &Path, name: &str) -> Result<Self, FileError> {
        let mut interval = MIN_POLL_INTERVAL;
        loop {
            match Self::try_acquire_exclusive(directory, name)? {
                Some(lock) => return Ok(lock),
                None => sleep_with_backoff(&mut interval),
            }
        }
    }

    /// Joins `group`, which any number of processes may hold at once.
    pub fn acquire_shared_lock(directory: &Path, group: &str) -> Result<Self, FileError> {
        Self::acquire_exclusive(directory, &format!("{group}.{}", ProcessId::create_token()))
    }

    /// Whether a running process is in the [shared](Self::acquire_shared_lock) `group`.
    pub fn has_shared_holder(directory: &Path, group: &str) -> Result<bool, FileError> {
        let prefix = format!(".{group}.");
        let find_holder = || {
            for entry in directory.read_dir()? {
                let entry = entry?;
                if let Some(name) = entry.file_name().to_str()
                    && name.starts_with(&prefix)
                    && name.ends_with(OWNER_SUFFIX)
                    && !remove_if_stale(&entry.path())?
                {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        find_holder().map_err(FileError::wrap_error("lock", directory))
    }

    /// Fails if the lock was taken over, as when this process was suspended for longer than the
    /// heartbeat timeout. Call it before every write that the lock protects.
    pub fn verify_ownership(&self) -> Result<(), FileError> {
        let to_error = FileError::wrap_write_error(get_parent_directory(&self.path));
        match read_owner(&self.path).map_err(to_error)? {
            Some(owner) if owner.contents == self.contents => Ok(()),
            _ => Err(to_error(io::Error::other(
                "this process no longer holds its lock, so another process may be writing there",
            ))),
        }
    }

    fn try_acquire_path(path: &Path) -> io::Result<Option<Self>> {
        loop {
            let token = ProcessId::create_token();
            match File::create_new(path) {
                Ok(file) => {
                    let lock = Self::start_heartbeat(path, file, &token);
                    // An owner file without contents would block others until the timeout.
                    return lock.map(Some).inspect_err(|_| _ = fs::remove_file(path));
                }
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) if remove_if_stale(path)? => {}
                Err(_) => return Ok(None),
            }
        }
    }

    fn start_heartbeat(path: &Path, mut file: File, token: &str) -> io::Result<Self> {
        let contents = format!("{token}\n{}\n", get_file_id(path).unwrap_or_default());
        let bytes = contents.clone().into_bytes();
        // Writing through the handle cannot affect a successor's file. Syncing publishes the
        // modification time to other hosts.
        let mut write_heartbeat = move || {
            file.rewind()?;
            file.write_all(&bytes)?;
            file.sync_data()
        };
        write_heartbeat()?;
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            while receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // If failures persist, `verify_ownership` reports the takeover.
                write_heartbeat().ok();
            }
        })?;
        Ok(Self {
            path: path.into(),
            contents,
            heartbeat: Some((sender, thread)),
        })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // The thread closes the file first: NFS renames an open file instead of removing it.
        if let Some((sender, thread)) = self.heartbeat.take() {
            drop(sender);
            thread.join().ok();
        }
        if self.verify_ownership().is_ok() {
            // After a failure the file is stale once this process exits.
            fs::remove_file(&self.path).ok();
        }
    }
}

/// Removes the owner file at `path` unless its holder is running. Returns whether to try again.
fn remove_if_stale(path: &Path) -> io::Result<bool> {
    let Some(stale_owner) = wait_for_stale_owner(path)? else {
        return Ok(!path.try_exists()?);
    };
    // Without a second lock, one of two contenders could remove the other's new owner file.
    let Some(_takeover) = Lock::try_acquire_path(&path.with_added_extension("takeover"))? else {
        thread::sleep(MIN_POLL_INTERVAL);
        return Ok(true);
    };
    if read_owner(path)?.as_ref() == Some(&stale_owner) {
        fs::remove_file(path)?;
        // A holder that was only suspended can then no longer commit a write that it had begun.
        let holder = ProcessId::parse_token(&stale_owner.contents);
        remove_temporaries(get_parent_directory(path), |writer, _| {
            Some(writer) == holder && writer.query_liveness() != Liveness::Running
        });
    }
    Ok(true)
}

/// Returns the owner file's state if its holder is gone, and `None` if the file is in use or absent.
fn wait_for_stale_owner(path: &Path) -> io::Result<Option<OwnerState>> {
    let Some(owner) = read_owner(path)? else {
        return Ok(None);
    };
    let holder = ProcessId::parse_token(&owner.contents);
    match holder.map(ProcessId::query_liveness) {
        Some(Liveness::Exited) => return Ok(Some(owner)),
        Some(Liveness::Running) => {
            // A copy of a locked directory is not locked.
            let is_copy = (owner.contents.lines().nth(1))
                .zip(get_file_id(path))
                .is_some_and(|(recorded_id, actual_id)| recorded_id != actual_id);
            return Ok(is_copy.then_some(owner));
        }
        Some(Liveness::Unknown) | None => {}
    }
    let age = read_file_system_time(get_parent_directory(path))?.duration_since(owner.modified);
    let deadline = Instant::now() + HEARTBEAT_TIMEOUT.saturating_sub(age.unwrap_or_default());
    let mut interval = MIN_POLL_INTERVAL;
    while Instant::now() < deadline {
        sleep_with_backoff(&mut interval);
        if read_owner(path)?.as_ref() != Some(&owner) {
            return Ok(None);
        }
    }
    Ok(Some(owner))
}

fn read_owner(path: &Path) -> io::Result<Option<OwnerState>> {
    use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    let read_state = || {
        // Opening the file, unlike `stat`, makes NFS refresh its cached attributes.
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok::<_, io::Error>(OwnerState {
            contents: String::from_utf8_lossy(&bytes).into_owned(),
            modified: file.metadata()?.modified()?,
        })
    };
    match read_state() {
        Err(error) if matches!(error.kind(), NotFound | StaleNetworkFileHandle) => Ok(None),
        state => state.map(Some),
    }
}

/// The file server's clock sets modification times, and may differ from this host's.
fn read_file_system_time(directory: &Path) -> io::Result<SystemTime> {
    let temporary = TemporaryPath::new(directory);
    File::create_new(&temporary.0)?.metadata()?.modified()
}

fn sleep_with_backoff(interval: &mut Duration) {
    thread::sleep(*interval);
    *interval = MAX_POLL_INTERVAL.min(*interval * 2);
}
