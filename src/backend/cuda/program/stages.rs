//! The jobs other than convolutions: the input, maps, batch norm and the loss.

use super::builder::{Builder, Job};
use crate::backend::cuda::kernel::Kernel;
use crate::backend::cuda::records::{self, *};
use crate::ir::ElementType;
use crate::lower::plan::{ChannelOp, Map, MapKind, Op, OverwriteFlags};
use crate::network::Pooling;

const WARP_THREADS: usize = 32;
/// The rows per group of threads, in one part of a channel.
const GROUP_ROWS: usize = 4;
/// The approximate number of blocks that are resident at once.
const RESIDENT_BLOCKS: usize = 1000;
/// Each part of a channel repeats the channel's reduction, so their number is bounded.
const MAX_PARTS: usize = 32;

/// Such a map has its own kernels, which keeps the channel kernels within their registers.
fn is_elementwise(map: &Map) -> bool {
    matches!(map.kind, MapKind::Gate(_) | MapKind::Elementwise(_))
}

impl Builder<'_> {
    pub(super) fn add_input(&mut self) {
        if self.plan.input_type == ElementType::Float {
            return;
        }
        let input = self.plan.input;
        let shape = self.plan[input].shape;
        let outputs = self.add_output_channels([(input, None)]);
        let record = Load {
            outputs: outputs.table,
            channels: shape.channels as i32,
            height: shape.height as i32,
            width: shape.width as i32,
            affines: self.tables.input_affines as i32,
            computes_statistics: outputs.flags,
        };
        let plane_count = shape.channels * self.count_image_blocks();
        let blocks = plane_count * shape.count_pixels().div_ceil(LOAD_PIXELS as usize);
        let mut job = Job::new(Kernel::LoadImages, blocks);
        job.subject = Some(input);
        job.access = self.plan.get_access(&Op::LoadInput);
        job.cost.bytes = self.plan.options.batch * shape.units();
        self.add_job(job, self.count_bytes(input, shape.channels), record);
    }

    pub(super) fn add_loss(&mut self) {
        let logits = self.plan.logits;
        let (row, gradient) = self.get_first_rows(logits, 0);
        let class_count = self.count_channels(logits);
        let record = Loss {
            row,
            gradient,
            class_rows: self.plan[logits].channel_rows as i32,
            classes: class_count as i32,
        };
        let image_count = self.count_image_blocks() * self.format.lanes;
        let mut job = Job::new(Kernel::CrossEntropy, image_count / LOSS_IMAGES as usize);
        job.subject = Some(logits);
        job.access = self.plan.get_access(&Op::Loss);
        self.add_job(job, 2 * self.count_bytes(logits, class_count), record);
    }

    /// Adds `chain` as a sequence of launches of one or two steps each.
    pub(super) fn add_chain(&mut self, mut chain: &[ChannelOp]) {
        use ChannelOp::*;
        while !chain.is_empty() {
            let is_fused = match chain {
                [BatchNormStats(_), Map(map), ..] => !is_elementwise(map),
                // A norm needs the sums of the whole channel, so one block must compute them all.
                [MapBackward(map, _), BatchNormBackward(step), ..] => {
                    let is_one_part = self.count_rows(step.buffer) <= self.count_max_part_rows();
                    !is_elementwise(map) && (step.norms.is_empty() || is_one_part)
                }
                _ => false,
            };
            let steps;
            (steps, chain) = chain.split_at(1 + usize::from(is_fused));
            match steps {
                [step @ Map(map)] if is_elementwise(map) => self.add_elementwise(step, map, None),
                [step @ MapBackward(map, flags)] if is_elementwise(map) => {
                    self.add_elementwise(step, map, Some(flags));
                }
                _ => self.add_channel_job(steps),
            }
            self.schedule_index.1 += 1;
        }
    }

    fn count_max_part_rows(&self) -> usize {
        GROUP_ROWS * self.format.count_block_rows()
    }

    fn add_elementwise(
        &mut self,
        step: &ChannelOp,
        map: &Map,
        overwrites: Option<&OverwriteFlags>,
    ) {
        let mut record = Channels::default();
        let bytes = self.add_map_phase(map, overwrites, &mut record);
        let kernel = overwrites.map_or(Kernel::ElementwiseForward, |_| Kernel::ElementwiseBackward);
        let channel_count = self.count_channels(map.output);
        record.channel_count = channel_count as i32;
        let mut job = self.create_row_job(kernel, channel_count * self.count_rows(map.output));
        job.subject = Some(map.output);
        job.access = self.plan.get_step_access(step);
        self.add_job(job, bytes, record);
    }

    fn add_channel_job(&mut self, steps: &[ChannelOp]) {
        let is_forward = matches!(steps[0], ChannelOp::BatchNormStats(_) | ChannelOp::Map(_));
        let kernel = [Kernel::ChannelBackward, Kernel::ChannelForward][usize::from(is_forward)];
        let (mut job, mut record) = (Job::new(kernel, 0), Channels::default());
        (record.normed_channels, record.bias_gradients) = (NONE, NONE);
        let (mut bytes, mut bias) = (0, None);
        for step in steps {
            let (subject, row_count) = match step {
                &ChannelOp::BatchNormStats(buffer) => {
                    self.add_norm_phase(buffer, &mut record);
                    self.get_launch(kernel).statistics_buffers.push(buffer);
                    let row_count = self.count_rows(buffer);
                    bytes += self.count_channels(buffer) * row_count * size_of::<[f32; 4]>();
                    (buffer, row_count)
                }
                ChannelOp::Map(map) => {
                    bytes += self.add_map_phase(map, None, &mut record);
                    (map.output, self.count_rows(map.output))
                }
                ChannelOp::MapBackward(map, overwrites) => {
                    bytes += self.add_map_phase(map, Some(overwrites), &mut record);
                    (map.output, self.count_rows(map.inputs[0].buffer))
                }
                ChannelOp::BatchNormBackward(step) => {
                    self.add_norm_phase(step.buffer, &mut record);
                    let pass_count = if step.norms.is_empty() { 1 } else { 3 };
                    bytes += pass_count
                        * self.count_bytes(step.buffer, self.count_channels(step.buffer));
                    bias = step.bias;
                    (step.buffer, self.count_rows(step.buffer))
                }
            };
            let access = self.plan.get_step_access(step);
            job.access.reads.extend(access.reads);
            job.access.writes.extend(access.writes);
            job.subject.get_or_insert(subject);
            record.channel_count = self.count_channels(subject) as i32;
            record.row_count = row_count as i32;
        }
        job.blocks = self.partition_channels(is_forward, &mut record);
        job.latency = record.part_rows.into();
        if let Some(bias) = bias {
            let parts = record.part_count as usize;
            (record.bias_gradients, record.part_stride) = self.add_parameter_gradient(bias, parts);
        }
        self.get_launch(kernel).phases |= record.phases;
        self.add_job(job, bytes, record);
    }

    /// Divides each channel into parts, and chooses their thread counts. Returns the block count.
    fn partition_channels(&self, is_forward: bool, record: &mut Channels) -> usize {
        let (row_count, channel_count) = (record.row_count as usize, record.channel_count as usize);
        let block_rows = self.format.count_block_rows();
        let norm_count = record.max_norm_count as usize;
        let has_map = record.phases & MAP_PHASE != 0;
        let reduced_rows = self.count_image_blocks() * record.pixels as usize * norm_count.min(1);
        let (part_rows, thread_count) = if is_forward && !has_map {
            (row_count, reduced_rows / 2)
        } else {
            // A small map is latency-bound, so it gets one group per row.
            let is_small = channel_count * row_count <= RESIDENT_BLOCKS * block_rows;
            let needs_one_part = !is_forward && norm_count > 0 && has_map;
            let min_rows = match is_small && has_map && !needs_one_part {
                true => block_rows,
                false => self.count_max_part_rows(),
            };
            let part_rows = (reduced_rows / MAX_PARTS).next_multiple_of(block_rows);
            let part_rows = part_rows.max(min_rows).min(row_count);
            let group_rows = if is_small { 1 } else { GROUP_ROWS };
            let row_threads = part_rows.div_ceil(group_rows) * THREADS as usize / block_rows;
            (part_rows, row_threads.max(reduced_rows * norm_count / 8))
        };
        let channel_threads =
            (thread_count.next_power_of_two()).clamp(WARP_THREADS, THREADS as usize);
        let norm_threads = match channel_threads / norm_count.next_power_of_two() {
            threads if threads == channel_threads && reduced_rows > 4 * WARP_THREADS => threads,
            threads => threads.clamp(1, WARP_THREADS),
        };
        let part_count = row_count.div_ceil(part_rows);
        record.part_rows = part_rows as i32;
        record.part_count = part_count as i32;
        record.channel_threads = channel_threads as i32;
        record.norm_threads = norm_threads as i32;
        (channel_count * channel_threads).div_ceil(THREADS as usize) * part_count
    }

    /// Adds the phase of `map` to `record`, and returns the bytes that it moves. The backward pass
    /// has `overwrites`.
    fn add_map_phase(
        &mut self,
        map: &Map,
        overwrites: Option<&OverwriteFlags>,
        record: &mut Channels,
    ) -> usize {
        let inputs = self.add_input_channels(map.inputs.iter().enumerate(), overwrites);
        let outputs = self.add_output_channels([(map.output, None)]);
        let shape = self.plan[map.output].shape;
        let [y_axis, x_axis] = [shape.height, shape.width].map(|size| ConvAxis {
            inputs: size as i32,
            outputs: size as i32,
            taps: 1,
            stride: 1,
            first_offset: 0,
        });
        record.phases |= MAP_PHASE;
        let record = &mut record.map;
        *record = records::Map {
            y_axis,
            x_axis,
            inputs: inputs.table,
            outputs: outputs.table,
            view_flags: inputs.flags,
            computes_statistics: outputs.flags,
            kind: COPY,
            argmax_row: NONE,
            key: NONE,
            scale: 1.0,
            ..Default::default()
        };
        match &map.kind {
            MapKind::Copy => {}
            MapKind::Gate(index) => (record.kind, record.key) = (GATE, *index as i32),
            MapKind::Elementwise(function) => {
                (record.kind, record.key) = (FUNCTION, function.to_index() as i32);
            }
            MapKind::Dropout { probability, stage } => {
                record.key = self.tables.dropout_names.len() as i32;
                record.probability = *probability;
                record.scale = (1.0 - probability).recip();
                self.tables.dropout_names.push(stage.clone());
            }
            MapKind::Pool {
                pooling,
                axes,
                argmax_indices,
            } => {
                [record.y_axis, record.x_axis] = axes.map(Into::into);
                let window_size = axes[0].taps * axes[1].taps;
                (record.kind, record.scale) = match pooling {
                    Pooling::Max => (MAXIMUM, 1.0),
                    _ => (AVERAGE, (window_size as f32).recip()),
                };
                if let Some(indices) = *argmax_indices {
                    self.tables.argmax_buffers.insert(indices, window_size);
                    record.argmax_row = self.plan[indices].start as i32;
                    record.argmax_channel_rows = self.plan[indices].channel_rows as i32;
                }
            }
        }
        let read_count = overwrites.map_or(0, |_| {
            inputs.backward_read_count + inputs.count * usize::from(record.kind == FUNCTION)
        });
        let output_passes = 1 + usize::from(record.argmax_row != NONE);
        self.count_bytes(map.inputs[0].buffer, inputs.count + read_count)
            + self.count_bytes(map.output, output_passes * outputs.count)
    }
}
