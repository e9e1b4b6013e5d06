//! A model's graph and parameters in the dense form that other frameworks need.

use crate::ir::{Graph, ParameterId};
use crate::lower::simplify_graph;
use crate::network::Window;
use crate::train::Model;

/// The forward graph after the passes that decide the stored shapes.
pub fn build_export_graph(model: &Model) -> Graph {
    let subsets = model.layout.get_subsets();
    simplify_graph(crate::ir::build_graph(&model.network, subsets))
}

/// A parameter, with zeros where it is masked.
pub struct DenseParameter<'a> {
    pub shape: Vec<usize>,
    /// The flat indices of its trainable values, unless all are.
    pub positions: Option<&'a [u32]>,
    stored: &'a [f32],
}

impl<'a> DenseParameter<'a> {
    pub fn new(model: &'a Model, id: ParameterId) -> Self {
        let spec = &model.layout.get_parameters()[id.to_index()];
        // Frameworks have no empty kernels, so one that only reads padding keeps a masked tap.
        let no_positions = (spec.get_size() == 0).then_some(&[][..]);
        Self {
            shape: spec.shape.iter().map(|&size| size.max(1)).collect(),
            positions: no_positions.or(model.masks.get_positions(id)),
            stored: &model.weights[id.to_index()],
        }
    }

    /// Applies `convert` to each stored value, and fills the other positions with zeros.
    pub fn scatter_values<T: Clone + Default>(&self, convert: impl Fn(f32) -> T) -> Vec<T> {
        let values = self.stored.iter().copied().map(convert);
        let Some(positions) = self.positions else {
            return values.collect();
        };
        let mut dense = vec![T::default(); self.shape.iter().product()];
        for (&position, value) in positions.iter().zip(values) {
            dense[position as usize] = value;
        }
        dense
    }
}

/// The padding that keeps a kernel's stored taps aligned: `[[top, bottom], [left, right]]`.
pub fn compute_padding(graph: &Graph, kernel: ParameterId, window: Window) -> [[usize; 2]; 2] {
    let spec = graph[kernel]
        .as_kernel()
        .expect("a convolution has a kernel");
    spec.taps.clone().map(|taps| {
        let taps = if taps.is_empty() { 0..1 } else { taps };
        let padding = window.padding;
        [padding - taps.start, padding + taps.end - window.kernel]
    })
}
