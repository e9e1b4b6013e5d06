//! Converts a decoded file to 8-bit RGB: bit depth and alpha.

use std::ops::Deref;
use std::path::Path;

use image::{ImageBuffer, Pixel, Primitive, RgbImage, Rgba, Rgba32FImage};

use super::crop::{CropMode, RgbView};
use super::error::{DataError, Result, bail};
use super::raw_image::{RawImage, SampleFormat};
use super::{ImageOptions, decode};
use crate::network::Shape;

/// Samples of 14 bits or fewer, stored in 16, stay below this fraction of the range.
const MAX_LOW_RANGE_VALUE: f32 = 0.25;
/// Rounding may put floating-point values outside their range by half of an 8-bit level.
const RANGE_TOLERANCE: f32 = 0.5 / 255.0;
const COMMON_BIT_DEPTHS: [u8; 7] = [8, 10, 12, 14, 16, 24, 32];

/// An upright image of 8-bit RGB, composited on a background. Colour profiles are ignored.
#[derive(Clone)]
pub struct Picture(RgbImage);

impl Picture {
    /// Opens one file with the default options. See also
    /// [`Listing::open_picture`](super::Listing::open_picture).
    pub fn open(path: &Path) -> Result<Self> {
        let (raw, _) = decode::decode_file(path)?;
        Self::from_raw_image(path, raw, ImageOptions::default(), || false)
    }

    /// `is_set_full_range` returns whether another image of the set uses its high bits. If so, an
    /// image with only low values is dark rather than of a lower bit depth.
    pub(super) fn from_raw_image(
        path: &Path,
        raw: RawImage,
        options: ImageOptions,
        is_set_full_range: impl FnOnce() -> bool,
    ) -> Result<Self> {
        let (image, format) = (raw.image, raw.sample_format);
        let is_full_range = format == SampleFormat::FullRange;
        if options.is_format_1 || is_full_range && !image.has_alpha() {
            return Ok(Self(image.into_rgb8()));
        }
        let (is_premultiplied, background) = (raw.is_premultiplied, options.background);
        Ok(Self(if is_full_range {
            composite_alpha(&image.into_rgba8(), 1.0, is_premultiplied, background)
        } else {
            let image = image.into_rgba32f();
            let gain = select_gain(path, &image, format, options.bit_depth, is_set_full_range)?;
            composite_alpha(&image, gain, is_premultiplied, background)
        }))
    }

    /// Writes the network's input as `[channel][row][column]`. A `scale` below 1 shrinks the cropped
    /// image about its centre.
    ///
    /// # Panics
    /// Unless `output` has the shape's units, in 1 or 3 channels, and `options.centre` is in (0, 1].
    pub fn write_input(&self, options: ImageOptions, shape: Shape, scale: f64, output: &mut [u8]) {
        self.as_rgb_view()
            .write_input(CropMode::Centred { options, scale }, shape, output);
    }

    pub(super) fn as_rgb_view(&self) -> RgbView<'_> {
        let (size, bytes) = ([self.width(), self.height()], self.as_raw());
        RgbView { size, bytes }
    }
}

impl Deref for Picture {
    type Target = RgbImage;

    fn deref(&self) -> &RgbImage {
        &self.0
    }
}

fn composite_alpha<T: Primitive + Into<f32>>(
    image: &ImageBuffer<Rgba<T>, Vec<T>>,
    gain: f32,
    is_premultiplied: bool,
    background: [u8; 3],
) -> RgbImage
where
    Rgba<T>: Pixel<Subpixel = T>,
{
    let mut composite = RgbImage::new(image.width(), image.height());
    for (target, source) in composite.pixels_mut().zip(image.pixels()) {
        let source = (source.0).map(|value| value.into() / T::DEFAULT_MAX_VALUE.into());
        let alpha = source[3].clamp(0.0, 1.0);
        let weight = if is_premultiplied { 1.0 } else { alpha };
        target.0 = std::array::from_fn(|channel| {
            let background = f32::from(background[channel]);
            (255.0 * gain * source[channel] * weight + background * (1.0 - alpha) + 0.5) as u8
        });
    }
    composite
}

/// Whether the file has integer samples of over 8 bits, and uses their high bits.
pub fn uses_high_bits(path: &Path) -> bool {
    decode::decode_file(path).is_ok_and(|(raw, _)| {
        matches!(raw.sample_format, SampleFormat::Integer(..))
            && find_value_range(&raw.image.into_rgba32f())[1] > MAX_LOW_RANGE_VALUE
    })
}

/// The minimum and maximum colour value, in a total order that puts NaN at either end.
fn find_value_range(image: &Rgba32FImage) -> [f32; 2] {
    let iterate_values = || image.pixels().flat_map(|pixel| &pixel.0[..3]).copied();
    let min_value = iterate_values().min_by(f32::total_cmp);
    [min_value, iterate_values().max_by(f32::total_cmp)].map(Option::unwrap_or_default)
}

/// The factor that scales the value of white to 1.
fn select_gain(
    path: &Path,
    image: &Rgba32FImage,
    sample_format: SampleFormat,
    bit_depth: Option<u8>,
    is_set_full_range: impl FnOnce() -> bool,
) -> Result<f32> {
    let (sample_type, unit) = match sample_format {
        SampleFormat::FullRange => return Ok(1.0),
        SampleFormat::Integer(bit_count, max_value) => (format!("{bit_count}-bit"), max_value),
        SampleFormat::Float => ("floating-point".into(), 1.0),
    };
    let [min_value, max_value] = find_value_range(image);
    if !(min_value.is_finite() && max_value.is_finite()) {
        bail!(path, "its {sample_type} values include NaN or infinity");
    }
    let [low, high] = [min_value, max_value].map(|value| match sample_format {
        SampleFormat::Float => value,
        _ => (value * unit).round(),
    });
    let range = format!("its {sample_type} values range from {low} to {high}");
    let compute_gain = |bit_depth: u8| unit / (2_f32.powi(bit_depth.into()) - 1.0);
    let is_in_range = |gain: f32| max_value * gain <= 1.0 + RANGE_TOLERANCE;
    let gain = bit_depth.map_or(1.0, compute_gain);
    let is_low_range = sample_format != SampleFormat::Float && max_value <= MAX_LOW_RANGE_VALUE;
    let (problem, dark_bit_depth) = if min_value * gain < -RANGE_TOLERANCE {
        bail!(path, "{range}, but black is 0. Rescale the image");
    } else if !is_in_range(gain) {
        let white = (unit / gain).round();
        (format!("{range}, but white is {white}"), None)
    } else if bit_depth.is_none() && is_low_range && max_value > 0.0 && !is_set_full_range() {
        let problem = format!("{range}, so it would be nearly black");
        (problem, Some(unit.log2().round() as u8))
    } else {
        return Ok(gain);
    };
    let holds_values = |&bit_depth: &u8| is_in_range(compute_gain(bit_depth));
    let Some(suggested_bit_depth) = COMMON_BIT_DEPTHS.into_iter().find(holds_values) else {
        bail!(path, "{problem}. Rescale the image");
    };
    Err(DataError::BitDepth {
        path: path.into(),
        problem,
        suggested_bit_depth,
        dark_bit_depth,
    })
}
