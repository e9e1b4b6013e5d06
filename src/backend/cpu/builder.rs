//! Resolves a plan's buffers, views and parameters to offsets in the executable's memory.
//!
//! A *slot* is an offset that is valid in every parameter store: weights, moments and gradients.

use std::collections::HashMap;
use std::ops::Range;

use super::channel::{Channel, MAX_PARTS, Statistics};
use super::context::NormChannel;
use super::memory::LINE_FLOATS;
use super::placement::{KernelBlock, Placement};
use crate::ir::ParameterId;
use crate::lower::Plan;
use crate::lower::plan::{BufferId, ConvOutput, UpdateMode, View};

/// The memory that a program needs, and what it holds.
#[derive(Default)]
pub(super) struct MemoryLayout {
    /// Indexed by parameter.
    pub placements: Vec<Placement>,
    pub norms: Vec<NormChannel>,
    /// The slots that the optimizer updates.
    pub trained_slots: Vec<Range<usize>>,
    /// Sizes in floats: of each store, of the auxiliary buffer, and of each thread's scratch.
    pub slot_count: usize,
    pub auxiliary_size: usize,
    pub scratch_size: usize,
}

pub(super) struct Builder<'a> {
    pub plan: &'a Plan,
    pub lanes: usize,
    pub blocks: usize,
    pub layout: MemoryLayout,
    /// For each of the plan's norms, the index of its first channel in `layout.norms`.
    norm_starts: Vec<u32>,
    /// For each `(buffer, channel)`, the indices in `layout.norms` of the norms that read it.
    channel_norms: HashMap<(BufferId, usize), Vec<u32>>,
    /// The first slot of each vector parameter. A bias has one copy per buffer.
    vector_slots: HashMap<(ParameterId, Option<BufferId>), usize>,
}

#[derive(Clone, Copy)]
pub(super) struct OutputChannel {
    /// An arena offset.
    pub values: usize,
    /// A slot.
    pub bias: Option<usize>,
}

