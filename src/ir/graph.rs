//! The graph's types. Each node computes one value, from earlier values and from parameters.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

use super::parameter::{ParameterId, ParameterSpec};
use crate::elementwise::Elementwise;
use crate::network::{LayerId, Pooling, Shape, Window};

/// A node's index in its graph, which also names the node's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub u32);

impl ValueId {
    /// Every graph's first node is its input.
    pub const INPUT: Self = Self(0);

    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// A computation on a batch of images, for no particular device or batch size.
#[derive(Clone, Debug)]
pub struct Graph {
    /// In topological order.
    pub nodes: Vec<Node>,
    pub parameters: Vec<ParameterSpec>,
    pub input_type: ElementType,
    pub layers: BTreeMap<LayerId, LayerOutput>,
    pub logits: ValueId,
    /// The values other than the logits that the caller reads.
    pub outputs: Vec<ValueId>,
    /// The gradient of each value that has one, after `differentiate_graph`.
    pub gradients: BTreeMap<ValueId, ValueId>,
}

/// The type of the input's elements. Every other value is `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ElementType {
    /// Pixels, which the executable normalises.
    #[default]
    Byte,
    /// Values that are already normalised.
    Float,
}

#[derive(Clone, Debug)]
pub struct LayerOutput {
    pub value: ValueId,
    /// The declared channels that `value` holds, ascending.
    pub channels: Arc<[u32]>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub operator: Operator,
    pub inputs: SmallVec<ValueId, 4>,
    pub parameters: SmallVec<ParameterId, 4>,
    /// For one image. The loss and a parameter's gradient have no such shape, and leave it empty.
    pub shape: Shape,
    /// The layer, connection or stage that it comes from.
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Input,
    /// These ascending channels of its input.
    Select(Arc<[u32]>),
    /// Its inputs' channels, side by side.
    Concat,
    /// A convolution by the one parameter, or with no window a dense layer. Only a `Sum` reads it.
    Conv(Option<Window>),
    /// The sum of some convolutions over `divisor`, plus the parameter if there is one.
    Sum {
        divisor: usize,
    },
    /// Its parameters are the scale, the shift, the running mean and the running variance.
    BatchNorm,
    Relu,
    Elementwise(Elementwise),
    /// With no window, the pool is global.
    Pool(Pooling, Option<Window>),
    /// `probability` is the bits of an `f64`. `stream` names its random numbers.
    Dropout {
        probability: u64,
        stream: Arc<str>,
    },
    /// Its input times the run-time factor with this index.
    Gate(usize),
    /// The mean cross-entropy of its input.
    Loss,
    /// The gradient that the caller supplies for its input, or 1 for the loss.
    Seed,
    /// From a node and that node's gradient, the gradient of its input with this index.
    InputGradient(usize),
    /// From a node and that node's gradient, the gradient of the one parameter.
    ParameterGradient,
    /// The sum of the gradients from each use of a value or a parameter.
    AddGradients,
    /// Applies the optimizer to the one parameter, given its gradient.
    Update,
}

impl Node {
    pub const EMPTY_SHAPE: Shape = Shape {
        channels: 0,
        height: 0,
        width: 0,
    };
}

impl Index<ValueId> for Graph {
    type Output = Node;

    fn index(&self, id: ValueId) -> &Node {
        &self.nodes[id.to_index()]
    }
}

impl Index<ParameterId> for Graph {
    type Output = ParameterSpec;

    fn index(&self, id: ParameterId) -> &ParameterSpec {
        &self.parameters[id.to_index()]
    }
}

impl Graph {
    pub fn iter_nodes(&self) -> impl DoubleEndedIterator<Item = (ValueId, &Node)> {
        (self.nodes.iter().enumerate()).map(|(index, node)| (ValueId(index as u32), node))
    }

    pub fn iter_parameters(&self) -> impl Iterator<Item = (ParameterId, &ParameterSpec)> {
        (0..).map(ParameterId).zip(&self.parameters)
    }

    /// # Panics
    /// If `layer` is not live.
    pub fn get_layer_value(&self, layer: LayerId) -> ValueId {
        self.layers[&layer].value
    }

    /// Makes every node that reads `replaced` read `shared` instead.
    pub fn replace_parameter(&mut self, replaced: ParameterId, shared: ParameterId) {
        let uses = self.nodes.iter_mut().flat_map(|node| &mut node.parameters);
        uses.filter(|id| **id == replaced)
            .for_each(|id| *id = shared);
    }

    /// Appends a node with the name of `origin`.
    pub(super) fn add_derived_node(
        &mut self,
        origin: ValueId,
        operator: Operator,
        inputs: &[ValueId],
        parameter: Option<ParameterId>,
        shape: Shape,
    ) -> ValueId {
        let name = self[origin].name.clone();
        let (inputs, parameters) = (inputs.into(), SmallVec::from_iter(parameter));
        self.add_node(Node {
            operator,
            inputs,
            parameters,
            shape,
            name,
        })
    }

    pub(super) fn add_node(&mut self, node: Node) -> ValueId {
        self.nodes.push(node);
        ValueId(self.nodes.len() as u32 - 1)
    }

    /// Rebuilds a forward graph. `rewrite` receives each node's old id and the node with its inputs
    /// renumbered, adds any nodes, and returns the value that replaces it.
    pub(super) fn rewrite_nodes(
        &mut self,
        mut rewrite: impl FnMut(&mut Self, ValueId, Node) -> ValueId,
    ) {
        let mut replacements: Vec<ValueId> = Vec::new();
        for (id, mut node) in (0..).map(ValueId).zip(std::mem::take(&mut self.nodes)) {
            node.inputs
                .iter_mut()
                .for_each(|id| *id = replacements[id.to_index()]);
            replacements.push(rewrite(self, id, node));
        }
        let layers = self.layers.values_mut().map(|layer| &mut layer.value);
        for id in layers.chain(&mut self.outputs).chain([&mut self.logits]) {
            *id = replacements[id.to_index()];
        }
    }
}
