//! The solver's steps, in order.

use super::kernels::solve_connections;
use super::report::Fit;
use super::strides::solve_strides;
use super::system::System;
use super::targets::Anatomy;
use super::violations::list_violations;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::limits::{MAX_CHANNELS, MAX_SOLVED_CONNECTIONS, MAX_SOLVED_INPUTS, MAX_SOLVED_LAYERS};
use crate::network::{Draft, LayerId, RemovedItem, SourceMap, Stage};
use crate::network::{check_topology, round_half_up};

/// Removes the layers that are not live from `draft` and `source_map`, and solves the channels,
/// strides, kernels, `c` and `sigma` of the others. Returns `None` after an error.
pub fn solve_anatomy(
    mut draft: Draft,
    mut anatomy: Anatomy,
    source_map: &mut SourceMap,
    diagnostics: &mut Diagnostics,
) -> Option<Fit> {
    let (order, removed_items) =
        retain_live_layers(&mut draft, &mut anatomy, source_map, diagnostics)?;
    let result = solve_draft(&mut draft, &anatomy, &order, source_map);
    (result.map_err(|error| diagnostics.add_diagnostic(error))).ok()?;
    let network = draft.check_network(source_map, diagnostics)?;
    let system = System::new(network.get_draft(), &anatomy, &order);
    diagnostics.extend(list_violations(&system, &network, source_map));
    Some(Fit {
        network,
        anatomy,
        removed_items,
    })
}

fn solve_draft(
    draft: &mut Draft,
    anatomy: &Anatomy,
    order: &[LayerId],
    source_map: &SourceMap,
) -> Result<(), Diagnostic> {
    check_solver_input(draft, anatomy, source_map)?;
    for (id, stride) in solve_strides(&System::new(draft, anatomy, order), source_map)? {
        draft.connections[id].window.stride = stride;
    }
    for (id, channels) in solve_channels(&System::new(draft, anatomy, order), source_map)? {
        draft.layers[id].channels = channels;
    }
    for (id, size, sigma) in solve_connections(&System::new(draft, anatomy, order)) {
        let (specified, connection) = (&anatomy.projections[id], &mut draft.connections[id]);
        let fraction = size.channels / draft.layers[connection.source].channels as f64;
        connection.window.kernel = size.kernel as usize;
        connection.window.padding = specified.padding.unwrap_or(size.kernel as usize / 2);
        connection.c = specified.c.unwrap_or(fraction);
        connection.sigma = sigma;
    }
    Ok(())
}

/// Returns the new ids of the live layers in topological order, and the removed items.
fn retain_live_layers(
    draft: &mut Draft,
    anatomy: &mut Anatomy,
    source_map: &mut SourceMap,
    diagnostics: &mut Diagnostics,
) -> Option<(Vec<LayerId>, Vec<RemovedItem>)> {
    let topology = check_topology(draft, source_map, diagnostics);
    if diagnostics.has_errors() {
        return None;
    }
    let removed_areas = topology.find_removed_areas(draft, source_map);
    diagnostics.extend(removed_areas.into_iter().map(|(_, warning)| warning));
    let removed_items = topology.list_removed_items(draft);

    let layer_mask = topology.removals.iter().map(Option::is_none);
    let connection_mask = (draft.connections.iter()).map(|c| topology.has_live_endpoints(c));
    retain_by_mask(&mut anatomy.populations, layer_mask.clone());
    retain_by_mask(&mut source_map.layers, layer_mask);
    retain_by_mask(&mut anatomy.projections, connection_mask.clone());
    retain_by_mask(&mut source_map.connections, connection_mask);
    source_map.pruned.clear();
    let live = Vec::from_iter(draft.iter_layer_ids().filter(|&id| topology.is_live(id)));
    draft.retain_layers(&live);
    let renumber = |id: &LayerId| Some(LayerId(live.binary_search(id).ok()? as u32));
    let order = topology.order.iter().filter_map(renumber).collect();
    Some((order, removed_items))
}

fn retain_by_mask<T>(items: &mut Vec<T>, mut mask: impl Iterator<Item = bool>) {
    items.retain(|_| mask.next() == Some(true));
}

fn check_solver_input(draft: &Draft, anatomy: &Anatomy, map: &SourceMap) -> Result<(), Diagnostic> {
    let inbound = draft.list_inbound();
    let in_degree = inbound.iter().map(Vec::len).fold(0, usize::max);
    let connection_count = draft.connections.len();
    for (count, limit, noun) in [
        (draft.layers.len(), MAX_SOLVED_LAYERS, "layers"),
        (connection_count, MAX_SOLVED_CONNECTIONS, "connections"),
        (in_degree, MAX_SOLVED_INPUTS, "connections into one layer"),
    ] {
        if count > limit {
            let title = format!("the anatomy has {count} {noun}, and the limit is {limit}");
            return Err(Diagnostic::error(title).help("`prune` the weakest, or use fewer areas"));
        }
    }
    let has_rf = |&layer: &LayerId| anatomy.populations[layer].rf.is_some();
    if let Some(layer) = draft.iter_layer_ids().find(has_rf)
        && !has_rf(&draft.input)
    {
        return Err(Diagnostic::error("the input needs `rf`")
            .with_label(map.get_layer_site(draft.input), "no degrees per pixel")
            .with_label(map.get_layer_site(layer), "this has an `rf` in degrees")
            .help("write it as in `{ shape: [3, 32, 32], rf: 0.2 }`"));
    }
    for connection in &draft.connections {
        let (id, target) = (connection.target, &draft.layers[connection.target]);
        let mut stages = connection.before.iter().chain(&target.after);
        if stages.any(|stage| matches!(stage, Stage::Pool(_, None))) {
            let title = format!("{} pools globally, in a solved network", target.name);
            return Err(Diagnostic::error(title)
                .with_label(map.get_layer_site(id), "this map has no resolution")
                .help("give the pool a size, or move it to the readout's `stages`"));
        }
    }
    Ok(())
}

/// Divides each layer's neurons by its positions in the field, unless `channels` is specified.
fn solve_channels(system: &System, map: &SourceMap) -> Result<Vec<(LayerId, usize)>, Diagnostic> {
    let mut solved = Vec::new();
    for &id in system.order {
        let population = &system.anatomy.populations[id];
        let (Some(neurons), None) = (population.neurons, population.get_exact_channels()) else {
            continue;
        };
        let channels = round_half_up(neurons / system.count_positions(id)).max(1.0);
        if channels > MAX_CHANNELS as f64 {
            let (name, reduction) = (&system.draft.layers[id].name, system.reductions[id]);
            let title = format!("{name} has too many neurons for its field");
            let label = format!("{channels} channels at a reduction of {reduction}");
            return Err(Diagnostic::error(title)
                .with_label(map.get_layer_site(id), label)
                .help("increase the input's `field`, or decrease this layer's `neurons`"));
        }
        solved.push((id, channels as usize));
    }
    Ok(solved)
}
