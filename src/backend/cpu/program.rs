//! A plan as jobs for the CPU, and the order of their tasks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::builder::{Builder, MemoryLayout};
use super::chain::Chain;
use super::dense::{DenseBackward, DenseForward};
use super::input::InputLoad;
use super::job::Job;
use super::loss::Loss;
use super::shared::SharedUpdate;
use super::sparse::{SparseBackward, SparseForward, WeightGather, build_connections};
use super::workers::Task;
use crate::backend::step::Normalisation;
use crate::ir::ElementType;
use crate::lower::Plan;
use crate::lower::plan::Op;

/// It has one more level than its plan, because updates run one level after their operation.
pub(super) struct Program {
    /// Each job, with the index of its operation in the plan.
    pub jobs: Vec<(Job, usize)>,
    pub tasks: Vec<Task>,
    /// The first task of each level, followed by the end.
    pub level_starts: Vec<usize>,
    pub loss: Loss,
    pub layout: MemoryLayout,
}

impl Program {
    pub fn new(plan: &Plan, normalisation: &Normalisation) -> Self {
        let mut builder = Builder::new(plan);
        let loss = Loss::new(&mut builder);
        let (mut jobs, mut tasks, mut level_starts) = (Vec::new(), Vec::new(), vec![0]);
        for mut level in build_jobs(&mut builder, normalisation, loss) {
            // Longest tasks first, so that the threads finish a level together.
            level.sort_by_key(|(job, _)| {
                let (task_count, work) = job.get_size(builder.blocks);
                Reverse(work / task_count.max(1))
            });
            let level_start = tasks.len();
            for (job, op) in level {
                tasks.extend((0..job.get_size(builder.blocks).0).map(|index| Task {
                    job: jobs.len(),
                    index,
                    level_start,
                }));
                jobs.push((job, op));
            }
            level_starts.push(tasks.len());
        }
        Self {
            jobs,
            tasks,
            level_starts,
            loss,
            layout: builder.layout,
        }
    }
}

/// Returns each level's jobs, with the indices of their operations.
fn build_jobs(
    builder: &mut Builder,
    normalisation: &Normalisation,
    loss: Loss,
) -> Vec<Vec<(Job, usize)>> {
    let plan = builder.plan;
    let mut levels: Vec<Vec<_>> = (0..=plan.levels.len()).map(|_| Vec::new()).collect();
    // A convolution's backward pass uses the weight slots and tables of its forward pass.
    let (mut first_slots, mut tables) = (HashMap::new(), HashMap::new());
    let mut indices = 0..;
    for (level, ops) in plan.levels.iter().enumerate() {
        for (op, index) in ops.iter().zip(&mut indices) {
            let job = match op {
                Op::LoadInput if plan.input_type == ElementType::Float => continue,
                Op::LoadInput => Job::InputLoad(InputLoad::new(builder, normalisation)),
                Op::Loss => Job::Loss(loss),
                Op::Channelwise(steps) => Job::Chain(Chain::new(builder, steps)),
                Op::ConvForward(convolution) if convolution.is_sparse => {
                    // The gather must precede this level, and be the only job to write its copy.
                    assert!(level > 0, "the input is loaded before any convolution");
                    let connections = build_connections(builder, convolution);
                    tables.insert(Arc::as_ptr(convolution), connections.clone());
                    let gather = WeightGather::new(connections.clone());
                    levels[0].push((Job::WeightGather(gather), index));
                    Job::SparseForward(SparseForward::new(builder, convolution, connections))
                }
                Op::ConvBackward(convolution, flags) if convolution.is_sparse => {
                    let connections = tables[&Arc::as_ptr(convolution)].clone();
                    let job = SparseBackward::new(builder, convolution, flags, connections);
                    Job::SparseBackward(job)
                }
                Op::ConvForward(convolution) => {
                    let job = DenseForward::new(builder, convolution);
                    first_slots.insert(Arc::as_ptr(convolution), job.first_slot);
                    Job::DenseForward(job)
                }
                Op::ConvBackward(convolution, flags) => {
                    let first_slot = first_slots[&Arc::as_ptr(convolution)];
                    let (job, update) = DenseBackward::new(builder, convolution, flags, first_slot);
                    levels[level + 1].push((Job::DenseUpdate(update), index));
                    Job::DenseBackward(job)
                }
                // It follows the `DenseUpdate` of every use.
                &Op::Update(id) => {
                    let job = Job::SharedUpdate(SharedUpdate::new(builder, id));
                    levels[level + 1].push((job, index));
                    continue;
                }
            };
            levels[level].push((job, index));
        }
    }
    levels
}
