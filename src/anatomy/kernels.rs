//! Solves kernels, `c` and `sigma` by block coordinate descent over layers: first a continuous
//! relaxation, then integers. `sigma` is solved for each candidate size.

use cobyla::{Func, RhoBeg, StopTols, minimize};

use super::objective::Objective;
use super::system::{KernelSize, System};
use crate::network::{ConnectionId, LayerId, round_to_four_digits};

const RELAXED_ITERATIONS: usize = 3;
const INTEGER_ITERATIONS: usize = 4;
const MAX_EVALUATIONS: usize = 200;
/// Rounding dominates FLNe where few channels are read, so the search starts from several totals.
const START_FACTORS: [f64; 5] = [1.0, 0.7, 0.85, 1.2, 1.5];
/// The smallest accepted decrease in cost, so that floating-point error cannot decide a step.
const MIN_IMPROVEMENT: f64 = 1e-6;

/// Returns each connection's size and `sigma`.
pub fn solve_connections(system: &System) -> Vec<(ConnectionId, KernelSize, f64)> {
    let mut objective = Objective::new(system);
    let layers = &system.order[1..];
    let base_sizes = Vec::from_iter(layers.iter().map(|&id| distribute_by_flne(&objective, id)));
    for iteration in 0..=RELAXED_ITERATIONS {
        for (&layer, base_sizes) in layers.iter().zip(&base_sizes) {
            let problem = ScalingProblem {
                objective: &objective,
                layer,
                base_sizes,
            };
            let log_factors = problem.solve_relaxation();
            let sizes = match iteration < RELAXED_ITERATIONS {
                true => problem.scale_sizes(&log_factors, false),
                false => problem.round_solution(&log_factors),
            };
            objective.set_sizes(layer, &sizes);
        }
    }
    for &layer in std::iter::repeat_n(layers, INTEGER_ITERATIONS).flatten() {
        let (_, sizes) = run_coordinate_descent(&objective, layer, objective.get_sizes(layer));
        objective.set_sizes(layer, &sizes);
    }
    let mut solved = Vec::new();
    for &layer in layers {
        let sizes = objective.get_sizes(layer);
        let degrees = objective.compute_in_degrees(layer, &sizes);
        for (&id, size, degree) in itertools::izip!(&system.inbound[layer], sizes, degrees) {
            let sigma = match system.anatomy.projections[id].density {
                Some(density) => density.compute_sigma(size.kernel as usize),
                None => round_to_four_digits(degree / size.get_capacity()),
            };
            solved.push((id, size, sigma));
        }
    }
    solved
}

/// Returns a layer's current sizes, with the neurons that they read redistributed by FLNe.
fn distribute_by_flne(objective: &Objective, layer: LayerId) -> Vec<KernelSize> {
    let (system, mut sizes) = (objective.system, objective.get_sizes(layer));
    let inbound = system.inbound[layer].iter().zip(&mut sizes);
    let traced = Vec::from_iter(inbound.filter_map(|(&id, size)| {
        let position_count = system.count_positions(system.get_source(id));
        Some((size, position_count, system.flne_fractions[id]?))
    }));
    let total: f64 = traced.iter().map(|(size, n, _)| size.channels * n).sum();
    for (size, position_count, fraction) in traced {
        size.channels = fraction * total / position_count;
    }
    sizes
}

/// Scales `base_sizes` by two log factors: one for all kernels, and one for all channel counts.
struct ScalingProblem<'a> {
    objective: &'a Objective<'a>,
    layer: LayerId,
    base_sizes: &'a [KernelSize],
}

impl ScalingProblem<'_> {
    fn scale_sizes(&self, log_factors: &[f64], rounds: bool) -> Vec<KernelSize> {
        let [kernel_factor, channel_factor] = [log_factors[0].exp(), log_factors[1].exp()];
        let inbound = self.objective.system.inbound[self.layer].iter();
        Vec::from_iter(inbound.zip(self.base_sizes).map(|(&id, size)| {
            let (kernel, channels) = (size.kernel * kernel_factor, size.channels * channel_factor);
            (self.objective).constrain_size(id, KernelSize { kernel, channels }, rounds)
        }))
    }

    fn solve_relaxation(&self) -> Vec<f64> {
        // Extreme targets can make the cost infinite or NaN. `min` replaces both.
        let cost = |log_factors: &[f64], _: &mut ()| {
            let sizes = self.scale_sizes(log_factors, false);
            self.objective.compute_cost(self.layer, &sizes).min(1e30)
        };
        let (start, bounds, step) = (&[0.0; 2], &[(-20.0, 20.0); 2], RhoBeg::All(0.5));
        let none: &[&dyn Func<()>] = &[];
        let stop = Some(StopTols {
            xtol_abs: vec![1e-3; 2],
            ..StopTols::default()
        });
        // Both outcomes contain the best evaluated point.
        let (Ok((_, best, _)) | Err((_, best, _))) =
            minimize(cost, start, bounds, none, (), MAX_EVALUATIONS, step, stop);
        best
    }

    fn round_solution(&self, log_factors: &[f64]) -> Vec<KernelSize> {
        let [mut best, others @ ..] = START_FACTORS.map(|start| {
            let sizes = self.scale_sizes(&[log_factors[0], log_factors[1] + start.ln()], true);
            run_coordinate_descent(self.objective, self.layer, sizes)
        });
        for other in others {
            if other.0 < best.0 - MIN_IMPROVEMENT {
                best = other;
            }
        }
        best.1
    }
}

/// Applies each connection's best integer step in turn, until none improves the cost.
fn run_coordinate_descent(
    objective: &Objective,
    layer: LayerId,
    mut sizes: Vec<KernelSize>,
) -> (f64, Vec<KernelSize>) {
    let mut min_cost = objective.compute_cost(layer, &sizes);
    let mut has_improved = true;
    while std::mem::take(&mut has_improved) {
        for (index, &id) in objective.system.inbound[layer].iter().enumerate() {
            let (mut best, mut tried) = (sizes[index], vec![sizes[index]]);
            for size in iter_neighbors(best).map(|size| objective.constrain_size(id, size, true)) {
                if tried.contains(&size) {
                    continue;
                }
                tried.push(size);
                sizes[index] = size;
                let cost = objective.compute_cost(layer, &sizes);
                if cost < min_cost - MIN_IMPROVEMENT {
                    (min_cost, best, has_improved) = (cost, size, true);
                }
            }
            sizes[index] = best;
        }
    }
    (min_cost, sizes)
}

fn iter_neighbors(KernelSize { kernel, channels }: KernelSize) -> impl Iterator<Item = KernelSize> {
    let kernels = [kernel + 2.0, kernel - 2.0, kernel * 1.4, kernel / 1.4, 1.0];
    let counts = [
        channels + 1.0,
        channels - 1.0,
        channels * 1.2,
        channels / 1.2,
    ];
    itertools::chain(
        kernels.map(|kernel| KernelSize { kernel, channels }),
        counts.map(|channels| KernelSize { kernel, channels }),
    )
}
