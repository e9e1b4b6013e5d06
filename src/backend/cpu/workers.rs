//! Runs a step's tasks on the rayon pool. A step has hundreds of levels of a few microseconds each,
//! so the workers run for the whole step and spin at the barriers between levels.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::memory::AlignedBuffer;

/// The spin count after which a waiting thread yields its core.
const MAX_SPINS: usize = 2000;

#[derive(Clone, Copy)]
pub(super) struct Task {
    pub job: usize,
    /// Its index among the job's tasks.
    pub index: usize,
    /// The count of tasks in earlier levels.
    pub level_start: usize,
}

/// Calls `run_task` once per task, after all tasks of earlier levels have finished. `tasks` must
/// consist of whole levels. There is at most one worker per `scratch` buffer, and one is enough,
/// because a worker waits only for tasks that have started.
pub(super) fn run_tasks(
    tasks: &[Task],
    scratch: &mut [AlignedBuffer],
    run_task: impl Fn(Task, &mut AlignedBuffer) + Sync,
) {
    let skipped_count = tasks.first().map_or(0, |task| task.level_start);
    let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(skipped_count));
    let has_panicked = AtomicBool::new(false);
    fork_workers(scratch, &|scratch| {
        let _guard = PanicGuard(&has_panicked);
        while let Some(&task) = tasks.get(started.fetch_add(1, Ordering::Relaxed)) {
            let mut spin_count = 0;
            while finished.load(Ordering::Acquire) < task.level_start {
                if has_panicked.load(Ordering::Relaxed) {
                    return;
                }
                spin_count += 1;
                if spin_count < MAX_SPINS {
                    std::hint::spin_loop();
                } else {
                    std::thread::yield_now();
                }
            }
            run_task(task, scratch);
            finished.fetch_add(1, Ordering::Release);
        }
    });
}

/// Uses `join`, the only rayon primitive that does not allocate.
fn fork_workers(scratch: &mut [AlignedBuffer], work: &(impl Fn(&mut AlignedBuffer) + Sync)) {
    if let [buffer] = scratch {
        return work(buffer);
    }
    let (left, right) = scratch.split_at_mut(scratch.len() / 2);
    rayon::join(|| fork_workers(left, work), || fork_workers(right, work));
}

/// Releases the waiting threads if this thread panics.
struct PanicGuard<'a>(&'a AtomicBool);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}
