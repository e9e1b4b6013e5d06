//! From a network to its forward graph, with every declared channel and tap. This is the only
//! place where the compiler interprets layers, connections and stages.

use std::collections::BTreeMap;

use super::graph::{Graph, LayerOutput, Node, Operator, ValueId};
use super::names;
use super::parameter::{KernelSpec, Owner, ParameterId, ParameterRole, ParameterSpec};
use crate::network::{
    Combine, ConnectionId, LayerId, Mask, Network, ReadoutStage, Shape, Stage, Window,
};

/// `subsets` has the source channels that each connection reads.
pub fn build_graph(network: &Network, subsets: &[Vec<u32>]) -> Graph {
    let graph = Graph {
        nodes: Vec::new(),
        parameters: Vec::new(),
        input_type: Default::default(),
        layers: BTreeMap::new(),
        logits: ValueId::INPUT,
        outputs: Vec::new(),
        gradients: BTreeMap::new(),
    };
    let owner = Owner::ReadoutStage;
    let mut builder = Builder {
        network,
        graph,
        owner,
    };
    for &id in network.get_live_layers() {
        builder.owner = Owner::Layer(id);
        let shape = network.get_shape(id);
        let value = match id == network.get_input() {
            true => builder.add_node(&network.layer(id).name, Operator::Input, &[], [], shape),
            false => builder.add_layer(id, subsets),
        };
        let channels = (0..shape.channels as u32).collect();
        let output = LayerOutput { value, channels };
        builder.graph.layers.insert(id, output);
    }
    builder.graph.logits = builder.add_readout();
    builder.graph
}

const SHAPES_CHECKED: &str = "a network's shapes are checked";

struct Builder<'a> {
    network: &'a Network,
    graph: Graph,
    /// Of the parameters that are added next.
    owner: Owner,
}

