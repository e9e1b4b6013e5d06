mod results;
mod worker;

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;

use clap::Args;

use super::arguments::{DeviceArguments, NetworkChanges, RecipeFields};
use super::arguments::{create_count_parser, parse_assignment};
use super::progress::Bar;
use super::{Result, data, hints, output, reporter};
use crate::diagnostic::format_list;
use crate::limits;
use crate::source::sweeps::SweepOverrides;
use crate::sweep::slurm::{self, Submission};
use crate::sweep::{Design, Draft, Request, Sweep, SweepError, Task, pool, select_cells};
use crate::train::{DeviceChoice, Overrides, Run};

pub use worker::Worker;

#[derive(Args)]
pub struct SweepCommand {
    /// A .net file, a standard library file, or the directory of a sweep to resume
    #[arg(value_name = "FILE|DIRECTORY")]
    source: PathBuf,
    /// Train only the cells with this name or these labels, as in H1 or width=8,lr=0.1
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Concurrent runs [default: one per GPU, or one per 4 threads; with --slurm, all]
    #[arg(long, short, value_name = "N", value_parser = create_count_parser(1 << 16))]
    jobs: Option<usize>,
    #[command(flatten)]
    hardware: DeviceArguments,
    /// Submit the runs as a Slurm job array
    #[arg(long)]
    slurm: bool,
    /// List the runs, and write nothing
    #[arg(long, conflicts_with_all = ["slurm", "results", "json"])]
    dry_run: bool,
    /// Show the current results without training
    #[arg(long, conflicts_with = "slurm")]
    results: bool,
    /// Print all tables as one JSON object instead of the summary
    #[arg(long, conflicts_with = "slurm")]
    json: bool,
    /// As --results, but with the analyses; Slurm runs this after the array
    #[arg(long, hide = true)]
    gather: bool,
    /// With --slurm: options for sbatch, as in -- --partition=gpu --gpus=1 --time=4:00:00
    #[arg(last = true, value_name = "SBATCH_OPTIONS", requires = "slurm")]
    sbatch: Vec<String>,
    #[command(flatten, next_help_heading = "What to train, with a FILE")]
    grid: Grid,
}

#[derive(Args, Default, PartialEq)]
struct Grid {
    /// Shorten every recipe to at most 5 epochs of one-cycle, and apply the file's `short` block
    #[arg(long)]
    short: bool,
    /// Add an axis: a `param`, pass, network, recipe, data, epochs, batch, lr or limit
    #[arg(long, value_name = "NAME=A,B,…", value_parser = parse_assignment)]
    vary: Vec<(String, String)>,
    /// Train each cell with seeds 0 to N-1 [default: the file's, or 1]
    #[arg(long, value_name = "N", value_parser = create_count_parser(limits::MAX_SWEEP_RUNS as u64))]
    seeds: Option<usize>,
    /// Remove unlisted cells and seeds from the tables, and keep their files
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    changes: NetworkChanges,
    #[command(flatten)]
    fields: RecipeFields,
    /// The sweep's directory [default: sweeps/NAME, or sweeps/NAME-short]
    #[arg(long, short, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
}

impl SweepCommand {
    pub fn run_command(self, threads: Option<usize>) -> Result {
        if self.source.is_dir() && Run::find_network_file(&self.source).is_err() {
            if self.grid != Grid::default() || self.dry_run {
                let problem =
                    "a sweep directory has a fixed plan; give its .net file to change or list it";
                return Err(problem.into());
            }
            return self.run_sweep(&Sweep::open_directory(&self.source)?, None, threads);
        }
        let design = self.grid.compile_design(&self.source)?;
        let selected = select_cells(&design.cells, &self.only)?;
        let directory = self.grid.get_output_directory(&self.source);
        if self.dry_run {
            results::print_cells(&design, &selected)?;
        }
        let mut bar = Bar::default();
        let draft = design.create_draft(&directory, &mut |download| bar.show_download(download))?;
        drop(bar);
        if self.results && !draft.sweep.is_saved() {
            Sweep::open_directory(&directory)?;
            let directory = directory.display();
            let problem = format!(
                "{directory} was planned from another file or other flags\n\
                 `netc sweep {directory} --results` shows the stored plan's results."
            );
            return Err(problem.into());
        }
        if !draft.retained_cell_names.is_empty() {
            output::print_note(format_args!(
                "The tables keep these cells from earlier commands, unless you pass --prune: {}.",
                format_list(&draft.retained_cell_names, "and"),
            ));
        }
        match self.dry_run {
            true => Ok(()),
            false => self.run_sweep(&draft.sweep, (!self.results).then_some(&draft), threads),
        }
    }

