//! Printing a run's progress, and handling the signals that stop it.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use indicatif::HumanCount;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::output::format_percent;
use super::progress::Bar;
use super::status::INTERRUPTED_STATUS;
use crate::data::Source;
use crate::train::{Device, Event, Metrics, Progress, Start};

/// Returns a flag that termination signals set. A second SIGINT exits immediately.
pub fn catch_signals() -> Arc<AtomicBool> {
    let [stop, was_interrupted] = [(); 2].map(|()| Arc::<AtomicBool>::default());
    let mut signals = vec![SIGINT, SIGTERM];
    #[cfg(unix)]
    {
        // Schedulers send these before a job's time limit.
        signals.extend([libc::SIGUSR1, libc::SIGUSR2]);
        // `nohup` ignores SIGHUP so that the run outlives its terminal.
        signals.extend(Some(libc::SIGHUP).filter(|&signal| !is_signal_ignored(signal)));
    }
    let register_stop = |signal| flag::register(signal, stop.clone()).map(drop);
    let status = INTERRUPTED_STATUS.into();
    flag::register_conditional_shutdown(SIGINT, status, was_interrupted.clone())
        .and_then(|_| flag::register(SIGINT, was_interrupted))
        .and_then(|_| signals.into_iter().try_for_each(register_stop))
        .expect("these signals can be caught");
    stop
}

#[cfg(unix)]
fn is_signal_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with a null action the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

enum Subject<'a> {
    Directory(&'a Path),
    /// One run of a sweep, whose name starts each line.
    Named(&'a str),
}

pub struct Reporter<'a> {
    subject: Subject<'a>,
    device: Device,
    bar: Bar,
    has_bar: bool,
    epoch_count: usize,
    step_count: usize,
    pub last_metrics: Option<Metrics>,
}

impl<'a> Reporter<'a> {
    pub fn new(directory: &'a Path, device: Device) -> Self {
        Self {
            subject: Subject::Directory(directory),
            device,
            bar: Bar::default(),
            has_bar: true,
            epoch_count: 0,
            step_count: 0,
            last_metrics: None,
        }
    }

    pub fn from_sweep_run(name: &'a str, device: Device, has_bar: bool) -> Self {
        Self {
            subject: Subject::Named(name),
            has_bar,
            ..Self::new(Path::new(name), device)
        }
    }

    pub fn handle_event(&mut self, event: Event) {
        match event {
            Event::Downloading(download) => self.bar.show_download(download),
            Event::Note(note) => self.print_note(note),
            Event::Scoring {
                completed,
                batch_count: batches,
            } => {
                if completed == 0 && matches!(self.subject, Subject::Directory(_)) {
                    self.print_note("Choosing masks by SNIP.");
                }
                self.show_task("SNIP", completed, batches, String::new());
            }
            Event::Started(start) => self.report_start(start),
            Event::Step(progress) => self.report_step(progress),
            Event::Validating { .. } => {}
            Event::Epoch(metrics) => self.report_epoch(metrics),
        }
    }

    fn print_note(&self, text: impl Display) {
        match self.subject {
            Subject::Directory(_) => self.bar.print_note(text),
            Subject::Named(name) => self.bar.print_note(format_args!("{name}: {text}")),
        }
    }

    fn show_task(&mut self, task: &str, completed: usize, total: usize, message: String) {
        if self.has_bar {
            self.bar.show_task(task, completed, total, message);
        }
    }

    fn report_start(&mut self, start: Start) {
        let recipe = &start.settings.recipe;
        self.epoch_count = recipe.epochs;
        self.step_count = recipe.epochs * start.steps_per_epoch;
        let parameters = HumanCount(start.parameter_count as u64);
        let device = self.device.describe_hardware();
        let augmentation = recipe.describe_augmentation();
        match self.subject {
            Subject::Named(_) => self.print_note(format_args!(
                "Training {parameters} parameters on {device}, with {}, {augmentation}.",
                recipe.data
            )),
            Subject::Directory(directory) => self.print_note(format_args!(
                "Training {parameters} parameters on {device} into {}.\n\
                 Recipe {}: {} training and {} validation images of {}, in {} classes, {augmentation}.",
                directory.display(),
                recipe.name,
                HumanCount(start.training_image_count as u64),
                HumanCount(start.validation_image_count as u64),
                recipe.data,
                start.class_count,
            )),
        }
        if start.frozen_parameter_count > 0 {
            let frozen = HumanCount(start.frozen_parameter_count as u64);
            self.print_note(format_args!("{frozen} of the parameters are frozen."));
        }
        if recipe.data == Source::GENERATED_NAME && matches!(self.subject, Subject::Directory(_)) {
            self.print_note(
                "These images are generated coloured bars. For CIFAR-10, add --data cifar10.",
            );
        }
        if start.completed_step_count > 0 {
            let (step, total) = (start.completed_step_count, self.step_count);
            self.print_note(format_args!("Resuming after step {step} of {total}."));
        }
    }

    fn report_step(&mut self, progress: Progress) {
        let loss = progress.training.loss;
        let top1 = format_percent(progress.training.top1);
        let message = format!(
            "epoch {}/{}  loss {loss:.3}  top-1 {top1}  {:.0} images/s",
            progress.epoch, self.epoch_count, progress.images_per_second
        );
        self.show_task("", progress.completed_step_count, self.step_count, message);
    }

    fn report_epoch(&mut self, metrics: &Metrics) {
        self.print_note(format_args!(
            "epoch {}/{}  loss {:.3}  top-1 {}  validation top-1 {}  top-5 {}  {:.1} s",
            metrics.epoch,
            self.epoch_count,
            metrics.train_loss,
            format_percent(metrics.train_top1),
            format_percent(metrics.val_top1),
            format_percent(metrics.val_top5),
            metrics.seconds,
        ));
        self.last_metrics = Some(metrics.clone());
    }
}
