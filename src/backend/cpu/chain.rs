//! A chain of channelwise steps. A task runs some channels through every step, one at a time.

use fearless_simd::Simd;

use super::builder::Builder;
use super::context::Context;
use super::map::Map;
use super::norm::{Reduction, build_reductions};
use super::partition::{Partition, choose_task_count};
use super::row::Isa;
use crate::lower::plan::ChannelOp;

const MAX_TASKS: usize = 64;
/// The time to load a row from memory, in row multiply-adds.
const ROW_WORK: usize = 12;

pub(super) struct Chain {
    steps: Vec<ChainStep>,
    pub channels: Partition,
    pub work: usize,
}

enum ChainStep {
    Statistics(Vec<Reduction>),
    NormBackward(Vec<Reduction>),
    MapForward(Map),
    MapBackward(Map),
}

impl Chain {
    pub fn new(builder: &mut Builder, ops: &[ChannelOp]) -> Self {
        let (mut steps, mut channels, mut pixels) = (Vec::with_capacity(ops.len()), 0, 0);
        for op in ops {
            let (step, input, output) = match op {
                &ChannelOp::BatchNormStats(id) => {
                    let reductions = build_reductions(builder, id, None);
                    (ChainStep::Statistics(reductions), id, id)
                }
                ChannelOp::BatchNormBackward(op) => {
                    let reductions = build_reductions(builder, op.buffer, op.bias);
                    (ChainStep::NormBackward(reductions), op.buffer, op.buffer)
                }
                ChannelOp::Map(map) => {
                    let step = ChainStep::MapForward(Map::new(builder, map, None));
                    (step, map.inputs[0].buffer, map.output)
                }
                ChannelOp::MapBackward(map, flags) => {
                    let step = ChainStep::MapBackward(Map::new(builder, map, Some(flags)));
                    (step, map.inputs[0].buffer, map.output)
                }
            };
            steps.push(step);
            channels = builder.plan[output].shape.channels;
            pixels += builder.plan[input].shape.count_pixels();
        }
        let work = ROW_WORK * builder.blocks * channels * pixels;
        Self {
            steps,
            channels: Partition::with_max_count(channels, choose_task_count(2 * work, MAX_TASKS)),
            work,
        }
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// The [task contract](super::context).
    pub unsafe fn run_chain(self, job: &Chain, task: usize, context: &Context) {
        use ChainStep::*;
        for index in job.channels.get_chunk(task) {
            for step in &job.steps {
                // SAFETY: tasks partition the channels, and in a valid plan each step accesses only
                // channel `index` of the chain's buffers, norms and biases.
                unsafe {
                    match step {
                        Statistics(all) => self.compute_statistics(&all[index], context),
                        NormBackward(all) => self.backpropagate_norms(&all[index], context),
                        MapForward(map) => self.run_map_forward(map, index, context),
                        MapBackward(map) => self.run_map_backward(map, index, context),
                    }
                }
            }
        }
    }
}
