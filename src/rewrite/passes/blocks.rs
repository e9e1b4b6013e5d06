use std::collections::HashSet;

use itertools::Itertools;

use crate::diagnostic::Diagnostic;
use crate::network::LayerRole::{Stem, Transition};
use crate::network::{
    Combine, Connection, Draft, Layer, LayerId, Network, Pooling, ReadoutStage, Shape, Stage,
    Window,
};
use crate::rewrite::modules::{
    COMPRESSION, NameGenerator, compress_transitions, create_connection, find_modules,
    sort_connections,
};
use crate::rewrite::pass::Pass;
use crate::rewrite::resolution::{compute_layer_resolutions, find_pool_between, remove_pools};

/// The smallest image side that a DenseNet stem downsamples by 4.
const MIN_LARGE_IMAGE_SIDE: usize = 128;

/// H4: replaces the first modules with a stem, removes sparsity, groups the layers into blocks by
/// cumulative stride, and routes the connections between blocks through transitions.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("blocks(stem: {stem}, compression: {compression}, resolution: {resolution})")]
pub struct Blocks {
    /// The stem's channel count.
    pub stem: usize,
    /// A transition's channels, as a fraction of its sources' channels.
    pub compression: f64,
    pub resolution: BlockResolution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum BlockResolution {
    /// The stem's map size, halved at each transition.
    #[display("densenet")]
    DenseNet,
    /// The original map size of the block's first layer.
    #[display("own")]
    Own,
}

impl BlockResolution {
    pub(crate) const NAMES: [(&str, Self); 2] = [("densenet", Self::DenseNet), ("own", Self::Own)];
}

impl Pass for Blocks {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let members = find_block_members(network)?;
        let original_maps = assign_blocks(network, &members, draft);
        let (entries, maps) = self.add_stem_and_transitions(&original_maps, draft)?;
        reconnect_blocks(network, &entries, draft);
        let mut into_stem = Connection::new(draft.input, entries[0]);
        into_stem.window = self.get_stem_window(draft);
        draft.connections.push(into_stem);
        preserve_readout_map(network, &maps, draft);
        compress_transitions(draft, self.compression);
        draft.retain_layers(&[&[draft.input], &entries[..], &members].concat());
        sort_connections(draft);
        Ok(())
    }
}

impl Blocks {
    fn get_stem_window(&self, draft: &Draft) -> Window {
        let side = draft.input_shape.height.min(draft.input_shape.width);
        match (self.resolution, side) {
            (BlockResolution::DenseNet, MIN_LARGE_IMAGE_SIDE..) => Window::with_same_padding(7, 2),
            _ => Window::with_same_padding(3, 1),
        }
    }

    /// Returns each block's entry layer (the stem, then the transitions) and its map.
    fn add_stem_and_transitions(
        &self,
        original_maps: &[Shape],
        draft: &mut Draft,
    ) -> Result<(Vec<LayerId>, Vec<Shape>), Diagnostic> {
        let (names, window) = (NameGenerator::new(draft), self.get_stem_window(draft));
        let mut map = (window.infer_shape(draft.input_shape)).expect("a padded kernel fits");
        let stem_pool = Stage::Pool(Pooling::Max, Some(Window::with_same_padding(3, 2)));
        let halving_pool = Stage::Pool(Pooling::Average, Some(Window::new(2, 2, 0)));
        let (mut entries, mut maps) = (Vec::new(), Vec::new());
        for (index, &original) in original_maps.iter().enumerate() {
            let pools = match (self.resolution, index) {
                (BlockResolution::Own, _) => find_pool_between(map, original).ok_or_else(|| {
                    let [from, to] = [map, original].map(Shape::format_map_size);
                    Diagnostic::error(format!("no pool converts a map of {from} to {to}"))
                        .help("use `resolution: densenet`")
                })?,
                (_, 0) if window.stride > 1 => vec![stem_pool],
                (_, 1..) if halving_pool.infer_shape(map).is_some() => vec![halving_pool],
                _ => Vec::new(),
            };
            for pool in &pools {
                map = pool.infer_shape(map).expect("the pool fits");
            }
            let (name, role, combine) = match index {
                0 => ("stem".into(), Stem, Combine::Mean),
                _ => (format!("T{index}"), Transition, Combine::Sum),
            };
            let mut entry = Layer {
                combine,
                block: (index > 0).then_some(index),
                role: Some(role),
                ..Layer::new(names.generate_name(&name, ""), self.stem)
            };
            entry.after.extend(pools);
            entries.push(draft.add_layer(entry));
            maps.push(map);
        }
        Ok((entries, maps))
    }
}

