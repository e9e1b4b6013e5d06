//! Copies, gates, dropout, elementwise functions and pools of one channel, forward and backward.

use std::ops::Range;

use fearless_simd::Simd;

use super::builder::Builder;
use super::channel::{Activation, Channel, GradientTarget};
use super::context::Context;
use super::memory::FloatPtr;
use super::row::{Isa, Row, vectorized};
use crate::elementwise::Expression;
use crate::lower::plan::{self, ConvAxis, MapKind, OverwriteFlags};
use crate::network::Pooling;
use crate::random::Key;

pub(super) struct Map {
    channels: Vec<MapChannel>,
    kind: MapKind,
    input_pixels: usize,
    /// For each line and each column of a pool's input, the outputs whose window covers it.
    covering_outputs: [Vec<Range<usize>>; 2],
}

struct MapChannel {
    input: Channel,
    /// Arena offsets. In the backward pass, `output` is that of the output's gradient.
    output: usize,
    argmax: Option<usize>,
}

/// What multiplies each row of a copy, in both passes.
#[derive(Clone, Copy)]
enum Factor {
    One,
    Gate(f32),
    Dropout(Key, f32),
}

impl Map {
    /// `flags` is `None` in the forward pass.
    pub fn new(builder: &mut Builder, map: &plan::Map, flags: Option<&OverwriteFlags>) -> Self {
        let gradient = flags.and(builder.plan[map.output].gradient);
        let (mut covering_outputs, mut argmax) = <_>::default();
        if let MapKind::Pool {
            axes,
            argmax_indices,
            ..
        } = map.kind
        {
            covering_outputs = axes.map(|axis| {
                let find_outputs =
                    |input| axis.get_output_range(&(input..input + 1), &(0..axis.taps));
                (0..axis.inputs).map(find_outputs).collect()
            });
            argmax = argmax_indices;
        }
        builder.allocate_scratch([builder.lanes]);
        let inputs = map.inputs.iter().enumerate().flat_map(|(index, view)| {
            builder.resolve_channels(view, flags.and_then(|flags| flags[index].as_deref()))
        });
        let channels = inputs.enumerate().map(|(index, input)| MapChannel {
            input,
            output: builder.get_offset(gradient.unwrap_or(map.output), index),
            argmax: argmax.map(|buffer| builder.get_offset(buffer, index)),
        });
        let input = &builder.plan[map.inputs[0].buffer];
        Self {
            channels: channels.collect(),
            kind: map.kind.clone(),
            input_pixels: input.shape.count_pixels(),
            covering_outputs,
        }
    }

    fn get_factor(&self, context: &Context) -> Factor {
        match (&self.kind, context.arguments.training) {
            (MapKind::Dropout { probability, stage }, Some((seed, step))) => {
                Factor::Dropout(Key::from_dropout_stage(seed, step, stage), *probability)
            }
            (&MapKind::Gate(index), _) => Factor::Gate(context.gates[index]),
            _ => Factor::One,
        }
    }
}

