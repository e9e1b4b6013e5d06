//! The names that a document and its imports declare.

use std::collections::HashSet;
use std::rc::Rc;

use super::cursor::Cursor;
use crate::diagnostic::{FileId, Sources, Span};
use crate::elaborate::{Symbol, SymbolIndex};
use crate::syntax::{Name, Statement, StatementKind};

#[derive(Default)]
pub struct Index {
    pub sources: Sources,
    pub symbols: Vec<Symbol>,
    pub bindings: Vec<Binding>,
}

/// A named value or a template.
pub struct Binding {
    pub name: Name,
    pub is_template: bool,
    pub statement: Span,
    /// The statement whose block is its scope. It is `None` at file scope.
    scope: Option<Span>,
}

impl Index {
    pub fn new(SymbolIndex { symbols, trees }: SymbolIndex, sources: Sources) -> Self {
        let mut index = Self {
            sources,
            symbols,
            bindings: Vec::new(),
        };
        (trees.iter()).for_each(|tree| index.collect_bindings(&tree.statements, None));
        index.bindings.sort_by_key(|binding| binding.name.span);
        index
    }

    fn collect_bindings(&mut self, statements: &[Statement], scope: Option<Span>) {
        use StatementKind as Kind;
        for &Statement { ref kind, span } in statements {
            let mut add = |name: &Name, is_template, scope| {
                self.bindings.push(Binding {
                    name: name.clone(),
                    is_template,
                    statement: span,
                    scope,
                });
            };
            let body = match kind {
                Kind::Param(name, _) | Kind::Let(name, _) => {
                    add(name, false, scope);
                    continue;
                }
                Kind::Template(template) => {
                    add(&template.name, true, scope);
                    (template.parameters.iter()).for_each(|name| add(name, false, Some(span)));
                    &template.body
                }
                Kind::For(variable, _, body) => {
                    add(variable, false, Some(span));
                    body
                }
                Kind::Areas(_, body) | Kind::Streams(_, body) => body,
                _ => continue,
            };
            self.collect_bindings(body, Some(span));
        }
    }

    /// Lists the values and templates in scope at `offset`, innermost first.
    pub fn list_bindings(&self, offset: usize) -> Vec<&Binding> {
        let contains_offset = |span: Span| {
            span.file == FileId(0) && (span.start..=span.end).contains(&(offset as u32))
        };
        let visible = (self.bindings.iter()).filter(|b| b.scope.is_none_or(contains_offset));
        let mut visible = Vec::from_iter(visible);
        visible.sort_by_key(|b| b.scope.map_or(u32::MAX, |span| span.end - span.start));
        visible
    }

    /// Returns the symbols that match the cursor's prefix followed by `last`. `*` matches any name.
    pub fn match_symbols(&self, cursor: &Cursor, last: &str) -> Vec<&Symbol> {
        let path: Vec<&str> = cursor.prefix.iter().copied().chain([last]).collect();
        let find = |scope: &[Rc<str>], path: &[&str]| -> Vec<&Symbol> {
            let is_match = |symbol: &&Symbol| {
                symbol.path.strip_prefix(scope).is_some_and(|rest| {
                    let matches_step =
                        |(name, step): (&Rc<str>, &&str)| *step == "*" || **name == **step;
                    rest.len() == path.len() && rest.iter().zip(path).all(matches_step)
                })
            };
            self.symbols.iter().filter(is_match).collect()
        };
        let mut found = Vec::new();
        for scope in self.list_scopes(cursor) {
            let mut ancestors = (0..=scope.len()).rev().map(|depth| &scope[..depth]);
            match path[..] {
                ["*"] => found.extend(ancestors.flat_map(|scope| find(scope, &path))),
                _ => {
                    let owner = ancestors.find(|scope| !find(scope, &path[..1]).is_empty());
                    found.extend(owner.into_iter().flat_map(|scope| find(scope, &path)));
                }
            }
        }
        let mut seen = HashSet::new();
        found.retain(|symbol| seen.insert(&symbol.path));
        found
    }

    /// Lists the scopes in which the text at the cursor is expanded.
    fn list_scopes(&self, cursor: &Cursor) -> Vec<Vec<Rc<str>>> {
        /// Further scopes would mostly repeat the same names.
        const MAX_SCOPES: usize = 64;
        let mut templates = self.bindings.iter().filter(|binding| binding.is_template);
        let template = templates.find(|binding| Some(&*binding.name.text) == cursor.template);
        let mut scopes: Vec<Vec<Rc<str>>> = Vec::new();
        if let Some(&Binding {
            statement: body, ..
        }) = template
        {
            let declared = self.symbols.iter().filter(|Symbol { span, .. }| {
                span.file == body.file && (body.start..body.end).contains(&span.start)
            });
            let mut parents = Vec::from_iter(declared.map(|s| &s.path[..s.path.len() - 1]));
            let known: HashSet<_> = parents.iter().copied().collect();
            // Keep the callers' scopes, and drop those that the template opens.
            parents.retain(|path| path.is_empty() || !known.contains(&path[..path.len() - 1]));
            parents.dedup();
            scopes.extend(parents.into_iter().map(Vec::from));
        }
        scopes.resize(scopes.len().clamp(1, MAX_SCOPES), Vec::new());
        for names in &cursor.scopes {
            let inner = scopes.iter().flat_map(|scope| {
                (names.iter()).map(move |&name| [&scope[..], &[name.into()]].concat())
            });
            scopes = inner.take(MAX_SCOPES).collect();
        }
        scopes
    }
}
