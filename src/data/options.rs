//! The options that decide which pixels a network receives for an image.

use serde::{Deserialize, Serialize};

use crate::network::{Augmentation, Recipe};

/// How an image is decoded and cropped, unless an augmentation selects the window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageOptions {
    /// Fills the input and crops the overflow. Otherwise the image is fitted inside the input.
    pub crop: bool,
    /// The central fraction of each side that is used, in (0, 1].
    pub centre: f64,
    /// The colour of padding, and the colour that alpha is composited on.
    pub background: [u8; 3],
    /// The significant bits of samples that are stored in more than 8, from 1 to 32.
    pub bit_depth: Option<u8>,
    /// Decodes as runs of format 1 did: alpha is dropped and no value range is checked.
    pub is_format_1: bool,
}

impl Default for ImageOptions {
    fn default() -> Self {
        Self {
            crop: false,
            centre: 1.0,
            // Both black and white silhouettes are visible on mid-grey.
            background: [128; 3],
            bit_depth: None,
            is_format_1: false,
        }
    }
}

impl ImageOptions {
    /// Crops only if the recipe trains on cropped windows.
    pub(crate) fn from_recipe(recipe: &Recipe) -> Self {
        Self {
            crop: has_resized_crop(recipe.get_augmentations()),
            centre: recipe.get_center_fraction(),
            ..Self::default()
        }
    }

    /// The options of a model of format 1, which stores none.
    pub fn from_format_1(centre: f64) -> Self {
        Self {
            crop: true,
            centre,
            is_format_1: true,
            ..Self::default()
        }
    }

    /// A run's options, for images outside its data set.
    pub(crate) fn to_prediction_options(mut self) -> Self {
        self.is_format_1 = false;
        self
    }

    /// A run's options for stimuli, which are never cropped.
    pub(crate) fn to_stimulus_options(self) -> Self {
        Self {
            crop: false,
            centre: 1.0,
            ..self.to_prediction_options()
        }
    }

    /// Setting either `crop` or `centre` in `overrides` replaces both.
    pub fn with_overrides(mut self, overrides: ImageOverrides) -> Self {
        if overrides.crop || overrides.centre.is_some() {
            self.crop = overrides.crop;
            self.centre = (overrides.centre).unwrap_or(Augmentation::DEFAULT_CENTER_FRACTION);
        }
        self.is_format_1 &= overrides.background.is_none() && overrides.bit_depth.is_none();
        self.background = overrides.background.unwrap_or(self.background);
        self.bit_depth = overrides.bit_depth.or(self.bit_depth);
        self
    }
}

/// The [`ImageOptions`] that a user sets explicitly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageOverrides {
    /// Without `centre`, this uses the central 224/256.
    pub crop: bool,
    pub centre: Option<f64>,
    pub background: Option<[u8; 3]>,
    pub bit_depth: Option<u8>,
}

impl ImageOverrides {
    /// Takes each unset field from `fallback`.
    pub(crate) fn with_fallback(self, fallback: Self) -> Self {
        Self {
            crop: self.crop || fallback.crop,
            centre: self.centre.or(fallback.centre),
            background: self.background.or(fallback.background),
            bit_depth: self.bit_depth.or(fallback.bit_depth),
        }
    }
}

pub fn has_resized_crop(augmentations: &[Augmentation]) -> bool {
    (augmentations.iter()).any(|entry| matches!(entry, Augmentation::ResizedCrop { .. }))
}
