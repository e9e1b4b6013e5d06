//! Aggregates the rows of tracer tables into one pathway per pair of areas.

use std::collections::HashMap;

use itertools::Itertools;

use super::areas::{AreaNames, Selection};
use super::edge_list::{EdgeList, describe_missing_header};
use super::headings::Role;
use super::matrix::Matrix;
use super::table::{CsvTable, PairFilter, Row};
use crate::diagnostic::{Diagnostic, Site, format_list};

const MAX_CORRUPT_FRACTION: f64 = 0.1;
/// An injection's FLNe values sum to at most 1, plus rounding error.
const MAX_INJECTION_TOTAL: f64 = 1.05;

/// A connection between two areas.
pub struct Pathway {
    pub source: String,
    pub target: String,
    pub flne: f64,
    pub sln: Option<f64>,
    /// The location of its first row.
    pub site: Site,
}

/// Returns the pathways in the order of their first rows, and warnings.
pub fn read_pathways(
    table: &CsvTable,
    sln_table: Option<&CsvTable>,
    selection: &Selection,
) -> Result<(Vec<Pathway>, Vec<Diagnostic>), Diagnostic> {
    let rows = read_flne_rows(table, selection)?;
    let joined = sln_table.map(|table| read_rows(table, Role::Sln, &|_, _| false));
    let joined = joined.transpose()?;
    let sln_rows = joined.as_ref().unwrap_or(&rows);
    let names = AreaNames::new(selection, &rows);
    names.check_selected_areas(table.name)?;
    let injection_counts = count_injections(&rows, &names, table.name)?;
    let [mut flne_groups, sln_groups] =
        [&rows, sln_rows].map(|rows| rows.iter().into_group_map_by(|row| names.get_pair(row)));
    let mut warnings = Vec::from_iter(names.find_unmatched_areas(sln_rows, table.name));
    let (mut pathways, mut without_sln) = (Vec::new(), Vec::new());
    for row in &rows {
        let pair = names.get_pair(row);
        let Some(group) = (flne_groups.remove(&pair)).filter(|_| names.is_feedforward(&pair))
        else {
            continue;
        };
        let slns = sln_groups.get(&pair).into_iter().flatten();
        let slns = slns.filter_map(|row| row.sln).collect_vec();
        let sln = (!slns.is_empty()).then(|| slns.iter().sum::<f64>() / slns.len() as f64);
        // An injection that labelled no source neuron has no row, and counts as zero.
        let total: f64 = group.iter().filter_map(|row| row.flne).sum();
        let pathway = Pathway {
            source: names.spellings[&pair[0]].clone(),
            target: names.spellings[&pair[1]].clone(),
            flne: total / injection_counts[&pair[1]] as f64,
            sln: sln.or(selection.missing_sln),
            site: row.site.clone(),
        };
        match (selection.min_sln, pathway.sln) {
            _ if total == 0.0 => {}
            (Some(_), None) => without_sln.push(pathway),
            (Some(minimum), Some(sln)) if sln < minimum => {}
            _ => pathways.push(pathway),
        }
    }
    warnings.extend(without_sln.first().map(|first| {
        let names = (without_sln.iter()).map(|p| format!("{} -> {}", p.source, p.target));
        Diagnostic::new_warning(format!("`min_sln` excludes {}", format_list(names, "and")))
            .with_label(&first.site, "this has no SLN")
            .help("set a default with `missing_sln`, or use a `hierarchy`")
    }));
    if pathways.is_empty() {
        let title = format!("{} gives no connection", table.name);
        warnings.push(Diagnostic::new_warning(title));
    }
    Ok((pathways, warnings))
}

/// Reads a table that has values for `role`. In a row that satisfies `is_unused`, an FLNe over 1 is
/// `None` instead of an error.
fn read_rows(table: &CsvTable, role: Role, is_unused: PairFilter) -> Result<Vec<Row>, Diagnostic> {
    if let Some(row_role) = table.matrix_row_role {
        let help = "remove `rows`, or give it a header of areas, and rows of an area and numbers";
        let error = Diagnostic::error(format!("{} is not a matrix", table.name)).help(help);
        return (Matrix::from_table(table).ok_or(error)?).read_rows(row_role, role);
    }
    match EdgeList::from_table(table, role) {
        Some(edge_list) => edge_list?.read_rows(is_unused),
        None => Err(Matrix::from_table(table)
            .and_then(|matrix| matrix.request_orientation())
            .unwrap_or_else(|| describe_missing_header(table, role))),
    }
}

/// Published tables have corrupt values, such as 1.9 for 1.9e-5. They are tolerated in the rows that
/// `selection` excludes, unless they suggest that the whole column is in percent.
fn read_flne_rows(table: &CsvTable, selection: &Selection) -> Result<Vec<Row>, Diagnostic> {
    let names = AreaNames::new(selection, &[]);
    let is_unused = |a: &str, b: &str| !names.is_feedforward(&[a, b].map(|n| names.get_key(n)));
    let rows = read_rows(table, Role::Flne, &is_unused)?;
    let corrupt_count = rows.iter().filter(|row| row.flne.is_none()).count();
    let values = (rows.iter()).map(|row| ((&row.target, &row.injection), row.flne.unwrap_or(0.0)));
    let totals = values.into_grouping_map().sum();
    let has_fractions = corrupt_count as f64 <= MAX_CORRUPT_FRACTION * rows.len() as f64
        && totals.values().all(|&total| total <= MAX_INJECTION_TOTAL);
    match corrupt_count == 0 || has_fractions {
        true => Ok(rows),
        false => read_rows(table, Role::Flne, &|_, _| false),
    }
}

/// Counts injections by target key. With no injection column, a pair's nth row is injection n.
fn count_injections(
    rows: &[Row],
    names: &AreaNames,
    table: &str,
) -> Result<HashMap<String, usize>, Diagnostic> {
    let (mut seen, mut row_counts) = (HashMap::new(), HashMap::new());
    for row in rows {
        let pair = [row.source.to_lowercase(), row.target.to_lowercase()];
        let count = row_counts.entry(pair.clone()).or_insert(0);
        *count += 1;
        let injection = (row.injection.as_deref()).map_or(count.to_string(), str::to_lowercase);
        if let Some(first) = seen.insert((pair, injection), row) {
            let Row { source, target, .. } = row;
            let title = format!("{table} has {source} -> {target} twice in one injection");
            return Err(Diagnostic::error(title)
                .with_label(&row.site, "again here")
                .with_label(&first.site, "first here")
                .help("remove one, or set `injection` to the column that distinguishes them"));
        }
    }
    let injections = (seen.keys()).map(|([_, target], injection)| (target, injection));
    Ok((injections.unique()).counts_by(|(target, _)| names.get_key(target)))
}
