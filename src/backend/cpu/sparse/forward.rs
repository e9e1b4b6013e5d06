//! The forward pass of a sparse convolution. A task computes some output channels over one tile.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Simd;

use super::connection::{COLUMN_POSITIONS, Connection, choose_tiling};
use super::positions::{Position, PositionGroup, with_positions};
use crate::backend::cpu::builder::{Builder, OutputChannel};
use crate::backend::cpu::context::Context;
use crate::backend::cpu::memory::FloatPtr;
use crate::backend::cpu::partition::{Partition, Tiling, choose_task_count};
use crate::backend::cpu::row::{Isa, Row, vectorized};
use crate::lower::plan::{ConvAxis, Convolution};

const MAX_TASKS: usize = 16;
/// The independent accumulator vectors that hide the latency of a multiply-add.
const ACCUMULATORS: usize = 4;
/// The maximum count of vectors that one loaded weight multiplies.
const MAX_VECTORS: usize = 8;

pub(in crate::backend::cpu) struct SparseForward {
    connections: Arc<[Connection]>,
    outputs: Vec<OutputChannel>,
    output_partition: Partition,
    tiling: Tiling,
    /// The maximum count of columns that share a filtered list.
    max_columns: usize,
    pub work: usize,
    scale: f32,
    accumulates: bool,
}

impl SparseForward {
    pub fn new(
        builder: &mut Builder,
        convolution: &Convolution,
        connections: Arc<[Connection]>,
    ) -> Self {
        let outputs = builder.resolve_outputs(&convolution.outputs);
        let mut work = 0;
        for connection in connections.iter() {
            builder.allocate_scratch([connection.forward.scratch_size]);
            work += 2 * connection.work;
        }
        let (tiling, [.., max_columns]) = choose_tiling(builder, convolution);
        let chunk_count = choose_task_count(work, MAX_TASKS).div_ceil(tiling.count_tiles());
        Self {
            connections,
            output_partition: Partition::with_max_count(outputs.len(), chunk_count),
            outputs,
            tiling,
            max_columns,
            work,
            scale: convolution.scale,
            accumulates: convolution.accumulates,
        }
    }

