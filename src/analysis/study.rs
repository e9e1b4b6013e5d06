//! The runs that are analysed together, grouped into replicates.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::AnalysisError::{DuplicateRun, InvalidInput, NoData};
use super::table::{Table, row};
use super::{Observer, Progress, Result};
use crate::data::{DownloadProgress, Images};
use crate::files::FileError;
use crate::lower::ParameterTable;
use crate::network::Network;
use crate::train::{Device, DeviceChoice, Metrics, Model, Provenance, Run};

/// The names of the values of [`StudyRun::get_accuracy`].
pub const ACCURACIES: [&str; 2] = ["top-1", "top-5"];
/// The number of images for dR, as in the paper.
pub const RESPONSE_IMAGE_COUNT: usize = 1000;

/// One or more runs. Statistics pool only the runs of one architecture.
#[derive(Default)]
pub struct Study {
    pub runs: Vec<StudyRun>,
    pub architectures: Vec<Architecture>,
    /// About incomplete runs, and runs that share a network but are not pooled.
    pub notes: Vec<String>,
    /// The device that runs the models. The default is the CPU.
    pub device: Option<Device>,
}

/// The weights are loaded on demand, so that a study holds one model at a time.
pub struct StudyRun {
    /// The path as given.
    pub name: String,
    directory: PathBuf,
    /// Up to the epoch of the saved weights.
    pub metrics: Vec<Metrics>,
    /// An index into [`Study::architectures`].
    pub architecture: usize,
    parameter_count: usize,
}

/// Runs that differ only in their seeds.
pub struct Architecture {
    /// The group name, or `architecture N` in order of first appearance.
    pub name: String,
    /// Without recipes.
    pub network: Network,
    /// From the first run.
    pub layout: ParameterTable,
    /// Indices into [`Study::runs`].
    pub runs: Vec<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HeldOutOptions {
    /// A data set name or path that overrides each run's.
    pub data: Option<String>,
    pub limit: Option<usize>,
}

impl Study {
    pub(super) fn open_device(&self) -> Result<Device> {
        let open_cpu = || Device::open(DeviceChoice::Cpu);
        Ok(self.device.map_or_else(open_cpu, Ok)?)
    }

    /// A run with a group name is pooled only within that group, which names its architecture.
    /// Sweep cells share their seeds, so their runs are not replicates of each other.
    pub fn from_groups(
        directories: impl IntoIterator<Item = (impl AsRef<Path>, Option<String>)>,
    ) -> Result<Self> {
        let (mut study, mut canonical_paths) = (Self::default(), HashSet::new());
        let mut architecture_indices = HashMap::new();
        let mut identities = HashMap::<_, Vec<(Option<String>, String)>>::new();
        for (directory, group) in directories {
            let directory = directory.as_ref();
            let (model, name) = (Model::load(directory)?, directory.display().to_string());
            let wrap_error = FileError::wrap_read_error(directory);
            if !canonical_paths.insert(directory.canonicalize().map_err(wrap_error)?) {
                return Err(InvalidInput(format!("the run {name} is given twice")));
            }
            if model.weights.iter().flatten().any(|w| !w.is_finite()) {
                return Err(InvalidInput(format!("{name} has non-finite weights")));
            }
            let provenance = Provenance::read_record(directory)?;
            let mut metrics = Run::read_metrics(directory)?;
            let replicate_key = provenance.compute_replicate_key(&model);
            let mut keys = vec![("identical weights", model.compute_weights_digest())];
            // One seed gives slightly different weights on another device.
            if let (Some(settings), None) = (&provenance.settings, &provenance.parent) {
                let key = format!("{replicate_key} {}", settings.seed);
                keys.push(("the same recipe and seed", key));
            }
            for (reason, key) in keys {
                let earlier = identities.entry((reason, key)).or_default();
                // Runs of different sweep cells may coincide, and are never pooled.
                let duplicate = (earlier.iter())
                    .find(|(other, _)| group.is_none() || other.is_none() || *other == group);
                if let Some((_, other)) = duplicate {
                    let runs = [other.clone(), name];
                    return Err(DuplicateRun { runs, reason });
                }
                earlier.push((group.clone(), name.clone()));
            }
            if let Some(description) = provenance.describe_incomplete() {
                study.notes.push(format!("{name} {description}."));
                metrics.retain(|metrics| metrics.epoch <= provenance.epoch_count);
            }
            let architecture = *architecture_indices
                .entry((group.clone(), replicate_key))
                .or_insert_with(|| study.add_architecture(group, &model, &name));
            let run_index = study.runs.len();
            study.architectures[architecture].runs.push(run_index);
            study.runs.push(StudyRun {
                name,
                directory: directory.into(),
                metrics,
                architecture,
                parameter_count: model.layout.count_parameters(),
            });
        }
        Ok(study)
    }

