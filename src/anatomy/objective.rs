//! The cost of one layer's inbound connections, with all other connections fixed.

use super::system::{KernelSize, System, compute_kernel_variance};
use crate::limits::{MAX_KERNEL_WEIGHTS, MAX_WINDOW};
use crate::network::{ConnectionId, LayerId};

// The weights of the squared errors. The last three are regularisers.
const IN_DEGREE_WEIGHT: f64 = 10.0;
const RECEPTIVE_FIELD_WEIGHT: f64 = 3.0;
const FLNE_WEIGHT: f64 = 1.0;
const COVERAGE_WEIGHT: f64 = 0.05;
const KERNEL_WEIGHT: f64 = 0.01;
const CHANNEL_WEIGHT: f64 = 0.03;

/// Smaller FLNe fractions have a lower weight, because even one channel often exceeds them.
const WEAK_FLNE: f64 = 0.01;
/// A smaller influence on a receptive field has a negligible effect on the cost.
const MIN_INFLUENCE: f64 = 1e-4;

pub struct Objective<'a> {
    pub system: &'a System<'a>,
    /// By connection.
    sizes: Vec<KernelSize>,
    /// By connection: the initial size, which the regularisers prefer.
    initial_sizes: Vec<KernelSize>,
    /// By subset group: the total number of channels that its connections read.
    read_counts: Vec<f64>,
    /// By layer: the squared receptive field. It is updated only for layers with an `rf`.
    fields: Vec<f64>,
    /// By layer: each downstream layer with an `rf`, and the derivative of its squared field.
    influence: Vec<Vec<(LayerId, f64)>>,
}

impl<'a> Objective<'a> {
    /// Starts from the initial kernels, with each layer's channels divided among its readers.
    pub fn new(system: &'a System<'a>) -> Self {
        let ids = (0..system.draft.connections.len() as u32).map(ConnectionId);
        let mut objective = Self {
            system,
            sizes: ids.map(|id| system.get_size(id)).collect(),
            initial_sizes: Vec::new(),
            read_counts: vec![0.0; 2 * system.draft.layers.len()],
            fields: Vec::new(),
            influence: compute_influence(system),
        };
        let kernels = compute_initial_kernels(system);
        let demand = |id: ConnectionId| system.anatomy.projections[id].inputs.unwrap_or(1.0);
        let mut demands = objective.read_counts.clone();
        for id in system.iter_connections() {
            demands[objective.get_subset_group(id).0] += demand(id);
        }
        for id in system.iter_connections() {
            let (group, coverage) = objective.get_subset_group(id);
            let channels = system.get_channels(system.get_source(id));
            let size = KernelSize {
                kernel: kernels[id],
                channels: channels * coverage * demand(id) / demands[group],
            };
            objective.sizes[id] = objective.constrain_size(id, size, false);
            objective.read_counts[group] += objective.sizes[id].channels;
        }
        objective.initial_sizes = objective.sizes.clone();
        objective.fields = system.compute_squared_fields(|id| objective.sizes[id].kernel);
        objective
    }

    pub fn get_sizes(&self, layer: LayerId) -> Vec<KernelSize> {
        Vec::from_iter(self.system.inbound[layer].iter().map(|&id| self.sizes[id]))
    }

    pub fn set_sizes(&mut self, layer: LayerId, sizes: &[KernelSize]) {
        let growth = self.compute_field_growth(layer, sizes);
        for &(target, weight) in &self.influence[layer] {
            self.fields[target] += weight * growth;
        }
        for (&id, &size) in self.system.inbound[layer].iter().zip(sizes) {
            let (group, _) = self.get_subset_group(id);
            self.read_counts[group] += size.channels - self.sizes[id].channels;
            self.sizes[id] = size;
        }
    }

