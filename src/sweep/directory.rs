//! A sweep's directory: its plan, its locks, and each cell's network.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Cell;
use super::error::{Result, SweepError};
use crate::files::{self, FileError, Lock};
use crate::network::Network;
use crate::source;
use crate::train::TrainError;

const PLAN_FILE: &str = "plan.json";
pub const RUNS_DIRECTORY: &str = "runs";
pub const NETWORK_FILE: &str = "network.net";
/// The shared lock of the processes that rely on the plan.
const PLAN_LOCK_GROUP: &str = "plan";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredPlan<Cells> {
    format: u32,
    cells: Cells,
}

/// A sweep that has a directory.
pub struct Sweep {
    pub(super) directory: PathBuf,
    pub(super) cells: Vec<Cell>,
}

impl Sweep {
    pub(crate) fn is_sweep_directory(directory: &Path) -> bool {
        directory.join(PLAN_FILE).is_file()
    }

    /// Whether `run` is the directory of a sweep's run.
    pub(crate) fn is_run_directory(run: &Path) -> bool {
        let cell = run.join("..");
        cell.join(NETWORK_FILE).is_file() && Self::is_sweep_directory(&cell.join("../.."))
    }

    /// Reads the plan in `directory`.
    pub fn open_directory(directory: &Path) -> Result<Self> {
        if !Self::is_sweep_directory(directory) {
            return Err(SweepError::NotASweep(directory.into()));
        }
        let path = directory.join(PLAN_FILE);
        let bytes = fs::read(&path).map_err(FileError::wrap_read_error(&path))?;
        let cells =
            parse_plan(&bytes).map_err(|problem| SweepError::CorruptPlan { path, problem })?;
        let directory = directory.into();
        Ok(Self { directory, cells })
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    pub fn get_cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Waits until no other process is writing the plan or the results.
    pub(crate) fn lock_directory(&self) -> Result<Lock, FileError> {
        Lock::acquire_exclusive(&self.directory, "sweep")
    }

    /// Prevents other processes from changing the plan until the lock is dropped.
    pub(crate) fn lock_plan_shared(&self) -> Result<Lock> {
        // A writer holds this from its check for readers until the new plan is written.
        let _writer_lock = self.lock_directory()?;
        match self.is_saved() {
            true => Ok(Lock::acquire_shared_lock(&self.directory, PLAN_LOCK_GROUP)?),
            false => Err(SweepError::PlanLocked(self.directory.clone())),
        }
    }

    /// Whether the stored plan equals this one.
    pub(crate) fn is_saved(&self) -> bool {
        Self::open_directory(&self.directory).is_ok_and(|saved| saved.cells == self.cells)
    }

    /// `lock` comes from [`Sweep::lock_directory`].
    pub(super) fn write_plan(&self, lock: &Lock) -> Result<()> {
        if self.is_saved() {
            return Ok(());
        }
        if Lock::has_shared_holder(&self.directory, PLAN_LOCK_GROUP)? {
            return Err(SweepError::PlanLocked(self.directory.clone()));
        }
        lock.verify_ownership()?;
        let (format, cells) = (FORMAT_VERSION, &self.cells);
        let path = self.directory.join(PLAN_FILE);
        Ok(write_json(&path, &StoredPlan { format, cells })?)
    }

    pub(super) fn get_cell_directory(&self, cell: &Cell) -> PathBuf {
        self.directory.join(RUNS_DIRECTORY).join(&cell.name)
    }

    pub(super) fn load_network(&self, cell: &Cell) -> Result<Network> {
        let path = self.get_cell_directory(cell).join(NETWORK_FILE);
        let text = fs::read_to_string(&path).ok();
        let Some(text) = text.filter(|text| compute_sha256(text) == cell.definition.network) else {
            return Err(SweepError::ModifiedNetwork(path));
        };
        let loaded = source::parse(&path.display().to_string(), &text);
        Ok(loaded.map_err(TrainError::from)?.network)
    }
}

fn parse_plan(bytes: &[u8]) -> Result<Vec<Cell>, String> {
    let StoredPlan { format, cells } =
        serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if format != FORMAT_VERSION {
        return Err(format!("its format is {format}, not {FORMAT_VERSION}"));
    }
    let cells: Vec<Cell> = serde_json::from_value(cells).map_err(|error| error.to_string())?;
    match cells.iter().find(|cell| !cell.is_valid()) {
        Some(cell) => Err(format!("the cell {:?} is invalid", cell.name)),
        None => Ok(cells),
    }
}

pub fn compute_sha256(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    let text = serde_json::to_string_pretty(value).expect("its keys are strings");
    files::write_bytes(path, text + "\n")
}
