//! The tree of areas, streams and layers, and path resolution in it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::context::{Context, diagnose_duplicate};
use super::fields::Field;
use super::value::{EvalError, EvalResult, Step, Value, ValueKind, format_path};
use crate::diagnostic::{
    Diagnostic, Site, Span, find_nearest_name, find_spelling_correction, format_list,
};
use crate::network::LayerId;
use crate::network::path::{join_path, quote_name, quote_path};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(usize);

impl ScopeId {
    pub const ROOT: Self = Self(0);
}

#[derive(Default)]
pub struct Scope {
    parent: Option<ScopeId>,
    pub path: String,
    /// The path of the innermost area, which may be this scope.
    pub area: Option<String>,
    children: Vec<(Rc<str>, Node, Site)>,
    child_indices: HashMap<Rc<str>, usize>,
}

#[derive(Clone)]
enum Node {
    Scope(ScopeId),
    Layer(LayerId),
    /// Parallel streams, by index.
    Array(Rc<BTreeMap<usize, LayerId>>),
}

/// An area, a stream, a layer or a layer array.
#[derive(Debug)]
pub struct Symbol {
    pub path: Vec<Rc<str>>,
    pub is_layer: bool,
    /// The name in the first declaration.
    pub span: Span,
}

pub struct Scopes(Vec<Scope>);

impl Default for Scopes {
    fn default() -> Self {
        Self(vec![Scope::default()])
    }
}

impl std::ops::Index<ScopeId> for Scopes {
    type Output = Scope;

    fn index(&self, id: ScopeId) -> &Scope {
        &self.0[id.0]
    }
}

impl Scope {
    fn get_child(&self, name: &str) -> Option<&Node> {
        Some(&self.children[*self.child_indices.get(name)?].1)
    }

    fn list_names(&self) -> impl Iterator<Item = &str> {
        self.children.iter().map(|(name, ..)| &**name)
    }

    fn insert_child(&mut self, name: &Rc<str>, node: Node, site: &Site) -> EvalResult<()> {
        if let Some(&index) = self.child_indices.get(name) {
            let (path, first) = (join_path(&self.path, name), &self.children[index].2);
            let help = "rename one, or put each in its own area or stream";
            Err(diagnose_duplicate(&path, site, first).help(help))?;
        }
        self.child_indices.insert(name.clone(), self.children.len());
        self.children.push((name.clone(), node, site.clone()));
        Ok(())
    }
}

impl Scopes {
    /// Creates an area or stream, or reopens the one with the same kind and name.
    pub fn open_scope(
        &mut self,
        parent: ScopeId,
        name: &Rc<str>,
        is_area: bool,
        site: &Site,
    ) -> EvalResult<ScopeId> {
        let path = join_path(&self[parent].path, name);
        let area = is_area.then(|| path.clone()).or(self[parent].area.clone());
        if let Some(&Node::Scope(id)) = self[parent].get_child(name)
            && self[id].area == area
        {
            return Ok(id);
        }
        let id = ScopeId(self.0.len());
        self.0[parent.0].insert_child(name, Node::Scope(id), site)?;
        self.0.push(Scope {
            parent: Some(parent),
            path,
            area,
            ..Scope::default()
        });
        Ok(id)
    }

    pub fn declare_layer(
        &mut self,
        scope: ScopeId,
        name: &Rc<str>,
        index: Option<usize>,
        layer: LayerId,
        site: &Site,
    ) -> EvalResult<()> {
        let scope = &mut self.0[scope.0];
        let Some(index) = index else {
            return scope.insert_child(name, Node::Layer(layer), site);
        };
        if let Some(&child_index) = scope.child_indices.get(name)
            && let Node::Array(elements) = &mut scope.children[child_index].1
            && !elements.contains_key(&index)
        {
            Rc::make_mut(elements).insert(index, layer);
            return Ok(());
        }
        let elements = BTreeMap::from([(index, layer)]);
        scope.insert_child(name, Node::Array(elements.into()), site)
    }

