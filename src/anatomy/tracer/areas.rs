//! Area selection, and case-insensitive matching of area names.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::table::Row;
use crate::diagnostic::{Diagnostic, Site, format_list, suggest_choices};

/// Selects the connections to read.
#[derive(Default)]
pub struct Selection {
    /// Each area's spelling, and its level if there is a hierarchy.
    pub areas: Option<Vec<(String, Option<usize>, Site)>>,
    /// Pairs of a table's name and the program's. Areas with the same new name are merged.
    pub renamed: Vec<(String, String)>,
    pub min_sln: Option<f64>,
    pub missing_sln: Option<f64>,
}

/// Maps area names to *keys*, which are lowercase and renamed.
pub struct AreaNames<'a> {
    selection: &'a Selection,
    renamed: HashMap<String, &'a String>,
    /// By key, for the areas of the FLNe table.
    pub spellings: BTreeMap<String, String>,
    levels: HashMap<String, Option<usize>>,
}

impl<'a> AreaNames<'a> {
    pub fn new(selection: &'a Selection, rows: &[Row]) -> Self {
        let renamed = (selection.renamed.iter()).map(|(old, new)| (old.to_lowercase(), new));
        let renamed: HashMap<_, _> = renamed.collect();
        let (mut spellings, mut levels) = (BTreeMap::new(), HashMap::new());
        for name in rows.iter().flat_map(|row| [&row.source, &row.target]) {
            let name = renamed.get(&name.to_lowercase()).copied().unwrap_or(name);
            spellings.entry(name.to_lowercase()).or_insert(name.clone());
        }
        for (name, level, _) in selection.areas.iter().flatten() {
            levels.insert(name.to_lowercase(), *level);
            (spellings.entry(name.to_lowercase())).and_modify(|old| old.clone_from(name));
        }
        Self {
            selection,
            renamed,
            spellings,
            levels,
        }
    }

    pub fn get_key(&self, name: &str) -> String {
        let key = name.to_lowercase();
        self.renamed.get(&key).map_or(key, |new| new.to_lowercase())
    }

    pub fn get_pair(&self, row: &Row) -> [String; 2] {
        [self.get_key(&row.source), self.get_key(&row.target)]
    }

    /// Whether both keys are selected and, if they have levels, the target's is higher.
    pub fn is_feedforward(&self, [source, target]: &[String; 2]) -> bool {
        match (self.levels.get(source), self.levels.get(target)) {
            _ if source == target => false,
            (Some(Some(lower)), Some(Some(upper))) => lower < upper,
            (Some(_), Some(_)) => true,
            _ => self.selection.areas.is_none(),
        }
    }

    pub fn check_selected_areas(&self, table: &str) -> Result<(), Diagnostic> {
        let mut seen = HashSet::new();
        for (name, _, site) in self.selection.areas.iter().flatten() {
            if !seen.insert(name.to_lowercase()) {
                let error = Diagnostic::error(format!("the area {name} is listed twice"));
                return Err(error.with_label(site, "again here").help("remove one"));
            }
            if !self.spellings.contains_key(&name.to_lowercase()) {
                let known = self.spellings.values().map(String::as_str).collect_vec();
                return Err(Diagnostic::error(format!("{table} has no area {name}"))
                    .with_label(site, "neither a source nor a target")
                    .help(suggest_choices(name, &known)));
            }
        }
        Ok(())
    }

    /// Warns of the areas that only `sln_rows` has, unless the program selects its areas.
    pub fn find_unmatched_areas(&self, sln_rows: &[Row], table: &str) -> Option<Diagnostic> {
        let rows = sln_rows.iter().filter(|_| self.selection.areas.is_none());
        let unmatched = (rows.flat_map(|row| [(&row.source, row), (&row.target, row)]))
            .filter(|(name, _)| !self.spellings.contains_key(&self.get_key(name)));
        let (first, row) = unmatched.clone().next()?;
        let names = format_list(unmatched.map(|(name, _)| name).unique(), "or");
        let help = format!("match the names, as in `rename: [[\"{first}\", NAME]]`");
        let warning = Diagnostic::new_warning(format!("{table} has no area {names}")).help(help);
        Some(warning.with_label(&row.site, "so this SLN is not used"))
    }
}
