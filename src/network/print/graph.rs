//! Prints layers, connections and the readout.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::values::{Properties, format_array, format_block, format_number, list_conv_properties};
use crate::network::checked::Network;
use crate::network::elements::{Combine, Connection, Layer, LayerId, LayerRole, Mask, Stage};
use crate::network::path::{LayerPath, quote_name};

const MAX_LINE_WIDTH: usize = 100;

/// The prefix of the header comment for each applied pass.
pub const HISTORY_PREFIX: &str = "# Rewritten by ";

impl Display for Network {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let history = &self.get_draft().history;
        for pass in history {
            writeln!(f, "{HISTORY_PREFIX}{pass}")?;
        }
        if !history.is_empty() {
            writeln!(f)?;
        }
        let printer = Printer::new(self);
        printer.write_layers(f)?;
        printer.write_connections(f, self.get_connections(), None)?;
        printer.write_connections(f, self.get_pruned(), Some(("pruned", "true".into())))?;
        let readout = self.get_readout();
        let header = format!("readout {}", printer.format_layer_list(&readout.sources));
        writeln!(f, "\n{} {{", wrap_line(&header))?;
        writeln!(f, "  classes: {}", readout.classes)?;
        writeln!(f, "  stages: {}\n}}", format_array(&readout.stages))?;
        (self.get_recipes().iter()).try_for_each(|recipe| write!(f, "\n{recipe}"))
    }
}

struct Printer<'a> {
    network: &'a Network,
    paths: Vec<LayerPath<'a>>,
    /// By layer: its path in source syntax, without the index.
    families: Vec<String>,
    family_sizes: HashMap<String, usize>,
    /// By layer: the shortest `before` of its inbound connections.
    before: Vec<&'a [Stage]>,
}

impl<'a> Printer<'a> {
    fn new(network: &'a Network) -> Self {
        let names = network.layers().iter().map(|layer| layer.name.as_str());
        let paths = names.map(LayerPath::from_path).collect_vec();
        let families = paths.iter().map(LayerPath::format_family).collect_vec();
        let mut before: Vec<Option<&[Stage]>> = vec![None; paths.len()];
        for connection in network.get_connections().iter().chain(network.get_pruned()) {
            if before[connection.target].is_none_or(|s| connection.before.len() < s.len()) {
                before[connection.target] = Some(&connection.before);
            }
        }
        Self {
            network,
            paths,
            family_sizes: families.iter().cloned().counts(),
            families,
            before: before.into_iter().map(Option::unwrap_or_default).collect(),
        }
    }

    /// Whether `b` is the parallel stream after `a`.
    fn is_next_stream(&self, a: LayerId, b: LayerId) -> bool {
        self.families[a] == self.families[b]
            && self.paths[a].index.map(|index| index + 1) == self.paths[b].index
    }

    fn write_layers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let network = self.network;
        let ids = network.get_draft().iter_layer_ids().collect_vec();
        let defaults = LayerDefaults::new(network, &self.before);
        let overrides = defaults.list_overrides();
        if !overrides.is_empty() {
            writeln!(f, "defaults layer{}\n", format_block(&overrides))?;
        }
        let areas: HashSet<&String> = network.layers().iter().flat_map(|l| &l.area).collect();
        let properties = |id: LayerId| defaults.list_properties(network.layer(id), self.before[id]);
        let is_same_range =
            |&a: &_, &b: &_| self.is_next_stream(a, b) && properties(a) == properties(b);
        let mut open: Vec<&str> = Vec::new();
        for range in ids.chunk_by(is_same_range) {
            let (id, path) = (range[0], &self.paths[range[0]]);
            let common = open.iter().zip(&path.scopes).take_while(|(a, b)| a == b);
            let depth = common.count();
            let starts_section = depth == 0 && open != path.scopes && id != LayerId(0);
            close_scopes(f, &mut open, depth)?;
            if starts_section {
                writeln!(f)?;
            }
            for (name, scope) in path.scopes.iter().zip(path.list_scope_paths()).skip(depth) {
                let is_area = areas.contains(&scope);
                let keyword = if is_area { "area" } else { "stream" };
                let indent = "  ".repeat(open.len());
                writeln!(f, "{indent}{keyword} {} {{", quote_name(name))?;
                open.push(name);
            }
            let (indent, name) = ("  ".repeat(open.len()), quote_name(path.name));
            if id == network.get_input() {
                let shape = network.get_shape(id);
                let shape = format_array(&[shape.channels, shape.height, shape.width]);
                writeln!(f, "{indent}input {name} {{ shape: {shape} }}")?;
                continue;
            }
            let indices = match path.index {
                None => String::new(),
                Some(0) => format!("[{}]", range.len()),
                Some(first) => format!("[{first}..{}]", first + range.len()),
            };
            let block = format_block(&properties(id));
            writeln!(f, "{indent}layer {name}{indices}{block}")?;
        }
        close_scopes(f, &mut open, 0)
    }

    /// Formats `layers` in order, with consecutive parallel streams as ranges.
    fn format_layer_list(&self, layers: &[LayerId]) -> String {
        let ranges = layers.chunk_by(|&a, &b| self.is_next_stream(a, b));
        let mut items = ranges.map(|range| {
            let family = &self.families[range[0]];
            match (self.paths[range[0]].index, range.len()) {
                (None, _) => family.clone(),
                (Some(index), 1) => format!("{family}[{index}]"),
                (Some(_), count) if count == self.family_sizes[family] => family.clone(),
                (Some(first), count) => format!("{family}[{first}..{}]", first + count),
            }
        });
        items.join(", ")
    }

    /// Merges adjacent connections that differ only in source, or only in target, into one line.
    fn write_connections(
        &self,
        f: &mut Formatter<'_>,
        connections: &[Connection],
        extra_property: Option<(&'static str, String)>,
    ) -> fmt::Result {
        let mut lines: Vec<(Vec<LayerId>, Vec<LayerId>, Properties)> = Vec::new();
        for connection in connections {
            let (source, target) = (connection.source, connection.target);
            let mut properties = self.list_connection_properties(connection);
            properties.extend(extra_property.clone());
            let is_only_input = self.network.get_inbound(target).len() < 2;
            match lines.last_mut().filter(|line| line.2 == properties) {
                Some((sources, targets, _)) if *targets == [target] => sources.push(source),
                Some((sources, targets, _)) if *sources == [source] && is_only_input => {
                    targets.push(target)
                }
                _ => lines.push((vec![source], vec![target], properties)),
            }
        }
        if !lines.is_empty() {
            writeln!(f)?;
        }
        lines.iter().try_for_each(|(sources, targets, properties)| {
            let endpoints = [sources, targets].map(|layers| self.format_layer_list(layers));
            let header = wrap_line(&endpoints.join(" -> "));
            writeln!(f, "{header}{}", format_block(properties))
        })
    }

    fn list_connection_properties(&self, connection: &Connection) -> Properties {
        let mut properties = list_conv_properties(connection.window);
        if connection.before != self.before[connection.target] {
            properties.insert(0, ("before", format_array(&connection.before)));
        }
        if connection.c != 1.0 {
            let channels = self.network.layer(connection.source).channels;
            let count = self.network.get_draft().count_source_channels(connection);
            let (decimal, ratio) = (format_number(connection.c), format!("{count} / {channels}"));
            let is_exact = count as f64 / channels as f64 == connection.c;
            let prefers_ratio = is_exact && ratio.len() < decimal.len();
            properties.push(("c", if prefers_ratio { ratio } else { decimal }));
        }
        if connection.sigma != 1.0 {
            properties.push(("sigma", format_number(connection.sigma)));
        }
        if connection.mask != Mask::Snip {
            properties.push(("mask", connection.mask.to_string()));
        }
        properties.extend(connection.flne.map(|flne| ("flne", format_number(flne))));
        properties
    }
}

