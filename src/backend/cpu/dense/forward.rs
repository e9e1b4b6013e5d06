//! The forward pass of a dense convolution. A task computes some output channels over some tiles.

use std::ops::Range;

use fearless_simd::Simd;

use super::gemm::{LoopNest, split_tiles, with_size};
use super::pack::Tile;
use super::panel::{Panel, TILE_MULTIPLE, allocate_weights, build_panels};
use crate::backend::cpu::builder::{Builder, OutputChannel};
use crate::backend::cpu::context::Context;
use crate::backend::cpu::memory::FloatPtr;
use crate::backend::cpu::partition::{Partition, Region, Tiling, choose_task_count};
use crate::backend::cpu::prefetch::Prefetcher;
use crate::backend::cpu::row::{Isa, vectorized};
use crate::lower::plan::Convolution;

/// The packed inputs and the tile's sums share L2.
const PACKED_BYTES: usize = 256 << 10;
const SUMS_BYTES: usize = 256 << 10;
const TASK_OUTPUTS: usize = 192;
const MAX_TASKS: usize = 16;
/// With many tiles, a task computes several, so that it can prefetch the next.
const TASK_TILES: usize = 4;

pub(in crate::backend::cpu) struct DenseForward {
    /// Each panel, with the chunks of its channels that are packed together.
    panels: Vec<(Panel, Partition)>,
    outputs: Vec<OutputChannel>,
    output_partition: Partition,
    tiling: Tiling,
    tile_partition: Partition,
    pub first_slot: usize,
    pub work: usize,
    scale: f32,
    accumulates: bool,
}

impl DenseForward {
    pub fn new(builder: &mut Builder, convolution: &Convolution) -> Self {
        let outputs = builder.resolve_outputs(&convolution.outputs);
        let panels = build_panels(builder, convolution, outputs.len(), None);
        let first_slot = allocate_weights(builder, convolution, outputs.len(), &panels);
        let output_partition = Partition::with_max_size(outputs.len(), TASK_OUTPUTS).round_size(6);
        let panel_work: usize = panels.iter().map(Panel::estimate_work).sum();
        let work = builder.blocks * outputs.len() * panel_work;
        let min_tasks = choose_task_count(work, MAX_TASKS);
        let packed_rows = builder.count_rows_in(PACKED_BYTES);
        let [height, width] = panels[0].axes.map(|axis| axis.outputs);
        let has_halo = panels.iter().any(Panel::has_halo);
        let tiling = Tiling::grow_tile([builder.blocks, height, width], has_halo, |tiling| {
            let fits = |panel: &Panel, channels: usize| {
                count_inputs(panel, tiling) * channels.min(panel.channels.len()) <= packed_rows
            };
            let is_one_pass = matches!(&panels[..], [panel] if fits(panel, usize::MAX));
            let sum_rows = tiling.count_positions() * output_partition.size;
            tiling.count_tiles() * output_partition.count_chunks() >= min_tasks
                && (is_one_pass || sum_rows <= builder.count_rows_in(SUMS_BYTES))
                && panels.iter().all(|panel| fits(panel, TILE_MULTIPLE))
        });
        let panels = panels.into_iter().map(|panel| {
            let positions = count_inputs(&panel, tiling).max(1);
            let max_channels = (packed_rows / positions).max(4);
            let partition = Partition::with_max_size(panel.channels.len(), max_channels);
            builder.allocate_scratch([positions * partition.size * builder.lanes]);
            (panel, partition)
        });
        let task_tiles = TASK_TILES.min(tiling.count_tiles() / (2 * MAX_TASKS));
        Self {
            panels: panels.collect(),
            outputs,
            output_partition,
            tiling,
            tile_partition: Partition::with_max_size(tiling.count_tiles(), task_tiles),
            first_slot,
            work,
            scale: convolution.scale,
            accumulates: convolution.accumulates,
        }
    }

    pub fn count_tasks(&self) -> usize {
        self.tile_partition.count_chunks() * self.output_partition.count_chunks()
    }
}

/// The maximum count of input positions that one output tile reads.
fn count_inputs(panel: &Panel, tiling: Tiling) -> usize {
    let ([blocks, height, width], [y_axis, x_axis]) = (tiling.get_tile_shape(), panel.axes);
    blocks * y_axis.count_spanned_inputs(height) * x_axis.count_spanned_inputs(width)
}

/// Some of a panel's channels, for one output tile.
struct WorkItem<'a> {
    panel: &'a Panel,
    channels: Range<usize>,
    outputs: &'a [OutputChannel],
    /// The panel's weights for `outputs`.
    weights: FloatPtr,
    tile: Region,
    /// Whether it is the first item of its tile.
    is_first: bool,
}

impl WorkItem<'_> {
    fn get_input_tile(&self) -> Tile<'_> {
        let (panel, [blocks, lines, columns]) = (self.panel, &self.tile);
        let lines = panel.axes[0].get_input_range(lines);
        let columns = panel.axes[1].get_input_range(columns);
        let channels = &panel.channels[self.channels.clone()];
        panel.get_input_tile(channels, [blocks.clone(), lines, columns])
    }

    fn enqueue_prefetches(&self, prefetcher: &mut Prefetcher, context: &Context) {
        self.get_input_tile().enqueue_values(prefetcher, context);
        if self.channels.start == 0 {
            let length = self.outputs.len() * self.panel.count_weights();
            prefetcher.enqueue_range(self.weights, length);
        }
        if self.is_first {
            let starts = self.outputs.iter().map(|output| output.values);
            let tile = self.panel.get_output_tile(&[], self.tile.clone());
            tile.enqueue_channels(starts, prefetcher, context);
        }
    }
}

