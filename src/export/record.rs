//! Layers' responses to images, streamed to `.npy` files.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use npyz::WriterBuilder;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use super::error::ExportError;
use crate::data::{ImageOptions, Images, Listing, Pass};
use crate::diagnostic::Diagnostics;
use crate::files::{self, FileError, Lock, StagingDirectory};
use crate::network::LayerId;
use crate::train::{Device, Inference, Model};

/// The pattern that stands for the classifier's output.
const LOGITS: &str = "logits";
const IMAGES: &str = "images.txt";
const LAYERS: &str = "layers.json";
/// File systems allow 255 bytes.
const MAX_STEM_BYTES: usize = 200;

/// What to record, and where.
pub struct Recording<'a> {
    model: &'a Model,
    layers: Vec<LayerId>,
    /// One for each layer, and then the logits' if requested.
    arrays: Vec<Array<'a>>,
}

/// An entry of `layers.json`.
#[derive(Serialize)]
struct Array<'a> {
    layer: &'a str,
    file: String,
    /// Of one image's row.
    shape: Vec<usize>,
    /// The declared channels that are computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    channels: Option<&'a [u32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    classes: Option<&'a [String]>,
}

impl<'a> Recording<'a> {
    /// `patterns` [select](crate::network::Network::select) layers, and `logits` the classifier.
    pub fn new(model: &'a Model, patterns: &[impl AsRef<str>]) -> Result<Self, Diagnostics> {
        let (logits, patterns): (Vec<_>, Vec<_>) =
            (patterns.iter().map(AsRef::as_ref)).partition(|&pattern| pattern == LOGITS);
        let layers = model.network.select(&patterns)?;
        let mut used_names = HashSet::new();
        let logits = (!logits.is_empty()).then(|| Array {
            layer: LOGITS,
            file: reserve_file_name(LOGITS, &mut used_names),
            shape: vec![model.classes.len()],
            channels: None,
            classes: Some(&model.classes),
        });
        let arrays = layers.iter().map(|&id| {
            let (layer, shape) = (&model.network.layer(id).name, model.live_shape(id));
            Array {
                layer,
                file: reserve_file_name(layer, &mut used_names),
                shape: vec![shape.channels, shape.height, shape.width],
                channels: Some(model.layout.get_live_channels(id)),
                classes: None,
            }
        });
        Ok(Self {
            model,
            arrays: arrays.chain(logits).collect(),
            layers,
        })
    }

    /// The names of the `.npy` files that it writes.
    pub fn list_array_names(&self) -> impl Iterator<Item = &str> {
        self.arrays.iter().map(|array| array.file.as_str())
    }

    /// The names of all the files that it writes.
    pub fn list_file_names(&self) -> impl Iterator<Item = &str> {
        self.list_array_names().chain([LAYERS, IMAGES])
    }

    /// Runs the images. The files appear in `directory` only once all are complete. `progress`
    /// receives the number of images that are done.
    pub fn write_arrays(
        &self,
        listing: Listing,
        options: ImageOptions,
        (device, batch): (&Device, usize),
        directory: &Path,
        progress: &mut dyn FnMut(usize),
    ) -> Result<(), ExportError> {
        let (count, names) = (listing.len(), format_image_list(&listing)?);
        let images = Images::from_listing(listing, self.model.input())?.with_options(options);
        let mut inference = Inference::new(self.model, device, batch.min(count), &self.layers)?;

        files::create_directory(directory)?;
        let lock = Lock::try_acquire_exclusive(directory, "record")?
            .ok_or_else(|| ExportError::Locked(directory.into()))?;
        // Existing arrays would lose the list that labels their rows.
        if fs::read(directory.join(IMAGES)).is_ok_and(|existing| existing != names) {
            return Err(ExportError::OtherImages(directory.into()));
        }
        let mut entries = self.read_retained_entries(directory)?;
        let settings = self.describe_settings(options);
        let has_settings = |entry: &Value| settings.iter().all(|(key, value)| entry[key] == *value);
        if !entries.iter().all(has_settings) {
            return Err(ExportError::OtherModel(directory.into()));
        }
        if !entries.is_empty() {
            let digest = compute_content_digest(&images)?;
            if entries.iter().any(|entry| entry["images"] != digest) {
                return Err(ExportError::OtherImages(directory.into()));
            }
        }

        let staging = StagingDirectory::new(directory)?;
        let append = |name: &str, bytes: &[u8]| {
            let path = staging.get_path().join(name);
            let file = OpenOptions::new().create(true).append(true).open(path);
            file.and_then(|mut file| file.write_all(bytes))
                .map_err(FileError::wrap_write_error(directory))
        };
        for array in &self.arrays {
            let header = encode_npy_header([count, array.shape.iter().product()]);
            append(&array.file, &header)?;
        }
        let (pass, mut done) = (Pass::plain(&images, batch), 0);
        pass.for_each(0..pass.batches(), |batch| {
            inference.run_batch(batch.pixels)?;
            let rows = (0..self.arrays.len()).map(|index| match index < self.layers.len() {
                true => inference.read_layer(index),
                false => inference.read_logits(),
            });
            let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
            (self.arrays.par_iter().zip(rows))
                .try_for_each(|(array, rows)| append(&array.file, bytemuck::cast_slice(&rows)))?;
            done += batch.labels.len();
            progress(done);
            Ok::<_, ExportError>(())
        })?;
        let digest = compute_content_digest(&images)?;
        entries.extend(self.arrays.iter().map(|array| {
            let mut entry = json!(array);
            settings
                .iter()
                .for_each(|(key, value)| entry[key] = value.clone());
            entry["images"] = digest.as_str().into();
            entry
        }));
        let entry_lines = Vec::from_iter(entries.iter().map(Value::to_string));
        let manifest = format!("[\n{}\n]\n", entry_lines.join(",\n"));
        append(LAYERS, manifest.as_bytes())?;
        append(IMAGES, &names)?;
        lock.verify_ownership()?;
        Ok(staging.commit_entries(self.list_file_names())?)
    }

