//! Derives a graph's edges from the arena rows that each launch reads and writes. Buffers reuse
//! rows, so buffer ids alone would miss dependencies.

use std::ops::Range;

use super::node::Node;
use crate::backend::cuda::kernel::Kernel;
use crate::lower::Plan;
use crate::lower::plan::BufferId;

/// The rows between two adjacent buffer boundaries, with their last writer and its readers.
#[derive(Clone, Default)]
struct RowInterval {
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// Sets each node's `dependencies` so that every topological order is equivalent to `nodes`.
pub(super) fn add_dependencies(plan: &Plan, nodes: impl Iterator<Item = Node>) -> Vec<Node> {
    let rows = plan.buffers.iter().map(|buffer| buffer.get_rows());
    let mut boundaries = Vec::from_iter(rows.flat_map(|rows| [rows.start, rows.end]));
    boundaries.sort_unstable();
    boundaries.dedup();
    let find_intervals = |&id: &BufferId| -> Range<usize> {
        let rows = plan[id].get_rows();
        boundaries.partition_point(|&boundary| boundary < rows.start)
            ..boundaries.partition_point(|&boundary| boundary < rows.end)
    };
    let mut intervals = vec![RowInterval::default(); boundaries.len()];
    let mut graph: Vec<Node> = Vec::new();
    let mut ancestors = Vec::new();
    let mut last_split = None;
    for mut node in nodes {
        let (index, mut dependencies) = (graph.len(), Vec::new());
        for interval_index in node.access.reads.iter().flat_map(find_intervals) {
            let interval = &mut intervals[interval_index];
            dependencies.extend(interval.writer);
            if interval.readers.last() != Some(&index) {
                interval.readers.push(index);
            }
        }
        for interval_index in node.access.writes.iter().flat_map(find_intervals) {
            dependencies.extend(intervals[interval_index].writer.replace(index));
            dependencies.append(&mut intervals[interval_index].readers);
        }
        if node.is_split {
            dependencies.extend(last_split.replace(index));
        }
        if let Kernel::ConvWeightGrad(_) = node.kernel {
            // It may update the weights that its level's input gradient reads.
            let earlier = graph.iter().enumerate().rev();
            let mut level_nodes =
                earlier.take_while(|(_, earlier)| earlier.schedule_index == node.schedule_index);
            let reader =
                level_nodes.find(|(_, earlier)| matches!(earlier.kernel, Kernel::ConvInputGrad(_)));
            dependencies.extend(reader.map(|(reader, _)| reader));
        }
        if matches!(node.kernel, Kernel::Update | Kernel::SharedUpdate) {
            let mut is_sink = vec![true; index];
            let edges = graph.iter().flat_map(|node| &node.dependencies);
            edges.for_each(|&dependency| is_sink[dependency] = false);
            dependencies.extend((0..index).filter(|&earlier| is_sink[earlier]));
        }
        dependencies.retain(|&dependency| dependency != index);
        node.dependencies = remove_transitive_edges(dependencies, &mut ancestors);
        graph.push(node);
    }
    graph
}

/// Removes the `dependencies` that others imply, and appends the new node to `ancestors`, where bit
/// `i` is the node `i + 1` earlier. Edges to older nodes are kept, which keeps the time linear.
fn remove_transitive_edges(mut dependencies: Vec<usize>, ancestors: &mut Vec<u128>) -> Vec<usize> {
    dependencies.sort_unstable_by(|a, b| b.cmp(a));
    dependencies.dedup();
    let mut reached = 0;
    dependencies.retain(|&dependency| {
        let shift_bits = |bits: u128, shift: usize| bits.unbounded_shl(shift.min(128) as u32);
        let distance = ancestors.len() - dependency;
        let is_transitive = reached & shift_bits(1, distance - 1) != 0;
        reached |= shift_bits(1, distance - 1) | shift_bits(ancestors[dependency], distance);
        !is_transitive
    });
    ancestors.push(reached);
    dependencies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_transitive_edges() {
        let mut ancestors = Vec::new();
        let mut add_node =
            |dependencies: &[usize]| remove_transitive_edges(dependencies.to_vec(), &mut ancestors);
        assert_eq!(
            [add_node(&[]), add_node(&[0, 0]), add_node(&[0])],
            [vec![], vec![0], vec![0]]
        );
        assert_eq!(add_node(&[0, 1, 2]), [2, 1]);
        assert_eq!(add_node(&[0, 3]), [3]);
        for node in 5..300 {
            assert_eq!(add_node(&[node - 1, node - 2]), [node - 1]);
        }
        assert_eq!(add_node(&[299, 200, 4]), [299, 4]);
    }
}
