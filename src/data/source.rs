//! Resolves a name or a path to a data set.

use std::path::{Path, PathBuf};

use super::catalog::{self, PublishedDataset};
use super::cifar::{self, Cifar};
use super::directory::{DirectoryLayout, ImageDirectory};
use super::download::{self, ProgressCallback};
use super::error::{DataError, Result, bail};
use super::idx::IdxDataset;
use super::images::PixelStorage;
use super::pack::Pack;
use super::{ImageOptions, ImageOverrides, Images, Split, format_1, layout, scan, shapes};
use crate::network::{Augmentation, Recipe, Shape};

/// Where torchvision and EMNIST's archive put IDX files.
const IDX_DIRECTORIES: [&str; 6] = [
    "raw",
    "gzip",
    "MNIST/raw",
    "FashionMNIST/raw",
    "KMNIST/raw",
    "EMNIST/raw",
];

/// A located data set. [`Source::open`] reads one of its splits.
#[derive(Clone, Debug)]
pub struct Source {
    format: Format,
    /// A message about the directories beside a CIFAR or IDX data set.
    note: Option<String>,
    is_format_1: bool,
}

#[derive(Clone, Debug)]
enum Format {
    Shapes,
    Cifar(Cifar),
    Idx(IdxDataset),
    Directory(Box<ImageDirectory>),
    Pack(PathBuf),
}

impl From<Format> for Source {
    fn from(format: Format) -> Self {
        Self {
            format,
            note: None,
            is_format_1: false,
        }
    }
}

impl Source {
    /// The name of the generated data set.
    pub(crate) const GENERATED_NAME: &str = "shapes";

    /// Whether `data` names a known data set. Anything else is a path.
    pub(crate) fn is_dataset_name(data: &str) -> bool {
        data == Self::GENERATED_NAME || catalog::find_dataset(data).is_some()
    }

    /// Finds a data set by name or path. A named one that is not in the cache is downloaded.
    pub fn find(data: &str, report_progress: &mut ProgressCallback) -> Result<Self> {
        if data == Self::GENERATED_NAME {
            return Ok(Format::Shapes.into());
        }
        match catalog::find_dataset(data) {
            Some(dataset) => {
                let directory = get_cache_directory()?.join(dataset.name);
                Self::open_cached_dataset(dataset, &directory, report_progress)
            }
            None if Path::new(data).exists() => Self::recognise_format(Path::new(data)),
            None => Err(DataError::UnknownDataset(data.into())),
        }
    }

    /// Finds a data set with the splits, classes and default augmentation of a run of format 1.
    pub fn find_format_1(data: &str, report_progress: &mut ProgressCallback) -> Result<Self> {
        let path = Path::new(data);
        let format = match Self::is_dataset_name(data) || !path.is_dir() {
            true => Self::find(data, report_progress)?.format,
            false => match list_published_formats(path).into_iter().next() {
                Some(format) => format,
                None => Format::Directory(format_1::recognise_layout(path)?.into()),
            },
        };
        Ok(Self {
            is_format_1: true,
            ..format.into()
        })
    }

    /// Reads one split for a network's input shape, keeping at most `limit` images.
    pub fn open(&self, split: Split, shape: Shape, limit: Option<usize>) -> Result<Images> {
        let mut images = match &self.format {
            Format::Shapes => {
                let (key, labels) = shapes::generate_labels(split);
                let pixels = PixelStorage::Shapes(key, (0..labels.len()).collect());
                Images::new(shape, shapes::list_classes(), labels, pixels)?
            }
            Format::Cifar(cifar) => cifar.open_split(split, shape)?,
            Format::Idx(dataset) => dataset.open_split(split, shape, self.is_format_1)?,
            Format::Directory(directory) => directory.list_split(split)?.into_images(shape)?,
            Format::Pack(path) => open_pack(path, Some(split), shape)?,
        };
        images.notes.extend(self.note.clone());
        Ok(images.with_limit(limit))
    }

    /// Both splits together, if this is a directory with no held-out split of its own, or a pack of
    /// one that stores its files' digests.
    pub(crate) fn open_undivided(&self, shape: Shape) -> Result<Option<Images>> {
        match &self.format {
            Format::Directory(directory)
                if let DirectoryLayout::Undivided(root) = &directory.layout =>
            {
                let files = directory.list_undivided(root, Split::Test)?;
                files.into_images(shape).map(Some)
            }
            Format::Pack(path) => {
                let images = open_pack(path, None, shape)?;
                let is_undivided = images.undivided_fingerprint.is_some();
                Ok((is_undivided && images.has_source_digests()).then_some(images))
            }
            _ => Ok(None),
        }
    }

    /// Whether this is a directory of image files, or a pack of one.
    pub(crate) fn is_from_image_files(&self) -> bool {
        matches!(self.format, Format::Directory(_) | Format::Pack(_))
    }

    /// The augmentation for a recipe that names none: only what is known to preserve the classes.
    pub fn get_default_augmentation(&self) -> Vec<Augmentation> {
        use Augmentation::{Crop, Flip};
        match (&self.format, self.is_format_1) {
            (_, false) if self.is_from_image_files() => Vec::new(),
            (_, true) if self.is_from_image_files() => vec![Augmentation::RESIZED_CROP, Flip],
            (Format::Idx(_), false) => vec![Crop(4)],
            _ => vec![Crop(4), Flip],
        }
    }

