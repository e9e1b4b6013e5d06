//! Encoders for NumPy, zip and MATLAB test files.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use npyz::{DType, WriteOptions, WriterBuilder};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

pub fn encode_npy_as<T: npyz::Serialize>(dtype: &str, shape: &[usize], values: &[T]) -> Vec<u8> {
    let (mut bytes, dtype) = (Vec::new(), DType::new_scalar(dtype.parse().unwrap()));
    let shape = Vec::from_iter(shape.iter().map(|&length| length as u64));
    let options = WriteOptions::new().dtype(dtype).shape(&shape);
    let mut writer = options.writer(&mut bytes).begin_nd().unwrap();
    values.iter().for_each(|value| writer.push(value).unwrap());
    writer.finish().unwrap();
    bytes
}

pub fn encode_npy(shape: &[usize], values: &[f32]) -> Vec<u8> {
    encode_npy_as("<f4", shape, values)
}

pub fn encode_npy_strings(shape: &[usize], strings: &[String]) -> Vec<u8> {
    encode_npy_as("<U8", shape, strings)
}

pub fn encode_zip(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        writer
            .start_file(*name, SimpleFileOptions::default())
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn encode_mat_element(data_type: u32, data: &[u8]) -> Vec<u8> {
    let mut bytes = [
        &data_type.to_le_bytes(),
        &(data.len() as u32).to_le_bytes(),
        data,
    ]
    .concat();
    // A compressed element has no padding.
    if data_type != 15 {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    bytes
}

pub fn encode_mat_array(name: &str, class: u32, shape: &[usize], contents: &[u8]) -> Vec<u8> {
    let shape = Vec::from_iter(shape.iter().map(|&length| length as i32));
    let flags = encode_mat_element(6, bytemuck::cast_slice(&[class, 0]));
    let shape = encode_mat_element(5, bytemuck::cast_slice(&shape));
    let name = encode_mat_element(1, name.as_bytes());
    encode_mat_element(14, &[&flags, &shape, &name, contents].concat())
}

pub fn encode_mat_floats(name: &str, shape: &[usize], values: &[f32]) -> Vec<u8> {
    encode_mat_array(
        name,
        7,
        shape,
        &encode_mat_element(7, bytemuck::cast_slice(values)),
    )
}

pub fn encode_mat_string(text: &str) -> Vec<u8> {
    encode_mat_array(
        "",
        4,
        &[1, text.len()],
        &encode_mat_element(16, text.as_bytes()),
    )
}

pub fn encode_mat_file(variables: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = format!("{:124}\0\x01IM", "MATLAB 5.0 MAT-file").into_bytes();
    for variable in variables {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(variable).unwrap();
        bytes.extend(encode_mat_element(15, &encoder.finish().unwrap()));
    }
    bytes
}
