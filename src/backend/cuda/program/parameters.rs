//! The layout of parameters in device memory. Stores stay in the layout that the kernels read, and
//! are permuted only when they are copied to or from the host.
//!
//! Each dense use of a shared parameter has its own copy of the weights. Moments and accumulated
//! gradients are valid only in a value's first copy.

use std::collections::HashMap;

use crate::ir::ParameterId;
use crate::lower::plan::{BufferId, Convolution, Kernel, Op};
use crate::lower::{Plan, Tensors};

/// The weights from the inputs that share one window to all outputs: `[tap][input][output]`.
pub(super) struct Matrix {
    /// Indices into the convolution's inputs.
    pub inputs: Vec<usize>,
    pub start: usize,
    pub length: usize,
    /// A multiple of 8, so that a row is whole 16-byte vectors in bf16.
    pub padded_output_count: usize,
    pub placements: Vec<Placement>,
}

/// The location of one copy of a parameter, or of some of its input channels.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub parameter: ParameterId,
    pub start: usize,
    /// `None` if the values are contiguous, in the parameter's own order.
    block: Option<MatrixBlock>,
}

#[derive(Clone, Copy)]
struct MatrixBlock {
    kernel: Kernel,
    channel_count: usize,
    tap_count: usize,
    channel_stride: usize,
    tap_stride: usize,
}

impl Placement {
    /// Calls `visit` with the index and the offset of each value.
    pub fn visit_offsets(self, plan: &Plan, mut visit: impl FnMut(usize, usize)) {
        let parameter = &plan[self.parameter];
        let Some(block) = self.block else {
            return (0..parameter.value_count).for_each(|index| visit(index, self.start + index));
        };
        let (taps, fan_in) = (block.tap_count, block.tap_count * block.kernel.channels);
        let locate_weight = |output: usize, channel: usize, tap: usize| {
            self.start + tap * block.tap_stride + channel * block.channel_stride + output
        };
        if let Some(positions) = &parameter.positions {
            for (index, position) in positions.iter().map(|&p| p as usize).enumerate() {
                let (output, channel) = (position / fan_in, position % fan_in / taps);
                let channel = channel.wrapping_sub(block.kernel.first);
                if channel < block.channel_count {
                    visit(index, locate_weight(output, channel, position % taps));
                }
            }
            return;
        }
        // This is a transpose, so it processes a cache line of outputs at a time.
        let output_count = parameter.value_count / fan_in.max(1);
        for first in (0..output_count).step_by(16) {
            for channel in 0..block.channel_count {
                for tap in 0..taps {
                    let index = (block.kernel.first + channel) * taps + tap;
                    for output in first..output_count.min(first + 16) {
                        visit(output * fan_in + index, locate_weight(output, channel, tap));
                    }
                }
            }
        }
    }
}

#[derive(Default)]
pub struct ParameterLayout {
    pub length: usize,
    /// By parameter. A contiguous placement is last.
    pub(super) placements: Vec<Vec<Placement>>,
    /// By the address of a dense convolution, which its forward and backward operations share.
    matrices: HashMap<usize, Vec<Matrix>>,
}

impl ParameterLayout {
    pub(super) fn new(plan: &Plan) -> Self {
        let (mut layout, parameters) = (Self::default(), &plan.parameters);
        layout.placements.resize(parameters.len(), Vec::new());
        let mut has_sparse_use = vec![false; parameters.len()];
        for op in plan.iter_ops() {
            match op {
                Op::ConvForward(conv) if conv.is_sparse => (conv.iter_kernels())
                    .for_each(|kernel| has_sparse_use[kernel.parameter.to_index()] = true),
                Op::ConvForward(conv) => layout.add_matrices(plan, conv),
                _ => {}
            }
        }
        for (index, placements) in layout.placements.iter_mut().enumerate() {
            if placements.is_empty() || has_sparse_use[index] {
                placements.push(Placement {
                    parameter: ParameterId(index as u32),
                    start: layout.length,
                    block: None,
                });
                // The update kernel loads four values at a time.
                layout.length += parameters[index].value_count.next_multiple_of(4);
            }
        }
        layout
    }

