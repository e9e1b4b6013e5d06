//! The mutable, unvalidated form of a network.

use std::collections::{HashMap, HashSet};

use super::elements::{Connection, ConnectionId, Layer, LayerId, Readout};
use super::geometry::Shape;
use super::recipe::Recipe;
use super::rounding::scale_count;
use crate::diagnostic::Site;

/// The elements of a network before validation. [`Draft::build`] validates them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub layers: Vec<Layer>,
    pub input: LayerId,
    pub input_shape: Shape,
    pub connections: Vec<Connection>,
    /// Connections that `prune` dropped. Only diagnostics and drawings use them.
    pub pruned: Vec<Connection>,
    pub readout: Readout,
    pub recipes: Vec<Recipe>,
    /// The applied rewrite passes, in order.
    pub history: Vec<String>,
}

/// The source location of each element of a draft.
#[derive(Debug, Default)]
pub struct SourceMap {
    pub layers: Vec<Site>,
    pub connections: Vec<Site>,
    pub pruned: Vec<Site>,
    pub areas: HashMap<String, Site>,
    pub readout: Option<Site>,
    pub prune_rules: Vec<Site>,
    /// Layers whose inputs or shape are unknown after an error. Their diagnostics are suppressed.
    pub poisoned: HashSet<LayerId>,
}

impl SourceMap {
    pub fn get_layer_site(&self, layer: LayerId) -> Option<&Site> {
        self.layers.get(layer.to_index())
    }
}

/// Why a layer is not part of the compiled network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Removal {
    #[display("no path from the input")]
    Unreachable,
    #[display("no path to the readout")]
    Unused,
}

/// A declared layer or connection that is absent from the compiled network.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct RemovedItem {
    pub name: String,
    pub reason: String,
}

impl Draft {
    pub fn iter_layer_ids(&self) -> impl DoubleEndedIterator<Item = LayerId> + use<> {
        (0..self.layers.len() as u32).map(LayerId)
    }

    /// Counts the declared source channels that `connection` reads.
    pub fn count_source_channels(&self, connection: &Connection) -> usize {
        scale_count(self.layers[connection.source].channels, connection.c)
    }

    /// Formats `connection` as `SOURCE -> TARGET`.
    pub fn format_connection(&self, connection: &Connection) -> String {
        let source = &self.layers[connection.source].name;
        format!("{source} -> {}", self.layers[connection.target].name)
    }

    /// Lists the connections into each layer, indexed by [`LayerId`].
    pub fn list_inbound(&self) -> Vec<Vec<ConnectionId>> {
        let mut inbound = vec![Vec::new(); self.layers.len()];
        for (index, connection) in (0..).zip(&self.connections) {
            inbound[connection.target].push(ConnectionId(index));
        }
        inbound
    }

    /// Counts, by layer, the connections that read it, and the readout if it does.
    pub(crate) fn count_readers(&self) -> Vec<usize> {
        let mut counts = vec![0; self.layers.len()];
        let sources = self.connections.iter().map(|connection| &connection.source);
        for &source in sources.chain(&self.readout.sources) {
            counts[source] += 1;
        }
        counts
    }

    pub fn add_layer(&mut self, layer: Layer) -> LayerId {
        self.layers.push(layer);
        LayerId(self.layers.len() as u32 - 1)
    }

    /// Retains only the layers in `retained`, renumbered in that order, with the connections and
    /// readout sources among them. Clears `pruned`.
    ///
    /// # Panics
    /// If `retained` omits the input.
    pub fn retain_layers(&mut self, retained: &[LayerId]) {
        let new_ids: HashMap<_, _> = retained.iter().copied().zip((0..).map(LayerId)).collect();
        let renumber = |id: &mut LayerId| new_ids.get(id).map(|&new| *id = new).is_some();
        self.layers = retained.iter().map(|&id| self.layers[id].clone()).collect();
        self.input = new_ids[&self.input];
        self.pruned.clear();
        (self.connections).retain_mut(|c| renumber(&mut c.source) && renumber(&mut c.target));
        self.readout.sources.retain_mut(renumber);
    }
}