/// Lists the layers of all modules that the stem does not replace, in declaration order.
fn find_block_members(network: &Network) -> Result<Vec<LayerId>, Diagnostic> {
    let draft = network.get_draft();
    let is_marked = |l: &&Layer| l.block.is_some() || matches!(l.role, Some(Stem | Transition));
    if let Some(Layer { name, .. }) = draft.layers.iter().find(is_marked) {
        let help = format!("omit this pass, or remove `block` and `role` from layers like {name}");
        return Err(Diagnostic::error("the network already has blocks").help(help));
    }
    let internal = draft.connections.iter().filter(|c| c.source != draft.input);
    let targets: HashSet<LayerId> = internal.map(|c| c.target).collect();
    let read_out: HashSet<&LayerId> = draft.readout.sources.iter().collect();
    let mut modules = find_modules(network);
    modules.retain(|m| targets.contains(&m.get_entry()) || read_out.contains(&m.output));
    if modules.is_empty() {
        let help = "read out a layer, and not the input";
        return Err(Diagnostic::error("there is no layer to put in a block").help(help));
    }
    let layers = modules.iter().flat_map(|module| module.iter_layers());
    Ok(layers.sorted().collect())
}

/// Sets each member's `block` and removes its pools. Returns each block's original map.
fn assign_blocks(network: &Network, members: &[LayerId], draft: &mut Draft) -> Vec<Shape> {
    let resolutions = compute_layer_resolutions(network);
    let get_stride = |&id: &LayerId| resolutions[id].stride;
    let members = Vec::from_iter(members.iter().copied().sorted_by_key(get_stride));
    let mut maps = Vec::new();
    for ids in members.chunk_by(|a, b| get_stride(a) == get_stride(b)) {
        maps.push(resolutions[ids[0]].map);
        for &id in ids {
            draft.layers[id].block = Some(maps.len());
            draft.layers[id].after = remove_pools(&network.layer(id).after);
        }
    }
    maps
}

/// Densifies the connections within a block, and routes the others through `entries`.
fn reconnect_blocks(network: &Network, entries: &[LayerId], draft: &mut Draft) {
    draft.connections.clear();
    let mut router = Router {
        draft,
        entries,
        connected: HashSet::new(),
    };
    for old in network.get_connections() {
        let Some(block) = router.draft.layers[old.target].block else {
            continue;
        };
        let before = remove_pools(&old.before);
        let source = router.route_source(old.source, block, &before);
        if source != old.source {
            router.add_connection(source, old.target, &before);
            continue;
        }
        router.draft.connections.push(Connection {
            before,
            flne: old.flne,
            // Only an odd kernel preserves the map size.
            ..Connection::new(source, old.target).with_kernel(old.window.kernel | 1)
        });
    }
    let block = find_readout_block(network, router.draft);
    let sources = network.get_readout().sources.iter();
    let sources = sources.map(|&id| router.route_source(id, block, &[]));
    draft.readout.sources = sources.unique().collect();
}

/// Returns the last block of `draft` that contains a source of the original readout.
fn find_readout_block(network: &Network, draft: &Draft) -> usize {
    let sources = network.get_readout().sources.iter();
    let blocks = sources.filter_map(|&id| draft.layers[id].block);
    blocks.max().unwrap_or(1)
}

struct Router<'a> {
    draft: &'a mut Draft,
    /// The entry layer of each block. Block numbers start at 1.
    entries: &'a [LayerId],
    connected: HashSet<(LayerId, LayerId)>,
}

impl Router<'_> {
    /// Connects `source` through the transitions up to `block`, and returns its proxy there.
    fn route_source(&mut self, source: LayerId, block: usize, mut before: &[Stage]) -> LayerId {
        let source_block = self.draft.layers[source].block;
        let mut proxy = source_block.map_or(self.entries[0], |_| source);
        for &transition in &self.entries[source_block.unwrap_or(1)..block] {
            self.add_connection(proxy, transition, before);
            (proxy, before) = (transition, &[]);
        }
        proxy
    }

    fn add_connection(&mut self, source: LayerId, target: LayerId, before: &[Stage]) {
        if self.connected.insert((source, target)) {
            let connection = create_connection(self.draft, source, target, before);
            self.draft.connections.push(connection);
        }
    }
}

/// Pools a flattening readout to its original map size, so that its weight count does not grow.
fn preserve_readout_map(network: &Network, maps: &[Shape], draft: &mut Draft) {
    let is_global_pool = |s: &ReadoutStage| matches!(s, ReadoutStage::Plain(Stage::Pool(_, None)));
    let stages = draft.readout.stages.iter();
    let mut spatial = stages.take_while(|stage| !matches!(stage, ReadoutStage::Dense { .. }));
    if !spatial.any(is_global_pool) {
        let new_map = maps[find_readout_block(network, draft) - 1];
        let old_map = network.get_shape(network.get_readout().sources[0]);
        let pools = find_pool_between(new_map, old_map).into_iter().flatten();
        (draft.readout.stages).splice(..0, pools.map(ReadoutStage::Plain));
    }
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            stem: 24,
            compression: COMPRESSION,
            resolution: BlockResolution::DenseNet,
        }
    }
}