    /// The entries of `layers.json` whose arrays this recording does not replace.
    fn read_retained_entries(&self, directory: &Path) -> Result<Vec<Value>, ExportError> {
        let path = directory.join(LAYERS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let bytes = fs::read(&path).map_err(FileError::wrap_read_error(&path))?;
        let mut entries = serde_json::from_slice(&bytes)
            .ok()
            .filter(|entries: &Vec<Value>| entries.iter().all(|entry| entry["file"].is_string()))
            .ok_or(ExportError::InvalidManifest(path))?;
        let replaced: HashSet<_> = self.list_array_names().collect();
        let is_retained = |file: &str| !replaced.contains(file);
        entries.retain(|entry| entry["file"].as_str().is_some_and(is_retained));
        Ok(entries)
    }

    /// The fields that all arrays of one directory share, other than their images.
    fn describe_settings(&self, options: ImageOptions) -> [(&'static str, Value); 5] {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(self.model.network.to_string().as_bytes());
        for tensor in &self.model.weights {
            checksum.update(bytemuck::cast_slice(tensor));
        }
        [
            ("model", json!(format!("{:08x}", checksum.finalize()))),
            ("crop", json!(options.crop)),
            ("centre", json!(options.centre)),
            ("background", json!(options.background)),
            ("bit_depth", json!(options.bit_depth)),
        ]
    }
}

/// Identifies the images by their content and order. No file is read again after a pass.
fn compute_content_digest(images: &Images) -> Result<String, ExportError> {
    let digests = images.compute_digests()?;
    let bytes = Vec::from_iter(digests.into_iter().flat_map(u64::to_le_bytes));
    Ok(format!("{:032x}", XxHash3_128::oneshot(&bytes)))
}

fn format_image_list(listing: &Listing) -> Result<Vec<u8>, ExportError> {
    let mut lines = Vec::new();
    for index in 0..listing.len() {
        let name = listing.get_name(index).as_os_str().as_encoded_bytes();
        if name.contains(&b'\n') || name.contains(&b'\r') {
            return Err(ExportError::LineBreak(listing.get_path(index)));
        }
        lines.extend([name, b"\n"].concat());
    }
    Ok(lines)
}

/// `NAME.npy`, with `_` for what some file system forbids, and distinct even if case is ignored.
fn reserve_file_name(layer: &str, used_names: &mut HashSet<String>) -> String {
    let is_forbidden =
        |character: char| character.is_control() || "/\\:*?\"<>|".contains(character);
    let stem = layer[..layer.floor_char_boundary(MAX_STEM_BYTES)].replace(is_forbidden, "_");
    let numbered = (2..).map(|number| format!("{stem}_{number}.npy"));
    let mut names = [format!("{stem}.npy")].into_iter().chain(numbered);
    names
        .find(|name| used_names.insert(name.to_lowercase()))
        .expect("there is always another number")
}

/// What precedes the `f32` values of a row-major array, which are appended batch by batch.
fn encode_npy_header(shape: [usize; 2]) -> Vec<u8> {
    let mut header = Vec::new();
    let options = npyz::WriteOptions::<f32>::new().default_dtype();
    let options = options.shape(&shape.map(|size| size as u64));
    let writer = options.writer(&mut header).begin_nd();
    drop(writer.expect("a vector accepts any write"));
    // candle's reader rejects the shape's trailing comma, which only a single axis needs.
    if let Some(index) = header.array_windows().position(|bytes| bytes == b", )") {
        header[index..index + 3].copy_from_slice(b")  ");
    }
    header
}
