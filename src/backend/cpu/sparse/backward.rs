//! The backward pass of a sparse convolution. A task processes one shard of a connection over the
//! whole batch, so it completes that shard's weight gradients and can update the weights itself.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Simd;

use super::backward_table::{BackwardTable, OutputSlice, Segment};
use super::connection::Connection;
use super::positions::{Position, PositionGroup, with_positions};
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::channel::Channel;
use crate::backend::cpu::context::Context;
use crate::backend::cpu::memory::{FloatPtr, LINE_FLOATS};
use crate::backend::cpu::partition::Partition;
use crate::backend::cpu::row::{Isa, vectorized};
use crate::lower::plan::{Convolution, OverwriteFlags, UpdateMode};

/// The product vectors that are buffered before their horizontal sums. More would crowd L1.
const MAX_PENDING: usize = 48;

pub(in crate::backend::cpu) struct SparseBackward {
    connections: Arc<[Connection]>,
    /// For each connection: its input channels, and the scratch offsets of a slice's weight
    /// gradients and of the pending products.
    inputs: Vec<(Vec<Channel>, [usize; 2])>,
    /// Each task's connection and shard, longest first.
    pub tasks: Vec<(usize, usize)>,
    pub work: usize,
    scale: f32,
    mode: UpdateMode,
}

fn get_table(connection: &Connection) -> &BackwardTable {
    (connection.backward.as_ref()).expect("a backward output has a gradient")
}

impl SparseBackward {
    pub fn new(
        builder: &mut Builder,
        convolution: &Convolution,
        flags: &OverwriteFlags,
        connections: Arc<[Connection]>,
    ) -> Self {
        let mode = builder.plan.get_update_mode(convolution);
        let (mut inputs, mut tasks, mut work) = (Vec::new(), Vec::new(), 0);
        for (index, connection) in connections.iter().enumerate() {
            let (table, flags) = (get_table(connection), flags[index].as_deref());
            let slices = table.shards.iter().flat_map(|shard| &shard.slices);
            let max_entries = slices.map(|slice| slice.entries.len()).max().unwrap_or(0);
            let max_products = MAX_PENDING + table.max_segment_length + LINE_FLOATS;
            let sizes = [max_entries + LINE_FLOATS, max_products * LINE_FLOATS];
            let channels = builder.resolve_channels(&convolution.inputs[index].view, flags);
            if mode != UpdateMode::Frozen || channels[0].gradient.is_some() {
                tasks.extend((0..table.shards.len()).map(|shard| (index, shard)));
                work += 3 * connection.work;
            }
            inputs.push((channels, builder.allocate_scratch(sizes)));
        }
        tasks.sort_by_key(|&(index, shard)| {
            let table = get_table(&connections[index]);
            let slices = table.shards[shard].slices.iter();
            let entry_count: usize = slices.map(|slice| slice.entries.len()).sum();
            Reverse(connections[index].work / table.rows.len().max(1) * entry_count)
        });
        Self {
            connections,
            inputs,
            tasks,
            work,
            scale: convolution.scale,
            mode,
        }
    }
}

