//! A model as an ONNX graph for inference, at any batch size.

mod proto;

use std::collections::HashMap;

use prost::Message;

use super::dense::{DenseParameter, build_export_graph, compute_padding};
use super::error::ExportError;
use crate::elementwise::Term;
use crate::ir::{Graph, Node, Operator, ParameterId, ValueId};
use crate::network::{LayerId, Pooling, Shape};
use crate::train::Model;
use proto::{Attribute, Value};

const OPERATOR_SET: i64 = 17;
/// The version of the file format for that operator set.
const IR_VERSION: i64 = 8;

/// The bytes of an `.onnx` file with the input `images`, the output `logits`, and an output for
/// each of the live `layers`. That has the layer's name, with `_2` appended if the name is in use.
pub fn encode_model(model: &Model, layers: &[LayerId]) -> Result<Vec<u8>, ExportError> {
    let graph = build_export_graph(model);
    let sizes = graph.parameters.iter().map(|spec| spec.get_size());
    let bytes = sizes.sum::<usize>() * size_of::<f32>();
    if bytes >= 1 << 31 {
        return Err(ExportError::ModelTooLarge(bytes));
    }
    let (onnx, name_counts) = Default::default();
    let mut builder = Builder {
        model,
        onnx,
        name_counts,
    };
    let [images, logits] = ["images", "logits"].map(|name| builder.reserve_name(name));
    let names = layers.iter().map(|&id| &model.network.layer(id).name);
    let names = Vec::from_iter(names.map(|name| builder.reserve_name(name)));
    let list_dimensions = |shape: Shape| [shape.channels, shape.height, shape.width];
    builder.onnx.name = "netc".into();
    let input_shape = list_dimensions(graph[ValueId::INPUT].shape);
    builder.onnx.inputs = vec![Value::from_shape(&images, &input_shape)];

    let mut values = vec![builder.add_normalisation(images)];
    for node in &graph.nodes[1..] {
        let inputs = node.inputs.iter().map(|id| values[id.to_index()].clone());
        values.push(builder.convert_node(&graph, node, inputs.collect()));
    }
    let flat_logits = builder.add_node("Flatten", [values[graph.logits.to_index()].clone()], []);
    builder.add_output(flat_logits, logits, &[model.classes.len()]);
    for (&layer, name) in layers.iter().zip(names) {
        let id = graph.get_layer_value(layer);
        let shape = list_dimensions(graph[id].shape);
        builder.add_output(values[id.to_index()].clone(), name, &shape);
    }
    let key = "classes".into();
    let value = serde_json::json!(model.classes).to_string();
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "netc".into(),
        graph: Some(builder.onnx),
        opset_import: vec![proto::OperatorSet {
            version: OPERATOR_SET,
        }],
        metadata: vec![proto::Entry { key, value }],
    };
    Ok(file.encode_to_vec())
}

/// Its methods take and return the names of ONNX values.
struct Builder<'a> {
    model: &'a Model,
    onnx: proto::Graph,
    name_counts: HashMap<String, usize>,
}

