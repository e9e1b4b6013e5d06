//! The geometry of a convolution or a pool.

use std::ops::Range;

use crate::network::Window;

/// A window along one axis: tap `t` of output `o` is input `o × stride + first + t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub first: isize,
}

impl ConvAxis {
    /// The `taps` of `window` on a side of `inputs` pixels. With no window, they cover it once.
    pub fn new(inputs: usize, window: Option<Window>, taps: &Range<usize>) -> Self {
        let window = window.unwrap_or(Window {
            kernel: inputs,
            stride: 1,
            padding: 0,
        });
        let outputs = window.compute_output_size(inputs);
        Self {
            inputs,
            outputs: outputs.expect("the graph is validated"),
            taps: taps.len(),
            stride: window.stride,
            first: taps.start as isize - window.padding as isize,
        }
    }

    /// The input index of tap 0 of `output`. It may be in the padding.
    #[inline]
    pub fn get_origin(self, output: usize) -> isize {
        (output * self.stride) as isize + self.first
    }

    /// The taps of `output` that do not read padding.
    #[inline]
    pub fn get_valid_taps(self, output: usize) -> Range<usize> {
        let origin = self.get_origin(output);
        clip_range(-origin..self.inputs as isize - origin, self.taps)
    }

    /// The inputs that `outputs` read.
    #[inline]
    pub fn get_input_range(self, outputs: &Range<usize>) -> Range<usize> {
        let end = self.get_origin(outputs.end - 1) + self.taps as isize;
        clip_range(self.get_origin(outputs.start)..end, self.inputs)
    }

    /// The outputs for which any of `taps` reads any of `inputs`.
    #[inline]
    pub fn get_output_range(self, inputs: &Range<usize>, taps: &Range<usize>) -> Range<usize> {
        let stride = self.stride as isize;
        let ceiling = |input: isize| (input - self.first + stride - 1).div_euclid(stride);
        let start = ceiling(inputs.start as isize - taps.end as isize + 1);
        let end = ceiling(inputs.end as isize - taps.start as isize);
        clip_range(start..end, self.outputs)
    }

    /// The maximum number of inputs that `outputs` adjacent outputs read.
    pub fn count_spanned_inputs(self, outputs: usize) -> usize {
        self.inputs.min((outputs - 1) * self.stride + self.taps)
    }

    /// The number of pairs of an output and a tap that do not read padding.
    pub fn count_valid_taps(self) -> usize {
        (0..self.outputs)
            .map(|output| self.get_valid_taps(output).len())
            .sum()
    }
}

#[inline]
fn clip_range(range: Range<isize>, end: usize) -> Range<usize> {
    let start = range.start.clamp(0, end as isize);
    start as usize..range.end.clamp(start, end as isize) as usize
}