    /// The options for training with `recipe`, whose `augment` is resolved.
    pub(crate) fn resolve_image_options(
        &self,
        recipe: &Recipe,
        overrides: ImageOverrides,
    ) -> Result<ImageOptions> {
        let options = match self.is_format_1 {
            true => ImageOptions::from_format_1(recipe.get_center_fraction()),
            false => ImageOptions::from_recipe(recipe),
        };
        let options = options.with_overrides(overrides);
        match &self.format {
            Format::Pack(path) => {
                Ok(options.with_overrides(Pack::open_file(path)?.check_overrides(overrides)?))
            }
            _ => Ok(options),
        }
    }

    pub(super) fn open_image_directory(path: &Path) -> Result<Box<ImageDirectory>> {
        match Self::recognise_format(path)?.format {
            Format::Directory(directory) => Ok(directory),
            _ if let Some(problem) = scan::describe_container(path) => bail!(path, "{problem}"),
            _ => bail!(path, "only a directory of image files can be packed"),
        }
    }

    fn recognise_format(path: &Path) -> Result<Self> {
        let mut formats = list_published_formats(path);
        formats.extend(Cifar::find_archives(path).map(Format::Cifar));
        if path.is_file() {
            let idx = IdxDataset::from_file(path).map(Format::Idx);
            let format = formats.pop().or(idx).unwrap_or(Format::Pack(path.into()));
            return Ok(format.into());
        }
        let Some(format) = formats.first().cloned() else {
            return Ok(Format::Directory(layout::recognise_layout(path)?.into()).into());
        };
        let get_location = |format: &Format| match format {
            Format::Cifar(cifar) => cifar.path.clone(),
            Format::Idx(dataset) => dataset.get_training_images_path(),
            _ => path.into(),
        };
        // CIFAR's archive, binary files and pickles all hold the same images.
        let is_other_set = |other: &&Format| match (&format, other) {
            (Format::Cifar(first), Format::Cifar(second)) => first.variant != second.variant,
            _ => true,
        };
        if let Some(other) = formats[1..].iter().find(is_other_set) {
            let [first, second] = [&format, other].map(get_location);
            let [first, second] = [first.display(), second.display()];
            let remedy = format!("Use the path of one, such as {first} or {second}");
            bail!(path, "it holds several data sets. {remedy}");
        }
        let location = get_location(&format);
        let mut ignored = scan::read_entries(path)?.directories;
        ignored.retain(|other| !location.starts_with(other));
        Ok(Self {
            note: scan::describe_ignored(&ignored, &format!("not part of {}", location.display())),
            ..format.into()
        })
    }

    pub(super) fn open_cached_dataset(
        dataset: &PublishedDataset,
        directory: &Path,
        report_progress: &mut ProgressCallback,
    ) -> Result<Self> {
        match list_published_formats(directory).into_iter().next() {
            // IDX files arrive one by one, so an interrupted download leaves some of them.
            Some(Format::Idx(found)) if !found.is_complete() => {}
            Some(format) => return Ok(format.into()),
            None => {}
        }
        download::download_dataset(dataset, directory, report_progress)?;
        Self::recognise_format(directory)
    }
}

/// The images of `split`, or else of both splits.
fn open_pack(path: &Path, split: Option<Split>, shape: Shape) -> Result<Images> {
    let pack = Pack::open_file(path)?;
    let index = pack.index.clone();
    let labels = pack.entries.iter().map(|entry| entry.label).collect();
    let mut images = Images::new(shape, index.classes, labels, PixelStorage::Pack(pack))?;
    images.undivided_fingerprint = index.undivided_fingerprint;
    let images = images.filter_indices(|image_index| {
        split.is_none_or(|split| (image_index < index.training_count) == (split == Split::Train))
    });
    Ok(images.expect("a valid pack has both splits"))
}

/// The CIFAR and IDX files in `root`, or in the subdirectories that archives and torchvision use.
fn list_published_formats(root: &Path) -> Vec<Format> {
    let cifar_names = [0, 1].into_iter().flat_map(|form| {
        (cifar::VARIANTS.iter()).map(move |variant| variant.directory_names[form])
    });
    let names = cifar_names.chain(IDX_DIRECTORIES);
    let mut formats = Vec::new();
    for directory in std::iter::once(root.into()).chain(names.map(|name| root.join(name))) {
        formats.extend(Cifar::find_extracted(&directory).map(Format::Cifar));
        let idx_datasets = IdxDataset::find_datasets(&directory);
        formats.extend(idx_datasets.into_iter().map(Format::Idx));
    }
    formats
}

fn get_cache_directory() -> Result<PathBuf> {
    let configured = std::env::var_os("NETC_DATA").filter(|path| !path.is_empty());
    let get_default = || Some(dirs::cache_dir()?.join("netc"));
    let directory = configured.map(PathBuf::from).or_else(get_default);
    directory.ok_or(DataError::NoCacheDirectory)
}
