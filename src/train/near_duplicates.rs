//! Finding resized and recompressed copies of training images, which have other digests.

use std::collections::HashMap;
use std::path::PathBuf;

use super::settings::find_data;
use super::{Model, TrainingSet};
use crate::data::{Images, Source, Split};

/// A copy's squared distance from its original is at least this many times smaller than that of
/// other training images. A relative bound also suits stimuli that differ in only a few pixels.
const MIN_DISTANCE_RATIO: u64 = 25;

/// A model's training files, indexed by the names that a batch conversion preserves.
pub(super) struct TrainingFiles {
    images: Images,
    indices: HashMap<PathBuf, usize>,
}

impl TrainingFiles {
    /// Returns `None` unless the model's data is a directory of image files that still exists.
    pub fn open_for_model(model: &Model) -> Option<Self> {
        let (data, options) = (model.recipe().data, model.image_options);
        if Source::is_dataset_name(&data) {
            return None;
        }
        let source = find_data(&data, options.is_format_1, &mut |_| {}).ok()?;
        if !source.is_from_image_files() {
            return None;
        }
        let images = source.open(Split::Train, model.input(), None).ok()?;
        let indices = (0..images.get_labels().len())
            .map(|index| Some((get_stem_path(&images, index)?, index)))
            .collect::<Option<_>>()?;
        let images = images.with_options(options);
        Some(Self { images, indices })
    }

    /// Whether image `index` of `images` is a copy of a file in `training_set`: it has that file's
    /// stem and nearly the same pixels at the model's input.
    pub fn has_original(&self, images: &Images, index: usize, training_set: &TrainingSet) -> bool {
        let is_trained =
            |index| matches!(training_set.contains_image(&self.images, index), Ok(true));
        self.find_original(images, index).is_some_and(is_trained)
    }

    fn find_original(&self, images: &Images, index: usize) -> Option<usize> {
        let original_index = *self.indices.get(&get_stem_path(images, index)?)?;
        let original = self.images.read_input(original_index).ok()?;
        let compute_distance = |images: &Images, index| {
            let pixels = images.read_input(index).ok()?;
            let differences = pixels.iter().zip(&original).map(|(a, b)| a.abs_diff(*b));
            let squares = differences.map(|value| u64::from(value).pow(2));
            Some(squares.sum::<u64>())
        };
        // Adjacent files may be frames of one video, so distant ones give the typical distance.
        let image_count = self.images.get_labels().len();
        let other_distance = [image_count / 3, 2 * image_count / 3]
            .into_iter()
            .map(|offset| (original_index + offset.max(1)) % image_count)
            .filter_map(|other_index| compute_distance(&self.images, other_index))
            .min()?;
        let is_copy = MIN_DISTANCE_RATIO * compute_distance(images, index)? <= other_distance;
        is_copy.then_some(original_index)
    }
}

fn get_stem_path(images: &Images, index: usize) -> Option<PathBuf> {
    Some(images.get_relative_path(index)?.with_extension(""))
}
