//! The compiler's passes, in order.

use super::allocate::allocate_buffers;
use super::fuse::fuse_graph;
use super::plan::{ExecutionMode, Parameter, PlanDraft, PlanOptions};
use super::schedule::schedule_levels;
use crate::ir::{self, GradientOptions, Graph, ParameterSpec, ValidationError};

pub const PASSES: [(&str, Pass); 9] = [
    ("dead-channels", Pass::Simplify(ir::remove_dead_channels)),
    ("dead-taps", Pass::Simplify(ir::remove_dead_taps)),
    ("cse", Pass::Simplify(ir::merge_common_subexpressions)),
    ("dce", Pass::Simplify(ir::remove_dead_code)),
    ("autodiff", Pass::Train(ir::differentiate_graph)),
    (
        "optimizer",
        Pass::Train(|graph, _| ir::add_optimizer(graph)),
    ),
    ("fuse", Pass::Fuse),
    ("schedule", Pass::Plan(|plan, _| schedule_levels(plan))),
    ("allocate", Pass::Plan(allocate_buffers)),
];

pub enum Pass {
    /// Depends on nothing but the graph, and so decides the shapes that checkpoints store.
    Simplify(fn(&mut Graph)),
    /// Is skipped for inference.
    Train(fn(&mut Graph, GradientOptions)),
    Fuse,
    /// Receives `Compilation::reuse_delay`.
    Plan(fn(&mut PlanDraft, usize)),
}

/// The inputs of the passes, other than the graph.
pub struct Compilation<'a> {
    pub options: PlanOptions,
    pub gradients: GradientOptions<'a>,
    /// The levels for which a buffer keeps its rows after its last use.
    pub reuse_delay: usize,
    /// The parameters that the simplified graph must have, and their masks.
    pub specs: &'a [ParameterSpec],
    pub parameters: Vec<Parameter>,
}

/// Runs the passes that depend on no option.
pub fn simplify_graph(mut graph: Graph) -> Graph {
    for (_, pass) in PASSES {
        if let Pass::Simplify(simplify) = pass {
            simplify(&mut graph);
        }
    }
    graph
}

impl Compilation<'_> {
    /// Runs the first `pass_count` passes, and validates the graph that each receives.
    pub fn run_passes(
        mut self,
        mut graph: Graph,
        pass_count: usize,
    ) -> Result<(Graph, Option<PlanDraft>), ValidationError> {
        assert!(self.options.batch > 0, "a batch has at least one image");
        let mut plan = None;
        for (_, pass) in PASSES.into_iter().take(pass_count) {
            if plan.is_none() {
                ir::validate_graph(&graph)?;
            }
            match pass {
                Pass::Simplify(run) => run(&mut graph),
                Pass::Train(_) if self.options.mode == ExecutionMode::Inference => {}
                Pass::Train(run) => run(&mut graph, self.gradients),
                Pass::Fuse if graph.parameters != self.specs => {
                    let subject = "the network".into();
                    let problem = "the parameters belong to another network".into();
                    return Err(ValidationError { subject, problem });
                }
                Pass::Fuse => {
                    let parameters = std::mem::take(&mut self.parameters);
                    plan = Some(fuse_graph(&graph, parameters, self.options, self.gradients));
                }
                Pass::Plan(run) => {
                    run(plan.as_mut().expect("fusion comes first"), self.reuse_delay)
                }
            }
        }
        Ok((graph, plan))
    }
}
