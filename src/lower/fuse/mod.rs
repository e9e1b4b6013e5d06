//! From a graph to the fused operations of one target, in sequential order.

mod backward;
mod forward;

use super::plan::{BufferId, Parameter, PlanDraft, PlanOptions, UpdateMode};
use crate::ir::{GradientOptions, Graph, Operator};

/// `parameters` has the masks of the graph's parameters. Each operation gets a level of its own.
pub fn fuse_graph(
    graph: &Graph,
    mut parameters: Vec<Parameter>,
    options: PlanOptions,
    gradients: GradientOptions,
) -> PlanDraft {
    let nodes = graph.nodes.iter();
    for node in nodes.filter(|node| node.operator == Operator::Update) {
        // A gradient with one term can be applied where it is computed, while it is in cache.
        parameters[node.parameters[0].to_index()].update = match graph[node.inputs[0]].operator {
            Operator::ParameterGradient => UpdateMode::Fused,
            _ => UpdateMode::Separate,
        };
    }
    let is_training = !graph.gradients.is_empty();
    let mut plan = PlanDraft {
        options,
        parameters,
        buffers: Vec::new(),
        norms: Vec::new(),
        levels: Vec::new(),
        dependencies: Vec::new(),
        input: BufferId(0),
        input_type: graph.input_type,
        logits: BufferId(0),
        outputs: Vec::new(),
        gate_count: 0,
        has_input_gradient: is_training && gradients.needs_input,
        has_output_gradients: is_training && gradients.seeds_outputs,
        arena_rows: 0,
    };
    let (fused, differentiable) = forward::fuse_forward(graph, &mut plan);
    let ops = backward::sequence_ops(&fused, &differentiable, &mut plan);
    plan.levels = ops.into_iter().map(|op| vec![op]).collect();
    plan
}
