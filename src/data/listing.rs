//! Lists the image files under a directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use image::ImageReader;
use walkdir::WalkDir;

use super::error::{DataError, Result, bail};
use super::names::{compare_natural_order, sort_stimuli};
use super::{ImageDigest, ImageOptions, Picture, decode, picture};
use crate::files::FileError;

/// A file with one of these extensions must be decodable. The last five never are, so they cause an
/// error instead of being ignored.
const IMAGE_EXTENSIONS: &str =
    "jpg jpeg jpe jfif png bmp tif tiff webp gif pbm pgm ppm pnm avif heic heif jp2 jxl";
/// Metadata that file managers and archivers create, besides hidden files.
const IGNORED_NAMES: [&str; 4] = ["Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"];
/// The number of files whose contents are part of a fingerprint.
const FINGERPRINT_SAMPLE_COUNT: usize = 8;
/// The maximum number of files that are searched for one that uses its high bits.
const MAX_DEPTH_SAMPLE_COUNT: usize = 256;

/// Image files in natural order, in which `2.png` comes before `10.png`.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    root: PathBuf,
    names: Vec<Box<Path>>,
    /// The number of files that are not images, and the first of them.
    ignored_count: usize,
    first_ignored: Option<PathBuf>,
    /// Evenly spaced files of the listing that this one was selected from, if any.
    parent_samples: Option<Vec<PathBuf>>,
    /// Whether any sampled file uses its high bits. It is computed at the first dark image.
    is_full_range: OnceLock<bool>,
}

impl Listing {
    /// Lists the files in `paths`, and recursively the images in its directories. Fails if none.
    pub fn find_images(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut listing = match paths {
            [directory] if directory.as_ref().is_dir() => Self::from_root(directory.as_ref()),
            _ => Self::default(),
        };
        for path in paths.iter().map(AsRef::as_ref) {
            let metadata = path.metadata().map_err(FileError::wrap_read_error(path))?;
            if !metadata.is_dir() {
                listing.names.push(path.into());
            } else if listing.add_directory(path)? == 0 {
                bail!(path, "it holds no images");
            }
        }
        if listing.is_empty() {
            return Err(DataError::NoImages);
        }
        sort_stimuli(&mut listing.names);
        Ok(listing)
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The file's path, relative to the directory if `paths` was a single directory.
    pub fn get_name(&self, index: usize) -> &Path {
        &self.names[index]
    }

    pub fn get_path(&self, index: usize) -> PathBuf {
        self.root.join(self.get_name(index))
    }

    /// The files at `indices`, in that order.
    pub fn select_files(&self, indices: &[usize]) -> Self {
        Self {
            names: select_items(&self.names, indices),
            ignored_count: self.ignored_count,
            first_ignored: self.first_ignored.clone(),
            parent_samples: Some(self.sample_paths()),
            ..Self::from_root(&self.root)
        }
    }

    /// Decodes one file. Other files of the listing distinguish a dark image from a low bit depth.
    pub fn open_picture(&self, index: usize, options: ImageOptions) -> Result<Picture> {
        Ok(self.open_with_digest(index, options)?.0)
    }

    pub(super) fn open_with_digest(
        &self,
        index: usize,
        options: ImageOptions,
    ) -> Result<(Picture, ImageDigest)> {
        let path = self.get_path(index);
        let (raw, digest) = decode::decode_file(&path)?;
        let search_samples =
            || (self.sample_paths().iter()).any(|path| picture::uses_high_bits(path));
        let is_full_range = || *self.is_full_range.get_or_init(search_samples);
        let picture = Picture::from_raw_image(&path, raw, options, is_full_range)?;
        Ok((picture, digest))
    }

    fn sample_paths(&self) -> Vec<PathBuf> {
        self.parent_samples.clone().unwrap_or_else(|| {
            let indices = (0..self.len()).step_by(self.len() / MAX_DEPTH_SAMPLE_COUNT + 1);
            indices.map(|index| self.get_path(index)).collect()
        })
    }

    /// A message about the files that are not images, if there are any.
    pub fn describe_ignored_files(&self) -> Option<String> {
        let example = self.first_ignored.as_ref()?.display();
        Some(match self.ignored_count {
            1 => format!("Ignored {example}, which is not an image."),
            count => format!("Ignored {count} files that are not images, such as {example}."),
        })
    }

    pub(super) fn from_root(root: &Path) -> Self {
        Self {
            root: root.into(),
            ..Self::default()
        }
    }

    /// Adds the images in `directory`, which is under the root, and returns their count.
    pub(super) fn add_directory(&mut self, directory: &Path) -> Result<usize> {
        let previous_count = self.len();
        let walk = WalkDir::new(directory).min_depth(1).follow_links(true);
        let walk = walk.sort_by(|a, b| compare_natural_order(a.path().as_ref(), b.path().as_ref()));
        let entries = walk.into_iter();
        for entry in entries.filter_entry(|entry| !is_ignored_file(entry.path())) {
            match entry {
                Ok(entry) if !entry.file_type().is_file() => {}
                Ok(entry) if is_image(entry.path()) => {
                    let name = entry.path().strip_prefix(&self.root);
                    self.names.push(name.unwrap_or(entry.path()).into());
                }
                Ok(entry) => {
                    self.ignored_count += 1;
                    self.first_ignored.get_or_insert(entry.into_path());
                }
                // A broken link fails before the filter sees it.
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_ignored_file) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(directory);
                    match error.io_error() {
                        Some(cause) => bail!(path, "{cause}"),
                        None => bail!(path, "the symbolic link points to one of its ancestors"),
                    }
                }
            }
        }
        Ok(self.len() - previous_count)
    }

    /// A checksum of the names and a sample of the contents, independent of the root's path.
    pub(super) fn compute_fingerprint(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for part in self.names.iter().flat_map(|name| name.iter()) {
            hasher.update(part.as_encoded_bytes());
        }
        for index in (0..self.len()).step_by(self.len() / FINGERPRINT_SAMPLE_COUNT + 1) {
            // An unreadable file is reported when it is decoded.
            hasher.update(&fs::read(self.get_path(index)).unwrap_or_default());
        }
        hasher.finalize()
    }
}

pub fn select_items<T: Clone>(items: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|&index| items[index].clone()).collect()
}

pub fn is_ignored_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
        || (IGNORED_NAMES.iter()).any(|ignored| name.eq_ignore_ascii_case(ignored))
}

pub fn has_image_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    (IMAGE_EXTENSIONS.split(' ')).any(|known| extension.eq_ignore_ascii_case(known))
}

pub fn is_image(path: &Path) -> bool {
    let open_file = || ImageReader::open(path)?.with_guessed_format();
    has_image_extension(path) || open_file().is_ok_and(|reader| reader.into_dimensions().is_ok())
}
