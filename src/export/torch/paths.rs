//! The names of submodules. They are the layers' own wherever PyTorch allows them.

use std::collections::{HashMap, HashSet};

use crate::network::Network;
use crate::network::path::LayerPath;

/// `nn.Module`'s public attributes, and those of the exported network. A child cannot shadow them.
const RESERVED: &str = "T_destination add_module apply bfloat16 buffers call_super_init children \
    classifier compile cpu cuda double dump_patches eval extra_repr float forward get_buffer \
    get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia \
    named_buffers named_children named_modules named_parameters parameters readout \
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook \
    register_full_backward_hook register_full_backward_pre_hook \
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module \
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ \
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu \
    zero_grad";

/// Each live layer's dotted path in the module, indexed by `LayerId`.
pub fn list_module_paths(network: &Network) -> Vec<String> {
    let reserved: HashSet<_> = RESERVED.split(' ').collect();
    let mut used = HashSet::new();
    let mut reserve_path = |parent: &str, name: &str| {
        let mut name = name.replace('.', "_");
        // Private attributes start with an underscore.
        if name.is_empty() || name.starts_with('_') {
            name.insert(0, 'x');
        }
        while reserved.contains(name.as_str()) || !used.insert(format!("{parent}{name}")) {
            name.push('_');
        }
        format!("{parent}{name}")
    };
    let mut scopes = HashMap::new();
    let mut paths = vec![String::new(); network.layers().len()];
    for &id in network.get_live_layers() {
        let parts = LayerPath::from_path(&network.layer(id).name);
        let mut parent = String::new();
        for (scope, name) in parts.list_scope_paths().into_iter().zip(&parts.scopes) {
            parent = scopes
                .entry(scope)
                .or_insert_with(|| reserve_path(&parent, name) + ".")
                .clone();
        }
        let index = parts.index.map_or_default(|index| format!("[{index}]"));
        paths[id.to_index()] = reserve_path(&parent, &format!("{}{index}", parts.name));
    }
    paths
}
