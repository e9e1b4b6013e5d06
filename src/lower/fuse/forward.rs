//! Fuses the forward nodes: sums of convolutions become one operation, and channel selection,
//! concatenation, batch norm and ReLU become views that their readers apply.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::ir::{ElementType, Graph, Node, Operator, ParameterId, ValueId};
use crate::lower::plan::*;
use crate::network::{Pooling, Window};

/// A fused forward operation, from which the backward one is derived.
pub(super) enum FusedOp {
    Conv(Arc<Convolution>),
    Map(Arc<Map>),
}

/// A value as views of one height and width, with their channels side by side.
type Views = Vec<View>;

/// Adds the buffers and norms to `plan`. Returns the operations in order, and the buffers that
/// hold a value with a gradient.
pub(super) fn fuse_forward(
    graph: &Graph,
    plan: &mut PlanDraft,
) -> (Vec<FusedOp>, HashSet<BufferId>) {
    let is_forward = |(_, node): &(_, &Node)| node.operator != Operator::Loss;
    let nodes = Vec::from_iter(graph.iter_nodes().take_while(is_forward));
    let mut fuser = Fuser {
        graph,
        plan,
        ops: Vec::new(),
        differentiable: HashSet::new(),
        views: Vec::new(),
        siblings: HashMap::new(),
    };
    let mut use_counts = vec![0; nodes.len()];
    let mut must_store = vec![false; nodes.len()];
    for id in &graph.outputs {
        must_store[id.to_index()] = true;
    }
    for &(id, node) in nodes.iter().rev() {
        let is_select = matches!(node.operator, Operator::Select(_));
        let needs_plain = fuser.needs_plain_input(node) || is_select && must_store[id.to_index()];
        for input in &node.inputs {
            // A norm's view has the norm's channels, and room for the sums of one reader.
            use_counts[input.to_index()] += 1 + usize::from(is_select);
            must_store[input.to_index()] |= needs_plain;
        }
    }
    for (id, node) in nodes {
        let mut views = fuser.fuse_node(id, node);
        let shares_norm =
            use_counts[id.to_index()] > 1 && views.iter().any(|view| view.norm.is_some());
        // All readers then use the copy, so that together they write each channel of its gradient.
        if shares_norm || must_store[id.to_index()] && !views.iter().all(View::is_plain) {
            views = fuser.copy_value(id, views);
        }
        fuser.views.push(views);
    }
    fuser.plan.logits = fuser.views[graph.logits.to_index()][0].buffer;
    let mut used = HashSet::from([fuser.plan.logits]);
    for &id in &graph.outputs {
        let views = fuser.views[id.to_index()].clone();
        let mut buffer = views[0].buffer;
        let is_own = views == fuser.view_buffer(buffer) && used.insert(buffer);
        if !is_own {
            buffer = fuser.copy_value(id, views)[0].buffer;
        }
        fuser.plan.outputs.push(buffer);
    }
    (fuser.ops, fuser.differentiable)
}

struct Fuser<'a> {
    graph: &'a Graph,
    plan: &'a mut PlanDraft,
    ops: Vec<FusedOp>,
    differentiable: HashSet<BufferId>,
    /// By value. A convolution's are empty, because its sum computes it.
    views: Vec<Views>,
    /// The index of the dense convolution with these inputs, divisor and update mode.
    siblings: HashMap<(Vec<ConvInput>, usize, UpdateMode), usize>,
}

