//! The panels of a dense convolution, and the slots of their weights.

use std::collections::HashMap;

use super::pack::Tile;
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::channel::Channel;
use crate::backend::cpu::partition::{Partition, Region};
use crate::backend::cpu::placement::KernelBlock;
use crate::lower::plan::{ConvAxis, Convolution, OverwriteFlags};

/// Enough channels to amortise loading and storing the accumulators.
pub(super) const PANEL_CHANNELS: usize = 96;
/// A multiple of every register tile's size.
pub(super) const TILE_MULTIPLE: usize = 12;

const POINTWISE_AXIS: ConvAxis = ConvAxis {
    inputs: 1,
    outputs: 1,
    taps: 1,
    stride: 1,
    first: 0,
};

pub(super) struct Panel {
    pub axes: [ConvAxis; 2],
    /// The count of `(output pixel, tap)` pairs that do not read padding.
    pub valid_taps: usize,
    /// The input's rows per block.
    block_rows: usize,
    pub channels: Vec<Channel>,
    /// For each of `channels`: the index of its input, and its index in that input.
    sources: Vec<(usize, usize)>,
    /// The offset of its first weight among the convolution's.
    pub start: usize,
}

impl Panel {
    fn count_taps(&self) -> usize {
        self.axes[0].taps * self.axes[1].taps
    }

    /// Weights per output channel.
    pub fn count_weights(&self) -> usize {
        self.count_taps() * self.channels.len()
    }

    /// Row multiply-adds per output channel and block.
    pub fn estimate_work(&self) -> usize {
        self.valid_taps * self.channels.len()
    }

    pub fn has_halo(&self) -> bool {
        self.count_taps() > 1
    }

    pub fn get_input_tile<'a>(&self, channels: &'a [Channel], region: Region) -> Tile<'a> {
        Tile {
            channels,
            region,
            block_rows: self.block_rows,
            width: self.axes[1].inputs,
        }
    }

    pub fn get_output_tile<'a>(&self, channels: &'a [Channel], region: Region) -> Tile<'a> {
        Tile {
            channels,
            region,
            block_rows: self.axes[0].outputs * self.axes[1].outputs,
            width: self.axes[1].outputs,
        }
    }
}

/// `flags` is `None` in the forward pass.
pub(super) fn build_panels(
    builder: &Builder,
    convolution: &Convolution,
    output_count: usize,
    flags: Option<&OverwriteFlags>,
) -> Vec<Panel> {
    let (mut groups, mut group_indices) = (Vec::new(), HashMap::new());
    for (index, input) in convolution.inputs.iter().enumerate() {
        let flags = flags.and_then(|flags| flags[index].as_deref());
        let mut channels = builder.resolve_channels(&input.view, flags);
        let mut axes = input.axes;
        let block_rows = axes[0].inputs * axes[1].inputs;
        let is_global = |axis: &ConvAxis| {
            axis.outputs == 1
                && axis.taps == axis.inputs
                && axis.get_valid_taps(0) == (0..axis.taps)
        };
        if input.view.norm.is_none() && axes.iter().all(is_global) {
            // Each weight multiplies one row, so every unit can be a channel of a 1×1 map.
            let offsets = (0..block_rows).map(|pixel| pixel * builder.lanes);
            let units = channels.iter().flat_map(|&channel| {
                offsets.clone().map(move |offset| Channel {
                    values: channel.values + offset,
                    gradient: channel.gradient.map(|start| start + offset),
                    ..channel
                })
            });
            (channels, axes) = (units.collect(), [POINTWISE_AXIS; 2]);
        }
        let key = (axes, block_rows, channels[0].gradient.is_some());
        let group = *group_indices.entry(key).or_insert(groups.len());
        if group == groups.len() {
            groups.push((axes, block_rows, Vec::new()));
        }
        let sources = (0..).map(|channel| (index, channel));
        groups[group].2.extend(channels.into_iter().zip(sources));
    }
    let (mut panels, mut start) = (Vec::new(), 0);
    for (axes, block_rows, members) in groups {
        let partition = Partition::with_max_size(members.len(), PANEL_CHANNELS);
        for chunk in partition.round_size(TILE_MULTIPLE).iter_chunks() {
            let (channels, sources) = members[chunk].iter().copied().unzip();
            let panel = panels.push_mut(Panel {
                axes,
                valid_taps: axes[0].count_valid_taps() * axes[1].count_valid_taps(),
                block_rows,
                channels,
                sources,
                start,
            });
            start += output_count * panel.count_weights();
        }
    }
    panels
}

/// Allocates the slots of the panels' weights, and returns the first.
pub(super) fn allocate_weights(
    builder: &mut Builder,
    convolution: &Convolution,
    output_count: usize,
    panels: &[Panel],
) -> usize {
    let fan_in: usize = panels.iter().map(Panel::count_weights).sum();
    let mode = builder.plan.get_update_mode(convolution);
    let first_slot = builder.allocate_slots(fan_in * output_count, mode);
    for panel in panels {
        let mut row_slot = first_slot + panel.start;
        for output in &convolution.outputs {
            let outputs = builder.plan[output.buffer].shape.channels;
            let mut slot = row_slot;
            for sources in panel.sources.chunk_by(|a, b| a.0 == b.0) {
                let (input, first_channel) = sources[0];
                let kernel = output.kernels[input];
                let [y_axis, x_axis] = convolution.inputs[input].axes;
                let stored_taps = y_axis.taps * x_axis.taps;
                let block = KernelBlock {
                    outputs,
                    channels: sources.len(),
                    taps: panel.count_taps(),
                    start: kernel.first * stored_taps + first_channel * panel.count_taps(),
                    output_stride: kernel.channels * stored_taps,
                    slot,
                    panel_channels: panel.channels.len(),
                };
                let placement = &mut builder.layout.placements[kernel.parameter.to_index()];
                placement.blocks.push(block);
                slot += sources.len();
            }
            row_slot += outputs * panel.count_weights();
        }
    }
    first_slot
}
