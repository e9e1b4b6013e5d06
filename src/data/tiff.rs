//! The TIFF pixel formats that `image` rejects: palette, grey with alpha, YCbCr, floating-point
//! grey, signed and 32-bit integers, and packed samples of fewer than 8 bits.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, Rgba, Rgba32FImage};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::{ByteOrder, PhotometricInterpretation as Photometric, Tag};
use tiff::{ColorType, TiffError};

use super::raw_image::{DecodeResult, RawImage, SampleFormat, check_size};

/// `image` decodes BigTIFF, but does not recognise its signature.
pub fn is_big_tiff(bytes: &[u8]) -> bool {
    bytes.starts_with(b"II+\0") || bytes.starts_with(b"MM\0+")
}

/// Whether the colours are premultiplied by alpha, which `image` and `tiff` do not report.
pub fn has_associated_alpha(bytes: &[u8]) -> DecodeResult<bool> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    let extra_samples = decoder.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?;
    Ok(matches!(extra_samples.as_deref(), Some([1, ..])))
}

pub fn decode_tiff(bytes: &[u8]) -> DecodeResult<RawImage> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    check_size(decoder.dimensions()?)?;
    let photometric = decoder.get_tag_unsigned(Tag::PhotometricInterpretation)?;
    let photometric = Photometric::from_u16(photometric).ok_or("its colour model is unknown")?;
    let result = match photometric {
        Photometric::RGBPalette => {
            let palette = decoder.get_tag_u16_vec(Tag::ColorMap)?;
            let relabelled = relabel_as_grey(bytes, &mut decoder);
            decode_pixels(&relabelled.ok_or("its header is corrupt")?, Some(&palette))
        }
        _ => decode_pixels(bytes, None),
    };
    let cause = match result {
        Ok(Some(raw)) => return Ok(raw),
        Ok(None) => String::new(),
        Err(error) => match error.downcast_ref() {
            Some(TiffError::UnsupportedError(cause)) => format!(" ({cause})"),
            _ => return Err(error),
        },
    };
    let color_model = match photometric {
        Photometric::WhiteIsZero | Photometric::BlackIsZero => "greyscale".into(),
        Photometric::RGBPalette => "palette".into(),
        other => format!("{other:?}"),
    };
    let bit_counts = decoder.find_tag_unsigned_vec::<u16>(Tag::BitsPerSample)?;
    let bit_count = bit_counts.and_then(|counts| counts.first().copied());
    let channel_count = decoder.find_tag_unsigned::<u16>(Tag::SamplesPerPixel)?;
    let (bit_count, channel_count) = (bit_count.unwrap_or(1), channel_count.unwrap_or(1));
    let problem = format!(
        "this TIFF of {bit_count}-bit {color_model} pixels in {channel_count} channels is not \
         supported{cause}; save it as an RGB or greyscale PNG"
    );
    Err(problem.into())
}

/// A copy whose palette indices are declared as grey levels, since `tiff` reads no palette image.
fn relabel_as_grey(bytes: &[u8], decoder: &mut Decoder<Cursor<&[u8]>>) -> Option<Vec<u8>> {
    let encode = match decoder.byte_order() {
        ByteOrder::LittleEndian => u16::to_le_bytes,
        ByteOrder::BigEndian => u16::to_be_bytes,
    };
    // The directory's entry count precedes its entries, each a tag, a type, a count and a value.
    let (count_length, entry_length, value_offset) = match is_big_tiff(bytes) {
        true => (8, 20, 12),
        false => (2, 12, 8),
    };
    let mut copy = bytes.to_vec();
    let start = decoder.ifd_pointer()?.0 as usize + count_length;
    let mut entries = copy.get_mut(start..)?.chunks_exact_mut(entry_length);
    let tag = encode(Tag::PhotometricInterpretation.to_u16());
    let entry = entries.find(|entry| entry.starts_with(&tag))?;
    entry[value_offset..][..2].copy_from_slice(&encode(Photometric::BlackIsZero.to_u16()));
    Some(copy)
}

