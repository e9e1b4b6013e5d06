//! Tracer tables with one row per connection.

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::{Itertools, iproduct};

use super::headings::{Role, is_annotation_heading, is_summary_label, normalize_heading};
use super::records::{DELIMITERS, has_decimal_number, is_missing, is_note};
use super::records::{parse_number, read_records};
use super::table::{ColumnSelector, CsvTable, MAX_TITLE_ROWS, PairFilter, Result, Row};
use crate::diagnostic::{Diagnostic, format_list};
use crate::files::csv::{Delimiter, Record};

/// Later columns are not examined for injection IDs, which keeps the time linear.
const MAX_EXAMINED_COLUMNS: usize = 100;

pub struct EdgeList<'a> {
    table: &'a CsvTable<'a>,
    /// The role whose values are required: FLNe or SLN.
    value_role: Role,
    delimiter: Delimiter,
    /// The header or, in a table with none, the first of `records`.
    first: Record,
    has_header: bool,
    /// By [`Role`]: its column indices. Only an injection may have several.
    columns: [Vec<usize>; 5],
    records: Vec<Record>,
}

impl<'a> EdgeList<'a> {
    /// Returns `None` if no row has a source, a target and `value_role`.
    pub fn from_table(table: &'a CsvTable<'a>, value_role: Role) -> Option<Result<Self>> {
        // NumPy's `savetxt` writes its header as a comment.
        let is_named = |role| !matches!(table.get_selector(role), Some(ColumnSelector::Number(_)));
        let may_be_comment = list_required_roles(value_role).into_iter().all(is_named);
        iproduct!([false, may_be_comment], DELIMITERS).find_map(|(is_comment, delimiter)| {
            let first = read_records(table.text, delimiter, is_comment)
                .take(MAX_TITLE_ROWS)
                .filter(|record| list_missing_roles(table, record, value_role).is_empty())
                // With whitespace delimiters, the words of a title resemble cells.
                .find(|record| {
                    delimiter != Delimiter::Whitespace
                        || is_named(value_role)
                        || is_data_row(table, record, value_role)
                        || !value_role.find_columns(&record.cells).is_empty()
                })?;
            Some(Self::new(table, value_role, delimiter, first))
        })
    }

    fn new(table: &'a CsvTable, role: Role, delimiter: Delimiter, first: Record) -> Result<Self> {
        table.check_quotes(&first, delimiter)?;
        let mut columns = <[Vec<usize>; 5]>::default();
        for role in Role::ALL {
            columns[role as usize] = resolve_columns(table, &first, role)?;
        }
        let has_header = !is_data_row(table, &first, role);
        let mut records = Vec::new();
        for record in table.read_records(delimiter) {
            let is_header = has_header && record.cells == first.cells;
            if record.bytes.start >= first.bytes.start && !is_header {
                table.check_quotes(&record, delimiter)?;
                let is_code_fence = record.cells[0].starts_with("```");
                records.extend((!is_note(&record) && !is_code_fence).then_some(record));
            }
        }
        let mut edge_list = Self {
            table,
            value_role: role,
            delimiter,
            first,
            has_header,
            columns,
            records,
        };
        if delimiter == Delimiter::Whitespace {
            edge_list.remove_sentences();
        }
        edge_list.remove_row_numbers();
        edge_list.remove_incomplete_injection_columns();
        Ok(edge_list)
    }

    /// A sentence has no decimal number, and names no area that a complete row names.
    fn remove_sentences(&mut self) {
        let is_complete = |record: &&Record| {
            let value = parse_number(self.get_cell(record, self.value_role));
            has_decimal_number(record)
                || record.cells.len() >= self.first.cells.len() && value.is_some_and(|v| v <= 100.0)
        };
        let areas: HashSet<&str> = (self.records.iter().filter(is_complete))
            .flat_map(|record| [Role::Source, Role::Target].map(|role| self.get_cell(record, role)))
            .collect();
        let is_area = |cell: &String| areas.contains(cell.as_str());
        let is_row = |record: &&Record| is_complete(record) || record.cells.iter().any(is_area);
        self.records = self.records.iter().filter(is_row).cloned().collect();
    }

    /// R and pandas number the rows, in a column that has no heading.
    fn remove_row_numbers(&mut self) {
        let mut numbers = HashSet::new();
        let is_numbered = |record: &Record| {
            record.cells.len() == self.first.cells.len() + 1
                && (record.cells[0].parse::<u64>()).is_ok_and(|number| numbers.insert(number))
        };
        if self.records.iter().all(is_numbered) {
            for record in &mut self.records {
                record.cells.remove(0);
            }
        }
    }

    /// A column such as the animal's may be filled only in an injection's first row.
    fn remove_incomplete_injection_columns(&mut self) {
        let columns = &mut self.columns[Role::Injection as usize];
        let is_complete = |&i: &usize| self.records.iter().all(|r| !r.get_cell(i).is_empty());
        if columns.iter().any(is_complete) {
            columns.retain(is_complete);
        }
    }

