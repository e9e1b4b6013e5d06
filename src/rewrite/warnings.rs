//! Warnings for side effects of passes.

use std::collections::HashSet;
use std::fmt::Display;

use itertools::Itertools;

use crate::diagnostic::{Diagnostic, format_list};
use crate::network::{LayerId, Network};

fn iter_live_names(network: &Network) -> impl Iterator<Item = &str> {
    let layers = network.get_live_layers().iter();
    layers.map(|&id| network.layer(id).name.as_str())
}

/// Warns of the layers that are live in `before` and still `declared`, but not live in `after`.
pub fn find_disconnected_layers(
    pass: impl Display,
    before: &Network,
    declared: &HashSet<String>,
    after: &Network,
) -> Option<Diagnostic> {
    let live: HashSet<&str> = iter_live_names(after).collect();
    let is_disconnected = |name: &&str| declared.contains(*name) && !live.contains(name);
    let names = iter_live_names(before).filter(is_disconnected).join(", ");
    let warning = Diagnostic::new_warning(format!("`{pass}` disconnects {names}"))
        .help("a layer is computed only on a path from the input to the readout");
    (!names.is_empty()).then_some(warning)
}

/// Warns of the layers in which most channels are expected to have no non-zero weight.
pub fn find_unconnected_channels(network: &Network) -> Option<Diagnostic> {
    let describe_layer = |&id: &LayerId| {
        let zero_probabilities = network.get_inbound(id).iter().map(|&id| {
            let connection = network.get_connection(id);
            let fan_in = network.count_source_channels(id) * connection.window.kernel.pow(2);
            (1.0 - connection.sigma).powf(fan_in as f64)
        });
        let fraction: f64 = zero_probabilities.product();
        let name = &network.layer(id).name;
        (fraction > 0.5).then(|| format!("{name} (about {:.0}%)", 100.0 * fraction))
    };
    let layers = network.get_live_layers()[1..].iter();
    let layers = layers.filter_map(describe_layer).collect_vec();
    (!layers.is_empty()).then(|| {
        let layers = format_list(layers, "and");
        let title = format!("sparsity leaves most channels with no input in {layers}");
        let help = "`dense-kernels` removes sparsity, and `scale-sparsity(sigma: 0.5)` reduces it";
        Diagnostic::new_warning(title).help(help)
    })
}
