//! Starting from another run's weights, and selecting tensors to freeze.

use std::collections::{HashMap, HashSet};

use super::Model;
use super::batch_norm::find_running_statistics;
use super::error::Result;
use super::error::TrainError::IncompatibleNetwork;
use super::model_file::list_subset_names;
use crate::ir::{Owner, ParameterId, ParameterSpec};
use crate::lower::{self, Masks, ParameterTable};
use crate::network::Network;

/// The pattern that selects the readout's stages.
const READOUT_PATTERN: &str = "readout";

impl Model {
    /// Copies the subsets, masks, weights and normalisation to `network`, which must have the same
    /// layers and connections. The readout keeps its weights up to the first stage that differs,
    /// and the classifier the rows of `classes` that it already has. The other weights are
    /// initialised from `seed`, and the returned message names them.
    pub fn adapt_to_network(
        &self,
        network: Network,
        classes: &[String],
        seed: u64,
    ) -> Result<(Self, Option<String>)> {
        let network = network.with_classes(classes.len());
        if network.get_shape(network.get_input()).channels != self.input().channels {
            return Err(IncompatibleNetwork("the input channels differ".into()));
        }
        let names = list_subset_names(&self.network);
        let subsets: HashMap<_, _> = names.zip(self.layout.get_subsets()).collect();
        let copy_subset = |name| subsets.get(&name).map_or_default(|subset| subset.to_vec());
        let subsets = list_subset_names(&network).map(copy_subset);
        let layout = ParameterTable::with_subsets(&network, subsets.collect())
            .map_err(|error| IncompatibleNetwork(error.to_string()))?;
        for (one, other) in [(&layout, &self.layout), (&self.layout, &layout)] {
            for tensor in one.get_parameters() {
                let name = &tensor.name;
                let is_in_layer = matches!(tensor.owner, Owner::Layer(_));
                if is_in_layer && find_matching_tensor(other, tensor).is_none() {
                    return Err(IncompatibleNetwork(format!("{name} differs")));
                }
            }
        }
        let positions = layout.get_parameters().iter().map(|tensor| {
            let id = find_matching_tensor(&self.layout, tensor)?;
            Some(self.masks.get_positions(id)?.to_vec())
        });
        let masks = Masks::from_positions(&layout, positions.collect())
            .map_err(|error| IncompatibleNetwork(error.to_string()))?;
        let mut model = Self {
            normalisation: self.normalisation.clone(),
            classes: classes.to_vec(),
            training_set: self.training_set.clone(),
            ..Self::from_initial_weights(network, layout, masks, seed)
        };
        let note = model.inherit_weights(self);
        Ok((model, note))
    }

    /// Returns the inbound kernels, biases and batch norms of the layers that `patterns`
    /// [select](Network::select). The pattern `readout` selects the readout's stages.
    pub fn select_tensors(&self, patterns: &[impl AsRef<str>]) -> Result<Vec<ParameterId>> {
        let (readout, layers): (Vec<_>, Vec<_>) =
            (patterns.iter().map(AsRef::as_ref)).partition(|&pattern| pattern == READOUT_PATTERN);
        let layers: HashSet<_> = self.network.select(&layers)?.into_iter().collect();
        let tensors = self.layout.get_parameters().iter().zip(0..);
        let selected = tensors.filter(|(tensor, _)| match tensor.owner {
            Owner::Layer(layer) => layers.contains(&layer),
            Owner::ReadoutStage => !readout.is_empty(),
            Owner::Classifier => false,
        });
        Ok(selected.map(|(_, index)| ParameterId(index)).collect())
    }

    /// Whether the normalisation, running statistics and weights have their initial values.
    pub(super) fn is_untrained(&self) -> bool {
        let (mean, deviation) = (&self.normalisation.mean, &self.normalisation.deviation);
        if mean.iter().any(|&mean| mean != 0.0) || deviation.iter().any(|&value| value != 1.0) {
            return false;
        }
        // Other frameworks may reinitialise the weights, so running statistics take precedence.
        let statistics = find_running_statistics(&self.layout, &[]);
        let initial = lower::initialize_weights(&self.layout, &self.masks, self.seed);
        match statistics.is_empty() {
            true => self.weights == initial,
            false => (statistics.iter()).all(|&index| self.weights[index] == initial[index]),
        }
    }

    fn inherit_weights(&mut self, parent: &Self) -> Option<String> {
        let labels: HashMap<_, _> = parent.classes.iter().zip(0..).collect();
        let (parent_tensors, class_count) = (parent.layout.get_parameters(), self.classes.len());
        for (tensor, values) in self.layout.get_parameters().iter().zip(&mut self.weights) {
            let name = &tensor.name;
            let is_classifier = tensor.owner == Owner::Classifier;
            // The classifier's first axis is the class count, which may differ.
            let axis = usize::from(is_classifier);
            let has_same_shape = |id: &ParameterId| {
                parent_tensors[id.to_index()].shape.get(axis..) == tensor.shape.get(axis..)
            };
            let Some(id) = parent.layout.find_parameter(name).filter(has_same_shape) else {
                return Some(format!("The readout is reinitialised from {name}."));
            };
            let parent_values = &parent.weights[id.to_index()];
            if !is_classifier {
                values.clone_from(parent_values);
                continue;
            }
            let width = values.len() / class_count;
            for (row, class) in values.chunks_mut(width).zip(&self.classes) {
                if let Some(label) = labels.get(class) {
                    row.copy_from_slice(&parent_values[label * width..][..width]);
                }
            }
        }
        let is_new = |class: &&String| !labels.contains_key(class);
        let count = self.classes.iter().filter(is_new).count();
        let note = format!("The classifier is reinitialised for {count} of {class_count} classes.");
        (count > 0).then_some(note)
    }
}

/// Finds the tensor of `layout` with the name and shape of `tensor`.
fn find_matching_tensor(layout: &ParameterTable, tensor: &ParameterSpec) -> Option<ParameterId> {
    let id = layout.find_parameter(&tensor.name)?;
    (layout.get_parameters()[id.to_index()].shape == tensor.shape).then_some(id)
}
