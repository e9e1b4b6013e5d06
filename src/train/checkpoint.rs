//! The state from which a run resumes.
//!
//! Shuffling, augmentation and dropout are functions of the seed and the position, so there is no
//! random state to store.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::error::Result;
use super::model_file::{ModelHeader, print_architecture};
use super::{Model, Overrides, Settings};
use crate::backend::MetricSums;
use crate::backend::cuda::Tuning;
use crate::data::ImageDigest;

use crate::lower::Tensors;
use crate::network::Network;
use crate::source;

const DIGESTS_TENSOR: &str = "training_split.digests";
/// Stored for an image that has not been read.
const UNKNOWN_DIGEST: ImageDigest = 0;

/// A run's settings and progress.
#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub overrides: Overrides,
    pub settings: Settings,
    /// The format 1 checksum of the training split.
    pub fingerprint: u32,
    /// By index in the training split, and `None` until the image is read. Stored as a tensor.
    #[serde(skip)]
    pub digests: Vec<Option<ImageDigest>>,
    pub position: Position,
    /// Whether the run stopped at an unreadable image, which may be replaced or removed.
    pub awaits_repair: bool,
    /// That image's index, if it is in the training split.
    pub unreadable_index: Option<usize>,
    /// The GPU's tuning, which decides the order of its sums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
}

impl State {
    /// Reads only the state of the checkpoint at `path`, without its digests.
    pub fn read_header(path: &Path) -> Result<Self> {
        let header: Header = Archive::open_file(path)?.parse_user_header()?;
        Ok(header.state)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Position {
    /// Epochs trained and validated.
    #[serde(rename = "epochs")]
    pub epoch_count: usize,
    /// Steps into the next epoch, which `sums` and `seconds` cover.
    #[serde(rename = "steps")]
    pub step_count: usize,
    #[serde(rename = "tally")]
    pub sums: MetricSums,
    pub seconds: f64,
}

impl Position {
    /// Counts the completed steps of the whole run.
    pub fn count_steps(self, steps_per_epoch: usize) -> usize {
        self.epoch_count * steps_per_epoch + self.step_count
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    network: String,
    model: ModelHeader,
    state: State,
}

pub struct Checkpoint {
    pub model: Model,
    pub moments: Vec<Tensors>,
    pub state: State,
}

impl Checkpoint {
    pub fn write_file(path: &Path, model: &Model, moments: &[Tensors], state: &State) -> Result {
        let encode = |digest: &Option<_>| digest.unwrap_or(UNKNOWN_DIGEST);
        let digests: Vec<_> = state.digests.iter().map(encode).collect();
        let mut writer = model.build_writer();
        writer.add_digests(DIGESTS_TENSOR, &digests);
        for (index, tensors) in moments.iter().enumerate() {
            model.add_tensors(&mut writer, &get_moment_prefix(index), tensors);
        }
        let header = Header {
            network: model.network.to_string(),
            model: model.build_header(),
            state: state.clone(),
        };
        Ok(writer.write_file(path, &header)?)
    }

    pub fn read_file(path: &Path) -> Result<Self> {
        let archive = Archive::open_file(path)?;
        let header: Header = archive.parse_user_header()?;
        let mut state = header.state;
        let digests = archive.read_digests(DIGESTS_TENSOR).into_iter();
        let decode = |digest| (digest != UNKNOWN_DIGEST).then_some(digest);
        state.digests = digests.map(decode).collect();
        let network = source::parse(&path.display().to_string(), &header.network)?.network;
        let model = Model::from_archive(network, &archive, header.model)?;
        let moments = (0..state.settings.recipe.optimizer.rule.count_moments())
            .map(|index| model.read_tensors(&archive, &get_moment_prefix(index)))
            .collect::<Result<_>>()?;
        Ok(Self {
            model,
            moments,
            state,
        })
    }

    /// Whether `network` has the stored architecture, ignoring its recipes and class count.
    pub fn matches_architecture(&self, network: &Network) -> bool {
        let network = network.clone().with_classes(self.model.classes.len());
        print_architecture(&network) == print_architecture(&self.model.network)
    }
}

fn get_moment_prefix(index: usize) -> String {
    format!("optimizer.{index}/")
}