    /// Finds a non-array layer in `scope`, without searching its ancestors.
    pub fn find_layer(&self, scope: ScopeId, name: &str) -> Option<LayerId> {
        match self[scope].get_child(name)? {
            Node::Layer(layer) => Some(*layer),
            _ => None,
        }
    }

    /// Appends to `layers` the layers that `value` selects from `scope`.
    pub fn resolve_path(
        &self,
        scope: ScopeId,
        value: &Value,
        layers: &mut Vec<LayerId>,
        context: &mut Context,
    ) -> EvalResult<()> {
        let ValueKind::Path(steps) = &value.kind else {
            let field = Field::new("this name", value);
            return field.reject_value("a layer", "name a layer, as in `V1.L4`");
        };
        let root = steps[0].as_name().and_then(|name| {
            (self.list_ancestors(scope)).find(|&id| self[id].get_child(name).is_some())
        });
        let mut nodes = vec![Node::Scope(root.unwrap_or(scope))];
        for (position, step) in steps.iter().enumerate() {
            let next = Vec::from_iter(nodes.iter().flat_map(|node| self.apply_step(node, step)));
            let copy_counts = next.iter().map(|node| match (step, node) {
                (Step::Range(_), Node::Array(elements)) => elements.len(),
                _ => 1,
            });
            if !context.consume_budget(copy_counts.sum(), value.site.span) {
                return Err(EvalError::default());
            }
            if next.is_empty() {
                let steps = &steps[..=position];
                return Err(self.diagnose_no_match(&nodes[0], steps, &value.site, context));
            }
            nodes = next;
        }
        let initial_count = layers.len();
        for node in nodes {
            match node {
                Node::Layer(layer) => layers.push(layer),
                Node::Array(elements) => layers.extend(elements.values()),
                Node::Scope(id) => Err(diagnose_not_a_layer(&self[id], steps, &value.site))?,
            }
        }
        context.consume_budget(layers.len() - initial_count, value.site.span);
        Ok(())
    }

    /// Lists all symbols, each scope before its children.
    pub fn list_symbols(&self) -> Vec<Symbol> {
        let mut paths = vec![Vec::new(); self.0.len()];
        let mut symbols = Vec::new();
        for (index, scope) in self.0.iter().enumerate() {
            for (name, node, site) in &scope.children {
                let path = [&paths[index][..], std::slice::from_ref(name)].concat();
                if let Node::Scope(id) = node {
                    paths[id.0] = path.clone();
                }
                let is_layer = !matches!(node, Node::Scope(_));
                symbols.push(Symbol {
                    path,
                    is_layer,
                    span: site.span,
                });
            }
        }
        symbols
    }

