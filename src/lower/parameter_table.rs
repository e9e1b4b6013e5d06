//! What a checkpoint stores for a network: its channel subsets, and the simplified graph's
//! parameters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::passes::simplify_graph;
use super::subsets::{ParameterError, check_subsets, sample_subsets};
use crate::ir::{self, Graph, ParameterId, ParameterSpec, ValidationError};
use crate::network::{ConnectionId, LayerId, Network};

#[derive(Clone, Debug)]
pub struct ParameterTable {
    subsets: Vec<Vec<u32>>,
    live_channels: BTreeMap<LayerId, Arc<[u32]>>,
    parameters: Vec<ParameterSpec>,
    ids_by_name: HashMap<String, ParameterId>,
    kernels: HashMap<ConnectionId, ParameterId>,
}

impl ParameterTable {
    /// Samples the channel subsets from `seed`.
    pub fn new(network: &Network, seed: u64) -> Self {
        let subsets = sample_subsets(network, seed);
        Self::from_graph(ir::build_graph(network, &subsets), subsets)
    }

    /// Takes the subsets that a checkpoint stored.
    pub fn with_subsets(network: &Network, subsets: Vec<Vec<u32>>) -> Result<Self, ParameterError> {
        check_subsets(network, &subsets)?;
        let graph = ir::build_graph(network, &subsets);
        Ok(Self::from_graph(graph, subsets))
    }

    pub fn from_graph(graph: Graph, subsets: Vec<Vec<u32>>) -> Self {
        let graph = simplify_graph(graph);
        let (mut kernels, mut ids_by_name) = (HashMap::new(), HashMap::new());
        for (id, spec) in graph.iter_parameters() {
            let connection = spec.as_kernel().and_then(|kernel| kernel.connection);
            kernels.extend(connection.map(|connection| (connection, id)));
            ids_by_name.insert(spec.name.clone(), id);
        }
        let layers = graph.layers.into_iter();
        Self {
            subsets,
            kernels,
            ids_by_name,
            live_channels: layers.map(|(id, layer)| (id, layer.channels)).collect(),
            parameters: graph.parameters,
        }
    }

    /// The graph of `network` with these subsets, before any pass.
    pub fn build_graph(&self, network: &Network) -> Result<Graph, ValidationError> {
        check_subsets(network, &self.subsets).map_err(|error| ValidationError {
            subject: "the network".into(),
            problem: error.to_string(),
        })?;
        Ok(ir::build_graph(network, &self.subsets))
    }

    /// Indexed by connection. A dead connection's is empty.
    pub fn get_subsets(&self) -> &[Vec<u32>] {
        &self.subsets
    }

    /// The source's declared channels that a connection reads, ascending.
    pub fn get_subset(&self, connection: ConnectionId) -> &[u32] {
        &self.subsets[connection.to_index()]
    }

    /// The declared channels that reach the readout, ascending. Only these are computed.
    pub fn get_live_channels(&self, layer: LayerId) -> &[u32] {
        let channels = self.live_channels.get(&layer);
        channels.map_or(&[], |channels| channels)
    }

    /// Indexed by [`ParameterId`].
    pub fn get_parameters(&self) -> &[ParameterSpec] {
        &self.parameters
    }

    pub fn find_parameter(&self, name: &str) -> Option<ParameterId> {
        self.ids_by_name.get(name).copied()
    }

    /// # Panics
    /// If `connection` is not live.
    pub fn get_kernel(&self, connection: ConnectionId) -> ParameterId {
        self.kernels[&connection]
    }

    pub fn count_parameters(&self) -> usize {
        let specs = self.parameters.iter();
        specs.map(ParameterSpec::count_parameters).sum()
    }
}
