//! Resolves the paths of connections and the readout, and applies the language's defaults.

use std::collections::HashSet;
use std::rc::Rc;

use super::context::Context;
use super::declarations::{Declarations, DeclaredLayer, diagnose_count_limit};
use super::scopes::{ScopeId, Scopes};
use super::settings::{ConnectionSettings, InputSettings, build_window};
use super::value::{Step, Value, ValueKind};
use crate::anatomy::{Anatomy, Channels, Population};
use crate::diagnostic::{Diagnostic, Diagnostics, Site};
use crate::limits::MAX_CONNECTIONS;
use crate::network::path::{LayerPath, quote_path};
use crate::network::{
    Connection, Draft, Layer, LayerId, Readout, Shape, SourceMap, is_below_threshold, scale_count,
};
use crate::syntax::PruneMeasure;

/// A flat network that has only its declared properties.
pub struct ResolvedProgram {
    /// Has no layers or connections until `into_draft` adds them.
    draft: Draft,
    layers: Vec<DeclaredLayer>,
    connections: Vec<ResolvedConnection>,
    /// The width of the visual field in pixels, if it differs from the image's.
    field: Option<f64>,
    source_map: SourceMap,
}

struct ResolvedConnection {
    source: LayerId,
    target: LayerId,
    settings: ConnectionSettings,
    site: Site,
}

impl ResolvedProgram {
    /// Resolves every path and applies `prune`. Returns `None` if errors prevent further checks.
    pub fn resolve_names(mut declared: Declarations, context: &mut Context) -> Option<Self> {
        let mut source_map = SourceMap {
            areas: std::mem::take(&mut declared.areas),
            readout: declared.readout.as_ref().map(|r| r.site.clone()),
            ..SourceMap::default()
        };
        let mut connections = Vec::new();
        for statement in &declared.connections {
            let mut resolve =
                |paths| resolve_paths(&declared.scopes, statement.scope, paths, context);
            let (sources, is_complete) = resolve(&statement.sources);
            let (targets, _) = resolve(&statement.targets);
            if statement.settings.is_poisoned || !is_complete {
                source_map.poisoned.extend(&targets);
            }
            if connections.len() + sources.len() * targets.len() > MAX_CONNECTIONS {
                let error = diagnose_count_limit("connections", MAX_CONNECTIONS, &statement.site);
                context.abort_expansion(error);
            }
            if context.is_aborted {
                return None;
            }
            for &source in &sources {
                connections.extend(targets.iter().map(|&target| ResolvedConnection {
                    source,
                    target,
                    settings: statement.settings.clone(),
                    site: statement.site.clone(),
                }));
            }
        }
        let readout = resolve_readout(&declared, context);
        let Some((input, InputSettings { shape, field, rf }, _)) = declared.input else {
            if !context.is_error_suppressed("input") {
                let help = "add one, as in `input retina { shape: [3, 32, 32] }`";
                context.report_error(Diagnostic::error("the network has no input").help(help));
            }
            return None;
        };
        source_map.poisoned.extend(shape.is_none().then_some(input));
        let input_shape = shape.unwrap_or(Shape {
            channels: 1,
            height: 1,
            width: 1,
        });
        Rc::make_mut(&mut declared.layers[input.to_index()].settings).population = Population {
            channels: Some(Channels::Exactly(input_shape.channels)),
            rf,
            ..Population::default()
        };
        // An importer's recipes come first, and replace imported recipes of the same name.
        declared.recipes.sort_by_key(|&(depth, _)| depth);
        let mut names = HashSet::new();
        let recipes = declared.recipes.into_iter().map(|(_, recipe)| recipe);
        let mut program = Self {
            draft: Draft {
                layers: Vec::new(),
                input,
                input_shape,
                connections: Vec::new(),
                pruned: Vec::new(),
                readout,
                recipes: recipes.filter(|r| names.insert(r.name.clone())).collect(),
                history: Vec::new(),
            },
            layers: declared.layers,
            connections,
            field,
            source_map,
        };
        program.mark_poisoned_layers(context);
        program.apply_prune_rules(&declared.prune_rules);
        (!context.is_aborted).then_some(program)
    }

    /// Marks the layers that earlier errors affect, to suppress follow-on errors.
    fn mark_poisoned_layers(&mut self, context: &Context) {
        let targets: HashSet<LayerId> = self.connections.iter().map(|c| c.target).collect();
        for (id, layer) in (0..).map(LayerId).zip(&self.layers) {
            let name = LayerPath::from_path(&layer.name).name;
            let is_unconnected = id != self.draft.input && !targets.contains(&id);
            let is_explained =
                context.is_error_suppressed(name) || context.unresolved_names.contains(name);
            if layer.settings.is_poisoned || is_unconnected && is_explained {
                self.source_map.poisoned.insert(id);
            }
        }
    }

    /// Every rule reads the declared FLNe values, so the order of the rules is irrelevant.
    fn apply_prune_rules(&mut self, rules: &[(PruneMeasure, f64, Site)]) {
        let mut totals = vec![0.0; self.layers.len()];
        for connection in &self.connections {
            totals[connection.target.to_index()] += connection.settings.flne.unwrap_or(0.0);
        }
        for measure in [PruneMeasure::Flne, PruneMeasure::Share] {
            let rules = rules.iter().filter(|rule| rule.0 == measure);
            let Some((_, threshold, site)) = rules.max_by(|a, b| a.1.total_cmp(&b.1)) else {
                continue;
            };
            self.source_map.prune_rules.push(site.clone());
            for connection in &mut self.connections {
                let total = match measure {
                    PruneMeasure::Flne => 1.0,
                    PruneMeasure::Share => totals[connection.target.to_index()],
                };
                let flne = connection.settings.flne;
                if flne.is_some_and(|flne| is_below_threshold(flne, total, *threshold)) {
                    connection.settings.pruned = Some(true);
                }
            }
        }
    }

