//! The backward pass of a dense convolution. A task processes one panel over some tiles of its
//! *input*, and computes the input gradient and the weight gradient from the same packed rows.
//!
//! A task that has all of a panel's tiles updates the weights while they are in cache. Otherwise
//! each part stores its partial sums, and [`DenseUpdate`] adds them in a fixed order.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Simd;

use super::gemm::{LoopNest, split_tiles, with_size};
use super::pack::{PackedTile, Tile};
use super::panel::{PANEL_CHANNELS, Panel, TILE_MULTIPLE, build_panels};
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::channel::{Channel, GradientTarget, MAX_PARTS};
use crate::backend::cpu::context::Context;
use crate::backend::cpu::memory::FloatPtr;
use crate::backend::cpu::partition::{Partition, Tiling, choose_task_count};
use crate::backend::cpu::prefetch::Prefetcher;
use crate::backend::cpu::row::{Isa, vectorized};
use crate::lower::plan::{ConvAxis, Convolution, OverwriteFlags, UpdateMode};

/// One channel of a tile at one tap. Six of these stay in L1.
const TAP_BYTES: usize = 4 << 10;
/// The packed gradients and the packed inputs share L2.
const GRADIENT_BYTES: usize = 384 << 10;
const INPUT_BYTES: usize = 192 << 10;
const TASK_OUTPUTS: usize = 96;
const MAX_TASKS: usize = 32;
/// The weights per task of a [`DenseUpdate`].
const UPDATE_WEIGHTS: usize = 4096;

pub(in crate::backend::cpu) struct DenseBackward {
    panels: Vec<BackwardPanel>,
    /// Each task's panel and part.
    pub tasks: Vec<(usize, usize)>,
    /// The gradient of each output channel.
    gradients: Vec<Channel>,
    kernels: Arc<Kernels>,
    pub work: usize,
}

/// All weights of the convolution.
struct Kernels {
    first_slot: usize,
    scale: f32,
    mode: UpdateMode,
    /// 1 for a parameter and 0 for a masked weight, or `None` if no kernel has a mask.
    mask: Option<Vec<f32>>,
}

struct BackwardPanel {
    panel: Panel,
    tiling: Tiling,
    /// Partitions of the tiles, of the output channels and of the panel's channels.
    parts: Partition,
    outputs: Partition,
    channels: Partition,
    /// The auxiliary offset of each part's weight gradient, if there are several parts.
    partials: Option<usize>,
    /// Offsets of the packed gradients, the packed inputs, the norms' sums and the weight gradient.
    scratch: [usize; 4],
}

pub(in crate::backend::cpu) struct DenseUpdate {
    kernels: Arc<Kernels>,
    tasks: Vec<UpdateTask>,
}

struct UpdateTask {
    /// Relative to the convolution's first slot.
    weights: Range<usize>,
    /// The auxiliary offset of the first part's gradient.
    partials: usize,
    part_stride: usize,
    part_count: usize,
}

impl DenseBackward {
    /// The update must run in a later level.
    pub fn new(
        builder: &mut Builder,
        convolution: &Convolution,
        flags: &OverwriteFlags,
        first_slot: usize,
    ) -> (Self, DenseUpdate) {
        let mut gradients = Vec::new();
        for output in &convolution.outputs {
            let buffer = &builder.plan[output.buffer];
            let gradient = buffer.gradient.expect("a backward output has a gradient");
            gradients.extend((0..buffer.shape.channels).map(|channel| Channel {
                values: builder.get_offset(gradient, channel),
                ..Channel::default()
            }));
        }
        let (outputs, mode) = (gradients.len(), builder.plan.get_update_mode(convolution));
        let mut panels = build_panels(builder, convolution, outputs, Some(flags));
        let slot_count = outputs * panels.iter().map(Panel::count_weights).sum::<usize>();
        let is_trained = mode != UpdateMode::Frozen;
        panels.retain(|panel| is_trained || panel.channels[0].gradient.is_some());
        let total: usize = panels.iter().map(Panel::estimate_work).sum();
        let kernels = Arc::new(Kernels {
            first_slot,
            scale: convolution.scale,
            mode,
            mask: build_mask(builder, convolution, first_slot..first_slot + slot_count),
        });
        let mut job = Self {
            panels: Vec::new(),
            tasks: Vec::new(),
            gradients,
            kernels: kernels.clone(),
            work: 2 * builder.blocks * outputs * total,
        };
        let (task_count, mut tasks) = (choose_task_count(job.work, MAX_TASKS), Vec::new());
        for (index, panel) in panels.into_iter().enumerate() {
            let max_parts = (task_count * panel.estimate_work()).div_ceil(total.max(1));
            let (start, part_stride) = (panel.start, outputs * panel.count_weights());
            let mut panel = BackwardPanel::new(builder, panel, outputs, max_parts);
            let part_count = panel.parts.count_chunks();
            job.tasks.extend((0..part_count).map(|part| (index, part)));
            if is_trained && part_count > 1 {
                let partials = builder.allocate_auxiliary(part_count * part_stride);
                let chunks = Partition::with_max_size(part_stride, UPDATE_WEIGHTS).iter_chunks();
                tasks.extend(chunks.map(|chunk| UpdateTask {
                    partials: partials + chunk.start,
                    weights: start + chunk.start..start + chunk.end,
                    part_stride,
                    part_count,
                }));
                panel.partials = Some(partials);
            }
            job.panels.push(panel);
        }
        (job, DenseUpdate { kernels, tasks })
    }
}

