//! The invariants of a graph, checked after each pass.

use smallvec::SmallVec;

use super::graph::{Graph, Node, Operator, ValueId};
use super::parameter::{KernelSpec, ParameterId};
use crate::network::{ReadoutStage, Stage};

/// A graph or a plan that breaks an invariant.
#[derive(Debug, thiserror::Error)]
#[error("cannot compile {subject}: {problem}")]
pub struct ValidationError {
    pub subject: String,
    pub problem: String,
}

pub fn validate_graph(graph: &Graph) -> Result<(), ValidationError> {
    let mut use_counts = vec![0; graph.parameters.len()];
    for (id, node) in graph.iter_nodes() {
        let is_missing = |id: &ParameterId| id.to_index() >= graph.parameters.len();
        let problem = if node.inputs.iter().any(|&input| input >= id) {
            "it reads a value that is not computed before it"
        } else if node.parameters.iter().any(is_missing) {
            "it reads a parameter that does not exist"
        } else if !has_valid_operands(graph, id, node) {
            "the number, kinds or shapes of its operands do not match its operator"
        } else if node.operator == Operator::BatchNorm
            && node.parameters.iter().any(|id| {
                use_counts[id.to_index()] += 1;
                use_counts[id.to_index()] > 1
            })
        {
            "it shares a parameter with another batch norm"
        } else {
            continue;
        };
        let subject = format!("{id} ({})", node.name);
        return Err(ValidationError {
            subject,
            problem: problem.into(),
        });
    }
    Ok(())
}

fn has_valid_operands(graph: &Graph, id: ValueId, node: &Node) -> bool {
    use Operator::*;
    let inputs = SmallVec::<_, 2>::from_iter(node.inputs.iter().map(|&id| &graph[id]));
    let is_conv = |input: &&Node| matches!(input.operator, Conv(_));
    let (shape, channels) = (node.shape, node.shape.channels);
    let is_vector = |&id: &ParameterId| graph[id].shape == [channels];
    let has_vectors = node.parameters.iter().all(is_vector);
    let has_own_shape = |input: &&Node| input.shape == shape;
    let has_own_sides = |input: &&Node| input.shape.with_channels(channels) == shape;
    match (&node.operator, &inputs[..], &node.parameters[..]) {
        (Input, [], []) => id == ValueId::INPUT,
        (Sum { .. }, [_, ..], [] | [_]) => {
            has_vectors && inputs.iter().all(is_conv) && inputs.iter().all(has_own_shape)
        }
        (InputGradient(index), [origin, gradient], []) => {
            origin.shape == gradient.shape
                && (origin.inputs.get(*index)).is_some_and(|&input| graph[input].shape == shape)
        }
        (ParameterGradient, [origin, gradient], [parameter]) => {
            origin.shape == gradient.shape && origin.parameters.contains(parameter)
        }
        _ if inputs.iter().any(is_conv) => false,
        (Conv(window), [input], &[weight]) => {
            let (stage, input_count) = match *window {
                Some(window) => (
                    ReadoutStage::Conv { channels, window },
                    input.shape.channels,
                ),
                None => (ReadoutStage::Dense { units: channels }, input.shape.units()),
            };
            let fits_window = |kernel: &KernelSpec| {
                window.is_none_or(|window| {
                    kernel.declared_size == channels * input_count * window.kernel.pow(2)
                })
            };
            stage.infer_shape(input.shape) == Some(shape)
                && graph[weight].shape.starts_with(&[channels, input_count])
                && graph[weight].as_kernel().is_some_and(fits_window)
        }
        (Select(selected), [input], []) => {
            selected.len() == channels
                && has_own_sides(input)
                && is_ascending_below(selected, input.shape.channels)
        }
        (Concat, [_, ..], []) => {
            let channel_counts = inputs.iter().map(|input| input.shape.channels);
            inputs.iter().all(has_own_sides) && channel_counts.sum::<usize>() == channels
        }
        (&Pool(pooling, window), [input], []) => {
            Stage::Pool(pooling, window).infer_shape(input.shape) == Some(shape)
        }
        (BatchNorm, [input], [_, _, _, _]) => has_vectors && has_own_shape(input),
        (Relu | Elementwise(_) | Dropout { .. } | Gate(_) | Seed, [input], []) => {
            has_own_shape(input)
        }
        (AddGradients | Update, [_, ..], _) => inputs
            .iter()
            .all(|input| has_own_shape(input) && input.parameters == node.parameters),
        (Loss, [_], []) => true,
        _ => false,
    }
}

/// Whether `indices` strictly ascend, and are all less than `bound`.
pub fn is_ascending_below(indices: &[u32], bound: usize) -> bool {
    indices.is_sorted_by(|a, b| a < b) && indices.last().is_none_or(|&last| (last as usize) < bound)
}
