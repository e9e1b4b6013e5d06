//! Reverse-mode differentiation, and the optimizer. Gradients are values like any other.

use std::collections::HashSet;

use super::graph::{Graph, Node, Operator, ValueId};
use super::parameter::ParameterId;

/// Which gradients a caller supplies and needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct GradientOptions<'a> {
    /// Parameters that get no gradient. A frozen batch norm uses its running statistics.
    pub frozen: &'a [ParameterId],
    /// Whether the caller supplies a gradient for each output, as well as for the logits.
    pub seeds_outputs: bool,
    /// Whether the caller reads the input's gradient.
    pub needs_input: bool,
}

/// Appends the loss, and the gradients of everything between it and a trained parameter.
pub fn differentiate_graph(graph: &mut Graph, options: GradientOptions) {
    let frozen: HashSet<_> = options.frozen.iter().collect();
    let specs = graph.iter_parameters();
    let is_trained =
        Vec::from_iter(specs.map(|(id, spec)| !spec.is_statistic() && !frozen.contains(&id)));
    let logits = graph.logits;
    let loss = graph.add_derived_node(logits, Operator::Loss, &[logits], None, Node::EMPTY_SHAPE);
    let mut seeded = vec![loss];
    seeded.extend(graph.outputs.iter().filter(|_| options.seeds_outputs));
    let mut required = Vec::from_iter(options.needs_input.then_some(ValueId::INPUT));
    // The caller writes these gradients whether or not anything reads them.
    required.extend(seeded.iter().chain([&logits]));
    let is_active = find_active_values(graph, &is_trained, required);

    let mut value_terms = vec![Vec::new(); graph.nodes.len()];
    let mut parameter_terms = vec![Vec::new(); graph.parameters.len()];
    for id in seeded {
        let seed = graph.add_derived_node(id, Operator::Seed, &[id], None, graph[id].shape);
        value_terms[id.to_index()].push(seed);
    }
    for id in (0..=loss.0).rev().map(ValueId) {
        let Some(gradient) = add_terms(graph, std::mem::take(&mut value_terms[id.to_index()]))
        else {
            continue;
        };
        graph.gradients.insert(id, gradient);
        let mut node = graph[id].clone();
        for (index, input) in node.inputs.into_iter().enumerate() {
            if is_active[input.to_index()] {
                let (operator, shape) = (Operator::InputGradient(index), graph[input].shape);
                let term = graph.add_derived_node(input, operator, &[id, gradient], None, shape);
                value_terms[input.to_index()].push(term);
            }
        }
        node.parameters.retain(|id| is_trained[id.to_index()]);
        for parameter in node.parameters {
            let (operator, shape) = (Operator::ParameterGradient, Node::EMPTY_SHAPE);
            let term =
                graph.add_derived_node(id, operator, &[id, gradient], Some(parameter), shape);
            parameter_terms[parameter.to_index()].push(term);
        }
    }
    for terms in parameter_terms {
        add_terms(graph, terms);
    }
}

/// Marks the `required` values, and all that depend on them or on a trained parameter.
fn find_active_values(graph: &Graph, is_trained: &[bool], mut required: Vec<ValueId>) -> Vec<bool> {
    let reads_trained = |node: &Node| node.parameters.iter().any(|id| is_trained[id.to_index()]);
    // Kernels compute a batch norm's parameter gradients together with its input's.
    let is_trained_norm =
        |node: &&Node| node.operator == Operator::BatchNorm && reads_trained(node);
    let norms = graph.nodes.iter().filter(is_trained_norm);
    required.extend(norms.map(|node| node.inputs[0]));
    let mut is_active = vec![false; graph.nodes.len()];
    while let Some(id) = required.pop() {
        is_active[id.to_index()] = true;
        // These have no storage of their own, so their gradient is part of their inputs'.
        if let Operator::Select(_) | Operator::Concat = graph[id].operator {
            required.extend(&graph[id].inputs);
        }
    }
    for (id, node) in graph.iter_nodes() {
        is_active[id.to_index()] |=
            reads_trained(node) || node.inputs.iter().any(|id| is_active[id.to_index()]);
    }
    is_active
}

fn add_terms(graph: &mut Graph, terms: Vec<ValueId>) -> Option<ValueId> {
    let &first = terms.first()?;
    let (parameter, shape) = (graph[first].parameters.first().copied(), graph[first].shape);
    Some(match terms.len() {
        1 => first,
        _ => graph.add_derived_node(first, Operator::AddGradients, &terms, parameter, shape),
    })
}

/// Appends an update for each parameter that has a gradient.
pub fn add_optimizer(graph: &mut Graph) {
    // A parameter's total gradient comes after each of its terms.
    let mut totals = vec![None; graph.parameters.len()];
    for (id, node) in graph.iter_nodes() {
        if let (Operator::ParameterGradient | Operator::AddGradients, [parameter]) =
            (&node.operator, &node.parameters[..])
        {
            totals[parameter.to_index()] = Some((id, *parameter));
        }
    }
    for (total, parameter) in totals.into_iter().flatten() {
        let shape = Node::EMPTY_SHAPE;
        graph.add_derived_node(total, Operator::Update, &[total], Some(parameter), shape);
    }
}
