use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use clap::Args;
use itertools::Itertools;
use same_file::is_same_file;

use super::Result;
use super::arguments::{DeviceArguments, ImageArguments, NetworkChanges, Program, RecipeFields};
use super::output::{self, format_percent};
use super::reporter::{self, Reporter};
use crate::source;
use crate::train::{self, Event, Job, NetworkSource, Overrides, Provenance, Run, Status};

const RUNS_DIRECTORY: &str = "runs";

#[derive(Args)]
pub struct Train {
    /// A .net file, or the name of one in the standard library [default: that of --resume or --init]
    #[arg(required_unless_present_any = ["init", "resume"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    changes: NetworkChanges,
    #[command(flatten)]
    fields: RecipeFields,
    /// The seed of subsets, masks, weights, shuffling, augmentation and dropout [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Disable augmentation
    #[arg(long)]
    no_augment: bool,
    #[command(flatten)]
    image: ImageArguments,
    /// Start from this run's weights and masks
    #[arg(long, value_name = "RUN")]
    init: Option<PathBuf>,
    /// Freeze a layer, an area, a pattern or readout; repeatable
    #[arg(long, value_name = "PATTERN")]
    freeze: Option<Vec<String>>,
    /// The run directory [default: runs/NAME, then runs/NAME-2, …]
    #[arg(long, short, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Resume the run from its checkpoint, with its original flags
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    hardware: DeviceArguments,
}

impl Train {
    pub fn run_command(mut self) -> Result {
        if self.resume && self.out.is_none() {
            self.out = self.find_run_to_resume()?;
        }
        let job = self.create_job()?;
        let run = match (&self.out, self.resume) {
            (Some(directory), false) => Run::create_directory(directory),
            (Some(directory), true) => Run::open_directory(directory),
            (None, _) => Run::create_numbered(&self.get_file_and_stem()?.1),
        }?;
        let (mut reporter, mut stop) = (Reporter::new(run.get_directory(), job.device), None);
        train::train(&job, Some(&run), &mut |event| {
            // Before this event there is nothing to save, so a signal may end the process.
            if let Event::Started(_) = event {
                stop = Some(reporter::catch_signals());
            }
            reporter.handle_event(event);
            match &stop {
                Some(stop) if stop.load(Ordering::Relaxed) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        let (last, directory) = (reporter.last_metrics.take(), run.get_directory().display());
        drop(reporter);
        match last {
            Some(last) => output::print_result(format_args!(
                "Saved {directory}: top-1 {}, top-5 {}",
                format_percent(last.val_top1),
                format_percent(last.val_top5)
            )),
            None => output::print_result(format_args!("{directory} has already finished")),
        }
    }

    /// Returns the network's file, and the default run directory without its number.
    fn get_file_and_stem(&self) -> Result<(PathBuf, PathBuf)> {
        let runs = Path::new(RUNS_DIRECTORY);
        if let Some(file) = &self.file {
            let stem = runs.join(file.file_stem().unwrap_or_default());
            return Ok((file.clone(), stem));
        }
        let message = "there is no run to resume; give a FILE to start one";
        let init = self.init.as_ref().ok_or(message)?;
        let mut name = init.file_name().unwrap_or_default().to_owned();
        name.push("-tuned");
        Ok((Run::find_network_file(init)?, runs.join(name)))
    }

    /// Finds the run that `--resume` continues when there is no `--out`.
    fn find_run_to_resume(&mut self) -> Result<Option<PathBuf>> {
        if let Some(directory) = self.file.take_if(|file| file.is_dir()) {
            return Ok(Some(directory));
        }
        if self.file.is_some() || self.init.is_some() {
            let (file, stem) = self.get_file_and_stem()?;
            return Ok(Run::find_last(&stem, &file));
        }
        let entries = Path::new(RUNS_DIRECTORY).read_dir().into_iter().flatten();
        let mut runs: BTreeMap<_, _> = (entries.flatten().map(|entry| entry.path()))
            .filter_map(|path| Some((path.clone(), Provenance::read_record(&path).ok()?.status)))
            .collect();
        let is_unfinished =
            |status: &Status| matches!(status, Status::Preparing | Status::Unfinished);
        if runs.values().any(is_unfinished) {
            runs.retain(|_, status| is_unfinished(status));
        }
        if runs.len() > 1 {
            let names = runs.keys().map(|path| path.display()).join(", ");
            return Err(format!("--resume matches any of {names}; choose one with --out").into());
        }
        Ok(runs.into_keys().next())
    }

    fn create_job(&self) -> Result<Job> {
        let directory = self.out.as_deref().filter(|_| self.resume);
        let previous = directory.map_or(Ok(None), Provenance::find_record)?;
        let recorded = previous.as_ref().and_then(|run| run.source.as_ref());
        let recorded = recorded.map_or_default(|source| NetworkChanges {
            set: source.set.clone(),
            pass: source.pass.clone(),
        });
        let changes = merge_changes(&self.changes, &recorded);
        let mut job = match directory.zip(previous) {
            Some((directory, previous)) if !self.has_file_outside(directory) => {
                if changes != recorded {
                    return Err("--set and --pass need a FILE to apply to".into());
                }
                let network = match previous.network {
                    Some(text) => source::parse("model.net", &text),
                    None => source::load(&Run::find_network_file(directory)?, &[]),
                };
                Job::new(network?.network, self.hardware.open_device()?)
            }
            _ => self.compile_job(changes)?,
        };
        job.overrides = Overrides {
            seed: self.seed,
            augment: self.no_augment.then(Vec::new),
            init: self.init.clone(),
            freeze: self.freeze.clone(),
            image: self.image.into(),
            ..self.fields.clone().into()
        };
        Ok(job)
    }

    /// Whether FILE is given, and is neither the run in `directory` nor its `model.net`.
    fn has_file_outside(&self, directory: &Path) -> bool {
        let paths = [directory.into(), directory.join("model.net")];
        let is_same = |file, path| is_same_file(file, path).unwrap_or(false);
        (self.file.as_ref()).is_some_and(|file| !paths.iter().any(|path| is_same(file, path)))
    }

    fn compile_job(&self, changes: NetworkChanges) -> Result<Job> {
        let (file, _) = self.get_file_and_stem()?;
        let program = Program { file, changes };
        let mut network = program.load_network()?;
        // The default augmentation of the parent's data may not suit other data.
        if let (None, Some(init)) = (&self.file, &self.init)
            && Overrides::from(self.fields.clone()).data.is_some()
            && Provenance::read_record(init)?.has_default_augmentation
        {
            let mut recipes = network.get_recipes().to_vec();
            recipes.iter_mut().for_each(|recipe| recipe.augment = None);
            network = network.with_recipes(recipes);
        }
        Ok(Job {
            base_directory: program.file.parent().unwrap_or(Path::new("")).into(),
            source: Some(NetworkSource {
                file: program.file.display().to_string(),
                set: program.changes.set,
                pass: program.changes.pass,
            }),
            ..Job::new(network, self.hardware.open_device()?)
        })
    }
}

/// Completes `given` with the `recorded` parameters and passes that it omits.
fn merge_changes(given: &NetworkChanges, recorded: &NetworkChanges) -> NetworkChanges {
    let mut merged = recorded.clone();
    for assignment in &given.set {
        if !recorded.set.contains(assignment) {
            merged.set.retain(|(name, _)| *name != assignment.0);
            merged.set.push(assignment.clone());
        }
    }
    if !given.pass.is_empty() {
        merged.pass.clone_from(&given.pass);
    }
    merged
}
