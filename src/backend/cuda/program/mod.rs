//! Lowers a [`Plan`] to kernel launches, their tables and their dependencies. This needs no GPU.
//!
//! The operations of a level that use one kernel are the jobs of one launch, so the launch count
//! grows with a network's depth, not with its streams or connections.

mod builder;
mod channels;
mod convolutions;
mod dependencies;
mod input_groups;
mod node;
mod parameters;
mod print;
mod sparse;
mod stages;
mod tiling;
mod tuning;
mod updates;

use std::collections::{BTreeSet, HashMap};

use builder::{Builder, Tables, check_index_range};
pub(super) use node::Node;
use parameters::ParameterLayout;
#[cfg(feature = "internals")]
pub use tuning::Product;
pub use tuning::{LaunchKey, Tuning, Variant};

use super::kernel::{Kernel, Precision, RowFormat};
use super::records::MAP_PHASE;
use crate::backend::CudaError;
use crate::lower::plan::Op;
use crate::lower::{Phase, Plan};

/// The levels for which a buffer keeps its rows after its last use. A weight gradient can then
/// overlap later levels, without an edge to the next user of those rows.
const REUSE_DELAY: usize = 8;

/// The graph of one entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GraphKind {
    /// The forward pass with running statistics.
    Inference,
    /// Inference and the loss.
    Evaluation,
    /// The forward pass with batch statistics and dropout.
    Forward,
    /// The backward pass and the update.
    Backward,
    TrainStep,
    /// The update from the gradient store.
    Update,
}

impl GraphKind {
    pub(super) fn is_training(self) -> bool {
        !matches!(self, Self::Inference | Self::Evaluation)
    }
}

pub struct Program {
    pub(super) plan: Plan,
    pub(super) format: RowFormat,
    pub(super) layout: ParameterLayout,
    pub(super) tables: Tables,
    /// The launches of all graphs.
    nodes: Vec<Node>,
}

impl Program {
    /// Tilings are chosen to occupy `multiprocessor_count` multiprocessors.
    pub fn new(
        plan: Plan,
        precision: Precision,
        multiprocessor_count: usize,
        tuning: &Tuning,
    ) -> Result<Self, CudaError> {
        let batch_size = plan.options.batch;
        let format = RowFormat::from_batch_size(batch_size, precision);
        let plan = plan.reallocate_buffers(batch_size, format.lanes, REUSE_DELAY);
        let layout = ParameterLayout::new(&plan);
        check_index_range([plan.arena_rows, layout.length])?;
        let build_nodes = |tuning: &Tuning, min_block_percents: &HashMap<_, _>| {
            let mut builder = Builder {
                plan: &plan,
                format,
                layout: &layout,
                multiprocessor_count,
                tuning,
                min_block_percents,
                tables: Tables::default(),
                schedule_index: (0, 0),
                dense_count: 0,
                tilings: Default::default(),
                norm_channels: Default::default(),
                channel_norms: Default::default(),
                updates: Default::default(),
                shared_uses: Default::default(),
                launches: Default::default(),
            };
            builder.add_norms();
            for (level, ops) in plan.levels.iter().enumerate() {
                let is_dense = |op: &&Op| match op {
                    Op::ConvForward(conv) | Op::ConvBackward(conv, _) => !conv.is_sparse,
                    _ => false,
                };
                builder.dense_count = ops.iter().filter(is_dense).count();
                for op in ops {
                    builder.schedule_index = (level, 0);
                    match op {
                        Op::LoadInput => builder.add_input(),
                        Op::Loss => builder.add_loss(),
                        Op::ConvForward(conv) => builder.add_forward(conv),
                        Op::ConvBackward(conv, flags) => builder.add_backward(conv, flags),
                        Op::Channelwise(chain) => builder.add_chain(chain),
                        Op::Update(id) => builder.add_shared_update(*id),
                    }
                }
            }
            builder.add_updates();
            builder.build_nodes()
        };
        let (mut nodes, mut tables) = build_nodes(&Tuning::default(), &HashMap::new())?;
        let min_block_percents = find_underfilled_launches(&nodes, multiprocessor_count);
        if !min_block_percents.is_empty() || !tuning.variants.is_empty() {
            (nodes, tables) = build_nodes(tuning, &min_block_percents)?;
        }
        let mut window_sizes = tables.argmax_buffers.values();
        if precision == Precision::Bf16 && window_sizes.any(|&size| size > 1 << u16::BITS) {
            return Err(CudaError::PoolTooLarge);
        }
        Ok(Self {
            plan,
            format,
            layout,
            tables,
            nodes,
        })
    }

    /// Returns the nodes of a graph, in topological order.
    pub fn build_graph(&self, kind: GraphKind) -> Vec<Node> {
        let plan = &self.plan;
        // Two levels follow the plan's: the remaining updates, and the update from the store.
        let (loss, end) = (plan.get_phase_levels(Phase::Loss), plan.levels.len());
        let levels = match kind {
            GraphKind::Inference | GraphKind::Forward => 0..loss.start,
            GraphKind::Evaluation => 0..loss.end,
            GraphKind::Backward => loss.end..end + 1,
            GraphKind::TrainStep => 0..end + 1,
            GraphKind::Update => end + 1..end + 2,
        };
        let has_frozen_norm = (plan.norms.iter()).any(|norm| plan.is_frozen(norm.scale));
        let nodes = self.nodes.iter().filter(|node| match node.kernel {
            _ if !levels.contains(&node.schedule_index.0) => false,
            Kernel::LoadRunningStats => !kind.is_training() || has_frozen_norm,
            Kernel::ChannelForward => kind.is_training() || node.phases & MAP_PHASE != 0,
            _ => true,
        });
        dependencies::add_dependencies(plan, nodes.cloned())
    }

    /// Returns the distinct kernels of all graphs.
    pub fn list_kernels(&self) -> Vec<Kernel> {
        let kernels = self.nodes.iter().map(|node| node.kernel);
        Vec::from_iter(BTreeSet::from_iter(kernels))
    }
}

/// For each launch with over 1% of the arithmetic and fewer blocks than multiprocessors, returns
/// the multiprocessor count in percent of its block count.
fn find_underfilled_launches(
    nodes: &[Node],
    multiprocessor_count: usize,
) -> HashMap<LaunchKey, usize> {
    let total: usize = nodes.iter().map(|node| node.cost.multiply_adds).sum();
    let nodes = nodes
        .iter()
        .filter(|node| node.cost.multiply_adds > total / 100 && node.blocks < multiprocessor_count);
    HashMap::from_iter(nodes.filter_map(|node| {
        let key = node.get_launch_key()?;
        Some((key, (100 * multiprocessor_count).div_ceil(node.blocks)))
    }))
}
