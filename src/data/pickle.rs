//! CIFAR's Python batches. A pickle is parsed as data: nothing that it names is imported or called.

use std::io::Read;

use serde_pickle::{DeOptions, HashableValue, Value};

/// The labels under `label_key`, and the rows of `data`, each of `row_length` bytes.
pub fn parse_batch(
    reader: impl Read,
    label_key: &str,
    row_length: usize,
) -> Result<(Vec<i64>, Vec<u8>), String> {
    // With these options an object, such as a NumPy array, becomes a tuple of its state.
    let options = DeOptions::new()
        .replace_unresolved_globals()
        .keep_restore_state();
    let value = serde_pickle::value_from_reader(reader, options);
    let Ok(Value::Dict(mut entries)) = value else {
        return Err("it is truncated, or not a pickled dictionary".into());
    };
    // Python 2 wrote the keys as bytes.
    let mut take_entry = |key: &str| {
        (entries.remove(&HashableValue::String(key.into())))
            .or_else(|| entries.remove(&HashableValue::Bytes(key.into())))
    };
    let data = take_entry("data").and_then(ArrayState::parse_state);
    let data = data.unwrap_or_default();
    let (row_count, remainder) = (data.bytes.len() / row_length, data.bytes.len() % row_length);
    if row_count == 0 || remainder > 0 || data.shape != [row_count, row_length] {
        return Err(format!("its `data` is not an N×{row_length} byte array"));
    }
    let labels = take_entry(label_key).and_then(parse_integers);
    let labels = (labels.filter(|labels| labels.len() == row_count))
        .ok_or_else(|| format!("its `{label_key}` is not a list of {row_count} integers"))?;
    if !data.is_column_major {
        return Ok((labels, data.bytes));
    }
    let get_byte = |index| data.bytes[index % row_length * row_count + index / row_length];
    Ok((labels, (0..data.bytes.len()).map(get_byte).collect()))
}

#[derive(Default)]
struct ArrayState {
    shape: Vec<usize>,
    is_column_major: bool,
    bytes: Vec<u8>,
}

impl ArrayState {
    /// The state is `(version, shape, dtype, is_fortran, bytes)`, and from protocol 5 on it is
    /// `(bytes, dtype, shape, order)`.
    fn parse_state(value: Value) -> Option<Self> {
        let Value::Tuple(fields) = value else {
            return None;
        };
        let mut array = Self::default();
        for field in fields {
            match field {
                Value::Bytes(bytes) => array.bytes = bytes,
                Value::Bool(is_fortran) => array.is_column_major = is_fortran,
                Value::String(order) => array.is_column_major = order == "F",
                Value::Tuple(items) if let Some(sizes) = parse_list(&items) => {
                    array.shape = sizes.into_iter().map(|size| size as usize).collect()
                }
                _ => {}
            }
        }
        Some(array)
    }
}

fn parse_list(items: &[Value]) -> Option<Vec<i64>> {
    let get_integer = |item: &Value| match *item {
        Value::I64(integer) => Some(integer),
        _ => None,
    };
    items.iter().map(get_integer).collect()
}

/// A list of integers, or a one-dimensional little-endian array of them.
fn parse_integers(value: Value) -> Option<Vec<i64>> {
    if let Value::List(items) = value {
        return parse_list(&items);
    }
    let ArrayState { shape, bytes, .. } = ArrayState::parse_state(value)?;
    let [count] = shape[..] else { return None };
    let width = (bytes.len().checked_div(count)).filter(|width| (1..=8).contains(width))?;
    let append_byte = |value, &byte: &u8| value << 8 | i64::from(byte);
    let decode_integer = |bytes: &[u8]| bytes.iter().rfold(0, append_byte);
    Some(bytes.chunks_exact(width).map(decode_integer).collect())
}
