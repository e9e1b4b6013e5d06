//! Orders a whole step, with one backward operation for each fused operation that the graph
//! differentiates. Adjacent channelwise steps are fused into chains.

use std::collections::{HashMap, HashSet};

use super::forward::FusedOp;
use crate::ir::ParameterId;
use crate::lower::plan::*;

/// Adds the gradients of the `differentiable` buffers to `plan`, and returns every operation.
pub(super) fn sequence_ops(
    fused: &[FusedOp],
    differentiable: &HashSet<BufferId>,
    plan: &mut PlanDraft,
) -> Vec<Op> {
    let mut norms = HashMap::<_, Vec<_>>::new();
    for (id, norm) in (0..).map(NormId).zip(&plan.norms) {
        if !plan.is_frozen(norm.scale) {
            norms.entry(norm.buffer).or_default().push(id);
        }
    }
    let (biases, ops) = (HashMap::new(), vec![Op::LoadInput]);
    let mut sequence = Sequence {
        plan,
        norms,
        biases,
        ops,
    };
    sequence.add_forward(fused);
    sequence.ops.push(Op::Loss);
    sequence.add_backward(fused, differentiable);
    let parameters = (0..).map(ParameterId).zip(&sequence.plan.parameters);
    let shared = parameters.filter(|(_, parameter)| parameter.update == UpdateMode::Separate);
    sequence.ops.extend(shared.map(|(id, _)| Op::Update(id)));
    sequence.ops
}

struct Sequence<'a> {
    plan: &'a mut PlanDraft,
    /// The trained norms and bias of each buffer whose gradient is not complete yet.
    norms: HashMap<BufferId, Vec<NormId>>,
    biases: HashMap<BufferId, ParameterId>,
    ops: Vec<Op>,
}

impl Sequence<'_> {
    fn add_forward(&mut self, fused: &[FusedOp]) {
        let mut unmeasured: HashSet<_> = self.norms.keys().copied().collect();
        for op in fused {
            for view in list_views(op) {
                if view.norm.is_some() && unmeasured.remove(&view.buffer) {
                    self.add_step(ChannelOp::BatchNormStats(view.buffer));
                }
            }
            match op {
                FusedOp::Map(map) => self.add_step(ChannelOp::Map(map.clone())),
                FusedOp::Conv(conv) => {
                    let outputs = conv.outputs.iter();
                    let biases = outputs.filter_map(|output| Some((output.buffer, output.bias?)));
                    self.biases
                        .extend(biases.filter(|&(_, bias)| !self.plan.is_frozen(bias)));
                    self.ops.push(Op::ConvForward(conv.clone()));
                }
            }
        }
    }

    fn add_backward(&mut self, fused: &[FusedOp], differentiable: &HashSet<BufferId>) {
        let mut reader_counts = vec![0; self.plan.buffers.len()];
        for view in fused.iter().flat_map(list_views) {
            reader_counts[view.buffer.to_index()] += 1;
        }
        // For each buffer, the channels of its gradient that have been written.
        let mut written = vec![Vec::new(); reader_counts.len()];
        let seeds = self.plan.iter_seeds();
        for seed in Vec::from_iter(seeds.filter(|id| differentiable.contains(id))) {
            written[seed.to_index()] = vec![true; self.add_gradient(seed)];
            if reader_counts[seed.to_index()] == 0 {
                self.complete_gradient(seed);
            }
        }
        for op in fused.iter().rev() {
            let (output, has_trained_kernel) = match op {
                FusedOp::Conv(conv) => (
                    conv.outputs[0].buffer,
                    self.plan.get_update_mode(conv) != UpdateMode::Frozen,
                ),
                FusedOp::Map(map) => (map.output, false),
            };
            let views = list_views(op);
            let is_differentiable = |view: &&View| differentiable.contains(&view.buffer);
            let needs_backward = has_trained_kernel || views.iter().any(is_differentiable);
            if self.plan[output].gradient.is_some() && needs_backward {
                let flags = Vec::from_iter(views.iter().map(|view| {
                    let written = &mut written[differentiable.get(&view.buffer)?.to_index()];
                    written.resize(self.add_gradient(view.buffer), false);
                    let is_first_write =
                        |&channel| !std::mem::replace(&mut written[channel as usize], true);
                    Some(view.channels.iter().map(is_first_write).collect())
                }));
                match op {
                    FusedOp::Conv(conv) => self.ops.push(Op::ConvBackward(conv.clone(), flags)),
                    FusedOp::Map(map) => self.add_step(ChannelOp::MapBackward(map.clone(), flags)),
                }
            }
            for view in views {
                reader_counts[view.buffer.to_index()] -= 1;
                if reader_counts[view.buffer.to_index()] == 0 {
                    self.complete_gradient(view.buffer);
                }
            }
        }
    }

    /// Gives a buffer a gradient unless it has one, and returns its channel count.
    fn add_gradient(&mut self, id: BufferId) -> usize {
        let (buffer, shape) = (&self.plan[id], self.plan[id].shape);
        if buffer.gradient.is_none() {
            let name = format!("∂ {}", buffer.name);
            self.plan.buffers[id.to_index()].gradient = Some(self.plan.add_buffer(name, shape));
        }
        shape.channels
    }

    fn complete_gradient(&mut self, buffer: BufferId) {
        let norms = self.norms.remove(&buffer).unwrap_or_default();
        let bias = self.biases.remove(&buffer);
        if bias.is_some() || !norms.is_empty() {
            self.add_step(ChannelOp::BatchNormBackward(BatchNormBackward {
                buffer,
                norms,
                bias,
            }));
        }
    }

    /// Appends `step` to the chain that has just finished its operand, or starts a chain. A gate
    /// starts one, so that a lesion reruns nothing before it.
    fn add_step(&mut self, step: ChannelOp) {
        let (source, _) = find_endpoints(self.plan, &step);
        if let Some(Op::Channelwise(chain)) = self.ops.last_mut()
            && let Some(last) = chain.last()
            && !matches!(&step, ChannelOp::Map(map) if matches!(map.kind, MapKind::Gate(_)))
            && source.is_some()
            && source == find_endpoints(self.plan, last).1
        {
            chain.push(step);
        } else {
            self.ops.push(Op::Channelwise(vec![step]));
        }
    }
}

fn list_views(op: &FusedOp) -> Vec<&View> {
    match op {
        FusedOp::Conv(conv) => conv.iter_views().collect(),
        FusedOp::Map(map) => map.inputs.iter().collect(),
    }
}

/// A step's source and destination buffers, where it keeps each channel's index.
fn find_endpoints(plan: &PlanDraft, step: &ChannelOp) -> (Option<BufferId>, Option<BufferId>) {
    let get_whole_input = |map: &Map| match &map.inputs[..] {
        [view] if view.channels.len() == plan[view.buffer].shape.channels => Some(view.buffer),
        _ => None,
    };
    match step {
        &ChannelOp::BatchNormStats(buffer)
        | &ChannelOp::BatchNormBackward(BatchNormBackward { buffer, .. }) => {
            (Some(buffer), Some(buffer))
        }
        ChannelOp::Map(map) => (get_whole_input(map), Some(map.output)),
        ChannelOp::MapBackward(map, _) => (Some(map.output), get_whole_input(map)),
    }
}
