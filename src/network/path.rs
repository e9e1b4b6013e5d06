//! Layer paths such as `V2.thin.L4` and `c1[3]`.

use itertools::Itertools;

use crate::syntax;

/// Returns the path of `name` within `scope`, which is empty at the top level. `name` is quoted
/// only if it contains path or connection punctuation.
pub fn join_path(scope: &str, name: &str) -> String {
    let dot = if scope.is_empty() { "" } else { "." };
    match name.contains(['.', '[']) || name.contains("->") {
        true => format!("{scope}{dot}\"{name}\""),
        false => format!("{scope}{dot}{name}"),
    }
}

/// The components of a layer's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayerPath<'a> {
    /// The enclosing areas and streams, outermost first.
    pub scopes: Vec<&'a str>,
    pub name: &'a str,
    /// The parallel-stream index: the 3 of `c1[3]`.
    pub index: Option<usize>,
}

impl<'a> LayerPath<'a> {
    pub fn from_path(path: &'a str) -> Self {
        let indexed = path.strip_suffix(']').and_then(|p| p.rsplit_once('['));
        let (path, index) = match indexed.map(|(path, index)| (path, index.parse())) {
            Some((path, Ok(index))) => (path, Some(index)),
            _ => (path, None),
        };
        let mut is_quoted = false;
        let names = path.split(|character| {
            is_quoted ^= character == '"';
            character == '.' && !is_quoted
        });
        let mut scopes = names.map(|name| name.trim_matches('"')).collect_vec();
        Self {
            name: scopes.pop().unwrap_or_default(),
            scopes,
            index,
        }
    }

    /// Lists the scopes, then the name.
    pub fn list_names(&self) -> Vec<&'a str> {
        [&self.scopes[..], &[self.name]].concat()
    }

    /// Lists the full path of each enclosing scope, outermost first.
    pub fn list_scope_paths(&self) -> Vec<String> {
        let mut path = String::new();
        let extend = |name: &&str| {
            path = join_path(&path, name);
            path.clone()
        };
        self.scopes.iter().map(extend).collect()
    }

    /// Returns the full path of `name` in this layer's scope.
    pub fn format_sibling(&self, name: &str) -> String {
        join_path(&self.list_scope_paths().pop().unwrap_or_default(), name)
    }

    pub fn to_path(&self) -> String {
        self.append_index(self.format_sibling(self.name))
    }

    /// Formats the path without its index, in source syntax.
    pub fn format_family(&self) -> String {
        self.list_names().into_iter().map(quote_name).join(".")
    }

    pub fn append_index(&self, family: String) -> String {
        match self.index {
            Some(index) => format!("{family}[{index}]"),
            None => family,
        }
    }
}

/// Formats `name` in source syntax.
pub fn quote_name(name: &str) -> String {
    match syntax::is_identifier(name) {
        true => name.into(),
        false => format!("\"{name}\""),
    }
}

/// Formats a full `path` in source syntax.
pub fn quote_path(path: &str) -> String {
    let path = LayerPath::from_path(path);
    path.append_index(path.format_family())
}
