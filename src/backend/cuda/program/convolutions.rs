//! The jobs of convolutions: the forward pass, the input gradient and the weight gradient.

use super::builder::{Builder, Job, allocate_elements};
use super::input_groups::InputGroup;
use super::tiling::MatrixProduct;
use super::tuning::Product;
use crate::backend::cuda::kernel::Kernel;
use crate::backend::cuda::records::Conv;
use crate::lower::UpdateMode;
use crate::lower::plan::{BufferId, Convolution, OverwriteFlags};

impl<'a> Builder<'a> {
    pub(super) fn add_forward(&mut self, conv: &'a Convolution) {
        let groups = self.group_inputs(conv, None);
        let mut record = groups[0].describe_conv();
        record.segment_count = groups.len() as i32;
        let mut job = match conv.is_sparse {
            true => self.build_sparse_forward(&groups, &mut record),
            false => self.build_dense_job(Product::Forward, &groups, &mut record),
        };
        for group in &groups {
            record.view_flags |= group.input_channels.flags;
            job.cost += group.cost;
            job.access.reads.extend(group.iter_input_buffers());
        }
        job.access.writes.extend(conv.iter_output_buffers());
        job.subject = Some(conv.outputs[0].buffer);
        let bytes = self.count_bytes(conv.outputs[0].buffer, groups[0].output_channels.count);
        self.add_job(job, bytes * (1 + usize::from(conv.accumulates)), record);
    }

    pub(super) fn add_backward(&mut self, conv: &'a Convolution, overwrites: &OverwriteFlags) {
        let plan = self.plan;
        let get_gradient = |buffer: BufferId| plan[buffer].gradient;
        let is_trained = plan.get_update_mode(conv) != UpdateMode::Frozen;

        for group in &self.group_inputs(conv, Some(overwrites)) {
            let (groups, mut jobs) = (std::slice::from_ref(group), Vec::new());
            // A matrix is empty if all its taps read only padding.
            if is_trained && group.matrix.is_none_or(|matrix| matrix.length > 0) {
                let (kind, mut record) = (Product::WeightGrad, group.describe_conv());
                let job = match conv.is_sparse {
                    true => self.build_sparse_weight_gradient(group, &mut record),
                    false => self.build_dense_job(kind, groups, &mut record),
                };
                jobs.push((job, record));
            }
            let gradients = Vec::from_iter(group.iter_input_buffers().filter_map(get_gradient));
            if !gradients.is_empty() {
                let mut record = group.describe_conv();
                let mut job = match conv.is_sparse {
                    true => self.build_sparse_input_gradient(group, &mut record),
                    false => self.build_dense_job(Product::InputGrad, groups, &mut record),
                };
                job.access.writes = gradients;
                let input = group.get_first_input().view.buffer;
                job.cost.bytes += self.count_bytes(input, group.input_channels.backward_read_count);
                jobs.push((job, record));
            }
            let bytes = self.count_bytes(group.get_first_output(), group.output_channels.count);
            for (mut job, record) in jobs {
                let gradients = conv.iter_output_buffers().filter_map(get_gradient);
                job.access.reads = gradients.chain(group.iter_input_buffers()).collect();
                job.subject = Some(group.get_first_output());
                job.cost += group.cost;
                self.add_job(job, bytes, record);
            }
        }
    }

    /// Chooses a tiling, and allocates the partial sums that it needs.
    fn build_dense_job(&mut self, kind: Product, groups: &[InputGroup], record: &mut Conv) -> Job {
        let segments = Vec::from_iter(groups.iter().map(|group| group.segment));
        record.segments = self.tables.add_records(&segments);
        let product = self.describe_product(kind, groups);
        let entry = self.tilings.entry(product.clone());
        let (tiling, latency) = *entry.or_insert_with_key(MatrixProduct::choose_tiling);
        [record.height, record.width] = product.size.map(|size| size as i32);
        [record.patch_height, record.patch_width] = tiling.patch.map(|size| size as i32);
        [record.patch_rows, record.patch_columns] =
            [0, 1].map(|axis| product.size[axis].div_ceil(tiling.patch[axis]) as i32);
        record.pixel_rows = product.pixel_rows as i32;
        record.tile_rows = tiling.tile_rows as i32;
        record.row_tiles = tiling.row_tiles as i32;
        record.split_count = tiling.split_count as i32;

        let kernel = match kind {
            Product::Forward => Kernel::ConvForward(tiling.get_tile_size()),
            Product::InputGrad => Kernel::ConvInputGrad(tiling.get_tile_size()),
            Product::WeightGrad => Kernel::ConvWeightGrad(tiling.get_tile_size()),
        };
        let tile_count = product.count_tiles(tiling);
        let mut job = Job::new(kernel, tile_count * tiling.split_count);
        job.latency = latency;
        if let (Product::WeightGrad, Some(matrix)) = (kind, groups[0].matrix) {
            let mut parts = tiling.split_count * tiling.patch[0] * tiling.patch[1];
            if parts == 1 && self.plan.get_update_mode(groups[0].conv) == UpdateMode::Fused {
                parts = 0;
                job.cost.bytes = matrix.length * self.count_update_bytes(0);
            }
            self.add_matrix_gradient(matrix, parts, record);
        } else if tiling.split_count > 1 {
            let vector_count = job.blocks * tiling.tile_rows * self.format.lanes / 4;
            let launch = self.get_launch(kernel);
            record.split_sums = allocate_elements(&mut launch.split_sum_count, vector_count);
            record.split_counters = allocate_elements(&mut launch.split_counter_count, tile_count);
        }
        job
    }

    fn describe_product(&self, kind: Product, groups: &[InputGroup]) -> MatrixProduct {
        let (first, axes) = (&groups[0], groups[0].get_first_input().axes);
        let output_count = first.matrix.map_or(0, |matrix| matrix.padded_output_count);
        let (size, pixel_rows, segments) = if kind == Product::InputGrad {
            let size = axes.map(|axis| axis.inputs);
            (size, first.input_channels.count, vec![(axes, output_count)])
        } else {
            let size = axes.map(|axis| axis.outputs);
            let segments =
                (groups.iter()).map(|g| (g.get_first_input().axes, g.input_channels.count));
            (size, output_count, segments.collect())
        };
        let key = (self.schedule_index.0, kind);
        MatrixProduct {
            kind,
            is_last: kind == Product::WeightGrad && self.plan.levels.len() - key.0 <= 3,
            min_block_percent: self.min_block_percents.get(&key).copied().unwrap_or(0),
            variant: self.tuning.get_variant(key),
            format: self.format,
            image_blocks: self.count_image_blocks(),
            size,
            pixel_rows,
            segments,
            multiprocessor_count: self.multiprocessor_count,
            concurrent_count: self.dense_count,
        }
    }
}