    /// Returns the index of the new architecture, whose first run is `run_name`.
    fn add_architecture(&mut self, group: Option<String>, model: &Model, run_name: &str) -> usize {
        let network = model.network.clone().with_recipes(Vec::new());
        let index = self.architectures.len();
        let similar = self.architectures.iter().find(|other| match &group {
            Some(group) => other.name == *group,
            None => other.network == network,
        });
        if let Some(other) = similar.map(|other| &self.runs[other.runs[0]].name) {
            let reason = "they differ in recipe, data or epochs trained";
            let note = format!("{run_name} is not pooled with {other}: {reason}.");
            self.notes.push(note);
        }
        let name = group.filter(|_| similar.is_none());
        self.architectures.push(Architecture {
            name: name.unwrap_or_else(|| format!("architecture {}", index + 1)),
            network,
            layout: model.layout.clone(),
            runs: Vec::new(),
        });
        index
    }

    pub fn list_input_paths(&self) -> impl Iterator<Item = PathBuf> {
        (self.runs.iter()).flat_map(|run| Run::list_files(&run.directory))
    }

    /// Pairs the name of each run with its entry in `results`.
    pub fn zip_names<'a, T>(&'a self, results: &'a [T]) -> impl Iterator<Item = (&'a str, &'a T)> {
        self.runs.iter().map(|run| run.name.as_str()).zip(results)
    }

    /// The architectures with more than one run.
    pub fn iter_replicated(&self) -> impl Iterator<Item = &Architecture> {
        (self.architectures.iter()).filter(|architecture| architecture.runs.len() > 1)
    }

    pub fn build_run_table(&self) -> Table<'_> {
        let columns = "run architecture parameters epochs top1 top5";
        Table::new("runs", columns, || {
            self.runs.iter().map(|run| {
                let architecture = &self.architectures[run.architecture].name;
                let epochs = run.metrics.last().map(|last| last.epoch);
                let accuracies = [0, 1].map(|index| run.get_accuracy(index));
                row![run.name, architecture, run.parameter_count, epochs; accuracies]
            })
        })
    }
}

impl Architecture {
    /// `results` has one entry per run of the study.
    pub fn select_runs<'a, T>(&self, results: &'a [T]) -> impl Iterator<Item = &'a T> {
        self.runs.iter().map(|&index| &results[index])
    }
}

impl StudyRun {
    pub fn load_model(&self) -> Result<Model> {
        Ok(Model::load(&self.directory)?)
    }

    /// The final held-out accuracy. `index` is into [`ACCURACIES`].
    pub fn get_accuracy(&self, index: usize) -> Option<f64> {
        (self.metrics.last()).map(|last| [last.val_top1, last.val_top5][index])
    }
}

impl HeldOutOptions {
    /// A limit that is meant for lesions can only lower the image count for dR.
    pub fn limit_to_response_count(&self) -> Self {
        let limit = self.limit.filter(|&limit| limit < RESPONSE_IMAGE_COUNT);
        let data = self.data.clone();
        Self { data, limit }
    }

    /// Appends to `notes` if images are excluded.
    pub(super) fn open_images(
        &self,
        run: &StudyRun,
        model: &Model,
        notes: &mut Vec<String>,
        observer: Observer,
    ) -> Result<Images> {
        let mut on_download = |state: DownloadProgress| observer(Progress::Downloading(state));
        let data = self.data.clone().unwrap_or(model.recipe().data);
        let run = run.name.clone();
        let held_out = match model.open_held_out(&data, self.limit, &mut on_download) {
            Ok(held_out) => held_out,
            Err(cause) => return Err(NoData { run, cause }),
        };
        notes.extend(held_out.notes.iter().map(|note| format!("{run}: {note}")));
        Ok(held_out.images)
    }
}