    fn run_sweep(&self, sweep: &Sweep, unsaved: Option<&Draft>, threads: Option<usize>) -> Result {
        let mut selected = sweep.select_tasks(&self.only)?;
        let retained_names = unsaved.iter().flat_map(|draft| &draft.retained_cell_names);
        let retained_names = HashSet::<_>::from_iter(retained_names);
        selected.retain(|task| !retained_names.contains(&task.cell.name));
        let mut pending = selected.clone();
        pending.retain(|task| !self.results && !self.gather && !task.is_finished());
        // Missing data must fail before the stored plan is replaced. Downloads also happen here,
        // because a cluster's nodes may have no network.
        let recipes = pending.iter().map(|task| &task.cell.get_settings().recipe);
        for name in BTreeSet::from_iter(recipes.map(|recipe| &recipe.data)) {
            data::find_source(name)?;
        }
        unsaved.map(Draft::save_plan).transpose()?;
        let _plan_lock = sweep.lock_plan_shared()?;
        if !pending.is_empty() {
            if self.slurm {
                return self.submit_to_slurm(sweep, &pending, &selected, threads);
            }
            self.train_local_runs(sweep, &pending, selected.len())?;
        }
        results::publish_results(sweep, &selected, self.json, !self.results)
    }

    fn train_local_runs(&self, sweep: &Sweep, tasks: &[Task], total_count: usize) -> Result {
        let report_unusable_gpu = |error| {
            let reason = hints::describe_error(&error);
            output::print_note(format_args!("Skipping a GPU: {reason}"))
        };
        let DeviceArguments { device, precision } = self.hardware;
        let slots = pool::allocate_slots(tasks, device, self.jobs, report_unusable_gpu)?;
        if slots[0].device == DeviceChoice::Cpu && slurm::has_allocated_gpu() {
            slurm::open_device(device, precision)?;
        }
        output::print_note(format_args!(
            "Training {} of {total_count} runs into {}, {} at a time.",
            tasks.len(),
            sweep.get_directory().display(),
            slots.len()
        ));
        let (executable, stop_flag) = (env::current_exe()?, reporter::catch_signals());
        let role = if slots.len() == 1 { "alone" } else { "pooled" };
        pool::run_tasks(tasks, &slots, &stop_flag, |task, slot| {
            let mut command = Command::new(&executable);
            (command.args(worker::build_arguments(role, slot.device, precision)))
                .args(["--threads", &slot.thread_count.to_string(), "--"])
                .args([sweep.get_directory(), task.get_name().as_ref()]);
            command
        })?;
        Ok((!stop_flag.load(Ordering::Relaxed)).ok_or(SweepError::Stopped)?)
    }

    /// Submits `tasks`, which are the unfinished ones of `selected`.
    fn submit_to_slurm(
        &self,
        sweep: &Sweep,
        tasks: &[Task],
        selected: &[Task],
        threads: Option<usize>,
    ) -> Result {
        let convert_path = |path: PathBuf| {
            let text = path.into_os_string().into_string();
            text.map_err(|path| format!("{} must be UTF-8 for a Slurm script", path.display()))
        };
        let executable = convert_path(env::current_exe()?)?;
        let directory = convert_path(path::absolute(sweep.get_directory())?)?;
        let DeviceArguments { device, precision } = self.hardware;
        let mut worker_command = vec![executable.clone()];
        worker_command.extend(worker::build_arguments("slurm", device, precision));
        worker_command.extend([directory.clone(), "--threads".into()]);
        let mut results_command = vec![executable, "sweep".into(), directory, "--gather".into()];
        let cell_names = BTreeSet::from_iter(selected.iter().map(|task| &task.cell.name));
        if cell_names.len() < sweep.get_cells().len() {
            results_command.extend(cell_names.iter().map(|name| format!("--only={name}")));
        }
        let cpu_option = threads.map(|threads| format!("--cpus-per-task={threads}"));
        let submission = Submission {
            worker_command: &worker_command,
            results_command: &results_command,
            max_running_jobs: self.jobs,
            options: &Vec::from_iter(cpu_option.into_iter().chain(self.sbatch.clone())),
        };
        let (array_id, results_id) = slurm::submit_jobs(sweep, tasks, &submission)?;
        output::print_result(format_args!(
            "Submitted job {array_id}, for {} runs. `netc sweep {} --results` shows their state.",
            tasks.len(),
            sweep.get_directory().display(),
        ))?;
        let results_id = results_id.map_err(|error| {
            format!(
                "job {array_id} is queued, but the results job is not: {error}\n\
                 When job {array_id} has ended, repeat this command to write the results."
            )
        })?;
        output::print_result(format_args!("Job {results_id} then writes the results."))
    }
}

impl Grid {
    fn compile_design(&self, file: &Path) -> Result<Design> {
        let request = Request {
            variation: SweepOverrides {
                set: self.changes.set.clone(),
                vary: self.vary.clone(),
                passes: self.changes.pass.clone(),
                short: self.short,
                excluded: Vec::new(),
            },
            overrides: Overrides::from(self.fields.clone()),
            seeds: self.seeds,
            prunes_unlisted_runs: self.prune,
        };
        let design = Design::new(file, &request)?;
        output::print_source_notes(file, design.from_stdlib, &design.warnings);
        Ok(design)
    }

    fn get_output_directory(&self, file: &Path) -> PathBuf {
        let mut name = file.file_stem().unwrap_or_default().to_owned();
        name.push(if self.short { "-short" } else { "" });
        (self.out.clone()).unwrap_or_else(|| Path::new("sweeps").join(name))
    }
}
