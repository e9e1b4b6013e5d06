//! A training job, and the checkpoint that it starts from: a stored one, or a new model.

use std::ops::ControlFlow;
use std::path::{self, Path, PathBuf};

use super::checkpoint::{Checkpoint, Position, State};
use super::error::{Result, TrainError};
use super::format::NETWORK_FILE;
use super::settings::{find_data, resolve_data_path};
use super::{
    DataFingerprint, Device, Event, Model, NetworkSource, Observer, Overrides, Parent, Provenance,
    Run, Settings, Status, resumed_data,
};
use crate::backend::{Step, TensorStore, Update};
use crate::data::{ImageOptions, Images, Pass, Source, Split};
use crate::lower::{self, ExecutionMode, Masks, ParameterTable};
use crate::network::Network;
use crate::random::Key;
use crate::source;

/// SNIP sums gradients over about this many training images.
const SNIP_SAMPLE_SIZE: usize = 512;
/// SNIP's batch size is limited because it runs the dense network.
const MAX_SNIP_BATCH_SIZE: usize = 128;
/// The built-in recipe lowers its batch size to give a small data set this many steps per epoch.
const MIN_STEPS_PER_EPOCH: usize = 8;
/// The lower bound of that batch size, since batch norm needs a variance.
const MIN_DEFAULT_BATCH_SIZE: usize = 8;

/// A network to train, with its overrides and device.
pub struct Job {
    pub network: Network,
    pub overrides: Overrides,
    /// The base of a relative data path in the network's recipe.
    pub base_directory: PathBuf,
    pub device: Device,
    /// The origin of `network`, for the run's provenance record.
    pub source: Option<NetworkSource>,
    /// Whether a new run takes the defaults of format 1, to be comparable with runs of that format.
    pub(crate) uses_format_1_defaults: bool,
    /// Whether the batch size of the network's recipe is that of the built-in recipe, and so is
    /// lowered for a small data set. A network with no recipe implies this.
    pub(crate) has_default_batch_size: bool,
}

pub struct PreparedRun {
    pub checkpoint: Checkpoint,
    pub provenance: Provenance,
    pub training: Images,
    pub validation: Images,
    /// The recipe's batch size, or the size of the training split if that is smaller.
    pub batch_size: usize,
}

impl Job {
    /// Creates a job for the network's first recipe, with no overrides.
    pub fn new(network: Network, device: Device) -> Self {
        Self {
            network,
            overrides: Overrides::default(),
            base_directory: PathBuf::new(),
            device,
            source: None,
            uses_format_1_defaults: false,
            has_default_batch_size: false,
        }
    }

    pub(super) fn prepare_run(&self, run: Option<&Run>, observe: Observer) -> Result<PreparedRun> {
        let previous = run.map(Run::read_checkpoint).transpose()?.flatten();
        let mut provenance = self.resolve_provenance(run, previous.as_ref())?;
        let overrides = provenance.flags.clone();
        let mut settings = overrides.resolve_settings(&self.network, &self.base_directory)?;
        // Check memory before a long download. The actual batch size is checked later.
        self.create_layout(&self.network, &settings, 1)?;
        provenance.planned_epoch_count = settings.recipe.epochs;
        let recipe = &mut settings.recipe;
        let is_built_in = self.has_default_batch_size || self.network.get_recipes().is_empty();
        let has_default_batch = is_built_in && overrides.batch.is_none();
        if let Some(Checkpoint { state, .. }) = &previous {
            // Defaults may have changed since the run began.
            if recipe.augment.is_none() {
                recipe.augment.clone_from(&state.settings.recipe.augment);
            }
            if has_default_batch {
                recipe.batch = state.settings.recipe.batch;
            }
            settings.check_resumable(&state.settings)?;
        } else {
            provenance.has_default_augmentation = recipe.augment.is_none();
            if let Some(run) = run {
                provenance.network = Some(self.print_network(&settings)?);
                run.write_provenance(&provenance)?;
            }
        }

        let stored_options = (previous.as_ref()).map(|previous| previous.model.image_options);
        let is_format_1 =
            stored_options.map_or(self.uses_format_1_defaults, |options| options.is_format_1);
        let source = find_source(&settings, is_format_1, observe)?;
        let recipe = &mut settings.recipe;
        (recipe.augment).get_or_insert_with(|| source.get_default_augmentation());
        let options = match stored_options {
            Some(options) if options.with_overrides(overrides.image) == options => options,
            Some(_) => return Err(TrainError::from_changed_setting("other image options")),
            None if is_format_1 => ImageOptions::from_format_1(recipe.get_center_fraction()),
            None => source.resolve_image_options(recipe, overrides.image)?,
        };
        let (training, validation) = self.open_splits(&source, &settings, options, observe)?;
        if has_default_batch && previous.is_none() && !is_format_1 {
            let batch_size = training.get_labels().len() / MIN_STEPS_PER_EPOCH;
            settings.recipe.batch = batch_size.clamp(MIN_DEFAULT_BATCH_SIZE, settings.recipe.batch);
        }
        let batch_size = settings.recipe.batch.min(training.get_labels().len());
        let network = (self.network.clone())
            .with_classes(training.get_classes().len())
            .with_recipes(vec![settings.recipe.clone()]);

        let fingerprint = training.compute_format_1_checksum();
        let (mut moments, mut position) = (Vec::new(), Position::default());
        let tuning = previous
            .as_ref()
            .and_then(|previous| previous.state.tuning.clone());
        let mut model = if let Some(previous) = previous {
            if !resumed_data::matches_checkpoint(&previous, &source, &training, fingerprint)? {
                return Err(TrainError::from_changed_setting("other training images"));
            }
            let mut model = previous.model;
            // Version 0.1 stored no digests.
            if previous.state.digests.is_empty() {
                model.training_set.insert_readable(&training);
                model.training_set.is_complete = previous.state.overrides.init.is_none();
            }
            (moments, position) = (previous.moments, previous.state.position);
            Model { network, ..model }
        } else if let Some(directory) = &overrides.init {
            let (model, parent) = adapt_parent(directory, network, &settings, &training, observe)?;
            provenance.parent = Some(parent);
            model
        } else {
            self.create_model(network, &settings, &training, batch_size, observe)?
        };
        model.divided_directory = training.get_undivided_fingerprint();
        model.image_options = options;
        model.training_set.is_complete &= training.has_source_digests();
        let state = State {
            tuning,
            overrides,
            settings,
            fingerprint,
            digests: Vec::new(),
            position,
            awaits_repair: false,
            unreadable_index: None,
        };
        Ok(PreparedRun {
            checkpoint: Checkpoint {
                model,
                moments,
                state,
            },
            provenance,
            training,
            validation,
            batch_size,
        })
    }

