//! Draws a grid of labelled network inputs as a PNG file.

use std::io::Cursor;

use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{ImageFormat, Rgb, RgbImage};

use super::error::{DataError, Result};
use super::{Images, Pass};
use crate::network::Augmentation;
use crate::random::Key;

const COLUMN_COUNT: usize = 8;
/// Smaller images are enlarged by an integer factor.
const MIN_TILE_SIDE: usize = 128;
/// Larger images are subsampled.
const MAX_TILE_SIDE: usize = 512;
const MARGIN: usize = 6;
const GLYPH_SIZE: usize = 8;
const LINE_HEIGHT: usize = GLYPH_SIZE + 2;
const LINE_COUNT: usize = 2;

pub struct ContactSheet {
    pub png: Vec<u8>,
    /// The class names, row by row.
    pub labels: Vec<Vec<String>>,
}

impl ContactSheet {
    /// Draws the first `count` images of a shuffled and augmented pass.
    pub fn render_images(
        images: &Images,
        augmentations: &[Augmentation],
        count: usize,
        key: Key,
    ) -> Result<Self> {
        let (shape, count) = (images.get_shape(), count.clamp(1, images.len()));
        let max_side = shape.width.max(shape.height);
        let zoom = MIN_TILE_SIDE.div_ceil(max_side);
        let stride = max_side.div_ceil(MAX_TILE_SIDE);
        let width = (shape.width * zoom).div_ceil(stride);
        let height = (shape.height * zoom).div_ceil(stride);
        let cell_width = width.max(MIN_TILE_SIDE) + MARGIN;
        let cell_height = height + LINE_COUNT * LINE_HEIGHT + 2 * MARGIN;
        let sheet_width = count.min(COLUMN_COUNT) * cell_width + MARGIN;
        let sheet_height = count.div_ceil(COLUMN_COUNT) * cell_height + MARGIN;
        let mut sheet =
            RgbImage::from_pixel(sheet_width as u32, sheet_height as u32, Rgb([255; 3]));
        let mut labels = Vec::new();
        Pass::create_shuffled(images, count, augmentations, key).for_each(0..1, |batch| {
            for (index, image) in batch.pixels.chunks(shape.units()).enumerate() {
                let left = MARGIN + index % COLUMN_COUNT * cell_width;
                let top = MARGIN + index / COLUMN_COUNT * cell_height;
                let mut put_pixel = |x: usize, y: usize, colour| {
                    sheet.put_pixel((left + x) as u32, (top + y) as u32, Rgb(colour))
                };
                let planes =
                    [0, 1, 2].map(|channel| channel % shape.channels * shape.count_pixels());
                for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
                    let pixel = y * stride / zoom * shape.width + x * stride / zoom;
                    put_pixel(x, y, planes.map(|offset| image[offset + pixel]));
                }
                let name = &images.get_classes()[batch.labels[index] as usize];
                draw_text(name, (cell_width - MARGIN) / GLYPH_SIZE, |x, y| {
                    put_pixel(x, height + MARGIN / 2 + y, [0; 3])
                });
                labels.push(name.clone());
            }
            Ok::<_, DataError>(())
        })?;
        let mut png = Vec::new();
        let result = sheet.write_to(&mut Cursor::new(&mut png), ImageFormat::Png);
        result.expect("an image in memory can be encoded");
        let labels = labels.chunks(COLUMN_COUNT).map(<[_]>::to_vec).collect();
        Ok(Self { png, labels })
    }
}

/// Calls `put_pixel` with each x and y that `text` covers, wrapped after `column_count` characters.
fn draw_text(text: &str, column_count: usize, mut put_pixel: impl FnMut(usize, usize)) {
    let fonts: [&dyn UnicodeFonts; 3] = [&BASIC_FONTS, &LATIN_FONTS, &GREEK_FONTS];
    let find_glyph = |character| fonts.iter().find_map(|font| font.get(character));
    for (index, character) in text.chars().take(LINE_COUNT * column_count).enumerate() {
        let glyph = find_glyph(character).or(find_glyph('?'));
        let left = index % column_count * GLYPH_SIZE;
        let top = index / column_count * LINE_HEIGHT;
        for (y, row) in glyph.into_iter().flatten().enumerate() {
            let columns = (0..GLYPH_SIZE).filter(|x| row >> x & 1 == 1);
            columns.for_each(|x| put_pixel(left + x, top + y));
        }
    }
}
