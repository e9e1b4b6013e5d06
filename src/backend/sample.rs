//! Selects and augments one image of a data set that is cached on a device.

use bytemuck::{Pod, Zeroable};

use crate::network::Shape;

/// Within `top..bottom` and `left..right`, output pixel `(y, x)` is pixel
/// `(y + y_offset, x × x_step + x_offset)` of cached image `image`. Other pixels are zero.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SampleDescriptor {
    pub image: i32,
    pub label: i32,
    pub y_offset: i32,
    pub x_offset: i32,
    pub x_step: i32,
    pub top: i32,
    pub bottom: i32,
    pub left: i32,
    pub right: i32,
}

impl SampleDescriptor {
    pub(super) const C_DECLARATION: &str = "struct SampleDescriptor { int image, label, y_offset, \
                                            x_offset, x_step, top, bottom, left, right; };\n";

    /// Selects the whole of `image`, without augmentation.
    pub fn from_image(image: usize, label: u32, shape: Shape) -> Self {
        Self {
            image: image as i32,
            label: label as i32,
            x_step: 1,
            bottom: shape.height as i32,
            right: shape.width as i32,
            ..Self::default()
        }
    }

    /// Translates the output by `[y, x]` pixels, with zero padding.
    pub fn translate_image(self, [y, x]: [isize; 2], shape: Shape) -> Self {
        let (height, width) = (shape.height as i32, shape.width as i32);
        let y = y.clamp(-height as isize, height as isize) as i32;
        let x = x.clamp(-width as isize, width as isize) as i32;
        Self {
            y_offset: self.y_offset - y,
            x_offset: self.x_offset - x * self.x_step,
            top: (self.top + y).clamp(0, height),
            bottom: (self.bottom + y).clamp(0, height),
            left: (self.left + x).clamp(0, width),
            right: (self.right + x).clamp(0, width),
            ..self
        }
    }

    pub fn flip_image(self, shape: Shape) -> Self {
        let width = shape.width as i32;
        Self {
            x_offset: self.x_offset + (width - 1) * self.x_step,
            x_step: -self.x_step,
            left: width - self.right,
            right: width - self.left,
            ..self
        }
    }

    /// Whether every pixel that it reads is within `image_count` images of `shape`.
    pub(super) fn is_in_bounds(&self, image_count: usize, shape: Shape) -> bool {
        let is_axis_valid = |axis: [i32; 4], size: usize| {
            let [start, end, step, offset] = axis.map(i64::from);
            let is_valid = |index: i64| (0..size as i64).contains(&(index * step + offset));
            start >= end || (is_valid(start) && is_valid(end - 1))
        };
        let x_axis = [self.left, self.right, self.x_step, self.x_offset];
        usize::try_from(self.image).is_ok_and(|image| image < image_count)
            && is_axis_valid([self.top, self.bottom, 1, self.y_offset], shape.height)
            && is_axis_valid(x_axis, shape.width)
    }
}