    /// Whether the program declares a target for the solver.
    fn has_anatomy(&self) -> bool {
        let mut layers = (0..).map(LayerId).zip(&self.layers);
        layers.any(|(id, layer)| id != self.draft.input && layer.settings.population.has_target())
            || self.connections.iter().any(|c| c.settings.inputs.is_some())
    }

    /// Applies the language's defaults. The solver replaces them if there is an anatomy.
    pub fn into_draft(self, diagnostics: &mut Diagnostics) -> (Draft, Option<Anatomy>, SourceMap) {
        let has_anatomy = self.has_anatomy();
        let (mut draft, mut source_map) = (self.draft, self.source_map);
        let image_pixels = draft.input_shape.count_pixels() as f64;
        let mut anatomy = Anatomy {
            field_pixels: self.field.map_or(image_pixels, |side| side * side),
            populations: self.layers.iter().map(|l| l.settings.population).collect(),
            projections: Vec::new(),
        };
        for declared @ DeclaredLayer { name, settings, .. } in &self.layers {
            let channels = settings.population.channels;
            if channels.is_none() && settings.population.neurons.is_none() && !settings.is_poisoned
            {
                let error = Diagnostic::error(format!("{name} needs `channels`"));
                let error = error.with_label(&declared.site, "no `channels` here");
                diagnostics.add_diagnostic(error.help(match has_anatomy {
                    true => "write it as in `{ channels: 16 }`, or give its `neurons`",
                    false => "write it as in `{ channels: 16 }`",
                }));
            }
            let default = Layer::new(name, channels.map_or(1, |c| scale_count(1, c.get_count())));
            let mut layer = Layer {
                area: declared.area.clone(),
                combine: settings.combine.unwrap_or(default.combine),
                block: settings.block,
                role: settings.role,
                after: settings.after.clone().unwrap_or(default.after),
                ..default
            };
            layer.bias = settings.bias.unwrap_or(layer.needs_bias());
            draft.layers.push(layer);
            source_map.layers.push(declared.site.clone());
        }
        for connection in self.connections {
            let (settings, target) = (connection.settings, connection.target);
            // The solver cannot build a pathway of zero neurons.
            let is_pruned =
                settings.pruned == Some(true) || has_anatomy && settings.flne == Some(0.0);
            (anatomy.projections).extend((!is_pruned).then(|| settings.to_projection()));
            let (connections, sites) = match is_pruned {
                true => (&mut draft.pruned, &mut source_map.pruned),
                false => (&mut draft.connections, &mut source_map.connections),
            };
            let inherited = self.layers[target.to_index()].settings.before.as_deref();
            let before = settings.before.as_deref().or(inherited);
            let window = build_window(settings.kernel, settings.stride, settings.padding);
            let default = Connection::new(connection.source, target);
            let density = settings.get_density();
            connections.push(Connection {
                before: before.unwrap_or_default().to_vec(),
                window,
                c: settings.c.unwrap_or(default.c),
                sigma: density.map_or(default.sigma, |d| d.compute_sigma(window.kernel)),
                mask: settings.mask.unwrap_or(default.mask),
                flne: settings.flne,
                ..default
            });
            sites.push(connection.site);
        }
        (draft, has_anatomy.then_some(anatomy), source_map)
    }
}

/// Returns the layers that `paths` select, and whether every path resolved.
fn resolve_paths(
    scopes: &Scopes,
    scope: ScopeId,
    paths: &[Value],
    context: &mut Context,
) -> (Vec<LayerId>, bool) {
    let (mut layers, mut is_complete) = (Vec::new(), true);
    for path in paths.iter().flat_map(Value::flatten_items) {
        if context.is_aborted {
            break;
        }
        if let Err(error) = scopes.resolve_path(scope, path, &mut layers, context) {
            is_complete = false;
            context.report_error(error);
            if let ValueKind::Path(steps) = &path.kind {
                let names = steps.iter().filter_map(Step::as_name);
                context.unresolved_names.extend(names.map(String::from));
            } else {
                context.mark_span_skipped(path.site.span);
            }
        }
    }
    (layers, is_complete)
}

fn resolve_readout(declared: &Declarations, context: &mut Context) -> Readout {
    let Declarations { scopes, layers, .. } = declared;
    let Some(statement) = &declared.readout else {
        if !context.is_error_suppressed("readout") {
            let last = quote_path(layers.last().map_or("V4.L23", |layer| &layer.name));
            let help = format!("add one, as in `readout {last} {{ classes: 10 }}`");
            context.report_error(Diagnostic::error("the network has no readout").help(help));
        }
        return Readout {
            sources: Vec::new(),
            classes: 1,
            stages: Vec::new(),
        };
    };
    let (sources, is_complete) =
        resolve_paths(scopes, statement.scope, &statement.sources, context);
    let mut seen = HashSet::new();
    if let Some(duplicate) = sources.iter().find(|&&source| !seen.insert(source)) {
        let name = &layers[duplicate.to_index()].name;
        let error = Diagnostic::error(format!("the readout takes {name} twice"));
        let error = error.with_label(&statement.site, "here");
        context.report_error(error.help("name each source once"));
    } else if sources.is_empty() && is_complete {
        let error = Diagnostic::error("the readout has no source");
        let error = error.with_label(&statement.site, "this is empty");
        context.report_error(error.help("name at least one layer"));
    }
    let readout = statement.readout.clone();
    Readout { sources, ..readout }
}
