//! Graph validation, topological order and liveness.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef, GraphRef, IntoNeighbors, NodeCount, Reversed, Visitable};

use super::draft::{Draft, Removal, RemovedItem, SourceMap};
use super::elements::{Connection, LayerId};
use super::path::quote_path;
use crate::diagnostic::{Diagnostic, Diagnostics, format_list};
use crate::limits::{MAX_CONNECTIONS, MAX_LAYERS};

/// The maximum number of connections that one diagnostic labels.
pub const MAX_LABELS: usize = 8;

/// Node and edge indices equal layer and connection ids.
type Graph = DiGraph<(), ()>;

#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// The layers outside any cycle in topological order, with ties in declaration order.
    pub order: Vec<LayerId>,
    /// By layer. `None` for a live layer.
    pub removals: Vec<Option<Removal>>,
}

impl Topology {
    pub fn is_live(&self, layer: LayerId) -> bool {
        self.removals[layer].is_none()
    }

    pub fn has_live_endpoints(&self, connection: &Connection) -> bool {
        self.is_live(connection.source) && self.is_live(connection.target)
    }

    /// Lists the pruned connections, then the layers that are not live.
    pub fn list_removed_items(&self, draft: &Draft) -> Vec<RemovedItem> {
        let pruned = (draft.pruned.iter()).map(|c| (draft.format_connection(c), "pruned".into()));
        let layers = (draft.layers.iter().zip(&self.removals))
            .filter_map(|(layer, &removal)| Some((layer.name.clone(), removal?.to_string())));
        let create_item = |(name, reason)| RemovedItem { name, reason };
        pruned.chain(layers).map(create_item).collect()
    }

    /// Returns each area that has no live layer, with a warning.
    pub fn find_removed_areas(&self, draft: &Draft, map: &SourceMap) -> Vec<(String, Diagnostic)> {
        let areas = draft.layers.iter().map(|layer| layer.area.as_ref());
        let removals = areas.clone().zip(&self.removals).into_group_map();
        let alternative = match draft.pruned.is_empty() {
            true => "",
            false => ", or prune less",
        };
        let create_warning = |area: &String| {
            let removals = &removals[&Some(area)];
            let (reason, remedy) = match removals.contains(&&Some(Removal::Unused)) {
                _ if removals.contains(&&None) => return None,
                true => (Removal::Unused, "it to a layer that the readout depends on"),
                false => (Removal::Unreachable, "a live layer to it"),
            };
            let title = format!("{area} is removed from the network: it has {reason}");
            let warning = Diagnostic::new_warning(title)
                .with_label(map.areas.get(area), "none of its layers is computed")
                .help(format!("to keep it, connect {remedy}{alternative}"));
            Some((area.clone(), warning))
        };
        Vec::from_iter(areas.flatten().unique().filter_map(create_warning))
    }
}

/// Runs the checks that do not depend on shapes.
pub fn check_topology(draft: &Draft, map: &SourceMap, diagnostics: &mut Diagnostics) -> Topology {
    let graph = build_graph(draft);
    check_counts(draft, diagnostics);
    check_connections(draft, map, diagnostics);
    check_cycles(draft, &graph, map, diagnostics);
    let unconnected = check_inputs(draft, map, diagnostics);

    let is_reachable = find_reachable(&graph, [&draft.input]);
    let is_used = find_reachable(Reversed(&graph), &draft.readout.sources);
    let is_suppressed = find_reachable(&graph, unconnected.iter().chain(&map.poisoned));
    for &source in &draft.readout.sources {
        if !is_reachable[source] && !is_suppressed[source] && !diagnostics.is_truncated() {
            diagnostics.extend(build_pruned_readout_error(draft, &graph, source, map));
        }
    }
    let get_removal = |id: LayerId| match (is_reachable[id], is_used[id]) {
        (true, true) => None,
        (true, false) => Some(Removal::Unused),
        (false, _) => Some(Removal::Unreachable),
    };
    Topology {
        order: sort_layers_topologically(draft, &graph),
        removals: draft.iter_layer_ids().map(get_removal).collect(),
    }
}

