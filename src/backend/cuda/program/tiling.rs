//! Chooses the patch, tile and split-K count of each dense matrix product, with a cost model.
//! The autotuner constrains the search.

use super::tuning::{Product, Variant};
use crate::backend::cuda::kernel::{RowFormat, TileSize};
use crate::backend::cuda::records::{self, GRAD_COLUMNS};
use crate::lower::plan::ConvAxis;

/// Each must fit in a term's tap mask.
const PATCH_SIZES: [usize; 5] = [1, 2, 3, 4, 8];
const SPLIT_COUNTS: [usize; 16] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256];
const CHUNK_BYTES: f64 = records::CHUNK_BYTES as f64;

/// Microseconds for a tile with 128 columns, as a constant and a time per row.
struct LinearTime(f64, f64);

impl LinearTime {
    fn estimate_time(&self, rows: f64) -> f64 {
        self.0 + self.1 * rows
    }
}

/// A block's overhead, and the additional overhead of split-K.
const BLOCK_TIME: LinearTime = LinearTime(1.0, 0.008);
const SPLIT_TIME: LinearTime = LinearTime(0.0, 0.02);
/// For a block that is alone on its multiprocessor: a chunk, the epilogue, and the sum of splits.
const CHUNK_LATENCY: LinearTime = LinearTime(0.18, 0.0015);
const EPILOGUE_LATENCY: LinearTime = LinearTime(0.0, 0.025);
const SPLIT_LATENCY: LinearTime = LinearTime(1.5, 0.006);
/// A multiprocessor's microseconds to load a chunk of one row or column from the L2 cache.
const LINE_TIME: f64 = 0.0016;
/// The microseconds to write and read one value of a partial gradient.
const PART_TIME: f64 = 0.0005;
/// The weight of a weight gradient's latency while it overlaps the backward pass.
const OVERLAP_LATENCY_WEIGHT: f64 = 0.3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// A patch's height and width.
    pub patch: [usize; 2],
    pub tile_rows: usize,
    pub row_tiles: usize,
    pub split_count: usize,
}

impl Tiling {
    pub fn get_tile_size(self) -> TileSize {
        match self.tile_rows <= TileSize::Small as usize {
            true => TileSize::Small,
            false => TileSize::Large,
        }
    }

    fn is_variant_of(self, base: Self, variant: Variant) -> bool {
        let [area, base_area] = [self, base].map(|tiling| tiling.patch[0] * tiling.patch[1]);
        match variant {
            Variant::NoSplit => self.split_count == 1,
            Variant::HalfSplits => 2 * self.split_count <= base.split_count,
            Variant::DoubleSplits => self.split_count >= 2 * base.split_count,
            Variant::QuadrupleSplits => self.split_count >= 4 * base.split_count,
            Variant::SmallerTile => self.tile_rows < base.tile_rows,
            Variant::LargerTile => self.tile_rows > base.tile_rows,
            Variant::SmallerPatch => area < base_area,
            Variant::LargerPatch => area > base_area,
        }
    }

    /// The microseconds that a multiprocessor spends on one chunk of a tile.
    fn estimate_chunk_time(self, columns: f64) -> f64 {
        LINE_TIME * (columns + self.tile_rows as f64)
    }

    /// The microseconds that one chunk takes in a block that is alone on its multiprocessor.
    fn estimate_chunk_latency(self) -> f64 {
        CHUNK_LATENCY.estimate_time(self.tile_rows as f64)
    }
}

/// The shape of a product, and the constraints on its tiling.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct MatrixProduct {
    pub kind: Product,
    /// Whether no later work can overlap it.
    pub is_last: bool,
    /// The minimum block count, in percent of the cheapest tiling's.
    pub min_block_percent: usize,
    pub variant: Option<Variant>,
    pub format: RowFormat,
    pub image_blocks: usize,
    /// The height and width of the map that patches tile.
    pub size: [usize; 2],
    /// Rows of a tile for each pixel of its patch.
    pub pixel_rows: usize,
    /// Each segment's axes, and the channels of its operand.
    pub segments: Vec<([ConvAxis; 2], usize)>,
    pub multiprocessor_count: usize,
    /// The convolutions that share those multiprocessors.
    pub concurrent_count: usize,
}

