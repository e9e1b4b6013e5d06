use itertools::Itertools;

use crate::diagnostic::Diagnostic;
use crate::network::{Draft, Network, scale_count};
use crate::rewrite::modules::{Module, find_modules, preserve_compression};
use crate::rewrite::pass::Pass;
use crate::rewrite::resolution::compute_layer_resolutions;

/// H5: sets each module's width to the mean of its block or, outside any block, of its resolution.
#[derive(Clone, Copy, Debug, Default, derive_more::Display)]
#[display("uniform-growth")]
pub struct UniformGrowth;

#[derive(PartialEq, Eq, Hash)]
enum Group {
    Block(usize),
    Stride(usize),
}

impl Pass for UniformGrowth {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let resolutions = compute_layer_resolutions(network);
        let get_group = |module: &Module| match network.layer(module.output).block {
            Some(block) => Group::Block(block),
            None => Group::Stride(resolutions[module.output].stride),
        };
        let channels = |id| network.layer(id).channels;
        let modules = find_modules(network).into_iter();
        for group in modules.into_group_map_by(get_group).values() {
            let total = group.iter().map(|module| channels(module.output)).sum();
            let mean = scale_count(total, 1.0 / group.len() as f64);
            for module in group {
                // One factor for both layers preserves the bottleneck ratio.
                let factor = mean as f64 / channels(module.output) as f64;
                for id in module.iter_layers() {
                    draft.layers[id].channels = scale_count(channels(id), factor);
                }
            }
        }
        preserve_compression(network.get_draft(), draft);
        Ok(())
    }
}
