//! CIFAR-10 and CIFAR-100: binary records or Python pickles, extracted or in their archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use itertools::iproduct;

use super::error::{DataError, Result, bail};
use super::images::PixelStorage;
use super::raw_image::DecodeResult;
use super::{Images, Split, pickle, scan};
use crate::files::FileError;
use crate::network::Shape;

const SHAPE: Shape = Shape::new(3, 32, 32);
/// Twenty times the largest official file.
const MAX_RECORD_COUNT: u64 = 1_000_000;

#[derive(Debug, PartialEq)]
pub struct CifarVariant {
    /// The directories that the official archives unpack to, binary and Python.
    pub directory_names: [&'static str; 2],
    /// The prefix of the official archives' file names.
    archive_prefix: &'static str,
    training_stems: &'static [&'static str],
    test_stems: &'static [&'static str],
    /// The last label byte is the class. CIFAR-100's first is a superclass.
    label_byte_count: usize,
    pickle_label_key: &'static str,
    classes: &'static str,
}

pub static VARIANTS: [CifarVariant; 2] = [
    CifarVariant {
        directory_names: ["cifar-10-batches-bin", "cifar-10-batches-py"],
        archive_prefix: "cifar-10",
        training_stems: &[
            "data_batch_1",
            "data_batch_2",
            "data_batch_3",
            "data_batch_4",
            "data_batch_5",
        ],
        test_stems: &["test_batch"],
        label_byte_count: 1,
        pickle_label_key: "labels",
        classes: "airplane automobile bird cat deer dog frog horse ship truck",
    },
    CifarVariant {
        directory_names: ["cifar-100-binary", "cifar-100-python"],
        archive_prefix: "cifar-100",
        training_stems: &["train"],
        test_stems: &["test"],
        label_byte_count: 2,
        pickle_label_key: "fine_labels",
        classes: "apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge \
            bus butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach \
            couch crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house \
            kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle \
            mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck \
            pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal \
            shark shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper \
            table tank telephone television tiger tractor train trout tulip turtle wardrobe whale \
            willow_tree wolf woman worm",
    },
];

#[derive(Clone, Debug)]
pub struct Cifar {
    pub variant: &'static CifarVariant,
    /// The directory of the batch files, or the archive.
    pub path: PathBuf,
    is_archive: bool,
    is_pickled: bool,
}

/// One file's labels and planes.
type BatchFile = (Vec<u32>, Vec<u8>);

impl Cifar {
    /// Each variant and encoding of which `directory` holds a batch file, binary first.
    pub fn find_extracted(directory: &Path) -> impl Iterator<Item = Self> {
        Self::list_encodings(directory, false).filter(|cifar| {
            let variant = cifar.variant;
            // A file named `test` is no evidence of a pickle.
            let test_stems = variant.test_stems.iter().filter(|_| !cifar.is_pickled);
            let mut stems = variant.training_stems.iter().chain(test_stems);
            stems.any(|stem| cifar.get_batch_path(stem).is_file())
        })
    }

    /// Each official archive that `path` is, or holds.
    pub fn find_archives(path: &Path) -> impl Iterator<Item = Self> {
        Self::list_encodings(path, true).filter_map(move |mut cifar| {
            let encoding = if cifar.is_pickled { "python" } else { "binary" };
            let name = format!("{}-{encoding}.tar.gz", cifar.variant.archive_prefix);
            if scan::get_file_name(path) != name {
                cifar.path.push(name);
            }
            cifar.path.is_file().then_some(cifar)
        })
    }

    fn list_encodings(path: &Path, is_archive: bool) -> impl Iterator<Item = Self> {
        iproduct!([false, true], &VARIANTS).map(move |(is_pickled, variant)| Self {
            variant,
            path: path.into(),
            is_archive,
            is_pickled,
        })
    }

    fn get_batch_path(&self, stem: &str) -> PathBuf {
        let extension = if self.is_pickled { "" } else { "bin" };
        self.path.join(stem).with_extension(extension)
    }

