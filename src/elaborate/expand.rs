//! Expands a program: executes its loops, template calls and imports.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::context::{Context, Frame, diagnose_duplicate};
use super::declarations::Declarations;
use super::fields::{Field, Fields};
use super::file::{FileLoader, SourceFile};
use super::scopes::ScopeId;
use super::settings::{ConnectionSettings, LayerSettings};
use super::value::{Axes, EvalError, EvalResult, Step, Value, ValueKind};
use crate::diagnostic::{Diagnostic, Diagnostics, Expansion, Span, find_spelling_correction};
use crate::limits::{MAX_EXPANSION_DEPTH, MAX_SOURCE_BYTES};
use crate::syntax::{self, Ast, Call, Expression, Name, Selection, Statement, StatementKind};

#[derive(Clone, Default)]
pub struct Defaults {
    pub layer: Rc<LayerSettings>,
    pub connection: Rc<ConnectionSettings>,
    pub sweep: Rc<Axes>,
}

pub struct Expander<'a> {
    pub context: Context<'a>,
    pub declared: Declarations,
    pub scope: ScopeId,
    pub defaults: Defaults,
    /// The files that are being expanded, innermost last.
    pub import_stack: Vec<Rc<SourceFile>>,
    /// The caller's values, by `param` name.
    overrides: HashMap<String, Value>,
    /// Loaded files, by the importer's identity and the imported name.
    import_cache: HashMap<(String, Rc<str>), Rc<SourceFile>>,
    pub parsed: HashMap<String, Rc<Ast>>,
    imported: HashSet<(String, ScopeId)>,
    byte_count: usize,
    depth: usize,
}

impl<'a> Expander<'a> {
    /// Returns `None` if an error aborts the expansion. The text of each override becomes a source
    /// named `<override NAME>`.
    pub fn expand_program(
        file: SourceFile,
        overrides: &[(String, String)],
        loader: FileLoader,
        diagnostics: &'a mut Diagnostics,
    ) -> Option<Self> {
        let mut context = Context::new(diagnostics, Some(loader));
        let overrides = overrides.iter().map(|(name, text)| {
            let source = format!("<override {name}>");
            let value = syntax::parse_expression(&source, text.trim(), context.diagnostics)?;
            Some((name.trim().into(), context.evaluate_expression(&value)))
        });
        let mut expander = Self {
            overrides: overrides.collect::<Option<_>>()?,
            context,
            declared: Declarations::default(),
            scope: ScopeId::ROOT,
            defaults: Defaults::default(),
            import_stack: Vec::new(),
            import_cache: HashMap::new(),
            parsed: HashMap::new(),
            imported: HashSet::new(),
            byte_count: 0,
            depth: 0,
        };
        expander.expand_file(file.into());
        (!expander.context.is_aborted).then_some(expander)
    }

    /// Expands `file` in the current scope, with its own `defaults`.
    fn expand_file(&mut self, file: Rc<SourceFile>) {
        if !self.parsed.contains_key(&file.identity) {
            self.byte_count += file.text.len();
            if self.byte_count > MAX_SOURCE_BYTES {
                let limit = MAX_SOURCE_BYTES >> 20;
                let title = format!("{} takes the program past {limit} MiB of text", file.name);
                return self.context.abort_expansion(Diagnostic::error(title));
            }
            let ast = syntax::parse_file(&file.name, &file.text, self.context.diagnostics);
            self.parsed.insert(file.identity.clone(), ast.into());
            self.context.files.insert(file.name.clone(), file.clone());
        }
        let ast = self.parsed[&file.identity].clone();
        self.context.is_aborted |= !ast.is_reliable;
        let defaults = std::mem::take(&mut self.defaults);
        self.import_stack.push(file);
        self.expand_statements(&ast.statements);
        self.import_stack.pop();
        self.defaults = defaults;
    }

    fn expand_statements(&mut self, statements: &[Statement]) {
        // Templates are hoisted, so that a call may precede the definition.
        for statement in statements {
            if let StatementKind::Template(template) = &statement.kind {
                let (name, templates) = (&template.name, &mut self.context.get_frame().templates);
                let previous = templates.insert(name.text.clone(), template.clone());
                if let Some(first) = previous.filter(|first| !Rc::ptr_eq(first, template)) {
                    let site = self.context.get_site(name.span);
                    let subject = format!("template `{}`", name.text);
                    let error = diagnose_duplicate(&subject, &site, &first.name.span.into());
                    self.context.report_error(error.help("rename one"));
                }
            }
        }
        for statement in statements {
            if matches!(statement.kind, StatementKind::Invalid) {
                self.context.mark_span_skipped(statement.span);
            }
        }
        for statement in statements {
            if !self.context.consume_budget(1, statement.span) {
                return;
            }
            if let Err(error) = self.expand_statement(statement) {
                self.context.report_error(error);
                self.context.mark_span_skipped(statement.span);
            }
        }
    }

