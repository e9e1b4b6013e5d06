//! The contents of a plan, which passes edit and the validator checks.

use std::ops::{Index, Range};

use super::operation::{Convolution, Op};
use super::options::PlanOptions;
use super::storage::{Buffer, BufferId, Norm, Parameter, UpdateMode};
use crate::ir::{ElementType, ParameterId};
use crate::network::Shape;

#[derive(Clone, Debug)]
pub struct PlanDraft {
    pub options: PlanOptions,
    pub parameters: Vec<Parameter>,
    pub buffers: Vec<Buffer>,
    pub norms: Vec<Norm>,
    /// Each level runs after the one before. Its operations may run concurrently.
    pub levels: Vec<Vec<Op>>,
    /// For each operation in level order, the ascending indices of those that must precede it.
    pub dependencies: Vec<Vec<usize>>,
    pub input: BufferId,
    pub input_type: ElementType,
    /// The logits and the outputs stay valid until the next forward pass.
    pub logits: BufferId,
    pub outputs: Vec<BufferId>,
    pub gate_count: usize,
    pub has_input_gradient: bool,
    pub has_output_gradients: bool,
    pub arena_rows: usize,
}

/// Consecutive ranges of levels, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Forward,
    Loss,
    Backward,
    Update,
}

impl Index<BufferId> for PlanDraft {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.to_index()]
    }
}

impl Index<ParameterId> for PlanDraft {
    type Output = Parameter;

    fn index(&self, id: ParameterId) -> &Parameter {
        &self.parameters[id.to_index()]
    }
}

impl PlanDraft {
    /// Every operation, in level order.
    pub fn iter_ops(&self) -> impl Iterator<Item = &Op> {
        self.levels.iter().flatten()
    }

    pub fn get_phase_levels(&self, phase: Phase) -> Range<usize> {
        let loss = (self.levels.iter()).position(|ops| matches!(ops[..], [Op::Loss]));
        let (loss, end) = (loss.expect("a plan has a loss"), self.levels.len());
        let update = end - usize::from(matches!(self.levels[end - 1][..], [Op::Update(_), ..]));
        match phase {
            Phase::Forward => 0..loss,
            Phase::Loss => loss..loss + 1,
            Phase::Backward => loss + 1..update,
            Phase::Update => update..end,
        }
    }

    /// The levels up to and including the loss.
    pub fn count_forward_levels(&self) -> usize {
        self.get_phase_levels(Phase::Loss).end
    }

    /// The buffers whose gradients are written between the forward and the backward pass.
    pub fn iter_seeds(&self) -> impl Iterator<Item = BufferId> {
        let outputs = self.outputs.iter().filter(|_| self.has_output_gradients);
        [&self.logits].into_iter().chain(outputs).copied()
    }

    pub fn is_frozen(&self, id: ParameterId) -> bool {
        self[id].update == UpdateMode::Frozen
    }

    pub fn get_update_mode(&self, convolution: &Convolution) -> UpdateMode {
        self[convolution.outputs[0].kernels[0].parameter].update
    }

    /// The buffer gets its rows in the `allocate` pass.
    pub(in crate::lower) fn add_buffer(&mut self, name: String, shape: Shape) -> BufferId {
        self.buffers.push(Buffer {
            name,
            shape,
            start: 0,
            channel_rows: 0,
            gradient: None,
        });
        BufferId(self.buffers.len() as u32 - 1)
    }
}
