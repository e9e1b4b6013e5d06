//! Buffer reuse: each buffer holds rows of the arena only during its lifetime.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Buffer, PlanDraft};

/// Sets every buffer's rows, which it keeps for `reuse_delay` levels after its last use. Sizes
/// saturate, for the memory estimate.
pub fn allocate_buffers(plan: &mut PlanDraft, reuse_delay: usize) {
    let block_count = plan.options.count_blocks();
    for buffer in &mut plan.buffers {
        // An odd stride spreads the channels of a pixel over the cache's sets, and one of 17 more
        // than a multiple of 32 does so for a tile of 16 pixels.
        let rows = block_count.saturating_mul(buffer.shape.count_pixels());
        buffer.channel_rows = match rows {
            ..8 => rows,
            8..512 => rows | 1,
            _ => (rows.saturating_add(14) | 31) - 14,
        };
    }
    let (lifetimes, level_count) = (plan.find_lifetimes(), plan.levels.len());
    let [mut first_uses, mut last_uses] = [(); 2].map(|_| vec![Vec::new(); level_count + 1]);
    for (index, lifetime) in lifetimes.iter().enumerate() {
        first_uses[lifetime.start].push(index);
        last_uses[level_count.min(reuse_delay.saturating_add(lifetime.end - 1))].push(index);
    }
    let count_rows = |buffer: &Buffer| buffer.channel_rows.saturating_mul(buffer.shape.channels);
    let mut arena = Arena::default();
    for (mut allocated, freed) in first_uses.into_iter().zip(last_uses).take(level_count) {
        allocated.sort_by_key(|&index| {
            Reverse((lifetimes[index].end, count_rows(&plan.buffers[index])))
        });
        for index in allocated {
            plan.buffers[index].start = arena.allocate_rows(count_rows(&plan.buffers[index]));
        }
        for buffer in freed.into_iter().map(|index| &plan.buffers[index]) {
            arena.free_rows(buffer.start, count_rows(buffer));
        }
    }
    plan.arena_rows = arena.end;
}

/// A best-fit allocator that merges adjacent gaps.
#[derive(Default)]
struct Arena {
    end: usize,
    /// Each gap's length by its start, and the same gaps as (length, start).
    gaps: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn allocate_rows(&mut self, rows: usize) -> usize {
        if let Some(&(length, start)) = self.by_length.range((rows, 0)..).next() {
            self.remove_gap(start);
            self.free_rows(start + rows, length - rows);
            return start;
        }
        let start = self.remove_gap_ending_at(self.end);
        self.end = start.saturating_add(rows);
        start
    }

    fn free_rows(&mut self, start: usize, rows: usize) {
        let end = start.saturating_add(rows);
        if start < end {
            let (start, end) = (self.remove_gap_ending_at(start), end + self.remove_gap(end));
            self.remove_gap(start);
            self.gaps.insert(start, end - start);
            self.by_length.insert((end - start, start));
        }
    }

    /// Removes the gap at `start`, if there is one, and returns its length.
    fn remove_gap(&mut self, start: usize) -> usize {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }

    /// Removes the gap that ends at `end`, if there is one, and returns its start.
    fn remove_gap_ending_at(&mut self, end: usize) -> usize {
        match self.gaps.range(..end).next_back() {
            Some((&start, &length)) if start + length == end => end - self.remove_gap(start),
            _ => end,
        }
    }
}
