//! Converts stimulus images to network inputs.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use super::Result;
use super::statistics::compute_mean;
use crate::data::{ImageOverrides, Listing, names};
use crate::random::Key;
use crate::train::Model;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Presentation {
    /// By default, the whole image is fitted inside the input.
    #[serde(flatten)]
    pub overrides: ImageOverrides,
    /// Standardises each image by its own statistics, and not the training set's.
    pub normalise: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stimuli {
    /// The directories and files as given.
    #[serde(rename = "images")]
    paths: Vec<String>,
    #[serde(skip)]
    pub listing: Listing,
    #[serde(skip)]
    pub names: Vec<String>,
    #[serde(flatten)]
    pub presentation: Presentation,
}

impl Stimuli {
    pub fn from_paths(paths: &[PathBuf], presentation: Presentation) -> Result<Self> {
        let listing = Listing::find_images(paths)?;
        let names = (0..listing.len()).map(|index| listing.get_name(index).display().to_string());
        Ok(Self {
            paths: Vec::from_iter(paths.iter().map(|path| path.display().to_string())),
            names: names.collect(),
            listing,
            presentation,
        })
    }

    /// Describes why the user's image order may differ from that of `names`.
    pub(super) fn find_order_conflict(&self) -> Option<String> {
        let paths = self.paths.iter().map(Path::new);
        let directories = paths.filter_map(|path| path.is_dir().then_some(path).or(path.parent()));
        names::find_order_conflict(&self.names, &Vec::from_iter(directories))
    }

    pub(super) fn sample_images(mut self, limit: Option<usize>, key: Key) -> Self {
        let indices = sample_indices((0..self.names.len()).collect(), limit, key);
        self.listing = self.listing.select_files(&indices);
        self.names = Vec::from_iter(indices.iter().map(|&index| self.names[index].clone()));
        self
    }

    /// Returns `[image][scale][channel][y][x]`. At scale 1, an image fits the input.
    pub(super) fn render_inputs(
        &self,
        model: &Model,
        indices: &[usize],
        scales: &[f64],
    ) -> Result<Vec<f32>> {
        let (shape, presentation) = (model.input(), self.presentation);
        let options = model.get_image_options().to_stimulus_options();
        let options = options.with_overrides(presentation.overrides);
        let mut inputs = vec![0.0; indices.len() * scales.len() * shape.units()];
        let images = inputs.par_chunks_exact_mut(scales.len() * shape.units());
        images.zip(indices).try_for_each(|(inputs, &index)| {
            let image = self.listing.open_picture(index, options)?;
            let mut bytes = vec![0; shape.units()];
            for (input, &scale) in inputs.chunks_exact_mut(shape.units()).zip(scales) {
                image.write_input(options, shape, scale, &mut bytes);
                presentation.standardise_input(model, &bytes, input);
            }
            Result::<()>::Ok(())
        })?;
        Ok(inputs)
    }
}

/// Draws at most `limit` of the ascending `indices`, preserving their order.
pub(super) fn sample_indices(
    mut indices: Vec<usize>,
    limit: Option<usize>,
    key: Key,
) -> Vec<usize> {
    if let Some(limit) = limit {
        key.shuffle_items(&mut indices);
        indices.truncate(limit);
        indices.sort_unstable();
    }
    indices
}

impl Presentation {
    fn standardise_input(self, model: &Model, bytes: &[u8], input: &mut [f32]) {
        let image_statistics = self.normalise.then(|| {
            let values: Vec<f64> = bytes.iter().copied().map(f64::from).collect();
            let mean = compute_mean(&values).unwrap_or(0.0);
            let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
            let deviation = (squares / values.len() as f64).sqrt();
            // A constant image is only centred.
            let deviation = if deviation > 0.0 { deviation } else { 255.0 };
            (mean as f32 / 255.0, deviation as f32 / 255.0)
        });
        let (pixels, trained) = (model.input().count_pixels(), &model.normalisation);
        let planes = input.chunks_exact_mut(pixels).zip(bytes.chunks(pixels));
        for (channel, (plane, bytes)) in planes.enumerate() {
            let (mean, deviation) =
                image_statistics.unwrap_or((trained.mean[channel], trained.deviation[channel]));
            for (value, &byte) in plane.iter_mut().zip(bytes) {
                *value = (f32::from(byte) / 255.0 - mean) / deviation;
            }
        }
    }
}
