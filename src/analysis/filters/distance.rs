//! Filter distance: the number of connections before the outputs of two filters merge.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::network::LayerId;
use crate::train::Model;

pub(super) struct Distances {
    /// Each filter's layer, and its row and column in `matrix`. Filters with the same direct
    /// readers share a row.
    filters: Vec<(LayerId, usize)>,
    matrix: Vec<Vec<usize>>,
}

impl Distances {
    /// Each of `filters` is a layer and one of its declared channels.
    pub fn new(model: &Model, filters: impl Iterator<Item = (LayerId, u32)>) -> Self {
        let (network, readout) = (&model.network, model.network.layers().len());
        // Each layer's readers, with their channel subsets. The readout is the last layer.
        let mut outbound = vec![Vec::new(); readout + 1];
        for &target in network.get_live_layers() {
            for &id in network.get_inbound(target) {
                let reader = (target.to_index(), Some(model.layout.get_subset(id)));
                outbound[network.get_connection(id).source.to_index()].push(reader);
            }
        }
        for source in &network.get_readout().sources {
            outbound[source.to_index()].push((readout, None));
        }

        let (mut group_indices, mut hop_counts) = (BTreeMap::<Vec<_>, _>::new(), Vec::new());
        let filters = filters.map(|(layer, channel)| {
            let readers = (outbound[layer.to_index()].iter())
                .filter(|(_, subset)| subset.is_none_or(|subset| subset.contains(&channel)));
            let group_index = group_indices.entry(readers.map(|&(reader, _)| reader).collect());
            let group_index = group_index.or_insert_with_key(|readers| {
                hop_counts.push(compute_hop_counts(readers, &outbound));
                hop_counts.len() - 1
            });
            (layer, *group_index)
        });
        let filters = filters.collect();
        let compute_row = |a| Vec::from_iter(hop_counts.iter().map(|b| find_merge_distance(a, b)));
        let matrix = hop_counts.iter().map(compute_row).collect();
        Self { filters, matrix }
    }

    /// Returns 0 for filters of the same stream.
    pub fn get_distance(&self, a: usize, b: usize) -> usize {
        let [(a, row), (b, column)] = [self.filters[a], self.filters[b]];
        if a == b { 0 } else { self.matrix[row][column] }
    }
}

/// The shortest path length to each downstream layer, by breadth-first search.
fn compute_hop_counts<T>(
    readers: &[usize],
    outbound: &[Vec<(usize, T)>],
) -> BTreeMap<usize, usize> {
    let (mut steps, mut frontier, mut step) = (BTreeMap::new(), readers.to_vec(), 1);
    while !frontier.is_empty() {
        for layer in std::mem::take(&mut frontier) {
            if let Entry::Vacant(entry) = steps.entry(layer) {
                entry.insert(step);
                frontier.extend(outbound[layer].iter().map(|&(reader, _)| reader));
            }
        }
        step += 1;
    }
    steps
}

fn find_merge_distance(a: &BTreeMap<usize, usize>, b: &BTreeMap<usize, usize>) -> usize {
    let shared = (a.iter()).filter_map(|(layer, &steps)| Some(steps.max(*b.get(layer)?)));
    shared.min().expect("live filters all reach the readout")
}
