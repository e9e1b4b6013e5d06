//! Groups a convolution's inputs into the segments that its kernels process.

use super::builder::Builder;
use super::channels::ChannelTable;
use super::node::Cost;
use super::parameters::Matrix;
use crate::backend::cuda::records::{Conv, NONE, Segment};
use crate::lower::plan::{BufferId, ConvInput, Convolution, Kernel, OverwriteFlags};

/// The inputs of one weight matrix, or one sparse input.
pub(super) struct InputGroup<'a> {
    pub conv: &'a Convolution,
    /// Indices into the convolution's inputs.
    pub inputs: Vec<usize>,
    pub matrix: Option<&'a Matrix>,
    pub segment: Segment,
    pub input_channels: ChannelTable,
    pub output_channels: ChannelTable,
    /// The cost of any of its three products, without the bytes of the outputs.
    pub cost: Cost,
}

impl InputGroup<'_> {
    pub fn iter_input_buffers(&self) -> impl Iterator<Item = BufferId> {
        (self.inputs.iter()).map(|&input| self.conv.inputs[input].view.buffer)
    }

    pub fn get_first_input(&self) -> &ConvInput {
        &self.conv.inputs[self.inputs[0]]
    }

    pub fn get_first_output(&self) -> BufferId {
        self.conv.outputs[0].buffer
    }

    pub fn get_first_kernel(&self) -> Kernel {
        self.conv.outputs[0].kernels[self.inputs[0]]
    }

    /// Returns the record of a job on this group, without its segment table and its tiling.
    pub fn describe_conv(&self) -> Conv {
        Conv {
            segment_count: 1,
            outputs: self.output_channels.table,
            output_count: self.output_channels.count as i32,
            padded_outputs: self.matrix.map_or(0, |m| m.padded_output_count as i32),
            scale: self.conv.scale,
            accumulates: self.conv.accumulates.into(),
            computes_statistics: self.output_channels.flags,
            view_flags: self.input_channels.flags,
            gradients: NONE,
            mask: NONE,
            ..Conv::default()
        }
    }
}

impl<'a> Builder<'a> {
    pub(super) fn group_inputs(
        &mut self,
        conv: &'a Convolution,
        overwrites: Option<&OverwriteFlags>,
    ) -> Vec<InputGroup<'a>> {
        let outputs = conv.outputs.iter();
        let output_channels =
            self.add_output_channels(outputs.map(|output| (output.buffer, output.bias)));
        let matrices = (!conv.is_sparse).then(|| self.layout.get_matrices(conv));
        let build_group = |index: usize| {
            let matrix = matrices.map(|matrices| &matrices[index]);
            let inputs = matrix.map_or(vec![index], |matrix| matrix.inputs.clone());
            let views = inputs.iter().map(|&i| (i, &conv.inputs[i].view));
            let input_channels = self.add_input_channels(views, overwrites);
            let first = &conv.inputs[inputs[0]];
            let [y_axis, x_axis] = first.axes;
            let segment = Segment {
                y_axis: y_axis.into(),
                x_axis: x_axis.into(),
                inputs: input_channels.table,
                input_count: input_channels.count as i32,
                weights: matrix.map_or(0, |matrix| matrix.start as i32),
                ..Segment::default()
            };
            let taps = y_axis.taps * x_axis.taps;
            let (weight_count, weight_bytes) = if let Some(matrix) = matrix {
                let count = taps * input_channels.count * output_channels.count;
                (count, matrix.length * self.format.count_element_bytes())
            } else {
                let id = conv.outputs[0].kernels[index].parameter;
                let count = self.plan[id].value_count;
                (count, 5 * count * size_of::<f32>())
            };
            let image_count = self.count_image_blocks() * self.format.lanes;
            let valid_taps = y_axis.count_valid_taps() * x_axis.count_valid_taps() * image_count;
            let uses_per_weight = valid_taps as f64 / taps.max(1) as f64;
            let cost = Cost {
                bytes: self.count_bytes(first.view.buffer, input_channels.count) + weight_bytes,
                multiply_adds: (weight_count as f64 * uses_per_weight) as usize,
            };
            InputGroup {
                conv,
                inputs,
                matrix,
                segment,
                input_channels,
                output_channels,
                cost,
            }
        };
        let group_count = matrices.map_or(conv.inputs.len(), <[_]>::len);
        (0..group_count).map(build_group).collect()
    }
}
