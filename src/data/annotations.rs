//! Labels a flat directory of held-out images, such as ImageNet's, from an annotation file.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::directory::LabelledFiles;
use super::error::{Result, bail};
use super::listing::select_items;
use super::scan::{self, UNLABELLED_IMAGES};
use super::split::{self, Role};
use super::{Listing, names};
use crate::files::FileError;
use crate::files::csv::{self, Delimiter};

/// Kaggle's ImageNet keeps this three levels above `ILSVRC/Data/CLS-LOC`.
const IMAGENET_FILE_NAME: &str = "LOC_val_solution.csv";
const MAX_IMAGENET_FILE_DEPTH: usize = 3;
/// A space is last, since a class name may contain one.
const DELIMITERS: &[u8] = b",\t;| ";
/// Later columns are not searched for the image or the class.
const MAX_COLUMN_COUNT: usize = 32;

/// A row that names an image.
struct AnnotationRow {
    line_number: usize,
    image_index: usize,
    fields: Vec<String>,
}

/// The text files that may label the split with `role` in `split_directory`.
pub fn find_annotation_files(
    root: &Path,
    split_directory: &Path,
    role: Role,
) -> Result<Vec<PathBuf>> {
    let mut files = scan::read_entries(root)?.files;
    files.retain(|file| split::has_role(file, role));
    files.extend(scan::read_entries(split_directory)?.files);
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        (["csv", "tsv", "txt"].iter()).any(|known| extension.eq_ignore_ascii_case(known))
    });
    if role == Role::Validation {
        let root = fs::canonicalize(root).map_err(FileError::wrap_read_error(root))?;
        let ancestors = root.ancestors().skip(1).take(MAX_IMAGENET_FILE_DEPTH);
        let paths = ancestors.map(|directory| directory.join(IMAGENET_FILE_NAME));
        files.extend(paths.filter(|path| path.is_file()).take(1));
    }
    Ok(files)
}

/// Labels every image in `directory` with a class of `training_directory`. All `annotation_files`
/// that label every image must agree.
pub fn label_images(
    directory: &Path,
    annotation_files: Vec<PathBuf>,
    training_directory: &Path,
) -> Result<LabelledFiles> {
    let mut listing = Listing::from_root(directory);
    if listing.add_directory(directory)? == 0 {
        let problem = "it holds no images";
        return Err(scan::diagnose_missing_images(directory, problem));
    }
    let classes = Vec::from_iter(scan::list_subdirectory_names(training_directory)?);
    let (mut accepted, mut first_error) = (None::<(PathBuf, Vec<u32>)>, None);
    for file in &annotation_files {
        let bytes = fs::read(file).map_err(FileError::wrap_read_error(file))?;
        let tables = parse_tables(&encoding_rs::UTF_8.decode(&bytes).0, &listing);
        let read_labels = |rows: Vec<_>| assign_labels(&rows, &listing, &classes);
        let results = tables.into_iter().map(read_labels);
        let Some(result) = results.min_by_key(Result::is_err) else {
            continue;
        };
        match (result, &accepted) {
            (Ok(labels), Some((other_file, other_labels))) if labels != *other_labels => {
                let other_file = other_file.display();
                bail!(file, "its labels differ from those in {other_file}")
            }
            (Ok(labels), _) => accepted = Some((file.clone(), labels)),
            (Err(problem), _) => first_error = first_error.or(Some((file.as_path(), problem))),
        }
    }
    let Some((annotation_file, labels)) = accepted else {
        let mut problem = format!(
            "{UNLABELLED_IMAGES}, or be listed in a file such as {IMAGENET_FILE_NAME} or \
             val_annotations.txt, with an image name and a class directory name in each row"
        );
        if let Some(file) = annotation_files.first() {
            problem += &format!(". {} has no such row", file.display());
        }
        let (path, problem) = first_error.unwrap_or((directory, problem));
        bail!(path, "{problem}");
    };
    // `Images::with_limit` expects files sorted by class.
    let mut indices = Vec::from_iter(0..listing.len());
    indices.sort_by_key(|&index| labels[index]);
    Ok(LabelledFiles {
        classes,
        listing: listing.select_files(&indices),
        labels: select_items(&labels, &indices),
        annotation_file: Some(annotation_file),
        ..LabelledFiles::default()
    })
}