/// The property values of a majority of layers, which `defaults layer` declares once.
struct LayerDefaults {
    style: Properties,
    bias: Option<bool>,
}

impl LayerDefaults {
    fn new(network: &Network, before: &[&[Stage]]) -> Self {
        let mut layers = network.layers().iter().zip(before).collect_vec();
        layers.remove(network.get_input().to_index());
        let is_majority = |count: usize| count > 1 && 2 * count > layers.len();
        let styles = (layers.iter()).flat_map(|(layer, before)| list_style(layer, before));
        let mut style = list_style(&Layer::new("", 1), &[]);
        for (property, _) in styles.counts().into_iter().filter(|&(_, n)| is_majority(n)) {
            for entry in style.iter_mut().filter(|entry| entry.0 == property.0) {
                entry.1 = property.1.clone();
            }
        }
        let overriding = layers.iter().filter(|(l, _)| l.bias != l.needs_bias());
        let bias_counts = overriding.counts_by(|(layer, _)| layer.bias);
        let bias = bias_counts.into_iter().find(|&(_, n)| is_majority(n));
        let bias = bias.map(|(bias, _)| bias);
        Self { style, bias }
    }

    /// Lists the defaults that differ from the language's.
    fn list_overrides(&self) -> Properties {
        let built_in = list_style(&Layer::new("", 1), &[]);
        let style = self.style.iter().filter(|entry| !built_in.contains(entry));
        let bias = self.bias.map(|bias| ("bias", bias.to_string()));
        style.cloned().chain(bias).collect()
    }

    /// Lists the properties of `layer` that differ from these defaults.
    fn list_properties(&self, layer: &Layer, before: &[Stage]) -> Properties {
        let mut properties = list_style(layer, before);
        properties.retain(|entry| !self.style.contains(entry));
        properties.insert(0, ("channels", layer.channels.to_string()));
        if layer.bias != self.bias.unwrap_or(layer.needs_bias()) {
            properties.push(("bias", layer.bias.to_string()));
        }
        properties.extend(layer.block.map(|block| ("block", block.to_string())));
        let role = LayerRole::NAMES.iter().find(|n| Some(n.1) == layer.role);
        properties.extend(role.map(|&(name, _)| ("role", name.into())));
        properties
    }
}

/// Lists `before`, `combine` and `after`.
fn list_style(layer: &Layer, before: &[Stage]) -> Properties {
    let combine = match layer.combine {
        Combine::Mean => "mean",
        Combine::Sum => "sum",
    };
    vec![
        ("before", format_array(before)),
        ("combine", combine.into()),
        ("after", format_array(&layer.after)),
    ]
}

fn close_scopes(f: &mut Formatter<'_>, open: &mut Vec<&str>, depth: usize) -> fmt::Result {
    while open.len() > depth {
        open.pop();
        writeln!(f, "{}}}", "  ".repeat(open.len()))?;
    }
    Ok(())
}

/// Breaks a long path list after commas, but never inside a quoted name.
fn wrap_line(text: &str) -> String {
    let (mut wrapped, mut column, mut is_quoted) = (String::new(), 0, false);
    for item in text.split_inclusive(", ") {
        if column > 0 && column + item.len() > MAX_LINE_WIDTH && !is_quoted {
            wrapped.pop();
            wrapped += "\n  ";
            column = 2;
        }
        wrapped += item;
        column += item.len();
        is_quoted ^= item.matches('"').count() % 2 == 1;
    }
    wrapped
}
