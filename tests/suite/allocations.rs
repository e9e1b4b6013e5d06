//! Counts the allocations of selected threads, while other tests run in parallel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

static ALLOCATION_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_TRACKED: Cell<bool> = const { Cell::new(false) };
}

pub fn track_current_thread() {
    IS_TRACKED.set(true);
}

pub fn get_allocation_count() -> usize {
    ALLOCATION_COUNT.load(Ordering::SeqCst)
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

impl CountingAllocator {
    fn record_allocation(&self) -> System {
        if IS_TRACKED.get() {
            ALLOCATION_COUNT.fetch_add(1, Ordering::SeqCst);
        }
        System
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { self.record_allocation().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { self.record_allocation().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { self.record_allocation().realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
