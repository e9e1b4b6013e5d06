//! Little-endian level 5 MAT-files, which MATLAB's `-v6` and `-v7` and SciPy's `savemat` write.
//!
//! Cell arrays, structures and text are read too, because they hold the labels of a matrix.

use flate2::read::ZlibDecoder;

use super::format::decompress_variable;
use super::variables::{Array, Content, Variable};
use crate::analysis::error::ParseResult;

const HEADER_BYTES: usize = 128;
const MAX_NESTING_DEPTH: usize = 32;

const TYPE_MATRIX: u32 = 14;
const TYPE_COMPRESSED: u32 = 15;
const TYPE_UTF8: u32 = 16;

const CLASS_CELL: u8 = 1;
const CLASS_STRUCT: u8 = 2;
const CLASS_CHAR: u8 = 4;
const CLASS_DOUBLE: u8 = 6;
const CLASS_UINT64: u8 = 15;
const CLASS_OPAQUE: u8 = 17;
const FLAG_COMPLEX: u8 = 0x08;

#[derive(Clone, Copy)]
struct Element<'a> {
    data_type: u32,
    data: &'a [u8],
}

pub(super) fn parse_variables(bytes: &[u8]) -> ParseResult<Vec<Variable>> {
    let corrupt = "it is a truncated or corrupt MAT-file";
    let (mut input, mut variables) = (&bytes[HEADER_BYTES..], Vec::new());
    while !input.is_empty() {
        let decompressed;
        let mut element = read_element(&mut input).ok_or(corrupt)?;
        if element.data_type == TYPE_COMPRESSED {
            decompressed = decompress_variable(ZlibDecoder::new(element.data))?;
            element = read_element(&mut &decompressed[..]).ok_or(corrupt)?;
        }
        variables.extend(parse_matrix(element, None, 0).ok_or(corrupt)?);
    }
    // MATLAB stores the data of its objects in a variable with no name.
    variables.retain(|variable| !variable.name.is_empty());
    Ok(variables)
}

fn read_element<'a>(input: &mut &'a [u8]) -> Option<Element<'a>> {
    let (tag, rest) = input.split_first_chunk::<8>()?;
    let [first, second] = bytemuck::cast::<_, [u32; 2]>(*tag).map(u32::from_le);
    // Up to four bytes of data are packed into the tag, with their length.
    if first >> 16 != 0 {
        *input = rest;
        let (data_type, data) = (first & 0xffff, tag.get(4..4 + (first >> 16) as usize)?);
        return Some(Element { data_type, data });
    }
    let alignment = if first == TYPE_COMPRESSED { 1 } else { 8 };
    let padded_length = (second as usize).next_multiple_of(alignment);
    *input = rest.get(padded_length..).unwrap_or_default();
    let (data_type, data) = (first, rest.get(..second as usize)?);
    Some(Element { data_type, data })
}

/// The variables within one array. Those inside a cell array or structure are named by `path`.
fn parse_matrix(element: Element, path: Option<&str>, depth: usize) -> Option<Vec<Variable>> {
    if element.data_type != TYPE_MATRIX || depth > MAX_NESTING_DEPTH {
        return None;
    }
    let input = &mut { element.data };
    if input.is_empty() {
        return Some(Vec::new());
    }
    let &[class, flags] = read_element(input)?.data.first_chunk()?;
    let lengths = match class {
        CLASS_OPAQUE => Vec::new(),
        _ => read_element(input)?.decode_numbers()?,
    };
    let shape = Vec::from_iter(lengths.iter().map(|&length| length as usize));
    let count = (shape.iter()).try_fold(1_usize, |count, &length| count.checked_mul(length))?;
    let own_name = String::from_utf8_lossy(read_element(input)?.data);
    let name = path.unwrap_or(&own_name);
    let content = match class {
        CLASS_CELL => return parse_members(&read_elements(input, count)?, name, "", depth),
        CLASS_STRUCT => return parse_structure(input, count, name, depth),
        CLASS_CHAR => Content::Strings(read_element(input)?.decode_rows(*shape.first()?, count)?),
        CLASS_DOUBLE..=CLASS_UINT64 if flags & FLAG_COMPLEX == 0 => {
            let values = read_element(input)?.decode_numbers()?;
            Content::Numbers(Array {
                shape,
                is_column_major: true,
                values: (values.len() == count).then_some(values)?,
            })
        }
        CLASS_OPAQUE => Content::Opaque(
            "a MATLAB object; save a string array with cellstr, and a table with table2array",
        ),
        _ => Content::Unsupported("it is sparse, complex or not numeric".into()),
    };
    Some(vec![Variable::new(name, content)])
}