    /// Projects `size` onto the specified values and the limits. With `rounds`, it also rounds the
    /// channels, and the kernel to an odd width, which centres it on its pixel.
    pub fn constrain_size(&self, id: ConnectionId, size: KernelSize, rounds: bool) -> KernelSize {
        let (system, anatomy) = (self.system, self.system.anatomy);
        let (connection, specified) = (&system.draft.connections[id], &anatomy.projections[id]);
        let kernel = size.kernel.clamp(1.0, MAX_WINDOW as f64 - 1.0);
        let kernel = match specified.get_fixed_kernel() {
            Some(kernel) => kernel as f64,
            None if rounds => 2.0 * (kernel / 2.0).floor() + 1.0,
            None => kernel,
        };
        let layer_inputs = anatomy.populations[connection.target].inputs;
        let has_target = [connection.flne, specified.inputs, layer_inputs] != [None; 3];
        // The anatomy does not determine which colours to omit, so all input channels are read.
        if specified.c.is_some() || !has_target || connection.source == system.draft.input {
            let channels = system.get_size(id).channels;
            return KernelSize { kernel, channels };
        }
        let max_fan_in = MAX_KERNEL_WEIGHTS as f64 / system.get_channels(connection.target);
        let limit = (max_fan_in / (kernel * kernel)).floor();
        let limit = limit.min(system.get_channels(connection.source));
        let channels = match rounds {
            true => size.channels.round().min(limit).max(1.0),
            false => size.channels.min(limit).max(1.0),
        };
        KernelSize { kernel, channels }
    }

    /// Returns the cost terms that depend on the `sizes` of the connections into `layer`.
    pub fn compute_cost(&self, layer: LayerId, sizes: &[KernelSize]) -> f64 {
        let (system, anatomy) = (self.system, self.system.anatomy);
        let error = |actual: f64, expected: f64| (actual / expected).ln().powi(2);
        let degrees = self.compute_in_degrees(layer, sizes);
        let inputs = anatomy.populations[layer].inputs;
        let mut cost = inputs.map_or(0.0, |n| IN_DEGREE_WEIGHT * error(degrees.iter().sum(), n));
        let mut labeled = Vec::with_capacity(sizes.len());
        for (&id, &size, degree) in itertools::izip!(&system.inbound[layer], sizes, degrees) {
            if let Some(inputs) = anatomy.projections[id].inputs {
                cost += IN_DEGREE_WEIGHT * error(degree, inputs);
            }
            if let Some(fraction) = system.flne_fractions[id] {
                let sigma = degree / size.get_capacity();
                labeled.push((system.count_labeled_neurons(id, size, sigma), fraction));
            } else {
                cost += CHANNEL_WEIGHT * error(size.channels, self.initial_sizes[id].channels);
            }
            let (group, coverage) = self.get_subset_group(id);
            let read_count = self.read_counts[group] + size.channels - self.sizes[id].channels;
            let channels = system.get_channels(system.get_source(id));
            cost += COVERAGE_WEIGHT * (read_count / channels - coverage).powi(2);
            cost += KERNEL_WEIGHT * error(size.kernel, self.initial_sizes[id].kernel);
        }
        let total: f64 = labeled.iter().map(|(neurons, _)| neurons).sum();
        for (neurons, flne) in labeled {
            cost += FLNE_WEIGHT * (flne / WEAK_FLNE).min(1.0) * error(neurons / total, flne);
        }
        let growth = self.compute_field_growth(layer, sizes);
        for &(target, weight) in &self.influence[layer] {
            let field = (self.fields[target] + weight * growth).sqrt();
            let expected = anatomy.populations[target].rf.unwrap_or(field);
            cost += RECEPTIVE_FIELD_WEIGHT * error(field, expected);
        }
        cost
    }

