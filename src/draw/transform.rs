//! Derived drawings: the difference of two networks, and one node per area.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::scene::{Drawing, Edge, Group, Kind, Node, State};
use crate::network::Network;

impl Drawing {
    /// Draws `after`, and highlights what was added, changed or removed since `before`.
    pub fn from_diff(before: &Network, after: &Network) -> Self {
        let (old, mut new) = (Self::new(before), Self::new(after));
        let states = new.nodes.iter_mut().map(|node| &mut node.state);
        for state in states.chain(new.edges.iter_mut().map(|edge| &mut edge.state)) {
            if *state == State::Kept {
                *state = State::Added;
            }
        }
        let names = new.nodes.iter().map(|node| node.name.clone());
        let node_indices: HashMap<String, usize> = names.zip(0..).collect();
        let mut new_indices = Vec::new();
        for mut node in old.nodes {
            let index = node_indices.get(&node.name).copied();
            new_indices.push(index.unwrap_or(new.nodes.len()));
            match index.map(|index| &mut new.nodes[index]) {
                // No live edge refers to a pruned node, so its new index is never read.
                _ if node.state == State::Pruned => {}
                Some(current) => {
                    let is_same_size = get_declared_size(&node) == get_declared_size(current);
                    mark_match(
                        &mut current.state,
                        is_same_size && node.note == current.note,
                    );
                }
                None => {
                    node.state = State::Removed;
                    new.nodes.push(node);
                }
            }
        }
        let endpoints = new.edges.iter().map(|edge| [edge.source, edge.target]);
        let edge_indices: HashMap<[usize; 2], usize> = endpoints.zip(0..).collect();
        for edge in old.edges.into_iter().filter(|e| e.state == State::Kept) {
            let ends = [new_indices[edge.source], new_indices[edge.target]];
            match edge_indices.get(&ends).map(|&index| &mut new.edges[index]) {
                Some(current) => mark_match(&mut current.state, edge.note == current.note),
                None => (new.edges).push(Edge::new(ends, edge.flne, edge.note, State::Removed)),
            }
        }
        new
    }

    /// Merges each area, block or family of streams into one node. An edge's FLNe is summed over
    /// the source layers, and averaged over the target layers that have any.
    pub fn merge_areas(&self) -> Self {
        let (groups, group_indices) = self.list_groups();
        let nodes = groups.iter().map(|members| {
            let (first, members) = (
                &self.nodes[members[0]],
                members.iter().map(|&i| &self.nodes[i]),
            );
            match &first.group {
                Group::Single(_) => first.clone(),
                group => Node {
                    note: format!("layers: {}", members.len()),
                    depth: members.clone().map(|node| node.depth).max().unwrap_or(0),
                    state: merge_states(members.map(|node| node.state)),
                    ..Node::new(group.get_name(), Kind::Layer)
                },
            }
        });
        let mut bundles: BTreeMap<[usize; 2], Vec<&Edge>> = BTreeMap::new();
        let mut traced_targets = vec![HashSet::new(); groups.len()];
        for edge in &self.edges {
            let (source, target) = (group_indices[edge.source], group_indices[edge.target]);
            if source != target {
                bundles.entry([source, target]).or_default().push(edge);
                traced_targets[target].extend(edge.flne.map(|_| edge.target));
            }
        }
        let edges = bundles.into_iter().map(|(endpoints, bundle)| {
            let total = bundle.iter().filter_map(|e| e.flne).reduce(|a, b| a + b);
            let flne = total.map(|total| total / traced_targets[endpoints[1]].len() as f64);
            let state = merge_states(bundle.iter().map(|edge| edge.state));
            let note = format!("connections: {}", bundle.len());
            Edge::new(endpoints, flne, note, state)
        });
        Self {
            nodes: nodes.collect(),
            edges: edges.collect(),
        }
    }
}

/// Omits the live channel count, which depends on the seed and on other layers.
fn get_declared_size(node: &Node) -> &str {
    (node.size.split_once(" of ")).map_or(&node.size, |(_, declared)| declared)
}

/// Updates the `state` of an element that is live in the old network.
fn mark_match(state: &mut State, is_equal: bool) {
    *state = match *state {
        State::Pruned => State::Removed,
        _ if is_equal => State::Kept,
        _ => State::Changed,
    }
}

fn merge_states(states: impl Iterator<Item = State>) -> State {
    let merge = |a, b| if a == b { a } else { State::Changed };
    let unpruned = states.filter(|&state| state != State::Pruned);
    unpruned.reduce(merge).unwrap_or(State::Pruned)
}
