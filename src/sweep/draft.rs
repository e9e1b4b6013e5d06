//! Reconciles a design with a directory that may already hold runs.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::directory::{NETWORK_FILE, RUNS_DIRECTORY, compute_sha256};
use super::error::{Result, SweepError};
use super::{Cell, Design, Sweep};
use crate::data::{ProgressCallback, Source};
use crate::files;
use crate::network::Network;
use crate::source;
use crate::train::{self, Run, TrainError};

/// A sweep that is compatible with the runs in its directory, and is not saved there yet.
pub struct Draft {
    pub sweep: Sweep,
    /// The path and text of each network that the directory lacks.
    missing_networks: Vec<(PathBuf, String)>,
    /// The cells that the design does not list, and that stay in the plan because they have runs.
    pub retained_cell_names: Vec<String>,
}

impl Design {
    /// Checks that every run in `directory` can resume as a run of its cell. It writes nothing.
    pub fn create_draft(
        self,
        directory: &Path,
        report_progress: &mut ProgressCallback,
    ) -> Result<Draft> {
        let list_entries = |directory: &Path| directory.read_dir().into_iter().flatten().flatten();
        let has_files = list_entries(directory)
            .any(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let runs_directory = directory.join(RUNS_DIRECTORY);
        let has_cells =
            || list_entries(&runs_directory).any(|cell| cell.path().join(NETWORK_FILE).exists());
        // The plan is the first file written, so a concurrent worker cannot trigger this.
        if has_files && !Sweep::is_sweep_directory(directory) && !has_cells() {
            return Err(SweepError::DirectoryNotEmpty(directory.into()));
        }
        let (mut cells, mut missing_networks) = (self.cells, Vec::new());
        for (cell, network) in cells.iter_mut().zip(&self.networks) {
            let path = runs_directory.join(&cell.name).join(NETWORK_FILE);
            // Another version of netc may print the same network differently.
            let is_equivalent = |text: &str| {
                source::parse(NETWORK_FILE, text).is_ok_and(|stored| {
                    train::print_architecture(&stored.network) == train::print_architecture(network)
                })
            };
            match fs::read_to_string(&path) {
                Ok(text) if compute_sha256(&text) == cell.definition.network => {}
                Ok(text) if is_equivalent(&text) => cell.definition.network = compute_sha256(&text),
                _ => missing_networks.push((path, network.to_string())),
            }
        }
        let retained_cells = match Sweep::open_directory(directory) {
            Ok(saved) if !self.prunes_unlisted_runs => retain_started_runs(&saved, &mut cells),
            _ => Vec::new(),
        };
        let directory = directory.into();
        let mut sweep = Sweep { directory, cells };
        let has_format_1_runs =
            (retained_cells.iter()).any(|(_, cell)| !cell.definition.has_current_defaults);
        inherit_defaults(&mut sweep, has_format_1_runs);
        for (cell, network) in sweep.cells.iter().zip(&self.networks) {
            let result = verify_resumable_runs(&sweep, cell, network, report_progress);
            result.map_err(|error| match error {
                TrainError::ResumeMismatch(reason) => SweepError::ConflictingRuns {
                    directory: sweep.get_cell_directory(cell),
                    title: cell.get_title(),
                    reason,
                },
                other => other.into(),
            })?;
        }
        let mut retained_cell_names = Vec::new();
        for (saved_index, cell) in retained_cells {
            retained_cell_names.push(cell.name.clone());
            sweep.cells.insert(saved_index.min(sweep.cells.len()), cell);
        }
        Ok(Draft {
            sweep,
            missing_networks,
            retained_cell_names,
        })
    }
}

/// Raises the seed counts of `cells` to cover the runs that `saved` has started. Returns its other
/// cells that have started runs, each with its index.
fn retain_started_runs(saved: &Sweep, cells: &mut [Cell]) -> Vec<(usize, Cell)> {
    let mut retained_cells = Vec::new();
    for (index, saved_cell) in saved.cells.iter().enumerate() {
        let tasks = saved.list_cell_tasks(saved_cell);
        let last_started = tasks.filter(|task| task.read_record().is_some()).last();
        let Some(seed_count) = last_started.map(|task| task.seed as usize + 1) else {
            continue;
        };
        match cells.iter_mut().find(|cell| cell.name == saved_cell.name) {
            Some(cell) => cell.seeds = cell.seeds.max(seed_count),
            None => retained_cells.push((index, saved_cell.clone())),
        }
    }
    retained_cells
}

/// Gives a cell that has runs the defaults that they began with, and a new cell those of format 1
/// if other runs have them, so that all stay comparable.
fn inherit_defaults(sweep: &mut Sweep, retains_format_1_runs: bool) {
    let find_definition =
        |cell| (sweep.list_cell_tasks(cell)).find_map(|task| Some(task.read_record()?.definition));
    let started_definitions = Vec::from_iter(sweep.cells.iter().map(find_definition));
    let has_current_defaults = !retains_format_1_runs
        && (started_definitions.iter().flatten()).all(|started| started.has_current_defaults);
    for (cell, started) in sweep.cells.iter_mut().zip(started_definitions) {
        let definition = &mut cell.definition;
        definition.has_current_defaults =
            (started.as_ref()).map_or(has_current_defaults, |started| started.has_current_defaults);
        definition.has_default_batch_size &= definition.has_current_defaults;
        // The standard library's recipes of format 1 had an explicit `augment`.
        if let Some(started) = started.filter(|started| !started.has_current_defaults) {
            let augment = &mut definition.settings.recipe.augment;
            *augment = augment.take().or(started.settings.recipe.augment);
        }
    }
}

/// Applies the rules for resuming to each started run of `cell`, before any worker starts.
fn verify_resumable_runs(
    sweep: &Sweep,
    cell: &Cell,
    network: &Network,
    report_progress: &mut ProgressCallback,
) -> Result<(), TrainError> {
    let report_change = |reason: &str| Err(TrainError::ResumeMismatch(reason.into()));
    let settings = cell.get_settings();
    let mut verified_paths = HashSet::new();
    for task in sweep.list_cell_tasks(cell) {
        let Some(stored) = task.read_record().map(|record| record.definition) else {
            continue;
        };
        if stored.network != cell.definition.network {
            return report_change("the run began with another network");
        }
        if stored.has_default_batch_size != cell.definition.has_default_batch_size {
            return report_change("the run began with another `batch`");
        }
        settings.check_resumable(&stored.settings)?;
        let stored_path = stored.settings.recipe.data;
        if stored_path == settings.recipe.data {
            continue;
        }
        if Run::has_model(&task.get_directory()) && !Run::has_checkpoint(&task.get_directory()) {
            return report_change("the data path changed, and the run has no checkpoint to update");
        }
        // A run with no record of its data yet is checked when it resumes.
        if !verified_paths.contains(&stored_path)
            && let Some(recorded) = task.read_recorded_data()?
        {
            Source::find(&settings.recipe.data, report_progress)?;
            if !recorded.matches_cell(cell, network)? {
                return report_change("the run began with other training or held-out images");
            }
            verified_paths.insert(stored_path);
        }
    }
    Ok(())
}

impl Draft {
    /// Writes the plan and the missing networks.
    pub fn save_plan(&self) -> Result<()> {
        files::create_directory(&self.sweep.directory)?;
        let lock = self.sweep.lock_directory()?;
        self.sweep.write_plan(&lock)?;
        for (path, text) in &self.missing_networks {
            path.parent().map(files::create_directory).transpose()?;
            lock.verify_ownership()?;
            files::write_bytes(path, text)?;
        }
        Ok(())
    }
}
