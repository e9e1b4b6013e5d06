//! Packing: copies a region of some channels to scratch, and applies their views' stages.

use fearless_simd::Simd;

use crate::backend::cpu::channel::{Activation, Channel};
use crate::backend::cpu::context::Context;
use crate::backend::cpu::memory::FloatPtr;
use crate::backend::cpu::partition::Region;
use crate::backend::cpu::prefetch::Prefetcher;
use crate::backend::cpu::row::{Isa, vectorized};

/// A region of some channels in the arena.
pub(super) struct Tile<'a> {
    pub channels: &'a [Channel],
    pub region: Region,
    /// The feature map's rows per block, and per line.
    pub block_rows: usize,
    pub width: usize,
}

impl Tile<'_> {
    /// The index of a position's row in its channel.
    #[inline(always)]
    pub fn get_row_index(&self, [block, y, x]: [usize; 3]) -> usize {
        block * self.block_rows + y * self.width + x
    }

    /// Enqueues the region of each channel whose arena offset is in `starts`.
    pub fn enqueue_channels(
        &self,
        starts: impl Iterator<Item = usize>,
        prefetcher: &mut Prefetcher,
        context: &Context,
    ) {
        let [blocks, lines, columns] = &self.region;
        let is_contiguous = columns.len() == self.width;
        let line_count = if is_contiguous { lines.len().max(1) } else { 1 };
        let length = line_count * columns.len() * context.lanes;
        for start in starts {
            for block in blocks.clone() {
                for y in lines.clone().step_by(line_count) {
                    let offset = self.get_row_index([block, y, columns.start]) * context.lanes;
                    prefetcher.enqueue_range(context.arena + start + offset, length);
                }
            }
        }
    }

    pub fn enqueue_values(&self, prefetcher: &mut Prefetcher, context: &Context) {
        let starts = self.channels.iter().map(|channel| channel.values);
        self.enqueue_channels(starts, prefetcher, context);
    }
}

/// A tile in scratch, as `[block][y][x][channel]`.
pub(super) struct PackedTile {
    /// The address of position `[0, 0, 0]`, which may be outside the tile.
    origin: FloatPtr,
    /// Floats per block, line and pixel.
    pub strides: [usize; 3],
}

impl PackedTile {
    #[inline(always)]
    pub fn locate_position(&self, [block, y, x]: [usize; 3]) -> FloatPtr {
        self.origin + (block * self.strides[0] + y * self.strides[1] + x * self.strides[2])
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// `tile` and its norms must be readable, and `pixel_rows` must be at least its channel count.
    /// `pixel_rows` rows per position must be writable at `destination`.
    #[inline(never)]
    pub(super) unsafe fn pack_tile(
        self,
        tile: &Tile,
        pixel_rows: usize,
        destination: FloatPtr,
        context: &Context,
    ) -> PackedTile {
        let [blocks, lines, columns] = &tile.region;
        let pixel = pixel_rows * Self::LANES;
        let line = columns.len() * pixel;
        let strides = [lines.len() * line, line, pixel];
        vectorized!(self, unsafe {
            for (index, channel) in tile.channels.iter().enumerate() {
                let activation = Activation::from_channel(channel, context);
                let mut destination = destination + index * Self::LANES;
                for block in blocks.clone() {
                    for y in lines.clone() {
                        let row = tile.get_row_index([block, y, columns.start]);
                        let source = context.arena + (channel.values + row * Self::LANES);
                        for x in 0..columns.len() {
                            let row = self.load_row(source + x * Self::LANES);
                            if channel.is_plain() {
                                self.store_row(row, destination);
                            } else {
                                self.store_row(self.apply_activation(activation, row), destination);
                            }
                            destination = destination + pixel;
                        }
                    }
                }
            }
        });
        if let Some(round) = context.arguments.round_operand {
            let packed = unsafe { destination.as_mut_slice(blocks.len() * strides[0]) };
            packed.iter_mut().for_each(|value| *value = round(*value));
        }
        let first = blocks.start * strides[0] + lines.start * line + columns.start * pixel;
        let origin = destination.add_signed(-(first as isize));
        PackedTile { origin, strides }
    }
}
