//! Verifies that a sweep's runs use the same images, although the data may move or change.

use std::hash::{Hash, Hasher};
use std::path::Path;

use twox_hash::XxHash3_64;
use walkdir::WalkDir;

use super::error::{Result, SweepError};
use super::task::{Format1Checksums, TaskRecord};
use super::{Cell, Task};
use crate::data::{Source, Split};
use crate::network::{Network, Shape};
use crate::train::{DataFingerprint, Device, DeviceChoice, Provenance, TrainError};

/// A run's record of its images.
pub(super) enum RecordedData {
    Fingerprint(DataFingerprint),
    Format1(Format1Checksums),
}

impl RecordedData {
    /// Whether the data of `cell` now has these images. It reads all of them.
    pub fn matches_cell(&self, cell: &Cell, network: &Network) -> Result<bool, TrainError> {
        match self {
            Self::Fingerprint(expected) => {
                let job = cell.create_job(network.clone(), Device::open(DeviceChoice::Cpu)?);
                Ok(DataFingerprint::compute_for_job(&job)? == *expected)
            }
            Self::Format1(expected) => {
                let settings = cell.get_settings();
                let source = Source::find_format_1(&settings.recipe.data, &mut |_| {})?;
                let [channels, height, width] = expected.shape;
                let shape = Shape::new(channels, height, width);
                let compute_checksum = |split| {
                    let images = source.open(split, shape, settings.limit);
                    images.map(|images| images.compute_format_1_checksum())
                };
                Ok(compute_checksum(Split::Train)? == expected.training
                    && compute_checksum(Split::Test)? == expected.held_out)
            }
        }
    }
}

/// Hashes the path, size and modification time of each file under `data`, which is much faster than
/// reading them. Returns `None` unless `data` is a readable directory.
pub(super) fn hash_file_metadata(data: &str) -> Option<String> {
    if Source::is_dataset_name(data) || !Path::new(data).is_dir() {
        return None;
    }
    // A sum does not depend on the order in which a directory is listed.
    let mut sum = 0_u64;
    for entry in WalkDir::new(data).follow_links(true) {
        let entry = entry.ok()?;
        let (metadata, mut hasher) = (entry.metadata().ok()?, XxHash3_64::new());
        (entry.path(), metadata.len(), metadata.modified().ok()?).hash(&mut hasher);
        sum = sum.wrapping_add(hasher.finish());
    }
    Some(format!("{sum:016x}"))
}

impl Task<'_> {
    /// `None` until the run has read every image.
    pub(super) fn read_recorded_data(&self) -> Result<Option<RecordedData>, TrainError> {
        let provenance = Provenance::find_record(&self.get_directory())?;
        Ok(match provenance.and_then(|record| record.data) {
            Some(fingerprint) => Some(RecordedData::Fingerprint(fingerprint)),
            None => (self.read_record())
                .and_then(|record| record.format_1_checksums.map(RecordedData::Format1)),
        })
    }

    /// Fails if the images differ from those of the finished runs. It reads none if one of those
    /// runs has the metadata `hash`, since [`Task::verify_recorded_data`] compares them later.
    pub(super) fn verify_current_data(&self, network: &Network, hash: Option<&str>) -> Result<()> {
        let has_hash = |(_, record): (_, TaskRecord)| record.metadata_hash.as_deref() == hash;
        if hash.is_some() && self.iterate_finished_runs().any(has_hash) {
            return Ok(());
        }
        match self.find_reference_run()? {
            Some((name, expected)) if !expected.matches_cell(self.cell, network)? => {
                Err(SweepError::DataChanged(name))
            }
            _ => Ok(()),
        }
    }

    /// Fails if the images that this run trained on differ from those of the finished runs.
    pub(super) fn verify_recorded_data(&self) -> Result<()> {
        use RecordedData::Fingerprint;
        match (self.find_reference_run()?, self.read_recorded_data()?) {
            (Some((name, Fingerprint(expected))), Some(Fingerprint(actual)))
                if actual != expected =>
            {
                Err(SweepError::DataChanged(name))
            }
            _ => Ok(()),
        }
    }

    /// The name and data of any finished run. All have been verified to have the same data.
    fn find_reference_run(&self) -> Result<Option<(String, RecordedData)>, TrainError> {
        for (task, _) in self.iterate_finished_runs() {
            if let Some(data) = task.read_recorded_data()? {
                return Ok(Some((task.get_name(), data)));
            }
        }
        Ok(None)
    }

    /// The finished runs with this run's data path and limit. An unfinished run does not count,
    /// since it may be waiting for an unreadable file to be removed.
    fn iterate_finished_runs(&self) -> impl Iterator<Item = (Task<'_>, TaskRecord)> {
        let expected = self.cell.get_settings();
        let shares_data = move |cell: &&Cell| {
            let actual = cell.get_settings();
            actual.recipe.data == expected.recipe.data && actual.limit == expected.limit
        };
        (self.sweep.cells.iter().filter(shares_data))
            .flat_map(move |cell| self.sweep.list_cell_tasks(cell))
            .filter_map(|task| Some((task, task.read_record()?)))
            .filter(|(_, record)| record.parameter_count.is_some())
    }
}
