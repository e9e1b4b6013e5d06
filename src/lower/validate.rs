//! The validator, and the plans that have passed it.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Deref, Range};

use super::allocate::allocate_buffers;
use super::plan::*;
use crate::ir::{ValidationError, is_ascending_below};

/// A plan that `validate_plan` accepted, and that cannot change. The back ends' unsafe code relies
/// on what it checked: indices are in bounds, and operations that may run concurrently do not
/// touch the same storage unless both only read it.
#[derive(Clone, Debug)]
pub struct Plan(PlanDraft);

impl Deref for Plan {
    type Target = PlanDraft;

    fn deref(&self) -> &PlanDraft {
        &self.0
    }
}

impl Plan {
    /// The same operations with another batch size, row width and `reuse_delay`.
    pub(crate) fn reallocate_buffers(self, batch: usize, lanes: usize, reuse_delay: usize) -> Self {
        let mut plan = self.0;
        (plan.options.batch, plan.options.target.lanes) = (batch, lanes);
        allocate_buffers(&mut plan, reuse_delay);
        validate_plan(plan).expect("allocation keeps a plan valid")
    }

    /// The same plan with each step of a chain in a level of its own. Also returns the new levels
    /// that each old one became.
    pub(crate) fn split_chains(self) -> (Self, Vec<Range<usize>>) {
        let (mut plan, mut ranges) = (self.0, Vec::new());
        for ops in std::mem::take(&mut plan.levels) {
            let start = plan.levels.len();
            for op in ops {
                let steps = match op {
                    Op::Channelwise(chain) => {
                        Vec::from_iter(chain.into_iter().map(|step| Op::Channelwise(vec![step])))
                    }
                    op => vec![op],
                };
                plan.levels
                    .resize(plan.levels.len().max(start + steps.len()), Vec::new());
                for (level, step) in plan.levels[start..].iter_mut().zip(steps) {
                    level.push(step);
                }
            }
            ranges.push(start..plan.levels.len());
        }
        plan.dependencies = plan.find_dependencies();
        let plan = validate_plan(plan).expect("splitting keeps a plan valid");
        (plan, ranges)
    }
}

pub fn validate_plan(plan: PlanDraft) -> Result<Plan, ValidationError> {
    validate_parameters(&plan)?;
    validate_operands(&plan)?;
    validate_order(&plan)?;
    validate_gradients(&plan)?;
    validate_allocation(&plan)?;
    Ok(Plan(plan))
}

fn require_invariant(
    holds: bool,
    subject: impl FnOnce() -> String,
    problem: &str,
) -> Result<(), ValidationError> {
    holds.ok_or_else(|| ValidationError {
        subject: subject().replace('\n', " "),
        problem: problem.into(),
    })
}

fn validate_parameters(plan: &PlanDraft) -> Result<(), ValidationError> {
    for parameter in &plan.parameters {
        let fits = match &parameter.positions {
            Some(positions) => {
                positions.len() == parameter.value_count
                    && is_ascending_below(positions, parameter.size)
            }
            None => parameter.value_count == parameter.size,
        };
        let problem = "its mask does not fit its shape";
        require_invariant(fits, || parameter.name.clone(), problem)?;
    }
    plan.norms.iter().try_for_each(|norm| {
        let [scale, shift] = [norm.scale, norm.shift].map(|id| &plan[id]);
        let problem = "a batch norm's scale and shift must be frozen together";
        require_invariant(scale.update == shift.update, || scale.name.clone(), problem)
    })
}

fn validate_operands(plan: &PlanDraft) -> Result<(), ValidationError> {
    let (mut norms, mut fused_kernels) = (HashSet::new(), HashSet::new());
    let mut are_valid_views = |views: &mut dyn Iterator<Item = &View>| {
        let mut buffers = HashSet::new();
        Iterator::all(&mut { views }, |view| {
            is_ascending_below(&view.channels, plan[view.buffer].shape.channels)
                && buffers.insert(view.buffer)
                && view.norm.is_none_or(|id| {
                    norms.insert(id) && plan.norms[id.to_index()].channels == view.channels
                })
        })
    };
    for op in plan.iter_ops() {
        let is_valid = match op {
            Op::ConvForward(conv) => {
                let update = plan.get_update_mode(conv);
                let mut outputs = conv.outputs.iter();
                are_valid_views(&mut conv.iter_views())
                    && outputs.all(|output| has_valid_kernels(plan, conv, output))
                    && conv.iter_kernels().all(|kernel| {
                        update != UpdateMode::Fused
                            || fused_kernels.insert((kernel.parameter, kernel.first))
                    })
            }

            Op::Channelwise(chain) => chain.iter().all(|step| match step {
                ChannelOp::Map(map) => {
                    let channel_counts = map.inputs.iter().map(|view| view.channels.len());
                    channel_counts.sum::<usize>() == plan[map.output].shape.channels
                        && are_valid_views(&mut map.inputs.iter())
                }
                _ => true,
            }),
            _ => true,
        };
        let problem = "an operand is out of bounds, missing or used twice";
        require_invariant(is_valid, || plan.describe_op(op), problem)?;
    }
    Ok(())
}

