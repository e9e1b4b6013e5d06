//! Tidy tables, and the CSV and JSON files that an analysis writes.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::statistics::TestResult;
use crate::files::{self, FileError};

/// A row of serializable cells, where `None` is empty. Each iterable after `;` is appended.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(serde_json::json!($cell)),*] };
    ($($cell:expr),*; $($cells:expr),+) => {{
        let mut row = row![$($cell),*];
        $(row.extend($cells.into_iter().map(|cell| serde_json::json!(cell)));)+
        row
    }};
}
pub(crate) use row;

pub type Row = Vec<Value>;

/// Rows are generated lazily, since a table can have millions.
pub struct Table<'a> {
    pub name: &'static str,
    pub columns: Vec<&'a str>,
    rows: Box<dyn RowSource + 'a>,
}

trait RowSource {
    fn create_iterator(&self) -> Box<dyn Iterator<Item = Row> + '_>;
}

impl<F: Fn() -> I, I: Iterator<Item = Row>> RowSource for (F, PhantomData<I>) {
    fn create_iterator(&self) -> Box<dyn Iterator<Item = Row> + '_> {
        Box::new(self.0())
    }
}

impl<'a> Table<'a> {
    /// `columns` are separated by spaces.
    pub fn new<I: Iterator<Item = Row> + 'a>(
        name: &'static str,
        columns: &'static str,
        list_rows: impl Fn() -> I + 'a,
    ) -> Self {
        Self {
            name,
            columns: columns.split_whitespace().collect(),
            rows: Box::new((list_rows, PhantomData)),
        }
    }

    pub fn iter_rows(&self) -> impl Iterator<Item = Row> {
        (self.rows.create_iterator()).inspect(|row| debug_assert_eq!(row.len(), self.columns.len()))
    }
}

impl Serialize for Table<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Record<'a>(&'a [&'a str], Row);
        impl Serialize for Record<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.iter().zip(&self.1))
            }
        }
        serializer.collect_seq(self.iter_rows().map(|row| Record(&self.columns, row)))
    }
}

/// Test results, each keyed by its subject (a run or architectures), measure and comparison.
#[derive(Default)]
pub struct Findings(Vec<([String; 3], TestResult)>);

impl Findings {
    /// Ignores an undefined `test`.
    pub(super) fn add_test(&mut self, key: [&str; 3], test: Option<TestResult>) {
        self.0.extend(test.map(|test| (key.map(Into::into), test)));
    }

    pub fn find_test(&self, key: [&str; 3]) -> Option<TestResult> {
        Some(self.0.iter().find(|(other, _)| *other == key)?.1)
    }

    pub(super) fn build_table(&self) -> Table<'_> {
        Table::new("tests", "of measure comparison test n statistic p", || {
            self.0.iter().map(|([subject, measure, comparison], test)| {
                row![subject, measure, comparison, test.name, test.n; [test.statistic, test.p]]
            })
        })
    }
}

/// The results of an analysis. Serializes as one object, with one list of records per table.
pub struct Tables<'a> {
    pub analysis: &'static str,
    pub settings: Value,
    /// The first table is the summary.
    pub tables: Vec<Table<'a>>,
    pub notes: Vec<String>,
}

impl Tables<'_> {
    pub fn build_settings_table(&self) -> Table<'_> {
        Table::new("settings", "setting value", || {
            let settings = self.settings.as_object().into_iter().flatten();
            settings.map(|(name, value)| row![name, value])
        })
    }

    /// `ANALYSIS_TABLE.csv` for each table and for the settings, then `ANALYSIS.json`.
    pub fn list_paths(&self, directory: &Path) -> Vec<PathBuf> {
        let names = self.tables.iter().map(|table| table.name);
        let suffixes = names.chain(["settings"]).map(|name| format!("_{name}.csv"));
        let get_path = |suffix| directory.join(format!("{}{suffix}", self.analysis));
        suffixes.chain([".json".into()]).map(get_path).collect()
    }

    /// Writes the files of [`Tables::list_paths`].
    pub fn write_files(&self, directory: &Path) -> Result<(), FileError> {
        files::create_directory(directory)?;
        let (settings, paths) = (self.build_settings_table(), self.list_paths(directory));
        for (table, path) in self.tables.iter().chain([&settings]).zip(&paths) {
            write_csv(path, row![; table.columns.iter()], table.iter_rows())?;
        }
        let path = &paths[paths.len() - 1];
        write_file(path, |file| Ok(serde_json::to_writer(file, self)?))
    }
}

impl Serialize for Tables<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("analysis", self.analysis)?;
        object.serialize_entry("settings", &self.settings)?;
        object.serialize_entry("notes", &self.notes)?;
        for table in &self.tables {
            object.serialize_entry(table.name, table)?;
        }
        object.end()
    }
}

pub(super) fn write_file(
    path: &Path,
    write_contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let wrap_error = FileError::wrap_write_error(path);
    files::write_atomically(path, |file| write_contents(file).map_err(wrap_error))
}

pub(super) fn write_csv(
    path: &Path,
    header: Row,
    rows: impl Iterator<Item = Row>,
) -> Result<(), FileError> {
    write_file(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        for row in [header].into_iter().chain(rows) {
            writer.write_record(row.into_iter().map(|cell| match cell {
                Value::Null => String::new(),
                Value::String(text) => escape_csv_formula(&text),
                Value::Array(_) => escape_csv_formula(&cell.to_string()),
                _ => cell.to_string(),
            }))?;
        }
        writer.flush()
    })
}

/// Inserts an apostrophe wherever a spreadsheet could start a formula: at the start of `text`, and
/// after each character that another locale treats as a delimiter.
fn escape_csv_formula(text: &str) -> String {
    let cells = text.split_inclusive([';', '\t', '\r', '\n']);
    let escaped = cells.flat_map(|cell| {
        let start = cell.trim_start_matches([' ', '"']);
        let is_formula = start.starts_with(['=', '+', '-', '@']);
        [if is_formula { "'" } else { "" }, cell]
    });
    escaped.collect()
}

/// Formats `cell` for display, rounding floats.
pub fn format_cell(cell: &Value) -> String {
    match (cell, cell.as_f64().filter(|_| cell.is_f64())) {
        (_, Some(value)) if value != 0.0 && value.abs() < 1e-3 => format!("{value:.2e}"),
        (_, Some(value)) if value.abs() < 1.0 => format!("{value:.4}"),
        (_, Some(value)) => format!("{value:.2}"),
        (Value::String(text), _) => text.clone(),
        (Value::Null, _) => "–".into(),
        _ => cell.to_string(),
    }
}

/// Merges a JSON array of objects into one object.
pub(super) fn merge_objects(objects: Value) -> Value {
    let objects = objects.as_array().into_iter().flatten();
    let objects = objects.filter_map(Value::as_object).cloned();
    Value::Object(objects.flatten().collect())
}
