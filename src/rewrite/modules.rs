//! DenseNet modules and transitions, which passes identify by the layers' `role` and `block`.

use std::collections::HashSet;

use itertools::Itertools;

use crate::network::LayerRole::{Squeeze, Transition};
use crate::network::path::LayerPath;
use crate::network::{Connection, Draft, LayerId, LayerRole, Network, Stage, scale_count};

/// The ratio of a DenseNet transition's channels to its sources' channels.
pub const COMPRESSION: f64 = 0.5;

/// A two-layer bottleneck, or a plain layer.
#[derive(Clone, Copy)]
pub struct Module {
    pub squeeze: Option<LayerId>,
    pub output: LayerId,
}

impl Module {
    /// Returns the target of the module's inbound connections.
    pub fn get_entry(self) -> LayerId {
        self.squeeze.unwrap_or(self.output)
    }

    pub fn iter_layers(self) -> impl Iterator<Item = LayerId> {
        self.squeeze.into_iter().chain([self.output])
    }
}

/// Groups all layers but the input, stems and transitions into modules, in topological order.
pub fn find_modules(network: &Network) -> Vec<Module> {
    let draft = network.get_draft();
    let (reader_counts, inbound) = (draft.count_readers(), draft.list_inbound());
    let get_role = |id: LayerId| draft.layers[id].role;
    let find_squeeze = |output: LayerId| match inbound[output][..] {
        [only] if get_role(output).is_none() => Some(draft.connections[only].source)
            .filter(|&id| get_role(id) == Some(Squeeze) && reader_counts[id] == 1),
        _ => None,
    };
    let squeezes: HashSet<LayerId> = draft.iter_layer_ids().filter_map(find_squeeze).collect();
    let is_output = |&id: &LayerId| {
        id != draft.input && matches!(get_role(id), None | Some(Squeeze)) && !squeezes.contains(&id)
    };
    let create_module = |output| Module {
        squeeze: find_squeeze(output),
        output,
    };
    let layers = network.get_sorted_layers().iter().copied();
    layers.filter(is_output).map(create_module).collect()
}

pub fn find_by_role(draft: &Draft, role: LayerRole) -> impl Iterator<Item = LayerId> {
    (draft.iter_layer_ids()).filter(move |&id| draft.layers[id].role == Some(role))
}

/// Creates a dense connection: 1×1 into a squeeze or a transition, and otherwise 3×3.
pub fn create_connection(
    draft: &Draft,
    from: LayerId,
    to: LayerId,
    before: &[Stage],
) -> Connection {
    let kernel = match draft.layers[to].role {
        Some(Squeeze | Transition) => 1,
        _ => 3,
    };
    (Connection::new(from, to).with_kernel(kernel)).with_before(before)
}

/// Sorts the connections by block, then by target, for readable output.
pub fn sort_connections(draft: &mut Draft) {
    draft.connections.sort_by_key(|c| {
        let target = &draft.layers[c.target];
        let is_transition = target.role == Some(Transition);
        (target.block, is_transition, c.target, c.source)
    });
}

/// Lists each transition with its sources, in block order.
fn find_transitions(draft: &Draft) -> Vec<(LayerId, Vec<LayerId>)> {
    let inbound = draft.list_inbound();
    let sources = |id: LayerId| inbound[id].iter().map(|&c| draft.connections[c].source);
    let ids = find_by_role(draft, Transition).sorted_by_key(|&id| draft.layers[id].block);
    ids.map(|id| (id, sources(id).collect())).collect()
}

fn sum_channels(draft: &Draft, layers: &[LayerId]) -> usize {
    layers.iter().map(|&id| draft.layers[id].channels).sum()
}

/// Sets each transition's channels to `compression` times its sources' channels.
pub fn compress_transitions(draft: &mut Draft, compression: f64) {
    for (id, sources) in find_transitions(draft) {
        draft.layers[id].channels = scale_count(sum_channels(draft, &sources), compression);
    }
}

/// Gives each transition the compression that it has in `original`, which has the same layers.
pub fn preserve_compression(original: &Draft, draft: &mut Draft) {
    let transitions = itertools::zip_eq(find_transitions(original), find_transitions(draft));
    for ((id, old), (_, new)) in transitions {
        let (old, new) = (sum_channels(original, &old), sum_channels(draft, &new));
        let channels = original.layers[id].channels;
        // The rounded half of an odd total still denotes a compression of 0.5.
        let compression = match (2 * channels).abs_diff(old) <= 1 {
            true => COMPRESSION,
            false => channels as f64 / old as f64,
        };
        if old != new {
            draft.layers[id].channels = scale_count(new, compression);
        }
    }
}

/// Generates layer names that differ from those of all layers, areas and streams.
pub struct NameGenerator(HashSet<String>);

impl NameGenerator {
    pub fn new(draft: &Draft) -> Self {
        let paths = draft.layers.iter().flat_map(|layer| {
            let path = LayerPath::from_path(&layer.name);
            itertools::chain(path.list_scope_paths(), [path.format_sibling(path.name)])
        });
        Self(paths.collect())
    }

    /// Appends `suffix` to the last name of `path`, and also a number if the result exists. The
    /// stream index is preserved, so parallel streams remain one family.
    pub fn generate_name(&self, path: &str, suffix: &str) -> String {
        let path = LayerPath::from_path(path);
        let base = format!("{}{suffix}", path.name);
        let names = itertools::chain([base.clone()], (2..).map(|n| format!("{base}_{n}")));
        let mut families = names.map(|name| path.format_sibling(&name));
        let family = families.find(|family| !self.0.contains(family));
        path.append_index(family.expect("the candidates are unbounded"))
    }
}
