//! The update of a parameter with several uses. A task updates a range of its values.

use super::builder::Builder;
use super::context::Context;
use super::partition::Partition;
use crate::ir::ParameterId;

const TASK_VALUES: usize = 4096;

pub(super) struct SharedUpdate {
    /// A `(value index, slot)` pair for each value of each copy, sorted.
    entries: Vec<(usize, usize)>,
    pub values: Partition,
}

impl SharedUpdate {
    /// Every use of the parameter must have been placed.
    pub fn new(builder: &Builder, id: ParameterId) -> Self {
        let parameter = &builder.plan[id];
        let mut entries = Vec::new();
        let placement = &builder.layout.placements[id.to_index()];
        placement.visit_slots(parameter, |index, slot| entries.push((index, slot)));
        entries.sort_unstable();
        let values = Partition::with_max_size(parameter.value_count, TASK_VALUES);
        Self { entries, values }
    }

    /// # Safety
    /// The [task contract](super::context).
    pub unsafe fn run_task(&self, task: usize, context: &Context) {
        let (values, updater) = (self.values.get_chunk(task), context.get_updater());
        let find_entry = |value| self.entries.partition_point(|entry| entry.0 < value);
        let entries = &self.entries[find_entry(values.start)..find_entry(values.end)];
        for copies in entries.chunk_by(|a, b| a.0 == b.0) {
            let slots = copies.iter().map(|entry| entry.1);
            // SAFETY: the plan orders every use before the update, and tasks partition the values.
            unsafe {
                let read_term = |slot| updater.use_gradients.read_float(slot);
                let gradient = slots.clone().map(read_term).sum();
                slots.for_each(|slot| updater.apply_gradients(slot, &[gradient], 1.0));
            }
        }
    }
}