    /// An error means that the whole statement was skipped.
    fn expand_statement(&mut self, &Statement { ref kind, span }: &Statement) -> EvalResult<()> {
        use StatementKind::*;
        match kind {
            Param(name, value) => self.define_param(name, value),
            Let(name, value) => {
                let value = self.context.evaluate_expression(value);
                self.define_value(name, value);
            }
            Areas(names, body) => self.expand_scopes(names, true, body)?,
            Streams(names, body) => self.expand_scopes(names, false, body)?,
            For(variable, iterable, body) => self.expand_loop(variable, iterable, body)?,
            Call(call) => self.expand_call(call)?,
            Import(name) => self.expand_import(name)?,
            Input(name, properties) => self.declare_input(name, properties)?,
            Layer(name, indices, body) => self.declare_layer(name, indices.as_ref(), body)?,
            Connection(sources, targets, body) => self.declare_connection(sources, targets, body),
            LayerDefaults(properties) => {
                let previous = self.defaults.layer.clone();
                self.defaults.layer = self.read_layer_settings(span, properties, previous);
            }
            ConnectionDefaults(properties) => {
                self.defaults.connection = self.read_connection(span, properties).into();
            }
            SweepDefaults(properties) => {
                let previous = self.defaults.sweep.to_vec();
                self.defaults.sweep = self.context.evaluate_axes(previous, properties).into();
            }
            Sweep(name, properties) => self.declare_sweep(name.as_ref(), properties, span),
            Short(properties) => self.declare_short_block(properties),
            Prune(measure, threshold) => self.declare_pruning(*measure, threshold, span),
            Readout(sources, properties) => self.declare_readout(sources, properties, span),
            Train(name, properties) => self.declare_recipe(name, properties),
            Rewrite(passes) => {
                let passes = passes.iter().map(|pass| self.context.evaluate_call(pass));
                self.declared.passes.extend(passes);
            }
            Template(_) | Invalid => {}
        }
        Ok(())
    }

    fn define_value(&mut self, name: &Name, value: Value) {
        let site = self.context.get_site(name.span);
        let values = &mut self.context.get_frame().values;
        if let Some((_, first)) = values.insert(name.text.clone(), (value, site.clone())) {
            let help = match first.span.file == site.span.file {
                true => "rename one",
                false => "rename one; to set an imported `param`, define it before the `import`",
            };
            let error = diagnose_duplicate(&format!("`{}`", name.text), &site, &first);
            self.context.report_error(error.help(help));
        }
    }

    /// The precedence is: an override, an importer's definition, `default`.
    fn define_param(&mut self, name: &Name, default: &Expression) {
        self.declared.params.insert(name.text.clone());
        let previous = self.context.find_value(&name.text);
        if previous.is_none_or(|(_, site)| site.span.file >= name.span.file) {
            let default = self.context.evaluate_expression(default);
            let value = self.overrides.get(&*name.text).cloned().unwrap_or(default);
            self.define_value(name, value);
        }
    }

    /// Runs `body` one level deeper. A `label` adds `span` to the expansion stack.
    fn expand_body(
        &mut self,
        span: Span,
        label: Option<&'static str>,
        body: impl FnOnce(&mut Self),
    ) {
        let site = self.context.get_site(span);
        if self.depth == MAX_EXPANSION_DEPTH {
            let title = format!("calls, loops and scopes nest more than {} deep", self.depth);
            let help = "a recursive template must recurse in a loop that becomes empty";
            return (self.context).abort_expansion(Diagnostic::from_limit(title, &site).help(help));
        }
        let outer = site.expansion.clone();
        if let Some(label) = label {
            self.context.expansion = Some(Arc::new(Expansion { site, label }));
        }
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.context.expansion = outer;
    }

    /// Expands `body` in a new frame for values, templates and defaults.
    fn expand_block(&mut self, bindings: Vec<(&Name, Value)>, body: &[Statement]) {
        let defaults = self.defaults.clone();
        self.context.frames.push(Frame::default());
        for (name, value) in bindings {
            self.define_value(name, value);
        }
        self.expand_statements(body);
        self.context.frames.pop();
        self.defaults = defaults;
    }

