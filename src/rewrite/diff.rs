//! Differences between the live elements of two networks, which are matched by name.

use std::collections::HashMap;
use std::fmt::{self, Debug, Display};

use serde::Serialize;

use crate::network::{Connection, LayerId, Network, Recipe, format_array};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    part: Part,
    name: String,
    change: Change,
    /// The name, old value and new value of each changed property.
    properties: Vec<(&'static str, String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Part {
    Layer,
    Connection,
    Readout,
    Recipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Change {
    Removed,
    Added,
    Changed,
}

type Properties = Vec<(&'static str, String)>;

/// Lists the changes from `old` to `new`: layers, then connections, the readout and recipes.
pub fn diff_networks(old: &Network, new: &Network) -> Vec<Difference> {
    let (old, new) = (list_parts(old), list_parts(new));
    let mut unmatched: HashMap<_, _> = old.iter().map(|(key, value)| (key, value)).collect();
    let mut differences = Vec::new();
    let mut add_difference = |(part, name): &(Part, String), change, properties| {
        differences.push(Difference {
            part: *part,
            name: name.clone(),
            change,
            properties,
        })
    };
    for (key, after) in &new {
        let Some(before) = unmatched.remove(key) else {
            add_difference(key, Change::Added, Vec::new());
            continue;
        };
        if before != after {
            let changed = before.iter().zip(after).filter(|(old, new)| old != new);
            let changed = changed.map(|(old, new)| (old.0, old.1.clone(), new.1.clone()));
            add_difference(key, Change::Changed, changed.collect());
        }
    }
    for (key, _) in old.iter().filter(|(key, _)| unmatched.contains_key(key)) {
        add_difference(key, Change::Removed, Vec::new());
    }
    differences.sort_by_key(|difference| (difference.part, difference.change));
    differences
}

fn list_parts(network: &Network) -> Vec<((Part, String), Properties)> {
    let name = |&id: &LayerId| network.layer(id).name.clone();
    let mut parts = Vec::new();
    for id in network.get_live_layers() {
        parts.push(((Part::Layer, name(id)), list_layer_properties(network, *id)));
        for &id in network.get_inbound(*id) {
            let connection = network.get_connection(id);
            let name = network.get_draft().format_connection(connection);
            let properties = list_connection_properties(connection);
            parts.push(((Part::Connection, name), properties));
        }
    }
    let readout = network.get_readout();
    let sources = Vec::from_iter(readout.sources.iter().map(name));
    let properties = vec![
        ("sources", format_array(&sources)),
        ("stages", format_array(&readout.stages)),
        ("classes", readout.classes.to_string()),
    ];
    parts.push(((Part::Readout, String::new()), properties));
    for (index, recipe) in network.get_recipes().iter().enumerate() {
        let properties = list_recipe_properties(recipe, index == 0);
        parts.push(((Part::Recipe, recipe.name.clone()), properties));
    }
    parts
}

fn list_layer_properties(network: &Network, id: LayerId) -> Properties {
    let layer = network.layer(id);
    vec![
        ("channels", layer.channels.to_string()),
        ("map", network.get_shape(id).format_map_size()),
        ("combine", format_variant(layer.combine)),
        ("bias", layer.bias.to_string()),
        ("after", format_array(&layer.after)),
        ("area", format_optional(layer.area.as_ref())),
        ("block", format_optional(layer.block)),
        ("role", format_optional(layer.role.map(format_variant))),
    ]
}

fn list_connection_properties(connection: &Connection) -> Properties {
    vec![
        ("before", format_array(&connection.before)),
        ("kernel", connection.window.kernel.to_string()),
        ("stride", connection.window.stride.to_string()),
        ("padding", connection.window.padding.to_string()),
        ("c", connection.c.to_string()),
        ("sigma", connection.sigma.to_string()),
        ("mask", connection.mask.to_string()),
        ("flne", format_optional(connection.flne)),
    ]
}

fn list_recipe_properties(recipe: &Recipe, is_default: bool) -> Properties {
    let augment = recipe.augment.as_deref().map(format_array);
    vec![
        ("default", is_default.to_string()),
        ("data", recipe.data.clone()),
        ("epochs", recipe.epochs.to_string()),
        ("batch", recipe.batch.to_string()),
        ("optimizer", recipe.optimizer.to_string()),
        ("schedule", recipe.schedule.to_string()),
        ("augment", format_optional(augment)),
    ]
}

fn format_variant(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn format_optional(value: Option<impl Display>) -> String {
    value.map_or("none".into(), |value| value.to_string())
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.change {
            Change::Removed => '-',
            Change::Added => '+',
            Change::Changed => '~',
        };
        f.write_str(format!("{sign} {} {}", format_variant(self.part), self.name).trim_end())?;
        for (index, (name, before, after)) in self.properties.iter().enumerate() {
            let separator = if index == 0 { ':' } else { ';' };
            write!(f, "{separator} {name} {before} → {after}")?;
        }
        Ok(())
    }
}
