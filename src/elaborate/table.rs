//! `table("FILE.csv", …)`: reads a tracer table as a list of records.

use std::path::PathBuf;
use std::rc::Rc;

use super::context::Context;
use super::fields::{Field, Fields};
use super::file::SourceFile;
use super::records::read_key;
use super::settings::read_side;
use super::value::{Call, EvalError, EvalResult, NONE, Step, Value, ValueKind};
use crate::anatomy::tracer::{self, Column, ColumnSelector, CsvTable, Pathway, Role, Selection};
use crate::diagnostic::{FileId, Site};
use crate::syntax::{self, Name};

/// Tables consume the step budget, which bounds the bytes that a loop can read.
const BYTES_PER_STEP: usize = 32;

/// A table's file name and column mapping.
struct TableRequest {
    name: Rc<str>,
    site: Site,
    columns: [Option<Column>; 5],
    matrix_row_role: Option<Role>,
}

impl Context<'_> {
    pub fn evaluate_table(&mut self, call: &syntax::Call) -> EvalResult<ValueKind> {
        let (arguments, site) = (self.evaluate_arguments(call), self.get_site(call.span));
        let mut fields = Fields::new("`table`", &site, &arguments);
        let (flne_table, selection) = (read_request(&mut fields), read_selection(&mut fields));
        let sln_table = fields.read_field("sln_from", |field| match field.value.kind {
            ValueKind::Call(_) => field.read_call("table", &["csv"], |_, f| read_request(f)),
            _ => read_file_name(field),
        });
        fields.check_entries()?;
        let requests: Vec<TableRequest> = flne_table.into_iter().chain(sln_table).collect();
        let files = requests.iter().map(|request| self.load_table(request));
        let files: Vec<(SourceFile, FileId)> = files.collect::<Result<_, _>>()?;
        let tables = requests.into_iter().zip(&files);
        let tables = Vec::from_iter(tables.map(|(request, (file, id))| CsvTable {
            name: &file.name,
            text: &file.text,
            file: *id,
            columns: request.columns,
            matrix_row_role: request.matrix_row_role,
        }));
        let (pathways, warnings) = tracer::read_pathways(&tables[0], tables.get(1), &selection)
            .map_err(|error| error.with_label(&site, "read here"))?;
        self.diagnostics.extend(warnings);
        Ok(pathways.iter().map(build_record).collect())
    }

    fn load_table(&mut self, request: &TableRequest) -> EvalResult<(SourceFile, FileId)> {
        // A path in an override is relative to the working directory.
        let fallback = SourceFile {
            directory: Some(PathBuf::new()),
            ..SourceFile::default()
        };
        let referrer = self.diagnostics.sources.get_name(request.site.span.file);
        let referrer = self.files.get(referrer).map_or(&fallback, |file| file);
        let file = self.load_file(referrer, &request.name);
        let file = file.map_err(|error| error.with_label(&request.site, "read here"))?;
        if !self.consume_budget(10 + file.text.len() / BYTES_PER_STEP, request.site.span) {
            return Err(EvalError::default());
        }
        let id = self.diagnostics.sources.add_file(&file.name, &file.text);
        Ok((file, id))
    }
}

fn read_file_name(field: Field) -> EvalResult<TableRequest> {
    match &field.value.kind {
        ValueKind::Path(steps) if let [Step::Name(name, site)] = &steps[..] => Ok(TableRequest {
            name: name.clone(),
            site: site.clone(),
            columns: Default::default(),
            matrix_row_role: None,
        }),
        _ => field.reject_value("a file name", "put it in double quotes"),
    }
}

fn read_request(fields: &mut Fields) -> Option<TableRequest> {
    let file = fields.read_required("file", "table(\"flne.csv\")", read_file_name);
    let columns = Role::ALL.map(|role| fields.read_field(role.get_name(), read_column));
    let matrix_row_role = fields.read_field("rows", |f| match columns.iter().flatten().next() {
        Some(_) => f.reject_value("omitted if columns are named", "remove it, or them"),
        None => f.to_choice(&[("source", Role::Source), ("target", Role::Target)]),
    });
    Some(TableRequest {
        columns,
        matrix_row_role,
        ..file?
    })
}

fn read_column(field: Field) -> EvalResult<Column> {
    let read_selector = |field: Field| match field.value.as_word() {
        Some(NONE) => Ok(ColumnSelector::Absent),
        Some(heading) => Ok(ColumnSelector::Heading(heading.into())),
        None => read_side(field).map(ColumnSelector::Number),
    };
    let percent = matches!(field.value.kind, ValueKind::Call(_));
    let selector = match percent {
        true => field.read_call("unit", &["percent"], |_, fields| {
            fields.read_required("column", "percent(3)", read_selector)
        })?,
        false => read_selector(field)?,
    };
    Ok(Column { selector, percent })
}

fn read_selection(fields: &mut Fields) -> Selection {
    let read_areas = |field: Field, level: Option<usize>| {
        field.map_items(|area| Ok((read_key(area)?, level, area.value.site.clone())))
    };
    let hierarchy = fields.read_field("hierarchy", |field| {
        let levels = split_list(field).into_iter().zip(0..);
        let levels = levels.map(|(names, level)| read_areas(names, Some(level)));
        Ok(levels.collect::<Result<Vec<_>, _>>()?.concat())
    });
    let listed = fields.read_field("areas", |field| match hierarchy {
        Some(_) => field.reject_value("omitted if there is a `hierarchy`", "remove one"),
        None => read_areas(field, None),
    });
    let renamed = fields.read_field("rename", |field| {
        let pairs = split_list(field).into_iter().map(|pair| {
            let [old, new] = pair.to_tuple("[[TEO, PIT], [\"7A\", \"7a\"]]")?;
            Ok((read_key(old)?, read_key(new)?))
        });
        pairs.collect()
    });
    Selection {
        areas: hierarchy.or(listed),
        renamed: renamed.unwrap_or_default(),
        min_sln: fields.read_field("min_sln", |field| field.to_real(0.0..=1.0)),
        missing_sln: fields.read_field("missing_sln", |field| field.to_real(0.0..=1.0)),
    }
}

/// Returns the items of a list, without flattening nested lists.
fn split_list(field: Field) -> Vec<Field> {
    match &field.value.kind {
        ValueKind::List(items) => items.iter().map(|value| Field { value, ..field }).collect(),
        _ => vec![field],
    }
}

/// Every value has the table row as its site, so that an unknown area is reported in the table.
fn build_record(pathway: &Pathway) -> Value {
    let site = &pathway.site;
    let word = |text: &str| ValueKind::from_word(text, site);
    let fields = [
        ("source", word(&pathway.source)),
        ("target", word(&pathway.target)),
        ("flne", ValueKind::Number(pathway.flne)),
        ("sln", pathway.sln.map_or(word(NONE), ValueKind::Number)),
    ];
    let fields =
        fields.map(|(key, kind)| (Some(Name::new(key, site.span)), Value::new(kind, site)));
    let (name, arguments) = (Name::new("pathway", site.span), fields.into());
    Value::new(ValueKind::Call(Call { name, arguments }.into()), site)
}