    fn expand_scopes(
        &mut self,
        names: &[Name],
        is_area: bool,
        body: &[Statement],
    ) -> EvalResult<()> {
        let outer = self.scope;
        for name in names {
            // As in a path, an unquoted variable is replaced by the word that it holds.
            let variable = self.context.find_value(&name.text);
            let word = variable.and_then(|(value, _)| value.as_word());
            let text = word.filter(|_| !name.is_quoted).unwrap_or(&name.text);
            self.scope = self.open_scope(&Name::new(text, name.span), is_area)?;
            self.expand_body(name.span, None, |this| this.expand_block(vec![], body));
            self.scope = outer;
        }
        Ok(())
    }

    fn expand_loop(
        &mut self,
        name: &Name,
        range: &Selection,
        body: &[Statement],
    ) -> EvalResult<()> {
        let iterate = |this: &mut Self, value: Value| {
            let bindings = vec![(name, value)];
            this.expand_body(range.span, None, |this| this.expand_block(bindings, body));
            !this.context.is_aborted
        };
        if range.end.is_none() {
            let list = self.context.evaluate_expression(&range.first);
            let ValueKind::List(items) = &list.kind else {
                let help = format!("write it as in `for {} in 0..4`", name.text);
                let field = Field::new("the iterable of a loop", &list);
                return field.reject_value("a range or a list", help);
            };
            items.iter().all(|item| iterate(self, item.clone()));
        } else if let Step::Range(mut indices) = self.context.evaluate_selection(range, 0)?
            && self.context.consume_budget(indices.len(), range.span)
        {
            let site = self.context.get_site(range.span);
            indices.all(|index| iterate(self, Value::new(ValueKind::Number(index as f64), &site)));
        }
        Ok(())
    }

    fn expand_call(&mut self, call: &Call) -> EvalResult<()> {
        let site = self.context.get_site(call.span);
        let Some(template) = self.context.find_template(&call.name.text).cloned() else {
            return Err(self.diagnose_unknown_template(&call.name));
        };
        let arguments = self.context.evaluate_arguments(call);
        let mut fields = Fields::new(format!("`{}`", call.name.text), &site, &arguments);
        let names: Vec<&str> = template.parameters.iter().map(|name| &*name.text).collect();
        let example = format!("{}({})", call.name.text, names.join(", "));
        let bindings = Vec::from_iter(template.parameters.iter().map(|name| {
            let value = fields.read_required(&name.text, &example, |field| Ok(field.value.clone()));
            (name, value.unwrap_or(Value::new(ValueKind::Error, &site)))
        }));
        self.context.handle_result(fields.check_entries());
        (self.context).consume_budget(names.len() * arguments.len(), call.span);
        let expand = |this: &mut Self| this.expand_block(bindings, &template.body);
        self.expand_body(call.span, Some("in this call"), expand);
        Ok(())
    }

    fn diagnose_unknown_template(&mut self, Name { text, span, .. }: &Name) -> EvalError {
        let context = &mut self.context;
        if context.is_error_suppressed(text) {
            return EvalError::default();
        }
        let names = context.frames.iter().flat_map(|f| f.templates.keys());
        let correction = find_spelling_correction(text, names.map(|name| &**name));
        let template = correction.and_then(|name| context.find_template(name));
        let help = if let Some(template) = template.cloned() {
            context.mark_span_skipped(template.name.span);
            format!("did you mean `{}`?", template.name.text)
        } else {
            context.is_incomplete = true;
            format!("define it with `template {text}(…) {{ … }}`, or import its file")
        };
        let error = Diagnostic::error(format!("unknown template `{text}`")).help(help);
        EvalError::from(error.with_label(&context.get_site(*span), "not defined"))
    }

    fn expand_import(&mut self, name: &Name) -> EvalResult<()> {
        let site = self.context.get_site(name.span);
        let importer = self.import_stack.last().expect("a statement is in a file");
        let key = (importer.identity.clone(), name.text.clone());
        if !self.import_cache.contains_key(&key) {
            let file = self.context.load_file(importer, &name.text);
            let file = file.map_err(|error| error.with_label(&site, "imported here"))?;
            self.import_cache.insert(key.clone(), file.into());
        }
        let (file, stack) = (self.import_cache[&key].clone(), &self.import_stack);
        if let Some(start) = stack.iter().position(|open| open.identity == file.identity) {
            let cycle = stack[start..].iter().chain([&file]);
            let cycle = Vec::from_iter(cycle.map(|file| file.name.as_str())).join(" -> ");
            Err(Diagnostic::error(format!("an import cycle: {cycle}"))
                .with_label(&site, "this closes it")
                .help("move the shared declarations into a separate file"))?;
        }
        if self.imported.insert((file.identity.clone(), self.scope)) {
            let expand = |this: &mut Self| this.expand_file(file);
            self.expand_body(name.span, Some("imported here"), expand);
        }
        Ok(())
    }
}
