//! Builds a drawing from a network.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::scene::{Drawing, Edge, Group, Kind, Node, READOUT, State};
use crate::lower::ParameterTable;
use crate::network::path::LayerPath;
use crate::network::{
    Connection, LayerId, LayerRole, Network, RemovedItem, format_array, round_to_four_digits,
};

impl Drawing {
    /// Draws `network` with the channel subsets of seed 0.
    pub fn new(network: &Network) -> Self {
        Self::with_layout(network, &ParameterTable::new(network, 0))
    }

    /// Draws `network` with the live channel counts of `table`.
    pub(crate) fn with_layout(network: &Network, table: &ParameterTable) -> Self {
        let (draft, squeezes) = (network.get_draft(), find_squeezes(network));
        let merged: HashSet<&LayerId> = squeezes.values().collect();
        let (mut nodes, mut indices) = (Vec::new(), vec![0; draft.layers.len()]);
        for id in draft.iter_layer_ids().filter(|id| !merged.contains(id)) {
            let squeeze = squeezes.get(&id).copied();
            indices[id] = nodes.len();
            indices[squeeze.unwrap_or(id)] = nodes.len();
            nodes.push(create_layer_node(network, table, id, squeeze));
        }
        let (inbound, mut depths) = (draft.list_inbound(), vec![0; indices.len()]);
        for &id in network.get_sorted_layers() {
            let sources = inbound[id].iter().map(|&c| draft.connections[c].source);
            depths[id] = sources.map(|source| depths[source] + 1).max().unwrap_or(0);
            nodes[indices[id]].depth = depths[id];
        }

        let create_edge = |c: &Connection, state| {
            let endpoints = [indices[c.source], indices[c.target]];
            Edge::new(endpoints, c.flne, describe_connection(c), state)
        };
        let state = |c: &Connection| get_state(network, c.source).min(get_state(network, c.target));
        let declared = (draft.connections.iter()).map(|c| create_edge(c, state(c)));
        let pruned = draft.pruned.iter().map(|c| create_edge(c, State::Pruned));
        let mut edges = Vec::from_iter(declared.chain(pruned).filter(|e| e.source != e.target));
        for &source in &draft.readout.sources {
            let endpoints = [indices[source], nodes.len()];
            edges.push(Edge::new(endpoints, None, String::new(), State::Kept));
        }
        nodes.push(Node {
            label: "readout".into(),
            size: format!("{} classes", draft.readout.classes),
            note: draft.readout.stages.iter().join(", "),
            depth: usize::MAX,
            ..Node::new(READOUT, Kind::Terminal)
        });
        Self { nodes, edges }
    }

    /// Adds the connections between drawn layers that were pruned before the anatomy was solved.
    pub(crate) fn with_pruned(mut self, removed_items: &[RemovedItem]) -> Self {
        let names = self.nodes.iter().map(|node| node.name.as_str());
        let indices: HashMap<&str, usize> = names.zip(0..).collect();
        self.edges.extend(removed_items.iter().filter_map(|item| {
            let (source, target) = item.name.split_once(" -> ")?;
            let ends = [*indices.get(source)?, *indices.get(target)?];
            Some(Edge::new(ends, None, item.reason.clone(), State::Pruned))
        }));
        self
    }
}

fn get_state(network: &Network, layer: LayerId) -> State {
    (network.get_removal(layer)).map_or(State::Kept, |_| State::Pruned)
}

/// Maps the output layer of each bottleneck module to its squeeze.
fn find_squeezes(network: &Network) -> HashMap<LayerId, LayerId> {
    let reader_counts = network.get_draft().count_readers();
    let is_squeeze = |id: LayerId| network.layer(id).role == Some(LayerRole::Squeeze);
    (network.get_connections().iter())
        .filter(|c| is_squeeze(c.source) && !is_squeeze(c.target) && reader_counts[c.source] == 1)
        .map(|connection| (connection.target, connection.source))
        .collect()
}

fn create_layer_node(
    network: &Network,
    table: &ParameterTable,
    id: LayerId,
    squeeze: Option<LayerId>,
) -> Node {
    let layer = network.layer(id);
    let path = LayerPath::from_path(&layer.name);
    let names = path.list_names();
    let area_depth = (layer.area.as_ref()).map_or(1, |a| LayerPath::from_path(a).scopes.len() + 1);
    let box_depth = area_depth.min(path.scopes.len());
    let block = (layer.block).filter(|_| layer.role != Some(LayerRole::Transition));
    let (kind, label) = match path.index {
        _ if id == network.get_input() => (Kind::Terminal, path.name.into()),
        Some(index) => (Kind::Member, index.to_string()),
        None if block.is_some() => (Kind::Layer, layer.name.clone()),
        None => (Kind::Layer, path.name.into()),
    };
    let group = match (block, box_depth, path.index) {
        (Some(block), ..) => Group::Boxed(format!("block {block}")),
        (_, 0, None) => Group::Single(layer.name.clone()),
        (_, 0, Some(_)) => Group::Family(path.name.into()),
        _ => Group::Boxed(names[..box_depth].join(".")),
    };
    let section = match (block, path.index) {
        (Some(_), Some(_)) => &names[..],
        (Some(_), None) => &[],
        (None, Some(_)) => &names[box_depth..],
        (None, None) => &path.scopes[box_depth..],
    };
    let bias = if layer.bias { " and a bias" } else { "" };
    let note = format!(
        "{:?}{bias}, then {}",
        layer.combine,
        format_array(&layer.after)
    );
    let note = match squeeze.map(|id| network.layer(id).channels) {
        _ if kind == Kind::Terminal => String::new(),
        Some(channels) => format!("a bottleneck of {channels} channels; {note}"),
        None => note,
    };
    let (shape, live_count) = (network.get_shape(id), table.get_live_channels(id).len());
    let mut size = match shape.count_pixels() {
        0 => layer.channels.to_string(),
        _ => shape.to_string(),
    };
    if (1..layer.channels).contains(&live_count) {
        size = format!("{live_count} of {size}");
    }
    Node {
        group,
        section: section.join("."),
        label,
        size,
        note: note.to_lowercase(),
        state: get_state(network, id),
        ..Node::new(&layer.name, kind)
    }
}

fn describe_connection(connection: &Connection) -> String {
    let window = connection.window;
    let (kernel, stride, padding) = (window.kernel, window.stride, window.padding);
    let [c, sigma] = [connection.c, connection.sigma].map(round_to_four_digits);
    let mut note =
        format!("kernel {kernel}, stride {stride}, padding {padding}, c {c}, sigma {sigma}");
    if connection.sigma < 1.0 {
        note += &format!(", mask {}", connection.mask);
    }
    if !connection.before.is_empty() {
        note += &format!(", before {}", format_array(&connection.before));
    }
    note
}
