//! Passes that remove work without changing the logits.

use std::collections::HashMap;
use std::ops::Range;

use petgraph::unionfind::UnionFind;

use super::graph::{Graph, Operator, ValueId};
use super::parameter::{ParameterId, ParameterRole};

/// Removes the channels that no node reads, from values and from parameters. An output holds only
/// the remaining ones, so that requesting it changes no parameter's shape.
pub fn remove_dead_channels(graph: &mut Graph) {
    let classes = find_channel_classes(graph);
    let live = find_live_channels(graph, &classes);
    let get_live = |id: ValueId| &live[classes[id.to_index()]];
    for layer in graph.layers.values_mut() {
        let get_channel = |&index: &u32| layer.channels[index as usize];
        layer.channels = get_live(layer.value).iter().map(get_channel).collect();
    }
    for (id, node) in (0..).map(ValueId).zip(&mut graph.nodes) {
        node.shape.channels = get_live(id).len();
        for id in &node.parameters {
            let parameter = &mut graph.parameters[id.to_index()];
            let declared = std::mem::replace(&mut parameter.shape[0], node.shape.channels);
            if let ParameterRole::Kernel(kernel) = &mut parameter.role {
                kernel.declared_size = kernel.declared_size / declared * node.shape.channels;
            }
        }
        if let Operator::Select(channels) = &mut node.operator {
            let source = get_live(node.inputs[0]);
            let find_index = |channel| source.partition_point(|other| other < channel) as u32;
            *channels = channels.iter().map(find_index).collect();
        }
    }
    graph.rewrite_nodes(|graph, _, node| match node.operator {
        Operator::Select(_) if node.shape == graph[node.inputs[0]].shape => node.inputs[0],
        _ => graph.add_node(node),
    });
}

/// Labels the values so that those which must keep the same channels have the same label: the two
/// sides of a channelwise operator, and the results of every use of a parameter.
fn find_channel_classes(graph: &Graph) -> Vec<usize> {
    let mut classes = UnionFind::new(graph.nodes.len());
    let mut first_uses = vec![None; graph.parameters.len()];
    for (id, node) in graph.iter_nodes() {
        let is_channelwise = !matches!(
            node.operator,
            Operator::Select(_) | Operator::Concat | Operator::Conv(_)
        );
        for input in node.inputs.iter().filter(|_| is_channelwise) {
            classes.union(id.to_index(), input.to_index());
        }
        for parameter in &node.parameters {
            let first_use = *first_uses[parameter.to_index()].get_or_insert(id);
            classes.union(id.to_index(), first_use.to_index());
        }
    }
    classes.into_labeling()
}

/// The ascending channels of each class that are read. Only a `Select` reads fewer than all.
fn find_live_channels(graph: &Graph, classes: &[usize]) -> Vec<Vec<u32>> {
    let mut is_whole = vec![false; classes.len()];
    let mut selected = vec![Vec::new(); classes.len()];
    let get_class = |id: ValueId| classes[id.to_index()];
    for (id, node) in graph.iter_nodes() {
        match &node.operator {
            Operator::Select(channels) => {
                selected[get_class(node.inputs[0])].extend_from_slice(channels);
                is_whole[get_class(id)] = true;
            }
            Operator::Concat | Operator::Conv(_) => {
                node.inputs
                    .iter()
                    .for_each(|&input| is_whole[get_class(input)] = true);
                is_whole[get_class(id)] |= node.operator == Operator::Concat;
            }
            _ => {}
        }
    }
    for id in [ValueId::INPUT, graph.logits] {
        is_whole[get_class(id)] = true;
    }
    for (class, channels) in selected.iter_mut().enumerate() {
        if is_whole[class] {
            *channels = (0..graph.nodes[class].shape.channels as u32).collect();
        }
        channels.sort_unstable();
        channels.dedup();
    }
    selected
}

/// Removes the rows and columns of each kernel that only read padding, in all of its uses.
pub fn remove_dead_taps(graph: &mut Graph) {
    let mut live_taps: HashMap<ParameterId, [Range<usize>; 2]> = HashMap::new();
    for node in &graph.nodes {
        if let Operator::Conv(Some(window)) = node.operator {
            let input = graph[node.inputs[0]].shape;
            let taps = [input.height, input.width].map(|side| window.find_live_taps(side));
            let hulls = live_taps.entry(node.parameters[0]).or_insert(taps.clone());
            for (hull, taps) in hulls.iter_mut().zip(taps) {
                *hull = hull.start.min(taps.start)..hull.end.max(taps.end);
            }
        }
    }
    for (id, taps) in live_taps {
        let parameter = &mut graph.parameters[id.to_index()];
        parameter.shape[2..].copy_from_slice(&[taps[0].len(), taps[1].len()]);
        if let ParameterRole::Kernel(kernel) = &mut parameter.role {
            kernel.taps = taps;
        }
    }
}

/// Computes once what several nodes compute from the same operands.
pub fn merge_common_subexpressions(graph: &mut Graph) {
    let mut known = HashMap::new();
    graph.rewrite_nodes(|graph, _, node| {
        // A convolution is only a term of its sum, so on its own it is never shared.
        if matches!(node.operator, Operator::Conv(_)) {
            return graph.add_node(node);
        }
        let operands = (node.inputs.clone(), node.parameters.clone());
        let key = (node.operator.clone(), operands);
        *known.entry(key).or_insert_with(|| graph.add_node(node))
    });
}

/// Removes the nodes that reach no output, and the parameters that no other node reads.
pub fn remove_dead_code(graph: &mut Graph) {
    let mut is_live = vec![false; graph.nodes.len()];
    let mut is_read = vec![false; graph.parameters.len()];
    for id in graph.outputs.iter().chain([&graph.logits]) {
        is_live[id.to_index()] = true;
    }
    for (id, node) in graph.iter_nodes().rev() {
        if is_live[id.to_index()] {
            node.inputs
                .iter()
                .for_each(|id| is_live[id.to_index()] = true);
            node.parameters
                .iter()
                .for_each(|id| is_read[id.to_index()] = true);
        }
    }
    let mut new_ids = Vec::new();
    let parameters = std::mem::take(&mut graph.parameters);
    for (parameter, is_read) in parameters.into_iter().zip(is_read) {
        new_ids.push(ParameterId(graph.parameters.len() as u32));
        graph.parameters.extend(is_read.then_some(parameter));
    }
    graph.parameters.shrink_to_fit();
    graph
        .layers
        .retain(|_, layer| is_live[layer.value.to_index()]);
    graph.rewrite_nodes(|graph, id, mut node| {
        node.parameters
            .iter_mut()
            .for_each(|id| *id = new_ids[id.to_index()]);
        // Only other dead nodes refer to a dead one.
        if is_live[id.to_index()] {
            graph.add_node(node)
        } else {
            ValueId::INPUT
        }
    });
}
