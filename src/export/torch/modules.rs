//! The graph as nested submodules of `prelude.py`: their constructor calls and their state keys.
//!
//! Every name from the user's file passes through [`quote_string`], and none is put in a comment.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::paths::list_module_paths;
use crate::elementwise::Syntax;
use crate::export::dense::{DenseParameter, build_export_graph, compute_padding};
use crate::ir::{Graph, Node, Operator, ParameterId, ValueId, names};
use crate::network::Pooling;
use crate::train::Model;

/// What a key of the `state_dict` holds.
pub enum StateEntry {
    Values(ParameterId),
    Mask(ParameterId),
    Channels(Arc<[u32]>),
    Mean,
    Deviation,
}

/// The arguments of the `Network` constructor, as Python expressions.
#[derive(Default)]
pub struct Modules {
    /// The items of a dictionary.
    pub layers: Vec<String>,
    pub readout_sources: Vec<String>,
    pub readout_stages: Vec<String>,
    pub classifier: String,
    /// The statements that define the elementwise stages.
    pub formulas: BTreeSet<String>,
    pub state: Vec<(String, StateEntry)>,
}

impl Modules {
    pub fn new(model: &Model) -> Self {
        let graph = &build_export_graph(model);
        let paths = list_module_paths(&model.network);
        let layers = model.network.get_live_layers().iter();
        let layers = layers.map(|&id| (graph.get_layer_value(id), &*paths[id.to_index()]));
        let (paths, modules) = (layers.clone().collect(), Self::default());
        let mut builder = Builder {
            model,
            graph,
            paths,
            modules,
        };
        for (value, path) in layers {
            let module = builder.convert_layer(value, path);
            let item = format!("{}: {module}", quote_string(path));
            builder.modules.layers.push(item);
        }
        builder.convert_readout();
        builder.modules
    }
}

struct Builder<'a> {
    model: &'a Model,
    graph: &'a Graph,
    /// The submodule of each layer, by its value.
    paths: HashMap<ValueId, &'a str>,
    modules: Modules,
}

impl<'a> Builder<'a> {
    /// Follows first inputs back from `end` until `is_start`. Returns that value, and the nodes
    /// after it in order.
    fn trace_chain(
        &self,
        end: ValueId,
        is_start: impl Fn(ValueId) -> bool,
    ) -> (ValueId, Vec<&'a Node>) {
        let (mut value, mut nodes) = (end, Vec::new());
        while !is_start(value) {
            nodes.insert(0, &self.graph[value]);
            value = self.graph[value].inputs[0];
        }
        (value, nodes)
    }

    fn convert_layer(&mut self, value: ValueId, path: &str) -> String {
        let graph = self.graph;
        if value == ValueId::INPUT {
            self.add_state(path, "mean", StateEntry::Mean);
            self.add_state(path, "deviation", StateEntry::Deviation);
            return format!("Input({})", graph[value].shape.channels);
        }
        let (sum, after) = self.trace_chain(value, |id| {
            matches!(graph[id].operator, Operator::Sum { .. })
        });
        let (sum, mut arguments) = (&graph[sum], Vec::new());
        for (index, &conv) in sum.inputs.iter().enumerate() {
            arguments
                .push(self.convert_connection(&graph[conv], &format!("{path}.inbound.{index}")));
        }
        for &id in &sum.parameters {
            self.add_state(path, "bias", StateEntry::Values(id));
        }
        let mean = format_boolean(sum.operator != Operator::Sum { divisor: 1 });
        let bias = format_boolean(!sum.parameters.is_empty());
        let after = self.convert_stages(&after, &format!("{path}.after"));
        let after = after.join(", ");
        arguments.push(format!("mean={mean}, bias={bias}, after=[{after}]"));
        format!("Layer({})", format_items(4, arguments))
    }

    fn convert_connection(&mut self, conv: &Node, path: &str) -> String {
        let (source, mut before) =
            self.trace_chain(conv.inputs[0], |id| self.paths.contains_key(&id));
        let mut options = String::new();
        if let Some(Operator::Select(channels)) = before.first().map(|node| &node.operator) {
            self.add_state(path, "channels", StateEntry::Channels(channels.clone()));
            options += ", subset=True";
            before.remove(0);
        }
        if !before.is_empty() {
            let stages = self.convert_stages(&before, &format!("{path}.before"));
            options += &format!(", before=[{}]", stages.join(", "));
        }
        let conv = self.convert_conv(conv, None, &format!("{path}.conv"));
        let source = quote_string(self.paths[&source]);
        format!("Connection({source}, {conv}{options})")
    }