fn has_valid_kernels(plan: &PlanDraft, conv: &Convolution, output: &ConvOutput) -> bool {
    let shape = plan[output.buffer].shape;
    let mut terms = conv.inputs.iter().zip(&output.kernels);
    conv.inputs.len() == output.kernels.len()
        && terms.all(|(input, kernel)| {
            let (source, [y, x]) = (plan[input.view.buffer].shape, input.axes);
            let parameter = &plan[kernel.parameter];
            [y.inputs, x.inputs, y.outputs, x.outputs]
                == [source.height, source.width, shape.height, shape.width]
                && kernel.first + input.view.channels.len() <= kernel.channels
                && parameter.size == shape.channels * kernel.channels * y.taps * x.taps
                && parameter.update == plan.get_update_mode(conv)
        })
}

/// Every buffer is written before it is read, and every conflict is an edge to an earlier level.
fn validate_order(plan: &PlanDraft) -> Result<(), ValidationError> {
    let (required, ops) = (plan.find_dependencies(), Vec::from_iter(plan.iter_ops()));
    let (mut is_written, mut level_start) = (vec![false; plan.buffers.len()], 0);
    for level in &plan.levels {
        for (op, index) in level.iter().zip(level_start..) {
            let (access, subject) = (plan.get_access(op), || plan.describe_op(op));
            let problem = "it reads a buffer that nothing has written";
            let has_operands = access.reads.iter().all(|id| is_written[id.to_index()]);
            require_invariant(has_operands, subject, problem)?;
            for id in access.writes {
                is_written[id.to_index()] = true;
            }
            let listed = plan.dependencies.get(index).map_or(&[][..], Vec::as_slice);
            let is_missing =
                |&&other: &&usize| other >= level_start || listed.binary_search(&other).is_err();
            if let Some(&other) = required[index].iter().find(is_missing) {
                let problem = format!("missing dependency on {}", plan.describe_op(ops[other]));
                return require_invariant(false, subject, &problem.replace('\n', " "));
            }
        }
        level_start += level.len();
    }
    Ok(())
}

/// Each channel of a gradient is overwritten once, before anything adds to it or propagates it.
fn validate_gradients(plan: &PlanDraft) -> Result<(), ValidationError> {
    let seeds = HashSet::<_>::from_iter(plan.iter_seeds());
    let buffers = (0..).map(BufferId).zip(&plan.buffers);
    let mut written = Vec::from_iter(
        buffers.map(|(id, buffer)| vec![seeds.contains(&id); buffer.shape.channels]),
    );
    let mut is_valid_step = |step: BackwardStep| {
        let is_complete = |id: &BufferId| !written[id.to_index()].contains(&false);
        step.outputs.iter().all(is_complete)
            && step.views.into_iter().zip(step.flags).all(|(view, flags)| {
                let written = &mut written[view.buffer.to_index()];
                let mut channels = view.channels.iter().zip(flags.iter().flatten());
                flags.is_some() == plan[view.buffer].gradient.is_some()
                    && channels.all(|(&channel, &overwrites)| {
                        std::mem::replace(&mut written[channel as usize], true) != overwrites
                    })
            })
    };
    plan.iter_ops().try_for_each(|op| {
        let is_valid = op.list_backward_steps().into_iter().all(&mut is_valid_step);
        let problem = "a channel of a gradient is unwritten, or overwritten twice";
        require_invariant(is_valid, || plan.describe_op(op), problem)
    })
}

/// Every buffer is inside the arena, and no two that are live in one level overlap.
fn validate_allocation(plan: &PlanDraft) -> Result<(), ValidationError> {
    let lifetimes = plan.buffers.iter().zip(plan.find_lifetimes());
    let mut events =
        Vec::from_iter(lifetimes.filter(|(_, levels)| !levels.is_empty()).flat_map(
            |(buffer, levels)| [(levels.end, false, buffer), (levels.start, true, buffer)],
        ));
    events.sort_by_key(|&(level, is_start, _)| (level, is_start));
    let mut live = BTreeMap::<usize, &Buffer>::new();
    for (_, is_start, buffer) in events {
        if !is_start {
            live.remove(&buffer.start);
            continue;
        }
        let (rows, subject) = (buffer.get_rows(), || buffer.name.clone());
        let min_channel_rows = plan.options.count_blocks() * buffer.shape.count_pixels();
        let fits = rows.end <= plan.arena_rows && buffer.channel_rows >= min_channel_rows;
        require_invariant(fits, subject, "it does not fit its rows of the arena")?;
        if let Some((_, other)) = live.range(..rows.end).next_back()
            && other.get_rows().end > rows.start
        {
            let problem = format!("it overlaps the live buffer {}", other.name);
            return require_invariant(false, subject, &problem);
        }
        live.insert(rows.start, buffer);
    }
    Ok(())
}