    fn get_cell<'r>(&self, record: &'r Record, role: Role) -> &'r str {
        (self.columns[role as usize].first()).map_or("", |&index| record.get_cell(index))
    }

    pub fn read_rows(&self, is_unused: PairFilter) -> Result<Vec<Row>> {
        if self.records.is_empty() {
            let problem = "is a header with no rows under it";
            return Err(self.table.create_error(&self.first, problem));
        }
        let read_row = |record| self.read_row(record, is_unused);
        let rows: Vec<Row> = self.records.iter().map(read_row).collect::<Result<_>>()?;
        self.check_summary_rows(&rows)?;
        if self.value_role == Role::Flne
            && self.columns[Role::Injection as usize].is_empty()
            && self.table.get_selector(Role::Injection).is_none()
        {
            self.check_unassigned_columns(&rows)?;
        }
        Ok(rows)
    }

    fn read_row(&self, record: &Record, is_unused: PairFilter) -> Result<Row> {
        let (table, get_cell) = (self.table, |role| self.get_cell(record, role));
        // A decimal comma that splits a value leaves an integer in its cell.
        let is_integer = |role| get_cell(role).parse::<u64>().is_ok();
        if self.delimiter == Delimiter::Whitespace
            || self.has_header && (is_integer(Role::Flne) || is_integer(Role::Sln))
        {
            table.check_width(record, self.first.cells.len(), self.delimiter)?;
        }
        let read_name = |role: Role| {
            let mut cells = (self.columns[role as usize].iter()).map(|&i| record.get_cell(i));
            if cells.clone().any(str::is_empty) {
                let error = table.create_error(record, &format!("has no {}", role.get_name()));
                return Err(error.help("fill it in, or start the row with `#` to skip it"));
            }
            Ok(cells.join("\n"))
        };
        let read_fraction = |role: Role| {
            let index = match self.columns[role as usize].first() {
                Some(&index) if role == Role::Sln && !is_missing(get_cell(role)) => index,
                Some(&index) if role == Role::Flne && self.value_role == role => index,
                _ => return Ok(None),
            };
            let is_percent = table.check_unit(&self.first, index)?
                || (table.columns[role as usize].as_ref()).is_some_and(|column| column.percent);
            let is_corrupt = role == Role::Flne
                && !is_percent
                && get_cell(role).parse().is_ok_and(|value: f64| value > 1.0);
            if is_corrupt && is_unused(get_cell(Role::Source), get_cell(Role::Target)) {
                return Ok(None);
            }
            (table.parse_fraction(record, index, role, is_percent)).map(Some)
        };
        Ok(Row {
            source: read_name(Role::Source)?,
            target: read_name(Role::Target)?,
            injection: Some(read_name(Role::Injection)?).filter(|name| !name.is_empty()),
            flne: read_fraction(Role::Flne)?,
            sln: read_fraction(Role::Sln)?,
            site: table.get_site(record),
        })
    }

    /// A mean or a deviation among the injections would be averaged as one of them.
    fn check_summary_rows(&self, rows: &[Row]) -> Result<()> {
        let has_several = !rows.iter().map(|row| &row.injection).all_equal();
        for (row, record) in rows.iter().zip(&self.records).filter(|_| has_several) {
            let mut names = row.injection.iter().flat_map(|names| names.lines());
            if let Some(name) = names.find(|name| is_summary_label(name)) {
                let problem = format!("has `{name}` for injection, which is a summary");
                let error = self.table.create_error(record, &problem);
                return Err(error.help("remove the row, or start it with `#` to skip it"));
            }
        }
        Ok(())
    }

    /// Rejects an unassigned column that may identify injections, if that would change the number
    /// of injections over which FLNe is averaged.
    fn check_unassigned_columns(&self, rows: &[Row]) -> Result<()> {
        let row_counts = rows.iter().counts_by(|row| (&row.source, &row.target));
        let by_target = (row_counts.into_iter()).map(|((_, target), count)| (target, count));
        let default_count: usize = by_target.into_grouping_map().max().values().sum();
        for index in 0..self.first.cells.len().min(MAX_EXAMINED_COLUMNS) {
            let heading = self.has_header.then(|| self.first.get_cell(index));
            let values = self.records.iter().map(|record| record.get_cell(index));
            if !self.columns.iter().any(|columns| columns.contains(&index))
                && !heading.is_some_and(is_annotation_heading)
                && count_candidate_injections(&rows.iter().zip(values).collect_vec())
                    .is_some_and(|count| count != default_count)
            {
                let (n, heading) = (index + 1, heading.map_or_default(|h| format!(" (`{h}`)")));
                let problem = format!("has a column {n}{heading} that may identify injections");
                let help = format!(
                    "write `injection: {n}` to average over them, or else `injection: none`"
                );
                return Err(self.table.create_error(&self.first, &problem).help(help));
            }
        }
        Ok(())
    }
}

