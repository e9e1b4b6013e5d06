//! Lists the splits of a data set that is a directory of image files.

use std::path::{Path, PathBuf};

use super::error::{Result, bail};
use super::images::PixelStorage;
use super::listing::select_items;
use super::{Images, Listing, Split, names, scan};
use crate::network::Shape;
use crate::random::Key;

const HELD_OUT_FRACTION: f32 = 0.1;

#[derive(Clone, Debug)]
pub struct ImageDirectory {
    pub layout: DirectoryLayout,
    /// Messages about the paths that the layout ignores.
    pub notes: Vec<String>,
    /// Disables Unicode normalisation of names, and accepts a single class.
    pub is_format_1: bool,
}

#[derive(Clone, Debug)]
pub enum DirectoryLayout {
    Divided {
        root: PathBuf,
        training: Option<SplitFiles>,
        held_out: SplitFiles,
    },
    /// A directory of class directories, of which a fraction is held out.
    Undivided(PathBuf),
}

#[derive(Clone, Debug)]
pub enum SplitFiles {
    /// The subdirectories of this directory, each named after its class.
    Children(PathBuf),
    /// A root, and directories whose parents are named after their classes.
    Grandchildren(PathBuf, Vec<PathBuf>),
    Annotated(Box<LabelledFiles>),
}

/// One split's files, sorted by class.
#[derive(Clone, Debug, Default)]
pub struct LabelledFiles {
    pub classes: Vec<String>,
    pub listing: Listing,
    pub labels: Vec<u32>,
    pub annotation_file: Option<PathBuf>,
    /// The fingerprint of both splits of a [`DirectoryLayout::Undivided`].
    pub undivided_fingerprint: Option<u32>,
    pub notes: Vec<String>,
}

impl ImageDirectory {
    pub fn list_split(&self, split: Split) -> Result<LabelledFiles> {
        let root = match (&self.layout, split) {
            (DirectoryLayout::Undivided(root), _) => root,
            (DirectoryLayout::Divided { held_out, .. }, Split::Test) => {
                return self.list_classes(held_out, split);
            }
            (DirectoryLayout::Divided { root, training, .. }, Split::Train) => {
                let problem = "it has no train directory of class directories";
                let diagnose_root = || scan::diagnose_missing_images(root, problem);
                return self.list_classes(training.as_ref().ok_or_else(diagnose_root)?, split);
            }
        };
        let mut files = self.list_undivided(root, split)?;
        let indices = self.select_split(&files, split);
        if indices.is_empty() {
            bail!(root, "no class has two images, so none can be held out");
        }
        files.listing = files.listing.select_files(&indices);
        files.labels = select_items(&files.labels, &indices);
        Ok(files)
    }

    /// Every image under `root`, checked as `split` requires.
    pub fn list_undivided(&self, root: &Path, split: Split) -> Result<LabelledFiles> {
        let mut files = self.list_classes(&SplitFiles::Children(root.into()), split)?;
        files.undivided_fingerprint = Some(files.listing.compute_fingerprint());
        Ok(files)
    }

    /// An empty class is an error for training, and is otherwise ignored with a note.
    fn list_classes(&self, source: &SplitFiles, split: Split) -> Result<LabelledFiles> {
        let notes = self.notes.clone();
        let (root, directories) = match source {
            SplitFiles::Annotated(files) => {
                let files = (**files).clone();
                return Ok(LabelledFiles { notes, ..files });
            }
            SplitFiles::Children(root) => {
                let entries = scan::read_entries(root)?;
                entries.require_no_image()?;
                (root, entries.directories)
            }
            SplitFiles::Grandchildren(root, directories) => (root, directories.clone()),
        };
        let mut named_directories = Vec::from_iter(directories.iter().map(|directory| {
            let relative_path = directory.strip_prefix(root).unwrap_or(directory);
            let class = relative_path.iter().next().unwrap_or_default();
            (self.normalise_name(class), directory)
        }));
        if !self.is_format_1 {
            named_directories.sort();
        }
        let mut files = LabelledFiles {
            listing: Listing::from_root(root),
            notes,
            ..LabelledFiles::default()
        };
        let mut empty_directories = Vec::new();
        for (class, directory) in named_directories {
            if files.listing.add_directory(directory)? == 0 {
                empty_directories.push(directory);
                continue;
            }
            // The composed and the decomposed form of a name are one class.
            if files.classes.last() != Some(&class) {
                files.classes.push(class);
            }
            let label = files.classes.len() as u32 - 1;
            files.labels.resize(files.listing.len(), label);
        }
        match (split, &files.classes[..], empty_directories.first()) {
            (_, [], _) => {
                let problem = "its class directories hold no images";
                Err(scan::diagnose_missing_images(root, problem))
            }
            (Split::Train, [_], _) if !self.is_format_1 => {
                let class = files.listing.get_name(0).iter().next().unwrap_or_default();
                bail!(
                    root.join(class),
                    "this is the only class in {}, and training needs at least 2. If it holds the \
                     class directories, use it as the data set",
                    root.display()
                )
            }
            (Split::Train, _, Some(directory)) => {
                let problem = "this class directory holds no images";
                Err(scan::diagnose_missing_images(directory, problem))
            }
            _ => {
                (files.notes).extend(scan::describe_ignored(empty_directories, "no images"));
                Ok(files)
            }
        }
    }

    /// An image's split depends on a hash of its name, so all runs hold out the same images, and new
    /// files move none. Only a small class's extreme hashes are reassigned, to fill both splits.
    fn select_split(&self, files: &LabelledFiles, split: Split) -> Vec<usize> {
        let root_key = Key::new(0).fold_name("split");
        let fold_component = |key: Key, name| key.fold_name(&self.normalise_name(name));
        let hash_name = |index: usize| {
            let components = files.listing.get_name(index).iter();
            components.fold(root_key, fold_component).sample_uniform()
        };
        let (mut indices, mut start) = (Vec::new(), 0);
        for class in files.labels.chunk_by(|a, b| a == b) {
            let hashes = Vec::from_iter((start..start + class.len()).map(hash_name));
            let min_hash = hashes.iter().copied().fold(1.0, f32::min);
            let max_hash = hashes.iter().copied().fold(0.0, f32::max);
            for (index, hash) in (start..).zip(hashes) {
                let is_held_out = hash <= min_hash.max(HELD_OUT_FRACTION) && hash < max_hash;
                indices.extend((is_held_out == (split == Split::Test)).then_some(index));
            }
            start += class.len();
        }
        indices
    }

    fn normalise_name(&self, name: &std::ffi::OsStr) -> String {
        match self.is_format_1 || name.is_ascii() {
            true => name.to_string_lossy().into(),
            false => names::compose_name(&name.to_string_lossy()),
        }
    }
}

impl LabelledFiles {
    pub fn into_images(self, shape: Shape) -> Result<Images> {
        let pixels = PixelStorage::Files(self.listing);
        let mut images = Images::new(shape, self.classes, self.labels, pixels)?;
        images.undivided_fingerprint = self.undivided_fingerprint;
        images.notes = self.notes;
        Ok(images)
    }
}
