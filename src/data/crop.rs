//! Crops an image, and resizes it to a network's input.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::ImageOptions;
use crate::backend::window::{AxisFilter, ImageWindow, compute_luma};
use crate::network::Shape;
use crate::random::Key;

/// After this many rejected random windows, the largest central one is used, as in torchvision.
const MAX_ATTEMPT_COUNT: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum CropMode {
    /// Cropped according to `options`, and then scaled about the centre by `scale`.
    Centred { options: ImageOptions, scale: f64 },
    /// At least the fraction `area` of the image, with an aspect distortion of up to `stretch`.
    Random { area: f64, stretch: f64, key: Key },
}

impl CropMode {
    /// Whether an image of the input's size is left unchanged.
    pub fn is_identity(self) -> bool {
        matches!(self, Self::Centred { options, scale } if options.centre == 1.0 && scale == 1.0)
    }

    /// The window of the image (left, top, width and height), and the size that it is scaled to.
    fn select_window(self, size: [u32; 2], shape: Shape) -> ([f64; 4], [u32; 2]) {
        let [width, height] = size.map(f64::from);
        let aspect_ratio = shape.width as f64 / shape.height as f64;
        let centre_window = |[x, y]: [f64; 2]| [(width - x) / 2.0, (height - y) / 2.0, x, y];
        let max_width = width.min(height * aspect_ratio);
        let largest_crop = [max_width, height.min(width / aspect_ratio)];
        let input_size = get_image_size(shape);
        match self {
            Self::Centred { options, scale } if options.crop && scale == 1.0 => {
                let extent = largest_crop.map(|side| options.centre * side);
                (centre_window(extent), input_size)
            }
            Self::Centred { options, scale } => {
                let [x_ratio, y_ratio] =
                    [0, 1].map(|axis| f64::from(input_size[axis]) / f64::from(size[axis]));
                let (factor, fraction) = match options.crop {
                    true => (x_ratio.max(y_ratio), 1.0),
                    false => (x_ratio.min(y_ratio), options.centre),
                };
                let extent = [width, height].map(|side| side * fraction);
                let scaled =
                    extent.map(|side| (side * factor / options.centre * scale).round().max(1.0));
                let target_size = [0, 1].map(|axis| input_size[axis].min(scaled[axis] as u32));
                let visible =
                    [0, 1].map(|axis| extent[axis] * (f64::from(target_size[axis]) / scaled[axis]));
                (centre_window(visible), target_size)
            }
            Self::Random { area, stretch, key } => {
                let mut windows = (0..MAX_ATTEMPT_COUNT).filter_map(|attempt| {
                    let key = key.fold_index(attempt);
                    let sample_uniform = |index| f64::from(key.fold_index(index).sample_uniform());
                    let pixel_count = width * height * (area + (1.0 - area) * sample_uniform(0));
                    let ratio = aspect_ratio * stretch.powf(2.0 * sample_uniform(1) - 1.0);
                    let [x_extent, y_extent] = [pixel_count * ratio, pixel_count / ratio]
                        .map(|square| square.sqrt().round().max(1.0));
                    let sample_offset = |index, max_offset: f64| {
                        key.fold_index(index).sample_index(max_offset as usize + 1) as f64
                    };
                    let left = sample_offset(2, width - x_extent);
                    let top = sample_offset(3, height - y_extent);
                    let is_inside = x_extent <= width && y_extent <= height;
                    is_inside.then_some([left, top, x_extent, y_extent])
                });
                let window = windows.next().unwrap_or(centre_window(largest_crop));
                (window, input_size)
            }
        }
    }

    /// Resizes interleaved pixels to `shape`. `select_padding` maps the background to one pixel.
    fn render_pixels<P: PixelTrait, const CHANNELS: usize>(
        self,
        source: &[u8],
        size: [u32; 2],
        shape: Shape,
        select_padding: impl Fn([u8; 3]) -> [u8; CHANNELS],
    ) -> Vec<u8> {
        let (window, target_size) = self.select_window(size, shape);
        let [width, height] = target_size.map(|side| side as usize);
        let scaled = resize_pixels::<P>(source, size, window, target_size);
        match self {
            Self::Centred { options, .. } if target_size != get_image_size(shape) => {
                let mut padded = select_padding(options.background).repeat(shape.count_pixels());
                let (left, top) = ((shape.width - width) / 2, (shape.height - height) / 2);
                let target_rows = padded.chunks_exact_mut(CHANNELS * shape.width).skip(top);
                for (target, row) in target_rows.zip(scaled.chunks_exact(CHANNELS * width)) {
                    target[CHANNELS * left..][..row.len()].copy_from_slice(row);
                }
                padded
            }
            _ => scaled,
        }
    }

    /// Resizes one plane to `channel` of `shape`.
    pub fn render_plane(
        self,
        plane: &[u8],
        size: [u32; 2],
        shape: Shape,
        channel: usize,
    ) -> Vec<u8> {
        self.render_pixels::<U8, 1>(plane, size, shape, |background| match shape.channels {
            3 => [background[channel]],
            _ => [compute_luma(background)],
        })
    }
}

/// `[row][column][channel]`, with its width and height.
#[derive(Clone, Copy)]
pub struct RgbView<'a> {
    pub size: [u32; 2],
    pub bytes: &'a [u8],
}

