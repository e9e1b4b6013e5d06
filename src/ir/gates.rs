//! Run-time factors on values, through which analyses lesion a layer on any back end.

use std::collections::HashMap;

use super::graph::{Graph, Operator, ValueId};

/// Multiplies `gated[i]` by gate `i` before anything reads it.
pub fn insert_gates(graph: &mut Graph, gated: &[ValueId]) {
    let indices: HashMap<_, _> = gated.iter().zip(0..).collect();
    graph.rewrite_nodes(|graph, id, node| {
        let (shape, value) = (node.shape, graph.add_node(node));
        match indices.get(&id) {
            Some(&index) => {
                graph.add_derived_node(value, Operator::Gate(index), &[value], None, shape)
            }
            None => value,
        }
    });
}
