//! The IDX files of MNIST, EMNIST and their relatives, plain or gzipped.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::error::{DataError, Result, bail};
use super::images::PixelStorage;
use super::{Images, Split, listing};
use crate::files::FileError;
use crate::network::Shape;

/// Far above the 550 MB of EMNIST, the largest set in this format.
const MAX_BYTE_COUNT: u128 = 1 << 32;
const TRAINING_NAMES: &[&str] = &["train"];
const TEST_NAMES: &[&str] = &["t10k", "test"];
/// A file's content, and its rank.
const IMAGES: (&str, u8) = ("images", 3);
const LABELS: (&str, u8) = ("labels", 1);

/// The four files whose names start with `prefix`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdxDataset {
    directory: PathBuf,
    prefix: String,
}

impl IdxDataset {
    /// The set that the file at `path` belongs to, by its name.
    pub fn from_file(path: &Path) -> Option<Self> {
        let name = (path.file_name()?.to_str()).filter(|name| name.contains("-ubyte"))?;
        let split_names = [TRAINING_NAMES, TEST_NAMES].concat();
        let suffixes = [IMAGES, LABELS].map(|kind| list_suffixes(&split_names, kind));
        let strip_suffix = |suffix: &String| name.strip_suffix(suffix);
        Some(Self {
            prefix: suffixes.iter().flatten().find_map(strip_suffix)?.into(),
            directory: path.parent()?.into(),
        })
    }

    /// The sets of which `directory` holds any file.
    pub fn find_datasets(directory: &Path) -> BTreeSet<Self> {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        let paths = paths.filter(|path| !listing::is_ignored_file(path));
        paths.filter_map(|path| Self::from_file(&path)).collect()
    }

    pub fn is_complete(&self) -> bool {
        let has_split =
            |split| [IMAGES, LABELS].map(|kind| self.locate_file(split, kind).is_file());
        [Split::Train, Split::Test].map(has_split) == [[true; 2]; 2]
    }

    pub fn get_training_images_path(&self) -> PathBuf {
        self.locate_file(Split::Train, IMAGES)
    }

    /// The classes are the labels in use. With `is_format_1`, they are all from 0 to the largest.
    pub fn open_split(&self, split: Split, shape: Shape, is_format_1: bool) -> Result<Images> {
        let [images_path, path] = [IMAGES, LABELS].map(|kind| self.locate_file(split, kind));
        let ([image_count, mut height, mut width], mut bytes) = read_array(&images_path)?;
        let ([label_count], labels) = read_array(&path)?;
        if label_count != image_count {
            bail!(path, "it has {label_count} labels for {image_count} images");
        }
        let mut values = BTreeSet::from_iter(labels.iter().copied());
        let training_labels_path = self.locate_file(Split::Train, LABELS);
        if is_format_1 {
            values = (0..=values.last().copied().unwrap_or(0)).collect();
        } else if split == Split::Train && values.len() < 2 {
            bail!(path, "it has only 1 class, and training needs at least 2");
        } else if split == Split::Test && training_labels_path.is_file() {
            // A class that the test split lacks must not shift the other labels.
            values.extend(read_array::<1>(&training_labels_path)?.1);
        }
        // EMNIST stores each image column by column.
        if self.prefix.to_lowercase().starts_with("emnist") {
            for image in bytes.chunks_exact_mut(height * width) {
                let stored = image.to_vec();
                for (index, pixel) in image.iter_mut().enumerate() {
                    *pixel = stored[index % height * width + index / height];
                }
            }
            (height, width) = (width, height);
        }
        let pixels = PixelStorage::from_planes(Shape::new(1, height, width), bytes);
        let values = Vec::from_iter(values);
        let find_index = |label| values.partition_point(|&value| value < label) as u32;
        let classes = values.iter().map(u8::to_string).collect();
        let labels = labels.into_iter().map(find_index).collect();
        Images::new(shape, classes, labels, pixels)
    }

    /// The existing file, or else its usual name.
    fn locate_file(&self, split: Split, kind: (&str, u8)) -> PathBuf {
        let split_names = match split {
            Split::Train => TRAINING_NAMES,
            Split::Test => TEST_NAMES,
        };
        let suffixes = list_suffixes(split_names, kind);
        let get_path = |suffix: &String| self.directory.join(self.prefix.clone() + suffix);
        let existing = suffixes.iter().map(get_path).find(|path| path.is_file());
        existing.unwrap_or_else(|| get_path(&suffixes[0]))
    }
}

/// Some unpackers restore the name inside the gzip header, which has a dot before `idx`.
fn list_suffixes(split_names: &[&str], (content, rank): (&str, u8)) -> Vec<String> {
    let list_forms = |split_name| {
        [("-", ""), ("-", ".gz"), (".", "")].map(|(separator, extension)| {
            format!("{split_name}-{content}{separator}idx{rank}-ubyte{extension}")
        })
    };
    split_names.iter().flat_map(list_forms).collect()
}

fn read_array<const RANK: usize>(path: &Path) -> Result<([usize; RANK], Vec<u8>)> {
    let map_error = FileError::wrap_read_error(path);
    let mut file = BufReader::new(File::open(path).map_err(map_error)?);
    // Detected by content, since browsers decompress a download and keep its name.
    let array = match file.fill_buf().map_err(map_error)? {
        [0x1f, 0x8b, ..] => parse_array(MultiGzDecoder::new(file)),
        _ => parse_array(file),
    };
    array.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => DataError::from_problem(path, "it is truncated"),
        _ => DataError::from_problem(path, error),
    })
}

fn parse_array<const RANK: usize>(mut file: impl Read) -> io::Result<([usize; RANK], Vec<u8>)> {
    let mut word = [0; 4];
    file.read_exact(&mut word)?;
    if word != [0, 0, 8, RANK as u8] {
        let problem = format!("it is not a {RANK}-dimensional IDX array of bytes");
        return Err(io::Error::other(problem));
    }
    let mut sizes = [0; RANK];
    for size in &mut sizes {
        file.read_exact(&mut word)?;
        *size = u32::from_be_bytes(word) as usize;
    }
    let length: u128 = sizes.iter().map(|&size| size as u128).product();
    if !(1..=MAX_BYTE_COUNT).contains(&length) {
        let problem = format!("its header gives {length} bytes, not 1 to {MAX_BYTE_COUNT}");
        return Err(io::Error::other(problem));
    }
    // Reading past the end makes gzip verify its checksum.
    let mut bytes = Vec::new();
    file.take(length as u64 + 1).read_to_end(&mut bytes)?;
    match (bytes.len() as u128).cmp(&length) {
        std::cmp::Ordering::Less => Err(io::ErrorKind::UnexpectedEof.into()),
        std::cmp::Ordering::Equal => Ok((sizes, bytes)),
        std::cmp::Ordering::Greater => Err(io::Error::other("it is longer than its header says")),
    }
}
