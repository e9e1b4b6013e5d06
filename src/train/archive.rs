//! netc's safetensors files: 32-bit tensors, and one metadata entry that holds the format
//! version, a checksum of everything, and a JSON header.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, cast_slice};
use memmap2::Mmap;
use rayon::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{Result, TrainError, check_format};
use super::format::FORMAT_VERSION;
use crate::files::{self, FileError};

/// The order of several metadata keys would vary, and equal runs must give equal bytes.
const METADATA_KEY: &str = "netc";

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    #[serde(default)]
    checksum: u32,
    #[serde(default)]
    header: Value,
}

/// Collects borrowed tensors, and writes them without copying.
#[derive(Default)]
pub struct Writer<'a>(BTreeMap<String, (Dtype, Vec<usize>, &'a [u8])>);

impl<'a> Writer<'a> {
    pub fn add_floats(&mut self, name: String, shape: Vec<usize>, values: &'a [f32]) {
        self.0.insert(name, (Dtype::F32, shape, cast_slice(values)));
    }

    /// Indices are under 2³¹, and more programs read signed integers than unsigned.
    pub fn add_indices(&mut self, name: String, values: &'a [u32]) {
        let tensor = (Dtype::I32, vec![values.len()], cast_slice(values));
        self.0.insert(name, tensor);
    }

    /// Stores `digests` as pairs of 32-bit integers, since tensors are aligned to only 4 bytes.
    pub fn add_digests(&mut self, name: &str, digests: &'a [u64]) {
        self.add_indices(name.into(), cast_slice(digests));
    }

    pub fn write_file(&self, path: &Path, header: &impl Serialize) -> Result<(), FileError> {
        let header = serde_json::to_value(header).expect("headers are plain data");
        let contents = self.0.iter().map(|(name, tensor)| (name, tensor.2));
        let envelope = Envelope {
            format: FORMAT_VERSION,
            checksum: compute_checksum(&header, contents),
            header,
        };
        let mut end = 0;
        let tensors = self.0.iter().map(|(name, (dtype, shape, bytes))| {
            end += bytes.len();
            let info = TensorInfo {
                dtype: *dtype,
                shape: shape.clone(),
                data_offsets: (end - bytes.len(), end),
            };
            (name.clone(), info)
        });
        let entries = Some([(METADATA_KEY.into(), to_json(&envelope))].into());
        let metadata = Metadata::new(entries, tensors.collect());
        let mut index = to_json(&metadata.expect("each tensor fills its shape")).into_bytes();
        index.resize(index.len().next_multiple_of(8), b' ');
        let length = (index.len() as u64).to_le_bytes();
        let contents = self.0.values().map(|tensor| tensor.2);
        let mut parts = [&length[..], &index].into_iter().chain(contents);
        files::write_atomically(path, |file| {
            let result = parts.try_for_each(|part| file.write_all(part));
            result.map_err(FileError::wrap_write_error(path))
        })
    }
}

/// A memory-mapped file with a valid checksum.
pub struct Archive {
    path: PathBuf,
    bytes: Mmap,
    data_offset: usize,
    metadata: Metadata,
    header: Value,
}

impl Archive {
    pub fn open_file(path: &Path) -> Result<Self> {
        // SAFETY: netc replaces these files by renaming, and never changes one in place.
        let bytes = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let bytes = bytes.map_err(FileError::wrap_read_error(path))?;
        let (data_offset, metadata, envelope) =
            parse_header(&bytes).map_err(|error| TrainError::from_corrupt_file(path, error))?;
        check_format(path, envelope.format)?;
        let archive = Self {
            path: path.into(),
            bytes,
            data_offset,
            metadata,
            header: envelope.header,
        };
        let tensors: BTreeMap<_, _> = archive.metadata.tensors().into_iter().collect();
        let contents = tensors
            .iter()
            .map(|(name, info)| (name, archive.get_bytes(info)));
        if compute_checksum(&archive.header, contents) != envelope.checksum {
            return Err(archive.describe_corruption("its checksum is wrong"));
        }
        Ok(archive)
    }

    pub fn parse_user_header<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.header).map_err(|error| self.describe_corruption(error))
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.metadata.info(name).is_some()
    }

    pub fn read_floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let info = self.get_tensor_info(name, Dtype::F32)?;
        if info.shape != shape {
            let problem = format!("`{name}` has shape {:?}, not {shape:?}", info.shape);
            return Err(self.describe_corruption(problem));
        }
        Ok(self.decode_values(info))
    }

    pub fn read_indices(&self, name: &str) -> Result<Vec<u32>> {
        Ok(self.decode_values(self.get_tensor_info(name, Dtype::I32)?))
    }

    /// Returns no digests for a file of version 0.1.
    pub fn read_digests(&self, name: &str) -> Vec<u64> {
        (self.metadata.info(name)).map_or_default(|info| self.decode_values(info))
    }

    pub fn describe_corruption(&self, problem: impl ToString) -> TrainError {
        TrainError::from_corrupt_file(&self.path, problem)
    }

    fn get_tensor_info(&self, name: &str, dtype: Dtype) -> Result<&TensorInfo> {
        let info = self.metadata.info(name).filter(|info| info.dtype == dtype);
        info.ok_or_else(|| self.describe_corruption(format!("it has no {dtype} tensor `{name}`")))
    }

    fn get_bytes(&self, info: &TensorInfo) -> &[u8] {
        &self.bytes[self.data_offset..][info.data_offsets.0..info.data_offsets.1]
    }

    fn decode_values<T: Pod + Send>(&self, info: &TensorInfo) -> Vec<T> {
        self.get_bytes(info)
            .par_chunks_exact(size_of::<T>())
            .with_min_len(1 << 16)
            .map(bytemuck::pod_read_unaligned)
            .collect()
    }
}

/// Returns the offset of the tensor data, and the headers. The safetensors crate rejects a header
/// over 100 MB, which a valid network can exceed.
fn parse_header(bytes: &[u8]) -> Result<(usize, Metadata, Envelope), Box<dyn Error>> {
    let (header, data) = (bytes.split_first_chunk())
        .and_then(|(length, rest)| rest.split_at_checked(u64::from_le_bytes(*length) as usize))
        .ok_or("its header is truncated")?;
    let metadata: Metadata = serde_json::from_slice(header)?;
    (metadata.data_len() == data.len()).ok_or("its length does not match its header")?;
    let entries = metadata.metadata().as_ref();
    let entry = entries.and_then(|entries| entries.get(METADATA_KEY));
    let envelope = serde_json::from_str(entry.ok_or("it has no netc metadata")?)?;
    Ok((bytes.len() - data.len(), metadata, envelope))
}

fn compute_checksum<'a>(
    header: &Value,
    tensors: impl Iterator<Item = (&'a String, &'a [u8])>,
) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(to_json(header).as_bytes());
    for (name, bytes) in tensors {
        hasher.update(name.as_bytes());
        hasher.update(bytes);
    }
    hasher.finalize()
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data has a JSON form")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_header_over_100_megabytes() {
        let directory = tempfile::tempdir().unwrap();
        let (path, name) = (directory.path().join("large"), "n".repeat(100_000_001));
        let mut writer = Writer::default();
        writer.add_floats(name.clone(), vec![1], &[2.5]);
        writer.write_file(&path, &()).unwrap();
        let archive = Archive::open_file(&path).unwrap();
        assert_eq!(archive.read_floats(&name, &[1]).unwrap(), [2.5]);
    }
}
