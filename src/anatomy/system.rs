//! The anatomical quantities of a draft whose layers are all live.

use super::targets::Anatomy;
use crate::network::{ConnectionId, Draft, LayerId, Network, Stage, Window, scale_count};

/// A connection's kernel width and the number of channels it reads, relaxed to real numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KernelSize {
    pub kernel: f64,
    pub channels: f64,
}

impl KernelSize {
    /// Returns the in-degree at `sigma` = 1.
    pub fn get_capacity(self) -> f64 {
        self.kernel * self.kernel * self.channels
    }
}

/// A draft with its targets, and the quantities that follow from its current strides.
pub struct System<'a> {
    pub draft: &'a Draft,
    pub anatomy: &'a Anatomy,
    /// The layers in topological order, starting with the input.
    pub order: &'a [LayerId],
    /// By layer: its inbound connections.
    pub inbound: Vec<Vec<ConnectionId>>,
    /// By layer: the cumulative stride.
    pub reductions: Vec<f64>,
    /// By connection: the distance between kernel taps, in degrees.
    pub pitches: Vec<f64>,
    /// By connection: its `flne` divided by the total into its target.
    pub flne_fractions: Vec<Option<f64>>,
    /// By connection: the contribution of its pools to the squared receptive field.
    pool_variances: Vec<f64>,
}

impl<'a> System<'a> {
    pub fn new(draft: &'a Draft, anatomy: &'a Anatomy, order: &'a [LayerId]) -> Self {
        let (count, inbound) = (draft.connections.len(), draft.list_inbound());
        let mut system = Self {
            draft,
            anatomy,
            order,
            inbound: Vec::new(),
            reductions: vec![1.0; draft.layers.len()],
            pitches: vec![0.0; count],
            flne_fractions: vec![None; count],
            pool_variances: vec![0.0; count],
        };
        for &layer in order {
            let get_flne = |&id: &ConnectionId| draft.connections[id].flne;
            let total: f64 = inbound[layer].iter().filter_map(get_flne).sum();
            for &id in &inbound[layer] {
                system.flne_fractions[id] = get_flne(&id).map(|flne| flne / total);
                system.propagate_resolution(id);
            }
        }
        Self { inbound, ..system }
    }

    fn propagate_resolution(&mut self, id: ConnectionId) {
        let connection = &self.draft.connections[id];
        let stride = connection.window.stride as f64;
        let reduction = self.reductions[connection.source];
        self.reductions[connection.target] = reduction * (stride * self.compute_pool_stride(id));
        let source_pitch = self.get_pixel_width() * reduction;
        let mut apply_pool = |pitch: f64, window: Window| {
            self.pool_variances[id] += compute_kernel_variance(window.kernel as f64, pitch);
            pitch * window.stride as f64
        };
        let pitch = iter_pool_windows(&connection.before).fold(source_pitch, &mut apply_pool);
        let after = &self.draft.layers[connection.target].after;
        iter_pool_windows(after).fold(pitch * stride, apply_pool);
        self.pitches[id] = pitch;
    }

    /// Yields the connections in the topological order of their targets.
    pub fn iter_connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.order.iter().flat_map(|&id| &self.inbound[id]).copied()
    }

    /// Yields the pools between a connection's source and its target's output.
    pub fn iter_pools(&self, id: ConnectionId) -> impl Iterator<Item = Window> {
        let connection = &self.draft.connections[id];
        let after = &self.draft.layers[connection.target].after;
        iter_pool_windows(&connection.before).chain(iter_pool_windows(after))
    }

    pub fn compute_pool_stride(&self, id: ConnectionId) -> f64 {
        self.iter_pools(id).map(|pool| pool.stride as f64).product()
    }

    /// Returns the width of an input pixel, in degrees.
    pub fn get_pixel_width(&self) -> f64 {
        self.anatomy.populations[self.draft.input].rf.unwrap_or(1.0)
    }

    pub fn get_source(&self, id: ConnectionId) -> LayerId {
        self.draft.connections[id].source
    }

    pub fn get_channels(&self, layer: LayerId) -> f64 {
        self.draft.layers[layer].channels as f64
    }

    /// Counts the units of one channel over the whole field.
    pub fn count_positions(&self, layer: LayerId) -> f64 {
        self.anatomy.field_pixels / self.reductions[layer].powi(2)
    }

    pub fn get_size(&self, id: ConnectionId) -> KernelSize {
        let connection = &self.draft.connections[id];
        KernelSize {
            kernel: connection.window.kernel as f64,
            channels: self.draft.count_source_channels(connection) as f64,
        }
    }

    /// Returns the non-zero weights per target channel.
    pub fn compute_in_degree(&self, id: ConnectionId) -> f64 {
        let connection = &self.draft.connections[id];
        let channels = self.get_channels(connection.target);
        let weights = self.get_size(id).get_capacity() * channels;
        scale_count(weights as usize, connection.sigma) as f64 / channels
    }

    /// Counts the source neurons that a tracer in the target would label: those in a channel that
    /// is read, under some kernel position, and with at least one non-zero weight.
    pub fn count_labeled_neurons(&self, id: ConnectionId, size: KernelSize, sigma: f64) -> f64 {
        let connection = &self.draft.connections[id];
        let overlap = (size.kernel / connection.window.stride as f64).powi(2);
        let trial_count = overlap.max(1.0) * self.get_channels(connection.target);
        let probability = -(trial_count * (-sigma).ln_1p()).exp_m1();
        size.channels * self.count_positions(connection.source) * overlap.min(1.0) * probability
    }

    /// Returns each layer's squared receptive field, which is a mean over its inbound connections.
    pub fn compute_squared_fields(&self, get_kernel: impl Fn(ConnectionId) -> f64) -> Vec<f64> {
        let mut fields = vec![self.get_pixel_width().powi(2); self.draft.layers.len()];
        for &layer in &self.order[1..] {
            let contributions = self.inbound[layer].iter().map(|&id| {
                let variance = compute_kernel_variance(get_kernel(id), self.pitches[id]);
                fields[self.get_source(id)] + self.pool_variances[id] + variance
            });
            fields[layer] = contributions.sum::<f64>() / self.inbound[layer].len() as f64;
        }
        fields
    }
}

fn iter_pool_windows(stages: &[Stage]) -> impl Iterator<Item = Window> {
    stages.iter().filter_map(|stage| match stage {
        Stage::Pool(_, window) => *window,
        _ => None,
    })
}

/// Returns a connection's kernel width without the taps that read only padding, on images `scale`
/// times as wide as the network's input.
pub fn count_stored_taps(network: &Network, id: ConnectionId, scale: f64) -> f64 {
    let connection = network.get_connection(id);
    let side = network.get_shape(connection.source).get_longest_side() as f64 * scale;
    let apply_pool = |side, pool: Window| pool.compute_output_size(side).unwrap_or(1);
    let side = iter_pool_windows(&connection.before).fold(side.ceil() as usize, apply_pool);
    connection.window.find_live_taps(side).len() as f64
}

/// Returns the variance of a uniform kernel, which adds to the squared receptive field.
pub fn compute_kernel_variance(kernel: f64, pitch: f64) -> f64 {
    (kernel * pitch).powi(2) / 12.0
}
