//! Runs a sweep as a Slurm job array, whose jobs checkpoint and requeue at their time limit.

use std::env;
use std::ffi::OsStr;
use std::path;
use std::process::Command;

use super::error::{Result, SweepError};
use super::{Sweep, Task};
use crate::backend::cuda::Precision;
use crate::files::{self, FileError};
use crate::train::{Device, DeviceChoice};

/// Slurm's default `MaxArraySize` is 1,001. Beyond this, a job trains several runs in sequence.
const MAX_JOB_COUNT: usize = 1000;
/// Lowercase parts of the errors for `MaxArraySize`, `max_array_tasks`, an account's or a QOS's
/// `MaxSubmitJobs`, and sites' own limits on queued jobs.
const JOB_LIMIT_ERRORS: [&str; 4] = ["array", "maxsubmit", "submit limit", "too many"];
/// Prefixes of inherited variables that would override the scripts' directives, keep `sbatch` from
/// returning, or filter the job out of `squeue`.
const CONFLICTING_VARIABLES: [&str; 6] = [
    "SBATCH_ARRAY_INX",
    "SBATCH_NO_REQUEUE",
    "SBATCH_OPEN_MODE",
    "SBATCH_SIGNAL",
    "SBATCH_WAIT",
    "SQUEUE_",
];

/// What to submit. Each command is a program and its arguments.
pub struct Submission<'a> {
    /// It receives the job's CPU count, and then the [names](Task::get_name) of the runs to train.
    pub worker_command: &'a [String],
    /// It runs after the array has ended, successfully or not.
    pub results_command: &'a [String],
    pub max_running_jobs: Option<usize>,
    /// Options for `sbatch`, which override the scripts' directives.
    pub options: &'a [String],
}

/// Writes the scripts to the sweep's `slurm` directory, and submits them. Returns the IDs of the
/// array and of the results job. The array stays queued if the results job is rejected.
pub fn submit_jobs(
    sweep: &Sweep,
    tasks: &[Task],
    submission: &Submission,
) -> Result<(String, Result<String>)> {
    let directory = sweep.get_directory().join("slurm");
    let directory = path::absolute(&directory).map_err(FileError::wrap_write_error(&directory))?;
    files::create_directory(&directory)?;
    let lock = sweep.lock_directory()?;
    let submit_script = |name: &str, script: String, log: &str, dependency: Option<String>| {
        let path = directory.join(name);
        lock.verify_ownership()?;
        files::write_bytes(&path, script)?;
        // Slurm reads `%` in this path as a pattern.
        let logs = directory.display().to_string().replace('%', "%%");
        let mut options = vec!["--parsable".into(), format!("--output={logs}/{log}.log")];
        options.extend(submission.options.iter().cloned().chain(dependency));
        let arguments = options.iter().map(OsStr::new).chain([path.as_os_str()]);
        let output = run_program("sbatch", arguments)?;
        let job_id = parse_job_id(&output).map(String::from);
        job_id.ok_or(SweepError::MissingJobId(output))
    };
    // No query gives all of a site's limits, so the array is halved until one is accepted.
    let mut job_count = tasks.len().min(MAX_JOB_COUNT);
    let array_job_id = loop {
        let script = build_array_script(sweep, tasks, job_count, submission);
        match submit_script("array.sh", script, "%A_%a", None) {
            Err(SweepError::Slurm(_, problem)) if job_count > 1 && is_job_limit_error(&problem) => {
                job_count = job_count.div_ceil(2)
            }
            job_id => break job_id?,
        }
    };
    let (name, command) = (get_job_name(sweep), quote_words(submission.results_command));
    let script = format!("#!/bin/bash\n#SBATCH --job-name={name}-results\nexec {command}\n");
    let dependency = Some(format!("--dependency=afterany:{array_job_id}"));
    let results_job_id = submit_script("results.sh", script, "%j", dependency);
    Ok((array_job_id, results_job_id))
}

