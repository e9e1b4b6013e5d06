//! Verifying that a resumed run has the training images that it began with.

use std::collections::HashSet;

use rayon::prelude::*;

use super::checkpoint::{Checkpoint, State};
use super::digests::compute_readable_digests;
use crate::data::{DataError, Images, Source, Split};

/// Compares `training`, a split of `source`, with the images that the run has read, by content.
pub(super) fn matches_checkpoint(
    checkpoint: &Checkpoint,
    source: &Source,
    training: &Images,
    fingerprint: u32,
) -> Result<bool, DataError> {
    let Checkpoint { model, state, .. } = checkpoint;
    if state.awaits_repair && model.classes == training.get_classes() {
        return is_repair(state, source, training);
    }
    let is_changed = |(index, digest): (usize, &Option<_>)| {
        digest.is_some() && training.compute_digest(index).ok() != *digest
    };
    Ok(state.fingerprint == fingerprint && !state.digests.par_iter().enumerate().any(is_changed))
}

/// Whether `training` differs from the run's images only in files that the run could not read, or
/// has not read yet.
fn is_repair(state: &State, source: &Source, training: &Images) -> Result<bool, DataError> {
    // Version 0.1 stored no digests.
    if state.digests.is_empty() {
        return Ok(true);
    }
    // Replacing a held-out file under another name can move it to the training split.
    if training.get_labels().len() > state.digests.len() + 1 {
        return Ok(false);
    }
    let actual = compute_readable_digests(training);
    let actual_set: HashSet<_> = actual.iter().flatten().collect();
    let expected = (state.digests.iter().enumerate())
        .filter(|&(index, _)| Some(index) != state.unreadable_index)
        .filter_map(|(_, digest)| digest.as_ref());
    let (present, mut missing): (Vec<_>, Vec<_>) =
        expected.partition(|digest| actual_set.contains(digest));
    // The order is by class, so it changes if an image is relabelled.
    let mut remaining = actual.iter().flatten();
    if !(present.into_iter()).all(|digest| remaining.any(|other| other == digest)) {
        return Ok(false);
    }
    // Removing a file changes what `limit` selects, and what a small class holds out.
    for split in [Split::Test, Split::Train] {
        if !missing.is_empty() {
            let images = source.open(split, training.get_shape(), None)?;
            let is_selectable =
                images.get_undivided_fingerprint().is_some() || split == Split::Train;
            let digests = is_selectable.then(|| compute_readable_digests(&images));
            let digests: HashSet<_> = digests.into_iter().flatten().flatten().collect();
            missing.retain(|digest| !digests.contains(*digest));
        }
    }
    // Training stops again at each file that is still unreadable.
    Ok(missing.len() <= actual.iter().filter(|digest| digest.is_none()).count())
}