/// Returns `None` for an unsupported pixel format.
fn decode_pixels(bytes: &[u8], palette: Option<&[u16]>) -> DecodeResult<Option<RawImage>> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?.with_limits(Limits::unlimited());
    let (width, height) = decoder.dimensions()?;
    let color_type = decoder.colortype()?;
    let extra_samples = decoder.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?;
    let has_alpha = matches!(extra_samples.as_deref(), Some([1 | 2]));
    let (bit_count, channel_count) = match color_type {
        ColorType::Gray(bit_count) => (bit_count, 1),
        ColorType::Multiband {
            bit_depth,
            num_samples: 2,
        } if has_alpha => (bit_depth, 2),
        ColorType::RGB(bit_count) | ColorType::YCbCr(bit_count @ 8) => (bit_count, 3),
        ColorType::RGBA(bit_count) => (bit_count, 4),
        _ => return Ok(None),
    };
    let mut buffer = DecodingResult::U8(Vec::new());
    let plane_count = decoder.read_image_to_buffer(&mut buffer)?.planes.max(1);
    let pixel_count = width as usize * height as usize;
    let row_length = width as usize * channel_count / plane_count;
    let (samples, sample_format) = match normalise_samples(buffer, bit_count, row_length) {
        Some(result) if result.0.len() >= pixel_count * channel_count => result,
        _ => return Ok(None),
    };
    let image = Rgba32FImage::from_fn(width, height, |x, y| {
        let pixel_index = y as usize * width as usize + x as usize;
        let get_sample = |channel: usize| match plane_count {
            1 => samples[pixel_index * channel_count + channel],
            _ => samples[channel * pixel_count + pixel_index],
        };
        let [red, green, blue] = match (palette, color_type) {
            (Some(palette), _) => look_up_color(palette, get_sample(0)),
            (_, ColorType::YCbCr(_)) => convert_ycbcr([0, 1, 2].map(get_sample)),
            _ if channel_count < 3 => [get_sample(0); 3],
            _ => [0, 1, 2].map(get_sample),
        };
        let alpha = match channel_count {
            2 | 4 => get_sample(channel_count - 1),
            _ => 1.0,
        };
        Rgba([red, green, blue, alpha])
    });
    let image = DynamicImage::from(image);
    let (image, sample_format) = match (sample_format, palette) {
        (SampleFormat::Integer(..) | SampleFormat::Float, None) => (image, sample_format),
        _ => (image.into_rgba8().into(), SampleFormat::FullRange),
    };
    let orientation = decoder.find_tag_unsigned(Tag::Orientation)?;
    Ok(Some(RawImage {
        image,
        sample_format,
        orientation: (orientation.and_then(Orientation::from_exif))
            .unwrap_or(Orientation::NoTransforms),
        is_premultiplied: has_associated_alpha(bytes)?,
    }))
}

/// Divides integer samples by their type's maximum. A row has `row_length` samples.
fn normalise_samples(
    buffer: DecodingResult,
    bit_count: u8,
    row_length: usize,
) -> Option<(Vec<f32>, SampleFormat)> {
    fn scale_samples<T: Into<f64>>(values: Vec<T>, max_value: T) -> (Vec<f32>, SampleFormat) {
        let (max_value, bit_count) = (max_value.into(), 8 * size_of::<T>() as u8);
        let values = (values.into_iter()).map(|value| (value.into() / max_value) as f32);
        let sample_format = SampleFormat::Integer(bit_count, max_value as f32);
        (values.collect(), sample_format)
    }
    use DecodingResult::{F16, F32, F64, I16, I32, U8, U16, U32};
    let wrap_floats = |values| (values, SampleFormat::Float);
    Some(match (buffer, bit_count) {
        (U16(values), 16) => scale_samples(values, u16::MAX),
        (I16(values), 16) => scale_samples(values, i16::MAX),
        (U32(values), 32) => scale_samples(values, u32::MAX),
        (I32(values), 32) => scale_samples(values, i32::MAX),
        (F16(values), 16) => wrap_floats(values.into_iter().map(f32::from).collect()),
        (F32(values), 32) => wrap_floats(values),
        (F64(values), 64) => wrap_floats(values.into_iter().map(|value| value as f32).collect()),
        (U8(bytes), 1..=8) => (
            unpack_samples(&bytes, bit_count.into(), row_length),
            SampleFormat::FullRange,
        ),
        _ => return None,
    })
}

/// Samples are packed from the most significant bit, and each row starts on a byte boundary.
fn unpack_samples(bytes: &[u8], bit_count: usize, row_length: usize) -> Vec<f32> {
    let max_value = ((1 << bit_count) - 1) as f32;
    let rows = bytes.chunks_exact((row_length * bit_count).div_ceil(8));
    let unpack_sample = |row: &[u8], index: usize| {
        let bits = (index * bit_count..(index + 1) * bit_count)
            .map(|position| u16::from(row[position / 8] >> (7 - position % 8) & 1));
        f32::from(bits.fold(0, |value, bit| value << 1 | bit)) / max_value
    };
    Vec::from_iter(rows.flat_map(|row| (0..row_length).map(move |i| unpack_sample(row, i))))
}

/// The palette lists all red values, then green, then blue. `sample` is the normalised index.
fn look_up_color(palette: &[u16], sample: f32) -> [f32; 3] {
    let entry_count = palette.len() / 3;
    let index = (sample * (entry_count as f32 - 1.0)).round() as usize;
    [0, 1, 2].map(|channel| {
        // Writers scale 8-bit colours by 256 or by 257, and the high byte is exact for both.
        let value = palette.get(channel * entry_count + index).unwrap_or(&0) >> 8;
        f32::from(value) / 255.0
    })
}

/// Full-range ITU-R BT.601, TIFF's default.
fn convert_ycbcr([luma, blue_chroma, red_chroma]: [f32; 3]) -> [f32; 3] {
    let [blue_chroma, red_chroma] = [blue_chroma, red_chroma].map(|value| value - 128.0 / 255.0);
    [
        luma + 1.402 * red_chroma,
        luma - 0.344_136 * blue_chroma - 0.714_136 * red_chroma,
        luma + 1.772 * blue_chroma,
    ]
}
