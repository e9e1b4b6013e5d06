//! Selecting the images that a model may be evaluated on.

use std::borrow::Cow;

use rayon::prelude::*;
use same_file::is_same_file;

use super::near_duplicates::TrainingFiles;
use super::settings::find_data;
use super::{Model, TrainingSet};
use crate::data::{DataError, DownloadProgress, Images, Source, Split};

const UNIDENTIFIED_NOTE: &str = "The run's training images cannot be identified, so only the \
                                 held-out tenth of each class is scored.";

/// Labelled images that a model has not trained on.
pub struct HeldOutImages {
    pub images: Images,
    /// The number of training images that were excluded.
    pub excluded_count: usize,
    /// Messages for the user about exclusions.
    pub notes: Vec<String>,
}

impl Model {
    /// Opens at most `limit` images of `data`, with the model's labels: the held-out split, or all of a
    /// directory of classes that is not the run's own. Images in its [`TrainingSet`] are excluded.
    pub fn open_held_out(
        &self,
        data: &str,
        limit: Option<usize>,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<HeldOutImages, DataError> {
        let mut notes = Vec::new();
        let run_source = self.find_run_source(data, progress)?;
        let mut training_set = Cow::Borrowed(&self.training_set);
        let images = if let Some(source) = &run_source {
            // With the limit applied first, these are the images of the run's validation.
            source.open(Split::Test, self.input(), limit)?
        } else {
            let source = Source::find(data, progress)?;
            training_set = self.recover_training_set();
            match source.open_undivided(self.input())? {
                Some(images) if training_set.is_complete => images,
                undivided => {
                    notes.extend(undivided.map(|_| UNIDENTIFIED_NOTE.into()));
                    source.open(Split::Test, self.input(), None)?
                }
            }
        };
        let images = (images.with_options(self.image_options)).with_classes(&self.classes)?;
        let image_count = images.get_labels().len();
        let has_other_files = run_source.is_none() && images.get_path(0).is_some();
        let files = has_other_files.then(|| TrainingFiles::open_for_model(self));
        let files = files.flatten();
        let is_training_image = |index| {
            let has_original =
                |files: &TrainingFiles| files.has_original(&images, index, &training_set);
            Ok(training_set.contains_image(&images, index)? || files.iter().any(has_original))
        };
        let results = (0..image_count).into_par_iter().map(is_training_image);
        let is_excluded = results.collect::<Result<Vec<_>, DataError>>()?;
        let images = (images.filter_indices(|index| !is_excluded[index]))
            .ok_or(DataError::NoHeldOutImages(image_count))?;
        let excluded_count = image_count - images.get_labels().len();
        notes.extend(images.get_notes());
        notes.extend(describe_excluded_images(excluded_count));
        Ok(HeldOutImages {
            images: images.with_limit(limit),
            excluded_count,
            notes,
        })
    }

    /// Opens `data` with the run's layout rules, if it is the recipe's data or an exact copy of the
    /// directory that training split.
    fn find_run_source(
        &self,
        data: &str,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<Option<Source>, DataError> {
        let run_data = self.recipe().data;
        let is_run_path = data == run_data || is_same_file(data, run_data).unwrap_or(false);
        if !is_run_path && self.divided_directory.is_none() {
            return Ok(None);
        }
        let source = find_data(data, self.image_options.is_format_1, progress);
        let is_copy = |source: &Source| {
            let images = source.open_undivided(self.input()).ok().flatten();
            images.and_then(|images| images.get_undivided_fingerprint()) == self.divided_directory
        };
        match is_run_path {
            true => source.map(Some),
            // The caller opens other data again, and reports its errors.
            false => Ok(source.ok().filter(is_copy)),
        }
    }

    /// Returns the training set. Version 0.1 stored none, so its data is read again if it exists.
    pub(super) fn recover_training_set(&self) -> Cow<'_, TrainingSet> {
        if self.training_set.is_complete || !self.training_set.digests.is_empty() {
            return Cow::Borrowed(&self.training_set);
        }
        let (data, mut recovered) = (self.recipe().data, TrainingSet::default());
        // A named data set has fixed splits, so it need not be downloaded.
        if !Source::is_dataset_name(&data) {
            let source = Source::find_format_1(&data, &mut |_| {});
            let training = source.and_then(|source| source.open(Split::Train, self.input(), None));
            recovered.is_complete = training.is_ok_and(|training| {
                recovered.insert_readable(&training);
                training.has_source_digests()
                    && training.get_undivided_fingerprint() == self.divided_directory
            });
        }
        Cow::Owned(recovered)
    }
}

pub(super) fn describe_excluded_images(image_count: usize) -> Option<String> {
    let noun = if image_count == 1 { "image" } else { "images" };
    (image_count > 0).then(|| format!("Excluded {image_count} {noun} that the run trained on."))
}
