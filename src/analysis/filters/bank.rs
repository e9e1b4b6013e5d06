//! The filters of one model, and their responses to images.

use std::collections::HashMap;

use rayon::prelude::*;

use super::kernel::{Kernel, Tuning};
use crate::analysis::statistics::compute_deviation;
use crate::analysis::{AnalysisError, Result};
use crate::data::{Images, Pass};
use crate::ir::ParameterRole;
use crate::network::{ConnectionId, LayerId, Network};
use crate::train::Model;

/// The pair count is quadratic in this.
pub const MAX_FILTERS: usize = 2048;
const BATCH_SIZE: usize = 64;

/// One channel of a layer that reads the input.
#[derive(Clone, Debug)]
pub struct Filter {
    pub layer: LayerId,
    /// The layer's name.
    pub stream: String,
    /// An index into the layer's declared channels.
    pub channel: u32,
    pub kernel: Kernel,
    /// `None` if the filter is flat.
    pub tuning: Option<Tuning>,
}

pub fn find_input_connection(network: &Network, layer: LayerId) -> Option<ConnectionId> {
    let mut inbound = network.get_inbound(layer).iter().copied();
    inbound.find(|&id| network.get_connection(id).source == network.get_input())
}

/// The filters of the layers that match `patterns`, or of all layers if it is empty.
pub(super) fn collect_filters(
    model: &Model,
    patterns: &[String],
    flat_threshold: f64,
) -> Result<Vec<Filter>> {
    let network = &model.network;
    let reads_input = |&layer: &LayerId| find_input_connection(network, layer).is_some();
    let mut layers = network.get_live_layers().to_vec();
    if !patterns.is_empty() {
        layers = network.select(patterns)?;
    }
    for pattern in patterns {
        if !network.select(&[pattern])?.iter().any(reads_input) {
            return Err(AnalysisError::NotFirstLayer(pattern.clone()));
        }
    }
    layers.retain(reads_input);
    let count_channels = |&layer: &LayerId| model.layout.get_live_channels(layer).len();
    let (count, limit) = (layers.iter().map(count_channels).sum(), MAX_FILTERS);
    if count > limit {
        return Err(AnalysisError::TooManyFilters { count, limit });
    }
    let mut filters = Vec::from_iter(layers.iter().flat_map(|&id| extract_filters(model, id)));

    // Weights scale with fan-in, so each kernel size has its own maximum.
    let contrast = |filter: &Filter| compute_deviation(&filter.kernel.weights).unwrap_or(0.0);
    let mut max_contrasts = HashMap::new();
    for filter in &filters {
        let max_contrast = max_contrasts.entry(filter.kernel.side).or_insert(0.0);
        *max_contrast = contrast(filter).max(*max_contrast);
    }
    filters.par_iter_mut().for_each(|filter| {
        let is_flat = contrast(filter) <= flat_threshold * max_contrasts[&filter.kernel.side];
        filter.tuning = (!is_flat).then(|| filter.kernel.compute_tuning());
    });
    Ok(filters)
}

fn extract_filters(model: &Model, layer: LayerId) -> Vec<Filter> {
    let (network, layout) = (&model.network, &model.layout);
    let connection = find_input_connection(network, layer).expect("the layer reads the input");
    let id = layout.get_kernel(connection);
    let ParameterRole::Kernel(spec) = &layout.get_parameters()[id.to_index()].role else {
        unreachable!("a connection's weight is a kernel")
    };
    let side = network.get_connection(connection).window.kernel;
    let weights = vec![0.0; model.input().channels * side * side];
    let (kernel, channels) = (Kernel { side, weights }, layout.get_live_channels(layer));
    let mut filters = Vec::from_iter(channels.iter().map(|&channel| Filter {
        layer,
        stream: network.layer(layer).name.clone(),
        channel,
        kernel: kernel.clone(),
        tuning: None,
    }));
    let ([rows, columns], subset) = (&spec.taps, layout.get_subset(connection));
    let positions = model.masks.get_positions(id);
    for (index, &weight) in model.weights[id.to_index()].iter().enumerate() {
        let dense_index = positions.map_or(index, |positions| positions[index] as usize);
        let line = dense_index / columns.len();
        let x = columns.start + dense_index % columns.len();
        let (plane, y) = (line / rows.len(), rows.start + line % rows.len());
        let (filter, input) = (plane / subset.len(), subset[plane % subset.len()] as usize);
        filters[filter].kernel.weights[(input * side + y) * side + x] = weight.into();
    }
    filters
}

/// Each filter's convolution output at the map centre for every image, `[filter][image]`. The list
/// is empty if the filter's connection has `before` stages.
pub(super) fn compute_responses(
    model: &Model,
    filters: &[Filter],
    images: &Images,
) -> Result<Vec<Vec<f64>>> {
    let mut responses = vec![Vec::new(); filters.len()];
    let pass = Pass::plain(images, BATCH_SIZE);
    pass.for_each(0..pass.batches(), |batch| {
        let filters = filters.par_iter().zip(&mut responses);
        filters.for_each(|(filter, responses)| {
            let images = batch.pixels.chunks_exact(model.input().units());
            responses.extend(images.filter_map(|image| compute_response(model, filter, image)));
        });
        Ok::<_, AnalysisError>(())
    })?;
    Ok(responses)
}

fn compute_response(model: &Model, filter: &Filter, image: &[u8]) -> Option<f64> {
    let (network, input) = (&model.network, model.input());
    let connection = network.get_connection(find_input_connection(network, filter.layer)?);
    let window = connection.before.is_empty().then_some(connection.window)?;
    // The taps inside the image, each with its pixel coordinate.
    let list_valid_taps = |side: usize| {
        let origin = window.compute_output_size(side).unwrap_or(0) / 2 * window.stride;
        let get_pixel = move |tap| usize::checked_sub(origin + tap, window.padding);
        (0..window.kernel).filter_map(move |tap| Some((tap, get_pixel(tap).filter(|&x| x < side)?)))
    };
    let planes = (filter.kernel.iter_channels()).zip(image.chunks_exact(input.count_pixels()));
    let mut sum = 0.0;
    for (channel, (weights, plane)) in planes.enumerate() {
        let mean = f64::from(model.normalisation.mean[channel]);
        let deviation = f64::from(model.normalisation.deviation[channel]);
        for (row, y) in list_valid_taps(input.height) {
            for (column, x) in list_valid_taps(input.width) {
                let value = (f64::from(plane[y * input.width + x]) / 255.0 - mean) / deviation;
                sum += weights[row * window.kernel + column] * value;
            }
        }
    }
    Some(sum)
}
