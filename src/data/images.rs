//! One split of a data set, read at a network's input shape.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use super::augment::AugmentationSample;
use super::crop::{CropMode, RgbView};
use super::digest::{self, ImageDigest};
use super::error::{DataError, Result};
use super::listing::select_items;
use super::pack::Pack;
use super::planes::PlanarImages;
use super::{ImageOptions, Listing, decode, names, shapes};
use crate::backend::ImageWindow;
use crate::network::Shape;
use crate::random::Key;

/// A non-empty list of labelled images, all read at one shape.
pub struct Images {
    shape: Shape,
    classes: Vec<String>,
    labels: Vec<u32>,
    pub(super) pixels: PixelStorage,
    /// Each image's digest from when it was first read, or 0 until then.
    digests: Vec<AtomicU64>,
    options: ImageOptions,
    /// The fingerprint of the whole directory, if it has no held-out split of its own.
    pub(super) undivided_fingerprint: Option<u32>,
    pub(super) notes: Vec<String>,
}

pub enum PixelStorage {
    Planes(PlanarImages),
    /// With each image's index in the generated split.
    Shapes(Key, Vec<usize>),
    Files(Listing),
    Pack(Pack),
}

impl PixelStorage {
    pub fn from_planes(shape: Shape, bytes: Vec<u8>) -> Self {
        Self::Planes(PlanarImages { shape, bytes })
    }
}

impl Images {
    pub(super) fn new(
        shape: Shape,
        classes: Vec<String>,
        labels: Vec<u32>,
        mut pixels: PixelStorage,
    ) -> Result<Self> {
        let (is_rgb, mut digests) = match &mut pixels {
            PixelStorage::Planes(planes) => (planes.shape.channels == 3, Vec::new()),
            PixelStorage::Shapes(..) => (false, Vec::new()),
            PixelStorage::Files(_) => (true, Vec::new()),
            PixelStorage::Pack(pack) => (true, std::mem::take(&mut pack.digests)),
        };
        digests.resize(labels.len(), 0);
        if is_rgb && ![1, 3].contains(&shape.channels) {
            return Err(DataError::Channels(shape.channels));
        }
        Ok(Self {
            shape,
            classes,
            digests: digests.into_iter().map(AtomicU64::new).collect(),
            labels,
            pixels,
            options: ImageOptions::default(),
            undivided_fingerprint: None,
            notes: Vec::new(),
        })
    }

    /// Unlabelled image files, for inference. All have the label 0.
    pub fn from_listing(listing: Listing, shape: Shape) -> Result<Self> {
        let (classes, labels) = (vec![String::new()], vec![0; listing.len()]);
        Self::new(shape, classes, labels, PixelStorage::Files(listing))
    }