fn read_elements<'a>(input: &mut &'a [u8], count: usize) -> Option<Vec<Element<'a>>> {
    (0..count).map(|_| read_element(input)).collect()
}

fn parse_structure(
    input: &mut &[u8],
    count: usize,
    name: &str,
    depth: usize,
) -> Option<Vec<Variable>> {
    let name_length = *read_element(input)?.decode_numbers()?.first()? as usize;
    let field_names = read_element(input)?.data.chunks(name_length.max(1));
    let (field_count, mut variables) = (field_names.len(), Vec::new());
    let elements = read_elements(input, count.checked_mul(field_count)?)?;
    for (index, field_name) in field_names.enumerate() {
        let field_name = String::from_utf8_lossy(field_name);
        let field = format!(".{}", field_name.trim_end_matches('\0'));
        let members = Vec::from_iter(elements.iter().skip(index).step_by(field_count).copied());
        variables.extend(parse_members(&members, name, &field, depth)?);
    }
    Some(variables)
}

/// Parses the cells of an array, or one field of all its structures. Members that are single strings
/// are merged into one list.
fn parse_members(
    members: &[Element],
    name: &str,
    field: &str,
    depth: usize,
) -> Option<Vec<Variable>> {
    let mut variables = Vec::new();
    for (&member, number) in members.iter().zip(1..) {
        let path = match members.len() {
            1 => format!("{name}{field}"),
            _ => format!("{name}({number}){field}"),
        };
        variables.extend(parse_matrix(member, Some(&path), depth + 1)?);
    }
    let mut strings = Vec::new();
    variables.retain(|variable| match &variable.content {
        Content::Strings(rows) if rows.len() <= 1 => {
            strings.push(rows.concat());
            false
        }
        _ => true,
    });
    if !strings.is_empty() {
        let content = Content::Strings(strings);
        variables.push(Variable::new(format!("{name}{field}"), content));
    }
    Some(variables)
}

impl Element<'_> {
    /// MATLAB stores values in the narrowest type that holds them, whatever the array's class.
    fn decode_numbers(self) -> Option<Vec<f64>> {
        fn decode_all<const N: usize>(data: &[u8], convert: fn([u8; N]) -> f64) -> Vec<f64> {
            data.as_chunks().0.iter().copied().map(convert).collect()
        }
        // Types 17 and 18 are UTF-16 and UTF-32 code units.
        Some(match self.data_type {
            1 => decode_all(self.data, |bytes| i8::from_le_bytes(bytes).into()),
            2 => decode_all(self.data, |bytes| u8::from_le_bytes(bytes).into()),
            3 => decode_all(self.data, |bytes| i16::from_le_bytes(bytes).into()),
            4 | 17 => decode_all(self.data, |bytes| u16::from_le_bytes(bytes).into()),
            5 => decode_all(self.data, |bytes| i32::from_le_bytes(bytes).into()),
            6 | 18 => decode_all(self.data, |bytes| u32::from_le_bytes(bytes).into()),
            7 => decode_all(self.data, |bytes| f32::from_le_bytes(bytes).into()),
            9 => decode_all(self.data, f64::from_le_bytes),
            12 => decode_all(self.data, |bytes| i64::from_le_bytes(bytes) as f64),
            13 => decode_all(self.data, |bytes| u64::from_le_bytes(bytes) as f64),
            _ => return None,
        })
    }

    /// The rows of a character matrix, which is column-major and padded.
    fn decode_rows(self, row_count: usize, character_count: usize) -> Option<Vec<String>> {
        let decode_unit = |unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        let mut characters: Vec<_> = match self.data_type {
            TYPE_UTF8 => String::from_utf8_lossy(self.data).chars().collect(),
            _ => Vec::from_iter(self.decode_numbers()?.into_iter().map(decode_unit)),
        };
        characters.truncate(character_count);
        let rows = (0..row_count.min(characters.len())).map(|row| {
            let text = String::from_iter(characters[row..].iter().step_by(row_count));
            text.trim_end_matches([' ', '\0']).into()
        });
        Some(rows.collect())
    }
}
