//! A validated network, and its construction from a [`Draft`].

use itertools::Itertools;

use super::draft::{Draft, Removal, RemovedItem, SourceMap};
use super::elements::{Connection, ConnectionId, Layer, LayerId, Readout};
use super::geometry::Shape;
use super::recipe::Recipe;
use super::shape_inference::infer_shapes;
use super::topology::{Topology, check_topology, list_reachable_layers};
use super::validation::find_range_violation;
use crate::diagnostic::{Diagnostic, Diagnostics};

/// A validated architecture: acyclic, pruned, with consistent shapes and within the limits.
///
/// A layer is *live* if it lies on a path from the input to the readout, and a connection is live
/// if both its endpoints are. The input and the readout's sources are always live.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    draft: Draft,
    topology: Topology,
    shapes: Vec<Shape>,
    live_order: Vec<LayerId>,
    inbound: Vec<Vec<ConnectionId>>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no recipe `{name}`; this network has {known}")]
pub struct UnknownRecipe {
    pub name: String,
    pub known: String,
}

impl Draft {
    /// Validates a draft that was created or modified in code.
    pub fn build(self) -> Result<Network, Diagnostics> {
        if let Some(violation) = find_range_violation(&self) {
            return Err(Diagnostic::error(violation).into());
        }
        let mut diagnostics = Diagnostics::default();
        let network = self.check_network(&SourceMap::default(), &mut diagnostics);
        network.ok_or(diagnostics)
    }

    /// Drops the layers that are unreachable from the input, and validates the others.
    pub(crate) fn build_reachable(mut self) -> Result<Network, Diagnostics> {
        // The graph search requires valid ids. `build` reports the violation.
        if find_range_violation(&self).is_none() {
            self.retain_layers(&list_reachable_layers(&self));
        }
        if self.readout.sources.is_empty() {
            let error = Diagnostic::error("it disconnects the readout from the input");
            let help = "remove less, or read out an earlier layer";
            return Err(error.help(help).into());
        }
        self.build()
    }

    /// Reports every error. Returns `None` if `diagnostics` has any, including earlier ones.
    pub(crate) fn check_network(
        self,
        source_map: &SourceMap,
        diagnostics: &mut Diagnostics,
    ) -> Option<Network> {
        let topology = check_topology(&self, source_map, diagnostics);
        let shapes = infer_shapes(&self, &topology, source_map, diagnostics);
        if diagnostics.has_errors() {
            return None;
        }
        let mut inbound = self.list_inbound();
        for ids in &mut inbound {
            ids.retain(|&id| topology.has_live_endpoints(&self.connections[id]));
        }
        let order = topology.order.iter().copied();
        Some(Network {
            live_order: order.filter(|&id| topology.is_live(id)).collect(),
            shapes: shapes.into_iter().map(Option::unwrap_or_default).collect(),
            topology,
            inbound,
            draft: self,
        })
    }
}

impl Network {
    pub fn get_input(&self) -> LayerId {
        self.draft.input
    }

    /// Returns every declared layer, live or not, indexed by [`LayerId`].
    pub fn layers(&self) -> &[Layer] {
        &self.draft.layers
    }

    pub fn layer(&self, id: LayerId) -> &Layer {
        &self.draft.layers[id]
    }

    /// Returns every unpruned connection, live or not, indexed by [`ConnectionId`].
    pub fn get_connections(&self) -> &[Connection] {
        &self.draft.connections
    }

    pub fn get_connection(&self, id: ConnectionId) -> &Connection {
        &self.draft.connections[id]
    }

    /// Returns the live layers in topological order, starting with the input.
    pub fn get_live_layers(&self) -> &[LayerId] {
        &self.live_order
    }

    /// Returns every layer, live or not, in topological order.
    pub fn get_sorted_layers(&self) -> &[LayerId] {
        &self.topology.order
    }

    /// Returns the live connections into `layer`, in declaration order.
    pub fn get_inbound(&self, layer: LayerId) -> &[ConnectionId] {
        &self.inbound[layer]
    }

    /// Returns the output shape with all declared channels, or zeros if `layer` is unreachable.
    pub fn get_shape(&self, layer: LayerId) -> Shape {
        self.shapes[layer]
    }

    pub fn get_readout(&self) -> &Readout {
        &self.draft.readout
    }

    /// Returns the declared recipes, if any. The first is the default.
    pub fn get_recipes(&self) -> &[Recipe] {
        &self.draft.recipes
    }

    /// Returns the recipe called `name`, or else the first, or else [`Recipe::default`].
    pub fn find_recipe(&self, name: Option<&str>) -> Result<Recipe, UnknownRecipe> {
        let recipes = match self.get_recipes() {
            [] => &[Recipe::default()],
            recipes => recipes,
        };
        let name = name.unwrap_or(&recipes[0].name);
        let found = recipes.iter().find(|recipe| recipe.name == name);
        let mut names = recipes.iter().map(|recipe| format!("`{}`", recipe.name));
        found.cloned().ok_or_else(|| UnknownRecipe {
            name: name.into(),
            known: names.join(", "),
        })
    }

    /// Counts the declared source channels that connection `id` reads.
    pub fn count_source_channels(&self, id: ConnectionId) -> usize {
        self.draft.count_source_channels(self.get_connection(id))
    }

    /// Returns why `layer` is not live, or `None` if it is.
    pub fn get_removal(&self, layer: LayerId) -> Option<Removal> {
        self.topology.removals[layer]
    }

    /// Lists the layers that are not live, each with the reason.
    pub fn list_removed_layers(&self) -> Vec<(LayerId, Removal)> {
        let with_reason = |id| Some((id, self.get_removal(id)?));
        Vec::from_iter(self.draft.iter_layer_ids().filter_map(with_reason))
    }

    pub(crate) fn list_removed_items(&self) -> Vec<RemovedItem> {
        self.topology.list_removed_items(&self.draft)
    }

    pub(crate) fn find_removed_areas(&self, source_map: &SourceMap) -> Vec<(String, Diagnostic)> {
        self.topology.find_removed_areas(&self.draft, source_map)
    }

    /// Returns the connections that `prune` dropped.
    pub fn get_pruned(&self) -> &[Connection] {
        &self.draft.pruned
    }

    /// Returns the draft that the network was built from. Modify a clone to build another.
    pub fn get_draft(&self) -> &Draft {
        &self.draft
    }

    pub fn with_classes(mut self, classes: usize) -> Self {
        self.draft.readout.classes = classes;
        self
    }

    pub(crate) fn with_history(mut self, history: Vec<String>) -> Self {
        self.draft.history = history;
        self
    }

    pub fn with_recipes(mut self, recipes: Vec<Recipe>) -> Self {
        self.draft.recipes = recipes;
        self
    }
}
