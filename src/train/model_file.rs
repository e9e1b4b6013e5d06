//! Reading and writing a model's `model.net` and safetensors file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archive::{Archive, Writer};
use super::error::{Result, TrainError};
use super::format::{NETWORK_FILE, WEIGHTS_FILE};
use super::model::get_first_recipe;
use super::{Model, TrainingSet};
use crate::backend::Normalisation;
use crate::data::ImageOptions;
use crate::files::{self, FileError};
use crate::ir::{ParameterId, names};
use crate::lower::{Masks, ParameterTable, Tensors};
use crate::network::{ConnectionId, Network};
use crate::source;

const DIGESTS_TENSOR: &str = "training_set.digests";

#[derive(Serialize, Deserialize)]
pub(super) struct ModelHeader {
    classes: Vec<String>,
    mean: Vec<f32>,
    deviation: Vec<f32>,
    #[serde(rename = "divided_folder")]
    divided_directory: Option<u32>,
    /// Detects an edit to `model.net`.
    architecture: Option<String>,
    // Version 0.1 stored none of these.
    image_options: Option<ImageOptions>,
    #[serde(default)]
    is_training_set_complete: bool,
    #[serde(default)]
    seed: u64,
}

impl Model {
    /// Reads the model of a run directory.
    pub fn load(directory: &Path) -> Result<Self> {
        let path = find_network_file(directory)?;
        let network = source::load(&path, &[])?.network;
        let archive = Archive::open_file(&directory.join(WEIGHTS_FILE))?;
        let mut header: ModelHeader = archive.parse_user_header()?;
        let (stored, actual) = (header.architecture.take(), print_architecture(&network));
        let model = Self::from_archive(network, &archive, header)?;
        // Another version may print the same network differently.
        if let Some(stored) = stored.filter(|stored| *stored != actual)
            && print_architecture(&source::parse(WEIGHTS_FILE, &stored)?.network) != actual
        {
            return Err(TrainError::NetworkEdited(path));
        }
        Ok(model)
    }

    pub(super) fn write_files(&self, directory: &Path) -> Result<(), FileError> {
        let writer = self.build_writer();
        writer.write_file(&directory.join(WEIGHTS_FILE), &self.build_header())?;
        files::write_bytes(&directory.join(NETWORK_FILE), self.network.to_string())
    }

    pub(super) fn build_header(&self) -> ModelHeader {
        ModelHeader {
            classes: self.classes.clone(),
            mean: self.normalisation.mean.clone(),
            deviation: self.normalisation.deviation.clone(),
            divided_directory: self.divided_directory,
            architecture: Some(print_architecture(&self.network)),
            image_options: Some(self.image_options),
            is_training_set_complete: self.training_set.is_complete,
            seed: self.seed,
        }
    }

    pub(super) fn build_writer(&self) -> Writer<'_> {
        let mut writer = Writer::default();
        for (name, subset) in list_subset_names(&self.network).zip(self.layout.get_subsets()) {
            writer.add_indices(name, subset);
        }
        for (tensor, id) in self.layout.get_parameters().iter().zip(0..) {
            if let Some(positions) = self.masks.get_positions(ParameterId(id)) {
                writer.add_indices(get_positions_name(&tensor.name), positions);
            }
        }
        writer.add_digests(DIGESTS_TENSOR, &self.training_set.digests);
        self.add_tensors(&mut writer, "", &self.weights);
        writer
    }

    pub(super) fn from_archive(
        network: Network,
        archive: &Archive,
        header: ModelHeader,
    ) -> Result<Self> {
        let subsets = list_subset_names(&network).map(|name| archive.read_indices(&name));
        let layout = ParameterTable::with_subsets(&network, subsets.collect::<Result<_>>()?)
            .map_err(|error| archive.describe_corruption(error))?;
        let positions = layout.get_parameters().iter().map(|tensor| {
            let name = get_positions_name(&tensor.name);
            let is_masked = archive.has_tensor(&name);
            is_masked.then(|| archive.read_indices(&name)).transpose()
        });
        let masks = Masks::from_positions(&layout, positions.collect::<Result<_>>()?)
            .map_err(|error| archive.describe_corruption(error))?;
        let (mean, deviation) = (header.mean, header.deviation);
        let channel_count = network.get_shape(network.get_input()).channels;
        let expected = [network.get_readout().classes, channel_count, channel_count];
        if [header.classes.len(), mean.len(), deviation.len()] != expected {
            return Err(archive.describe_corruption("its class or input channel count differs"));
        }
        let format_1 =
            ImageOptions::from_format_1(get_first_recipe(&network).get_center_fraction());
        let mut model = Self {
            network,
            layout,
            masks,
            weights: Vec::new(),
            normalisation: Normalisation { mean, deviation },
            classes: header.classes,
            training_set: TrainingSet {
                digests: archive.read_digests(DIGESTS_TENSOR),
                is_complete: header.is_training_set_complete,
            },
            divided_directory: header.divided_directory,
            image_options: header.image_options.unwrap_or(format_1),
            seed: header.seed,
        };
        model.weights = model.read_tensors(archive, "")?;
        Ok(model)
    }

    /// Adds `tensors`, which are the weights or moments of their shapes, under `prefix`.
    pub(super) fn add_tensors<'a>(
        &self,
        writer: &mut Writer<'a>,
        prefix: &str,
        tensors: &'a Tensors,
    ) {
        for ((name, shape), values) in self.list_stored_tensors(prefix).zip(tensors) {
            writer.add_floats(name, shape, values);
        }
    }

    pub(super) fn read_tensors(&self, archive: &Archive, prefix: &str) -> Result<Tensors> {
        self.list_stored_tensors(prefix)
            .map(|(name, shape)| archive.read_floats(&name, &shape))
            .collect()
    }

    /// Lists each tensor's stored name and shape. A masked kernel is a vector of its parameters.
    fn list_stored_tensors(&self, prefix: &str) -> impl Iterator<Item = (String, Vec<usize>)> {
        let tensors = self.layout.get_parameters().iter().zip(0..);
        tensors.map(move |(tensor, id)| {
            let positions = self.masks.get_positions(ParameterId(id));
            let shape = positions.map_or(tensor.shape.clone(), |positions| vec![positions.len()]);
            (format!("{prefix}{}", tensor.name), shape)
        })
    }
}

pub(super) fn find_network_file(directory: &Path) -> Result<PathBuf> {
    let path = directory.join(NETWORK_FILE);
    path.is_file()
        .ok_or(TrainError::NotARun(directory.into()))?;
    Ok(path)
}

/// Prints `network` without its recipes and comments.
pub(crate) fn print_architecture(network: &Network) -> String {
    let text = network.clone().with_recipes(Vec::new()).to_string();
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#');
    let lines = text.lines().filter(is_code);
    lines.flat_map(|line| [line, "\n"]).collect()
}

pub(super) fn list_subset_names(network: &Network) -> impl Iterator<Item = String> {
    let ids = (0..network.get_connections().len() as u32).map(ConnectionId);
    ids.map(|id| format!("{}.channels", names::format_connection(network, id)))
}

fn get_positions_name(tensor: &str) -> String {
    format!("{tensor}.positions")
}
