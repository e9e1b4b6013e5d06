//! The storage of partial gradients, and the jobs that apply the optimizer to their sums.

use super::builder::{Builder, Job, allocate_elements};
use super::parameters::{Matrix, Placement};
use crate::backend::cuda::kernel::Kernel;
use crate::backend::cuda::records::{Conv, NONE, SharedUpdate, SharedUse, THREADS, Update};
use crate::ir::ParameterId;
use crate::lower::UpdateMode;

impl Builder<'_> {
    /// Returns the bytes that the update of one value moves, with a gradient in `parts` parts.
    pub(super) fn count_update_bytes(&self, parts: usize) -> usize {
        (2 * (1 + self.plan.options.mode.count_moments()) + parts) * size_of::<f32>()
    }

    /// Allocates `parts` partial gradients of a contiguous parameter. Returns their offset and
    /// their stride.
    pub(super) fn add_parameter_gradient(&mut self, id: ParameterId, parts: usize) -> (i32, i32) {
        let placement = self.layout.get_contiguous_placement(id);
        let count = self.plan[id].value_count;
        self.add_gradient(&[placement], count, parts, NONE)
    }

    /// Sets the gradient fields of `record`. If `parts` is 0, its kernel updates `matrix` itself.
    pub(super) fn add_matrix_gradient(&mut self, matrix: &Matrix, parts: usize, record: &mut Conv) {
        let get_parameter = |id: ParameterId| &self.plan[id];
        let mut placements = matrix.placements.iter();
        if placements.any(|placement| get_parameter(placement.parameter).positions.is_some()) {
            let mut bits = vec![0u32; matrix.length.div_ceil(32)];
            for placement in &matrix.placements {
                placement.visit_offsets(self.plan, |_, offset| {
                    bits[(offset - matrix.start) / 32] |= 1 << ((offset - matrix.start) % 32);
                });
            }
            record.mask = self.tables.add_records(&bits);
        }
        let gradient = self.add_gradient(&matrix.placements, matrix.length, parts, record.mask);
        if parts > 0 {
            (record.gradients, record.part_stride) = gradient;
        }
    }

    /// `placements` lie in the `count` values from the first one's start, and have one update mode.
    fn add_gradient(
        &mut self,
        placements: &[Placement],
        count: usize,
        parts: usize,
        mask: i32,
    ) -> (i32, i32) {
        let (weights, stride) = (placements[0].start as i32, count.next_multiple_of(4));
        let gradients = allocate_elements(&mut self.tables.gradient_count, stride * parts);
        let (parts, part_stride) = (parts as i32, stride as i32);
        let describe_update = |gradients, parts: i32| Update {
            weights,
            count: count as i32,
            gradients,
            parts,
            part_stride,
            part_threads: (parts as u32 / 8).next_power_of_two().min(16) as i32,
            mask,
        };
        match self.plan[placements[0].parameter].update {
            UpdateMode::Frozen => {}
            UpdateMode::Fused => {
                self.updates[0].extend((parts > 0).then(|| describe_update(gradients, parts)));
                self.updates[1].push(describe_update(weights, 1));
            }
            UpdateMode::Separate => {
                for placement in placements {
                    let key = (placement.parameter, placement.start);
                    self.shared_uses.entry(key).or_default().push(SharedUse {
                        offsets: NONE,
                        gradients: gradients - weights,
                        parts,
                        part_stride,
                    });
                }
            }
        }
        (gradients, part_stride)
    }

    /// Adds the two updates of a shared parameter: from its partial gradients, and from the store.
    pub(super) fn add_shared_update(&mut self, id: ParameterId) {
        let count = self.plan[id].value_count;
        let mut uses = Vec::new();
        for placement in &self.layout.placements[id.to_index()] {
            let mut table = vec![NONE; count];
            placement.visit_offsets(self.plan, |index, offset| table[index] = offset as i32);
            let offsets = self.tables.add_records(&table);
            // A copy without a gradient still receives the new weights.
            let gradients = self.shared_uses.remove(&(id, placement.start));
            let gradients = gradients.unwrap_or(vec![SharedUse::default()]).into_iter();
            uses.extend(gradients.map(|gradient| SharedUse {
                offsets,
                ..gradient
            }));
        }
        let word_count = uses.iter().map(|entry| 2 + entry.parts as usize).sum();
        let mut record = SharedUpdate {
            uses: self.tables.add_records(&uses),
            use_count: uses.len() as i32,
            count: count as i32,
            reads_store: 0,
        };
        for level in [self.schedule_index.0, self.plan.levels.len() + 1] {
            self.schedule_index = (level, 0);
            let job = Job::new(Kernel::SharedUpdate, count.div_ceil(THREADS as usize));
            self.add_job(job, count * self.count_update_bytes(word_count), record);
            record.reads_store = 1;
        }
    }

    pub(super) fn add_updates(&mut self) {
        let levels = self.plan.levels.len()..;
        for (level, updates) in levels.zip(std::mem::take(&mut self.updates)) {
            self.schedule_index = (level, 0);
            for update in updates {
                let thread_count = update.part_stride as usize / 4 * update.part_threads as usize;
                let mut job = Job::new(Kernel::Update, thread_count.div_ceil(THREADS as usize));
                job.latency = update.parts.into();
                let bytes = update.count as usize * self.count_update_bytes(update.parts as usize);
                self.add_job(job, bytes, update);
            }
        }
    }
}