    fn add_matrices(&mut self, plan: &Plan, conv: &Convolution) {
        let count_inputs = |input: usize| conv.inputs[input].view.channels.len();
        let count_outputs = |buffer: BufferId| plan[buffer].shape.channels;
        let output_count: usize = conv.iter_output_buffers().map(count_outputs).sum();
        let padded_output_count = output_count.next_multiple_of(8);
        let (mut windows, mut groups) = (HashMap::new(), Vec::new());
        for (index, input) in conv.inputs.iter().enumerate() {
            let group = *windows.entry(input.axes).or_insert(groups.len());
            groups.resize(windows.len(), Vec::new());
            groups[group].push(index);
        }
        for inputs in groups {
            let [y_axis, x_axis] = conv.inputs[inputs[0]].axes;
            let tap_count = y_axis.taps * x_axis.taps;
            let input_count: usize = inputs.iter().copied().map(count_inputs).sum();
            let (mut placements, mut output_start) = (Vec::new(), self.length);
            for output in &conv.outputs {
                let mut start = output_start;
                for &input in &inputs {
                    let block = MatrixBlock {
                        kernel: output.kernels[input],
                        channel_count: count_inputs(input),
                        tap_count,
                        channel_stride: padded_output_count,
                        tap_stride: input_count * padded_output_count,
                    };
                    let placement = Placement {
                        parameter: block.kernel.parameter,
                        start,
                        block: Some(block),
                    };
                    placements.push(placement);
                    self.placements[placement.parameter.to_index()].push(placement);
                    start += block.channel_count * padded_output_count;
                }
                output_start += count_outputs(output.buffer);
            }
            let matrix = Matrix {
                inputs,
                start: self.length,
                length: tap_count * input_count * padded_output_count,
                padded_output_count,
                placements,
            };
            self.length += matrix.length;
            let address = std::ptr::from_ref(conv).addr();
            self.matrices.entry(address).or_default().push(matrix);
        }
    }

    pub(super) fn get_matrices(&self, conv: &Convolution) -> &[Matrix] {
        &self.matrices[&std::ptr::from_ref(conv).addr()]
    }

    /// `id` must have a use other than as a dense kernel.
    pub(super) fn get_contiguous_placement(&self, id: ParameterId) -> Placement {
        let last = self.placements[id.to_index()].last().copied();
        (last.filter(|placement| placement.block.is_none())).expect("it has a contiguous copy")
    }

    /// Whether a dense convolution multiplies by parameter `index`.
    pub fn is_dense_kernel(&self, index: usize) -> bool {
        self.placements[index][0].block.is_some()
    }

    pub fn pack_tensors(&self, plan: &Plan, tensors: &Tensors) -> Vec<f32> {
        let mut packed = vec![0.0; self.length];
        for placement in self.placements.iter().flatten() {
            let values = &tensors[placement.parameter.to_index()];
            placement.visit_offsets(plan, |index, offset| packed[offset] = values[index]);
        }
        packed
    }

    /// Returns the index and the offset of each value, in each of its copies.
    pub fn list_offsets(&self, plan: &Plan, id: ParameterId) -> Vec<(usize, usize)> {
        let mut offsets = Vec::new();
        for placement in &self.placements[id.to_index()] {
            placement.visit_offsets(plan, |index, offset| offsets.push((index, offset)));
        }
        offsets
    }

    pub fn get_first_offset(&self, id: ParameterId) -> usize {
        self.placements[id.to_index()][0].start
    }

    /// `packed` is a store from offset `start`, which is at most the first offset of `id`.
    pub fn unpack_tensor(
        &self,
        plan: &Plan,
        id: ParameterId,
        packed: &[f32],
        start: usize,
    ) -> Vec<f32> {
        let mut values = vec![0.0; plan[id].value_count];
        for placement in self.placements[id.to_index()].iter().rev() {
            placement.visit_offsets(plan, |index, offset| values[index] = packed[offset - start]);
        }
        values
    }
}
