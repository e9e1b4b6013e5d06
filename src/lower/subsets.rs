//! Which of its source's channels each connection reads.

use std::collections::HashMap;

use crate::ir::{is_ascending_below, names};
use crate::network::{ConnectionId, Network};
use crate::random::Key;

/// Stored subsets or masks that belong to another network.
#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("the number of {0} does not match the network")]
    Count(&'static str),
    #[error("the channel subset of {0} does not match the network")]
    Subset(String),
    #[error("the mask of {0} does not match the network")]
    Mask(String),
}

fn iter_live_connections(network: &Network) -> impl Iterator<Item = ConnectionId> {
    let layers = network.get_live_layers().iter();
    layers.flat_map(|&id| network.get_inbound(id)).copied()
}

/// Takes consecutive, cyclic slices of a permutation of each layer's channels, so that subsets
/// overlap as little as possible. Connections within the area and out of it have one each.
pub(super) fn sample_subsets(network: &Network, seed: u64) -> Vec<Vec<u32>> {
    let mut subsets = vec![Vec::new(); network.get_connections().len()];
    let mut permutations = HashMap::new();
    for id in iter_live_connections(network) {
        let (connection, subset) = (network.get_connection(id), &mut subsets[id.to_index()]);
        let source = network.layer(connection.source);
        let count = network.count_source_channels(id);
        if count == source.channels {
            subset.extend(0..count as u32);
            continue;
        }
        let leaves_area = source.area != network.layer(connection.target).area;
        let (permutation, offset) = permutations
            .entry((connection.source, leaves_area))
            .or_insert_with(|| {
                let mut permutation = Vec::from_iter(0..source.channels as u32);
                let key = Key::new(seed).fold_name("subset").fold_name(&source.name);
                key.fold_index(leaves_area.into())
                    .shuffle_items(&mut permutation);
                (permutation, 0)
            });
        subset.extend((*offset..*offset + count).map(|index| permutation[index % source.channels]));
        subset.sort_unstable();
        *offset += count;
    }
    subsets
}

/// Checks that stored subsets could have been sampled for this network.
pub(super) fn check_subsets(network: &Network, subsets: &[Vec<u32>]) -> Result<(), ParameterError> {
    if subsets.len() != network.get_connections().len() {
        return Err(ParameterError::Count("channel subsets"));
    }
    for id in iter_live_connections(network) {
        let subset = &subsets[id.to_index()];
        let channels = network.layer(network.get_connection(id).source).channels;
        if subset.len() != network.count_source_channels(id)
            || !is_ascending_below(subset, channels)
        {
            let name = names::format_connection(network, id);
            return Err(ParameterError::Subset(name));
        }
    }
    Ok(())
}
