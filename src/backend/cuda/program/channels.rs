//! The channel tables through which kernels read views and write buffers.

use std::collections::HashMap;

use super::builder::{Builder, Job, allocate_elements};
use crate::backend::cuda::kernel::Kernel;
use crate::backend::cuda::records::*;
use crate::ir::ParameterId;
use crate::lower::plan::{BufferId, OverwriteFlags, View};

#[derive(Clone, Copy)]
pub(super) struct ChannelTable {
    pub table: i32,
    pub count: usize,
    /// For inputs, the union of their view flags. For outputs, whether any needs statistics.
    pub flags: i32,
    /// The channels that a backward pass reads: inputs under a view, and gradients that it adds to.
    pub backward_read_count: usize,
}

impl Builder<'_> {
    /// Allocates the affines, and adds the job that computes them from running statistics.
    pub(super) fn add_norms(&mut self) {
        let (plan, layout, mut gradients) = (self.plan, self.layout, HashMap::new());
        // Affine 0 is the identity.
        self.tables.affine_count = 1;
        for norm in &plan.norms {
            let is_trained = !plan.is_frozen(norm.scale);
            let row_count = usize::from(is_trained) * self.count_rows(norm.buffer);
            let [scale_gradient, shift_gradient] = [norm.scale, norm.shift].map(|id| {
                let allocate = || self.add_parameter_gradient(id, is_trained.into()).0;
                *gradients.entry(id).or_insert_with(allocate)
            });
            let tables = &mut self.tables;
            tables.norm_affines.push(tables.affine_count);
            for (index, &channel) in (norm.first as i32..).zip(norm.channels.iter()) {
                let get_offset = |id| layout.get_contiguous_placement(id).start as i32 + index;
                let record = NormChannel {
                    affine: allocate_elements(&mut tables.affine_count, 1),
                    scale: get_offset(norm.scale),
                    shift: get_offset(norm.shift),
                    running_mean: get_offset(norm.running_mean),
                    running_variance: get_offset(norm.running_variance),
                    scale_gradient: scale_gradient.wrapping_add(index),
                    shift_gradient: shift_gradient.wrapping_add(index),
                    sums: allocate_elements(&mut tables.norm_sum_count, row_count),
                };
                self.norm_channels.push(record);
                if is_trained {
                    let length = &mut tables.statistics_count;
                    let create_entry = || (allocate_elements(length, row_count), Vec::new());
                    let entry = self.channel_norms.entry((norm.buffer, channel as usize));
                    entry.or_insert_with(create_entry).1.push(record);
                }
            }
        }
        self.tables.input_affines = self.tables.affine_count;
        self.tables.affine_count += self.count_channels(plan.input);

        let count = self.norm_channels.len();
        let mut job = Job::new(Kernel::LoadRunningStats, count.div_ceil(THREADS as usize));
        // Every job depends on the input, so this orders every reader of an affine after this one.
        job.access.writes.push(plan.input);
        let record = NormChannels {
            table: self.tables.add_records(&self.norm_channels),
            count: count as i32,
        };
        self.add_job(job, count * 8 * size_of::<f32>(), record);
    }

    /// Returns the first row of `channel`, and that of its gradient.
    pub(super) fn get_first_rows(&self, buffer: BufferId, channel: usize) -> (i32, i32) {
        let get_start = |buffer: BufferId| self.plan[buffer].get_channel_start(channel) as i32;
        let gradient = self.plan[buffer].gradient;
        (get_start(buffer), gradient.map_or(NONE, get_start))
    }

    /// Concatenates the channels of `views`, each of which has its index in `overwrites`.
    pub(super) fn add_input_channels<'v>(
        &mut self,
        views: impl Iterator<Item = (usize, &'v View)>,
        overwrites: Option<&OverwriteFlags>,
    ) -> ChannelTable {
        let (plan, mut channels, mut flags) = (self.plan, Vec::new(), 0);
        let mut backward_read_count = 0;
        for (input, view) in views {
            let norm = view.norm.map(|id| id.to_index());
            let is_trained = norm.is_some_and(|norm| !plan.is_frozen(plan.norms[norm].scale));
            let view_flags = (NORM * i32::from(is_trained)) | (RELU * i32::from(view.relu));
            let norms = norm.map(|norm| &self.norm_channels[self.tables.norm_affines[norm] - 1..]);
            let overwrites = overwrites.and_then(|all| all[input].as_ref());
            for (index, &channel) in view.channels.iter().enumerate() {
                let (row, gradient) = self.get_first_rows(view.buffer, channel as usize);
                let NormChannel { affine, sums, .. } = norms.map_or_default(|norms| norms[index]);
                let is_overwritten = overwrites.is_some_and(|overwrites| overwrites[index]);
                let view = (affine << FLAG_BITS) | view_flags;
                flags |= view;
                if gradient != NONE {
                    backward_read_count +=
                        usize::from(view_flags != 0) + usize::from(!is_overwritten);
                }
                channels.push(InputChannel {
                    row,
                    gradient,
                    sums,
                    view: view | (OVERWRITE * i32::from(is_overwritten)),
                });
            }
        }
        let (table, count) = (self.tables.add_records(&channels), channels.len());
        ChannelTable {
            table,
            count,
            flags,
            backward_read_count,
        }
    }

    /// Concatenates the channels of `buffers`, each of which has an optional bias.
    pub(super) fn add_output_channels(
        &mut self,
        buffers: impl IntoIterator<Item = (BufferId, Option<ParameterId>)>,
    ) -> ChannelTable {
        let (mut channels, mut flags) = (Vec::new(), 0);
        for (buffer, bias) in buffers {
            let bias = bias.map(|id| self.layout.get_contiguous_placement(id).start);
            for channel in 0..self.count_channels(buffer) {
                let (row, gradient) = self.get_first_rows(buffer, channel);
                let norms = self.channel_norms.get(&(buffer, channel));
                flags |= i32::from(norms.is_some());
                channels.push(OutputChannel {
                    row,
                    gradient,
                    bias: bias.map_or(NONE, |start| (start + channel) as i32),
                    statistics: norms.map_or(NONE, |&(statistics, _)| statistics),
                });
            }
        }
        let (table, count) = (self.tables.add_records(&channels), channels.len());
        ChannelTable {
            table,
            count,
            flags,
            backward_read_count: 0,
        }
    }

    /// Adds batch norm's phase on `buffer` to `record`.
    pub(super) fn add_norm_phase(&mut self, buffer: BufferId, record: &mut Channels) {
        let (mut channels, no_norms) = (Vec::new(), (NONE, Vec::new()));
        for channel in 0..self.count_channels(buffer) {
            let (row, gradient) = self.get_first_rows(buffer, channel);
            let entry = self.channel_norms.get(&(buffer, channel));
            let (statistics, norms) = entry.unwrap_or(&no_norms);
            record.max_norm_count = record.max_norm_count.max(norms.len() as i32);
            channels.push(NormedChannel {
                row,
                gradient,
                statistics: *statistics,
                norms: self.tables.add_records(norms),
                norm_count: norms.len() as i32,
            });
        }
        record.phases |= NORM_PHASE;
        record.normed_channels = self.tables.add_records(&channels);
        record.pixels = self.plan[buffer].shape.count_pixels() as i32;
    }
}
