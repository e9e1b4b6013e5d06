//! A locked run directory.
//!
//! The checkpoint is authoritative. It is written after the metrics, which a resumed run truncates
//! to it, and before the model's files and the provenance record, which a resumed run rewrites.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::archive::to_json;
use super::checkpoint::{Checkpoint, State};
use super::error::{Result, TrainError};
use super::format::*;
use super::{Metrics, Model, Overrides, Provenance, metrics, model_file};
use crate::files::{self, FileError, Lock};
use crate::lower::Tensors;

/// The files that exist once a run has been saved.
const SAVED_FILES: [&str; 4] = [NETWORK_FILE, WEIGHTS_FILE, CHECKPOINT_FILE, METRICS_FILE];

/// A run directory, locked for writing. If nothing is saved, a new directory is removed on drop.
pub struct Run {
    directory: PathBuf,
    /// Whether unset overrides keep the values that the run began with.
    pub(super) inherits_overrides: bool,
    lock: Lock,
    /// After `lock`, which must drop first because its file is in the directory.
    _created: Option<CreatedDirectory>,
}

impl Run {
    /// Creates and locks `directory`, which must not contain a run.
    pub fn create_directory(directory: &Path) -> Result<Self> {
        let run = Self::acquire_lock(directory)?;
        // An invalid record may be an unrelated file of the same name.
        if run.has_saved_files() || Provenance::find_record(directory).is_err() {
            return Err(TrainError::RunExists(directory.into()));
        }
        run.remove_provenance();
        Ok(run)
    }

    /// Creates the next unused directory of `stem`, `stem-2`, `stem-3` and so on.
    pub(crate) fn create_numbered(stem: &Path) -> Result<Self> {
        let mut number = list_used_numbers(stem).last().map_or(1, |last| last + 1);
        loop {
            match Self::create_directory(&append_number(stem, number)) {
                Err(TrainError::Locked(_) | TrainError::RunExists(_)) => number += 1,
                result => return result,
            }
        }
    }

    /// Locks `directory` to resume its run. A run with no saved files starts from the beginning.
    pub fn open_directory(directory: &Path) -> Result<Self> {
        let run = Self::acquire_lock(directory)?;
        if run.has_saved_files() && !run.has_file(CHECKPOINT_FILE) {
            return Err(TrainError::NoCheckpoint(directory.into()));
        }
        Ok(run)
    }

    /// Like [`Run::open_directory`], but the job inherits none of the run's overrides.
    pub(crate) fn open_without_overrides(directory: &Path) -> Result<Self> {
        let mut run = Self::open_directory(directory)?;
        run.inherits_overrides = false;
        Ok(run)
    }

    /// Finds the last directory that [`Run::create_numbered`] created for the network in `file`.
    /// The name alone is ambiguous: `runs/net-18` may be the first run of `net-18.net`.
    pub(crate) fn find_last(stem: &Path, file: &Path) -> Option<PathBuf> {
        let numbers = list_used_numbers(stem).into_iter();
        let mut directories = numbers.map(|number| append_number(stem, number));
        directories.rfind(|directory| {
            let provenance = Provenance::read_record(directory).unwrap_or_default();
            // Version 0.1 recorded no source.
            let Some(source) = provenance.source else {
                let sibling = file.with_file_name(directory.file_name().unwrap_or_default());
                return directory == stem || !sibling.with_added_extension("net").exists();
            };
            // If the recorded file no longer exists, compare the names.
            same_file::is_same_file(&source.file, file)
                .unwrap_or_else(|_| Path::new(&source.file).file_stem() == file.file_stem())
        })
    }

    pub(crate) fn list_files(directory: &Path) -> Vec<PathBuf> {
        let names = SAVED_FILES.into_iter().chain([PROVENANCE_FILE]);
        names.map(|name| directory.join(name)).collect()
    }

    pub(crate) fn find_network_file(directory: &Path) -> Result<PathBuf> {
        model_file::find_network_file(directory)
    }

    /// Reads the metrics of each completed epoch of the run in `directory`.
    pub fn read_metrics(directory: &Path) -> Result<Vec<Metrics>, FileError> {
        metrics::read_metrics(directory)
    }

    pub(crate) fn has_model(directory: &Path) -> bool {
        directory.join(NETWORK_FILE).is_file() && directory.join(WEIGHTS_FILE).is_file()
    }

