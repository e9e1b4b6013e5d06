//! What each operation reads and writes, from which follow dependencies and lifetimes.

use std::collections::HashMap;
use std::ops::Range;

use super::draft::PlanDraft;
use super::operation::{ChannelOp, Map, MapKind, Op};
use super::storage::{BufferId, UpdateMode};
use crate::ir::ParameterId;

/// A buffer includes its statistics and its norms' parameters, and its gradient includes
/// those parameters' gradients.
#[derive(Clone, Debug)]
pub struct Access<T = BufferId> {
    pub reads: Vec<T>,
    /// These may be read too.
    pub writes: Vec<T>,
}

impl<T> Default for Access<T> {
    fn default() -> Self {
        Self {
            reads: Vec::new(),
            writes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Storage {
    Buffer(BufferId),
    Parameter(ParameterId),
    ParameterGradient(ParameterId),
}

impl PlanDraft {
    pub fn get_access(&self, op: &Op) -> Access {
        let mut access = Access::default();
        let Access { reads, writes } = &mut access;
        let get_gradient = |id: BufferId| self[id].gradient;
        match op {
            Op::LoadInput => writes.push(self.input),
            Op::Loss => {
                reads.push(self.logits);
                writes.extend(self.iter_seeds().filter_map(get_gradient));
            }
            Op::ConvForward(conv) => {
                reads.extend(conv.iter_views().map(|view| view.buffer));
                reads.extend(conv.iter_output_buffers().filter(|_| conv.accumulates));
                writes.extend(conv.iter_output_buffers());
            }
            Op::ConvBackward(conv, _) => {
                reads.extend(conv.iter_output_buffers().filter_map(get_gradient));
                reads.extend(conv.iter_views().map(|view| view.buffer));
                let inputs = conv.iter_views().map(|view| view.buffer);
                writes.extend(inputs.filter_map(get_gradient));
            }
            Op::Channelwise(chain) => {
                for step in chain.iter().map(|step| self.get_step_access(step)) {
                    reads.extend(step.reads.into_iter().filter(|id| !writes.contains(id)));
                    writes.extend(step.writes);
                }
            }
            Op::Update(_) => {}
        }
        access
    }

    pub fn get_step_access(&self, step: &ChannelOp) -> Access {
        let mut access = Access::default();
        let Access { reads, writes } = &mut access;
        let get_gradient = |id: BufferId| self[id].gradient;
        let get_argmax_indices = |map: &Map| match map.kind {
            MapKind::Pool { argmax_indices, .. } => argmax_indices,
            _ => None,
        };
        match step {
            ChannelOp::BatchNormStats(buffer) => {
                reads.push(*buffer);
                writes.push(*buffer);
            }
            ChannelOp::Map(map) => {
                reads.extend(map.inputs.iter().map(|view| view.buffer));
                writes.extend(get_argmax_indices(map).into_iter().chain([map.output]));
            }
            ChannelOp::MapBackward(map, _) => {
                let is_nonlinear = matches!(map.kind, MapKind::Elementwise(_));
                for view in &map.inputs {
                    reads.extend((is_nonlinear || !view.is_plain()).then_some(view.buffer));
                    writes.extend(get_gradient(view.buffer));
                }
                reads.extend(get_argmax_indices(map));
                reads.extend(get_gradient(map.output));
            }
            ChannelOp::BatchNormBackward(step) => {
                reads.extend(get_gradient(step.buffer));
                if !step.norms.is_empty() {
                    reads.push(step.buffer);
                    writes.extend(get_gradient(step.buffer));
                }
            }
        }
        access
    }

    /// `get_access`, with the kernels and biases.
    fn get_storage_access(&self, op: &Op) -> Access<Storage> {
        let Access { reads, writes } = self.get_access(op);
        let [mut reads, mut writes] =
            [reads, writes].map(|ids| Vec::from_iter(ids.into_iter().map(Storage::Buffer)));
        let get_gradient_target = |id: ParameterId| match self[id].update {
            UpdateMode::Fused => Some(Storage::Parameter(id)),
            UpdateMode::Separate => Some(Storage::ParameterGradient(id)),
            UpdateMode::Frozen => None,
        };
        match op {
            Op::ConvForward(conv) => {
                let biases = conv.outputs.iter().filter_map(|output| output.bias);
                let kernels = conv.iter_kernels().map(|kernel| kernel.parameter);
                reads.extend(kernels.chain(biases).map(Storage::Parameter));
            }
            Op::ConvBackward(conv, _) => {
                for kernel in conv.iter_kernels() {
                    reads.push(Storage::Parameter(kernel.parameter));
                    writes.extend(get_gradient_target(kernel.parameter));
                }
            }
            Op::Channelwise(chain) => writes.extend(chain.iter().filter_map(|step| match step {
                ChannelOp::BatchNormBackward(step) => get_gradient_target(step.bias?),
                _ => None,
            })),
            &Op::Update(id) => {
                writes.extend([Storage::Parameter(id), Storage::ParameterGradient(id)])
            }
            Op::LoadInput | Op::Loss => {}
        }
        Access { reads, writes }
    }

    /// For each operation, the earlier ones with which it has a read-write or write-write conflict
    /// that no write in between separates.
    pub(in crate::lower) fn find_dependencies(&self) -> Vec<Vec<usize>> {
        let mut last_writers = HashMap::new();
        let mut readers = HashMap::<_, Vec<usize>>::new();
        let accesses = self.iter_ops().map(|op| self.get_storage_access(op));
        let lists = accesses
            .enumerate()
            .map(|(index, Access { reads, writes })| {
                let mut dependencies = Vec::new();
                for storage in reads {
                    dependencies.extend(last_writers.get(&storage));
                    readers.entry(storage).or_default().push(index);
                }
                for storage in writes {
                    dependencies.extend(last_writers.insert(storage, index));
                    dependencies.extend(readers.remove(&storage).into_iter().flatten());
                }
                dependencies.sort_unstable();
                dependencies.dedup();
                dependencies.pop_if(|last| *last == index);
                dependencies.shrink_to_fit();
                dependencies
            });
        lists.collect()
    }

    /// For each channel of `buffer`, whether the backward pass writes its gradient.
    pub fn find_written_gradients(&self, buffer: BufferId) -> Vec<bool> {
        let is_seed = self.iter_seeds().any(|seed| seed == buffer);
        let mut is_written = vec![is_seed; self[buffer].shape.channels];
        let steps = self.iter_ops().flat_map(Op::list_backward_steps);
        let views = steps.flat_map(|step| step.views);
        for view in views.filter(|view| view.buffer == buffer) {
            for &channel in view.channels.iter() {
                is_written[channel as usize] = true;
            }
        }
        is_written
    }

    /// For each buffer, the levels from its first use to its last. What the caller reads
    /// afterwards lives to the end.
    pub(in crate::lower) fn find_lifetimes(&self) -> Vec<Range<usize>> {
        let level_count = self.levels.len();
        let mut lifetimes = vec![level_count..level_count; self.buffers.len()];
        for (level, ops) in self.levels.iter().enumerate() {
            for Access { reads, writes } in ops.iter().map(|op| self.get_access(op)) {
                for id in reads.into_iter().chain(writes).map(BufferId::to_index) {
                    lifetimes[id] = lifetimes[id].start.min(level)..level + 1;
                }
            }
        }
        let input_gradient = self[self.input]
            .gradient
            .filter(|_| self.has_input_gradient);
        let results = self.outputs.iter().chain([&self.logits]);
        for id in results.chain(&input_gradient) {
            lifetimes[id.to_index()].end = level_count;
        }
        lifetimes
    }
}