    /// Sets how images are decoded and cropped.
    ///
    /// # Panics
    /// Unless `options.centre` is in (0, 1].
    pub fn with_options(self, options: ImageOptions) -> Self {
        let is_valid = options.centre > 0.0 && options.centre <= 1.0;
        assert!(is_valid, "centre {} is not in (0, 1]", options.centre);
        Self { options, ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.labels.len()
    }

    pub(crate) fn get_undivided_fingerprint(&self) -> Option<u32> {
        self.undivided_fingerprint
    }

    fn as_listing(&self) -> Option<&Listing> {
        match &self.pixels {
            PixelStorage::Files(listing) => Some(listing),
            _ => None,
        }
    }

    /// The image's file, if it is stored in one of its own.
    pub fn get_path(&self, index: usize) -> Option<PathBuf> {
        let listing = self.as_listing()?;
        (index < listing.len()).then(|| listing.get_path(index))
    }

    /// The image's path relative to the parent of the class directories.
    pub(crate) fn get_relative_path(&self, index: usize) -> Option<&Path> {
        Some(self.as_listing()?.get_name(index))
    }

    /// Messages about the ignored directories and files.
    pub fn get_notes(&self) -> Vec<String> {
        let file_note = self.as_listing().and_then(Listing::describe_ignored_files);
        self.notes.iter().cloned().chain(file_note).collect()
    }

    /// The digests that are available without file access. Reading an image records its digest.
    pub fn get_recorded_digests(&self) -> Vec<Option<ImageDigest>> {
        let get_digest = |index| match self.is_in_memory() {
            true => self.compute_digest(index).ok(),
            false => self.get_cached_digest(index),
        };
        (0..self.len()).into_par_iter().map(get_digest).collect()
    }

    /// Reads the image only if its digest is not yet recorded.
    pub(crate) fn compute_digest(&self, index: usize) -> Result<ImageDigest> {
        if let Some(digest) = self.get_cached_digest(index) {
            return Ok(digest);
        }
        let digest = match &self.pixels {
            PixelStorage::Planes(planes) => planes.compute_digest(index),
            PixelStorage::Shapes(key, indices) => {
                key.fold_index(indices[index] as u64).to_bits().max(1)
            }
            PixelStorage::Files(listing) => decode::compute_file_digest(&listing.get_path(index))?,
            PixelStorage::Pack(pack) => pack.read_image(index, hash_view)?,
        };
        self.record_digest(index, || digest);
        Ok(digest)
    }

    /// Every image's digest, computed in parallel unless it is already recorded.
    pub fn compute_digests(&self) -> Result<Vec<ImageDigest>> {
        let indices = (0..self.len()).into_par_iter();
        indices.map(|index| self.compute_digest(index)).collect()
    }

    /// False for a pack of format 1, whose digests are of the downscaled pixels.
    pub(crate) fn has_source_digests(&self) -> bool {
        !matches!(&self.pixels, PixelStorage::Pack(pack) if !pack.has_digests())
    }

    fn get_cached_digest(&self, index: usize) -> Option<ImageDigest> {
        Some(self.digests[index].load(Ordering::Relaxed)).filter(|&digest| digest != 0)
    }

    fn record_digest(&self, index: usize, compute_digest: impl FnOnce() -> ImageDigest) {
        if self.get_cached_digest(index).is_none() {
            self.digests[index].store(compute_digest(), Ordering::Relaxed);
        }
    }

    pub fn get_shape(&self) -> Shape {
        self.shape
    }

    /// The class names, indexed by label.
    pub fn get_classes(&self) -> &[String] {
        &self.classes
    }

    /// One label per image.
    pub fn get_labels(&self) -> &[u32] {
        &self.labels
    }

    /// Relabels the images with a model's classes, matched by name.
    pub fn with_classes(mut self, classes: &[String]) -> Result<Self> {
        remap_labels(&mut self.labels, &self.classes, classes)?;
        self.classes = classes.to_vec();
        Ok(self)
    }

    /// Keeps the first `limit` images, or evenly spaced ones if they are sorted by class.
    pub fn with_limit(self, limit: Option<usize>) -> Self {
        let total_count = self.len();
        let count = limit.unwrap_or(usize::MAX).clamp(1, total_count);
        let is_in_memory = self.is_in_memory();
        self.filter_indices(|index| match is_in_memory {
            true => index < count,
            false => index * count % total_count < count,
        })
        .expect("the first image is kept")
    }

    /// Keeps the images whose index passes `is_kept`. Returns `None` if none does.
    pub fn filter_indices(mut self, is_kept: impl Fn(usize) -> bool) -> Option<Self> {
        let indices = Vec::from_iter((0..self.labels.len()).filter(|&index| is_kept(index)));
        if indices.len() == self.labels.len() {
            return Some(self);
        }
        match &mut self.pixels {
            PixelStorage::Planes(planes) => planes.retain_indices(&indices),
            PixelStorage::Shapes(_, generated) => *generated = select_items(generated, &indices),
            PixelStorage::Files(listing) => *listing = listing.select_files(&indices),
            PixelStorage::Pack(pack) => pack.entries = select_items(&pack.entries, &indices),
        }
        self.labels = select_items(&self.labels, &indices);
        let digests = indices.iter().map(|&index| self.get_cached_digest(index));
        self.digests = digests.map(|digest| digest.unwrap_or(0).into()).collect();
        (!indices.is_empty()).then_some(self)
    }

    pub(super) fn is_in_memory(&self) -> bool {
        !matches!(self.pixels, PixelStorage::Files(_) | PixelStorage::Pack(_))
    }

    /// Whether reading is a plain copy, which is too fast to benefit from threads.
    pub(super) fn is_read_by_copy(&self, augmentation: Option<AugmentationSample>) -> bool {
        self.select_crop_mode(augmentation).is_identity()
            && matches!(&self.pixels, PixelStorage::Planes(planes) if planes.shape == self.shape)
    }

    fn select_crop_mode(&self, augmentation: Option<AugmentationSample>) -> CropMode {
        let (options, scale) = (self.options, 1.0);
        let random = augmentation.and_then(AugmentationSample::sample_crop_mode);
        random.unwrap_or(CropMode::Centred { options, scale })
    }

    /// One unaugmented image, as `[channel][row][column]`.
    pub(crate) fn read_input(&self, index: usize) -> Result<Vec<u8>> {
        let mut input = vec![0; self.shape.units()];
        self.read_image(index, None, &mut input)?;
        Ok(input)
    }

    /// Writes one image as `[channel][row][column]`.
    pub(super) fn read_image(
        &self,
        index: usize,
        augmentation: Option<AugmentationSample>,
        output: &mut [u8],
    ) -> Result<()> {
        let (crop_mode, shape) = (self.select_crop_mode(augmentation), self.shape);
        match &self.pixels {
            PixelStorage::Planes(planes) => planes.read_image(index, crop_mode, shape, output),
            PixelStorage::Files(_) | PixelStorage::Pack(_) => {
                self.read_rgb(index, |image| image.write_input(crop_mode, shape, output))?;
            }
            PixelStorage::Shapes(key, indices) => {
                shapes::render_image(*key, indices[index], shape, output);
                if !crop_mode.is_identity() {
                    let bytes = output.to_vec();
                    PlanarImages { shape, bytes }.read_image(0, crop_mode, shape, output);
                }
            }
        }
        if let Some(augmentation) = augmentation {
            augmentation.apply_transforms(self.shape, output);
        }
        Ok(())
    }

    /// Writes the random crop of one image file or packed image, for a device to resize.
    pub(super) fn read_window(
        &self,
        index: usize,
        augmentation: Option<AugmentationSample>,
        output: &mut ImageWindow,
    ) -> Result<()> {
        let crop_mode = self.select_crop_mode(augmentation);
        self.read_rgb(index, |image| {
            image.write_window(crop_mode, self.shape, output)
        })
    }

    /// Passes an image file or a packed image to `consume`, and records its digest.
    fn read_rgb(&self, index: usize, consume: impl FnOnce(RgbView)) -> Result<()> {
        match &self.pixels {
            PixelStorage::Files(listing) => {
                let (picture, digest) = listing.open_with_digest(index, self.options)?;
                self.record_digest(index, || digest);
                consume(picture.as_rgb_view());
                Ok(())
            }
            PixelStorage::Pack(pack) => pack.read_image(index, |image| {
                self.record_digest(index, || hash_view(image));
                consume(image);
            }),
            _ => unreachable!("images in memory are planar"),
        }
    }
}

fn hash_view(image: RgbView) -> ImageDigest {
    digest::hash_pixels(image.size, image.bytes)
}

/// Converts `labels` from indices of the classes in `source` to indices of those in `target`.
pub fn remap_labels(labels: &mut [u32], source: &[String], target: &[String]) -> Result<()> {
    // Classes of format 1 may be decomposed, and may even differ only in their normal form.
    let composed = target.iter().map(|name| names::compose_name(name)).zip(0..);
    let indices: HashMap<_, u32> = composed.chain(target.iter().cloned().zip(0..)).collect();
    let find_label = |class: &String| {
        let label = (indices.get(class)).or(indices.get(&names::compose_name(class)));
        label.ok_or_else(|| DataError::UnknownClass(class.clone()))
    };
    let label_map = source.iter().map(find_label).collect::<Result<Vec<_>>>()?;
    for label in labels {
        *label = *label_map[*label as usize];
    }
    Ok(())
}