impl DenseUpdate {
    pub fn count_tasks(&self) -> usize {
        self.tasks.len()
    }
}

fn build_mask(
    builder: &Builder,
    convolution: &Convolution,
    slots: Range<usize>,
) -> Option<Vec<f32>> {
    let kernels = convolution.iter_kernels();
    let ids = Vec::from_iter(kernels.map(|kernel| kernel.parameter.to_index()));
    let parameters = &builder.plan.parameters;
    (ids.iter()).find(|&&id| parameters[id].value_count < parameters[id].size)?;
    let mut mask = vec![0.0; slots.len()];
    for id in ids {
        builder.layout.placements[id].visit_slots(&parameters[id], |_, slot| {
            // A shared kernel also has copies in other convolutions.
            if slots.contains(&slot) {
                mask[slot - slots.start] = 1.0;
            }
        });
    }
    Some(mask)
}

impl BackwardPanel {
    fn new(builder: &mut Builder, panel: Panel, output_count: usize, max_parts: usize) -> Self {
        let ([y_axis, x_axis], width) = (panel.axes, panel.channels.len());
        let map = [builder.blocks, y_axis.inputs, x_axis.inputs];
        let tiling = Tiling::grow_tile(map, panel.has_halo(), |tiling| {
            let [blocks, lines, columns] = tiling.get_tile_shape();
            let tap_rows = blocks * lines.div_ceil(y_axis.stride) * columns.div_ceil(x_axis.stride);
            tap_rows <= builder.count_rows_in(TAP_BYTES)
                && tiling.count_positions() * width.min(4) <= 2 * builder.count_rows_in(INPUT_BYTES)
        });
        let count_outputs = |axis: ConvAxis, inputs: usize| {
            axis.outputs.min((inputs + axis.taps).div_ceil(axis.stride))
        };
        let [blocks, lines, columns] = tiling.get_tile_shape();
        let output_positions =
            blocks * count_outputs(y_axis, lines) * count_outputs(x_axis, columns);
        let fit_channels = |count: usize, bytes: usize, positions: usize, max_size: usize| {
            let multiples = builder.count_rows_in(bytes) / positions.max(1) / TILE_MULTIPLE;
            let size = (multiples * TILE_MULTIPLE).clamp(TILE_MULTIPLE, max_size);
            Partition::with_max_size(count, size).round_size(TILE_MULTIPLE)
        };
        let outputs = fit_channels(output_count, GRADIENT_BYTES, output_positions, TASK_OUTPUTS);
        let channels = fit_channels(width, INPUT_BYTES, tiling.count_positions(), PANEL_CHANNELS);
        let scratch = builder.allocate_scratch([
            output_positions * (outputs.size | 1) * builder.lanes,
            tiling.count_positions() * (channels.size | 1) * builder.lanes,
            2 * width * builder.lanes,
            outputs.size * panel.count_weights(),
        ]);
        Self {
            panel,
            tiling,
            parts: Partition::with_max_count(tiling.count_tiles(), max_parts.min(MAX_PARTS)),
            outputs,
            channels,
            partials: None,
            scratch,
        }
    }