impl RgbView<'_> {
    /// Writes a window as `[channel][row][column]`, or as its luma for one channel.
    pub fn write_input(self, crop_mode: CropMode, shape: Shape, output: &mut [u8]) {
        let scaled = crop_mode.render_pixels::<U8x3, 3>(self.bytes, self.size, shape, |rgb| rgb);
        let (colours, _) = scaled.as_chunks::<3>();
        if shape.channels == 1 {
            let pairs = output.iter_mut().zip(colours);
            return pairs.for_each(|(output, &colour)| *output = compute_luma(colour));
        }
        let (reds, remainder) = output.split_at_mut(shape.count_pixels());
        let (greens, blues) = remainder.split_at_mut(shape.count_pixels());
        for (((red, green), blue), &colour) in reds.iter_mut().zip(greens).zip(blues).zip(colours) {
            [*red, *green, *blue] = colour;
        }
    }

    /// Prepares the window of [`Self::write_input`] for a device to resize. One that exceeds the
    /// limit is resized here instead. `crop_mode` must fill the input, as a random crop does.
    pub fn write_window(self, crop_mode: CropMode, shape: Shape, output: &mut ImageWindow) {
        let (window, size) = crop_mode.select_window(self.size, shape);
        if !self.try_copy_window(window, shape, output) {
            let bytes = &resize_pixels::<U8x3>(self.bytes, self.size, window, size);
            let whole_image = [0, 0, size[0], size[1]].map(f64::from);
            let is_copied = RgbView { size, bytes }.try_copy_window(whole_image, shape, output);
            assert!(is_copied, "a window of {shape} is within the limit");
        }
    }

    /// Returns false, and copies no pixels, if `window` exceeds the limit.
    fn try_copy_window(self, window: [f64; 4], shape: Shape, output: &mut ImageWindow) -> bool {
        let [(x_filter, left), (y_filter, top)] = [0, 1].map(|axis| {
            let interval = [window[axis], window[2 + axis]];
            AxisFilter::from_interval(interval, self.size[axis], get_image_size(shape)[axis])
        });
        let (width, height) = (x_filter.source_length, y_filter.source_length);
        output.filters = [x_filter, y_filter];
        if !output.is_within_limit(shape) {
            return false;
        }
        output.pixels.clear();
        output.pixels.reserve_exact(output.count_pixel_bytes());
        let rows = self.bytes.chunks_exact(3 * self.size[0] as usize);
        for row in rows.skip(top as usize).take(height) {
            (output.pixels).extend_from_slice(&row[3 * left as usize..][..3 * width]);
        }
        true
    }

    /// Returns the size and bytes of the image with its shorter side at most `max_side`.
    pub fn downscale_image(self, max_side: u32) -> ([u32; 2], Vec<u8>) {
        let [width, height] = self.size.map(f64::from);
        let factor = (f64::from(max_side) / width.min(height)).min(1.0);
        let size = [width, height].map(|length| (length * factor).round().max(1.0) as u32);
        let window = [0.0, 0.0, width, height];
        let bytes = resize_pixels::<U8x3>(self.bytes, self.size, window, size);
        (size, bytes)
    }
}

pub fn get_image_size(shape: Shape) -> [u32; 2] {
    [shape.width as u32, shape.height as u32]
}

/// Pillow's antialiased bilinear filter.
fn resize_pixels<P: PixelTrait>(
    source: &[u8],
    source_size: [u32; 2],
    [left, top, width, height]: [f64; 4],
    target_size: [u32; 2],
) -> Vec<u8> {
    let source = TypedImageRef::<P>::from_buffer(source_size[0], source_size[1], source)
        .expect("`source` has `source_size` pixels");
    let mut output = vec![0; size_of::<P>() * target_size[0] as usize * target_size[1] as usize];
    let mut target = TypedImage::from_buffer(target_size[0], target_size[1], &mut output)
        .expect("`output` has `target_size` pixels");
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::Bilinear))
        .crop(left, top, width, height);
    let result = Resizer::new().resize_typed(&source, &mut target, &options);
    result.expect("the window lies inside the image");
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resizes_any_window_to_any_input_shape() {
        for key in (0..3000).map(Key::new) {
            let [source_width, source_height, height, width] =
                [0, 1, 2, 3].map(|index| 1 + key.fold_index(index).sample_index(30));
            let shape = Shape::new(3, height, width);
            let image = RgbView {
                size: [source_width as u32, source_height as u32],
                bytes: &vec![77; 3 * source_width * source_height],
            };
            let (area, stretch) = (0.08, 4.0 / 3.0);
            let random = CropMode::Random { area, stretch, key };
            let settings = [
                (1.0, 1.0),
                (0.875, 1.0),
                (0.01, 1.0),
                (0.875, 0.6),
                (1.0, 0.03),
            ];
            let centred = settings.into_iter().flat_map(|(centre, scale)| {
                [false, true].map(|crop| {
                    let options = ImageOptions {
                        crop,
                        centre,
                        background: [77; 3],
                        ..ImageOptions::default()
                    };
                    CropMode::Centred { options, scale }
                })
            });
            for crop_mode in centred.chain([random]) {
                let mut output = vec![0; shape.units()];
                image.write_input(crop_mode, shape, &mut output);
                let is_uniform = output.iter().all(|&value| value == 77);
                assert!(is_uniform, "{source_width}×{source_height} to {shape}");
            }
        }
    }
}
