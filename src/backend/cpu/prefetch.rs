//! Software prefetching, which overlaps a task's next memory reads with its arithmetic.

use super::memory::{FloatPtr, LINE_FLOATS};

/// More ranges would exceed L2.
const MAX_RANGES: usize = 768;
/// The rate's unit is cache lines per `RATE_WORK` row multiply-adds.
const RATE_WORK: usize = 1024;
/// A higher rate would only fill the processor's queue.
const MAX_RATE: usize = RATE_WORK / 2;

pub(super) struct Prefetcher {
    /// Each range's start and line count. The queue is `next..end`.
    ranges: [(FloatPtr, usize); MAX_RANGES],
    next: usize,
    end: usize,
    line_count: usize,
    rate: usize,
}

impl Prefetcher {
    /// `placeholder` initialises the unused ranges.
    pub fn new(placeholder: FloatPtr) -> Self {
        Self {
            ranges: [(placeholder, 0); MAX_RANGES],
            next: 0,
            end: 0,
            line_count: 0,
            rate: 0,
        }
    }

    pub fn clear_queue(&mut self) {
        (self.next, self.end, self.line_count) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn enqueue_range(&mut self, start: FloatPtr, float_count: usize) {
        if let Some(range) = self.ranges.get_mut(self.end) {
            *range = (start, float_count.div_ceil(LINE_FLOATS));
            self.end += 1;
            self.line_count += range.1;
        }
    }

    /// Sets the rate that empties the queue during `work` row multiply-adds.
    pub fn set_rate(&mut self, work: usize) {
        self.rate = (self.line_count * RATE_WORK / work.max(1)).min(MAX_RATE);
    }

    /// Prefetches the lines that the rate allows for `work` row multiply-adds.
    #[inline(always)]
    pub fn issue_prefetches(&mut self, work: usize) {
        let mut budget = 1 + work * self.rate / RATE_WORK;
        while budget > 0 && self.next < self.end {
            let (start, remaining) = &mut self.ranges[self.next];
            let count = budget.min(*remaining);
            (0..count).for_each(|line| (*start + line * LINE_FLOATS).prefetch_line());
            *start = *start + count * LINE_FLOATS;
            *remaining -= count;
            budget -= count;
            self.next += usize::from(*remaining == 0);
        }
    }
}
