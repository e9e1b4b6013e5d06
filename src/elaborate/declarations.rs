//! The output of expansion: everything that a program declares, with paths not yet resolved.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::scopes::{ScopeId, Scopes};
use super::settings::{ConnectionSettings, InputSettings, LayerSettings};
use super::value::{Axes, Value};
use crate::diagnostic::{Diagnostic, Site};
use crate::network::{LayerId, Readout, Recipe};
use crate::syntax::PruneMeasure;

/// Each depth here is an import depth. The declaration at the smallest depth takes precedence.
#[derive(Default)]
pub struct Declarations {
    pub scopes: Scopes,
    /// Includes imported `param`s.
    pub params: BTreeSet<Rc<str>>,
    pub areas: HashMap<String, Site>,
    pub layers: Vec<DeclaredLayer>,
    /// The input's layer, settings and depth.
    pub input: Option<(LayerId, InputSettings, usize)>,
    pub connections: Vec<DeclaredConnection>,
    pub prune_rules: Vec<(PruneMeasure, f64, Site)>,
    pub readout: Option<DeclaredReadout>,
    /// Each recipe with its depth.
    pub recipes: Vec<(usize, Recipe)>,
    pub recipe_sites: HashMap<(usize, Rc<str>), Site>,
    pub passes: Vec<Value>,
    /// The `sweep` blocks and the `short` block of the root file. Imported ones are ignored.
    pub grids: Vec<Grid>,
    pub short: Axes,
}

impl Declarations {
    pub fn has_only_sweeps(&self) -> bool {
        self.layers.is_empty() && !self.grids.is_empty()
    }
}

pub struct DeclaredLayer {
    pub name: String,
    pub area: Option<String>,
    pub settings: Rc<LayerSettings>,
    pub site: Site,
    pub depth: usize,
}

/// One `sources -> targets` statement.
pub struct DeclaredConnection {
    pub scope: ScopeId,
    pub sources: Vec<Value>,
    pub targets: Vec<Value>,
    pub settings: ConnectionSettings,
    pub site: Site,
}

pub struct DeclaredReadout {
    pub scope: ScopeId,
    pub sources: Vec<Value>,
    /// Has no sources until `sources` is resolved.
    pub readout: Readout,
    pub site: Site,
    pub depth: usize,
}

/// One `sweep` block.
#[derive(Clone, Default)]
pub struct Grid {
    /// Empty for an unnamed block.
    pub name: Rc<str>,
    pub site: Option<Site>,
    pub axes: Axes,
}

pub fn diagnose_count_limit(items: &str, limit: usize, site: &Site) -> Diagnostic {
    Diagnostic::from_limit(format!("the network has more than {limit} {items}"), site)
        .help(format!("use fewer {items}, with more channels in each"))
}