/// Reports the roles that the likeliest header lacks.
pub fn describe_missing_header(table: &CsvTable, value_role: Role) -> Diagnostic {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let records = table.read_records(delimiter).take(MAX_TITLE_ROWS);
        records.map(move |record| (delimiter == Delimiter::Whitespace, record))
    });
    let best = candidates.min_by_key(|(is_whitespace, record)| {
        let missing_count = list_missing_roles(table, record, value_role).len();
        (missing_count, *is_whitespace, Reverse(record.cells.len()))
    });
    let Some((_, header)) = best else {
        return Diagnostic::error(format!("{} is empty", table.name));
    };
    let mut missing = list_missing_roles(table, &header, value_role);
    missing.extend(missing.is_empty().then_some(value_role));
    let names = format_list(missing.iter().map(|r| format!("`{}`", r.get_name())), "or");
    let example = format!("source: 1, target: 2, {}: 3", value_role.get_name());
    let help = format!("name its columns by heading or by number, as in `{example}`");
    let error = Diagnostic::error(format!("{} has no column for {names}", table.name)).help(help);
    error.with_label(&table.get_site(&header), "the likeliest header")
}

/// Counts the injections if each row's value were its injection ID. Returns `None` if the values
/// cannot be IDs.
fn count_candidate_injections(values: &[(&Row, &str)]) -> Option<usize> {
    let is_id = |value| !is_missing(value) && parse_number(value).is_none_or(|n| n.fract() == 0.0);
    let mut connections = (values.iter()).map(|(row, value)| (&row.source, &row.target, value));
    let count_distinct = |get_key: fn(&Row) -> &str| {
        let pairs = values.iter().map(|&(row, value)| (get_key(row), value));
        pairs.unique().count()
    };
    // An injection labels several sources, so IDs repeat, unlike row numbers and neuron counts.
    let is_repeated = 3 * count_distinct(|_| "") <= 2 * values.len();
    let source_count = values.iter().unique_by(|(row, _)| &row.source).count();
    let describes_source =
        source_count < values.len() && count_distinct(|row| &row.source) == source_count;
    let are_ids = values.iter().all(|&(_, value)| is_id(value)) && connections.all_unique();
    (are_ids && is_repeated && !describes_source).then(|| count_distinct(|row| &row.target))
}

fn list_required_roles(value_role: Role) -> [Role; 3] {
    [Role::Source, Role::Target, value_role]
}

/// Returns the indices of the cells of a candidate header that match `role`.
fn find_columns(table: &CsvTable, record: &Record, role: Role) -> Vec<usize> {
    match table.get_selector(role) {
        None => role.find_columns(&record.cells),
        Some(ColumnSelector::Absent) => Vec::new(),
        Some(ColumnSelector::Number(number)) => {
            Vec::from_iter(Some(number - 1).filter(|&index| !record.get_cell(index).is_empty()))
        }
        Some(ColumnSelector::Heading(name)) => {
            let name = normalize_heading(name);
            Vec::from_iter((record.cells.iter()).positions(|cell| normalize_heading(cell) == name))
        }
    }
}

fn list_missing_roles(table: &CsvTable, record: &Record, value_role: Role) -> Vec<Role> {
    let roles = list_required_roles(value_role).into_iter();
    (roles.filter(|&role| find_columns(table, record, role).is_empty())).collect()
}

/// Whether the column for `role` holds a value, as opposed to a heading.
fn is_data_row(table: &CsvTable, record: &Record, role: Role) -> bool {
    let mut cells = (find_columns(table, record, role).into_iter()).map(|i| record.get_cell(i));
    let starts_number = |c: char| c.is_ascii_digit() || ".,-+<>~".contains(c);
    cells.any(|cell| cell.starts_with(starts_number) || is_missing(cell))
}

fn resolve_columns(table: &CsvTable, header: &Record, role: Role) -> Result<Vec<usize>> {
    let (name, indices) = (role.get_name(), find_columns(table, header, role));
    let (problem, help) = match (&indices[..], table.get_selector(role)) {
        (_, Some(ColumnSelector::Number(number))) => return Ok(vec![number - 1]),
        ([], Some(ColumnSelector::Heading(expected))) => (
            format!("has no column `{expected}`"),
            format!("it has {}", format_list(&header.cells, "and")),
        ),
        ([index, _, ..], _) if role != Role::Injection => (
            format!("has several columns for `{name}`"),
            format!("choose one by its number, as in `{name}: {}`", index + 1),
        ),
        _ => return Ok(indices),
    };
    Err(table.create_error(header, &problem).help(help))
}
