//! The language's operators, built from candle's primitives.
//!
//! candle's pools have no padding and reject overlapping windows in the backward pass, its ReLU has
//! a gradient of 1 at 0, and its strided convolution is wrong on non-square maps. Convolutions and
//! pools here therefore unfold each window's pixels (im2col), and reduce them.
//!
//! Feature maps are `[channels, height, width, images]`.

use std::array::repeat;
use std::ops::Range;

use candle_core::{Result, Tensor, Var};
use itertools::iproduct;

use crate::elementwise::{Expression, Function, Term};
use crate::network::{Pooling, Window};
use crate::random::Key;

const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

/// Returns the input of each tap, `[channels, taps, output rows, output columns, images]`.
fn unfold_windows(
    maps: &Tensor,
    window: Window,
    taps: &[Range<usize>; 2],
    padding_value: f64,
) -> Result<Tensor> {
    let (channels, height, width, images) = maps.dims4()?;
    let (rows, columns) = compute_output_size(maps, window)?;
    let find_input = |output: usize, tap: usize, length: usize| {
        let index = (output * window.stride + tap).checked_sub(window.padding);
        index.filter(|&index| index < length)
    };
    let mut pixels = Vec::new();
    let (tap_rows, tap_columns) = (taps[0].clone(), taps[1].clone());
    for (tap_y, tap_x, row, column) in iproduct!(tap_rows, tap_columns, 0..rows, 0..columns) {
        let (y, x) = (
            find_input(row, tap_y, height),
            find_input(column, tap_x, width),
        );
        pixels.push(y.zip(x).map_or(height * width, |(y, x)| y * width + x) as u32);
    }
    let padding = Tensor::full(padding_value, (channels, 1, images), maps.device())?;
    let flat = maps.reshape((channels, height * width, images))?;
    Tensor::cat(&[flat, padding.to_dtype(maps.dtype())?], 1)?
        .contiguous()?
        .index_select(&Tensor::new(pixels, maps.device())?, 1)?
        .reshape((channels, (), rows, columns, images))
}

fn compute_output_size(maps: &Tensor, window: Window) -> Result<(usize, usize)> {
    let [rows, columns] = [maps.dim(1)?, maps.dim(2)?].map(|side| window.compute_output_size(side));
    match rows.zip(columns) {
        Some(size) => Ok(size),
        None => candle_core::bail!("{window:?} does not fit {:?}", maps.shape()),
    }
}

/// `kernel` is `[outputs, channels × taps]`, and holds only the rows and columns in `taps`.
pub fn apply_convolution(
    maps: &Tensor,
    kernel: &Tensor,
    window: Window,
    taps: &[Range<usize>; 2],
) -> Result<Tensor> {
    let (outputs, inputs) = kernel.dims2()?;
    let (rows, columns) = compute_output_size(maps, window)?;
    let shape = (outputs, rows, columns, maps.dim(3)?);
    if inputs == 0 {
        return Tensor::zeros(shape, maps.dtype(), maps.device());
    }
    let unfolded = unfold_windows(maps, window, taps, 0.0)?.reshape((inputs, ()))?;
    kernel.matmul(&unfolded)?.reshape(shape)
}

/// `kernel` is `[units, channels × height × width]`.
pub fn apply_dense(maps: &Tensor, kernel: &Tensor) -> Result<Tensor> {
    let images = maps.dim(3)?;
    let products = kernel.matmul(&maps.reshape(((), images))?)?;
    products.reshape(((), 1, 1, images))
}

pub fn apply_pool(maps: &Tensor, pooling: Pooling, window: Option<Window>) -> Result<Tensor> {
    let padding_value = match pooling {
        Pooling::Max => f64::NEG_INFINITY,
        Pooling::Average => 0.0,
    };
    let unfolded = match window {
        Some(window) => unfold_windows(maps, window, &repeat(0..window.kernel), padding_value)?,
        None => maps.reshape((maps.dim(0)?, (), 1, 1, maps.dim(3)?))?,
    };
    match pooling {
        // Gathering sends the whole gradient to the first maximum.
        Pooling::Max => unfolded.gather(&unfolded.argmax_keepdim(1)?, 1)?.squeeze(1),
        Pooling::Average => unfolded.mean(1),
    }
}

pub fn apply_relu(maps: &Tensor) -> Result<Tensor> {
    maps.gt(0.0)?.where_cond(maps, &maps.zeros_like()?)
}

/// candle's autograd differentiates the result, independently of the table's derivative.
pub fn apply_expression(maps: &Tensor, expression: Expression) -> Result<Tensor> {
    expression.fold_nodes::<Result<Tensor>>(&mut |term| match term {
        Term::Variable => Ok(maps.clone()),
        Term::Constant(value) => maps.zeros_like()? + value,
        Term::Call(Function::Abs, a) => a?.abs(),
        Term::Call(Function::Exp, a) => a?.exp(),
        Term::Call(Function::Log, a) => a?.log(),
        Term::Call(Function::Tanh, a) => a?.tanh(),
        Term::Binary('+', a, b) => a? + b?,
        Term::Binary('-', a, b) => a? - b?,
        Term::Binary('*', a, b) => a? * b?,
        Term::Binary(_, a, b) => a? / b?,
        Term::IfPositive(a, b, c) => a?.gt(0.0)?.where_cond(&b?, &c?),
    })
}

