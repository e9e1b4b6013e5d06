//! Resolves lesion targets, written in `.net` pattern syntax, to layers and connections.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::AnalysisError::{InvalidInput, NoMatchingConnection};
use super::Result;
use super::filters::find_input_connection;
use crate::network::{ConnectionId, LayerId, Network};

/// Layers and connections whose outputs are set to zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lesion {
    pub name: String,
    pub layers: Vec<LayerId>,
    pub connections: Vec<ConnectionId>,
}

/// A target matches layers (`A, B`) or connections (`A, B -> C, D`). The default is one lesion per
/// layer that reads the input, then one per area.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Targets {
    /// One lesion per target.
    pub silence: Vec<String>,
    /// One lesion per matching layer or connection.
    pub each: Vec<String>,
}

impl Targets {
    pub fn resolve_lesions(&self, network: &Network) -> Result<Vec<Lesion>> {
        if self.silence.is_empty() && self.each.is_empty() {
            return Ok(list_default_lesions(network));
        }
        let parse = |text: &String| parse_target(network, text);
        let mut lesions = self.silence.iter().map(parse).collect::<Result<Vec<_>>>()?;
        for text in &self.each {
            let matched = parse(text)?;
            lesions.extend(matched.layers.iter().map(|&id| silence_layer(network, id)));
            lesions.extend(matched.connections.iter().map(|&id| Lesion {
                name: (network.get_draft()).format_connection(network.get_connection(id)),
                connections: vec![id],
                layers: Vec::new(),
            }));
        }
        // A repeated stream would count twice in the correlations.
        Ok(lesions.into_iter().unique_by(|l| l.name.clone()).collect())
    }
}

fn silence_layer(network: &Network, id: LayerId) -> Lesion {
    Lesion {
        name: network.layer(id).name.clone(),
        layers: vec![id],
        connections: Vec::new(),
    }
}

fn parse_target(network: &Network, text: &str) -> Result<Lesion> {
    let select = |list: &str| network.select(&split_unquoted(list, ","));
    let mut lesion = Lesion {
        name: text.trim().into(),
        ..Lesion::default()
    };
    match split_unquoted(text, "->")[..] {
        [layers] => lesion.layers = select(layers)?,
        [sources, targets] => {
            let (sources, targets) = (select(sources)?, select(targets)?);
            let inbound = targets.iter().flat_map(|&layer| network.get_inbound(layer));
            let is_match = |&id: &_| sources.contains(&network.get_connection(id).source);
            lesion.connections = inbound.copied().filter(is_match).collect();
            if lesion.connections.is_empty() {
                return Err(NoMatchingConnection(text.into()));
            }
        }
        _ => return Err(InvalidInput(format!("`{text}` has more than one arrow"))),
    }
    Ok(lesion)
}

fn list_default_lesions(network: &Network) -> Vec<Lesion> {
    let layers = network.get_live_layers()[1..].iter().copied();
    let streams = (layers.clone()).filter(|&id| find_input_connection(network, id).is_some());
    let mut lesions: Vec<_> = streams.map(|id| silence_layer(network, id)).collect();
    let mut area_indices = BTreeMap::new();
    for id in layers {
        if let Some(area) = &network.layer(id).area {
            let index = *area_indices.entry(area).or_insert(lesions.len());
            lesions.resize_with(lesions.len().max(index + 1), Lesion::default);
            lesions[index].name.clone_from(area);
            lesions[index].layers.push(id);
        }
    }
    lesions
}

/// Splits `text` at each `separator` outside double quotes.
fn split_unquoted<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (offset, _) in text.match_indices(separator) {
        if text[..offset].matches('"').count().is_multiple_of(2) {
            parts.push(text[start..offset].trim());
            start = offset + separator.len();
        }
    }
    parts.push(text[start..].trim());
    parts
}