/// Lists the layers that are reachable from the input, in declaration order.
pub fn list_reachable_layers(draft: &Draft) -> Vec<LayerId> {
    let is_reachable = find_reachable(&build_graph(draft), [&draft.input]);
    Vec::from_iter(draft.iter_layer_ids().filter(|&id| is_reachable[id]))
}

fn build_graph(draft: &Draft) -> Graph {
    let mut graph = Graph::new();
    for _ in &draft.layers {
        graph.add_node(());
    }
    graph.extend_with_edges(draft.connections.iter().map(|c| (c.source.0, c.target.0)));
    graph
}

fn find_reachable<'a, G>(graph: G, roots: impl IntoIterator<Item = &'a LayerId>) -> Vec<bool>
where
    G: GraphRef + IntoNeighbors<NodeId = NodeIndex> + Visitable + NodeCount,
{
    let mut is_reachable = vec![false; graph.node_count()];
    let roots = roots.into_iter().map(|root| root.0.into()).collect();
    let mut search = Dfs::from_parts(roots, graph.visit_map());
    while let Some(node) = search.next(graph) {
        is_reachable[node.index()] = true;
    }
    is_reachable
}

/// Kahn's algorithm, which takes the ready layer with the lowest id.
fn sort_layers_topologically(draft: &Draft, graph: &Graph) -> Vec<LayerId> {
    let mut in_degrees = draft.list_inbound().iter().map(Vec::len).collect_vec();
    let mut ready = BTreeSet::from_iter(draft.iter_layer_ids().filter(|&id| in_degrees[id] == 0));
    let mut order = Vec::new();
    while let Some(layer) = ready.pop_first() {
        order.push(layer);
        for target in graph.neighbors(layer.0.into()) {
            let target = LayerId(target.index() as u32);
            in_degrees[target] -= 1;
            ready.extend((in_degrees[target] == 0).then_some(target));
        }
    }
    order
}

fn check_counts(draft: &Draft, diagnostics: &mut Diagnostics) {
    for (count, limit, noun) in [
        (draft.layers.len(), MAX_LAYERS, "layers"),
        (draft.connections.len(), MAX_CONNECTIONS, "connections"),
    ] {
        if count > limit {
            let title = format!("the network has {count} {noun}, and the limit is {limit}");
            diagnostics.add_diagnostic(Diagnostic::error(title));
        }
    }
    for name in draft.layers.iter().map(|layer| &layer.name).duplicates() {
        diagnostics.add_diagnostic(Diagnostic::error(format!("two layers are named {name}")));
    }
}

fn check_connections(draft: &Draft, map: &SourceMap, diagnostics: &mut Diagnostics) {
    let unpruned = (draft.connections.iter().enumerate()).map(|(i, c)| (c, map.connections.get(i)));
    let pruned = (draft.pruned.iter().enumerate()).map(|(i, c)| (c, map.pruned.get(i)));
    let mut seen = HashMap::new();
    for (connection, site) in unpruned.chain(pruned) {
        let create_error = |problem: &str| {
            Diagnostic::error(format!("{} {problem}", draft.format_connection(connection)))
        };
        if connection.target == draft.input {
            let error = create_error("targets the input")
                .with_label(site, "the input takes only images")
                .help("reverse the connection, or connect to a layer");
            diagnostics.add_diagnostic(error);
        }
        if let Some(first) = seen.insert((connection.source, connection.target), site) {
            let help = "remove one: two layers have at most one connection";
            let error = create_error("is declared twice").help(help);
            diagnostics.add_diagnostic(match first.map(|s| s.span) == site.map(|s| s.span) {
                true => error.with_label(site, "this declares it more than once"),
                false => (error.with_label(site, "again here")).with_label(first, "first here"),
            });
        }
    }
}