impl MatrixProduct {
    /// Also returns the estimated microseconds of the slowest block.
    pub fn choose_tiling(&self) -> (Tiling, f64) {
        match self.kind {
            Product::WeightGrad if self.is_last => self.choose_weight_grad_tiling(1.0),
            Product::WeightGrad => self.choose_weight_grad_tiling(OVERLAP_LATENCY_WEIGHT),
            kind => self.choose_conv_tiling(kind == Product::InputGrad),
        }
    }

    /// The block count without split-K.
    pub fn count_tiles(&self, tiling: Tiling) -> usize {
        let column_tiles = match self.kind {
            Product::WeightGrad => self
                .count_weight_grad_columns(tiling.patch)
                .div_ceil(GRAD_COLUMNS as usize),
            _ => self.count_patches(tiling.patch),
        };
        column_tiles * tiling.row_tiles
    }

    fn choose_conv_tiling(&self, is_backward: bool) -> (Tiling, f64) {
        let lanes = self.format.lanes as f64;
        let chunk_terms = CHUNK_BYTES / self.format.count_element_bytes() as f64;
        self.search_tilings(1.0, |patch| {
            let (mut total_chunks, mut max_chunks) = (0.0, 0.0);
            for (axes, channels) in &self.segments {
                let [y, x] =
                    [0, 1].map(|axis| count_operands(axes[axis], patch[axis], is_backward));
                let chunks = *channels as f64 / chunk_terms;
                total_chunks += chunks * (y.0 * x.0 * self.image_blocks) as f64;
                max_chunks += chunks * (y.1 * x.1) as f64;
            }
            let patch_count = self.count_patches(patch) as f64;
            move |tiling: Tiling| {
                let splits = tiling.split_count as f64;
                let rows = tiling.tile_rows as f64 * lanes / 128.0;
                let is_split = f64::from(tiling.split_count > 1);
                let block_time =
                    BLOCK_TIME.estimate_time(rows) + is_split * SPLIT_TIME.estimate_time(rows);
                let work = total_chunks * tiling.estimate_chunk_time(lanes)
                    + patch_count * splits * block_time;
                let latency = max_chunks / splits * tiling.estimate_chunk_latency()
                    + EPILOGUE_LATENCY.estimate_time(rows)
                    + is_split * SPLIT_LATENCY.estimate_time(splits * rows);
                (work * tiling.row_tiles as f64, latency)
            }
        })
    }

    fn choose_weight_grad_tiling(&self, latency_weight: f64) -> (Tiling, f64) {
        let (axes, channels) = self.segments[0];
        let row_chunks = self.format.count_row_bytes() as f64 / CHUNK_BYTES;
        let weight_count = (axes[0].taps * axes[1].taps * channels * self.pixel_rows) as f64;
        self.search_tilings(latency_weight, |patch| {
            let [y, x] = [0, 1].map(|axis| count_operands(axes[axis], patch[axis], false));
            let columns = self.count_weight_grad_columns(patch) as f64;
            let column_tiles = (columns / f64::from(GRAD_COLUMNS)).ceil();
            let max_chunks = self.count_patches(patch) as f64 * row_chunks;
            // A tile skips the patches for which all its columns are padding.
            let valid_chunks =
                (y.0 * x.0 * channels * self.image_blocks) as f64 * row_chunks / columns.max(1.0);
            let total_chunks = column_tiles * valid_chunks.midpoint(max_chunks);
            move |tiling: Tiling| {
                let splits = tiling.split_count as f64;
                let parts = (tiling.split_count * patch[0] * patch[1]) as f64;
                let block_time = BLOCK_TIME.estimate_time(tiling.tile_rows as f64);
                let work = total_chunks * tiling.estimate_chunk_time(GRAD_COLUMNS.into())
                    + column_tiles * splits * block_time;
                let part_time = f64::from(parts > 1.0) * parts * weight_count * PART_TIME;
                let latency = max_chunks / splits * tiling.estimate_chunk_latency();
                (work * tiling.row_tiles as f64 + part_time, latency)
            }
        })
    }

