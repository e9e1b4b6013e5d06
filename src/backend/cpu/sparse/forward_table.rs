//! A connection's non-zero weights for the forward pass, listed by output channel.
//!
//! A list is sorted by tap line, so the valid lines at any position are a contiguous range of it.
//! The valid tap columns depend on the output column, and one table per column would be too large.
//! A task filters the list when it reaches a column, and reuses the result for every line.

use std::ops::Range;

use super::sort::sort_indices;
use crate::backend::cpu::builder::Builder;
use crate::backend::cpu::partition::Partition;
use crate::lower::plan::{ConvAxis, ConvInput};

/// The size of the input rows that one slice reads, which stay in L2.
const SLICE_BYTES: usize = 512 << 10;

pub(super) struct ForwardTable {
    pub axes: [ConvAxis; 2],
    output_count: usize,
    /// The input channels are split into slices, and each output has one list per slice.
    pub slice_count: usize,
    /// The floats of scratch that [`Self::filter_list`] needs.
    pub scratch_size: usize,
    /// The first entry of each `[slice][output][tap line]`, followed by the end.
    starts: Vec<u32>,
    /// Each entry's input row in the arena when tap 0 is on the first pixel, and its tap column.
    rows: Vec<u32>,
    columns: Vec<u16>,
}

impl ForwardTable {
    /// Also returns each entry's index in `mask`. `shared_shape` is the blocks, lines and columns
    /// that share a filtered list.
    pub fn new(
        builder: &Builder,
        input: &ConvInput,
        output_count: usize,
        mask: &[u32],
        shared_shape: [usize; 3],
    ) -> (Self, Vec<u32>) {
        let [y_axis, x_axis] = input.axes;
        let channels = builder.resolve_channels(&input.view, None);
        let [blocks, height, width] = shared_shape;
        let area = y_axis.count_spanned_inputs(height) * x_axis.count_spanned_inputs(width);
        let slice_size = builder.count_rows_in(SLICE_BYTES) / (blocks * area).max(1);
        let slices = Partition::with_max_size(channels.len(), slice_size);
        let (lines, taps) = (y_axis.taps.max(1), y_axis.taps * x_axis.taps);

        let locate_entry = |&position: &u32| {
            let (pair, tap) = (position as usize / taps, position as usize % taps);
            let (output, channel) = (pair / channels.len(), pair % channels.len());
            let (line, column) = (tap / x_axis.taps, tap % x_axis.taps);
            let row = channels[channel].values / builder.lanes + line * x_axis.inputs + column;
            let list = channel / slices.size * output_count + output;
            (list * lines + line, (row as u32, column as u16))
        };
        let (keys, entries): (Vec<_>, Vec<_>) = mask.iter().map(locate_entry).unzip();
        let (starts, order) = sort_indices(slices.count_chunks() * output_count * lines, &keys);
        let (rows, columns) = order.iter().map(|&index| entries[index as usize]).unzip();
        let lists = starts.windows(lines + 1).step_by(lines);
        let max_length = lists.map(|list| list[lines] - list[0]).max().unwrap_or(0);
        let table = Self {
            axes: input.axes,
            output_count,
            slice_count: slices.count_chunks(),
            scratch_size: 3 * (max_length as usize + 1),
            starts,
            rows,
            columns,
        };
        (table, order)
    }

    /// Selects the entries of a list whose tap column is in `columns`, with their `weights`.
    #[inline(always)]
    pub fn filter_list<'a>(
        &'a self,
        (slice, output): (usize, usize),
        columns: &Range<usize>,
        weights: &[f32],
        scratch: &'a mut [f32],
    ) -> FilteredList<'a> {
        let lines = self.axes[0].taps.max(1);
        let starts = &self.starts[(slice * self.output_count + output) * lines..][..=lines];
        let list = starts[0] as usize..starts[lines] as usize;
        let (ranks, entries) = scratch[..3 * (list.len() + 1)].split_at_mut(list.len() + 1);
        let ranks: &mut [u32] = bytemuck::cast_slice_mut(ranks);
        let entries: &mut [[u32; 2]] = bytemuck::cast_slice_mut(entries);
        let (first, length) = (columns.start as u16, columns.len() as u16);
        let candidates = (self.rows[list.clone()].iter())
            .zip(&weights[list.clone()])
            .zip(&self.columns[list.clone()]);
        // Branchless: the next entry overwrites this one unless `count` advances.
        let mut count = 0;
        for (((&row, weight), column), rank) in candidates.zip(ranks.iter_mut()) {
            entries[count] = [row, weight.to_bits()];
            *rank = count as u32;
            count += usize::from(column.wrapping_sub(first) < length);
        }
        ranks[list.len()] = count as u32;
        FilteredList {
            entries,
            ranks,
            starts,
        }
    }
}

/// The entries of a list that are valid at one output column.
pub(super) struct FilteredList<'a> {
    /// An input row, and the bits of its weight.
    entries: &'a [[u32; 2]],
    /// For each entry of the unfiltered list, and its end: the count of selected entries before it.
    ranks: &'a [u32],
    starts: &'a [u32],
}

impl FilteredList<'_> {
    /// The entries whose tap line is in `lines`.
    #[inline(always)]
    pub fn get_entries(&self, lines: &Range<usize>) -> &[[u32; 2]] {
        let rank = |line: usize| self.ranks[(self.starts[line] - self.starts[0]) as usize] as usize;
        &self.entries[rank(lines.start)..rank(lines.end)]
    }
}
