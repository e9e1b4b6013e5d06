//! The background thread that compiles a document.

use std::collections::HashMap;
use std::{io, thread};

use crossbeam_channel::{Sender, unbounded};
use gen_lsp_types::Uri;
use indicatif::HumanCount;

use super::protocol;
use crate::diagnostic::Diagnostics;
use crate::lower::Summary;
use crate::network::Network;
use crate::network::path::LayerPath;
use crate::source::{check_file, create_source_file};

/// The main thread's stack size, which the nesting limits assume.
const STACK_BYTES: usize = 8 << 20;

/// The name and description of each stream of a layer, by the layer's path without an index.
pub type LayerDetails = HashMap<Vec<String>, Vec<(String, String)>>;

pub struct CompileResult {
    pub uri: Uri,
    pub revision: u64,
    pub diagnostics: Diagnostics,
    pub details: Option<LayerDetails>,
}

/// Compiles the latest revision and text that it receives, until the sender is dropped.
pub fn spawn_compiler(uri: Uri, out: Sender<CompileResult>) -> io::Result<Sender<(u64, String)>> {
    let (sender, texts) = unbounded::<(u64, String)>();
    let path = protocol::parse_uri_path(&uri);
    let builder = thread::Builder::new().stack_size(STACK_BYTES);
    builder.spawn(move || {
        for first in &texts {
            let (revision, text) = texts.try_iter().last().unwrap_or(first);
            let (diagnostics, network) = match check_file(create_source_file(&path, text), &[], &[])
            {
                Ok(result) => (result.warnings, result.network),
                Err(errors) => (errors, None),
            };
            let result = CompileResult {
                uri: uri.clone(),
                revision,
                diagnostics,
                details: network.as_ref().map(describe_layers),
            };
            out.send(result).ok();
        }
    })?;
    Ok(sender)
}

fn describe_layers(network: &Network) -> LayerDetails {
    let summary = Summary::new(network, 0, 1);
    let mut weights: HashMap<&str, usize> = HashMap::new();
    for connection in &summary.connections {
        *weights.entry(&connection.target).or_default() += connection.parameters;
    }
    let live = summary.layers.iter().map(|layer| {
        let (name, field) = (&layer.name, layer.receptive_field);
        let shape = format!("{}×{}×{}", layer.channels, layer.height, layer.width);
        let details = weights.get(name.as_str()).map(|&weights| {
            let weights = HumanCount(weights as u64);
            format!(", receptive field {field} px, {weights} parameters in its connections")
        });
        (name, shape + &details.unwrap_or_default())
    });
    let removed = network.list_removed_layers().into_iter();
    let removed =
        removed.map(|(id, reason)| (&network.layer(id).name, format!("removed: it has {reason}")));
    let mut details = LayerDetails::new();
    for (name, text) in live.chain(removed) {
        let parts = LayerPath::from_path(name);
        let path = parts.scopes.iter().chain([&parts.name]);
        let streams = details.entry(path.map(ToString::to_string).collect());
        streams.or_default().push((name.clone(), text));
    }
    details
}