/// The destination of one position's sums.
struct OutputPosition<'a> {
    outputs: &'a [OutputChannel],
    /// The arena, advanced by the position's offset in a channel.
    arena: FloatPtr,
    /// The weight store if the sums start from the bias, and `None` if they accumulate.
    biases: Option<FloatPtr>,
    scale: f32,
    /// Weights per output channel.
    weight_stride: usize,
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    pub unsafe fn run_dense_forward(self, job: &DenseForward, task: usize, context: &Context) {
        let (chunk, tiles) = job.tile_partition.split_index(task);
        let range = job.output_partition.get_chunk(chunk);
        let (first_output, outputs) = (range.start, &job.outputs[range]);
        let items = tiles.flat_map(|tile| {
            job.panels.iter().flat_map(move |(panel, partition)| {
                let slot = job.first_slot + panel.start + first_output * panel.count_weights();
                partition.iter_chunks().map(move |channels| WorkItem {
                    is_first: channels.start == 0 && std::ptr::eq(panel, &job.panels[0].0),
                    panel,
                    channels,
                    outputs,
                    weights: context.weights + slot,
                    tile: job.tiling.get_region(tile),
                })
            })
        });
        let (mut items, mut prefetcher) = (items.peekable(), Prefetcher::new(context.scratch));
        while let Some(item) = items.next() {
            let (panel, channel_count) = (item.panel, item.channels.len());
            let ([y_axis, x_axis], width) = (panel.axes, panel.channels.len());
            prefetcher.clear_queue();
            if let Some(next) = items.peek() {
                next.enqueue_prefetches(&mut prefetcher, context);
            }
            let positions: usize = item.tile.iter().map(Range::len).product();
            let mean_taps = panel.valid_taps / (y_axis.outputs * x_axis.outputs);
            prefetcher.set_rate(positions * mean_taps * channel_count * outputs.len());
            let inputs = item.get_input_tile();
            // SAFETY: the plan makes the inputs readable, and `new` sized scratch for any item.
            let packed =
                unsafe { self.pack_tile(&inputs, channel_count, context.scratch, context) };
            let weights = item.weights + item.channels.start;
            let strides = [
                [packed.strides[1], packed.strides[2], Self::LANES].map(usize::cast_signed),
                [x_axis.taps * width, width, 1].map(usize::cast_signed),
            ];
            let [blocks, lines, columns] = item.tile;
            for block in blocks {
                for y in lines.clone() {
                    for x in columns.clone() {
                        let taps = [y_axis.get_valid_taps(y), x_axis.get_valid_taps(x)];
                        let top = y_axis.get_origin(y).max(0) as usize;
                        let left = x_axis.get_origin(x).max(0) as usize;
                        let rows = packed.locate_position([block, top, left]);
                        let tap = taps[0].start * x_axis.taps + taps[1].start;
                        let nest = LoopNest {
                            counts: [taps[0].len(), taps[1].len(), channel_count],
                            starts: [rows, weights + tap * width],
                            strides,
                        };
                        let row = (block * y_axis.outputs + y) * x_axis.outputs + x;
                        let position = OutputPosition {
                            outputs,
                            arena: context.arena + row * Self::LANES,
                            biases: (item.is_first && !job.accumulates).then_some(context.weights),
                            scale: job.scale,
                            weight_stride: panel.count_weights(),
                        };
                        // SAFETY: the nest covers only valid taps, which are in the packed tile.
                        // Tasks partition the output's (channel, tile) pairs.
                        unsafe {
                            self.convolve_rows(&nest.merge_loops(), &position, &mut prefetcher)
                        };
                    }
                }
            }
        }
    }

    /// # Safety
    /// The operands of `nest` and the biases must be readable, and the rows of `target` writable.
    #[inline(never)]
    unsafe fn convolve_rows(
        self,
        nest: &LoopNest,
        target: &OutputPosition,
        prefetcher: &mut Prefetcher,
    ) {
        let stride = target.weight_stride;
        vectorized!(self, unsafe {
            for (start, size) in split_tiles(target.outputs.len(), Self::GEMM_ROWS) {
                let mut nest = nest.advance_second(start * stride);
                // Restating the inner strides makes them compile-time constants.
                (nest.strides[0][2], nest.strides[1][2]) = (Self::LANES as isize, 1);
                prefetcher.issue_prefetches(nest.count_iterations() * size);
                with_size!(size, Self::GEMM_ROWS, R => {
                    let sums = self.compute_gemm_tile::<R>(nest, stride);
                    for (sum, output) in sums.iter().zip(&target.outputs[start..start + R]) {
                        let destination = target.arena + output.values;
                        let initial = match (target.biases, output.bias) {
                            (None, _) => self.load_row(destination),
                            (Some(weights), Some(bias)) => self.splat_row(weights.read_float(bias)),
                            (Some(_), None) => self.splat_row(0.0),
                        };
                        self.store_row(sum.mul_add(self.splat_row(target.scale), initial), destination);
                    }
                });
            }
        });
    }
}