pub fn apply_dropout(maps: &Tensor, probability: f64, stream: Key) -> Result<Tensor> {
    let images = maps.dim(3)?;
    let mask = (0..maps.elem_count()).map(|index| {
        let key = stream.fold_index((index / images) as u64);
        u8::from(key.is_unit_kept((index % images) as u32, probability as f32))
    });
    let mask = Tensor::from_iter(mask, maps.device())?.reshape(maps.shape())?;
    (maps * mask.to_dtype(maps.dtype())?)? / (1.0 - probability)
}

/// Reshapes one value per channel to broadcast over feature maps.
pub fn reshape_per_channel(values: &Tensor) -> Result<Tensor> {
    values.reshape(((), 1, 1, 1))
}

/// In training it normalises by the batch's statistics, and updates the running ones.
pub fn apply_batch_norm(
    maps: &Tensor,
    [scale, shift]: [&Var; 2],
    running: [&Var; 2],
    is_training: bool,
) -> Result<Tensor> {
    let [mut mean, mut variance] = running.map(|average| average.detach());
    if is_training {
        let values = maps.flatten_from(1)?;
        let count = values.dim(1)? as f64;
        mean = values.mean(1)?;
        variance = values.broadcast_sub(&mean.unsqueeze(1)?)?.sqr()?.mean(1)?;
        let unbiased = (&variance * (count / (count - 1.0).max(1.0)))?;
        for (average, value) in running.into_iter().zip([&mean, &unbiased]) {
            let retained = (average.detach() * (1.0 - MOMENTUM))?;
            average.set(&(retained + (value.detach() * MOMENTUM)?)?)?;
        }
    }
    maps.broadcast_sub(&reshape_per_channel(&mean)?)?
        .broadcast_div(&reshape_per_channel(&(variance + EPSILON)?.sqrt()?)?)?
        .broadcast_mul(&reshape_per_channel(scale)?)?
        .broadcast_add(&reshape_per_channel(shift)?)
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    /// The output for one image of one channel, and the gradient of its sum.
    fn compute_output_and_gradient(
        rows: usize,
        values: &[f64],
        apply_operator: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> [Vec<f64>; 2] {
        let input =
            Var::from_slice(values, (1, rows, values.len() / rows, 1), &Device::Cpu).unwrap();
        let output = apply_operator(&input).unwrap();
        let gradients = output.sum_all().unwrap().backward().unwrap();
        [&output, gradients.get(&input).unwrap()]
            .map(|t| t.flatten_all().unwrap().to_vec1().unwrap())
    }

    fn create_window(kernel: usize, stride: usize, padding: usize) -> Window {
        Window {
            kernel,
            stride,
            padding,
        }
    }

    #[test]
    fn ignores_padding_and_selects_first_maximum_in_max_pool() {
        let [output, gradient] =
            compute_output_and_gradient(1, &[-2.0, -2.0, -3.0, -1.0], |maps| {
                apply_pool(maps, Pooling::Max, Some(create_window(3, 1, 1)))
            });
        assert_eq!(output, [-2.0, -2.0, -1.0, -1.0]);
        assert_eq!(gradient, [2.0, 0.0, 0.0, 2.0]);
    }

    #[test]
    fn counts_padding_in_average_pool() {
        let [output, gradient] = compute_output_and_gradient(1, &[4.0, 8.0], |maps| {
            apply_pool(maps, Pooling::Average, Some(create_window(2, 1, 1)))
        });
        assert_eq!(output, [1.0, 3.0, 2.0, 1.0, 3.0, 2.0]);
        assert_eq!(gradient, [1.0, 1.0]);
    }

    #[test]
    fn returns_zero_relu_gradient_at_zero() {
        let [_, gradient] = compute_output_and_gradient(1, &[-1.0, 0.0, 2.0], apply_relu);
        assert_eq!(gradient, [0.0, 0.0, 1.0]);
    }

    #[test]
    fn skips_unread_edge_in_strided_convolution() {
        let kernel = Tensor::new(&[[1.0, 10.0, 100.0, 1000.0]], &Device::Cpu).unwrap();
        let [output, gradient] =
            compute_output_and_gradient(2, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], |maps| {
                apply_convolution(maps, &kernel, create_window(2, 2, 0), &[0..2, 0..2])
            });
        assert_eq!(output, [5421.0]);
        assert_eq!(gradient, [1.0, 10.0, 0.0, 100.0, 1000.0, 0.0]);
    }
}
