//! The output of every image decoder.

use image::DynamicImage;
use image::metadata::Orientation;

const MAX_PIXEL_COUNT: u64 = 1 << 28;

pub type DecodeResult<T> = Result<T, Box<dyn std::error::Error>>;

/// How a file defines the value of white.
#[derive(Clone, Copy, PartialEq)]
pub enum SampleFormat {
    /// It is the largest value of the sample type: the file has 8 bits, or declares its depth.
    FullRange,
    /// The bit count, of which only the low bits may be in use, and the value decoded as white.
    Integer(u8, f32),
    /// Floating-point values, as stored.
    Float,
}

pub struct RawImage {
    pub image: DynamicImage,
    pub sample_format: SampleFormat,
    pub orientation: Orientation,
    /// Whether the colours are already multiplied by alpha.
    pub is_premultiplied: bool,
}

pub fn check_size((width, height): (u32, u32)) -> Result<(), String> {
    let is_valid = (1..=MAX_PIXEL_COUNT).contains(&(u64::from(width) * u64::from(height)));
    is_valid.ok_or_else(|| format!("it is {width}×{height}, not 1 to {MAX_PIXEL_COUNT} pixels"))
}
