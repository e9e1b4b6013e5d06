//! The tables of a sparse convolution, and the slots of its weights.

use std::ops::Range;
use std::sync::Arc;

use super::backward_table::BackwardTable;
use super::forward_table::ForwardTable;
use super::positions::PositionGroup;
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::context::Context;
use crate::backend::cpu::partition::{Partition, Tiling};
use crate::lower::plan::Convolution;

/// Every slice accumulates into the same output tile, which should stay in cache.
const TILE_SIDE: usize = 16;
/// The positions of one column that share a filtered list. More would shrink the slices.
pub(super) const COLUMN_POSITIONS: usize = 32;
const GATHER_WEIGHTS: usize = 1 << 16;

pub(in crate::backend::cpu) struct Connection {
    pub(super) forward: ForwardTable,
    /// `None` if the output has no gradient.
    pub(super) backward: Option<BackwardTable>,
    /// Row multiply-adds in the forward pass.
    pub work: usize,
    pub first_slot: usize,
    /// The auxiliary offset of the weights in the forward order.
    pub forward_weights: usize,
    /// The slot of each of those, relative to `first_slot`.
    pub source_slots: Vec<u32>,
}

/// Returns the output's tiles, and the blocks, lines and columns that share a filtered list.
pub(super) fn choose_tiling(builder: &Builder, convolution: &Convolution) -> (Tiling, [usize; 3]) {
    let [y_axis, x_axis] = convolution.inputs[0].axes;
    let lines = Partition::with_max_size(y_axis.outputs, TILE_SIDE);
    let blocks = Partition::with_max_size(builder.blocks, COLUMN_POSITIONS / lines.size);
    let columns = Partition::with_max_size(x_axis.outputs, TILE_SIDE);
    let columns = columns.round_size(PositionGroup::MAX_SIZE);
    let shared_columns = (PositionGroup::MAX_SIZE / blocks.size).clamp(1, columns.size);
    let shared_shape = [blocks.size, lines.size, shared_columns];
    (Tiling([blocks, lines, columns]), shared_shape)
}

pub(in crate::backend::cpu) fn build_connections(
    builder: &mut Builder,
    convolution: &Convolution,
) -> Arc<[Connection]> {
    let (plan, output) = (builder.plan, &convolution.outputs[0]);
    let buffer = &plan[output.buffer];
    let output_count = buffer.shape.channels;
    let gradient_rows: Option<Vec<u32>> = buffer.gradient.map(|id| {
        let rows = (0..output_count).map(|channel| plan[id].get_channel_start(channel));
        rows.map(|row| row as u32).collect()
    });
    let (_, shape) = choose_tiling(builder, convolution);
    let inputs = convolution.inputs.iter().zip(&output.kernels);
    let connections = inputs.map(|(input, kernel)| {
        let parameter = &plan[kernel.parameter];
        let mask = (parameter.positions.as_deref()).expect("a sparse kernel has a mask");
        let (forward, forward_order) = ForwardTable::new(builder, input, output_count, mask, shape);
        let [y_axis, x_axis] = input.axes;
        let valid_taps = builder.blocks * y_axis.count_valid_taps() * x_axis.count_valid_taps();
        let work = mask.len() * valid_taps / (y_axis.taps * x_axis.taps).max(1);
        let (backward, order) = (gradient_rows.as_deref())
            .map(|rows| BackwardTable::new(builder, input, rows, mask, work))
            .unzip();
        let order = order.unwrap_or_else(|| forward_order.clone());
        let mut slots = vec![0; order.len()];
        for (slot, &index) in order.iter().enumerate() {
            slots[index as usize] = slot as u32;
        }
        let first_slot = builder.allocate_slots(order.len(), parameter.update);
        let placement = &mut builder.layout.placements[kernel.parameter.to_index()];
        placement.permutations.push((first_slot, order));
        Connection {
            forward,
            backward,
            work,
            first_slot,
            forward_weights: builder.allocate_auxiliary(slots.len()),
            source_slots: (forward_order.iter().map(|&index| slots[index as usize])).collect(),
        }
    });
    connections.collect()
}

/// Copies the weights into the forward order, at the start of a step.
pub(in crate::backend::cpu) struct WeightGather {
    connections: Arc<[Connection]>,
    /// Each task's connection, and its range of weights.
    pub tasks: Vec<(usize, Range<usize>)>,
}

impl WeightGather {
    pub fn new(connections: Arc<[Connection]>) -> Self {
        let mut tasks = Vec::new();
        for (index, connection) in connections.iter().enumerate() {
            let partition = Partition::with_max_size(connection.source_slots.len(), GATHER_WEIGHTS);
            tasks.extend(partition.iter_chunks().map(|chunk| (index, chunk)));
        }
        Self { connections, tasks }
    }

    /// # Safety
    /// The [task contract](crate::backend::cpu::context).
    pub unsafe fn run_task(&self, task: usize, context: &Context) {
        let (index, chunk) = self.tasks[task].clone();
        let connection = &self.connections[index];
        let weights = context.weights + connection.first_slot;
        let destination = context.auxiliary + connection.forward_weights + chunk.start;
        // SAFETY: this runs in level 0, before any update and any convolution. Tasks partition the
        // copy, which no other job writes.
        unsafe {
            let copies = destination.as_mut_slice(chunk.len());
            for (copy, &slot) in copies.iter_mut().zip(&connection.source_slots[chunk]) {
                *copy = weights.read_float(slot as usize);
            }
        }
    }
}
