//! Runs a sweep on one machine. Each run is a process, so that a crash affects no other run.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use itertools::Itertools;

use super::Task;
use super::error::Result;
use crate::backend::cuda::{Cuda, CudaError};
use crate::files::FileError;
use crate::lower::{self, ExecutionMode, ParameterTable};
use crate::train::{self, DeviceChoice, TrainError};

/// A step has too little parallelism for many more threads than this.
const THREADS_PER_RUN: usize = 4;
/// A worker's memory besides its network, which is mostly images.
const WORKER_OVERHEAD_BYTES: u64 = 512 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The exit codes of a worker that has recorded its run's state: finished, failed and stopped.
const RECORDED_EXIT_CODES: [i32; 3] = [0, 1, 130];

/// The resources of one run at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub device: DeviceChoice,
    pub thread_count: usize,
}

/// Divides the machine into `job_count` slots. The default is one per GPU or, without GPUs, one per
/// [`THREADS_PER_RUN`] threads as far as memory allows.
pub fn allocate_slots(
    tasks: &[Task],
    choice: DeviceChoice,
    job_count: Option<usize>,
    mut report_unusable_gpu: impl FnMut(CudaError),
) -> Result<Vec<Slot>> {
    let thread_count = rayon::current_num_threads();
    let mut devices = Vec::new();
    match choice {
        DeviceChoice::Cpu => {}
        DeviceChoice::Cuda(ordinal) => {
            Cuda::probe_device(ordinal).map_err(TrainError::from)?;
            devices.push(choice);
        }
        DeviceChoice::Auto => match Cuda::count_devices() {
            Ok(count) => {
                for index in 0..count {
                    let result = Cuda::probe_device(index).map_err(&mut report_unusable_gpu);
                    devices.extend(result.map(|_| DeviceChoice::Cuda(index)));
                }
            }
            Err(CudaError::NoGpu(_)) => {}
            Err(error) => report_unusable_gpu(error),
        },
    }
    let job_count = match job_count {
        Some(job_count) => job_count,
        None if !devices.is_empty() => devices.len(),
        None if thread_count < 2 * THREADS_PER_RUN => 1,
        None => (thread_count / THREADS_PER_RUN).min(count_runs_within_memory(tasks)),
    };
    devices.extend(devices.is_empty().then_some(DeviceChoice::Cpu));
    let job_count = job_count.min(tasks.len()).max(1);
    let create_slot = |index: usize| Slot {
        device: devices[index % devices.len()],
        thread_count: ((thread_count + index) / job_count).max(1),
    };
    Ok((0..job_count).map(create_slot).collect())
}

/// The number of copies of the largest run that fit in host memory.
fn count_runs_within_memory(tasks: &[Task]) -> usize {
    let cells = tasks.iter().unique_by(|task| &task.cell.name);
    // A cell whose network cannot be loaded fails later, in its worker.
    let required_bytes = cells.filter_map(|Task { sweep, cell, .. }| {
        let (network, recipe) = (sweep.load_network(cell).ok()?, &cell.get_settings().recipe);
        let moment_count = recipe.optimizer.rule.count_moments();
        let mode = ExecutionMode::Training { moment_count };
        let table = ParameterTable::new(&network, 0);
        let error = lower::check_memory(&network, &table, recipe.batch, mode, 0).err();
        error.map(|error| error.required)
    });
    let run_bytes = WORKER_OVERHEAD_BYTES.saturating_add(required_bytes.max().unwrap_or(0));
    (train::get_host_memory() / run_bytes) as usize
}

/// Runs each task in the next free slot. The process from `create_command` must save and exit when
/// its standard input closes, which happens once `stop_flag` is set or this process is killed.
pub fn run_tasks(
    tasks: &[Task],
    slots: &[Slot],
    stop_flag: &AtomicBool,
    create_command: impl Fn(&Task, Slot) -> Command + Sync,
) -> Result<(), FileError> {
    let queue = Mutex::new(tasks.iter());
    let take_task = || queue.lock().expect("taking a task does not panic").next();
    let run_worker = |slot: Slot| {
        while let Some(task) = take_task().filter(|_| !stop_flag.load(Ordering::Relaxed)) {
            let reason = match supervise_process(create_command(task, slot), stop_flag) {
                Ok(status) if RECORDED_EXIT_CODES.map(Some).contains(&status.code()) => continue,
                // Ctrl-C also kills a worker that has not yet installed its signal handlers.
                _ if stop_flag.load(Ordering::Relaxed) => continue,
                Ok(status) => format!("its process exited ({status})"),
                Err(error) => format!("its process did not start: {error}"),
            };
            task.record_failure(&reason)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let spawn_worker = |&slot| scope.spawn(move || run_worker(slot));
        let workers = Vec::from_iter(slots.iter().map(spawn_worker));
        (workers.into_iter()).try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}

fn supervise_process(mut command: Command, stop_flag: &AtomicBool) -> io::Result<ExitStatus> {
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    while !stop_flag.load(Ordering::Relaxed) && child.try_wait()?.is_none() {
        thread::sleep(POLL_INTERVAL);
    }
    // This closes its standard input first.
    child.wait()
}
