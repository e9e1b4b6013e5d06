//! The training loop.

use std::mem;
use std::time::{Duration, Instant};

use super::batch_norm::{WARM_UP_STEP_COUNT, estimate_running_statistics, find_running_statistics};
use super::checkpoint::{Position, State};
use super::error::{Result, TrainError};
use super::format::{CHECKPOINT_FILE, PROVENANCE_FILE};
use super::held_out::describe_excluded_images;
use super::schedule::compute_learning_rate;
use super::{
    DataFingerprint, Device, Evaluation, Event, Job, Metrics, Model, Observer, Progress,
    Provenance, Run, Start, Status, Trainer, evaluate_images,
};
use crate::backend::MetricSums;
use crate::data::{DataError, Images, InputMode, Pass};
use crate::network::{Optimizer, Recipe};
use crate::random::Key;

/// The interval between saves is at least this multiple of their duration, for at most 4% overhead.
const SAVE_INTERVAL_FACTOR: u32 = 25;
/// The minimum interval between saves within an epoch.
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// Trains a network and returns the model. With a `run`, it resumes from any checkpoint in that
/// directory, and saves there.
pub fn train(job: &Job, run: Option<&Run>, observe: Observer) -> Result<Model> {
    let new_run = run.filter(|run| !run.has_file(PROVENANCE_FILE));
    let result = prepare_and_train(job, run, observe);
    // An interrupted run keeps its record for resuming. An invalid job leaves no files.
    match &result {
        Ok(_) | Err(TrainError::Stopped | TrainError::Engine(_)) => {}
        Err(TrainError::Data(DataError::Unreadable { .. } | DataError::Download { .. })) => {}
        Err(_) => {
            if let Some(run) = new_run.filter(|run| !run.has_file(CHECKPOINT_FILE)) {
                run.remove_provenance();
            }
        }
    }
    result
}

fn prepare_and_train(job: &Job, run: Option<&Run>, observe: Observer) -> Result<Model> {
    let mut prepared = job.prepare_run(run, observe)?;
    let (training, batch_size) = (&prepared.training, prepared.batch_size);
    let (model, mut state) = (prepared.checkpoint.model, prepared.checkpoint.state);
    let settings = state.settings.clone();
    let frozen = model.select_tensors(&settings.freeze)?;
    let tensors = model.layout.get_parameters();
    let frozen_sizes = (frozen.iter()).map(|id| tensors[id.to_index()].count_parameters());
    let steps_per_epoch = Pass::create_shuffled(training, batch_size, &[], Key::new(0)).batches();
    // Unreadable images may have been removed since the checkpoint.
    state.position.step_count = state.position.step_count.min(steps_per_epoch);
    let start = Start {
        settings: &settings,
        parameter_count: model.layout.count_parameters(),
        frozen_parameter_count: frozen_sizes.sum(),
        class_count: training.get_classes().len(),
        training_image_count: training.get_labels().len(),
        validation_image_count: prepared.validation.get_labels().len(),
        steps_per_epoch,
        completed_step_count: state.position.count_steps(steps_per_epoch),
    };
    prepared.provenance.parameter_count = Some(start.parameter_count);
    // Version 0.1 did not re-estimate them, and its runs resume with its behaviour.
    let running_statistics = match model.image_options.is_format_1 {
        true => Vec::new(),
        false => find_running_statistics(&model.layout, &frozen),
    };
    let (rule, seed) = (settings.recipe.optimizer.rule, settings.seed);
    let mut trainer = Trainer::with_tuning(
        model,
        &job.device,
        batch_size,
        rule,
        seed,
        &frozen,
        &mut state.tuning,
    )?;
    trainer.write_moments(&mem::take(&mut prepared.checkpoint.moments))?;
    let executable = trainer.get_executable();
    let augmentations = settings.recipe.get_augmentations();
    let pixels =
        Pass::read_cacheable_pixels(training, augmentations, executable.get_available_bytes()?)?;
    let upload = pixels.map(|pixels| executable.upload_dataset(&pixels));
    let input_mode = match (upload.transpose()?, job.device) {
        (Some(()), _) => InputMode::DeviceCache,
        (None, Device::Cuda(_)) => InputMode::DeviceResize,
        (None, Device::Cpu(_)) => InputMode::Host,
    };
    let training_loop = TrainingLoop {
        trainer,
        input_mode,
        running_statistics,
        recipe: &settings.recipe,
        training,
        validation: &prepared.validation,
        has_validated: false,
        state,
        provenance: prepared.provenance,
        run,
        batch_size,
        steps_per_epoch,
        last_save_time: Instant::now(),
        save_duration: Duration::ZERO,
    };
    training_loop.train_epochs(start, observe)
}

