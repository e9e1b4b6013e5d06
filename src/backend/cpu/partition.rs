//! Partitions of work into tasks, and of feature maps into tiles.

use std::ops::Range;

/// The row multiply-adds that amortise the start of a task: about 20 µs.
const TASK_WORK: usize = 40_000;

/// The task count for `work` row multiply-adds.
pub(super) fn choose_task_count(work: usize, max_count: usize) -> usize {
    (work / TASK_WORK).clamp(1, max_count.max(1))
}

/// `0..length` in disjoint chunks of nearly equal size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Partition {
    length: usize,
    /// The size of every chunk but the last.
    pub size: usize,
}

impl Partition {
    /// The fewest chunks of at most `max_size`.
    pub fn with_max_size(length: usize, max_size: usize) -> Self {
        Self::with_max_count(length, length.div_ceil(max_size.max(1)))
    }

    pub fn with_max_count(length: usize, max_count: usize) -> Self {
        let size = length.div_ceil(max_count.max(1)).max(1);
        Self { length, size }
    }

    /// Rounds the chunk size up to a multiple of a register tile.
    pub fn round_size(self, multiple: usize) -> Self {
        let size = self.size.next_multiple_of(multiple).min(self.length.max(1));
        Self { size, ..self }
    }

    pub fn count_chunks(self) -> usize {
        self.length.div_ceil(self.size)
    }

    #[inline(always)]
    pub fn get_chunk(self, index: usize) -> Range<usize> {
        index * self.size..self.length.min((index + 1) * self.size)
    }

    /// Splits a mixed-radix index into its outer digits, and the chunk that its last digit selects.
    pub fn split_index(self, index: usize) -> (usize, Range<usize>) {
        let count = self.count_chunks();
        (index / count, self.get_chunk(index % count))
    }

    /// The result is empty after the last chunk.
    pub fn get_next_chunk(self, chunk: &Range<usize>) -> Range<usize> {
        chunk.end..self.length.min(chunk.end + self.size)
    }

    #[inline(always)]
    pub fn iter_chunks(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count_chunks()).map(move |index| self.get_chunk(index))
    }
}

/// Ranges of blocks, lines and columns. A *position* is one pixel of one block.
pub(super) type Region = [Range<usize>; 3];

/// A feature map's positions in disjoint regions of nearly equal size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling(pub [Partition; 3]);

impl Tiling {
    /// Grows a tile from one position for as long as `fits` holds. A tile with a halo stays nearly
    /// square, to minimise the halo. Any other grows in memory order.
    pub fn grow_tile(map: [usize; 3], has_halo: bool, fits: impl Fn(Self) -> bool) -> Self {
        let to_tiling = |tile: [usize; 3]| {
            Self([0, 1, 2].map(|axis| Partition::with_max_size(map[axis], tile[axis])))
        };
        let mut tile = [1; 3];
        loop {
            let is_wide = has_halo && tile[2] > tile[1];
            let axes = if is_wide { [1, 2, 0] } else { [2, 1, 0] };
            let Some(axis) = axes.into_iter().find(|&axis| tile[axis] < map[axis]) else {
                return to_tiling(tile);
            };
            let mut larger = tile;
            larger[axis] += 1;
            if !fits(to_tiling(larger)) {
                return to_tiling(tile);
            }
            tile = larger;
        }
    }

    /// The shape of the largest tile.
    pub fn get_tile_shape(self) -> [usize; 3] {
        self.0.map(|partition| partition.size)
    }

    /// The positions in the largest tile.
    pub fn count_positions(self) -> usize {
        self.get_tile_shape().iter().product()
    }

    pub fn count_tiles(self) -> usize {
        self.0.map(Partition::count_chunks).iter().product()
    }

    /// Tiles are numbered in memory order.
    pub fn get_region(self, tile: usize) -> Region {
        let (outer, columns) = self.0[2].split_index(tile);
        let (outer, lines) = self.0[1].split_index(outer);
        [self.0[0].get_chunk(outer), lines, columns]
    }
}
