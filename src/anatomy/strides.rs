//! Solves every stride exactly.
//!
//! Shapes agree when each layer has one cumulative stride, its *reduction*, and each connection's
//! stride is an integer ratio of two reductions. In the exponents of one prime these are difference
//! constraints with a convex cost, so a minimum cut gives the optimum. An odd prime is used only if
//! it divides a specified value, and in as few layers as possible.

use std::collections::BTreeSet;

use super::min_cut::ExponentSolver;
use super::system::System;
use crate::diagnostic::Diagnostic;
use crate::limits::MAX_WINDOW;
use crate::network::{ConnectionId, LayerId, SourceMap};

/// The cost of each stride factor within an area, or between the readout's sources. It exceeds
/// every hint's cost, so only a constraint causes such a stride.
const SPLIT_PENALTY: f64 = 1e5;

#[derive(Clone, Copy)]
enum Constraint {
    Stride(ConnectionId, usize),
    Reduction(LayerId, usize),
}

pub fn solve_strides(
    system: &System,
    map: &SourceMap,
) -> Result<Vec<(ConnectionId, usize)>, Diagnostic> {
    let constraints = list_constraints(system);
    let reductions = solve_reductions(system, &constraints)
        .ok_or_else(|| build_conflict_error(system, &constraints, map))?;
    let compute_stride = |id: ConnectionId| {
        let connection = &system.draft.connections[id];
        let ratio = reductions[connection.target] / reductions[connection.source];
        let stride = (ratio / system.compute_pool_stride(id)).round() as usize;
        if stride <= MAX_WINDOW {
            return Ok((id, stride));
        }
        let name = system.draft.format_connection(connection);
        let site = map.connections.get(id.to_index());
        let error = Diagnostic::error(format!("the stride of {name} is too large"));
        let error = error.with_label(site, format!("{stride} pixels"));
        Err(error.help(format!("the limit is {MAX_WINDOW}")))
    };
    system.iter_connections().map(compute_stride).collect()
}

/// Lists the specified strides and reductions in topological order.
fn list_constraints(system: &System) -> Vec<Constraint> {
    let mut constraints = Vec::new();
    for &layer in system.order {
        for &id in &system.inbound[layer] {
            let stride = system.anatomy.projections[id].stride;
            constraints.extend(stride.map(|stride| Constraint::Stride(id, stride)));
        }
        let reduction = system.anatomy.populations[layer].reduction;
        constraints.extend(reduction.map(|reduction| Constraint::Reduction(layer, reduction)));
    }
    constraints
}

/// Returns each layer's reduction, or `None` if `constraints` conflict.
fn solve_reductions(system: &System, constraints: &[Constraint]) -> Option<Vec<f64>> {
    let specified = constraints.iter().map(|constraint| match *constraint {
        Constraint::Stride(_, value) | Constraint::Reduction(_, value) => value,
    });
    let pools = (system.iter_connections()).flat_map(|id| system.iter_pools(id));
    let values = specified.chain(pools.map(|pool| pool.stride));
    let primes: BTreeSet<usize> = values.flat_map(iter_prime_factors).chain([2]).collect();
    let mut reductions = vec![1.0; system.draft.layers.len()];
    // 2 is solved last, to bring each reduction closest to its hint.
    for &prime in primes.iter().rev() {
        let mut solver = ExponentSolver::new(reductions.len(), system.draft.input);
        for layer in system.draft.iter_layer_ids().filter(|_| prime == 2) {
            if let Some(hint) = compute_reduction_hint(system, layer) {
                let ratio = reductions[layer] / hint;
                solver.add_unary_cost(layer, |power| (ratio * 2f64.powi(power)).ln().powi(2));
            }
        }
        add_constraints(&mut solver, system, prime, constraints);
        for (reduction, exponent) in reductions.iter_mut().zip(solver.solve_exponents()?) {
            *reduction *= (prime as f64).powi(exponent);
        }
    }
    Some(reductions)
}

/// Adds the graph's constraints and the `specified` ones, on the exponents of `prime`.
fn add_constraints(
    solver: &mut ExponentSolver,
    system: &System,
    prime: usize,
    specified: &[Constraint],
) {
    let draft = system.draft;
    let exponent = |value: usize| iter_prime_factors(value).filter(|&p| p == prime).count() as i32;
    let pool_exponent = |id| -> i32 { system.iter_pools(id).map(|p| exponent(p.stride)).sum() };
    for id in system.iter_connections() {
        let (source, target) = (draft.connections[id].source, draft.connections[id].target);
        solver.add_constraint(target, source, pool_exponent(id));
        // The layers of one cortical column share a resolution.
        let area = &draft.layers[source].area;
        let is_within_area = area.is_some() && *area == draft.layers[target].area;
        if is_within_area && draft.connections[id].flne.is_none() {
            solver.add_soft_constraint(source, target, -pool_exponent(id), SPLIT_PENALTY);
        }
    }
    for &[a, b] in draft.readout.sources.array_windows() {
        solver.add_soft_constraint(a, b, 0, SPLIT_PENALTY);
        solver.add_soft_constraint(b, a, 0, SPLIT_PENALTY);
    }
    for &constraint in specified {
        let (lower, upper, gap) = match constraint {
            Constraint::Stride(id, stride) => {
                let gap = pool_exponent(id) + exponent(stride);
                (system.get_source(id), draft.connections[id].target, gap)
            }
            Constraint::Reduction(layer, reduction) => (draft.input, layer, exponent(reduction)),
        };
        solver.add_constraint(upper, lower, gap);
        solver.add_constraint(lower, upper, -gap);
    }
}

/// Returns the reduction at which a layer's `neurons` equal its `channels` times its positions.
fn compute_reduction_hint(system: &System, layer: LayerId) -> Option<f64> {
    let population = &system.anatomy.populations[layer];
    let position_count = population.neurons? / population.channels?.get_count();
    Some((system.anatomy.field_pixels / position_count.max(1.0)).sqrt())
}

/// Reports the first of `constraints` that conflicts with its predecessors.
fn build_conflict_error(
    system: &System,
    constraints: &[Constraint],
    map: &SourceMap,
) -> Diagnostic {
    let (draft, counts) = (system.draft, Vec::from_iter(1..=constraints.len()));
    let index = counts.partition_point(|&n| solve_reductions(system, &constraints[..n]).is_some());
    let (title, site) = match constraints.get(index) {
        Some(&Constraint::Stride(id, stride)) => {
            let name = draft.format_connection(&draft.connections[id]);
            let title = format!("{name} cannot have a stride of {stride}");
            (title, map.connections.get(id.to_index()))
        }
        Some(&Constraint::Reduction(layer, reduction)) => {
            let name = &draft.layers[layer].name;
            let title = format!("{name} cannot have a reduction of {reduction}");
            (title, map.get_layer_site(layer))
        }
        None => ("no strides are consistent with the pools".into(), None),
    };
    let help = "a layer's reduction is an integer multiple of each of its sources': \
                change or remove this, or a `stride` or `reduction` before it";
    let label = "no choice of strides allows it";
    Diagnostic::error(title).with_label(site, label).help(help)
}

/// Yields the prime factors of `value`, with multiplicity.
fn iter_prime_factors(mut value: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let prime = (2..=value).find(|&prime| value.is_multiple_of(prime))?;
        value /= prime;
        Some(prime)
    })
}