impl Builder<'_> {
    fn add_layer(&mut self, id: LayerId, subsets: &[Vec<u32>]) -> ValueId {
        let network = self.network;
        let (layer, inbound) = (network.layer(id), network.get_inbound(id));
        let count_fan_in = |&id: &ConnectionId| {
            network.count_source_channels(id) * network.get_connection(id).window.kernel.pow(2)
        };
        let fan_in = inbound.iter().map(count_fan_in).sum();
        let terms = Vec::from_iter(inbound.iter().map(|id| {
            let is_summed = layer.combine == Combine::Sum;
            let fan_in = if is_summed { fan_in } else { count_fan_in(id) };
            self.add_connection(*id, &subsets[id.to_index()], fan_in)
        }));
        let name = names::format_layer(network, id);
        let bias = (layer.bias).then(|| self.add_bias(&name, layer.channels, fan_in));
        let is_mean = layer.combine == Combine::Mean;
        let divisor = if is_mean { terms.len() } else { 1 };
        let shape = self.graph[terms[0]].shape;
        let mut value = self.add_node(&layer.name, Operator::Sum { divisor }, &terms, bias, shape);
        for (index, &stage) in layer.after.iter().enumerate() {
            value = self.add_stage(&names::format_after_stage(network, id, index), value, stage);
        }
        value
    }

    fn add_connection(&mut self, id: ConnectionId, subset: &[u32], fan_in: usize) -> ValueId {
        let (network, connection) = (self.network, self.network.get_connection(id));
        let name = names::format_connection(network, id);
        let mut value = self.graph.get_layer_value(connection.source);
        let shape = self.graph[value].shape;
        if subset.len() < shape.channels {
            let select = Operator::Select(subset.into());
            let shape = shape.with_channels(subset.len());
            value = self.add_node(&name, select, &[value], [], shape);
        }
        for (index, &stage) in connection.before.iter().enumerate() {
            let stage_name = names::format_before_stage(network, id, index);
            value = self.add_stage(&stage_name, value, stage);
        }
        let channels = network.layer(connection.target).channels;
        self.add_conv(&name, value, channels, Some(connection.window), |kernel| {
            kernel.connection = Some(id);
            kernel.fan_in = fan_in;
            kernel.sigma = connection.sigma;
            kernel.mask = connection.mask;
        })
    }

    fn add_readout(&mut self) -> ValueId {
        self.owner = Owner::ReadoutStage;
        let readout = self.network.get_readout();
        let layers = readout.sources.iter();
        let sources = Vec::from_iter(layers.map(|&id| self.graph.get_layer_value(id)));
        let channel_counts = sources.iter().map(|&id| self.graph[id].shape.channels);
        let channels = channel_counts.sum();
        let shape = self.graph[sources[0]].shape.with_channels(channels);
        let mut value = self.add_node("readout", Operator::Concat, &sources, [], shape);
        for (index, &stage) in readout.stages.iter().enumerate() {
            let name = names::format_readout_stage(index);
            let has_bias =
                readout.stages.get(index + 1) != Some(&ReadoutStage::Plain(Stage::BatchNorm));
            value = match stage {
                ReadoutStage::Plain(stage) => self.add_stage(&name, value, stage),
                ReadoutStage::Conv { channels, window } => {
                    self.add_affine(&name, value, channels, Some(window), has_bias)
                }
                ReadoutStage::Dense { units } => {
                    self.add_affine(&name, value, units, None, has_bias)
                }
            };
        }
        self.owner = Owner::Classifier;
        self.add_affine(names::CLASSIFIER, value, readout.classes, None, true)
    }

    fn add_affine(
        &mut self,
        name: &str,
        input: ValueId,
        channels: usize,
        window: Option<Window>,
        has_bias: bool,
    ) -> ValueId {
        let mut fan_in = 0;
        let conv = self.add_conv(name, input, channels, window, |kernel| {
            fan_in = kernel.fan_in
        });
        let bias = has_bias.then(|| self.add_bias(name, channels, fan_in));
        let shape = self.graph[conv].shape;
        self.add_node(name, Operator::Sum { divisor: 1 }, &[conv], bias, shape)
    }

    /// `configure` receives the specification of an unmasked kernel.
    fn add_conv(
        &mut self,
        name: &str,
        input: ValueId,
        channels: usize,
        window: Option<Window>,
        configure: impl FnOnce(&mut KernelSpec),
    ) -> ValueId {
        let source = self.graph[input].shape;
        let sides = window.map_or([source.height, source.width], |window| [window.kernel; 2]);
        let fan_in = source.channels * sides[0] * sides[1];
        let (stage, dimensions) = match window {
            Some(window) => {
                let dimensions = vec![channels, source.channels, sides[0], sides[1]];
                (ReadoutStage::Conv { channels, window }, dimensions)
            }
            None => (
                ReadoutStage::Dense { units: channels },
                vec![channels, fan_in],
            ),
        };
        let mut kernel = KernelSpec {
            connection: None,
            fan_in,
            declared_size: fan_in * channels,
            taps: sides.map(|side| 0..side),
            sigma: 1.0,
            mask: Mask::Random,
        };
        configure(&mut kernel);
        let weight = self.add_parameter(name, "weight", dimensions, ParameterRole::Kernel(kernel));
        let shape = stage.infer_shape(source).expect(SHAPES_CHECKED);
        self.add_node(name, Operator::Conv(window), &[input], [weight], shape)
    }

    fn add_stage(&mut self, name: &str, input: ValueId, stage: Stage) -> ValueId {
        use ParameterRole::*;
        let source = self.graph[input].shape;
        let shape = stage.infer_shape(source).expect(SHAPES_CHECKED);
        let mut parameters = Vec::new();
        let operator = match stage {
            Stage::BatchNorm => {
                let roles = [Scale, Shift, RunningMean, RunningVariance];
                for (suffix, role) in names::SUFFIXES.into_iter().zip(roles) {
                    parameters.push(self.add_parameter(name, suffix, vec![shape.channels], role));
                }
                Operator::BatchNorm
            }
            Stage::Relu => Operator::Relu,
            Stage::Elementwise(operator) => Operator::Elementwise(operator),
            Stage::Pool(pooling, window) => Operator::Pool(pooling, window),
            Stage::Dropout(probability) => Operator::Dropout {
                probability: probability.to_bits(),
                stream: name.into(),
            },
        };
        self.add_node(name, operator, &[input], parameters, shape)
    }

    fn add_bias(&mut self, prefix: &str, channels: usize, fan_in: usize) -> ParameterId {
        let role = ParameterRole::Bias { fan_in };
        self.add_parameter(prefix, "bias", vec![channels], role)
    }

    fn add_parameter(
        &mut self,
        prefix: &str,
        suffix: &str,
        shape: Vec<usize>,
        role: ParameterRole,
    ) -> ParameterId {
        let (name, owner) = (format!("{prefix}.{suffix}"), self.owner);
        self.graph.parameters.push(ParameterSpec {
            name,
            shape,
            role,
            owner,
        });
        ParameterId(self.graph.parameters.len() as u32 - 1)
    }

    fn add_node(
        &mut self,
        name: &str,
        operator: Operator,
        inputs: &[ValueId],
        parameters: impl IntoIterator<Item = ParameterId>,
        shape: Shape,
    ) -> ValueId {
        self.graph.add_node(Node {
            operator,
            inputs: inputs.into(),
            parameters: parameters.into_iter().collect(),
            shape,
            name: name.into(),
        })
    }
}
