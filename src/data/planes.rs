//! Small images of one size, held in memory and resized to the network's input when read.

use super::crop::{CropMode, get_image_size};
use super::digest::{self, ImageDigest};
use crate::backend::window::compute_luma;
use crate::network::Shape;

/// `[image][channel][row][column]`, grey or RGB.
pub struct PlanarImages {
    pub shape: Shape,
    pub bytes: Vec<u8>,
}

impl PlanarImages {
    /// Equals the digest of the same image in a file.
    pub fn compute_digest(&self, index: usize) -> ImageDigest {
        let image = &self.bytes[index * self.shape.units()..][..self.shape.units()];
        let mut interleaved = vec![[0; 3]; self.shape.count_pixels()];
        for (channel, plane) in (0..3).zip(image.chunks_exact(self.shape.count_pixels()).cycle()) {
            for (pixel, &value) in interleaved.iter_mut().zip(plane) {
                pixel[channel] = value;
            }
        }
        digest::hash_pixels(get_image_size(self.shape), interleaved.as_flattened())
    }

    /// Keeps the images at the ascending `indices`.
    pub fn retain_indices(&mut self, indices: &[usize]) {
        let length = self.shape.units();
        for (target, &source) in indices.iter().enumerate() {
            (self.bytes).copy_within(source * length..(source + 1) * length, target * length);
        }
        self.bytes.truncate(indices.len() * length);
    }

    /// Grey is repeated for every channel, and RGB becomes its luma for one.
    pub fn read_image(&self, index: usize, crop_mode: CropMode, shape: Shape, output: &mut [u8]) {
        let (image_length, pixel_count) = (self.shape.units(), self.shape.count_pixels());
        let mut image = &self.bytes[index * image_length..][..image_length];
        let grey: Vec<u8>;
        if shape.channels < self.shape.channels {
            let get_colour = |pixel| [0, 1, 2].map(|channel| image[channel * pixel_count + pixel]);
            grey = (0..pixel_count).map(get_colour).map(compute_luma).collect();
            image = &grey;
        }
        let targets = output.chunks_exact_mut(shape.count_pixels());
        let planes = image.chunks_exact(pixel_count).cycle();
        let size = get_image_size(self.shape);
        for (channel, (plane, target)) in planes.zip(targets).enumerate() {
            if get_image_size(shape) == size && crop_mode.is_identity() {
                target.copy_from_slice(plane);
            } else {
                target.copy_from_slice(&crop_mode.render_plane(plane, size, shape, channel));
            }
        }
    }
}