impl Builder<'_> {
    fn add_normalisation(&mut self, images: String) -> String {
        let mean = self.add_channel_vector("mean", &self.model.normalisation.mean);
        let deviation = self.add_channel_vector("deviation", &self.model.normalisation.deviation);
        let centred = self.add_node("Sub", [images, mean], []);
        self.add_node("Div", [centred, deviation], [])
    }

    fn convert_node(&mut self, graph: &Graph, node: &Node, mut inputs: Vec<String>) -> String {
        let channel_axis = [Attribute::from_integer("axis", 1)];
        if !matches!(node.operator, Operator::Sum { .. }) {
            for &id in &node.parameters {
                inputs.push(self.add_parameter(&graph[id].name, id));
            }
        }
        match node.operator {
            Operator::Select(ref channels) => {
                let channels = Vec::from_iter(channels.iter().map(|&channel| channel.into()));
                inputs.push(self.add_integers("channels", &channels));
                self.add_node("Gather", inputs, channel_axis)
            }
            Operator::Concat => self.add_node("Concat", inputs, channel_axis),
            Operator::Conv(Some(window)) => {
                let [[top, bottom], [left, right]] =
                    compute_padding(graph, node.parameters[0], window);
                let strides = Attribute::from_sizes("strides", &[window.stride; 2]);
                let pads = Attribute::from_sizes("pads", &[top, left, bottom, right]);
                self.add_node("Conv", inputs, [strides, pads])
            }
            Operator::Conv(None) => {
                inputs[0] = self.add_node("Flatten", [inputs[0].clone()], []);
                let product = self.add_node("Gemm", inputs, [Attribute::from_integer("transB", 1)]);
                let axes = self.add_integers("axes", &[2, 3]);
                self.add_node("Unsqueeze", [product, axes], [])
            }
            Operator::Sum { divisor } => {
                let mut sum = match inputs.len() {
                    1 => inputs.remove(0),
                    _ => self.add_node("Sum", inputs, []),
                };
                if divisor > 1 {
                    let divisor = self.add_scalar(divisor as f32);
                    sum = self.add_node("Div", [sum, divisor], []);
                }
                node.parameters.iter().fold(sum, |sum, &id| {
                    let bias = self
                        .add_channel_vector(&graph[id].name, &self.model.weights[id.to_index()]);
                    self.add_node("Add", [sum, bias], [])
                })
            }
            Operator::BatchNorm => self.add_node("BatchNormalization", inputs, []),
            Operator::Relu => self.add_node("Relu", inputs, []),
            Operator::Elementwise(operator) => operator
                .get_value()
                .fold_nodes(&mut |term| self.convert_term(term, &inputs[0])),
            Operator::Dropout { .. } => inputs.remove(0),
            Operator::Pool(Pooling::Max, None) => self.add_node("GlobalMaxPool", inputs, []),
            Operator::Pool(Pooling::Average, None) => {
                self.add_node("GlobalAveragePool", inputs, [])
            }
            Operator::Pool(pooling, Some(window)) => {
                let mut attributes = vec![
                    Attribute::from_sizes("kernel_shape", &[window.kernel; 2]),
                    Attribute::from_sizes("strides", &[window.stride; 2]),
                    Attribute::from_sizes("pads", &[window.padding; 4]),
                ];
                if pooling == Pooling::Average {
                    attributes.push(Attribute::from_integer("count_include_pad", 1));
                }
                self.add_node(&format!("{pooling:?}Pool"), inputs, attributes)
            }
            _ => unreachable!("a network's forward graph has no {}", node.operator),
        }
    }

    fn convert_term(&mut self, term: Term<String>, variable: &str) -> String {
        match term {
            Term::Variable => variable.into(),
            Term::Constant(value) => self.add_scalar(value as f32),
            Term::Call(function, a) => self.add_node(&format!("{function:?}"), [a], []),
            Term::Binary('+', a, b) => self.add_node("Add", [a, b], []),
            Term::Binary('-', a, b) => self.add_node("Sub", [a, b], []),
            Term::Binary('*', a, b) => self.add_node("Mul", [a, b], []),
            Term::Binary(_, a, b) => self.add_node("Div", [a, b], []),
            Term::IfPositive(a, b, c) => {
                let zero = self.add_scalar(0.0);
                let is_positive = self.add_node("Greater", [a, zero], []);
                self.add_node("Where", [is_positive, b, c], [])
            }
        }
    }

    fn add_output(&mut self, value: String, name: String, shape: &[usize]) {
        self.onnx.outputs.push(Value::from_shape(&name, shape));
        self.add_node("Identity", [value], []);
        let node = self.onnx.nodes.last_mut().expect("a node was added");
        node.outputs = vec![name];
    }

    fn add_node(
        &mut self,
        operator: &str,
        inputs: impl Into<Vec<String>>,
        attributes: impl Into<Vec<Attribute>>,
    ) -> String {
        let output = self.reserve_name(operator);
        self.onnx.nodes.push(proto::Node {
            inputs: inputs.into(),
            outputs: vec![output.clone()],
            operator: operator.into(),
            attributes: attributes.into(),
        });
        output
    }

    fn add_parameter(&mut self, name: &str, id: ParameterId) -> String {
        let dense = DenseParameter::new(self.model, id);
        let values = dense.scatter_values(f32::from);
        self.add_constant(name, proto::FLOAT, &dense.shape, &values)
    }

    fn add_scalar(&mut self, value: f32) -> String {
        self.add_constant("scalar", proto::FLOAT, &[], &[value])
    }

    fn add_channel_vector(&mut self, name: &str, values: &[f32]) -> String {
        self.add_constant(name, proto::FLOAT, &[values.len(), 1, 1], values)
    }

    fn add_integers(&mut self, name: &str, values: &[i64]) -> String {
        self.add_constant(name, proto::INT64, &[values.len()], values)
    }

    fn add_constant(
        &mut self,
        name: &str,
        element: i32,
        shape: &[usize],
        values: &[impl bytemuck::Pod],
    ) -> String {
        let name = self.reserve_name(name);
        self.onnx.initializers.push(proto::Tensor {
            shape: shape.iter().map(|&size| size as i64).collect(),
            element,
            name: name.clone(),
            bytes: bytemuck::cast_slice(values).into(),
        });
        name
    }

    /// A name that no other value has: `base`, then `base_2`, and so on.
    fn reserve_name(&mut self, base: &str) -> String {
        let count = self.name_counts.entry(base.into()).or_default();
        *count += 1;
        match *count {
            1 => base.into(),
            count => self.reserve_name(&format!("{base}_{count}")),
        }
    }
}
