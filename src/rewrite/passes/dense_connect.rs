use std::collections::{BTreeMap, HashSet};

use crate::diagnostic::Diagnostic;
use crate::limits::MAX_CONNECTIONS;
use crate::network::{Draft, LayerId, LayerRole, Network};
use crate::rewrite::modules::{
    Module, create_connection, find_by_role, find_modules, preserve_compression, sort_connections,
};
use crate::rewrite::pass::Pass;

/// H6: connects each module to its block's input and to all earlier modules in the block.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("dense-connect(exits: {exits})")]
pub struct DenseConnect {
    /// Whether the transition or readout after a block also reads all of it, as in a DenseNet.
    pub exits: bool,
}

#[derive(Default)]
struct Block {
    modules: Vec<Module>,
    transitions: Vec<LayerId>,
}

impl Pass for DenseConnect {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let original = network.get_draft();
        let inbound = original.list_inbound();
        let pairs = original.connections.iter().map(|c| (c.source, c.target));
        let mut connected: HashSet<_> = pairs.collect();
        let mut connect = |sources: &[LayerId], target: LayerId| {
            let before = &original.connections[inbound[target][0]].before;
            let missing = sources.iter().filter(|&&id| connected.insert((id, target)));
            let added = missing.map(|&source| create_connection(original, source, target, before));
            draft.connections.extend(added);
            check_connection_count(draft.connections.len())
        };
        let read_out: HashSet<LayerId> = original.readout.sources.iter().copied().collect();
        let mut sources = Vec::from_iter(find_by_role(original, LayerRole::Stem));
        let mut readout_sources = Vec::new();
        for block in find_blocks(network)? {
            for module in &block.modules {
                connect(&sources, module.get_entry())?;
                sources.push(module.output);
            }
            for &transition in block.transitions.iter().filter(|_| self.exits) {
                connect(&sources, transition)?;
            }
            if self.exits && block.modules.iter().any(|m| read_out.contains(&m.output)) {
                readout_sources = sources;
            }
            sources = block.transitions;
        }
        readout_sources.retain(|id| !read_out.contains(id));
        draft.readout.sources.splice(..0, readout_sources);
        preserve_compression(original, draft);
        sort_connections(draft);
        Ok(())
    }
}

fn find_blocks(network: &Network) -> Result<Vec<Block>, Diagnostic> {
    let mut blocks: BTreeMap<Option<usize>, Block> = BTreeMap::new();
    for module in find_modules(network) {
        let block = network.layer(module.output).block;
        blocks.entry(block).or_default().modules.push(module);
    }
    for id in find_by_role(network.get_draft(), LayerRole::Transition) {
        let block = network.layer(id).block;
        blocks.entry(block).or_default().transitions.push(id);
    }
    blocks.remove(&None);
    if blocks.is_empty() {
        let help = "run `blocks` first, or mark layers with `block: 1`";
        return Err(Diagnostic::error("the network has no blocks").help(help));
    }
    Ok(blocks.into_values().collect())
}

fn check_connection_count(count: usize) -> Result<(), Diagnostic> {
    if count > MAX_CONNECTIONS {
        let title = format!("it gives more than {MAX_CONNECTIONS} connections");
        return Err(Diagnostic::error(title).help("use fewer layers in a block"));
    }
    Ok(())
}

impl Default for DenseConnect {
    fn default() -> Self {
        Self { exits: true }
    }
}