impl<'a> Builder<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut builder = Self {
            plan,
            lanes: plan.options.target.lanes,
            blocks: plan.options.count_blocks(),
            layout: MemoryLayout::default(),
            norm_starts: Vec::new(),
            channel_norms: HashMap::new(),
            vector_slots: HashMap::new(),
        };
        builder.layout.placements = vec![Placement::default(); plan.parameters.len()];
        for norm in &plan.norms {
            builder.norm_starts.push(builder.layout.norms.len() as u32);
            let [scale, shift] = [norm.scale, norm.shift].map(|id| builder.place_vector(id, None));
            let [mean, variance] = [norm.running_mean, norm.running_variance]
                .map(|id| builder.place_vector_with_mode(id, None, UpdateMode::Frozen));
            for (&channel, index) in norm.channels.iter().zip(norm.first..) {
                let (layout, key) = (&mut builder.layout, (norm.buffer, channel as usize));
                let siblings = builder.channel_norms.entry(key).or_default();
                let statistics = match siblings.first() {
                    Some(&sibling) => layout.norms[sibling as usize].statistics,
                    None => {
                        allocate_aligned_range(&mut layout.auxiliary_size, Statistics::FLOAT_COUNT)
                    }
                };
                siblings.push(layout.norms.len() as u32);
                layout.norms.push(NormChannel {
                    statistics,
                    sums: allocate_aligned_range(&mut layout.auxiliary_size, 2 * MAX_PARTS),
                    scale: scale + index,
                    shift: shift + index,
                    running_mean: mean + index,
                    running_variance: variance + index,
                    is_frozen: plan.is_frozen(norm.scale),
                });
            }
        }
        builder
    }

    pub fn allocate_slots(&mut self, count: usize, mode: UpdateMode) -> usize {
        let start = allocate_aligned_range(&mut self.layout.slot_count, count);
        if mode != UpdateMode::Frozen {
            self.layout.trained_slots.push(start..start + count);
        }
        start
    }

    pub fn allocate_auxiliary(&mut self, size: usize) -> usize {
        allocate_aligned_range(&mut self.layout.auxiliary_size, size)
    }

    /// Returns the offsets of one task's arrays of `sizes` floats. All jobs reuse the same scratch.
    pub fn allocate_scratch<const N: usize>(&mut self, sizes: [usize; N]) -> [usize; N] {
        let mut end = 0;
        let starts = sizes.map(|size| allocate_aligned_range(&mut end, size));
        self.layout.scratch_size = self.layout.scratch_size.max(end);
        starts
    }

    /// Returns the first slot of a contiguous parameter's copy for `buffer`, allocating it once.
    pub fn place_vector(&mut self, id: ParameterId, buffer: Option<BufferId>) -> usize {
        self.place_vector_with_mode(id, buffer, self.plan[id].update)
    }

    fn place_vector_with_mode(
        &mut self,
        id: ParameterId,
        buffer: Option<BufferId>,
        mode: UpdateMode,
    ) -> usize {
        if let Some(&slot) = self.vector_slots.get(&(id, buffer)) {
            return slot;
        }
        let size = self.plan[id].size;
        let slot = self.allocate_slots(size, mode);
        self.vector_slots.insert((id, buffer), slot);
        let blocks = &mut self.layout.placements[id.to_index()].blocks;
        blocks.reserve_exact(1);
        blocks.push(KernelBlock::from_vector(slot, size));
        slot
    }

    /// The norms that use the batch statistics of a channel.
    pub fn list_trained_norms(&self, buffer: BufferId, channel: usize) -> Box<[NormChannel]> {
        let indices = self.channel_norms.get(&(buffer, channel));
        let indices = indices.into_iter().flatten();
        let norms = indices.map(|&index| self.layout.norms[index as usize]);
        // An exact size, because a large network has one such list per channel.
        Box::from(&Vec::from_iter(norms.filter(|norm| !norm.is_frozen))[..])
    }

    /// The arena offset of a channel.
    pub fn get_offset(&self, buffer: BufferId, channel: usize) -> usize {
        self.plan[buffer].get_channel_start(channel) * self.lanes
    }

    pub fn get_gradient_offset(&self, buffer: BufferId, channel: usize) -> Option<usize> {
        Some(self.get_offset(self.plan[buffer].gradient?, channel))
    }

    /// `overwrites` is the view's overwrite flags in the backward pass, and otherwise `None`.
    pub fn resolve_channels(&self, view: &View, overwrites: Option<&[bool]>) -> Vec<Channel> {
        let resolve_channel = |(index, &channel): (usize, &u32)| Channel {
            values: self.get_offset(view.buffer, channel as usize),
            gradient: self.get_gradient_offset(view.buffer, channel as usize),
            overwrites: overwrites.is_some_and(|flags| flags[index]),
            relu: view.relu,
            norm: (view.norm).map(|id| self.norm_starts[id.to_index()] + index as u32),
        };
        Vec::from_iter(view.channels.iter().enumerate().map(resolve_channel))
    }

    pub fn resolve_outputs(&mut self, outputs: &[ConvOutput]) -> Vec<OutputChannel> {
        let mut channels = Vec::new();
        for &ConvOutput { buffer, bias, .. } in outputs {
            let bias = bias.map(|id| self.place_vector(id, Some(buffer)));
            for channel in 0..self.plan[buffer].shape.channels {
                let values = self.get_offset(buffer, channel);
                let bias = bias.map(|slot| slot + channel);
                channels.push(OutputChannel { values, bias });
            }
        }
        channels
    }

    pub fn count_rows_in(&self, bytes: usize) -> usize {
        bytes / (self.lanes * size_of::<f32>())
    }
}

/// A bump allocator that aligns to cache lines.
fn allocate_aligned_range(end: &mut usize, size: usize) -> usize {
    std::mem::replace(end, *end + size.next_multiple_of(LINE_FLOATS))
}
