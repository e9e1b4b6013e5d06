//! The slots of a parameter's values. A kernel is stored in the order that its convolution reads.
//!
//! A parameter has one copy per use. Every write and every update reaches all copies, so they are
//! identical in every store.

use std::ops::Range;

use rayon::prelude::*;

use super::memory::FloatPtr;
use super::partition::Partition;
use crate::lower::plan::Parameter;

/// The values that a thread writes at a time, which fit in L2.
const CHUNK_VALUES: usize = 1 << 16;

#[derive(Clone, Default)]
pub(super) struct Placement {
    /// The dense copies. They span the whole stored shape, with zeros outside the mask.
    pub blocks: Vec<KernelBlock>,
    /// The sparse copies, as `(first_slot, order)`: slot `first_slot + i` holds value `order[i]`.
    pub permutations: Vec<(usize, Vec<u32>)>,
}

/// Some input channels of a kernel: `[output][channel][tap]` in the tensor, and
/// `[output][tap][channel]` in a panel.
#[derive(Clone)]
pub(super) struct KernelBlock {
    pub outputs: usize,
    pub channels: usize,
    pub taps: usize,
    /// The index of its first value in the tensor, and the tensor's values per output.
    pub start: usize,
    pub output_stride: usize,
    /// Its first slot, and the panel's channel count.
    pub slot: usize,
    pub panel_channels: usize,
}

impl KernelBlock {
    pub fn from_vector(slot: usize, size: usize) -> Self {
        Self {
            outputs: 1,
            channels: size,
            taps: 1,
            start: 0,
            output_stride: size,
            slot,
            panel_channels: size,
        }
    }

    /// Calls `visit` with the tensor index and the slot of each value of `outputs`.
    fn visit_slots(&self, outputs: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        for output in outputs {
            for tap in 0..self.taps {
                let start = self.start + output * self.output_stride + tap;
                let slot = self.slot + (output * self.taps + tap) * self.panel_channels;
                (0..self.channels).for_each(|index| visit(start + index * self.taps, slot + index));
            }
        }
    }
}

impl Placement {
    pub fn read_values(&self, parameter: &Parameter, store: &[f32]) -> Vec<f32> {
        let mut values = vec![0.0; parameter.value_count];
        self.visit_slots(parameter, |index, slot| values[index] = store[slot]);
        values
    }

    /// Writes `values` to every copy, in parallel because one dense stage may be most of a model.
    ///
    /// # Safety
    /// The parameter's slots in `store` must be writable.
    pub unsafe fn write_values(&self, parameter: &Parameter, values: &[f32], store: FloatPtr) {
        // SAFETY: every slot belongs to one output of one block, and the chunks partition outputs.
        let write_value = |index: usize, slot| unsafe { store.write_float(slot, values[index]) };
        let ([first, ..], None) = (&self.blocks[..], &parameter.positions) else {
            return self.visit_slots(parameter, write_value);
        };
        // Adjacent blocks share an output's cache lines, so each chunk visits all blocks.
        let chunks = Partition::with_max_count(first.outputs, parameter.size / CHUNK_VALUES);
        (0..chunks.count_chunks())
            .into_par_iter()
            .for_each(|index| {
                for block in &self.blocks {
                    block.visit_slots(chunks.get_chunk(index), write_value);
                }
            });
    }

    /// Calls `visit` with the index and the slot of each of the parameter's values, in every copy.
    pub fn visit_slots(&self, parameter: &Parameter, mut visit: impl FnMut(usize, usize)) {
        for (first_slot, order) in &self.permutations {
            (order.iter().zip(*first_slot..))
                .for_each(|(&index, slot)| visit(index as usize, slot));
        }
        if self.blocks.is_empty() {
            let is_placed = !self.permutations.is_empty() || parameter.value_count == 0;
            return assert!(is_placed, "the plan does not use {}", parameter.name);
        }
        let value_indices = parameter.positions.as_ref().map(|positions| {
            let mut indices = vec![None; parameter.size];
            for (index, &position) in (0u32..).zip(positions.iter()) {
                indices[position as usize] = Some(index);
            }
            indices
        });
        for block in &self.blocks {
            block.visit_slots(0..block.outputs, |position, slot| match &value_indices {
                None => visit(position, slot),
                Some(indices) if let Some(index) = indices[position] => visit(index as usize, slot),
                Some(_) => {}
            });
        }
    }
}
