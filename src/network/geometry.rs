//! Feature-map shapes, and the sliding windows of convolutions and pools.

use std::ops::Range;

/// The shape of one image's activations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{channels}×{height}×{width}")]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub const fn new(channels: usize, height: usize, width: usize) -> Self {
        Self {
            channels,
            height,
            width,
        }
    }

    pub fn count_pixels(self) -> usize {
        self.height * self.width
    }

    pub fn units(self) -> usize {
        self.channels * self.count_pixels()
    }

    pub fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    pub(crate) fn has_same_map_size(self, other: Self) -> bool {
        (self.height, self.width) == (other.height, other.width)
    }

    pub(crate) fn get_longest_side(self) -> usize {
        self.height.max(self.width)
    }

    pub(crate) fn format_map_size(self) -> String {
        format!("{}×{}", self.height, self.width)
    }
}

/// A square convolution or pooling window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Window {
    pub const fn new(kernel: usize, stride: usize, padding: usize) -> Self {
        Self {
            kernel,
            stride,
            padding,
        }
    }

    /// Creates a window with the default padding, which centres an odd `kernel` on its pixel.
    pub fn with_same_padding(kernel: usize, stride: usize) -> Self {
        Self::new(kernel, stride, kernel / 2)
    }

    /// Returns the output length along one axis, or `None` if the window does not fit `input`.
    pub fn compute_output_size(self, input: usize) -> Option<usize> {
        Some((input + 2 * self.padding).checked_sub(self.kernel)? / self.stride + 1)
    }

    /// Returns the output shape, with the channels of `input`.
    pub fn infer_shape(self, input: Shape) -> Option<Shape> {
        let height = self.compute_output_size(input.height)?;
        let width = self.compute_output_size(input.width)?;
        Some(Shape::new(input.channels, height, width))
    }

    /// Returns the range of taps along one axis outside which the kernel reads only padding.
    pub(crate) fn find_live_taps(self, input: usize) -> Range<usize> {
        let last_origin = (self.compute_output_size(input).unwrap_or(1) - 1) * self.stride;
        let end = self.kernel.min(input + self.padding);
        self.padding.saturating_sub(last_origin).min(end)..end
    }
}