struct TrainingLoop<'a> {
    trainer: Trainer,
    input_mode: InputMode,
    /// The indices of the tensors that [`estimate_running_statistics`] replaces.
    running_statistics: Vec<usize>,
    recipe: &'a Recipe,
    training: &'a Images,
    validation: &'a Images,
    /// Whether this process has completed a validation.
    has_validated: bool,
    state: State,
    /// As of the last save.
    provenance: Provenance,
    run: Option<&'a Run>,
    batch_size: usize,
    steps_per_epoch: usize,
    last_save_time: Instant,
    save_duration: Duration,
}

impl TrainingLoop<'_> {
    fn train_epochs(mut self, start: Start, observe: Observer) -> Result<Model> {
        self.save_checkpoint()?;
        if let Some(run) = self.run {
            run.truncate_metrics(self.state.position.epoch_count)?;
        }
        Event::Started(start).send_to(observe)?;
        while self.state.position.epoch_count < self.recipe.epochs {
            if let Err(error) = self.train_epoch(observe) {
                // Saving can also detect divergence.
                let (Ok(error) | Err(error)) = self.save_on_error(error);
                if let (&TrainError::Diverged { epoch, .. }, Some(run)) = (&error, self.run) {
                    self.provenance.status = Status::Diverged { epoch };
                    run.write_provenance(&self.provenance)?;
                }
                return Err(error);
            }
        }
        Ok(self.trainer.into_model()?)
    }

    /// Trains the remaining steps of the current epoch, and validates.
    fn train_epoch(&mut self, observe: Observer) -> Result {
        let (recipe, position, start) = (self.recipe, self.state.position, Instant::now());
        let (training, batch_size) = (self.training, self.batch_size);
        let get_seconds = || position.seconds + start.elapsed().as_secs_f64();
        let key = Key::new(self.state.settings.seed).fold_name("epoch");
        let key = key.fold_index(position.epoch_count as u64);
        let pass = Pass::create_shuffled(training, batch_size, recipe.get_augmentations(), key);
        let mut index = position.count_steps(self.steps_per_epoch);
        let steps = position.step_count..self.steps_per_epoch;
        let result = pass.feed_batches(steps, self.input_mode, |source| {
            let lr = compute_learning_rate(recipe, self.steps_per_epoch, index);
            let optimizer = Optimizer {
                lr,
                ..recipe.optimizer
            };
            let sums = self.trainer.submit_step(source, index, optimizer)?;
            index += 1;
            self.record_steps(sums, get_seconds(), observe)
        });
        // Even after a failure, a checkpoint must count every step that its weights have taken.
        let pending = (self.trainer.get_executable().wait_for_metrics()).map_err(TrainError::from);
        result.and(pending.and_then(|sums| self.record_steps(sums, get_seconds(), observe)))?;

        let (indices, rule) = (&self.running_statistics, recipe.optimizer.rule);
        if index < WARM_UP_STEP_COUNT && !indices.is_empty() {
            let trainer = &mut self.trainer;
            let is_finite =
                estimate_running_statistics(trainer, indices, training, batch_size, rule, key)?;
            self.require_finite(is_finite)?;
        }
        let validated = self.validate_model(observe)?;
        let trained = Evaluation::from(self.state.position.sums);
        let metrics = Metrics {
            epoch: position.epoch_count + 1,
            train_loss: trained.loss,
            train_top1: trained.top1,
            val_loss: validated.loss,
            val_top1: validated.top1,
            val_top5: validated.top5,
            lr: compute_learning_rate(recipe, self.steps_per_epoch, index - 1),
            seconds: get_seconds(),
        };
        if let Some(run) = self.run {
            run.append_metrics(&metrics)?;
        }
        self.state.position = Position {
            epoch_count: metrics.epoch,
            ..Position::default()
        };
        let is_last = metrics.epoch == recipe.epochs;
        if is_last || self.is_save_due(Duration::ZERO) {
            self.save_checkpoint()?;
        }
        let result = Event::Epoch(&metrics).send_to(observe);
        if is_last { Ok(()) } else { result }
    }

    /// Evaluates the held-out images, excluding any that are also training images.
    fn validate_model(&mut self, observe: Observer) -> Result<Evaluation> {
        let (executable, training_set) = self.trainer.get_executable_and_training_set();
        if !self.has_validated {
            training_set.insert_split(self.training)?;
        }
        let (images, image_count) = (self.validation, self.validation.get_labels().len());
        let score = evaluate_images(executable, images, self.batch_size, training_set, observe)?;
        self.require_finite(score.loss.is_finite())?;
        if score.images == 0 {
            return Err(DataError::NoHeldOutImages(image_count).into());
        }
        if !mem::replace(&mut self.has_validated, true) {
            self.provenance.data = Some(DataFingerprint::from_splits(self.training, images)?);
            if let Some(note) = describe_excluded_images(image_count - score.images) {
                Event::Note(&note).send_to(observe)?;
            }
        }
        Ok(score)
    }

    /// Saves the run if `error` left its weights valid, and returns the error to report.
    fn save_on_error(&mut self, error: TrainError) -> Result<TrainError> {
        match error {
            TrainError::Data(DataError::Unreadable { path, cause }) if self.run.is_some() => {
                self.state.awaits_repair = true;
                self.state.unreadable_index = (0..self.training.get_labels().len())
                    .find(|&index| self.training.get_path(index).as_ref() == Some(&path));
                self.save_checkpoint()?;
                let error = DataError::Unreadable { path, cause };
                Ok(TrainError::Unreadable(error))
            }
            TrainError::Stopped | TrainError::Data(_) => self.save_checkpoint().map(|()| error),
            _ => Ok(error),
        }
    }

    /// Records the steps that have just completed. If there are any, no step is still running.
    fn record_steps(&mut self, steps: Vec<MetricSums>, seconds: f64, observe: Observer) -> Result {
        if steps.is_empty() {
            return Ok(());
        }
        for sums in steps {
            self.state.position.step_count += 1;
            self.require_finite(sums.loss.is_finite())?;
            self.state.position.sums += sums;
        }
        self.state.position.seconds = seconds;
        if self.is_save_due(MIN_SAVE_INTERVAL) {
            self.save_checkpoint()?;
        }
        let position = self.state.position;
        let progress = Progress {
            epoch: position.epoch_count + 1,
            completed_step_count: position.count_steps(self.steps_per_epoch),
            training: position.sums.into(),
            images_per_second: position.sums.image_count as f64 / seconds,
        };
        Event::Step(progress).send_to(observe)
    }

    fn require_finite(&self, is_finite: bool) -> Result {
        let step = self.state.position.count_steps(self.steps_per_epoch);
        let epoch = step.div_ceil(self.steps_per_epoch);
        is_finite.ok_or(TrainError::Diverged { epoch, step })
    }

    fn is_save_due(&self, min_interval: Duration) -> bool {
        self.last_save_time.elapsed() >= min_interval.max(SAVE_INTERVAL_FACTOR * self.save_duration)
    }

    fn save_checkpoint(&mut self) -> Result {
        let Some(run) = self.run else { return Ok(()) };
        let start = Instant::now();
        if self.state.digests.is_empty() || self.state.digests.contains(&None) {
            self.state.digests = self.training.get_recorded_digests();
            let (_, training_set) = self.trainer.get_executable_and_training_set();
            training_set.insert_digests(self.state.digests.iter().flatten().copied());
        }
        let moments = self.trainer.read_moments()?;
        let model = self.trainer.model()?;
        // A step's loss precedes its update, so a finite loss does not imply finite weights.
        let mut tensors = moments.iter().flatten().chain(&model.weights);
        if !tensors.all(|values| values.iter().all(|value| value.is_finite())) {
            return self.require_finite(false);
        }
        run.save_checkpoint(model, &moments, &self.state)?;
        self.provenance.update_progress(&self.state);
        run.write_provenance(&self.provenance)?;
        (self.last_save_time, self.save_duration) = (Instant::now(), start.elapsed());
        Ok(())
    }
}
