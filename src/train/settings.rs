//! A network's recipe, with the fields that the user overrides.

use std::io;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{Result, TrainError};
use crate::data::{DataError, DownloadProgress, ImageOverrides, Source};
use crate::files::FileError;
use crate::network::{Augmentation, Network, Recipe, Schedule};
use crate::syntax;

/// Replacements for a recipe's fields. A resumed run keeps its original value where one is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    pub recipe: Option<String>,
    pub data: Option<String>,
    pub epochs: Option<usize>,
    pub batch: Option<usize>,
    pub lr: Option<f64>,
    /// The maximum number of images from each split.
    pub limit: Option<usize>,
    pub seed: Option<u64>,
    pub augment: Option<Vec<Augmentation>>,
    /// The run directory of the initial weights.
    pub init: Option<PathBuf>,
    /// Patterns for [`Model::select_tensors`](super::Model::select_tensors).
    pub freeze: Option<Vec<String>>,
    /// How images are decoded and framed.
    #[serde(default)]
    pub image: ImageOverrides,
}

/// Everything besides the network and the images that determines a run's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Its `data` is a name or an absolute path.
    pub recipe: Recipe,
    pub limit: Option<usize>,
    pub seed: u64,
    pub freeze: Vec<String>,
}

impl Overrides {
    /// Applies the overrides to a recipe of `network`, whose data path is relative to `directory`.
    pub(crate) fn resolve_settings(&self, network: &Network, directory: &Path) -> Result<Settings> {
        let mut recipe = network.find_recipe(self.recipe.as_deref())?;
        recipe.data = match &self.data {
            Some(data) => resolve_data_path(data, Path::new(""))?,
            None => resolve_data_path(&recipe.data, directory)?,
        };
        recipe.epochs = self.epochs.unwrap_or(recipe.epochs);
        recipe.batch = self.batch.unwrap_or(recipe.batch);
        recipe.optimizer.lr = self.lr.unwrap_or(recipe.optimizer.lr);
        recipe.augment = self.augment.clone().or(recipe.augment);
        let counts = [("epochs", recipe.epochs), ("batch", recipe.batch)];
        if let Some((name, _)) = counts.iter().find(|(_, count)| *count == 0) {
            return Err(TrainError::ZeroValue(name));
        }
        Ok(Settings {
            recipe,
            limit: self.limit,
            seed: self.seed.unwrap_or(0),
            freeze: self.freeze.clone().unwrap_or_default(),
        })
    }

    pub(super) fn fill_from(self, previous: Self) -> Self {
        Self {
            recipe: self.recipe.or(previous.recipe),
            data: self.data.or(previous.data),
            epochs: self.epochs.or(previous.epochs),
            batch: self.batch.or(previous.batch),
            lr: self.lr.or(previous.lr),
            limit: self.limit.or(previous.limit),
            seed: self.seed.or(previous.seed),
            augment: self.augment.or(previous.augment),
            init: self.init.or(previous.init),
            freeze: self.freeze.or(previous.freeze),
            image: self.image.with_fallback(previous.image),
        }
    }
}

impl Settings {
    /// Checks that these settings reproduce the steps taken under `previous`. The data may have
    /// moved, so it is compared by content elsewhere.
    pub(crate) fn check_resumable(&self, previous: &Self) -> Result {
        let (current, original) = (&self.recipe, &previous.recipe);
        let is_open_ended = matches!(current.schedule, Schedule::Constant | Schedule::Step { .. });
        if current.epochs != original.epochs && !(is_open_ended && current.epochs > original.epochs)
        {
            return Err(TrainError::ResumeMismatch(format!(
                "the run's epochs are {}, not {} (only a constant or step schedule can be extended)",
                original.epochs, current.epochs
            )));
        }
        let fields = [
            ("batch", current.batch == original.batch),
            ("lr", current.optimizer.lr == original.optimizer.lr),
            ("optimizer", current.optimizer == original.optimizer),
            ("schedule", current.schedule == original.schedule),
            ("augment", current.augment == original.augment),
            ("limit", self.limit == previous.limit),
            ("seed", self.seed == previous.seed),
            ("freeze", self.freeze == previous.freeze),
        ];
        match fields.iter().find(|(_, is_equal)| !is_equal) {
            Some((name, _)) => Err(TrainError::from_changed_setting(&format!(
                "another `{name}`"
            ))),
            None => Ok(()),
        }
    }
}

/// Finds `data` under the current layout rules, or under those of format 1.
pub(super) fn find_data(
    data: &str,
    is_format_1: bool,
    progress: &mut dyn FnMut(DownloadProgress),
) -> Result<Source, DataError> {
    match is_format_1 {
        true => Source::find_format_1(data, progress),
        false => Source::find(data, progress),
    }
}

/// Makes a data path absolute, since a run is used from other working directories.
pub(crate) fn resolve_data_path(data: &str, base_directory: &Path) -> Result<String, FileError> {
    if Source::is_dataset_name(data) {
        return Ok(data.into());
    }
    let path = base_directory.join(data);
    let absolute = path::absolute(&path).map_err(FileError::wrap_read_error(&path))?;
    let text = absolute.display().to_string();
    if !syntax::is_quotable(&text) {
        let cause = "a run cannot store a path that has a double quote or a control character, or \
                     is not UTF-8. Rename it, or link to it from elsewhere";
        let cause = io::Error::other(cause);
        return Err(FileError::wrap_error("use", &absolute)(cause));
    }
    Ok(text)
}
