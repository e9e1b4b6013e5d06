//! A connection's non-zero weights for the backward pass, listed by input channel and tap.
//!
//! An output position reads one input row per tap and channel. That row's *segment* lists the
//! output channels with a non-zero weight for it, and is the same at every position.

use std::ops::Range;

use super::sort::sort_indices;
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::partition::{Partition, choose_task_count};
use crate::lower::plan::{ConvAxis, ConvInput};

const MAX_TASKS: usize = 16;
/// The reads of each gradient row by one task that amortise its cache miss.
const MIN_REUSE: usize = 16;
/// The output channels whose gradients at one group of positions fill L1.
const SLICE_OUTPUTS: usize = 64;
/// A slice grows until its segments are this long, to amortise loading and storing their inputs.
const MIN_SEGMENT_LENGTH: usize = 8;

pub(super) struct BackwardTable {
    pub axes: [ConvAxis; 2],
    /// A line's phase is its index modulo the stride. Each tap line reads only one phase.
    phase_count: usize,
    pub shards: Vec<Shard>,
    /// Each entry's output gradient row in the arena, at position 0.
    pub rows: Vec<u32>,
    pub segments: Vec<Segment>,
    pub max_segment_length: usize,
}

/// One task's phases of some input channels. No other task accesses their gradients or weights.
pub(super) struct Shard {
    /// Numbered by channel, then by phase.
    phases: Range<usize>,
    pub slices: Vec<OutputSlice>,
}

/// A shard's weights for the output channels that stay in L1 together.
pub(super) struct OutputSlice {
    /// Each output's gradient row in the arena, at position 0.
    pub outputs: Vec<u32>,
    pub entries: Range<usize>,
    /// The first segment of each tap, followed by the end.
    pub starts: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    /// The arena rows of the input and of its gradient when tap 0 is on the first pixel.
    pub values: u32,
    pub gradient: u32,
    pub first_entry: u32,
    pub length: u32,
}

impl BackwardTable {
    /// Also returns each entry's index in `mask`. `outputs` holds each output's gradient row.
    pub fn new(
        builder: &Builder,
        input: &ConvInput,
        outputs: &[u32],
        mask: &[u32],
        work: usize,
    ) -> (Self, Vec<u32>) {
        let [y_axis, x_axis] = input.axes;
        let channels = builder.resolve_channels(&input.view, None);
        let to_row = |offset: usize| (offset / builder.lanes) as u32;
        let taps = y_axis.taps * x_axis.taps;
        let phase_count = y_axis.stride.min(y_axis.taps).max(1);
        let fan_in = taps * channels.len();
        let min_outputs = MIN_SEGMENT_LENGTH * outputs.len() * fan_in / mask.len().max(1);
        let slices = Partition::with_max_size(outputs.len(), min_outputs.max(SLICE_OUTPUTS));

        // One list per `[slice][channel][tap]`, in output order.
        let to_key = |index: usize| index / fan_in / slices.size * fan_in + index % fan_in;
        let keys: Vec<_> = mask.iter().map(|&index| to_key(index as usize)).collect();
        let (starts, sorted) = sort_indices(slices.count_chunks() * fan_in, &keys);
        let get_list = |slice: usize, channel: usize, tap: usize| {
            let key = slice * fan_in + channel * taps + tap;
            &sorted[starts[key] as usize..starts[key + 1] as usize]
        };
        let get_phase = |channel, tap| channel * phase_count + tap / x_axis.taps % y_axis.stride;
        let mut loads = vec![0; channels.len() * phase_count];
        for (key, [start, end]) in starts.array_windows().enumerate() {
            loads[get_phase(key % fan_in / taps, key % taps)] += (end - start) as usize;
        }

        let gradient_rows = outputs.len() * builder.blocks * y_axis.outputs * x_axis.outputs;
        let max_tasks = (work / gradient_rows / MIN_REUSE).clamp(2, MAX_TASKS);
        let (mut order, mut segments) = (Vec::with_capacity(mask.len()), Vec::new());
        let mut shards = Vec::new();
        for phases in balance_shards(&loads, choose_task_count(3 * work, max_tasks)) {
            let slices = slices.iter_chunks().enumerate().map(|(slice, chunk)| {
                let (first, mut starts) = (order.len(), vec![segments.len() as u32]);
                for tap in 0..taps {
                    let candidates = phases.start / phase_count..phases.end.div_ceil(phase_count);
                    let mut lists: Vec<_> = candidates
                        .filter(|&channel| phases.contains(&get_phase(channel, tap)))
                        .map(|channel| (&channels[channel], get_list(slice, channel, tap)))
                        .filter(|(_, list)| !list.is_empty())
                        .collect();
                    // Sorted lengths let the branch predictor learn where segments end.
                    lists.sort_by_key(|(_, list)| list.len());
                    let pixel = (tap / x_axis.taps * x_axis.inputs + tap % x_axis.taps) as u32;
                    for (channel, list) in lists {
                        segments.push(Segment {
                            values: to_row(channel.values) + pixel,
                            gradient: channel.gradient.map_or(0, to_row) + pixel,
                            first_entry: order.len() as u32,
                            length: list.len() as u32,
                        });
                        order.extend_from_slice(list);
                    }
                    starts.push(segments.len() as u32);
                }
                OutputSlice {
                    outputs: outputs[chunk].to_vec(),
                    entries: first..order.len(),
                    starts,
                }
            });
            let slices = slices.collect();
            shards.push(Shard { phases, slices });
        }
        let get_row = |&index: &u32| outputs[mask[index as usize] as usize / fan_in];
        let table = Self {
            axes: input.axes,
            phase_count,
            shards,
            rows: order.iter().map(get_row).collect(),
            segments,
            max_segment_length: slices.size,
        };
        (table, order)
    }

    /// The `(channel, line)` pairs of the input that belong to `shard`.
    pub fn iter_lines(&self, shard: &Shard) -> impl Iterator<Item = (usize, usize)> {
        let (y_axis, count) = (self.axes[0], self.phase_count);
        // Lines that the stride skips belong to the last phase.
        let get_phase = move |y: usize| {
            let phase = (y as isize - y_axis.first).rem_euclid(y_axis.stride as isize);
            (phase as usize).min(count - 1)
        };
        shard.phases.clone().flat_map(move |index| {
            let lines = (0..y_axis.inputs).filter(move |&y| get_phase(y) == index % count);
            lines.map(move |y| (index / count, y))
        })
    }
}

/// Splits `0..loads.len()` into at most `max_count` ranges of nearly equal load. SNIP masks give
/// channels very unequal loads.
fn balance_shards(loads: &[usize], max_count: usize) -> Vec<Range<usize>> {
    let total = loads.iter().sum::<usize>().max(1);
    let mut shards: Vec<Range<usize>> = Vec::new();
    let (mut preceding_load, mut previous) = (0, None);
    for (index, load) in loads.iter().enumerate() {
        let current = ((2 * preceding_load + load) * max_count / (2 * total)).min(max_count - 1);
        match shards.last_mut().filter(|_| previous == Some(current)) {
            Some(shard) => shard.end = index + 1,
            None => shards.push(index..index + 1),
        }
        preceding_load += load;
        previous = Some(current);
    }
    shards
}
