//! The statements that declare the parts of a network.

use std::rc::Rc;

use super::context::diagnose_duplicate;
use super::declarations::{
    DeclaredConnection, DeclaredLayer, DeclaredReadout, diagnose_count_limit,
};
use super::expand::Expander;
use super::fields::{Field, Fields};
use super::recipe::read_recipe;
use super::scopes::ScopeId;
use super::settings::{ConnectionSettings, InputSettings, LayerSettings, read_readout};
use super::value::{EvalResult, Step, Value};
use crate::diagnostic::{Diagnostic, Span};
use crate::limits::{MAX_CONNECTIONS, MAX_LAYERS, MAX_NAME_BYTES};
use crate::network::LayerId;
use crate::network::path::join_path;
use crate::syntax::{Expression, Name, Path, Properties, PruneMeasure, Selection};

impl Expander<'_> {
    /// Evaluates `properties`, passes them to `read`, and reports their errors.
    fn read_properties<T>(
        &mut self,
        owner: &str,
        span: Span,
        properties: &Properties,
        read: impl FnOnce(&mut Fields) -> T,
    ) -> T {
        let (site, context) = (self.context.get_site(span), &mut self.context);
        let entries: Vec<_> = (properties.entries.iter())
            .map(|(name, value)| (Some(name.clone()), context.evaluate_property(name, value)))
            .collect();
        let mut fields = Fields::new(owner, &site, &entries);
        fields.has_syntax_errors = !properties.invalid.is_empty();
        let result = read(&mut fields);
        context.handle_result(fields.check_entries());
        result
    }

    pub fn read_layer_settings(
        &mut self,
        span: Span,
        properties: &Properties,
        defaults: Rc<LayerSettings>,
    ) -> Rc<LayerSettings> {
        let read = |fields: &mut Fields| LayerSettings::from_fields(fields, &defaults);
        Rc::new(self.read_properties("a layer", span, properties, read))
    }

    pub fn read_connection(&mut self, span: Span, properties: &Properties) -> ConnectionSettings {
        let defaults = self.defaults.connection.clone();
        let read = |fields: &mut Fields| ConnectionSettings::from_fields(fields, &defaults);
        self.read_properties("a connection", span, properties, read)
    }

    /// Returns the full path of `name` in the current scope.
    fn qualify_name(&self, name: &Name) -> EvalResult<String> {
        let path = join_path(&self.declared.scopes[self.scope].path, &name.text);
        let title = if name.text.trim().is_empty() {
            "a name is empty".into()
        } else if path.len() > MAX_NAME_BYTES {
            format!("a full path is longer than {MAX_NAME_BYTES} bytes")
        } else {
            return Ok(path);
        };
        Err(Diagnostic::error(title).with_label(&self.context.get_site(name.span), "rename this"))?
    }

    pub fn open_scope(&mut self, name: &Name, is_area: bool) -> EvalResult<ScopeId> {
        let (path, site) = (self.qualify_name(name)?, self.context.get_site(name.span));
        let scope = (self.declared.scopes).open_scope(self.scope, &name.text, is_area, &site)?;
        self.context.consume_budget(10, name.span);
        if is_area {
            self.declared.areas.entry(path).or_insert(site);
        }
        Ok(scope)
    }

    fn add_layer(
        &mut self,
        name: &Name,
        index: Option<usize>,
        settings: Rc<LayerSettings>,
    ) -> EvalResult<LayerId> {
        let (path, site) = (self.qualify_name(name)?, self.context.get_site(name.span));
        let id = LayerId(self.declared.layers.len() as u32);
        (self.declared.scopes).declare_layer(self.scope, &name.text, index, id, &site)?;
        self.declared.layers.push(DeclaredLayer {
            name: index.map_or(path.clone(), |index| format!("{path}[{index}]")),
            area: self.declared.scopes[self.scope].area.clone(),
            settings,
            site,
            depth: self.import_stack.len(),
        });
        Ok(id)
    }

    pub fn declare_input(&mut self, name: &Name, properties: &Properties) -> EvalResult<()> {
        let (site, depth) = (self.context.get_site(name.span), self.import_stack.len());
        let read = InputSettings::from_fields;
        let input = self.read_properties("the input", name.span, properties, read);
        let Some((id, previous, previous_depth)) = self.declared.input else {
            let settings = Rc::new(LayerSettings {
                after: Some(Vec::new()),
                bias: Some(false),
                ..Default::default()
            });
            self.declared.input = Some((self.add_layer(name, None, settings)?, input, depth));
            return Ok(());
        };
        let first = &self.declared.layers[id.to_index()];
        if depth == previous_depth || first.name != self.qualify_name(name)? {
            let error = diagnose_duplicate("the input", &site, &first.site);
            Err(error.help("remove one; to resize an imported input, use its name"))?;
        }
        self.declared.input = Some(match depth < previous_depth {
            true => (id, input.inherit_fields(previous), depth),
            false => (id, previous.inherit_fields(input), previous_depth),
        });
        Ok(())
    }

    pub fn declare_layer(
        &mut self,
        name: &Name,
        indices: Option<&Selection>,
        properties: &Properties,
    ) -> EvalResult<()> {
        let (site, depth) = (self.context.get_site(name.span), self.import_stack.len());
        // A redeclared imported layer keeps the properties that are not stated.
        if indices.is_none()
            && let Some(id) = self.declared.scopes.find_layer(self.scope, &name.text)
            && self.declared.layers[id.to_index()].depth > depth
            && self.declared.input.is_none_or(|(input, ..)| input != id)
        {
            let imported = self.declared.layers[id.to_index()].settings.clone();
            let settings = self.read_layer_settings(name.span, properties, imported);
            let layer = &mut self.declared.layers[id.to_index()];
            (layer.settings, layer.site, layer.depth) = (settings, site, depth);
            return Ok(());
        }
        let settings = self.read_layer_settings(name.span, properties, self.defaults.layer.clone());
        let selection = indices.map(|indices| self.context.evaluate_selection(indices, 1));
        let mut range = match selection.transpose()? {
            Some(Step::Index(count)) => 0..count,
            Some(Step::Range(range)) => range,
            _ => 0..1,
        };
        if self.declared.layers.len() + range.len() > MAX_LAYERS {
            (self.context).abort_expansion(diagnose_count_limit("layers", MAX_LAYERS, &site));
            return Ok(());
        }
        let result = range.try_for_each(|index| {
            let index = indices.is_some().then_some(index);
            self.add_layer(name, index, settings.clone()).map(drop)
        });
        self.context.handle_result(result);
        Ok(())
    }

    fn evaluate_paths(&mut self, paths: &[Path]) -> (Vec<Value>, Span) {
        let span = paths[0].span.join_span(paths[paths.len() - 1].span);
        self.context.consume_budget(paths.len(), span);
        let values = paths.iter().map(|p| self.context.evaluate_path(p, true));
        (values.collect(), span)
    }

    pub fn declare_connection(&mut self, sources: &[Path], targets: &[Path], body: &Properties) {
        let (sources, start) = self.evaluate_paths(sources);
        let (targets, end) = self.evaluate_paths(targets);
        let site = self.context.get_site(start.join_span(end));
        if self.declared.connections.len() == MAX_CONNECTIONS {
            let error = diagnose_count_limit("connections", MAX_CONNECTIONS, &site);
            return self.context.abort_expansion(error);
        }
        let settings = self.read_connection(site.span, body);
        let scope = self.scope;
        self.declared.connections.push(DeclaredConnection {
            scope,
            sources,
            targets,
            settings,
            site,
        });
    }

    pub fn declare_pruning(&mut self, measure: PruneMeasure, threshold: &Expression, span: Span) {
        let value = self.context.evaluate_expression(threshold);
        let threshold = Field::new("the threshold", &value).to_real(0.0..=1.0);
        if let Some(threshold) = self.context.handle_result(threshold) {
            let site = self.context.get_site(span);
            self.declared.prune_rules.push((measure, threshold, site));
        }
    }

    pub fn declare_readout(&mut self, sources: &[Path], properties: &Properties, statement: Span) {
        let (sources, end) = self.evaluate_paths(sources);
        let site = self.context.get_site(statement.join_span(end));
        let readout = self.read_properties("the readout", site.span, properties, read_readout);
        let (scope, depth) = (self.scope, self.import_stack.len());
        match &self.declared.readout {
            Some(first) if depth > first.depth => {}
            Some(first) if depth == first.depth => {
                let error = diagnose_duplicate("the readout", &site, &first.site);
                let help = "list all its sources in one: `readout A, B { … }`";
                self.context.report_error(error.help(help));
            }
            _ => {
                self.declared.readout = Some(DeclaredReadout {
                    scope,
                    sources,
                    readout,
                    site,
                    depth,
                })
            }
        }
    }

    pub fn declare_recipe(&mut self, name: &Name, properties: &Properties) {
        let read = |fields: &mut Fields| read_recipe(&name.text, fields);
        let recipe = self.read_properties("a recipe", name.span, properties, read);
        let (site, depth) = (self.context.get_site(name.span), self.import_stack.len());
        let key = (depth, name.text.clone());
        if let Some(first) = self.declared.recipe_sites.insert(key, site.clone()) {
            let error = diagnose_duplicate(&format!("recipe `{}`", name.text), &site, &first);
            return self.context.report_error(error.help("rename one"));
        }
        self.declared.recipes.push((depth, recipe));
    }
}
