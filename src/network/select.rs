//! Layer selection by name or pattern.

use std::ops::Range;

use itertools::Itertools;

use super::checked::Network;
use super::elements::LayerId;
use super::path::LayerPath;
use crate::diagnostic::{Diagnostic, Diagnostics, suggest_choices};

impl Network {
    /// Returns the live layers that match any of `patterns`, in pattern order, without duplicates.
    ///
    /// A pattern is the full path of a layer, or of an enclosing area, stream or family such as
    /// `c1`. `*` matches any one name. A pattern with no match is an error.
    pub fn select(&self, patterns: &[impl AsRef<str>]) -> Result<Vec<LayerId>, Diagnostics> {
        let mut selected = Vec::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            let previous_count = selected.len();
            let is_match = |id: &LayerId| matches_pattern(pattern, &self.layer(*id).name);
            selected.extend(self.get_live_layers().iter().copied().filter(is_match));
            if selected.len() == previous_count {
                return Err(self.build_no_match_error(pattern).into());
            }
        }
        Ok(selected.into_iter().unique().collect())
    }

    fn build_no_match_error(&self, pattern: &str) -> Diagnostic {
        let name = |id: &LayerId| self.layer(*id).name.as_str();
        let mut removed = self.list_removed_layers().into_iter();
        if let Some((id, reason)) = removed.find(|(id, _)| matches_pattern(pattern, name(id))) {
            return Diagnostic::error(format!("{} is not computed: it has {reason}", name(&id)));
        }
        let names = self.get_live_layers().iter().map(name).collect_vec();
        let help = suggest_choices(pattern, &names);
        Diagnostic::error(format!("no layer matches `{pattern}`")).help(help)
    }
}

/// Whether `pattern` matches the layer at `path`, or an enclosing scope.
pub fn matches_pattern(pattern: &str, path: &str) -> bool {
    if let Some((family, range)) = split_range(pattern) {
        let is_match = |i| range.contains(&i) && matches_pattern(&format!("{family}[{i}]"), path);
        return LayerPath::from_path(path).index.is_some_and(is_match);
    }
    let [pattern, path] = [pattern, path].map(LayerPath::from_path);
    let (expected, actual) = (pattern.list_names(), path.list_names());
    let is_same_stream = expected.len() == actual.len() && pattern.index == path.index;
    expected.len() <= actual.len()
        && (pattern.index.is_none() || is_same_stream)
        && (expected.iter().zip(&actual)).all(|(a, b)| *a == "*" || a == b)
}

/// Splits `c1[0..4]` into its family and index range.
fn split_range(pattern: &str) -> Option<(&str, Range<usize>)> {
    let (family, range) = pattern.strip_suffix(']')?.rsplit_once('[')?;
    let (start, end) = range.split_once("..")?;
    Some((family, start.parse().ok()?..end.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::matches_pattern;

    #[test]
    fn matches_whole_names_and_nested_layers() {
        let paths = [
            "V1.L4",
            "V1.L2/3",
            "V10.L4",
            "V2.thin.L4",
            "c1[0]",
            "c1[10]",
            "\"a.b\".L4",
        ];
        let cases: [(&str, &[usize]); 9] = [
            ("V1", &[0, 1]),
            ("V1.*", &[0, 1]),
            ("V1.\"L2/3\"", &[1]),
            ("*.L4", &[0, 2, 6]),
            ("V2.*.L4", &[3]),
            ("c1", &[4, 5]),
            ("c1[0]", &[4]),
            ("\"a.b\"", &[6]),
            ("L4", &[]),
        ];
        for (pattern, expected) in cases {
            let found: Vec<_> = (0..paths.len())
                .filter(|&index| matches_pattern(pattern, paths[index]))
                .collect();
            assert_eq!(found, expected, "{pattern}");
        }
    }
}
