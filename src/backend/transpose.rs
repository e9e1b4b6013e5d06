//! Transposes between a buffer's rows, with images innermost, and `[image][channel][y][x]`.

use rayon::prelude::*;

use crate::lower::Plan;
use crate::lower::plan::BufferId;

/// The rows that are transposed together, which stay in L1 while each lane is read.
const TILE_ROWS: usize = 64;

/// The value of the lanes after the last image.
#[derive(Clone, Copy)]
pub enum Padding {
    FirstImage,
    Zero,
}

/// `rows` starts at the first row of buffer `id`.
pub(super) fn transpose_to_images(
    plan: &Plan,
    id: BufferId,
    rows: &[f32],
    count: usize,
) -> Vec<f32> {
    let (buffer, lanes) = (&plan[id], plan.options.target.lanes);
    let (units, pixels) = (buffer.shape.units(), buffer.shape.count_pixels());
    let mut values = vec![0.0; count * units];
    let blocks = values.par_chunks_mut(lanes * units).enumerate();
    blocks.for_each(|(block, images)| {
        for channel in 0..buffer.shape.channels {
            let start = channel * buffer.channel_rows + block * pixels;
            let tiles = rows[start * lanes..][..pixels * lanes].chunks(TILE_ROWS * lanes);
            for (tile, first) in tiles.zip((channel * pixels..).step_by(TILE_ROWS)) {
                for (lane, image) in images.chunks_exact_mut(units).enumerate() {
                    for (value, row) in image[first..].iter_mut().zip(tile.chunks_exact(lanes)) {
                        *value = row[lane];
                    }
                }
            }
        }
    });
    values
}

/// The inverse of [`transpose_to_images`]. `rows` is exactly the rows of buffer `id`.
pub(super) fn transpose_to_rows(
    plan: &Plan,
    id: BufferId,
    values: &[f32],
    padding: Padding,
    rows: &mut [f32],
) {
    let (buffer, options) = (&plan[id], &plan.options);
    let (units, pixels) = (buffer.shape.units(), buffer.shape.count_pixels());
    let lanes = options.target.lanes;
    let channels = rows.par_chunks_mut(buffer.channel_rows * lanes).enumerate();
    channels.for_each(|(channel, rows)| {
        let rows = rows
            .chunks_exact_mut(lanes)
            .take(options.count_blocks() * pixels);
        for (index, row) in rows.enumerate() {
            let unit = channel * pixels + index % pixels;
            let fill = match padding {
                Padding::FirstImage => values[unit],
                Padding::Zero => 0.0,
            };
            for (value, image) in row.iter_mut().zip(index / pixels * lanes..) {
                *value = values.get(image * units + unit).copied().unwrap_or(fill);
            }
        }
    });
}