    pub(crate) fn has_checkpoint(directory: &Path) -> bool {
        directory.join(CHECKPOINT_FILE).is_file()
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn read_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let read = || Checkpoint::read_file(&self.directory.join(CHECKPOINT_FILE));
        self.has_file(CHECKPOINT_FILE).then(read).transpose()
    }

    /// Fails if another process has taken over the directory's lock.
    pub(crate) fn verify_ownership(&self) -> Result<(), FileError> {
        self.lock.verify_ownership()
    }

    pub(super) fn read_format_1_flags(&self) -> Option<Overrides> {
        serde_json::from_slice(&fs::read(self.directory.join(FORMAT_1_FLAGS_FILE)).ok()?).ok()
    }

    pub(super) fn write_provenance(&self, provenance: &Provenance) -> Result {
        self.verify_ownership()?;
        Ok(provenance.write_record(&self.directory)?)
    }

    /// Discards the record of a run that has no checkpoint, if it exists.
    pub(super) fn remove_provenance(&self) {
        for name in [PROVENANCE_FILE, FORMAT_1_FLAGS_FILE] {
            fs::remove_file(self.directory.join(name)).ok();
        }
    }

    pub(super) fn save_checkpoint(
        &self,
        model: &Model,
        moments: &[Tensors],
        state: &State,
    ) -> Result {
        self.verify_ownership()?;
        Checkpoint::write_file(&self.directory.join(CHECKPOINT_FILE), model, moments, state)?;
        // The checkpoint supersedes this file, if it exists.
        fs::remove_file(self.directory.join(FORMAT_1_FLAGS_FILE)).ok();
        Ok(model.write_files(&self.directory)?)
    }

    /// Drops the metrics after the first `epoch_count` epochs.
    pub(super) fn truncate_metrics(&self, epoch_count: usize) -> Result<(), FileError> {
        self.verify_ownership()?;
        let mut metrics = Self::read_metrics(&self.directory)?;
        metrics.retain(|metrics| metrics.epoch <= epoch_count);
        let text: String = metrics.iter().map(|line| to_json(line) + "\n").collect();
        files::write_bytes(&self.directory.join(METRICS_FILE), text)
    }

    pub(super) fn append_metrics(&self, metrics: &Metrics) -> Result<(), FileError> {
        self.verify_ownership()?;
        let path = self.directory.join(METRICS_FILE);
        let append = || {
            let mut file = OpenOptions::new().create(true).append(true).open(&path)?;
            file.write_all((to_json(metrics) + "\n").as_bytes())?;
            file.sync_data()
        };
        append().map_err(FileError::wrap_write_error(&path))
    }

    fn acquire_lock(directory: &Path) -> Result<Self> {
        let created = (!directory.exists()).then(|| CreatedDirectory(directory.into()));
        files::create_directory(directory)?;
        let lock = Lock::try_acquire_exclusive(directory, "run")?;
        Ok(Self {
            directory: directory.into(),
            inherits_overrides: true,
            lock: lock.ok_or_else(|| TrainError::Locked(directory.into()))?,
            _created: created,
        })
    }

    pub(super) fn has_file(&self, name: &str) -> bool {
        self.directory.join(name).symlink_metadata().is_ok()
    }

    fn has_saved_files(&self) -> bool {
        SAVED_FILES.iter().any(|name| self.has_file(name))
    }
}

impl Model {
    /// Writes a new run directory that [`Model::load`] can read. It never replaces a run.
    pub fn save(&self, directory: &Path) -> Result {
        let run = Run::create_directory(directory)?;
        self.write_files(directory)?;
        run.write_provenance(&Provenance::default())
    }
}

fn append_number(stem: &Path, number: u64) -> PathBuf {
    let mut path = stem.as_os_str().to_owned();
    if number > 1 {
        path.push(format!("-{number}"));
    }
    path.into()
}

/// Returns each N for which `stem-N` exists, and 1 if `stem` does.
fn list_used_numbers(stem: &Path) -> BTreeSet<u64> {
    let prefix = format!("{}-", stem.file_name().unwrap_or_default().display());
    let entries = stem.parent().and_then(|parent| parent.read_dir().ok());
    let names = (entries.into_iter().flatten().flatten()).map(|entry| entry.file_name());
    let numbers = names.filter_map(|name| name.to_str()?.strip_prefix(&prefix)?.parse().ok());
    let first = stem.exists().then_some(1_u32);
    numbers.chain(first).map(u64::from).collect()
}

/// Removes a directory on drop if it is empty.
struct CreatedDirectory(PathBuf);

impl Drop for CreatedDirectory {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}