/// Finds `ID` or `ID;CLUSTER` among the lines of a site's banner. A site's wrapper may also ignore
/// `--parsable`, and print `Submitted batch job ID`.
fn parse_job_id(output: &str) -> Option<&str> {
    output.lines().rev().map(str::trim).find_map(|line| {
        let job_id = match line.strip_prefix("Submitted batch job ") {
            Some(remainder) => remainder.split(' ').next()?,
            None => line.split(';').next()?,
        };
        job_id.parse::<u64>().is_ok().then_some(job_id)
    })
}

fn is_job_limit_error(problem: &str) -> bool {
    let problem = problem.to_lowercase();
    JOB_LIMIT_ERRORS.iter().any(|part| problem.contains(part))
}

fn build_array_script(
    sweep: &Sweep,
    tasks: &[Task],
    job_count: usize,
    submission: &Submission,
) -> String {
    let format_line = |task: &Task| format!("  {}\n", quote_words(&[task.get_name()]));
    let runs = String::from_iter(tasks.iter().map(format_line));
    let throttle = (submission.max_running_jobs).map_or(String::new(), |limit| format!("%{limit}"));
    format!(
        r#"#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --array=0-{last}{throttle}
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#SBATCH --open-mode=append
runs=(
{runs})
assigned=()
for ((i = SLURM_ARRAY_TASK_ID; i < ${{#runs[@]}}; i += {job_count})); do assigned+=("${{runs[i]}}"); done
exec {worker} "${{SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}}" "${{assigned[@]}}"
"#,
        name = get_job_name(sweep),
        last = job_count.saturating_sub(1),
        worker = quote_words(submission.worker_command),
    )
}

/// Requeues an array job that has saved after a signal, if Slurm still lists it as running: the
/// signal was then the time-limit warning. Otherwise Slurm has already cancelled or requeued it.
pub fn requeue_if_warned() -> Result<bool> {
    // One job of an array has the array's own ID, which would select all its jobs.
    let variables = ["SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"].map(env::var);
    let [Ok(array), Ok(index)] = variables else {
        return Ok(false);
    };
    let job = format!("{array}_{index}");
    let output = run_program("squeue", ["--noheader", "--format=%T", "--jobs", &job])?;
    let is_warned = output.lines().any(|line| line.trim() == "RUNNING");
    if is_warned {
        run_program("scontrol", ["requeue", &job])?;
    }
    Ok(is_warned)
}

/// Whether this process is in a Slurm job that was allocated a GPU.
pub fn has_allocated_gpu() -> bool {
    let read_variable = |name| env::var(name).unwrap_or_default();
    // The first two list IDs, and the third is a count.
    !read_variable("SLURM_JOB_GPUS").is_empty()
        || !read_variable("SLURM_STEP_GPUS").is_empty()
        || !matches!(read_variable("SLURM_GPUS_ON_NODE").as_str(), "" | "0")
}

/// Opens a worker's device. [`DeviceChoice::Auto`] never falls back from a GPU to the CPU here,
/// which would waste the allocation.
pub fn open_device(choice: DeviceChoice, precision: Precision) -> Result<Device> {
    let mut gpu_error = None;
    let device = Device::open_with_precision(choice, precision, |error| gpu_error = Some(error))?;
    let lacks_gpu = choice == DeviceChoice::Auto && matches!(device, Device::Cpu(_));
    match gpu_error {
        Some(error) => Err(SweepError::UnusableGpu(error)),
        None if lacks_gpu && has_allocated_gpu() => Err(SweepError::MissingGpu),
        None => Ok(device),
    }
}

fn get_job_name(sweep: &Sweep) -> String {
    let name = (sweep.directory.file_name().unwrap_or_default()).to_string_lossy();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    format!("netc-{}", name.replace(|c| !is_allowed(c), "_"))
}

fn quote_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).expect("no argument or name has a NUL")
}

fn run_program(
    program: &'static str,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<String> {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let has_prefix = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if CONFLICTING_VARIABLES.iter().any(has_prefix) {
            command.env_remove(name);
        }
    }
    let output = command.args(arguments).output().map_err(|error| {
        SweepError::Slurm(program, format!("{error}\nIs this a Slurm login node?"))
    })?;
    let decode_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        return Ok(decode_text(&output.stdout));
    }
    // A site's submission filter may give its reason on standard output.
    let problem = decode_text(&[output.stderr, output.stdout].concat());
    Err(SweepError::Slurm(program, problem))
}