    pub fn count_tasks(&self) -> usize {
        self.tiling.count_tiles() * self.output_partition.count_chunks()
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// The maximum size of a position group.
    const FORWARD_GROUP: usize = PositionGroup::choose_size(MAX_VECTORS, V);

    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    #[inline(never)]
    pub unsafe fn run_sparse_forward(self, job: &SparseForward, task: usize, context: &Context) {
        let (tile, outputs) = job.output_partition.split_index(task);
        let [blocks, lines, columns] = job.tiling.get_region(tile);
        let (arena, [y_axis, x_axis]) = (context.arena, job.connections[0].forward.axes);
        let mut groups: [PositionGroup; 2 * COLUMN_POSITIONS] = std::array::repeat(<_>::default());
        // SAFETY: the plan makes the inputs readable, and a list is restricted to valid taps. Tasks
        // partition the output's (channel, tile) pairs. `new` sized scratch for every table.
        vectorized!(self, unsafe {
            let uninitialised = job.outputs[outputs.clone()].iter();
            for output in uninitialised.filter(|_| !job.accumulates) {
                let bias = output.bias.map(|slot| context.weights.read_float(slot));
                let bias = self.splat_row(bias.unwrap_or(0.0));
                for block in blocks.clone() {
                    for y in lines.clone() {
                        let line = (block * y_axis.outputs + y) * x_axis.outputs;
                        for x in columns.clone() {
                            self.store_row(bias, arena + output.values + (line + x) * Self::LANES);
                        }
                    }
                }
            }
            for connection in job.connections.iter() {
                let table = &connection.forward;
                let weights = context.auxiliary + connection.forward_weights;
                let weights = weights.as_slice(connection.source_slots.len());
                let scratch = context.scratch.as_mut_slice(table.scratch_size);
                for slice in 0..table.slice_count {
                    let mut remaining = columns.clone();
                    while let Some(groups) = Self::take_columns(
                        table.axes,
                        [&blocks, &lines],
                        &mut remaining,
                        job.max_columns,
                        &mut groups,
                    ) {
                        for output in outputs.clone() {
                            let taps = &groups[0].taps[1];
                            let list = table.filter_list((slice, output), taps, weights, scratch);
                            let target = (arena + job.outputs[output].values, job.scale);
                            for group in groups {
                                let entries = list.get_entries(&group.taps[0]);
                                if !entries.is_empty() {
                                    with_positions!(group, Self::FORWARD_GROUP, positions => {
                                        self.add_entries(entries, positions, arena, target)
                                    });
                                }
                            }
                        }
                    }
                }
            }
        });
    }

    /// Removes from `remaining` up to `max_columns` columns with the same valid taps, and groups
    /// their positions.
    #[inline(never)]
    fn take_columns<'a>(
        axes: [ConvAxis; 2],
        [blocks, lines]: [&Range<usize>; 2],
        remaining: &mut Range<usize>,
        max_columns: usize,
        groups: &'a mut [PositionGroup],
    ) -> Option<&'a [PositionGroup]> {
        let first = remaining.clone().next()?;
        let has_same_taps = |&x: &usize| axes[1].get_valid_taps(x) == axes[1].get_valid_taps(first);
        let candidates = remaining.clone().take(max_columns.min(Self::FORWARD_GROUP));
        remaining.start += candidates.take_while(has_same_taps).count();
        let (columns, mut count) = (first..remaining.start, 0);
        let pairs = (lines.clone()).flat_map(|y| blocks.clone().map(move |block| (block, y)));
        let positions = pairs.flat_map(|(block, y)| columns.clone().map(move |x| [block, y, x]));
        PositionGroup::visit_groups(axes, positions, Self::FORWARD_GROUP, |group| {
            groups[count].clone_from(group);
            count += 1;
        });
        Some(&groups[..count])
    }

    /// Adds `scale` times the weighted sum of the rows of `entries` to `output` at `N` positions.
    ///
    /// # Safety
    /// At each position, those rows must be readable, and the row of `output` writable.
    #[inline(always)]
    unsafe fn add_entries<const N: usize>(
        self,
        entries: &[[u32; 2]],
        positions: &[Position; N],
        arena: FloatPtr,
        (output, scale): (FloatPtr, f32),
    ) {
        let (mut inputs, unroll) = ([arena; N], ACCUMULATORS.div_ceil(N * V));
        for (input, position) in inputs.iter_mut().zip(positions) {
            *input = arena.add_signed(position.input * Self::LANES as isize);
        }
        let mut sums = [[self.splat_row(0.0); N]; ACCUMULATORS];
        let chunks = entries.chunks_exact(unroll);
        for &entry in chunks.remainder() {
            unsafe { self.add_entry(entry, inputs, &mut sums[0]) };
        }
        for chunk in chunks {
            for index in 0..unroll {
                unsafe { self.add_entry(chunk[index], inputs, &mut sums[index]) };
            }
        }
        for (index, position) in positions.iter().enumerate() {
            let mut total = sums[0][index];
            for sums in &sums[1..unroll] {
                total = total + sums[index];
            }
            unsafe { self.accumulate_row(total, scale, output + position.output * Self::LANES) };
        }
    }

    /// # Safety
    /// `row` of each of `inputs` must be readable.
    #[inline(always)]
    unsafe fn add_entry<const N: usize>(
        self,
        [row, weight]: [u32; 2],
        inputs: [FloatPtr; N],
        sums: &mut [Row<S, V>; N],
    ) {
        let weight = self.splat_row(f32::from_bits(weight));
        for (sum, input) in sums.iter_mut().zip(inputs) {
            let values = unsafe { self.load_row(input + row as usize * Self::LANES) };
            *sum = values.mul_add(weight, *sum);
        }
    }
}