/// One slice of a shard, with its memory.
///
/// It is *accessible* if the inputs, the output gradients and `weights` are readable, and the
/// shard's input gradients, `weight_gradients` and `products` are writable.
struct WorkItem<'a> {
    table: &'a BackwardTable,
    slice: &'a OutputSlice,
    arena: FloatPtr,
    /// Both are indexed by entry.
    weights: FloatPtr,
    weight_gradients: FloatPtr,
    products: FloatPtr,
    /// `None` if the input has no gradient.
    scale: Option<f32>,
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// The maximum size of a position group, whose values and sums must fit in registers.
    const BACKWARD_GROUP: usize =
        PositionGroup::choose_size(if Self::HAS_32_REGISTERS { 8 } else { 4 }, V);

    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    pub unsafe fn run_sparse_backward(self, job: &SparseBackward, task: usize, context: &Context) {
        let (index, shard) = job.tasks[task];
        let (connection, (channels, scratch)) = (&job.connections[index], &job.inputs[index]);
        let (table, arena, updater) = (get_table(connection), context.arena, context.get_updater());
        let (shard, [y_axis, x_axis]) = (&table.shards[shard], table.axes);
        let line = x_axis.inputs * Self::LANES;
        for (index, y) in table.iter_lines(shard) {
            let channel = &channels[index];
            if let Some(gradient) = channel.gradient.filter(|_| channel.overwrites) {
                for block in 0..context.blocks {
                    let start = arena + gradient + (block * y_axis.inputs + y) * line;
                    // SAFETY: the inputs' buffers are distinct, and shards partition their lines.
                    unsafe { start.as_mut_slice(line) }.fill(0.0);
                }
            }
        }
        let [weight_gradients, products] = scratch.map(|offset| context.scratch + offset);
        for slice in (shard.slices.iter()).filter(|slice| !slice.entries.is_empty()) {
            let (first, length) = (slice.entries.start, slice.entries.len());
            let item = WorkItem {
                table,
                slice,
                arena,
                weights: context.weights + connection.first_slot,
                weight_gradients: weight_gradients.add_signed(-(first as isize)),
                products,
                scale: channels[0].gradient.map(|_| job.scale),
            };
            // SAFETY: the plan makes the inputs and the output gradients readable. Shards partition
            // the input's lines and the weights' slots, and `new` sized the scratch.
            unsafe {
                weight_gradients
                    .as_mut_slice(length + LINE_FLOATS)
                    .fill(0.0);
                self.backpropagate_slice(&item, context.blocks);
                let (slot, sums) = (
                    connection.first_slot + first,
                    weight_gradients.as_slice(length),
                );
                vectorized!(
                    self,
                    updater.submit_gradients(job.mode, slot, sums, job.scale)
                );
            }
        }
    }

    /// # Safety
    /// `item` must be accessible.
    unsafe fn backpropagate_slice(self, item: &WorkItem, block_count: usize) {
        let axes @ [y_axis, x_axis] = item.table.axes;
        for blocks in Partition::with_max_size(block_count, Self::BACKWARD_GROUP).iter_chunks() {
            let pixels = (0..y_axis.outputs).flat_map(|y| (0..x_axis.outputs).map(move |x| (y, x)));
            let all = pixels.flat_map(|(y, x)| blocks.clone().map(move |block| [block, y, x]));
            let distance = Self::BACKWARD_GROUP.div_ceil(blocks.len());
            PositionGroup::visit_groups(axes, all, Self::BACKWARD_GROUP, |group| unsafe {
                with_positions!(group, Self::BACKWARD_GROUP, positions => {
                    self.backpropagate_taps(item, &group.taps, positions, distance)
                });
            });
        }
    }

    /// Also prefetches the rows that are first read `distance` columns later.
    ///
    /// # Safety
    /// `item` must be accessible, and the taps must be valid at each of `positions`.
    #[inline(never)]
    unsafe fn backpropagate_taps<const N: usize>(
        self,
        item: &WorkItem,
        [lines, columns]: &[Range<usize>; 2],
        positions: &[Position; N],
        distance: usize,
    ) {
        let ([y_axis, x_axis], arena, products) = (item.table.axes, item.arena, item.products);
        // Only the last taps read inputs that no earlier position has read.
        let new_lines = lines.end.saturating_sub(y_axis.stride);
        let new_columns = columns.end.saturating_sub(x_axis.stride).max(columns.start);
        let outputs = positions.map(|position| arena + position.output * Self::LANES);
        let inputs =
            positions.map(|position| arena.add_signed(position.input * Self::LANES as isize));
        let input_distance = distance * x_axis.stride * Self::LANES;
        vectorized!(self, unsafe {
            let mut prefetch_rows = item.slice.outputs.iter();
            for line in lines.clone() {
                let start = |column| item.slice.starts[line * x_axis.taps + column] as usize;
                let segments = &item.table.segments[start(columns.start)..start(columns.end)];
                let new_segments = start(new_columns) - start(columns.start);
                let mut pending = 0;
                for (index, segment) in segments.iter().enumerate() {
                    if let Some(&row) = prefetch_rows.next() {
                        for output in outputs {
                            self.prefetch_row(output + (row as usize + distance) * Self::LANES);
                        }
                    }
                    if line >= new_lines && index >= new_segments {
                        for input in inputs.map(|input| input + input_distance) {
                            self.prefetch_row(input + segment.values as usize * Self::LANES);
                            self.prefetch_row(input + segment.gradient as usize * Self::LANES);
                        }
                    }
                    let next_product = products + pending * Self::WIDTH;
                    self.backpropagate_segment(item, segment, [outputs, inputs], next_product);
                    pending += segment.length as usize;
                    if pending >= MAX_PENDING || index + 1 == segments.len() {
                        let first = (segment.first_entry + segment.length) as usize - pending;
                        self.reduce_products(products, pending, item.weight_gradients + first);
                        pending = 0;
                    }
                }
            }
        });
    }

    /// Adds a segment to its input's gradient at `N` positions. For each entry, it stores a vector
    /// in `products` whose lanes sum to those positions' term of the weight gradient.
    ///
    /// # Safety
    /// As for [`Self::backpropagate_taps`], and one vector per entry must be writable at `products`.
    #[inline(always)]
    unsafe fn backpropagate_segment<const N: usize>(
        self,
        item: &WorkItem,
        segment: &Segment,
        [outputs, inputs]: [[FloatPtr; N]; 2],
        mut products: FloatPtr,
    ) {
        let locate_input = |row: u32, index: usize| inputs[index] + row as usize * Self::LANES;
        let (mut values, mut sums) = ([self.splat_row(0.0); N], [self.splat_row(0.0); N]);
        for (index, value) in values.iter_mut().enumerate() {
            *value = unsafe { self.load_row(locate_input(segment.values, index)) };
        }
        let (first, length) = (segment.first_entry as usize, segment.length as usize);
        let weights = unsafe { (item.weights + first).as_slice(length) };
        for (&row, &weight) in item.table.rows[first..][..length].iter().zip(weights) {
            let (weight, mut product) = (self.splat_row(weight), self.splat_row(0.0));
            for index in 0..N {
                let gradient =
                    unsafe { self.load_row(outputs[index] + row as usize * Self::LANES) };
                sums[index] = gradient.mul_add(weight, sums[index]);
                product = match index {
                    0 => gradient * values[0],
                    _ => gradient.mul_add(values[index], product),
                };
            }
            unsafe { self.store_vector(product.sum_vectors(), products) };
            products = products + Self::WIDTH;
        }
        if let Some(scale) = item.scale {
            for (index, &sum) in sums.iter().enumerate() {
                unsafe { self.accumulate_row(sum, scale, locate_input(segment.gradient, index)) };
            }
        }
    }

    /// Adds the horizontal sum of each of `count` vectors of `products` to a float of `totals`.
    ///
    /// # Safety
    /// `count + WIDTH` vectors of `products`, and as many floats of `totals`, must be writable.
    #[inline(always)]
    unsafe fn reduce_products(self, products: FloatPtr, count: usize, totals: FloatPtr) {
        for padding in count..count + Self::WIDTH {
            unsafe { self.store_vector(self.splat_vector(0.0), products + padding * Self::WIDTH) };
        }
        for first in (0..count).step_by(Self::WIDTH) {
            let sums = unsafe { self.reduce_vectors(products + first * Self::WIDTH) };
            unsafe { self.store_vector(self.load_vector(totals + first) + sums, totals + first) };
        }
    }
}