    fn count_patches(&self, patch: [usize; 2]) -> usize {
        self.image_blocks * self.size[0].div_ceil(patch[0]) * self.size[1].div_ceil(patch[1])
    }

    /// The input channels times the positions in a patch's joint window.
    fn count_weight_grad_columns(&self, patch: [usize; 2]) -> usize {
        let (axes, channels) = self.segments[0];
        let [y, x] = [0, 1].map(|axis| axes[axis].taps + (patch[axis] - 1) * axes[axis].stride);
        y * x * channels
    }

    /// Returns the cheapest tiling and its latency. For a patch, `build_estimator` returns a
    /// function from a tiling to its total multiprocessor time and its slowest block's time.
    fn search_tilings<F: Fn(Tiling) -> (f64, f64)>(
        &self,
        latency_weight: f64,
        build_estimator: impl Fn([usize; 2]) -> F,
    ) -> (Tiling, f64) {
        let multiprocessors = self.multiprocessor_count as f64 / self.concurrent_count as f64;
        let max_rows = TileSize::Large as usize;
        let mut candidates = Vec::new();
        let patches = PATCH_SIZES.map(|height| PATCH_SIZES.map(|width| [height, width]));
        for &patch in patches.as_flattened() {
            let rows = patch[0] * patch[1] * self.pixel_rows;
            if patch != [1, 1]
                && (rows > max_rows || patch[0] > self.size[0] || patch[1] > self.size[1])
            {
                continue;
            }
            let estimate = build_estimator(patch);
            for row_tiles in [1, 2, 4, 8].map(|divisor| rows.div_ceil(max_rows / divisor)) {
                let tile_rows = rows.div_ceil(row_tiles).next_multiple_of(16);
                for split_count in SPLIT_COUNTS {
                    let tiling = Tiling {
                        patch,
                        tile_rows,
                        row_tiles: rows.div_ceil(tile_rows),
                        split_count,
                    };
                    let (work, latency) = estimate(tiling);
                    let cost = work / multiprocessors + latency * latency_weight;
                    candidates.push((cost, (tiling, latency)));
                }
            }
        }
        let find_cheapest = |is_allowed: &dyn Fn(Tiling) -> bool| {
            let allowed = (candidates.iter()).filter(|(_, (tiling, _))| is_allowed(*tiling));
            let cheapest = allowed.min_by(|a, b| a.0.total_cmp(&b.0));
            cheapest.map(|&(_, choice)| choice)
        };
        let count_blocks = |tiling: Tiling| self.count_tiles(tiling) * tiling.split_count;
        let cheapest =
            find_cheapest(&|_| true).expect("a patch of one pixel is always a candidate");
        let min_blocks = (count_blocks(cheapest.0) * self.min_block_percent).div_ceil(100);
        let preferred =
            find_cheapest(&|tiling| count_blocks(tiling) >= min_blocks).unwrap_or(cheapest);
        let varied = self.variant.and_then(|variant| {
            find_cheapest(&|tiling| tiling.is_variant_of(preferred.0, variant))
        });
        varied.unwrap_or(preferred)
    }
}

/// The sum and the maximum, over the patches along an axis, of the operand pixels that one reads.
fn count_operands(axis: ConvAxis, patch_size: usize, is_backward: bool) -> (usize, usize) {
    let size = [axis.outputs, axis.inputs][usize::from(is_backward)];
    let counts = (0..size).step_by(patch_size).map(|start| {
        let pixels = start..size.min(start + patch_size);
        match is_backward {
            true => axis.get_output_range(&pixels, &(0..axis.taps)).len(),
            false => axis.get_input_range(&pixels).len(),
        }
    });
    counts.fold((0, 0), |(sum, max), count| (sum + count, max.max(count)))
}
