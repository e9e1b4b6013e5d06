//! NumPy's `.npy` arrays and `.npz` archives.

use std::io::{self, Cursor};

use npyz::{DType, Deserialize, NpyFile, Order, half::f16};
use zip::ZipArchive;

use super::format::{decompress_variable, describe_unsupported_input};
use super::variables::{Array, Content, Variable};
use crate::analysis::error::ParseResult;

/// The entries by which other zip-based formats are recognised.
const ZIP_FORMATS: [(&str, &str); 4] = [
    ("xl/workbook.xml", "an Excel workbook (.xlsx)"),
    ("xl/workbook.bin", "an Excel workbook (.xlsb)"),
    ("content.xml", "an OpenDocument file"),
    ("/data.pkl", "a PyTorch file"),
];

/// Strings are read only if an axis has length `image_count`.
pub(super) fn parse_array(bytes: &[u8], image_count: usize) -> ParseResult<Content> {
    let describe = |error: io::Error| format!("it is truncated or corrupt: {error}");
    let file = NpyFile::new(bytes).map_err(describe)?;
    // npyz does not check the element count for overflow.
    let mut shape = file.shape().iter();
    (shape.try_fold(1_u64, |count, &n| count.checked_mul(n))).ok_or("its shape is corrupt")?;
    let could_be_labels = file.shape().contains(&(image_count as u64));
    if could_be_labels && matches!(file.dtype(), DType::Record(_)) {
        let kind = "a structured array; save each field as its own array";
        return Ok(Content::Opaque(kind));
    }
    if could_be_labels && file.uses_pickled_array() {
        let kind = "an array of pickled objects; save it with dtype=str or dtype=float";
        return Ok(Content::Opaque(kind));
    }
    if could_be_labels && let Some(labels) = read_elements(bytes, |label: String| label) {
        return Ok(Content::Strings(labels.map_err(describe)?));
    }
    let values = read_elements(bytes, |value: f64| value)
        .or_else(|| read_elements(bytes, |value: f32| value.into()))
        .or_else(|| read_elements(bytes, f16::to_f64))
        .or_else(|| read_elements(bytes, |value: i64| value as f64))
        .or_else(|| read_elements(bytes, |value: i32| value.into()))
        .or_else(|| read_elements(bytes, |value: i16| value.into()))
        .or_else(|| read_elements(bytes, |value: i8| value.into()))
        .or_else(|| read_elements(bytes, |value: u64| value as f64))
        .or_else(|| read_elements(bytes, |value: u32| value.into()))
        .or_else(|| read_elements(bytes, |value: u16| value.into()))
        .or_else(|| read_elements(bytes, |value: u8| value.into()))
        .or_else(|| read_elements(bytes, |value: bool| value.into()));
    let Some(values) = values else {
        return Ok(Content::Unsupported(format!(
            "its dtype is {}, and a matrix needs float64, float32, float16, an integer type or bool",
            file.dtype().descr()
        )));
    };
    Ok(Content::Numbers(Array {
        shape: file.shape().iter().map(|&length| length as usize).collect(),
        is_column_major: file.order() == Order::Fortran,
        values: values.map_err(describe)?,
    }))
}

/// Returns `None` if the element type is not `T`.
fn read_elements<T: Deserialize, U>(
    bytes: &[u8],
    convert: fn(T) -> U,
) -> Option<io::Result<Vec<U>>> {
    let elements = NpyFile::new(bytes).ok()?.data().ok()?;
    Some(elements.map(|element| element.map(convert)).collect())
}

pub(super) fn parse_archive(bytes: &[u8], image_count: usize) -> ParseResult<Vec<Variable>> {
    let describe = |error| format!("it is a truncated or corrupt zip archive: {error}");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(describe)?;
    let mut variables = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(describe)?;
        let path = entry.name().map_err(describe)?.to_string();
        if let Some((_, format)) = ZIP_FORMATS.iter().find(|(name, _)| path.ends_with(name)) {
            return Err(describe_unsupported_input(format));
        }
        if let Some(name) = path.strip_suffix(".npy") {
            let content = parse_array(&decompress_variable(entry)?, image_count)
                .map_err(|problem| problem.with_context(format!("variable `{name}`")))?;
            variables.push(Variable::new(name, content));
        }
    }
    match variables.is_empty() {
        true => Err(describe_unsupported_input(
            "a zip archive with no NumPy arrays",
        )),
        false => Ok(variables),
    }
}
