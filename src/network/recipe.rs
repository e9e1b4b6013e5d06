//! Training recipes: the `train` blocks of a `.net` file.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub name: String,
    /// A data set's name, or a path.
    pub data: String,
    pub epochs: usize,
    pub batch: usize,
    pub optimizer: Optimizer,
    pub schedule: Schedule,
    /// `None` selects the data set's default.
    pub augment: Option<Vec<Augmentation>>,
}

impl Recipe {
    pub fn get_augmentations(&self) -> &[Augmentation] {
        self.augment.as_deref().unwrap_or_default()
    }

    /// Describes the augmentations for the training banner.
    pub(crate) fn describe_augmentation(&self) -> String {
        let names = Vec::from_iter(self.get_augmentations().iter().map(ToString::to_string));
        match names.is_empty() {
            true => "no augmentation".into(),
            false => format!("augmented by {}", names.join(", ")),
        }
    }

    /// Returns the fraction of each side that the evaluation centre crop retains.
    pub fn get_center_fraction(&self) -> f64 {
        let get_center = |augmentation: &Augmentation| match *augmentation {
            Augmentation::ResizedCrop { centre, .. } => Some(centre),
            _ => None,
        };
        (self.get_augmentations().iter().find_map(get_center)).unwrap_or(1.0)
    }
}

/// The recipe of a file that declares none, and the defaults of a `train` block.
impl Default for Recipe {
    fn default() -> Self {
        Self {
            name: "default".into(),
            data: "shapes".into(),
            epochs: 5,
            batch: 128,
            optimizer: Optimizer {
                rule: Rule::ADAMW,
                lr: 1e-3,
                weight_decay: 1e-2,
            },
            schedule: Schedule::OneCycle,
            augment: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Optimizer {
    pub rule: Rule,
    /// The base learning rate, which the schedule scales.
    pub lr: f64,
    pub weight_decay: f64,
}

/// PyTorch's update rules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    Sgd {
        momentum: f64,
    },
    /// `decoupled` weight decay makes it AdamW. `epsilon` is positive.
    Adam {
        beta1: f64,
        beta2: f64,
        epsilon: f64,
        decoupled: bool,
    },
}

impl Rule {
    pub const ADAM: Self = Self::Adam {
        beta1: 0.9,
        beta2: 0.999,
        epsilon: 1e-8,
        decoupled: false,
    };
    pub const ADAMW: Self = Self::Adam {
        beta1: 0.9,
        beta2: 0.999,
        epsilon: 1e-8,
        decoupled: true,
    };

    /// Counts the optimizer state values per parameter.
    pub fn count_moments(self) -> usize {
        match self {
            Self::Sgd { .. } => 1,
            Self::Adam { .. } => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Schedule {
    Constant,
    /// Multiplies the learning rate by `factor` every `every` epochs.
    Step {
        every: usize,
        factor: f64,
    },
    Cosine,
    OneCycle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
pub enum Augmentation {
    /// Pads with this many black pixels, then crops at random to the original size.
    #[display("crop({_0})")]
    Crop(usize),
    /// Flips horizontally with probability 0.5.
    #[display("flip")]
    Flip,
    /// Resizes a random crop that has at least `area` of the image and an aspect ratio of at most
    /// `stretch`. Evaluation crops the `centre` fraction of each side.
    #[display("resized_crop(area: {area}, stretch: {stretch}, centre: {centre})")]
    ResizedCrop {
        area: f64,
        stretch: f64,
        centre: f64,
    },
}

impl Augmentation {
    /// The standard ImageNet evaluation crop: the central 224 of 256 pixels.
    pub const DEFAULT_CENTER_FRACTION: f64 = 224.0 / 256.0;
    /// The defaults of torchvision's `RandomResizedCrop`.
    pub const RESIZED_CROP: Self = Self::ResizedCrop {
        area: 0.08,
        stretch: 4.0 / 3.0,
        centre: Self::DEFAULT_CENTER_FRACTION,
    };
}