    /// Returns each inbound connection's in-degree, with the optimal `sigma` for `sizes`.
    pub fn compute_in_degrees(&self, layer: LayerId, sizes: &[KernelSize]) -> Vec<f64> {
        let (system, anatomy) = (self.system, self.system.anatomy);
        let inbound = &system.inbound[layer];
        let (mut degrees, mut unspecified) = (vec![0.0; sizes.len()], Vec::new());
        for (index, (&id, size)) in inbound.iter().zip(sizes).enumerate() {
            let (projection, capacity) = (&anatomy.projections[id], size.get_capacity());
            if let Some(density) = projection.density {
                degrees[index] = capacity * density.compute_sigma(size.kernel.round() as usize);
            } else if let Some(inputs) = projection.inputs {
                degrees[index] = inputs.min(capacity);
            } else {
                let fraction = system.flne_fractions[id].unwrap_or(1.0 / sizes.len() as f64);
                unspecified.push((index, fraction, capacity));
            }
        }
        let Some(total) = anatomy.populations[layer].inputs else {
            let known = (inbound.iter()).filter_map(|&id| anatomy.projections[id].inputs);
            let mean = known.clone().sum::<f64>() / known.count() as f64;
            for (index, _, capacity) in unspecified {
                // With no known in-degree, `mean` is NaN, so `min` makes the connection dense.
                degrees[index] = mean.min(capacity);
            }
            return degrees;
        };
        // Each connection gets a minimum. Water-filling by FLNe distributes the remainder.
        let remaining = total - degrees.iter().sum::<f64>();
        let count = unspecified.len() as f64;
        let minimum = (remaining / count).clamp(1.0 / system.get_channels(layer), 1.0);
        let mut remaining = (remaining - minimum * count).max(0.0);
        let mut total: f64 = unspecified.iter().map(|(_, fraction, _)| fraction).sum();
        unspecified.sort_by(|a, b| ((a.2 - minimum) / a.1).total_cmp(&((b.2 - minimum) / b.1)));
        for (index, fraction, capacity) in unspecified {
            degrees[index] = (minimum + remaining * fraction / total.max(fraction)).min(capacity);
            remaining = (remaining - (degrees[index] - minimum)).max(0.0);
            total -= fraction;
        }
        degrees
    }

    /// Returns the change that `sizes` would make to the layer's squared receptive field.
    fn compute_field_growth(&self, layer: LayerId, sizes: &[KernelSize]) -> f64 {
        let inbound = self.system.inbound[layer].iter();
        let changes = inbound.zip(sizes).map(|(&id, size)| {
            let variance = |kernel| compute_kernel_variance(kernel, self.system.pitches[id]);
            variance(size.kernel) - variance(self.sizes[id].kernel)
        });
        changes.sum::<f64>() / sizes.len() as f64
    }

    /// Returns a connection's subset group, and the fraction of channels that the group should
    /// read. Each layer has one group for readers inside its area, and one for those outside.
    fn get_subset_group(&self, id: ConnectionId) -> (usize, f64) {
        let (draft, source) = (self.system.draft, self.system.get_source(id));
        let is_outside =
            draft.layers[source].area != draft.layers[draft.connections[id].target].area;
        let projecting = self.system.anatomy.populations[source].projecting;
        let coverage = projecting.filter(|_| is_outside).unwrap_or(1.0);
        (2 * source.to_index() + usize::from(is_outside), coverage)
    }
}

/// Returns kernels with which every path gives a layer its `rf`, or else that of its widest
/// source. No kernel is smaller than its stride.
fn compute_initial_kernels(system: &System) -> Vec<f64> {
    let mut fields = vec![system.get_pixel_width(); system.draft.layers.len()];
    let mut kernels = vec![1.0; system.draft.connections.len()];
    for &layer in &system.order[1..] {
        let source_field = |&id: &ConnectionId| fields[system.get_source(id)];
        let source_fields = system.inbound[layer].iter().map(source_field);
        let widest = source_fields.fold(0.0, f64::max);
        let field = system.anatomy.populations[layer].rf.unwrap_or(widest);
        for &id in &system.inbound[layer] {
            let growth = (field.powi(2) - source_field(&id).powi(2)).max(0.0);
            let kernel = (growth / compute_kernel_variance(1.0, system.pitches[id])).sqrt();
            kernels[id] = kernel.max(system.draft.connections[id].window.stride as f64);
        }
        fields[layer] = field;
    }
    kernels
}

/// Backpropagates each squared receptive field, which is linear in those of upstream layers.
fn compute_influence(system: &System) -> Vec<Vec<(LayerId, f64)>> {
    let mut influence = vec![Vec::new(); system.draft.layers.len()];
    let has_rf = |id: &&LayerId| system.anatomy.populations[**id].rf.is_some();
    for &target in system.order[1..].iter().filter(has_rf) {
        let mut weights = vec![0.0; influence.len()];
        weights[target] = 1.0;
        for &layer in system.order.iter().rev() {
            let (weight, inbound) = (weights[layer], &system.inbound[layer]);
            if weight > MIN_INFLUENCE {
                influence[layer].push((target, weight));
                for &id in inbound {
                    weights[system.get_source(id)] += weight / inbound.len() as f64;
                }
            }
        }
    }
    influence
}
