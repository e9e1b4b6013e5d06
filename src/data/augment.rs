//! Random crops, shifts and horizontal flips.

use super::crop::CropMode;
use crate::backend::SampleDescriptor;
use crate::network::{Augmentation, Shape};
use crate::random::Key;

/// The augmentations of one image in one epoch.
#[derive(Clone, Copy)]
pub struct AugmentationSample<'a> {
    pub augmentations: &'a [Augmentation],
    pub key: Key,
}

enum Transform {
    /// The y and x offsets, positive downwards and to the right.
    Shift([isize; 2]),
    Flip,
}

impl AugmentationSample<'_> {
    /// The random crop, if any, which precedes [`Self::apply_transforms`].
    pub fn sample_crop_mode(self) -> Option<CropMode> {
        self.augmentations.iter().find_map(|entry| match *entry {
            Augmentation::ResizedCrop { area, stretch, .. } => {
                let key = self.key.fold_name("window");
                Some(CropMode::Random { area, stretch, key })
            }
            _ => None,
        })
    }

    fn sample_transforms(self) -> impl Iterator<Item = Transform> {
        let indexed_augmentations = self.augmentations.iter().zip(0..);
        indexed_augmentations.filter_map(move |(augmentation, index)| {
            let key = self.key.fold_index(index);
            match *augmentation {
                Augmentation::Crop(padding) => Some(Transform::Shift([0, 1].map(|axis| {
                    key.fold_index(axis).sample_index(2 * padding + 1) as isize - padding as isize
                }))),
                Augmentation::Flip => (key.sample_index(2) == 1).then_some(Transform::Flip),
                Augmentation::ResizedCrop { .. } => None,
            }
        })
    }

    pub fn apply_transforms(self, shape: Shape, image: &mut [u8]) {
        for transform in self.sample_transforms() {
            match transform {
                Transform::Shift([y_offset, x_offset]) => {
                    for plane in image.chunks_exact_mut(shape.count_pixels()) {
                        shift_values(plane, y_offset * shape.width as isize);
                        for row in plane.chunks_exact_mut(shape.width) {
                            shift_values(row, x_offset);
                        }
                    }
                }
                Transform::Flip => image.chunks_mut(shape.width).for_each(<[u8]>::reverse),
            }
        }
    }

    /// Encodes the transforms of [`Self::apply_transforms`] for a device to apply.
    pub fn transform_descriptor(self, shape: Shape, start: SampleDescriptor) -> SampleDescriptor {
        let transforms = self.sample_transforms();
        transforms.fold(start, |descriptor, transform| match transform {
            Transform::Shift(offsets) => descriptor.translate_image(offsets, shape),
            Transform::Flip => descriptor.flip_image(shape),
        })
    }
}

/// Shifts `values` by `offset`, and pads with zeros.
fn shift_values(values: &mut [u8], offset: isize) {
    let padding_length = offset.unsigned_abs().min(values.len());
    let retained_length = values.len() - padding_length;
    if offset >= 0 {
        values.copy_within(..retained_length, padding_length);
        values[..padding_length].fill(0);
    } else {
        values.copy_within(padding_length.., 0);
        values[retained_length..].fill(0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn collect_outcomes(augmentation: Augmentation) -> BTreeSet<Vec<u8>> {
        let augmentations = &[augmentation];
        let augment_image = |key| {
            let mut image = Vec::from_iter(1..=12);
            let sample = AugmentationSample { augmentations, key };
            sample.apply_transforms(Shape::new(2, 2, 3), &mut image);
            image
        };
        (0..500).map(Key::new).map(augment_image).collect()
    }

    #[test]
    fn samples_every_window_of_padded_image() {
        let get_padded_pixel = |channel: u8, y: u8, x: u8| match (y, x) {
            (3..=4, 3..=5) => 1 + 6 * channel + 3 * (y - 3) + (x - 3),
            _ => 0,
        };
        let extract_window = |corner: u8| -> Vec<u8> {
            let get_pixel =
                |i: u8| get_padded_pixel(i / 6, corner / 7 + i / 3 % 2, corner % 7 + i % 3);
            (0..12).map(get_pixel).collect()
        };
        let expected = (0..49).map(extract_window).collect();
        assert_eq!(collect_outcomes(Augmentation::Crop(3)), expected);
    }

    #[test]
    fn flips_all_channels_or_none() {
        let flipped = vec![3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10];
        let expected = [(1..=12).collect(), flipped].into();
        assert_eq!(collect_outcomes(Augmentation::Flip), expected);
    }
}
