use std::collections::HashSet;

use itertools::Itertools;

use crate::diagnostic::{Diagnostic, suggest_choices};
use crate::network::path::LayerPath;
use crate::network::{Draft, Network, matches_pattern};
use crate::rewrite::modules::find_modules;
use crate::rewrite::pass::Pass;

/// Removes areas, streams and layers with their connections. A module is removed as a whole.
#[derive(Clone, Debug, derive_more::Display)]
#[display("remove({})", paths.join(", "))]
pub struct Remove {
    /// Patterns in source syntax, such as `V4`, `V2.*.L6` and `c1[0..4]`.
    pub paths: Vec<String>,
}

impl Pass for Remove {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let mut removed = HashSet::new();
        for path in &self.paths {
            let is_match = |&id: &_| matches_pattern(path, &network.layer(id).name);
            let matches = draft.iter_layer_ids().filter(is_match).collect_vec();
            if matches.is_empty() {
                return Err(build_unknown_path_error(network, path));
            }
            removed.extend(matches);
        }
        if removed.contains(&draft.input) {
            let help = "name only areas, streams or layers after the input";
            return Err(Diagnostic::error("the input cannot be removed").help(help));
        }
        for module in find_modules(network) {
            if module.iter_layers().any(|id| removed.contains(&id)) {
                removed.extend(module.iter_layers());
            }
        }
        let retained = draft.iter_layer_ids().filter(|id| !removed.contains(id));
        draft.retain_layers(&retained.collect_vec());
        Ok(())
    }
}

fn build_unknown_path_error(network: &Network, path: &str) -> Diagnostic {
    let paths = network.layers().iter().flat_map(|layer| {
        let scopes = LayerPath::from_path(&layer.name).list_scope_paths();
        scopes.into_iter().chain([layer.name.clone()])
    });
    let (paths, suffix) = (paths.unique().collect_vec(), format!(".{path}"));
    let help = match paths.iter().find(|full| full.ends_with(&suffix)) {
        Some(full) => format!("write the full path, as in `{full}`"),
        None => suggest_choices(path, &paths.iter().map(String::as_str).collect_vec()),
    };
    Diagnostic::error(format!("no area, stream or layer matches `{path}`")).help(help)
}
