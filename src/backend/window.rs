//! The source pixels and the filters with which a device resizes one image.

use itertools::iproduct;

use crate::network::Shape;

/// The fractional bits of a filter's weights.
pub const WEIGHT_BITS: u32 = 22;
/// ITU-R BT.601, for red, green and blue, with 16 fractional bits.
pub const LUMA_WEIGHTS: [u32; 3] = [19595, 38470, 7471];

/// An antialiased bilinear filter along one axis.
#[derive(Clone, Debug, Default)]
pub struct AxisFilter {
    /// The length of the span of source pixels that it reads.
    pub source_length: usize,
    pub tap_count: usize,
    /// For each output: the index of its first tap within that span, then `tap_count` weights.
    pub table: Vec<u32>,
}

impl AxisFilter {
    /// Scales `extent` pixels from `start`, of an axis of `length`, to `output_count` pixels.
    /// Also returns the index at which its span starts. The weights are rounded as
    /// `fast_image_resize` rounds them, so that a device computes the same bytes as the host.
    pub fn from_interval([start, extent]: [f64; 2], length: u32, output_count: u32) -> (Self, u32) {
        let step = (start + extent - start) / f64::from(output_count);
        let radius = step.max(1.0);
        let tap_count = length.min((2.0 * radius).ceil() as u32);
        let (mut first_taps, mut weights) = (Vec::new(), Vec::new());
        for output in 0..output_count {
            let centre = start + (f64::from(output) + 0.5) * step - 0.5;
            let first_tap = ((centre - radius + 1.0) as u32).min(length - tap_count);
            let triangle = (first_tap..first_tap + tap_count)
                .map(|tap| (1.0 - (f64::from(tap) - centre).abs() * radius.recip()).max(0.0));
            let sum: f64 = triangle.clone().sum();
            first_taps.push(first_tap);
            weights.extend(triangle.map(|weight| weight / sum));
        }
        // The host keeps as many fractional bits as leave the largest weight within an `i16`.
        let quantize = |weight: f64, bits: u32| (weight * f64::from(1 << bits) + 0.5) as u32;
        let max_weight = weights.iter().copied().fold(0.0, f64::max);
        let is_in_range = |&bits: &u32| quantize(max_weight, bits) <= i16::MAX as u32;
        let bits = (1..WEIGHT_BITS).take_while(is_in_range).count() as u32;
        let to_fixed_point = |&weight: &f64| quantize(weight, bits) << (WEIGHT_BITS - bits);

        let (origin, mut table) = (first_taps[0], Vec::new());
        for (first_tap, row) in first_taps.iter().zip(weights.chunks(tap_count as usize)) {
            table.push(first_tap - origin);
            table.extend(row.iter().map(to_fixed_point));
        }
        let filter = Self {
            source_length: (first_taps[first_taps.len() - 1] + tap_count - origin) as usize,
            tap_count: tap_count as usize,
            table,
        };
        (filter, origin)
    }

    fn apply_taps(&self, output: usize, read_pixel: impl Fn(usize) -> u8) -> u8 {
        let row = &self.table[output * (1 + self.tap_count)..][..=self.tap_count];
        let terms = (row[0] as usize..)
            .zip(&row[1..])
            .map(|(index, &weight)| u64::from(weight) * u64::from(read_pixel(index)));
        ((terms.sum::<u64>() + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS).min(255) as u8
    }

    fn is_in_bounds(&self, output_count: usize) -> bool {
        let is_row_valid = |row: &[u32]| row[0] as usize + self.tap_count <= self.source_length;
        (1..self.table.len()).contains(&self.tap_count)
            && self.table.len() == output_count * (1 + self.tap_count)
            && self.table.chunks(1 + self.tap_count).all(is_row_valid)
    }
}

/// The part of an RGB image that its filters read.
#[derive(Clone, Debug, Default)]
pub struct ImageWindow {
    /// Along x, then along y.
    pub filters: [AxisFilter; 2],
    /// `[y][x][channel]`.
    pub pixels: Vec<u8>,
}

impl ImageWindow {
    /// The limit on a window's pixels and filters. A window of the input's size is always within it.
    pub fn count_max_bytes(shape: Shape) -> usize {
        16 * shape.count_pixels() + 4096
    }

    /// The length that the filters require of `pixels`.
    pub fn count_pixel_bytes(&self) -> usize {
        let lengths = self.filters.iter().map(|filter| filter.source_length);
        lengths.fold(3, usize::saturating_mul)
    }

    pub fn is_within_limit(&self, shape: Shape) -> bool {
        let table_bytes = (self.filters.iter()).map(|filter| size_of_val(&filter.table[..]));
        let bytes = table_bytes.fold(self.count_pixel_bytes(), usize::saturating_add);
        bytes <= Self::count_max_bytes(shape)
    }

    /// Returns the output, `[channel][y][x]`, against which a device is checked. The window must
    /// be in bounds.
    pub(super) fn resize_on_host(&self, shape: Shape) -> Vec<u8> {
        let [x_filter, y_filter] = &self.filters;
        let resize_pixel = |channel, y, x| {
            let read_pixel = |y, x| self.pixels[3 * (y * x_filter.source_length + x) + channel];
            x_filter.apply_taps(x, |x| y_filter.apply_taps(y, |y| read_pixel(y, x)))
        };
        let indices = iproduct!(0..shape.channels, 0..shape.height, 0..shape.width);
        Vec::from_iter(indices.map(|(channel, y, x)| match shape.channels {
            1 => compute_luma([0, 1, 2].map(|channel| resize_pixel(channel, y, x))),
            _ => resize_pixel(channel, y, x),
        }))
    }

    /// Whether the filters produce an image of `shape`, and read only `pixels`.
    pub(super) fn is_in_bounds(&self, shape: Shape) -> bool {
        let [x_filter, y_filter] = &self.filters;
        self.pixels.len() == self.count_pixel_bytes()
            && x_filter.is_in_bounds(shape.width)
            && y_filter.is_in_bounds(shape.height)
    }
}

/// ITU-R BT.601, rounded as Pillow rounds it.
pub fn compute_luma(colour: [u8; 3]) -> u8 {
    let [red, green, blue] = [0, 1, 2].map(|i| LUMA_WEIGHTS[i] * u32::from(colour[i]));
    ((red + green + blue + 0x8000) >> 16) as u8
}
