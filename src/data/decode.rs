//! Detects an image file's format by content, and decodes it with its stored depth and alpha.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::codecs::pnm::PnmDecoder;
use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageDecoder, ImageError, ImageFormat, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::digest::{self, ImageDigest};
use super::error::{DataError, Result};
use super::raw_image::{DecodeResult, RawImage, SampleFormat, check_size};
use super::tiff;

/// Decodes the file and applies its orientation.
pub fn decode_file(path: &Path) -> Result<(RawImage, ImageDigest)> {
    read_file(path, decode_bytes)
}

fn decode_bytes(bytes: &[u8]) -> DecodeResult<(RawImage, ImageDigest)> {
    let format = match tiff::is_big_tiff(bytes) {
        true => Ok(ImageFormat::Tiff),
        false => image::guess_format(bytes),
    };
    let mut raw = match format {
        _ if is_jpeg(bytes) => decode_jpeg(bytes)?,
        Ok(ImageFormat::Tiff) => match decode_format(bytes, ImageFormat::Tiff) {
            Err(error) if matches!(error.downcast_ref(), Some(ImageError::Unsupported(_))) => {
                tiff::decode_tiff(bytes)?
            }
            result => result?,
        },
        Ok(format) if format.reading_enabled() => decode_format(bytes, format)?,
        _ if bytes.is_empty() => return Err("the file is empty".into()),
        _ => return Err("it is not JPEG, PNG, BMP, TIFF, WebP, GIF or PNM".into()),
    };
    raw.image.apply_orientation(raw.orientation);
    if is_opaque_8_bit(&raw.image) {
        raw.image = raw.image.into_rgb8().into();
    }
    let digest = match is_jpeg(bytes) {
        true => digest::hash_jpeg(bytes),
        false => hash_image(&raw.image),
    };
    Ok((raw, digest))
}

/// The digest that [`decode_file`] returns, without decoding a JPEG file.
pub fn compute_file_digest(path: &Path) -> Result<ImageDigest> {
    read_file(path, |bytes| match is_jpeg(bytes) {
        true => Ok(digest::hash_jpeg(bytes)),
        false => Ok(decode_bytes(bytes)?.1),
    })
}

fn read_file<T>(path: &Path, decode: impl Fn(&[u8]) -> DecodeResult<T>) -> Result<T> {
    let result = (fs::read(path).map_err(Into::into)).and_then(|bytes| decode(&bytes));
    result.map_err(|cause| DataError::Unreadable {
        path: path.into(),
        cause: cause.to_string().trim().into(),
    })
}

fn is_jpeg(bytes: &[u8]) -> bool {
    matches!(image::guess_format(bytes), Ok(ImageFormat::Jpeg))
}

/// Hashes the visible pixels, whatever channel count and sample type store them.
fn hash_image(image: &DynamicImage) -> ImageDigest {
    let hash_samples =
        |samples: &[u8]| digest::hash_pixels([image.width(), image.height()], samples);
    let color_type = image.color();
    let has_8_bit_values = match color_type.bytes_per_pixel() / color_type.channel_count() {
        1 => true,
        // Widening to 16 bits repeats each byte.
        2 => (image.as_bytes().as_chunks::<2>().0.iter()).all(|[first, second]| first == second),
        _ => false,
    };
    if color_type == ColorType::Rgb8 || !has_8_bit_values {
        return hash_samples(image.as_bytes());
    }
    let mut rgba = image.to_rgba8();
    if rgba.pixels().all(|pixel| pixel[3] == u8::MAX) {
        return hash_samples(image.to_rgb8().as_raw());
    }
    // Lossless encoders may change the colour of a transparent pixel.
    for pixel in rgba.pixels_mut().filter(|pixel| pixel[3] == 0) {
        pixel.0 = [0; 4];
    }
    hash_samples(rgba.as_raw())
}

fn is_opaque_8_bit(image: &DynamicImage) -> bool {
    let channel_count = image.color().channel_count().into();
    let mut pixels = image.as_bytes().chunks_exact(channel_count);
    match image.color() {
        ColorType::L8 | ColorType::Rgb8 => true,
        ColorType::La8 | ColorType::Rgba8 => pixels.all(|pixel| pixel.last() == Some(&u8::MAX)),
        _ => false,
    }
}

fn decode_format(bytes: &[u8], format: ImageFormat) -> DecodeResult<RawImage> {
    let mut reader = image::ImageReader::with_format(Cursor::new(bytes), format);
    reader.no_limits();
    let mut decoder = reader.into_decoder()?;
    check_size(decoder.dimensions())?;
    let orientation = decoder.orientation()?;
    // The decoder scales a PNM file by the maximum that its header declares.
    let read_max_value =
        || PnmDecoder::new(Cursor::new(bytes)).map(|pnm| pnm.header().maximal_sample());
    let has_declared_depth = format == ImageFormat::Pnm && read_max_value()? < u16::MAX.into();
    let color_type = decoder.color_type();
    let sample_format = match color_type.bytes_per_pixel() / color_type.channel_count() {
        2 if !has_declared_depth => SampleFormat::Integer(16, u16::MAX.into()),
        4 => SampleFormat::Float,
        _ => SampleFormat::FullRange,
    };
    Ok(RawImage {
        image: DynamicImage::from_decoder(decoder)?,
        sample_format,
        orientation,
        is_premultiplied: format == ImageFormat::Tiff && tiff::has_associated_alpha(bytes)?,
    })
}

/// Calls `zune_jpeg` directly, because `image` pads a truncated file with grey.
fn decode_jpeg(bytes: &[u8]) -> DecodeResult<RawImage> {
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // Makes truncation an error, and still accepts the nonstandard segments that cameras write.
    decoder.set_incremental_mode(true);
    let describe_error = |error: zune_jpeg::errors::DecodeErrors| match error.is_recoverable_eof() {
        true => "the file is truncated".into(),
        false => error.to_string(),
    };
    decoder.decode_headers().map_err(describe_error)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let (width, height) = (width as u32, height as u32);
    check_size((width, height))?;
    let image = RgbImage::from_raw(width, height, decoder.decode().map_err(describe_error)?);
    let exif = decoder.exif();
    let orientation = exif.and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok(RawImage {
        image: (image.ok_or("its channels are not grey, RGB or CMYK")?).into(),
        sample_format: SampleFormat::FullRange,
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        is_premultiplied: false,
    })
}
