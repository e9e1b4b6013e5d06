//! The lists of non-zero weights that the sparse kernels read.

use super::builder::{Builder, Job};
use super::input_groups::InputGroup;
use crate::backend::cuda::kernel::Kernel;
use crate::backend::cuda::records::{Conv, Segment, SparseEntry};

/// A non-zero weight.
struct Weight {
    output: usize,
    input: usize,
    /// The first row of the output channel's gradient.
    gradient_row: i32,
    /// The entry that multiplies the weight by its input.
    entry: SparseEntry,
}

impl Builder<'_> {
    pub(super) fn build_sparse_forward(&mut self, groups: &[InputGroup], record: &mut Conv) -> Job {
        let count = groups[0].output_channels.count;
        let add_segment = |group| self.add_entries(group, count, |w| (w.output, w.entry));
        let segments: Vec<_> = groups.iter().map(add_segment).collect();
        record.segments = self.tables.add_records(&segments);
        let row_count = count * self.count_rows(groups[0].get_first_output());
        self.create_row_job(Kernel::SparseForward, row_count)
    }

    pub(super) fn build_sparse_input_gradient(
        &mut self,
        group: &InputGroup,
        record: &mut Conv,
    ) -> Job {
        let (input, count) = (group.get_first_input(), group.input_channels.count);
        let [y_stride, x_stride] = input.axes.map(|axis| axis.stride as i32);
        let [y_phases, x_phases] = input.axes.map(|axis| axis.stride.min(axis.taps));
        let segment = self.add_entries(group, count * y_phases * x_phases, |weight| {
            let SparseEntry { y, x, operand, .. } = weight.entry;
            let (y_phase, x_phase) = ((y % y_stride) as usize, (x % x_stride) as usize);
            let list = (weight.input * y_phases + y_phase) * x_phases + x_phase;
            let (row, y, x) = (weight.gradient_row, -y / y_stride, -x / x_stride);
            (list, SparseEntry { row, y, x, operand })
        });
        record.segments = self.tables.add_records(&[segment]);
        let row_count = count * self.count_rows(input.view.buffer);
        self.create_row_job(Kernel::SparseInputGrad, row_count)
    }

    pub(super) fn build_sparse_weight_gradient(
        &mut self,
        group: &InputGroup,
        record: &mut Conv,
    ) -> Job {
        let segment = self.add_entries(group, 1, |mut weight| {
            weight.entry.operand = weight.gradient_row;
            (0, weight.entry)
        });
        record.segments = self.tables.add_records(&[segment]);
        let id = group.get_first_kernel().parameter;
        let parts = self.count_image_blocks();
        (record.gradients, record.part_stride) = self.add_parameter_gradient(id, parts);
        let row_count = segment.entry_count as usize * parts;
        self.create_row_job(Kernel::SparseWeightGrad, row_count)
    }

    /// Returns the segment of `group`. For each weight, `assign_entry` returns the index of its
    /// list, below `list_count`, and its entry.
    fn add_entries(
        &mut self,
        group: &InputGroup,
        list_count: usize,
        assign_entry: impl Fn(Weight) -> (usize, SparseEntry),
    ) -> Segment {
        let (kernel, view) = (group.get_first_kernel(), &group.get_first_input().view);
        let [height, width] = group.get_first_input().axes.map(|axis| axis.taps);
        let start = self.layout.get_contiguous_placement(kernel.parameter).start;
        let positions = &self.plan[kernel.parameter].positions;
        let positions = positions.as_deref().expect("a sparse kernel is masked");
        let mut entries = Vec::new();
        for (index, position) in positions.iter().map(|&p| p as usize).enumerate() {
            let output = position / (width * height * kernel.channels);
            let input = position / (width * height) % kernel.channels;
            let (row, _) = self.get_first_rows(view.buffer, view.channels[input] as usize);
            let [y, x] = [position / width % height, position % width].map(|tap| tap as i32);
            let operand = (start + index) as i32;
            entries.push(assign_entry(Weight {
                output,
                input,
                gradient_row: self.get_first_rows(group.get_first_output(), output).1,
                entry: SparseEntry { row, y, x, operand },
            }));
        }
        entries.sort_by_key(|&(list, _)| list);
        let find_start = |list| entries.partition_point(|entry| entry.0 < list) as i32;
        let starts: Vec<_> = (0..=list_count).map(find_start).collect();
        let entries: Vec<_> = entries.into_iter().map(|(_, entry)| entry).collect();
        Segment {
            entries: self.tables.add_records(&entries),
            entry_count: entries.len() as i32,
            lists: self.tables.add_records(&starts),
            ..group.segment
        }
    }
}
