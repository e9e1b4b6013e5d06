//! A network with its weights.

use std::path::Path;

use bytemuck::cast_slice;

use super::digests::compute_digest;
use super::error::{Result, TrainError};
use super::settings::resolve_data_path;
use super::{TrainingSet, get_host_memory};
use crate::backend::Normalisation;
use crate::data::{DownloadProgress, ImageOptions, ImageOverrides, Source, Split};
use crate::ir::ParameterId;
use crate::lower::{self, ExecutionMode, Masks, ParameterTable, Tensors};
use crate::network::{LayerId, Network, Recipe, Shape};

/// A network with its weights, masks and preprocessing.
#[derive(Clone)]
pub struct Model {
    pub network: Network,
    #[doc(hidden)]
    pub layout: ParameterTable,
    #[doc(hidden)]
    pub masks: Masks,
    pub weights: Tensors,
    pub normalisation: Normalisation,
    /// The class names, indexed by label.
    pub classes: Vec<String>,
    pub training_set: TrainingSet,
    /// The fingerprint of the training directory, if netc split it to hold images out.
    pub divided_directory: Option<u32>,
    pub image_options: ImageOptions,
    /// The seed of the initial weights.
    pub seed: u64,
}

impl Model {
    /// Creates an untrained model with numbered classes and identity normalisation.
    #[doc(hidden)]
    pub fn from_initial_weights(
        network: Network,
        layout: ParameterTable,
        masks: Masks,
        seed: u64,
    ) -> Self {
        let channel_count = network.get_shape(network.get_input()).channels;
        let labels = 0..network.get_readout().classes;
        Self {
            weights: lower::initialize_weights(&layout, &masks, seed),
            normalisation: Normalisation {
                mean: vec![0.0; channel_count],
                deviation: vec![1.0; channel_count],
            },
            classes: labels.map(|label| label.to_string()).collect(),
            divided_directory: None,
            training_set: TrainingSet::default(),
            image_options: ImageOptions::from_recipe(&get_first_recipe(&network)),
            seed,
            network,
            layout,
            masks,
        }
    }

    /// Creates an untrained model. Every mask is random, since SNIP would need images.
    pub fn random(network: Network, seed: u64) -> Result<Self> {
        let layout = ParameterTable::new(&network, seed);
        let mode = ExecutionMode::Inference;
        lower::check_memory(&network, &layout, 1, mode, get_host_memory())?;
        let masks = Masks::from_seed(&layout, seed);
        Ok(Self::from_initial_weights(network, layout, masks, seed))
    }

    /// Returns the shape of an input image.
    pub fn input(&self) -> Shape {
        self.network.get_shape(self.network.get_input())
    }

    /// Returns the recipe that the model was trained with, or else the network's first.
    pub fn recipe(&self) -> Recipe {
        get_first_recipe(&self.network)
    }

    /// Returns the decoding and framing options of the training images.
    pub fn get_image_options(&self) -> ImageOptions {
        self.image_options
    }

    /// Returns the output shape of a live `layer`, counting only the computed channels.
    pub fn live_shape(&self, layer: LayerId) -> Shape {
        let channel_count = self.layout.get_live_channels(layer).len();
        self.network.get_shape(layer).with_channels(channel_count)
    }

    /// Returns a digest of the weights, masks and channel subsets.
    pub fn compute_weights_digest(&self) -> String {
        let subsets = self.layout.get_subsets().iter().map(Vec::as_slice);
        let ids = (0..self.weights.len() as u32).map(ParameterId);
        let positions = ids.filter_map(|id| self.masks.get_positions(id));
        let weights = self.weights.iter().map(|values| cast_slice(values));
        compute_digest(subsets.chain(positions).map(cast_slice).chain(weights))
    }

    /// Records `data` as the training data of a model that was trained elsewhere.
    pub(crate) fn with_data(
        mut self,
        data: &str,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<Self> {
        let mut recipe = self.recipe();
        recipe.data = resolve_data_path(data, Path::new(""))?;
        let source = Source::find(&recipe.data, progress)?;
        let training = source.open(Split::Train, self.input(), None)?;
        let (data, model) = (training.get_classes().len(), self.classes.len());
        if data != model {
            return Err(TrainError::ClassCountMismatch { data, model });
        }
        self.image_options = source.resolve_image_options(&recipe, ImageOverrides::default())?;
        self.training_set.insert_split(&training)?;
        self.classes = training.get_classes().to_vec();
        self.divided_directory = training.get_undivided_fingerprint();
        self.network = self.network.with_recipes(vec![recipe]);
        Ok(self)
    }
}

pub(super) fn get_first_recipe(network: &Network) -> Recipe {
    network.get_recipes().first().cloned().unwrap_or_default()
}
