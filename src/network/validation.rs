//! Range checks for drafts that are built in code. Elaboration checks the same ranges in source.

use itertools::Itertools;

use super::draft::Draft;
use super::elements::{Connection, Layer, LayerId, Mask, ReadoutStage, Stage};
use super::gaussian::Gaussian;
use super::geometry::Window;
use super::path::LayerPath;
use crate::limits::{MAX_CHANNELS, MAX_LAYERS, MAX_NAME_BYTES, MAX_SIDE, MAX_STAGES, MAX_WINDOW};

/// Describes the first value in `draft` that is out of range.
pub fn find_range_violation(draft: &Draft) -> Option<String> {
    let connections = || draft.connections.iter().chain(&draft.pruned);
    let endpoints = connections().flat_map(|connection| [&connection.source, &connection.target]);
    let mut ids = itertools::chain!(endpoints, &draft.readout.sources, [&draft.input]);
    if let Some(LayerId(id)) = ids.find(|id| id.to_index() >= draft.layers.len()) {
        return Some(format!("there is no layer with the id {id}"));
    }
    let layers = (draft.layers.iter()).filter_map(|l| Some((validate_layer(l)?, l.name.clone())));
    let connections =
        connections().filter_map(|c| Some((validate_connection(c)?, draft.format_connection(c))));
    let global = validate_input_and_readout(draft).map(|name| (name, "the network".into()));
    let (property, subject) = layers.chain(connections).chain(global).next()?;
    Some(format!("{subject} has {property} out of range"))
}

fn find_failed_check(checks: &[(&'static str, bool)]) -> Option<&'static str> {
    Some(checks.iter().find(|(_, is_valid)| !is_valid)?.0)
}

fn is_valid_channel_count(count: usize) -> bool {
    (1..=MAX_CHANNELS).contains(&count)
}

fn is_valid_window(window: Window) -> bool {
    window.kernel.min(window.stride) > 0
        && window.kernel.max(window.stride).max(window.padding) <= MAX_WINDOW
}

fn is_valid_stage(stage: &Stage) -> bool {
    match *stage {
        Stage::Dropout(probability) => (0.0..1.0).contains(&probability),
        Stage::Pool(_, Some(pool)) => is_valid_window(pool) && pool.padding <= pool.kernel / 2,
        _ => true,
    }
}

fn is_valid_stage_list(stages: &[Stage]) -> bool {
    stages.len() <= MAX_STAGES && stages.iter().all(is_valid_stage)
}

fn validate_layer(layer: &Layer) -> Option<&'static str> {
    let path = LayerPath::from_path(&layer.name);
    let is_valid_name = !path.name.is_empty()
        && path.format_sibling(path.name).len() <= MAX_NAME_BYTES
        && path.to_path() == layer.name;
    let is_valid_block = |block| (1..=MAX_LAYERS).contains(&block);
    find_failed_check(&[
        ("a name", is_valid_name),
        ("`channels`", is_valid_channel_count(layer.channels)),
        ("`after`", is_valid_stage_list(&layer.after)),
        ("`block`", layer.block.is_none_or(is_valid_block)),
    ])
}

fn validate_connection(connection: &Connection) -> Option<&'static str> {
    let is_fraction = |value: f64| value > 0.0 && value <= 1.0;
    let is_valid_flne = |flne| (0.0..=1.0).contains(&flne);
    let is_valid_mask = match connection.mask {
        Mask::Gaussian(gaussian) => Gaussian::WIDTH_RANGE.contains(&gaussian.width),
        _ => true,
    };
    let window = connection.window;
    find_failed_check(&[
        ("`before`", is_valid_stage_list(&connection.before)),
        ("`kernel`, `stride` or `padding`", is_valid_window(window)),
        ("`c`", is_fraction(connection.c)),
        ("`sigma`", is_fraction(connection.sigma)),
        ("`mask`", is_valid_mask),
        ("`flne`", connection.flne.is_none_or(is_valid_flne)),
    ])
}

fn validate_input_and_readout(draft: &Draft) -> Option<&'static str> {
    let (shape, readout) = (draft.input_shape, &draft.readout);
    let is_valid_shape = shape.height.min(shape.width) > 0
        && shape.get_longest_side() <= MAX_SIDE
        && shape.channels == draft.layers[draft.input].channels;
    let has_valid_sources = !readout.sources.is_empty() && readout.sources.iter().all_unique();
    let has_valid_stages = readout.stages.iter().all(|stage| match *stage {
        ReadoutStage::Plain(plain) => is_valid_stage(&plain),
        ReadoutStage::Conv { channels, window } => {
            is_valid_channel_count(channels) && is_valid_window(window)
        }
        ReadoutStage::Dense { units } => is_valid_channel_count(units),
    });
    find_failed_check(&[
        ("the input's shape", is_valid_shape),
        ("the readout's sources", has_valid_sources),
        ("`classes`", is_valid_channel_count(readout.classes)),
        ("the readout's `stages`", has_valid_stages),
    ])
}
