//! The layout rules and checksum of format 1, whose runs resume only on an identical split.

use std::path::{Path, PathBuf};

use super::directory::{DirectoryLayout, ImageDirectory, SplitFiles};
use super::error::Result;
use super::images::PixelStorage;
use super::{Images, scan};

const TRAINING_NAMES: [&str; 2] = ["train", "training"];
/// In order of preference.
const HELD_OUT_NAMES: [&str; 4] = ["val", "valid", "validation", "test"];

pub fn recognise_layout(root: &Path) -> Result<ImageDirectory> {
    let directories = scan::read_entries(root)?.directories;
    let has_name = |directory: &PathBuf, name: &str| {
        (directory.file_name()).is_some_and(|actual| actual.eq_ignore_ascii_case(name))
    };
    let find_split = |names: &[&str]| {
        let mut matches =
            (names.iter()).flat_map(|name| directories.iter().filter(|path| has_name(path, name)));
        let has_classes = |path: &&PathBuf| {
            !scan::read_entries(path).is_ok_and(|entries| entries.directories.is_empty())
        };
        matches.find(has_classes).cloned()
    };
    let has_only_splits = directories.iter().all(|directory| {
        (TRAINING_NAMES.iter().chain(&HELD_OUT_NAMES)).any(|name| has_name(directory, name))
    });
    let layout = match (find_split(&TRAINING_NAMES), find_split(&HELD_OUT_NAMES)) {
        (training, Some(held_out)) if training.is_some() || has_only_splits => {
            DirectoryLayout::Divided {
                root: root.into(),
                training: training.map(SplitFiles::Children),
                held_out: SplitFiles::Children(held_out),
            }
        }
        (training, _) => DirectoryLayout::Undivided(training.unwrap_or(root.into())),
    };
    Ok(ImageDirectory {
        layout,
        notes: Vec::new(),
        is_format_1: true,
    })
}

impl Images {
    /// A checksum of the classes, the labels, and the pixels or a sample of the files.
    pub(crate) fn compute_format_1_checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.get_classes().join("\0").as_bytes());
        hasher.update(bytemuck::cast_slice(self.get_labels()));
        match &self.pixels {
            PixelStorage::Planes(planes) => {
                hasher.update(&planes.bytes[..self.len() * planes.shape.units()])
            }
            PixelStorage::Files(files) => hasher.update(&files.compute_fingerprint().to_le_bytes()),
            PixelStorage::Pack(pack) => hasher.update(bytemuck::cast_slice(&pack.entries)),
            PixelStorage::Shapes(..) => {}
        }
        hasher.finalize()
    }
}