    fn convert_readout(&mut self) {
        let graph = self.graph;
        let (concat, mut nodes) =
            self.trace_chain(graph.logits, |id| graph[id].operator == Operator::Concat);
        // Here each convolution and its sum are one module.
        nodes.retain(|node| !matches!(node.operator, Operator::Conv(_)));
        let classifier = nodes.pop().expect("the readout has a classifier");
        let sources = graph[concat].inputs.iter();
        self.modules.readout_sources = sources.map(|id| quote_string(self.paths[id])).collect();
        self.modules.readout_stages = self.convert_stages(&nodes, "readout.stages");
        let classifier = self.convert_stage(classifier, "classifier");
        self.modules.classifier = classifier.replacen("Dense", "nn.Linear", 1);
    }

    fn convert_stages(&mut self, nodes: &[&Node], path: &str) -> Vec<String> {
        let nodes = nodes.iter().enumerate();
        Vec::from_iter(
            nodes.map(|(index, node)| self.convert_stage(node, &format!("{path}.{index}"))),
        )
    }

    fn convert_stage(&mut self, node: &Node, path: &str) -> String {
        match node.operator {
            Operator::Sum { .. } => {
                self.convert_conv(&self.graph[node.inputs[0]], node.parameters.first(), path)
            }
            Operator::BatchNorm => {
                for (name, &id) in names::SUFFIXES.iter().zip(&node.parameters) {
                    self.add_state(path, name, StateEntry::Values(id));
                }
                format!("nn.BatchNorm2d({})", node.shape.channels)
            }
            Operator::Relu => "nn.ReLU()".into(),
            Operator::Elementwise(operator) => {
                let name = quote_string(operator.get_name());
                let formula = operator.get_value().format_source(Syntax::PyTorch);
                let statement = format!("\nFORMULAS[{name}] = lambda x: {formula}\n");
                self.modules.formulas.insert(statement);
                format!("Elementwise({name})")
            }
            Operator::Dropout { probability, .. } => {
                format!("nn.Dropout({:?})", f64::from_bits(probability))
            }
            Operator::Pool(pooling, window) => {
                let kind = match pooling {
                    Pooling::Max => "Max",
                    Pooling::Average => "Avg",
                };
                let Some(window) = window else {
                    return format!("nn.Adaptive{kind}Pool2d(1)");
                };
                let (kernel, stride, padding) = (window.kernel, window.stride, window.padding);
                format!("nn.{kind}Pool2d({kernel}, stride={stride}, padding={padding})")
            }
            _ => unreachable!("{} is not a stage", node.operator),
        }
    }

    fn convert_conv(&mut self, conv: &Node, bias: Option<&ParameterId>, path: &str) -> String {
        let kernel = conv.parameters[0];
        let dense = DenseParameter::new(self.model, kernel);
        let (shape, positions) = (dense.shape, dense.positions);
        positions.inspect(|_| self.add_state(path, "mask", StateEntry::Mask(kernel)));
        self.add_state(path, "weight", StateEntry::Values(kernel));
        bias.inspect(|&&id| self.add_state(path, "bias", StateEntry::Values(id)));
        let Operator::Conv(Some(window)) = conv.operator else {
            let bias = bias.map_or(", bias=False", |_| "");
            return format!("Dense({}, {}{bias})", shape[1], shape[0]);
        };
        let [[top, bottom], [left, right]] = compute_padding(self.graph, kernel, window);
        let shape = (shape[0], shape[1], shape[2], shape[3]);
        let (stride, padding) = (window.stride, (left, right, top, bottom));
        let masked = positions.map_or("", |_| ", masked=True");
        let bias = bias.map_or("", |_| ", bias=True");
        format!("Conv({shape:?}, stride={stride}, padding={padding:?}{masked}{bias})")
    }

    fn add_state(&mut self, path: &str, name: &str, entry: StateEntry) {
        self.modules.state.push((format!("{path}.{name}"), entry));
    }
}

/// A Python string literal of printable ASCII.
pub fn quote_string(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub fn format_boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

/// The text between brackets, with one item per line, indented `depth` times.
pub fn format_items(depth: usize, items: impl IntoIterator<Item = String>) -> String {
    let indent = "    ".repeat(depth - 1);
    let format_line = |item| format!("\n{indent}    {item},");
    let lines = String::from_iter(items.into_iter().map(format_line));
    if lines.is_empty() {
        lines
    } else {
        format!("{lines}\n{indent}")
    }
}