/// Adds `derivative(inputs) × output_gradient` to `gradient`, or with `overwrites` stores it.
fn backpropagate_elementwise(
    derivative: Expression,
    [inputs, output_gradient]: [&[f32]; 2],
    gradient: &mut [f32],
    overwrites: bool,
) {
    let mut slopes = [0.0; 256];
    for start in (0..inputs.len()).step_by(slopes.len()) {
        let range = start..inputs.len().min(start + slopes.len());
        derivative.evaluate_slice(&inputs[range.clone()], &mut slopes[..range.len()]);
        for (index, slope) in range.zip(slopes) {
            let initial = if overwrites { 0.0 } else { gradient[index] };
            gradient[index] = initial + slope * output_gradient[index];
        }
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// Channel `index` of the input must be readable, with its norm. That of the output and of the
    /// argmax indices, and the scratch, must be writable.
    #[inline(never)]
    pub unsafe fn run_map_forward(self, map: &Map, index: usize, context: &Context) {
        let (channel, pixels) = (&map.channels[index], map.input_pixels);
        let input = context.arena + channel.input.values;
        let output = context.arena + channel.output;
        match map.kind {
            MapKind::Pool { pooling, axes, .. } => unsafe {
                self.pool_channel(channel, pooling, axes, context);
            },
            MapKind::Elementwise(operator) => unsafe {
                let (length, value) = (context.blocks * pixels * Self::LANES, operator.get_value());
                value.evaluate_slice(input.as_slice(length), output.as_mut_slice(length));
            },
            _ => vectorized!(self, unsafe {
                let activation = Activation::from_channel(&channel.input, context);
                let factor = map.get_factor(context);
                for block in 0..context.blocks {
                    for pixel in 0..pixels {
                        let offset = (block * pixels + pixel) * Self::LANES;
                        let row = self.apply_activation(activation, self.load_row(input + offset));
                        let unit = (block, index * pixels + pixel);
                        let row = self.apply_factor(row, factor, unit, context);
                        self.store_row(row, output + offset);
                    }
                }
            }),
        }
    }

    /// # Safety
    /// Channel `index` of the output's gradient must be readable, as must the argmax indices and
    /// the input where the map needs them. That of the input's gradient, its norm's sums and the
    /// scratch must be writable.
    #[inline(never)]
    pub unsafe fn run_map_backward(self, map: &Map, index: usize, context: &Context) {
        let (channel, pixels, arena) = (&map.channels[index], map.input_pixels, context.arena);
        let (input, source) = (&channel.input, arena + channel.output);
        if let (MapKind::Elementwise(operator), Some(gradient)) = (&map.kind, input.gradient) {
            let length = context.blocks * pixels * Self::LANES;
            let formula = operator.get_derivative();
            let operands =
                [arena + input.values, source].map(|start| unsafe { start.as_slice(length) });
            let gradient = unsafe { (arena + gradient).as_mut_slice(length) };
            return backpropagate_elementwise(formula, operands, gradient, input.overwrites);
        }
        let Some(target) = (unsafe { GradientTarget::new(input, context, true) }) else {
            return;
        };
        let factor = map.get_factor(context);
        vectorized!(self, unsafe {
            let (mut sums, mut scale) = ([self.splat_vector(0.0); 2], 1.0);
            if let MapKind::Pool { pooling, axes, .. } = map.kind {
                if pooling == Pooling::Average {
                    scale /= (axes[0].taps * axes[1].taps) as f32;
                }
                let argmax = channel.argmax.map(|offset| arena + offset);
                let mut offset = 0;
                for block in 0..context.blocks {
                    for (y, lines) in map.covering_outputs[0].iter().enumerate() {
                        for (x, columns) in map.covering_outputs[1].iter().enumerate() {
                            let outputs = [lines.clone(), columns.clone()];
                            let row = self.unpool_row([block, y, x], outputs, axes, source, argmax);
                            self.accumulate_gradient(&target, offset, (row, scale), &mut sums);
                            offset += Self::LANES;
                        }
                    }
                }
            } else {
                for block in 0..context.blocks {
                    for pixel in 0..pixels {
                        let offset = (block * pixels + pixel) * Self::LANES;
                        let row = self.load_row(source + offset);
                        let unit = (block, index * pixels + pixel);
                        let row = self.apply_factor(row, factor, unit, context);
                        self.accumulate_gradient(&target, offset, (row, scale), &mut sums);
                    }
                }
            }
            self.store_norm_sums(input, (sums, scale), 0, context);
        });
    }

    /// # Safety
    /// One row of scratch must be writable.
    #[inline(always)]
    unsafe fn apply_factor(
        self,
        row: Row<S, V>,
        factor: Factor,
        (block, unit): (usize, usize),
        context: &Context,
    ) -> Row<S, V> {
        let (key, probability) = match factor {
            Factor::One => return row,
            Factor::Gate(gate) => return row * self.splat_row(gate),
            Factor::Dropout(key, probability) => (key.fold_index(unit as u64), probability),
        };
        let gain = (1.0 - probability).recip();
        let factors = unsafe { context.scratch.as_mut_slice(Self::LANES) };
        for (lane, factor) in factors.iter_mut().enumerate() {
            let image = context.get_image_index(block, lane) as u32;
            let is_kept = key.is_unit_kept(image, probability);
            *factor = if is_kept { gain } else { 0.0 };
        }
        row * unsafe { self.load_row(context.scratch) }
    }

    /// # Safety
    /// As for [`Self::run_map_forward`].
    #[inline(never)]
    unsafe fn pool_channel(
        self,
        channel: &MapChannel,
        pooling: Pooling,
        [y_axis, x_axis]: [ConvAxis; 2],
        context: &Context,
    ) {
        let (arena, input) = (context.arena, context.arena + channel.input.values);
        let activation = unsafe { Activation::from_channel(&channel.input, context) };
        let tap_weight = ((y_axis.taps * x_axis.taps) as f32).recip();
        vectorized!(self, unsafe {
            let mut offset = 0;
            for block in 0..context.blocks {
                for y in 0..y_axis.outputs {
                    for x in 0..x_axis.outputs {
                        let (lines, columns) = (y_axis.get_valid_taps(y), x_axis.get_valid_taps(x));
                        let mut argmax = self.splat_tap(lines.start * x_axis.taps + columns.start);
                        let mut result = self.splat_row(match pooling {
                            Pooling::Max => f32::NEG_INFINITY,
                            Pooling::Average => 0.0,
                        });
                        for ty in lines {
                            let line = (block * y_axis.inputs + ty) as isize + y_axis.get_origin(y);
                            let origin = line * x_axis.inputs as isize + x_axis.get_origin(x);
                            let source = input.add_signed(origin * Self::LANES as isize);
                            for tx in columns.clone() {
                                let mut row = self.load_row(source + tx * Self::LANES);
                                if !channel.input.is_plain() {
                                    row = self.apply_activation(activation, row);
                                }
                                if pooling == Pooling::Max {
                                    let tap = self.splat_tap(ty * x_axis.taps + tx);
                                    argmax = row.select_if_greater(result, tap, argmax);
                                    result = result.select_max(row);
                                } else {
                                    result = row.mul_add(self.splat_row(tap_weight), result);
                                }
                            }
                        }
                        self.store_row(result, arena + channel.output + offset);
                        if let Some(start) = channel.argmax {
                            self.store_row(argmax, arena + start + offset);
                        }
                        offset += Self::LANES;
                    }
                }
            }
        });
    }

    /// Sums `gradient` over the outputs that cover an input position or, with `argmax`, select it.
    ///
    /// # Safety
    /// Those rows of `gradient` and `argmax` must be readable.
    #[inline(always)]
    unsafe fn unpool_row(
        self,
        [block, y, x]: [usize; 3],
        [lines, columns]: [Range<usize>; 2],
        [y_axis, x_axis]: [ConvAxis; 2],
        gradient: FloatPtr,
        argmax: Option<FloatPtr>,
    ) -> Row<S, V> {
        let mut sum = self.splat_row(0.0);
        for line in lines {
            for column in columns.clone() {
                let row = (block * y_axis.outputs + line) * x_axis.outputs + column;
                let updated = sum + unsafe { self.load_row(gradient + row * Self::LANES) };
                sum = match argmax {
                    None => updated,
                    Some(argmax) => {
                        let ty = (y as isize - y_axis.get_origin(line)) as usize;
                        let tx = (x as isize - x_axis.get_origin(column)) as usize;
                        let taps = unsafe { self.load_row(argmax + row * Self::LANES) };
                        taps.select_if_equal(self.splat_tap(ty * x_axis.taps + tx), updated, sum)
                    }
                };
            }
        }
        sum
    }

    /// Stores a tap index as the bit pattern of a float.
    #[inline(always)]
    fn splat_tap(self, tap: usize) -> Row<S, V> {
        self.splat_row(f32::from_bits(tap as u32))
    }
}