    /// Returns the run's record, with this job's overrides applied to its original ones.
    fn resolve_provenance(
        &self,
        run: Option<&Run>,
        previous: Option<&Checkpoint>,
    ) -> Result<Provenance> {
        let stored = run.map_or(Ok(None), |run| Provenance::find_record(run.get_directory()))?;
        let inherited = (previous.map(|previous| previous.state.overrides.clone()))
            .or_else(|| Some(stored.as_ref()?.flags.clone()))
            .or_else(|| run?.read_format_1_flags())
            .filter(|_| run.is_some_and(|run| run.inherits_overrides));
        let mut flags = (self.overrides.clone()).fill_from(inherited.unwrap_or_default());
        // The run may be resumed from another working directory.
        if let Some(data) = &mut flags.data {
            *data = resolve_data_path(data, Path::new(""))?;
        }
        flags.init = flags.init.as_deref().map(resolve_storable_path);
        let mut provenance = stored.unwrap_or_default();
        if let Some(previous) = previous {
            if !previous.matches_architecture(&self.network) {
                return Err(TrainError::from_changed_setting("another network"));
            }
            let original = previous.state.overrides.init.as_deref();
            let is_moved_parent = |(directory, parent): (&Path, &Parent)| {
                Model::load(directory)
                    .is_ok_and(|model| model.compute_weights_digest() == parent.weights_digest)
            };
            let candidate = flags.init.as_deref().zip(provenance.parent.as_ref());
            if flags.init != original.map(resolve_storable_path)
                && !candidate.is_some_and(is_moved_parent)
            {
                return Err(TrainError::from_changed_setting("another `init`"));
            }
        } else {
            provenance.status = Status::Preparing;
            provenance.devices.clear();
        }
        provenance.flags = flags;
        provenance.source = self.source.clone().or(provenance.source);
        provenance.add_device(&self.device);
        Ok(provenance)
    }

    /// Prints the run's `model.net`. Expansion can exceed a limit of the language, which must be
    /// reported before training rather than when the run is loaded.
    fn print_network(&self, settings: &Settings) -> Result<String> {
        // The built-in recipe stays implicit, because it depends on the data.
        let recipe = (!self.network.get_recipes().is_empty()).then(|| settings.recipe.clone());
        let recipes = Vec::from_iter(recipe);
        let text = self.network.clone().with_recipes(recipes).to_string();
        match source::parse(NETWORK_FILE, &text) {
            Ok(_) => Ok(text),
            Err(diagnostics) => Err(TrainError::Unstorable(diagnostics.to_string())),
        }
    }

    fn open_splits(
        &self,
        source: &Source,
        settings: &Settings,
        options: ImageOptions,
        observe: Observer,
    ) -> Result<(Images, Images)> {
        let shape = self.network.get_shape(self.network.get_input());
        let open_split = |split| source.open(split, shape, settings.limit);
        let training = open_split(Split::Train)?.with_options(options);
        let validation = (open_split(Split::Test)?.with_options(options))
            .with_classes(training.get_classes())?;
        let (notes, mut other_notes) = (training.get_notes(), validation.get_notes());
        other_notes.retain(|note| !notes.contains(note));
        other_notes.extend(training.get_undivided_fingerprint().map(|_| {
            "The data has no val or test split, so about a tenth of each class is held out.".into()
        }));
        for note in notes.iter().chain(&other_notes) {
            Event::Note(note).send_to(observe)?;
        }
        Ok((training, validation))
    }

