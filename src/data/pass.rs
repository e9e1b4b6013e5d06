//! One pass over a split, in prefetched batches.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use rayon::prelude::*;

use super::augment::AugmentationSample;
use super::error::{DataError, Result};
use super::{Images, options};
use crate::backend::{Batch, BatchSource, ImageWindow, SampleDescriptor};
use crate::network::Augmentation;
use crate::random::Key;

/// Several times CIFAR. Cached images are staged in host memory before the upload.
const MAX_CACHED_BYTES: usize = 1 << 30;
/// The batches in memory: one in use, one ready, and one being read.
const BUFFER_COUNT: usize = 3;

/// The part of the input pipeline that a device runs.
#[derive(Clone, Copy)]
pub enum InputMode {
    /// It receives augmented pixels.
    Host,
    /// It holds the split, and shifts and flips it.
    DeviceCache,
    /// It resizes, shifts and flips random crops of image files and packs. Other data is as for `Host`.
    DeviceResize,
}

/// An order of images, divided into batches. Each batch can be read independently.
pub struct Pass<'a> {
    images: &'a Images,
    order: Vec<usize>,
    batch_size: usize,
    augmentation: Option<AugmentationSample<'a>>,
}

impl<'a> Pass<'a> {
    /// Every image in order, without augmentation.
    pub fn plain(images: &'a Images, batch_size: usize) -> Self {
        Self {
            images,
            order: (0..images.len()).collect(),
            batch_size,
            augmentation: None,
        }
    }

    /// A training epoch, which depends only on `key`. A last batch of one image is dropped, because
    /// its batch-norm variance would be zero.
    pub fn create_shuffled(
        images: &'a Images,
        batch_size: usize,
        augmentations: &'a [Augmentation],
        key: Key,
    ) -> Self {
        let mut pass = Self::plain(images, batch_size);
        key.fold_name("order").shuffle_items(&mut pass.order);
        if pass.order.len() > batch_size && pass.order.len() % batch_size == 1 {
            pass.order.pop();
        }
        pass.augmentation = Some(AugmentationSample {
            augmentations,
            key: key.fold_name("augment"),
        });
        pass
    }

    /// The number of batches.
    pub fn batches(&self) -> usize {
        self.order.len().div_ceil(self.batch_size)
    }

