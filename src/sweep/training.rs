//! Trains one run of a sweep, and records its outcome.

use std::fs;

use super::directory::write_json;
use super::error::{Result, SweepError};
use super::task::{FAILURE_FILE, RECORD_FILE, TaskRecord};
use super::{Task, data};
use crate::train::{self, Device, Event, Observer, Run, TrainError};

impl Task<'_> {
    /// Trains the run's remaining epochs. Any error except [`TrainError::Locked`] and
    /// [`TrainError::Stopped`] also becomes the run's [state](super::TaskState).
    pub fn train_run(&self, device: Device, observer: Observer) -> Result<()> {
        // Only the lock's holder may write the state, so `run` lives until that is done.
        let (run, outcome) = match Run::open_without_overrides(&self.get_directory()) {
            _ if self.is_finished() => return Ok(()),
            Ok(run) => {
                let outcome = self.train_to_completion(&run, device, observer);
                (Some(run), outcome)
            }
            Err(error) => (None, Err(error.into())),
        };
        match &outcome {
            Ok(()) | Err(SweepError::Train(TrainError::Locked(_) | TrainError::Stopped)) => {}
            // The state now belongs to the process that took over the lock.
            Err(_) if run.iter().any(|run| run.verify_ownership().is_err()) => {}
            Err(error) => self.record_failure(&error.summarise_error())?,
        }
        outcome
    }

    fn train_to_completion(&self, run: &Run, device: Device, observer: Observer) -> Result<()> {
        // The file exists only after a failed attempt.
        fs::remove_file(run.get_directory().join(FAILURE_FILE)).ok();
        let network = self.sweep.load_network(self.cell)?;
        let recipe = &self.cell.get_settings().recipe;
        let metadata_hash = data::hash_file_metadata(&recipe.data);
        self.verify_current_data(&network, metadata_hash.as_deref())?;
        let mut job = self.cell.create_job(network, device);
        job.overrides.seed = Some(self.seed);
        let write_record = |parameter_count, metadata_hash| {
            let format_1_checksums = self.read_record().and_then(|old| old.format_1_checksums);
            let record = TaskRecord {
                definition: self.cell.definition.clone(),
                seed: self.seed,
                parameter_count,
                metadata_hash,
                format_1_checksums,
            };
            run.verify_ownership()?;
            write_json(&self.get_directory().join(RECORD_FILE), &record)
        };
        let mut recorded = Ok(());
        let model = train::train(&job, Some(run), &mut |event| {
            // This event shows that the checkpoint is compatible with the definition.
            if let Event::Started(_) = event {
                recorded = write_record(None, None);
            }
            observer(event)
        })?;
        recorded?;
        if Run::read_metrics(run.get_directory())?.len() != recipe.epochs {
            return Err(SweepError::MissingMetrics(run.get_directory().into()));
        }
        // Another run may have finished since, or be finishing now.
        let _lock = self.sweep.lock_directory()?;
        self.verify_recorded_data()?;
        let parameter_count = model.layout.count_parameters();
        Ok(write_record(Some(parameter_count), metadata_hash)?)
    }
}
