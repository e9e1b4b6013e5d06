//! The record of a run's settings and progress.

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::archive::to_json;
use super::checkpoint::State;
use super::digests::compute_digest;
use super::error::{Result, TrainError, check_format};
use super::format::{CHECKPOINT_FILE, FORMAT_VERSION, METRICS_FILE, NETWORK_FILE, PROVENANCE_FILE};
use super::metrics::read_metrics;
use super::{DataFingerprint, Device, Model, Overrides, Settings, print_architecture};
use crate::backend::cuda::Precision;
use crate::files::{self, FileError};
use crate::network::Recipe;
use crate::source;

/// The contents of a run's `provenance.json`. The digest of each training image is stored with the
/// weights, in [`Model::training_set`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Provenance {
    #[serde(flatten)]
    pub status: Status,
    /// The epochs that the saved weights have completed.
    pub epoch_count: usize,
    /// The steps that they have completed in the next epoch.
    pub step_count: usize,
    pub planned_epoch_count: usize,
    pub parameter_count: Option<usize>,
    pub source: Option<NetworkSource>,
    pub flags: Overrides,
    /// `None` before the first save, for an imported model, and for format 1 with no checkpoint.
    pub settings: Option<Settings>,
    /// Whether the augmentation is the data's default, as neither the recipe nor `flags` set one.
    pub has_default_augmentation: bool,
    pub parent: Option<Parent>,
    /// `None` until an epoch has read every image, and for format 1.
    pub data: Option<DataFingerprint>,
    /// Each device that has trained it, in order of first use.
    pub devices: Vec<DeviceRecord>,
    /// The text of `model.net`, until the first save writes that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Status {
    /// No weights are saved yet.
    Preparing,
    /// In progress, or stopped.
    Unfinished,
    Diverged {
        #[serde(rename = "diverged_epoch")]
        epoch: usize,
    },
    Finished,
    /// Written by [`Model::save`], so its training is not recorded.
    #[default]
    Imported,
}

/// The file that a network was compiled from, with its parameter overrides and passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkSource {
    pub file: String,
    pub set: Vec<(String, String)>,
    pub pass: Vec<String>,
}

/// The run of [`Overrides::init`], as it was when this run began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub weights_digest: String,
    pub replicate_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceRecord {
    pub device: String,
    pub precision: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

impl Provenance {
    /// Reads the record of the run in `directory`. For a run of version 0.1, it is derived from
    /// the checkpoint, or else from the metrics.
    pub fn read_record(directory: &Path) -> Result<Self> {
        Self::find_record(directory)?.ok_or_else(|| TrainError::NotARun(directory.into()))
    }

    /// Like [`Provenance::read_record`], but returns `None` if `directory` has no run.
    pub(crate) fn find_record(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(PROVENANCE_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                return Self::derive_from_format_1(directory);
            }
            bytes => bytes.map_err(FileError::wrap_read_error(&path))?,
        };
        let describe_error = |error| TrainError::from_corrupt_file(&path, error);
        let Versioned { format, contents } =
            serde_json::from_slice(&bytes).map_err(describe_error)?;
        check_format(&path, format)?;
        serde_json::from_value(contents).map_err(describe_error)
    }

    pub fn is_finished(&self) -> bool {
        self.status == Status::Finished
    }

    /// Describes the progress of an incomplete run, as the predicate of a sentence.
    pub(crate) fn describe_incomplete(&self) -> Option<String> {
        let status = match self.status {
            Status::Finished | Status::Imported => return None,
            Status::Preparing | Status::Unfinished => "is unfinished".into(),
            Status::Diverged { epoch } => format!("diverged in epoch {epoch}"),
        };
        Some(format!(
            "{status}; its weights have reached epoch {} of {}",
            self.epoch_count, self.planned_epoch_count
        ))
    }

    /// Returns a digest that is equal for runs that differ only in their seeds.
    pub fn compute_replicate_key(&self, model: &Model) -> String {
        // The recipe in `model.net` can be edited.
        let recipe = (self.settings.as_ref())
            .map_or_else(|| model.recipe(), |settings| settings.recipe.clone());
        // Format 1 recorded the content only of a divided directory.
        let content = match model.image_options.is_format_1 {
            true => model.divided_directory.map(|checksum| checksum.to_string()),
            false => self.data.as_ref().map(to_json),
        };
        let recipe = Recipe {
            name: String::new(),
            data: content.unwrap_or(recipe.data),
            ..recipe
        };
        let mut freeze = self.flags.freeze.clone().unwrap_or_default();
        freeze.sort();
        // Seeds may each be fine-tuned from their own seed of one earlier recipe.
        let parent = self.parent.as_ref().map(|parent| &parent.replicate_key);
        let init = self.flags.init.as_ref().filter(|_| parent.is_none());
        let (limit, options) = (self.flags.limit, model.image_options);
        let training = (recipe, limit, freeze, parent, init, options);
        let progress = (self.status, self.epoch_count, self.step_count);
        let architecture = print_architecture(&model.network);
        let settings = to_json(&(training, progress));
        compute_digest([architecture.as_bytes(), settings.as_bytes()])
    }

    pub(super) fn add_device(&mut self, device: &Device) {
        let precision = match device {
            Device::Cpu(_) => Precision::F32,
            Device::Cuda(cuda) => cuda.precision,
        };
        let record = DeviceRecord {
            device: device.describe_hardware(),
            precision: precision.to_string(),
        };
        if !self.devices.contains(&record) {
            self.devices.push(record);
        }
    }

    /// Copies the settings and the position of a checkpoint.
    pub(super) fn update_progress(&mut self, state: &State) {
        self.flags = state.overrides.clone();
        self.settings = Some(state.settings.clone());
        self.step_count = state.position.step_count;
        self.network = None;
        self.set_epoch_counts(state.position.epoch_count, state.settings.recipe.epochs);
    }

    pub(super) fn write_record(&self, directory: &Path) -> Result<(), FileError> {
        let record = Versioned {
            format: FORMAT_VERSION,
            contents: self,
        };
        let text = serde_json::to_string_pretty(&record).expect("the record is plain data");
        files::write_bytes(&directory.join(PROVENANCE_FILE), text + "\n")
    }

    fn set_epoch_counts(&mut self, completed: usize, planned: usize) {
        (self.epoch_count, self.planned_epoch_count) = (completed, planned);
        self.status = match completed < planned {
            true => Status::Unfinished,
            false => Status::Finished,
        };
    }

    fn derive_from_format_1(directory: &Path) -> Result<Option<Self>> {
        let mut provenance = Self {
            has_default_augmentation: true,
            ..Self::default()
        };
        // Only resuming needs the checkpoint, so a corrupt one is not an error here.
        if let Ok(state) = State::read_header(&directory.join(CHECKPOINT_FILE)) {
            provenance.update_progress(&state);
        } else if !directory.join(NETWORK_FILE).is_file() {
            return Ok(None);
        } else if directory.join(METRICS_FILE).exists() {
            let network = source::load(&directory.join(NETWORK_FILE), &[])?.network;
            let planned = network.find_recipe(None)?.epochs;
            provenance.set_epoch_counts(read_metrics(directory)?.len(), planned);
        }
        Ok(Some(provenance))
    }
}