    /// Calls `consume` on each batch of `range` until it fails. Another thread prefetches batches.
    pub fn for_each<E: From<DataError>>(
        &self,
        range: Range<usize>,
        mut consume: impl FnMut(Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.prefetch_batches(range, Self::read_pixels, |indices, pixels| {
            let labels = indices.iter().map(|&index| self.images.get_labels()[index]);
            let labels = &Vec::from_iter(labels);
            consume(Batch { pixels, labels })
        })
    }

    /// Runs `read_batch` on another thread, and passes its results and their indices to `consume`.
    fn prefetch_batches<T: Clone + Send, E: From<DataError>>(
        &self,
        range: Range<usize>,
        read_batch: impl Fn(&Self, &[usize], Vec<T>) -> Result<Vec<T>> + Send,
        mut consume: impl FnMut(&[usize], &[T]) -> Result<(), E>,
    ) -> Result<(), E> {
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(1);
            // New buffers would be faulted in for every batch, and accumulate in the allocator.
            let (buffer_sender, recycled_buffers) = mpsc::channel();
            let new_buffers = std::iter::repeat_n(Vec::new(), BUFFER_COUNT);
            let buffers = new_buffers.chain(recycled_buffers);
            let batches = self.select_batches(range).zip(buffers);
            let mut batches =
                batches.map(move |(indices, buffer)| (indices, read_batch(self, indices, buffer)));
            scope.spawn(move || batches.try_for_each(|batch| sender.send(batch)).is_ok());
            for (indices, buffer) in receiver {
                let buffer = buffer?;
                consume(indices, &buffer)?;
                // The reader may have finished.
                buffer_sender.send(buffer).ok();
            }
            Ok(())
        })
    }

    /// Reads all of `images` for a device cache, if they fit in `available_bytes`.
    pub(crate) fn read_cacheable_pixels(
        images: &Images,
        augmentations: &[Augmentation],
        available_bytes: usize,
    ) -> Result<Option<Vec<u8>>> {
        let max_bytes = available_bytes.min(MAX_CACHED_BYTES);
        let is_too_large = images.len() * images.get_shape().units() > max_bytes;
        // Cached images are shifted and flipped, but not resized.
        let has_resized_crop = options::has_resized_crop(augmentations);
        if is_too_large || !images.is_in_memory() || has_resized_crop {
            return Ok(None);
        }
        let pass = Pass::plain(images, 1);
        Ok(Some(pass.read_pixels(&pass.order, Vec::new())?))
    }

    /// As [`Self::for_each`], but leaves the work of `mode` to the device.
    pub(crate) fn feed_batches<E: From<DataError>>(
        &self,
        range: Range<usize>,
        mode: InputMode,
        mut consume: impl FnMut(BatchSource) -> Result<(), E>,
    ) -> Result<(), E> {
        let augmentations = self.augmentation.map_or_default(|all| all.augmentations);
        let has_windows = !self.images.is_in_memory() && options::has_resized_crop(augmentations);
        match mode {
            InputMode::DeviceCache => self.select_batches(range).try_for_each(|indices| {
                let samples = self.describe_samples(indices, indices.iter().copied());
                consume(BatchSource::DeviceCache(&samples))
            }),
            InputMode::DeviceResize if has_windows => {
                self.prefetch_batches(range, Self::read_windows, |indices, windows| {
                    let samples = self.describe_samples(indices, 0..);
                    consume(BatchSource::Windows(windows, &samples))
                })
            }
            _ => self.for_each(range, |batch| consume(BatchSource::Pixels(batch))),
        }
    }

    /// `device_indices` has each image's index in the array that the device reads.
    fn describe_samples(
        &self,
        indices: &[usize],
        device_indices: impl Iterator<Item = usize>,
    ) -> Vec<SampleDescriptor> {
        let shape = self.images.get_shape();
        let describe_sample = |(&index, device_index): (&usize, _)| {
            let label = self.images.get_labels()[index];
            let start = SampleDescriptor::from_image(device_index, label, shape);
            let augmentation = self.get_augmentation(index);
            augmentation.map_or(start, |sample| sample.transform_descriptor(shape, start))
        };
        Vec::from_iter(indices.iter().zip(device_indices).map(describe_sample))
    }

    fn select_batches(&self, range: Range<usize>) -> impl Iterator<Item = &[usize]> {
        let batches = self.order.chunks(self.batch_size);
        batches.take(range.end).skip(range.start)
    }

    fn get_augmentation(&self, index: usize) -> Option<AugmentationSample<'a>> {
        self.augmentation.map(|augmentation| AugmentationSample {
            key: augmentation.key.fold_index(index as u64),
            ..augmentation
        })
    }

    fn read_pixels(&self, indices: &[usize], mut pixels: Vec<u8>) -> Result<Vec<u8>> {
        let image_length = self.images.get_shape().units();
        pixels.resize(indices.len() * image_length, 0);
        let is_serial = self.images.is_read_by_copy(self.augmentation);
        let images = pixels.par_chunks_exact_mut(image_length).zip(indices);
        let images = images.with_min_len(if is_serial { indices.len() } else { 1 });
        images.try_for_each(|(output, &index)| {
            (self.images).read_image(index, self.get_augmentation(index), output)
        })?;
        Ok(pixels)
    }

    fn read_windows(
        &self,
        indices: &[usize],
        mut windows: Vec<ImageWindow>,
    ) -> Result<Vec<ImageWindow>> {
        windows.resize_with(indices.len(), ImageWindow::default);
        let images = windows.par_iter_mut().zip(indices);
        images.try_for_each(|(output, &index)| {
            (self.images).read_window(index, self.get_augmentation(index), output)
        })?;
        Ok(windows)
    }
}
