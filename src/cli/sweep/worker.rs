//! The worker process that trains a sweep's runs, locally or under Slurm.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::{io, thread};

use clap::{Args, ValueEnum};

use crate::backend::cuda::Precision;
use crate::cli::arguments::DeviceArguments;
use crate::cli::reporter::{self, Reporter};
use crate::cli::{Reported, Result, hints, output};
use crate::sweep::{Sweep, SweepError, slurm};
use crate::train::{DeviceChoice, Event, TrainError};

#[derive(Args)]
pub struct Worker {
    #[arg(long)]
    role: Role,
    #[command(flatten)]
    hardware: DeviceArguments,
    directory: PathBuf,
    runs: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    /// The only worker of a pool, so it may draw a progress bar
    Alone,
    Pooled,
    Slurm,
}

/// The arguments of `netc` that precede the directory and the runs.
pub fn build_arguments(role: &str, device: DeviceChoice, precision: Precision) -> [String; 4] {
    [
        "sweep-worker".into(),
        format!("--role={role}"),
        format!("--device={device}"),
        format!("--precision={precision}"),
    ]
}

impl Worker {
    pub fn run_command(self) -> Result {
        let stop_flag = reporter::catch_signals();
        if self.role != Role::Slurm {
            let stop_flag = stop_flag.clone();
            thread::spawn(move || {
                io::copy(&mut io::stdin(), &mut io::sink()).ok();
                stop_flag.store(true, Ordering::Relaxed);
            });
        }
        let sweep = Sweep::open_directory(&self.directory)?;
        let mut outcome = Ok(());
        for name in &self.runs {
            let task = sweep.find_task(name)?;
            let device = slurm::open_device(self.hardware.device, self.hardware.precision);
            if let Err(error) = &device
                && !task.is_finished()
            {
                task.record_failure(&hints::describe_error(error).replace('\n', ". "))?;
            }
            let device = device?;
            let mut reporter = Reporter::from_sweep_run(name, device, self.role == Role::Alone);
            let result = task.train_run(device, &mut |event| {
                reporter.handle_event(event);
                // Nothing is saved before the first step, so a job that exited earlier, as during
                // SNIP, could be requeued indefinitely.
                let is_training = matches!(
                    event,
                    Event::Step(_) | Event::Validating { .. } | Event::Epoch(_)
                );
                let must_defer_stop = self.role == Role::Slurm && !is_training;
                match stop_flag.load(Ordering::Relaxed) && !must_defer_stop {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            });
            drop(reporter);
            match result {
                Ok(()) => {}
                Err(SweepError::Train(TrainError::Locked(_))) => {
                    output::print_note(format_args!("{name}: locked by another worker"))
                }
                Err(SweepError::Train(TrainError::Stopped)) => {
                    output::print_note(format_args!("{name}: stopped"));
                    if self.role == Role::Slurm && slurm::requeue_if_warned()? {
                        output::print_note(format_args!("{name}: requeued"));
                    }
                    return Err(Reported::Stopped.into());
                }
                Err(error) => {
                    // The remedies of a `TrainError` are flags of `netc train`.
                    let message = match hints::find_root_cause(&error).is::<TrainError>() {
                        true => error.summarise_error(),
                        false => hints::describe_error(&error),
                    };
                    output::print_note(format_args!("{name}: {message}"));
                    outcome = Err(Reported::Failed.into());
                }
            }
        }
        outcome
    }
}