    pub fn open_split(&self, split: Split, shape: Shape) -> Result<Images> {
        let classes = self.variant.classes.split(' ').map(String::from).collect();
        let stems = match split {
            Split::Train => self.variant.training_stems,
            Split::Test => self.variant.test_stems,
        };
        let paths = Vec::from_iter(stems.iter().map(|stem| self.get_batch_path(stem)));
        let mut archived = self.read_archive(&paths)?;
        let (mut labels, mut bytes) = (Vec::new(), Vec::new());
        for path in &paths {
            let (batch_labels, planes) = match archived.remove(path) {
                Some(batch) => batch,
                None if self.is_archive => bail!(path, "the archive lacks this file"),
                None => self.read_file(path)?,
            };
            labels.extend(batch_labels);
            match bytes.is_empty() {
                true => bytes = planes,
                false => bytes.extend(planes),
            }
        }
        let pixels = PixelStorage::from_planes(SHAPE, bytes);
        Images::new(shape, classes, labels, pixels)
    }

    /// Reads the members named by `paths` into memory, leaving the user's directory unchanged.
    fn read_archive(&self, paths: &[PathBuf]) -> Result<HashMap<PathBuf, BatchFile>> {
        let mut batches = HashMap::new();
        if !self.is_archive {
            return Ok(batches);
        }
        let map_error = FileError::wrap_read_error(&self.path);
        let file = File::open(&self.path).map_err(map_error)?;
        let mut archive = tar::Archive::new(GzDecoder::new(file));
        for entry in archive.entries().map_err(map_error)? {
            let entry = entry.map_err(map_error)?;
            let path = (self.path).join(scan::get_file_name(&entry.path().map_err(map_error)?));
            if paths.contains(&path) {
                let length = entry.size();
                let batch = self.parse_batch(entry, length);
                let batch = batch.map_err(|problem| DataError::from_problem(&path, problem))?;
                batches.insert(path, batch);
            }
        }
        // Reading to the end makes gzip verify its checksum.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map_err(map_error)?;
        Ok(batches)
    }

    fn read_file(&self, path: &Path) -> Result<BatchFile> {
        let map_error = FileError::wrap_read_error(path);
        let file = File::open(path).map_err(map_error)?;
        let length = file.metadata().map_err(map_error)?.len();
        let batch = self.parse_batch(file, length);
        let batch = batch.map_err(|problem| DataError::from_problem(path, problem))?;
        // Where training has several binary files, all files have the same length.
        let stems = self.variant.training_stems;
        let is_longer = |stem: &&str| {
            (self.get_batch_path(stem).metadata()).is_ok_and(|metadata| metadata.len() > length)
        };
        if !self.is_pickled && stems.len() > 1 && stems.iter().any(is_longer) {
            bail!(
                path,
                "it is truncated: other batch files exceed its {length} bytes"
            );
        }
        Ok(batch)
    }

    fn parse_batch(&self, reader: impl Read, length: u64) -> DecodeResult<BatchFile> {
        let label_byte_count = self.variant.label_byte_count;
        let mut record = vec![0; label_byte_count + SHAPE.units()];
        let record_length = record.len() as u64;
        let record_count = length / record_length;
        if record_count > MAX_RECORD_COUNT {
            let problem =
                format!("it has {record_count} records, over the limit of {MAX_RECORD_COUNT}");
            return Err(problem.into());
        }
        let mut reader = BufReader::with_capacity(1 << 18, reader);
        let (mut labels, mut planes) = (Vec::new(), Vec::new());
        if self.is_pickled {
            (labels, planes) =
                pickle::parse_batch(reader, self.variant.pickle_label_key, SHAPE.units())?;
        } else if length == 0 || !length.is_multiple_of(record_length) {
            let problem = format!("{length} bytes are not a multiple of {record_length}");
            return Err(format!("it is truncated or not a CIFAR file: {problem}").into());
        } else {
            planes.reserve_exact(length as usize);
            for _ in 0..record_count {
                reader.read_exact(&mut record)?;
                labels.push(record[label_byte_count - 1].into());
                planes.extend_from_slice(&record[label_byte_count..]);
            }
        }
        let max_label = self.variant.classes.matches(' ').count() as i64;
        for (label, number) in labels.iter().zip(1..) {
            if !(0..=max_label).contains(label) {
                let problem = format!("record {number} has label {label}, not 0 to {max_label}");
                return Err(problem.into());
            }
        }
        Ok((labels.iter().map(|&label| label as u32).collect(), planes))
    }
}
