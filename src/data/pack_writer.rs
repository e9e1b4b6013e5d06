//! Decodes a directory of images into a [pack](super::pack).

use std::io::Write;
use std::path::Path;

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::error::{DataError, Result};
use super::pack::{Entry, Index, MAGIC, Trailer};
use super::{ImageOptions, ImageOverrides, Source, Split, images};
use crate::files::{self, FileError};

/// The number of images that each thread decodes between two writes.
const IMAGES_PER_THREAD: usize = 16;

pub struct PackSummary {
    pub training_count: usize,
    pub held_out_count: usize,
    pub class_count: usize,
    pub byte_count: u64,
    /// Messages about the ignored directories and files.
    pub notes: Vec<String>,
}

/// Writes both splits of `directory` to `path`, with each shorter side at most `max_side` pixels.
/// `report_progress` receives the number of finished images and the total.
pub fn write_pack(
    directory: &Path,
    path: &Path,
    max_side: u32,
    options: ImageOptions,
    report_progress: &mut dyn FnMut(usize, usize),
) -> Result<PackSummary> {
    let directory = Source::open_image_directory(directory)?;
    let training = directory.list_split(Split::Train)?;
    let mut held_out = directory.list_split(Split::Test)?;
    images::remap_labels(&mut held_out.labels, &held_out.classes, &training.classes)?;
    let splits = [&training, &held_out];
    let image_paths = (splits.iter())
        .flat_map(|files| (0..files.listing.len()).map(|index| files.listing.get_path(index)));
    files::require_distinct_outputs([path], image_paths.chain(held_out.annotation_file.clone()))?;
    let mut summary = PackSummary {
        training_count: training.labels.len(),
        held_out_count: held_out.labels.len(),
        class_count: training.classes.len(),
        byte_count: 0,
        notes: held_out.notes.clone(),
    };
    let file_notes = splits.map(|files| files.listing.describe_ignored_files());
    summary.notes.extend(file_notes.into_iter().flatten());
    summary.notes.dedup();
    let total_count = summary.training_count + summary.held_out_count;
    files::write_atomically(path, |file| {
        let mut append_bytes = |bytes: &[u8]| {
            let offset = summary.byte_count;
            summary.byte_count += bytes.len() as u64;
            let result = file.write_all(bytes).map(|()| offset);
            result.map_err(FileError::wrap_write_error(path))
        };
        append_bytes(MAGIC)?;
        let (mut entries, mut digests) = (Vec::new(), Vec::new());
        let chunk_size = IMAGES_PER_THREAD * rayon::current_num_threads();
        for files in splits {
            let decode_image = |index| {
                let (picture, digest) = files.listing.open_with_digest(index, options)?;
                let image = picture.as_rgb_view().downscale_image(max_side);
                Ok((image, digest, files.labels[index]))
            };
            for start in (0..files.labels.len()).step_by(chunk_size) {
                let chunk = (start..files.labels.len().min(start + chunk_size)).into_par_iter();
                let images: Result<Vec<_>> = chunk.map(decode_image).collect();
                for ((size, bytes), digest, label) in images? {
                    digests.push(digest);
                    entries.push(Entry {
                        offset: append_bytes(&bytes)?,
                        size,
                        label,
                        checksum: crc32fast::hash(&bytes),
                    });
                }
                report_progress(entries.len(), total_count);
            }
        }
        let index = Index {
            classes: training.classes.clone(),
            training_count: training.labels.len(),
            undivided_fingerprint: training.undivided_fingerprint,
            decoding: ImageOverrides {
                background: Some(options.background),
                bit_depth: options.bit_depth,
                ..ImageOverrides::default()
            },
        };
        let index = serde_json::to_vec(&index).expect("an index is plain data");
        let tail = [cast_slice(&entries), cast_slice(&digests), &index[..]].concat();
        let trailer = Trailer {
            table_offset: append_bytes(&tail)?,
            index_length: index.len() as u32,
            checksum: crc32fast::hash(&tail),
        };
        append_bytes(bytemuck::bytes_of(&trailer))?;
        Ok::<_, DataError>(())
    })?;
    Ok(summary)
}