    fn get_inputs(&self, channels: Range<usize>, tile: usize) -> Tile<'_> {
        let region = self.tiling.get_region(tile);
        (self.panel).get_input_tile(&self.panel.channels[channels], region)
    }

    /// The region of the output gradients `channels` that depends on an input tile.
    fn get_gradients<'a>(&self, channels: &'a [Channel], tile: usize) -> Tile<'a> {
        let [y_axis, x_axis] = self.panel.axes;
        let [blocks, lines, columns] = self.tiling.get_region(tile);
        let lines = y_axis.get_output_range(&lines, &(0..y_axis.taps));
        let columns = x_axis.get_output_range(&columns, &(0..x_axis.taps));
        (self.panel).get_output_tile(channels, [blocks, lines, columns])
    }
}

/// Some of a panel's channels over one tile, and some output channels.
struct WorkItem<'a> {
    panel: &'a Panel,
    inputs: Tile<'a>,
    gradients: &'a PackedTile,
    output_count: usize,
    /// The item's first weight, and its gradient.
    weights: FloatPtr,
    weight_gradients: FloatPtr,
    /// Two vectors of norm sums per channel.
    sums: FloatPtr,
    scale: f32,
    /// Whether it is the first to write its rows of the input gradient.
    is_first: bool,
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    pub unsafe fn run_dense_backward(self, job: &DenseBackward, task: usize, context: &Context) {
        let (index, part) = job.tasks[task];
        let (backward, kernels) = (&job.panels[index], &*job.kernels);
        let (panel, tiles) = (&backward.panel, backward.parts.get_chunk(part));
        let is_trained = kernels.mode != UpdateMode::Frozen;
        let has_gradient = panel.channels[0].gradient.is_some();
        let tile_taps = panel.valid_taps * context.blocks / backward.tiling.count_tiles();
        let tile_work = (usize::from(is_trained) + usize::from(has_gradient)) * tile_taps;
        let prefetcher = &mut Prefetcher::new(context.scratch);
        let [packed_gradients, packed_inputs, sums, local_gradients] =
            backward.scratch.map(|offset| context.scratch + offset);
        // SAFETY: `BackwardPanel::new` sized these four arrays of this thread's scratch.
        unsafe { sums.as_mut_slice(2 * Self::WIDTH * panel.channels.len()) }.fill(0.0);
        for outputs in backward.outputs.iter_chunks() {
            let [first, length] = [outputs.start, outputs.len()].map(|n| n * panel.count_weights());
            let slot = kernels.first_slot + panel.start + first;
            let weight_gradients = backward.partials.map_or(local_gradients, |partials| {
                let part_stride = job.gradients.len() * panel.count_weights();
                context.auxiliary + (partials + part * part_stride + first)
            });
            // SAFETY: it is in scratch, or in the partial sums of this task's panel and part.
            unsafe { weight_gradients.as_mut_slice(length) }.fill(0.0);
            let output_channels = &job.gradients[outputs.clone()];
            for tile in tiles.clone() {
                let source = backward.get_gradients(output_channels, tile);
                // An odd stride spreads a channel's positions over the cache's sets.
                let stride = outputs.len() | 1;
                // SAFETY: the plan makes the output gradients readable.
                let packed = unsafe { self.pack_tile(&source, stride, packed_gradients, context) };
                for channels in backward.channels.iter_chunks() {
                    let item = WorkItem {
                        panel,
                        inputs: backward.get_inputs(channels.clone(), tile),
                        gradients: &packed,
                        output_count: outputs.len(),
                        weights: context.weights + (slot + channels.start),
                        weight_gradients: weight_gradients + channels.start,
                        sums: sums + 2 * Self::WIDTH * channels.start,
                        scale: kernels.scale,
                        is_first: outputs.start == 0,
                    };
                    prefetcher.clear_queue();
                    let starts = item
                        .inputs
                        .channels
                        .iter()
                        .filter_map(|input| input.gradient);
                    item.inputs.enqueue_channels(starts, prefetcher, context);
                    if channels.start == 0 && tile == tiles.start {
                        prefetcher.enqueue_range(context.weights + slot, length);
                        if is_trained && backward.partials.is_none() {
                            for &moment in context.get_updater().get_moments() {
                                prefetcher.enqueue_range(moment + slot, length);
                            }
                        }
                    }
                    let mut enqueue_tile = |next: Tile| next.enqueue_values(prefetcher, context);
                    if channels.end < panel.channels.len() {
                        let next = backward.channels.get_next_chunk(&channels);
                        enqueue_tile(backward.get_inputs(next, tile));
                    } else if tile + 1 < tiles.end {
                        enqueue_tile(backward.get_gradients(output_channels, tile + 1));
                        enqueue_tile(backward.get_inputs(backward.channels.get_chunk(0), tile + 1));
                    } else {
                        let next = &job.gradients[backward.outputs.get_next_chunk(&outputs)];
                        enqueue_tile(backward.get_gradients(next, tiles.start));
                    }
                    prefetcher.set_rate(tile_work * channels.len() * outputs.len());

                    // SAFETY: the plan makes the inputs readable, and their buffers distinct. Tasks
                    // partition the input gradient's (channel, tile) pairs. Only a panel's sole
                    // task, or a later level, updates its weights.
                    unsafe {
                        if is_trained {
                            let stride = channels.len() | 1;
                            let rows = self.pack_tile(&item.inputs, stride, packed_inputs, context);
                            self.add_weight_gradient(&item, &rows, prefetcher);
                        }
                        if has_gradient {
                            self.add_input_gradient(&item, prefetcher, context);
                        }
                    }
                }
            }
            if is_trained && backward.partials.is_none() {
                // SAFETY: this is the only task of the panel, whose slots no other panel has.
                unsafe {
                    let gradients = weight_gradients.as_mut_slice(length);
                    self.update_kernels(kernels, panel.start + first, gradients, context);
                }
            }
        }
        // SAFETY: a norm's channel is in one panel, and `part` is unique among that panel's tasks.
        vectorized!(self, unsafe {
            for (index, channel) in panel.channels.iter().enumerate() {
                let sums = self.load_pair(sums + 2 * Self::WIDTH * index);
                self.store_norm_sums(channel, (sums, kernels.scale), part, context);
            }
        });
    }

    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    pub unsafe fn run_dense_update(self, job: &DenseUpdate, task: usize, context: &Context) {
        let task = &job.tasks[task];
        let partials = context.auxiliary + task.partials;
        // SAFETY: only the previous level's `DenseBackward` also accesses these partial sums, and no
        // later operation reads this copy of the weights. Tasks partition both.
        vectorized!(self, unsafe {
            let totals = partials.as_mut_slice(task.weights.len());
            for part in 1..task.part_count {
                let terms = (partials + part * task.part_stride).as_slice(totals.len());
                for (total, term) in totals.iter_mut().zip(terms) {
                    *total += term;
                }
            }
            self.update_kernels(&job.kernels, task.weights.start, totals, context);
        });
    }

    /// # Safety
    /// One slot per gradient, from weight `first` of `kernels` on, must be writable in every store.
    #[inline(never)]
    unsafe fn update_kernels(
        self,
        kernels: &Kernels,
        first: usize,
        gradients: &mut [f32],
        context: &Context,
    ) {
        let (updater, slot) = (context.get_updater(), kernels.first_slot + first);
        vectorized!(self, unsafe {
            if let Some(mask) = &kernels.mask {
                for (gradient, factor) in gradients.iter_mut().zip(&mask[first..]) {
                    *gradient *= factor;
                }
            }
            updater.submit_gradients(kernels.mode, slot, gradients, kernels.scale);
        });
    }

    /// # Safety
    /// `rows` must be the item's packed inputs, and its weight gradient must be writable.
    unsafe fn add_weight_gradient(
        self,
        item: &WorkItem,
        rows: &PackedTile,
        prefetcher: &mut Prefetcher,
    ) {
        let (panel, [blocks, lines, columns]) = (item.panel, &item.inputs.region);
        let ([y_axis, x_axis], [block, line, pixel]) = (panel.axes, rows.strides);
        let input_strides = [block, line * y_axis.stride, pixel * x_axis.stride];
        let strides =
            [item.gradients.strides, input_strides].map(|all| all.map(usize::cast_signed));
        let (channel_count, stride) = (item.inputs.channels.len(), panel.count_weights());
        for (output, size) in split_tiles(item.output_count, Self::DOT_ROWS) {
            for ty in 0..y_axis.taps {
                let ys = y_axis.get_output_range(lines, &(ty..ty + 1));
                for tx in (0..x_axis.taps).filter(|_| !ys.is_empty()) {
                    let xs = x_axis.get_output_range(columns, &(tx..tx + 1));
                    if xs.is_empty() {
                        continue;
                    }
                    let y = (y_axis.get_origin(ys.start) + ty as isize) as usize;
                    let x = (x_axis.get_origin(xs.start) + tx as isize) as usize;
                    let first_output = [blocks.start, ys.start, xs.start];
                    let nest = LoopNest {
                        counts: [blocks.len(), ys.len(), xs.len()],
                        starts: [
                            item.gradients.locate_position(first_output) + output * Self::LANES,
                            rows.locate_position([blocks.start, y, x]),
                        ],
                        strides,
                    };
                    let offset = output * stride + (ty * x_axis.taps + tx) * panel.channels.len();
                    let (nest, matrix) =
                        (nest.merge_loops(), (item.weight_gradients + offset, stride));
                    with_size!(size, Self::DOT_ROWS, A => unsafe {
                        self.accumulate_dots::<A>(&nest, channel_count, matrix, prefetcher)
                    });
                }
            }
        }
    }

    /// # Safety
    /// The item's inputs, norms, packed gradients and weights must be readable, and its input
    /// gradient and sums writable.
    unsafe fn add_input_gradient(
        self,
        item: &WorkItem,
        prefetcher: &mut Prefetcher,
        context: &Context,
    ) {
        let (panel, [blocks, lines, columns]) = (item.panel, &item.inputs.region);
        let [y_axis, x_axis] = panel.axes;
        let mut targets = [None; PANEL_CHANNELS];
        for (target, channel) in targets.iter_mut().zip(item.inputs.channels) {
            *target = unsafe { GradientTarget::new(channel, context, item.is_first) };
        }
        let targets = &targets[..item.inputs.channels.len()];
        let width = panel.channels.len() as isize;
        let [_, line, pixel] = item.gradients.strides.map(usize::cast_signed);
        // The tap that reads a given input decreases by the stride from one output to the next.
        let weight_strides = [
            -width * (y_axis.stride * x_axis.taps) as isize,
            -width * x_axis.stride as isize,
            panel.count_weights() as isize,
        ];
        for block in blocks.clone() {
            for y in lines.clone() {
                let ys = y_axis.get_output_range(&(y..y + 1), &(0..y_axis.taps));
                for x in columns.clone() {
                    let xs = x_axis.get_output_range(&(x..x + 1), &(0..x_axis.taps));
                    let ty = y as isize - y_axis.get_origin(ys.start);
                    let tap = ty * x_axis.taps as isize + x as isize - x_axis.get_origin(xs.start);
                    let gradients = item.gradients.locate_position([block, ys.start, xs.start]);
                    let nest = LoopNest {
                        counts: [ys.len(), xs.len(), item.output_count],
                        starts: [gradients, item.weights.add_signed(tap * width)],
                        strides: [[line, pixel, Self::LANES as isize], weight_strides],
                    };
                    let offset = item.inputs.get_row_index([block, y, x]) * Self::LANES;
                    unsafe { self.backpropagate_rows(&nest, item, targets, offset, prefetcher) };
                }
            }
        }
    }

    /// Computes the input gradient of every channel at one position.
    ///
    /// # Safety
    /// As for [`Self::add_input_gradient`], with `nest` and `offset` inside the item.
    #[inline(never)]
    unsafe fn backpropagate_rows(
        self,
        nest: &LoopNest,
        item: &WorkItem,
        targets: &[Option<GradientTarget>],
        offset: usize,
        prefetcher: &mut Prefetcher,
    ) {
        vectorized!(self, unsafe {
            for (start, size) in split_tiles(targets.len(), Self::GEMM_ROWS) {
                let mut nest = nest.advance_second(start);
                // Restating the inner stride makes it a compile-time constant.
                nest.strides[0][2] = Self::LANES as isize;
                prefetcher.issue_prefetches(nest.count_iterations() * size);
                with_size!(size, Self::GEMM_ROWS, R => {
                    let rows = self.compute_gemm_tile::<R>(nest, 1);
                    for (&row, index) in rows.iter().zip(start..) {
                        let Some(target) = &targets[index] else { continue };
                        let address = item.sums + 2 * Self::WIDTH * index;
                        let mut sums = self.load_pair(address);
                        self.accumulate_gradient(target, offset, (row, item.scale), &mut sums);
                        self.store_vector(sums[0], address);
                        self.store_vector(sums[1], address + Self::WIDTH);
                    }
                });
            }
        });
    }
}