    /// Draws the channel subsets, if training at `batch_size` fits in memory.
    fn create_layout(
        &self,
        network: &Network,
        settings: &Settings,
        batch_size: usize,
    ) -> Result<ParameterTable> {
        let layout = ParameterTable::new(network, settings.seed);
        let moment_count = settings.recipe.optimizer.rule.count_moments();
        let mode = ExecutionMode::Training { moment_count };
        (self.device).check_memory(network, &layout, batch_size, mode)?;
        Ok(layout)
    }

    fn create_model(
        &self,
        network: Network,
        settings: &Settings,
        training: &Images,
        batch_size: usize,
        observe: Observer,
    ) -> Result<Model> {
        let layout = self.create_layout(&network, settings, batch_size)?;
        let masks = Masks::sample_masks(&layout, settings.seed);
        let mut model = Model {
            normalisation: training.normalisation()?,
            classes: training.get_classes().to_vec(),
            ..Model::from_initial_weights(network, layout, masks, settings.seed)
        };
        if !Masks::needs_scores(&model.layout) {
            return Ok(model);
        }

        // SNIP (Lee et al. 2019) keeps the weights with the largest |weight × gradient|.
        let batch_size = batch_size.min(MAX_SNIP_BATCH_SIZE);
        let mode = ExecutionMode::Training { moment_count: 1 };
        let mut executable = self
            .device
            .create_executable(&model, batch_size, mode, &[])?;
        let key = Key::new(settings.seed).fold_name("snip");
        let augmentations = settings.recipe.get_augmentations();
        let pass = Pass::create_shuffled(training, batch_size, augmentations, key);
        let mut step = Step::new(settings.seed, 0, Update::Accumulate);
        let batch_count = SNIP_SAMPLE_SIZE.div_ceil(batch_size).min(pass.batches());
        pass.for_each(0..batch_count, |batch| {
            let completed = step.index as usize;
            Event::Scoring {
                completed,
                batch_count,
            }
            .send_to(observe)?;
            executable.train_step(batch, step)?;
            step.index += 1;
            Result::<()>::Ok(())
        })?;
        let gradients = executable.read_tensors(TensorStore::Gradients)?;
        drop(executable);
        model.masks = (model.masks).apply_snip(&model.layout, &model.weights, &gradients);
        drop(gradients);
        model.weights = lower::initialize_weights(&model.layout, &model.masks, settings.seed);
        Ok(model)
    }
}

impl DataFingerprint {
    /// Computes what a new run of `job` would record. It reads every image.
    pub(crate) fn compute_for_job(job: &Job) -> Result<Self> {
        let settings = (job.overrides).resolve_settings(&job.network, &job.base_directory)?;
        let observe: Observer = &mut |_| ControlFlow::Continue(());
        let source = find_source(&settings, job.uses_format_1_defaults, observe)?;
        // Digests do not depend on the options.
        let options = ImageOptions::default();
        let (training, held_out) = job.open_splits(&source, &settings, options, observe)?;
        Ok(Self::from_splits(&training, &held_out)?)
    }
}

/// Returns an absolute UTF-8 path, which JSON can store.
fn resolve_storable_path(path: &Path) -> PathBuf {
    let absolute = path::absolute(path).unwrap_or_else(|_| path.into());
    absolute.display().to_string().into()
}

fn find_source(settings: &Settings, is_format_1: bool, observe: Observer) -> Result<Source> {
    let mut result = Ok(());
    let source = find_data(&settings.recipe.data, is_format_1, &mut |download| {
        if result.is_ok() {
            result = Event::Downloading(download).send_to(observe);
        }
    })?;
    result.map(|()| source)
}

/// Loads the model of the run in `directory`, and adapts it to `network` and the training classes.
fn adapt_parent(
    directory: &Path,
    network: Network,
    settings: &Settings,
    training: &Images,
    observe: Observer,
) -> Result<(Model, Parent)> {
    let (parent, provenance) = (Model::load(directory)?, Provenance::read_record(directory)?);
    let (mut model, note) =
        parent.adapt_to_network(network, training.get_classes(), settings.seed)?;
    model.training_set = parent.recover_training_set().into_owned();
    if parent.is_untrained() {
        model.normalisation = training.normalisation()?;
    }
    let status = provenance.describe_incomplete();
    let status = status.map(|status| format!("{} {status}.", directory.display()));
    for note in status.iter().chain(&note) {
        Event::Note(note).send_to(observe)?;
    }
    let parent = Parent {
        weights_digest: parent.compute_weights_digest(),
        replicate_key: provenance.compute_replicate_key(&parent),
    };
    Ok((model, parent))
}
