use std::path::PathBuf;

use crate::backend::cuda::CudaError;
use crate::files::FileError;
use crate::limits;
use crate::train::TrainError;

pub type Result<T, E = SweepError> = std::result::Result<T, E>;

/// A failure to plan, train or submit a sweep.
#[derive(Debug, thiserror::Error)]
pub enum SweepError {
    #[error(transparent)]
    Train(#[from] TrainError),
    #[error("the sweep has {0} runs, and the limit is {limit}", limit = limits::MAX_SWEEP_RUNS)]
    TooManyRuns(usize),
    #[error("{} is not a sweep directory: it has no plan.json", .0.display())]
    NotASweep(PathBuf),
    #[error("{} has other files, and is not a sweep directory", .0.display())]
    DirectoryNotEmpty(PathBuf),
    #[error("{} is not a plan that this netc can read: {problem}", path.display())]
    CorruptPlan { path: PathBuf, problem: String },
    #[error("{} is missing or is not the planned network; rerun the sweep from its .net file", .0.display())]
    ModifiedNetwork(PathBuf),
    #[error("{} lacks the metrics of some epochs; delete it to retrain the run", .0.display())]
    MissingMetrics(PathBuf),
    #[error("stopped; the same command resumes the sweep")]
    Stopped,
    #[error("the runs in {} do not match `{title}`: {reason}", directory.display())]
    ConflictingRuns {
        directory: PathBuf,
        title: String,
        reason: String,
    },
    #[error("the data has changed since {0} was trained on it; restore it, or start a new sweep")]
    DataChanged(String),
    #[error("another process is running the sweep in {} with another plan", .0.display())]
    PlanLocked(PathBuf),
    #[error("nothing in the sweep matches `{pattern}`: {help}")]
    NoMatch { pattern: String, help: String },
    #[error("the sweep has no run `{0}`: its plan has changed")]
    UnknownTask(String),
    #[error("this job was allocated a GPU but cannot use it, because {0}")]
    UnusableGpu(CudaError),
    #[error("this job was allocated a GPU, but no CUDA driver or device was found")]
    MissingGpu,
    #[error("sbatch succeeded but printed no job ID, so check `squeue`. Its output was:\n{0}")]
    MissingJobId(String),
    #[error("{0} failed: {1}")]
    Slurm(&'static str, String),
}

impl SweepError {
    /// The first line of the message, for a table.
    pub(crate) fn summarise_error(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().into()
    }
}

impl From<FileError> for SweepError {
    fn from(error: FileError) -> Self {
        TrainError::from(error).into()
    }
}