fn check_cycles(draft: &Draft, graph: &Graph, map: &SourceMap, diagnostics: &mut Diagnostics) {
    for component in kosaraju_scc(graph) {
        let start = *component.iter().min().expect("a component has a node");
        let has_input = component.contains(&draft.input.0.into());
        if has_input || component.len() == 1 && !graph.contains_edge(start, start) {
            continue;
        }
        let cycle = find_shortest_cycle(graph, start, &component.into_iter().collect());
        let get_target = |&edge: &usize| draft.layers[draft.connections[edge].target].name.as_str();
        let mut names = Vec::from_iter(cycle[..1].iter().chain(cycle.iter().rev()).map(get_target));
        if names.len() > 2 * MAX_LABELS {
            names.splice(MAX_LABELS..names.len() - 2, ["…"]);
        }
        let mut error = Diagnostic::error(format!("a cycle: {}", names.join(" -> ")));
        for &edge in cycle.iter().take(MAX_LABELS) {
            let suffix = if edge == cycle[0] { " closes it" } else { "" };
            let label = draft.format_connection(&draft.connections[edge]) + suffix;
            error = error.with_label(map.connections.get(edge), label);
        }
        let help = "a network is feedforward: remove one of these connections";
        diagnostics.add_diagnostic(error.help(help));
    }
}

/// Returns the edges of a shortest cycle through `start` within `nodes`, last edge first.
fn find_shortest_cycle(graph: &Graph, start: NodeIndex, nodes: &HashSet<NodeIndex>) -> Vec<usize> {
    let mut parent_edges = HashMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(node) = queue.pop_front() {
        for edge in graph.edges(node).filter(|e| nodes.contains(&e.target())) {
            parent_edges.entry(edge.target()).or_insert_with(|| {
                queue.push_back(edge.target());
                edge
            });
        }
    }
    let edges = std::iter::successors(Some(parent_edges[&start]), |edge| {
        (edge.source() != start).then(|| parent_edges[&edge.source()])
    });
    edges.map(|edge| edge.id().index()).collect()
}

/// Reports and returns the layers that had no input even before pruning.
fn check_inputs(draft: &Draft, map: &SourceMap, diagnostics: &mut Diagnostics) -> Vec<LayerId> {
    let declared = draft.connections.iter().chain(&draft.pruned);
    let targets: HashSet<LayerId> = declared.map(|c| c.target).chain([draft.input]).collect();
    let unconnected = Vec::from_iter(draft.iter_layer_ids().filter(|id| !targets.contains(id)));
    for &id in unconnected.iter().filter(|id| !map.poisoned.contains(id)) {
        let [source, target] = [draft.input, id].map(|id| quote_path(&draft.layers[id].name));
        let help = format!("connect a layer to it, as in `{source} -> {target}`, or remove it");
        let error = Diagnostic::error(format!("{} has no input", draft.layers[id].name))
            .with_label(map.get_layer_site(id), "no connection targets this layer");
        diagnostics.add_diagnostic(error.help(help));
    }
    unconnected
}

/// Returns `None` if no pruned connection is upstream of `source`. A reported cycle is then the cause.
fn build_pruned_readout_error(
    draft: &Draft,
    graph: &Graph,
    source: LayerId,
    map: &SourceMap,
) -> Option<Diagnostic> {
    let is_upstream = find_reachable(Reversed(graph), [&source]);
    let pruned = draft.pruned.iter().enumerate();
    let pruned = pruned.filter(|(_, c)| is_upstream[c.target]).collect_vec();
    pruned.first()?;
    let label = format!("{} is unreachable", draft.layers[source].name);
    let mut error = Diagnostic::error("pruning disconnects the readout from the input")
        .with_label(map.readout.as_ref(), label);
    for (index, connection) in pruned.iter().take(MAX_LABELS) {
        let flne = connection.flne.map(|flne| format!(", with flne {flne}"));
        let label = format!("dropped{}", flne.unwrap_or_default());
        error = error.with_label(map.pruned.get(*index), label);
    }
    for rule in &map.prune_rules {
        error = error.with_label(rule, "by this rule");
    }
    let names = format_list(pruned.iter().map(|(_, c)| draft.format_connection(c)), "or");
    let help = format!("keep {names}: lower the threshold, or read out an earlier layer");
    Some(error.help(help))
}
