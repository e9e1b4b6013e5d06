//! The ways into the passes: a plan to run, a plan to count, and the text after any pass.

use super::masks::Masks;
use super::parameter_table::ParameterTable;
use super::passes::{Compilation, PASSES};
use super::plan::{Parameter, PlanDraft, PlanOptions, UpdateMode};
use super::validate::{Plan, validate_plan};
use crate::ir::{self, ElementType, GradientOptions, Graph, ParameterSpec, ValidationError};
use crate::network::{LayerId, Network};

#[derive(Clone, Copy, Debug, Default)]
pub struct LoweringOptions<'a> {
    /// Live layers whose values the caller reads.
    pub outputs: &'a [LayerId],
    /// Live layers that are multiplied by the gate with the same index.
    pub gated: &'a [LayerId],
    pub input_type: ElementType,
    pub gradients: GradientOptions<'a>,
    /// Reuses no buffer, so that part of the forward pass can be run again.
    pub keeps_buffers: bool,
}

pub fn lower_with_options(
    network: &Network,
    table: &ParameterTable,
    masks: &Masks,
    options: PlanOptions,
    lowering: LoweringOptions,
) -> Result<Plan, ValidationError> {
    let mut graph = table.build_graph(network)?;
    let get_values =
        |layers: &[LayerId]| Vec::from_iter(layers.iter().map(|&id| graph.get_layer_value(id)));
    let gated = get_values(lowering.gated);
    graph.outputs = get_values(lowering.outputs);
    graph.input_type = lowering.input_type;
    ir::insert_gates(&mut graph, &gated);
    let mut compilation = prepare_compilation(table, masks, options, lowering.gradients);
    if lowering.keeps_buffers {
        compilation.reuse_delay = usize::MAX;
    }
    validate_plan(run_all_passes(compilation, graph)?)
}

/// `table` and `masks` must have been made for `graph`.
#[cfg_attr(not(feature = "internals"), expect(dead_code))]
pub fn lower_graph(
    graph: Graph,
    table: &ParameterTable,
    masks: &Masks,
    options: PlanOptions,
    gradients: GradientOptions,
) -> Result<Plan, ValidationError> {
    let compilation = prepare_compilation(table, masks, options, gradients);
    validate_plan(run_all_passes(compilation, graph)?)
}

/// The graph or the plan after the first `pass_count` passes.
pub fn format_after_passes(
    network: &Network,
    table: &ParameterTable,
    masks: &Masks,
    options: PlanOptions,
    pass_count: usize,
) -> Result<String, ValidationError> {
    let compilation = prepare_compilation(table, masks, options, GradientOptions::default());
    let (graph, plan) = compilation.run_passes(table.build_graph(network)?, pass_count)?;
    Ok(plan.map_or_else(|| graph.to_string(), |plan| plan.to_string()))
}

/// The plan for masks that keep `count_values` weights each. It is for counting, and cannot run.
pub(super) fn estimate_plan(
    network: &Network,
    table: &ParameterTable,
    count_values: impl Fn(&ParameterSpec) -> usize,
    options: PlanOptions,
) -> PlanDraft {
    let (masks, gradients) = Default::default();
    let mut compilation = prepare_compilation(table, &masks, options, gradients);
    for (parameter, spec) in compilation.parameters.iter_mut().zip(compilation.specs) {
        parameter.value_count = count_values(spec);
    }
    let graph = table.build_graph(network);
    let plan = graph.and_then(|graph| run_all_passes(compilation, graph));
    plan.expect("the table was made for this network")
}

fn run_all_passes(compilation: Compilation, graph: Graph) -> Result<PlanDraft, ValidationError> {
    let (_, plan) = compilation.run_passes(graph, PASSES.len())?;
    Ok(plan.expect("one pass makes the plan"))
}

fn prepare_compilation<'a>(
    table: &'a ParameterTable,
    masks: &Masks,
    options: PlanOptions,
    gradients: GradientOptions<'a>,
) -> Compilation<'a> {
    let specs = table.get_parameters();
    let parameters = Vec::from_iter(specs.iter().enumerate().map(|(index, spec)| {
        let positions = masks.0.get(index).cloned().flatten();
        Parameter {
            name: spec.name.clone(),
            size: spec.get_size(),
            value_count: positions.as_deref().map_or(spec.get_size(), <[_]>::len),
            positions,
            update: UpdateMode::Frozen,
        }
    }));
    Compilation {
        options,
        gradients,
        reuse_delay: 0,
        specs,
        parameters,
    }
}

/// # Panics
/// If `table` and `masks` were not made for `network`.
pub fn lower_network(
    network: &Network,
    table: &ParameterTable,
    masks: &Masks,
    options: PlanOptions,
) -> Plan {
    lower_with_options(network, table, masks, options, LoweringOptions::default())
        .expect("the table and the masks were made for this network")
}