/// Returns one table per delimiter and column that name the most images, without title and header
/// rows. A field names an image by its path, file name or stem.
fn parse_tables(text: &str, listing: &Listing) -> Vec<Vec<AnnotationRow>> {
    let mut image_indices = HashMap::new();
    for index in 0..listing.len() {
        let name = listing.get_name(index);
        image_indices.insert(scan::get_file_name(name), index);
        let stem = scan::get_file_name(&name.with_extension(""));
        image_indices.entry(stem).or_insert(index);
    }
    let text = names::compose_name(text);
    let (mut best_count, mut tables) = (1, Vec::new());
    for &delimiter in DELIMITERS {
        let records = Vec::from_iter(csv::read_records(&text, Delimiter::Byte(delimiter)));
        for column in 0..MAX_COLUMN_COUNT {
            let matches = Vec::from_iter(records.iter().filter_map(|record| {
                let name = record.cells.get(column)?.rsplit(['/', '\\']).next()?;
                Some((*image_indices.get(name)?, record))
            }));
            let image_count = BTreeSet::from_iter(matches.iter().map(|pair| pair.0)).len();
            if image_count < best_count {
                continue;
            }
            if image_count > best_count {
                (best_count, tables) = (image_count, Vec::new());
            }
            let rows = Vec::from_iter(matches.into_iter().map(|(image_index, record)| {
                let fields = record.cells.iter().enumerate().take(MAX_COLUMN_COUNT);
                let fields = fields.filter(|&(index, field)| index != column && !field.is_empty());
                AnnotationRow {
                    line_number: record.line_number,
                    image_index,
                    fields: fields.map(|(_, field)| field.into()).collect(),
                }
            }));
            if rows.iter().any(|row| !row.fields.is_empty()) {
                tables.push(rows);
            }
        }
    }
    tables
}

/// Reads the column whose values are all `classes`, and returns one label per image.
fn assign_labels(
    rows: &[AnnotationRow],
    listing: &Listing,
    classes: &[String],
) -> Result<Vec<u32>, String> {
    let class_indices: HashMap<_, u32> = classes.iter().map(String::as_str).zip(0..).collect();
    let get_label = |row: &AnnotationRow, column: usize| {
        let field = row.fields.get(column)?.as_str();
        // ImageNet's class is followed by its bounding boxes.
        let (first_word, remainder) = field.split_once(' ').unwrap_or_default();
        let has_boxes = remainder.starts_with(|character: char| character.is_ascii_digit());
        let label = class_indices.get(field);
        (label.or(class_indices.get(first_word).filter(|_| has_boxes))).copied()
    };
    let read_column = |column| Vec::from_iter(rows.iter().map(|row| get_label(row, column)));
    let columns = Vec::from_iter((0..MAX_COLUMN_COUNT).map(read_column));
    let count_missing = |&index: &usize| rows.len() - columns[index].iter().flatten().count();
    let best_column = (0..MAX_COLUMN_COUNT).min_by_key(count_missing).unwrap_or(0);
    let mut labels = vec![None; listing.len()];
    for (row, &label) in rows.iter().zip(&columns[best_column]) {
        let (line_number, image) = (row.line_number, listing.get_name(row.image_index).display());
        let Some(label) = label else {
            let field = row.fields.get(best_column).map_or("", String::as_str);
            return Err(format!(
                "line {line_number} gives {image} the class `{field}`, which is not the name of a \
                 training class's directory"
            ));
        };
        if *labels[row.image_index].get_or_insert(label) != label {
            return Err(format!("line {line_number} gives {image} a second class"));
        }
    }
    let is_conflicting =
        |column: &Vec<_>| !column.contains(&None) && *column != columns[best_column];
    if columns.iter().any(is_conflicting) {
        return Err("several columns hold class names; keep only the image and its class".into());
    }
    let require_label = |(index, label): (usize, Option<u32>)| {
        label.ok_or_else(|| format!("it has no row for {}", listing.get_path(index).display()))
    };
    labels.into_iter().enumerate().map(require_label).collect()
}
