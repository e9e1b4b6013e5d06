//! The format and reader of packs: memory-mapped files of decoded images.
//!
//! A pack is [`MAGIC`], each image's RGB bytes, a table of [`Entry`], a table of the source files'
//! digests, an [`Index`] as JSON, and a [`Trailer`]. Numbers are little-endian.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use super::crop::RgbView;
use super::error::{DataError, Result, bail};
use super::{ImageDigest, ImageOverrides, scan};
use crate::files::FileError;

pub const MAGIC: &[u8] = b"netc pack 2\n";
const FORMAT_1_MAGIC: &[u8] = b"netc pack 1\n";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: u64,
    pub size: [u32; 2],
    pub label: u32,
    pub checksum: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Trailer {
    pub table_offset: u64,
    pub index_length: u32,
    /// Of the tables and the index.
    pub checksum: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Index {
    pub classes: Vec<String>,
    /// The number of training entries, which come first.
    #[serde(rename = "training")]
    pub training_count: usize,
    #[serde(rename = "whole")]
    pub undivided_fingerprint: Option<u32>,
    /// The background and the bit depth that the images were decoded with.
    #[serde(default)]
    pub decoding: ImageOverrides,
}

pub struct Pack {
    path: PathBuf,
    map: Mmap,
    pub index: Index,
    pub entries: Vec<Entry>,
    /// Empty in format 1, which has no such table. `Images` takes them over.
    pub digests: Vec<ImageDigest>,
}

impl Pack {
    pub fn open_file(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(FileError::wrap_read_error(path))?;
        // SAFETY: netc replaces a pack by renaming, and never changes one in place.
        let map = unsafe { Mmap::map(&file) }.map_err(FileError::wrap_read_error(path))?;
        if !map.starts_with(MAGIC) && !map.starts_with(FORMAT_1_MAGIC) {
            return Err(match scan::describe_container(path) {
                Some(problem) => DataError::from_problem(path, problem),
                None => DataError::NotAPack(path.into()),
            });
        }
        Self::parse_tables(path, map)
            .ok_or_else(|| DataError::from_problem(path, "the pack is corrupt or truncated"))
    }

    fn parse_tables(path: &Path, map: Mmap) -> Option<Self> {
        let (body, trailer) = map.split_last_chunk::<{ size_of::<Trailer>() }>()?;
        let trailer: Trailer = bytemuck::pod_read_unaligned(trailer);
        let tail = body.get(trailer.table_offset as usize..)?;
        (crc32fast::hash(tail) == trailer.checksum).then_some(())?;
        let (tables, index) = tail.split_at(tail.len().checked_sub(trailer.index_length as usize)?);
        let index: Index = serde_json::from_slice(index).ok()?;
        let has_digests = map.starts_with(MAGIC);
        let digest_length = usize::from(has_digests) * size_of::<ImageDigest>();
        let entry_count = tables.len() / (size_of::<Entry>() + digest_length);
        let (entries, digests) = tables.split_at(entry_count * size_of::<Entry>());
        let entries: Vec<Entry> = read_table(entries);
        let is_valid = |entry: &Entry| {
            let range = entry.get_byte_range().unwrap_or_default();
            let has_class = (entry.label as usize) < index.classes.len();
            has_class && !range.is_empty() && range.end <= body.len()
        };
        let has_both_splits = (1..entry_count).contains(&index.training_count);
        (has_both_splits && entries.iter().all(is_valid)).then_some(Self {
            path: path.into(),
            digests: read_table(if has_digests { digests } else { &[] }),
            index,
            entries,
            map,
        })
    }

    pub fn has_digests(&self) -> bool {
        self.map.starts_with(MAGIC)
    }

    /// Returns the pack's background and bit depth, unless `overrides` contradicts them.
    pub fn check_overrides(&self, overrides: ImageOverrides) -> Result<ImageOverrides> {
        let stored = self.index.decoding;
        let requested = overrides.with_fallback(stored);
        if (requested.background, requested.bit_depth) == (stored.background, stored.bit_depth) {
            return Ok(stored);
        }
        Err(DataError::PackOptions(self.path.clone()))
    }

    pub fn read_image<T>(&self, index: usize, consume: impl FnOnce(RgbView) -> T) -> Result<T> {
        let (map, entry) = (&self.map, self.entries[index]);
        let range = entry.get_byte_range().expect("entries were checked");
        let (offset, bytes, size) = (range.start, &map[range], entry.size);
        // The two hints give one disk read per image, and leave no resident pages.
        #[cfg(unix)]
        let _ = map.advise_range(memmap2::Advice::WillNeed, offset, bytes.len());
        if crc32fast::hash(bytes) != entry.checksum {
            let problem = format!("the image at byte {offset} is corrupt");
            bail!(self.path, "{problem}; pack the directory again");
        }
        let result = consume(RgbView { size, bytes });
        // SAFETY: the pages are file-backed and unmodified, so another reader faults them back in.
        #[cfg(unix)]
        let _ = unsafe {
            map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len())
        };
        Ok(result)
    }
}

impl Entry {
    fn get_byte_range(self) -> Option<Range<usize>> {
        let length = (self.size[0] as usize * self.size[1] as usize).checked_mul(3)?;
        Some(self.offset as usize..length.checked_add(self.offset as usize)?)
    }
}

fn read_table<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let items = bytes.chunks_exact(size_of::<T>());
    items.map(bytemuck::pod_read_unaligned).collect()
}