    /// Starts with `scope` itself.
    fn list_ancestors(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |&scope| self[scope].parent)
    }

    fn apply_step(&self, node: &Node, step: &Step) -> Vec<Node> {
        Vec::from_iter(match (node, step) {
            (&Node::Scope(id), Step::Wildcard) => {
                return Vec::from_iter(self[id].children.iter().map(|(_, node, _)| node.clone()));
            }
            (&Node::Scope(id), Step::Name(name, _)) => self[id].get_child(name).cloned(),
            (Node::Array(array), Step::Index(index)) => array.get(index).copied().map(Node::Layer),
            // A slice is renumbered from 0, and all of its elements must exist.
            (Node::Array(array), Step::Range(range)) => {
                let layers = array.range(range.clone()).map(|(_, &layer)| layer);
                let slice = BTreeMap::from_iter(layers.enumerate());
                (slice.len() == range.len()).then(|| Node::Array(slice.into()))
            }
            _ => None,
        })
    }

    /// Explains why the last of `steps` matches nothing in `node`.
    fn diagnose_no_match(
        &self,
        node: &Node,
        steps: &[Step],
        site: &Site,
        context: &mut Context,
    ) -> EvalError {
        let (step, prefix) = steps.split_last().expect("a path has a step");
        let mut last_names = steps.iter().rev().take(2).filter_map(Step::as_name);
        if last_names.any(|name| context.is_error_suppressed(name)) {
            return EvalError::default();
        }
        let (path, owner) = (format_path(steps), format_path(prefix));
        let has_wildcard = prefix.iter().any(|step| matches!(step, Step::Wildcard));
        let empty_error = Diagnostic::error(format!("`{path}` matches nothing"));
        let index_error = Diagnostic::error(format!("there is no {path}"));
        EvalError::from(match (step, node) {
            (Step::Name(name, site), &Node::Scope(scope)) => {
                let depth = if prefix.is_empty() { usize::MAX } else { 1 };
                let scopes = self.list_ancestors(scope).take(depth);
                let names = Vec::from_iter(scopes.flat_map(|id| self[id].list_names()));
                // The intended layer may now lack an input, which is the same error.
                let nearest = find_nearest_name(name, names.iter().copied());
                context.unresolved_names.extend(nearest.map(String::from));
                let owner = (!prefix.is_empty()).then_some(&*owner);
                let suffix = owner.map_or(String::new(), |owner| format!(" in {owner}"));
                Diagnostic::error(format!("unknown name `{name}`{suffix}"))
                    .with_label(site, "not declared")
                    .help(self.suggest_name(name, owner, &names))
            }
            (Step::Name(name, _), _) if has_wildcard => empty_error
                .with_label(site, format!("nothing in {owner} contains `{name}`"))
                .help("`*` matches one level of names: check the layer's nesting depth"),
            (Step::Wildcard, Node::Scope(_)) => empty_error
                .with_label(site, "this scope is empty")
                .help("declare a layer in it"),
            (Step::Index(_) | Step::Range(_), Node::Array(array)) => {
                let bounds = array.keys().next().zip(array.keys().next_back());
                let help = bounds.map_or(format!("{owner} is empty"), |(first, last)| {
                    format!("the first is {owner}[{first}] and the last is {owner}[{last}]")
                });
                index_error.with_label(site, "out of range").help(help)
            }
            _ => index_error
                .with_label(site, format!("{owner} has no such element"))
                .help("only `layer name[count]` takes an index, and only an area or stream a dot"),
        })
    }

    /// Returns help for `name`, which is not among `names`. `owner` is its qualifying path.
    fn suggest_name(&self, name: &str, owner: Option<&str>, names: &[&str]) -> String {
        // Other scopes are candidates only for an unqualified name.
        let scopes = (self.0.iter()).filter(|s| owner.is_none() && s.get_child(name).is_some());
        let scopes = Vec::from_iter(scopes.take(2));
        let correction = match scopes[..] {
            [scope] => Some(quote_path(&join_path(&scope.path, name))),
            _ => find_spelling_correction(name, names.iter().copied()).map(quote_name),
        };
        let name = quote_name(name);
        match (correction, owner) {
            (Some(correction), _) => format!("did you mean `{correction}`?"),
            _ if !scopes.is_empty() => format!("write its area too, as in `AREA.{name}`"),
            (_, Some(owner)) if !names.is_empty() => {
                format!("{owner} has {}", format_list(names, "and"))
            }
            _ => format!("declare it, as in `layer {name} {{ channels: 16 }}`"),
        }
    }
}

fn diagnose_not_a_layer(scope: &Scope, steps: &[Step], site: &Site) -> Diagnostic {
    let is_area = scope.area.as_ref() == Some(&scope.path);
    let kind = if is_area { "an area" } else { "a stream" };
    let child = quote_name(scope.list_names().next().unwrap_or("L4"));
    let path = format_path(steps);
    let help = format!("name a child, as in `{path}.{child}`, or all with `{path}.*`");
    let error = Diagnostic::error(format!("{} is {kind}, not a layer", scope.path));
    error.with_label(site, "expected a layer").help(help)
}