impl Fuser<'_> {
    fn needs_plain_input(&self, node: &Node) -> bool {
        match node.operator {
            Operator::BatchNorm | Operator::Elementwise(_) => true,
            Operator::Conv(Some(_)) => self.is_sparse_faster(node.parameters[0]),
            // Back ends treat each unit of a dense layer's input as a channel, which has no norm.
            Operator::Conv(None) => self.graph[node.inputs[0]].shape.count_pixels() > 1,
            _ => false,
        }
    }

    fn fuse_node(&mut self, id: ValueId, node: &Node) -> Views {
        let get_views = |id: &ValueId| self.views[id.to_index()].clone();
        let views = Vec::from_iter(node.inputs.iter().flat_map(get_views));
        match node.operator {
            Operator::Input => {
                self.plan.input = self.add_buffer(id, "");
                self.view_buffer(self.plan.input)
            }
            Operator::Select(ref channels) => select_channels(views, channels),
            Operator::Concat => views,
            Operator::Conv(_) => Vec::new(),
            Operator::Sum { divisor } => self.fuse_sum(id, node, divisor),
            Operator::BatchNorm => self.fuse_batch_norm(node, views),
            Operator::Relu => {
                Vec::from_iter(views.into_iter().map(|view| View { relu: true, ..view }))
            }
            Operator::Elementwise(operator) => {
                self.add_map(id, "", views, MapKind::Elementwise(operator))
            }
            Operator::Pool(pooling, window) => self.fuse_pool(id, views, pooling, window),
            Operator::Dropout {
                probability,
                ref stream,
            } => {
                let (probability, stage) = (f64::from_bits(probability) as f32, stream.to_string());
                self.add_map(id, "", views, MapKind::Dropout { probability, stage })
            }
            Operator::Gate(index) => {
                self.plan.gate_count = self.plan.gate_count.max(index + 1);
                self.add_map(id, " gated", views, MapKind::Gate(index))
            }
            _ => unreachable!("{} comes after the loss", node.operator),
        }
    }

    /// Groups the terms into as few convolutions as their formats and update modes allow.
    fn fuse_sum(&mut self, id: ValueId, node: &Node, divisor: usize) -> Views {
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        let mut read_counts = HashMap::new();
        for term in node.inputs.iter().map(|&id| &self.graph[id]) {
            let (source, parameter) = (term.inputs[0], term.parameters[0]);
            let (Operator::Conv(window), Some(spec)) =
                (&term.operator, self.graph[parameter].as_kernel())
            else {
                unreachable!("the graph is validated")
            };
            let (shape, is_sparse) = (self.graph[source].shape, self.is_sparse_faster(parameter));
            let views = self.views[source.to_index()].clone();
            let axes = [(shape.height, 0), (shape.width, 1)]
                .map(|(side, axis)| ConvAxis::new(side, *window, &spec.taps[axis]));
            let update = self.plan[parameter].update;
            for (first, view) in enumerate_offsets(views) {
                // One convolution reads a buffer only once.
                let read_count = read_counts.entry(view.buffer).or_insert(0);
                let (inputs, kernels) = groups.entry((is_sparse, update, *read_count)).or_default();
                *read_count += 1;
                inputs.push(ConvInput { view, axes });
                kernels.push(Kernel {
                    parameter,
                    first,
                    channels: shape.channels,
                });
            }
        }
        let buffer = self.add_buffer(id, "");
        for (index, ((is_sparse, update, _), (inputs, kernels))) in groups.into_iter().enumerate() {
            let accumulates = index > 0;
            let bias = node.parameters.first().copied().filter(|_| !accumulates);
            let outputs = vec![ConvOutput {
                buffer,
                kernels,
                bias,
            }];
            // Siblings share one operation, so that narrow streams fill a tile.
            if !is_sparse && !accumulates {
                let key = (inputs.clone(), divisor, update);
                let sibling = *self.siblings.entry(key).or_insert(self.ops.len());
                if let Some(FusedOp::Conv(sibling)) = self.ops.get_mut(sibling) {
                    Arc::make_mut(sibling).outputs.extend(outputs);
                    continue;
                }
            }
            let scale = (divisor as f32).recip();
            self.ops.push(FusedOp::Conv(Arc::new(Convolution {
                inputs,
                outputs,
                scale,
                is_sparse,
                accumulates,
            })));
        }
        self.view_buffer(buffer)
    }

    /// The cost model. Both formats skip the same padding, so the map's size does not matter.
    fn is_sparse_faster(&self, kernel: ParameterId) -> bool {
        let (size, value_count) = (self.plan[kernel].size, self.plan[kernel].value_count);
        let (target, outputs) = (self.plan.options.target, self.graph[kernel].shape[0]);
        let cost =
            value_count as f64 * target.sparse_cost + outputs as f64 * target.sparse_start_cost;
        value_count < size && cost < size as f64
    }

    fn fuse_batch_norm(&mut self, node: &Node, mut views: Views) -> Views {
        // The writer of a buffer may start its statistics, and the caller writes a float input.
        let reads_input = views.iter().any(|view| view.buffer == self.plan.input);
        if reads_input && self.plan.input_type == ElementType::Float {
            views = self.copy_value(node.inputs[0], views);
        }
        let [scale, shift, running_mean, running_variance] =
            std::array::from_fn(|index| node.parameters[index]);
        Vec::from_iter(enumerate_offsets(views).map(|(first, view)| {
            let norm = Some(NormId(self.plan.norms.len() as u32));
            let (buffer, channels) = (view.buffer, view.channels.clone());
            self.plan.norms.push(Norm {
                buffer,
                channels,
                first,
                scale,
                shift,
                running_mean,
                running_variance,
            });
            View { norm, ..view }
        }))
    }

    fn fuse_pool(
        &mut self,
        id: ValueId,
        mut views: Views,
        pooling: Pooling,
        window: Option<Window>,
    ) -> Views {
        let (node, is_max) = (&self.graph[id], pooling == Pooling::Max);
        let input = self.graph[node.inputs[0]].shape;
        let axes = [input.height, input.width].map(|side| {
            let taps = 0..window.map_or(side, |window| window.kernel);
            ConvAxis::new(side, window, &taps)
        });
        // ReLU commutes with a maximum. If it comes second, the unpooled map need not be saved.
        let defers_relu = is_max && views.iter().all(|view| view.relu && view.norm.is_none());
        views.iter_mut().for_each(|view| view.relu &= !defers_relu);
        let needs_argmax = is_max && self.plan.options.mode != ExecutionMode::Inference;
        let name = format!("{} argmax", node.name);
        let argmax_indices = needs_argmax.then(|| self.plan.add_buffer(name, node.shape));
        let kind = MapKind::Pool {
            pooling,
            axes,
            argmax_indices,
        };
        let mut pooled = self.add_map(id, "", views, kind);
        pooled[0].relu = defers_relu;
        pooled
    }

    fn copy_value(&mut self, id: ValueId, views: Views) -> Views {
        self.add_map(id, " copy", views, MapKind::Copy)
    }

    fn add_map(&mut self, id: ValueId, suffix: &str, inputs: Views, kind: MapKind) -> Views {
        let output = self.add_buffer(id, suffix);
        self.ops.push(FusedOp::Map(Arc::new(Map {
            inputs,
            output,
            kind,
        })));
        self.view_buffer(output)
    }

    fn add_buffer(&mut self, id: ValueId, suffix: &str) -> BufferId {
        let name = format!("{}{suffix}", self.graph[id].name);
        let buffer = self.plan.add_buffer(name, self.graph[id].shape);
        self.differentiable
            .extend(self.graph.gradients.get(&id).map(|_| buffer));
        buffer
    }

    fn view_buffer(&self, buffer: BufferId) -> Views {
        let channels = (0..self.plan[buffer].shape.channels as u32).collect();
        vec![View {
            buffer,
            channels,
            norm: None,
            relu: false,
        }]
    }
}

/// Each view, after the index of its first channel among those of all `views`.
fn enumerate_offsets(views: Views) -> impl Iterator<Item = (usize, View)> {
    views.into_iter().scan(0, |next, view| {
        Some((std::mem::replace(next, *next + view.channels.len()), view))
    })
}

fn select_channels(views: Views, selected: &[u32]) -> Views {
    let views = enumerate_offsets(views).filter_map(|(first, view)| {
        let find_channel = |&index: &u32| view.channels.get((index as usize).checked_sub(first)?);
        let channels: Arc<[u32]> = selected.iter().filter_map(find_channel).copied().collect();
        (!channels.is_empty()).then_some(View { channels, ..view })
    });
    views.collect()
}
