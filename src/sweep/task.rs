//! One run of a sweep, and its stored state.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cell::{Definition, select_cells};
use super::directory::compute_sha256;
use super::error::{Result, SweepError};
use super::{Cell, Sweep};
use crate::files::{self, FileError};
use crate::train::{Metrics, Run};

pub const RECORD_FILE: &str = "task.json";
pub const FAILURE_FILE: &str = "failed.txt";

/// One seed of one cell.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub(super) sweep: &'a Sweep,
    pub cell: &'a Cell,
    pub seed: u64,
}

/// The progress of a [`Task`].
#[derive(Clone, Debug, PartialEq)]
pub enum TaskState {
    /// Pending, running or stopped, with the number of completed epochs.
    Unfinished(usize),
    /// The reason why the last attempt failed. The next attempt resumes from the checkpoint.
    Failed(String),
    Finished {
        parameters: usize,
        /// One per epoch of the recipe.
        metrics: Vec<Metrics>,
    },
}

/// The contents of [`RECORD_FILE`]: what a run was last trained with.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub definition: Definition,
    pub seed: u64,
    /// Marks the run as finished. Its metrics cannot, since they are written before the weights.
    #[serde(rename = "parameters")]
    pub parameter_count: Option<usize>,
    #[serde(rename = "images", skip_serializing_if = "Option::is_none")]
    pub format_1_checksums: Option<Format1Checksums>,
    /// The hash of the data's file metadata, from when a finished run last started.
    pub metadata_hash: Option<String>,
}

/// Identifies the images of a run that has no provenance record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Format1Checksums {
    pub shape: [usize; 3],
    pub training: u32,
    pub held_out: u32,
}

impl Sweep {
    /// The runs of the cells that match any of `patterns`, or of all cells if there are none. A
    /// pattern is a block name or labels, as in `grid,width=8`. The runs are sorted by seed, so
    /// that all cells get results early.
    pub fn select_tasks(&self, patterns: &[String]) -> Result<Vec<Task<'_>>> {
        let cells = select_cells(&self.cells, patterns)?.into_iter();
        let mut tasks: Vec<_> = cells.flat_map(|cell| self.list_cell_tasks(cell)).collect();
        tasks.sort_by_key(|task| task.seed);
        Ok(tasks)
    }

    pub(super) fn list_cell_tasks<'a>(&'a self, cell: &'a Cell) -> impl Iterator<Item = Task<'a>> {
        let sweep = self;
        (0..cell.seeds as u64).map(move |seed| Task { sweep, cell, seed })
    }

    /// The task whose [`Task::get_name`] is `name`.
    pub(crate) fn find_task(&self, name: &str) -> Result<Task<'_>> {
        let cells = (self.cells.iter()).filter(|cell| name.starts_with(&cell.name));
        let mut tasks = cells.flat_map(|cell| self.list_cell_tasks(cell));
        let task = tasks.find(|task| task.get_name() == name);
        task.ok_or_else(|| SweepError::UnknownTask(name.into()))
    }
}

impl TaskState {
    /// The parameter count and the metrics.
    pub(super) fn as_finished(&self) -> Option<(usize, &[Metrics])> {
        match self {
            Self::Finished {
                parameters,
                metrics,
            } => Some((*parameters, metrics)),
            _ => None,
        }
    }
}

impl Task<'_> {
    /// The run's path relative to `runs`, such as `width=8/seed-0`.
    pub fn get_name(&self) -> String {
        format!("{}/seed-{}", self.cell.name, self.seed)
    }

    pub fn get_directory(&self) -> PathBuf {
        (self.sweep.get_cell_directory(self.cell)).join(format!("seed-{}", self.seed))
    }

    pub fn read_state(&self) -> TaskState {
        let directory = self.get_directory();
        // With a missing or corrupt file the run is unfinished, and resumes from its checkpoint.
        let metrics = Run::read_metrics(&directory).unwrap_or_default();
        let is_complete =
            metrics.len() == self.cell.get_settings().recipe.epochs && Run::has_model(&directory);
        let record = self.read_record().filter(|record| {
            is_complete && record.definition == self.cell.definition && record.seed == self.seed
        });
        let failure = fs::read_to_string(directory.join(FAILURE_FILE));
        match (record.and_then(|record| record.parameter_count), failure) {
            (Some(parameters), _) => TaskState::Finished {
                parameters,
                metrics,
            },
            (_, Ok(reason)) => TaskState::Failed(reason.trim_end().into()),
            _ => TaskState::Unfinished(metrics.len()),
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.read_state(), TaskState::Finished { .. })
    }

    /// A hash of the names and states of `tasks`. It is stored, so renaming a field of
    /// [`TaskState::Finished`] or [`Metrics`] makes existing sweeps repeat their analyses.
    pub(crate) fn compute_fingerprint(tasks: &[&Self]) -> String {
        let states = (tasks.iter()).map(|task| (task.get_name(), task.read_state()));
        compute_sha256(&format!("{:?}", Vec::from_iter(states)))
    }

    pub(super) fn read_record(&self) -> Option<TaskRecord> {
        serde_json::from_slice(&fs::read(self.get_directory().join(RECORD_FILE)).ok()?).ok()
    }

    /// Stores `reason` for [`TaskState::Failed`].
    pub(crate) fn record_failure(&self, reason: &str) -> Result<(), FileError> {
        let directory = self.get_directory();
        files::create_directory(&directory)?;
        files::write_bytes(&directory.join(FAILURE_FILE), format!("{reason}\n"))
    }
}
