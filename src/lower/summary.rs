//! A network's sizes and costs, for `netc inspect`.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::compile::estimate_plan;
use super::masks::estimate_value_count;
use super::parameter_table::ParameterTable;
use super::plan::{ExecutionMode, Op, PlanDraft, PlanOptions, Target};
use crate::ir::{self, Graph, Operator, ParameterId};
use crate::network::{Network, Window};

/// Under a random mask, effective parameters and multiply-adds are expected values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Trainable values, including taps that only read padding.
    pub parameters: usize,
    /// The effective parameters, which exclude those taps.
    pub live_parameters: usize,
    /// Per image in the forward pass, excluding masked weights and padding.
    pub multiply_adds: u64,
    pub batch: usize,
    /// Bytes for a training step at `batch`.
    pub memory: usize,
    /// The live layers, with the input first.
    pub layers: Vec<LayerSummary>,
    pub connections: Vec<ConnectionSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LayerSummary {
    pub name: String,
    /// As declared.
    pub channels: usize,
    /// Those that a connection or the readout reads. The others are removed.
    pub live_channels: usize,
    pub height: usize,
    pub width: usize,
    /// The widest span of input pixels, with padding, that reaches one unit.
    pub receptive_field: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConnectionSummary {
    pub source: String,
    pub target: String,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub source_channels: usize,
    pub c: f64,
    pub sigma: f64,
    pub flne: Option<f64>,
    pub parameters: usize,
    pub live_parameters: usize,
    pub multiply_adds: u64,
    /// Whether a CPU multiplies only its non-zero weights.
    pub sparse: bool,
}

impl Summary {
    /// `seed` samples the channel subsets, and so decides which channels are live.
    pub fn new(network: &Network, seed: u64, batch: usize) -> Self {
        let table = ParameterTable::new(network, seed);
        let recipe = network.get_recipes().first().cloned().unwrap_or_default();
        let moment_count = recipe.optimizer.rule.count_moments();
        let options =
            PlanOptions::new(batch, ExecutionMode::Training { moment_count }, Target::CPU);
        let plan = estimate_plan(network, &table, estimate_value_count, options);
        let (costs, specs) = (count_kernel_costs(&plan), table.get_parameters());
        let connections = (0..).map(ParameterId).zip(specs).filter_map(|(id, spec)| {
            let connection = network.get_connection(spec.as_kernel()?.connection?);
            Some(ConnectionSummary {
                source: network.layer(connection.source).name.clone(),
                target: network.layer(connection.target).name.clone(),
                kernel: connection.window.kernel,
                stride: connection.window.stride,
                padding: connection.window.padding,
                source_channels: spec.shape[1],
                c: connection.c,
                sigma: connection.sigma,
                flne: connection.flne,
                parameters: spec.count_parameters(),
                live_parameters: plan[id].value_count,
                multiply_adds: costs[&id].0,
                sparse: costs[&id].1,
            })
        });
        let graph = ir::build_graph(network, table.get_subsets());
        let fields = compute_receptive_fields(&graph);
        let layers = network.get_live_layers().iter().map(|&id| LayerSummary {
            name: network.layer(id).name.clone(),
            channels: network.layer(id).channels,
            live_channels: table.get_live_channels(id).len(),
            height: network.get_shape(id).height,
            width: network.get_shape(id).width,
            receptive_field: fields[graph.get_layer_value(id).to_index()][0].span,
        });
        let trained = specs.iter().filter(|spec| !spec.is_statistic());
        let multiply_adds = costs.values().map(|cost| cost.0);
        Self {
            parameters: table.count_parameters(),
            live_parameters: trained.map(estimate_value_count).sum(),
            multiply_adds: multiply_adds.fold(0, u64::saturating_add),
            batch,
            memory: plan.count_bytes(),
            layers: layers.collect(),
            connections: connections.collect(),
        }
    }
}

/// Each kernel's multiply-adds, and whether it is sparse.
fn count_kernel_costs(plan: &PlanDraft) -> HashMap<ParameterId, (u64, bool)> {
    let mut costs = HashMap::new();
    for op in plan.iter_ops() {
        let Op::ConvForward(conv) = op else { continue };
        for (input, kernel) in conv.inputs.iter().cycle().zip(conv.iter_kernels()) {
            let [y, x] = input.axes;
            let uses_per_weight = (y.count_valid_taps() * x.count_valid_taps()) as f64
                / (y.taps * x.taps).max(1) as f64;
            let count = plan[kernel.parameter].value_count as f64 * uses_per_weight;
            costs.insert(kernel.parameter, (count.round() as u64, conv.is_sparse));
        }
    }
    costs
}

/// A unit's span of input pixels, and the input pixels from one unit to the next.
#[derive(Clone, Copy)]
struct ReceptiveField {
    span: usize,
    stride: usize,
}

/// For each value, the field along each inbound path. A layer's output keeps only the widest.
fn compute_receptive_fields(graph: &Graph) -> Vec<Vec<ReceptiveField>> {
    let layer_values: HashSet<_> = graph.layers.values().map(|layer| layer.value).collect();
    let mut all = vec![vec![ReceptiveField { span: 1, stride: 1 }]];
    for (id, node) in graph.iter_nodes().skip(1) {
        let inbound = node.inputs.iter().flat_map(|id| &all[id.to_index()]);
        let mut fields = Vec::from_iter(inbound.copied());
        if let Operator::Conv(window) | Operator::Pool(_, window) = node.operator {
            let input = graph[node.inputs[0]].shape;
            let global = [input.height.max(input.width); 2];
            let [kernel, stride] =
                window.map_or(global, |Window { kernel, stride, .. }| [kernel, stride]);
            for field in &mut fields {
                let growth = field.stride.saturating_mul(kernel - 1);
                field.span = field.span.saturating_add(growth);
                field.stride = field.stride.saturating_mul(stride);
            }
        }
        if layer_values.contains(&id) {
            fields = Vec::from_iter(fields.into_iter().max_by_key(|field| field.span));
        }
        all.push(fields);
    }
    all
}
