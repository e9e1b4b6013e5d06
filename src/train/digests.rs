//! Identifying images and data sets by their content.

use bytemuck::cast_slice;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::data::{DataError, ImageDigest, Images};

/// The images that a model, or a run that it was initialised from, has trained on.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingSet {
    /// Ascending and distinct.
    pub(super) digests: Vec<ImageDigest>,
    /// False if some are unidentified, as in runs and packs of format 1.
    pub(super) is_complete: bool,
}

impl Default for TrainingSet {
    fn default() -> Self {
        Self {
            digests: Vec::new(),
            is_complete: true,
        }
    }
}

impl TrainingSet {
    pub(crate) fn contains_image(&self, images: &Images, index: usize) -> Result<bool, DataError> {
        let is_listed = |digest| self.digests.binary_search(&digest).is_ok();
        Ok(!self.digests.is_empty() && is_listed(images.compute_digest(index)?))
    }

    /// Adds every image of `split`, reading only the files that no pass has read.
    pub fn insert_split(&mut self, split: &Images) -> Result<(), DataError> {
        self.insert_digests(split.compute_digests()?);
        self.is_complete &= split.has_source_digests();
        Ok(())
    }

    /// Adds the images of `split` that can be read.
    pub(super) fn insert_readable(&mut self, split: &Images) {
        self.insert_digests(compute_readable_digests(split).into_iter().flatten());
    }

    pub(super) fn insert_digests(&mut self, digests: impl IntoIterator<Item = ImageDigest>) {
        self.digests.extend(digests);
        self.digests.sort_unstable();
        self.digests.dedup();
    }
}

/// A digest of each split's classes, labels and images, in their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFingerprint {
    pub training: String,
    pub held_out: String,
}

impl DataFingerprint {
    pub(super) fn from_splits(training: &Images, held_out: &Images) -> Result<Self, DataError> {
        let digest_split = |images: &Images| {
            let (classes, digests) = (images.get_classes().join("\0"), images.compute_digests()?);
            let labels = cast_slice(images.get_labels());
            let parts = [classes.as_bytes(), labels, cast_slice(&digests)];
            Ok::<_, DataError>(compute_digest(parts))
        };
        Ok(Self {
            training: digest_split(training)?,
            held_out: digest_split(held_out)?,
        })
    }
}

/// Returns the digest of each image, or `None` if it cannot be read.
pub(super) fn compute_readable_digests(images: &Images) -> Vec<Option<ImageDigest>> {
    let indices = (0..images.get_labels().len()).into_par_iter();
    (indices.map(|index| images.compute_digest(index).ok())).collect()
}

/// Returns the 128-bit XXH3 of `parts` and their lengths, in hexadecimal.
pub(super) fn compute_digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = XxHash3_128::new();
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    format!("{:032x}", hasher.finish_128())
}
