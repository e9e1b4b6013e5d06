//! Losses and accuracies, and `metrics.jsonl`.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::format::METRICS_FILE;
use crate::backend::MetricSums;
use crate::files::FileError;

/// The mean loss and the accuracies, as fractions, over `images` images.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Evaluation {
    pub top1: f64,
    pub top5: f64,
    pub loss: f64,
    pub images: usize,
}

impl From<MetricSums> for Evaluation {
    fn from(sums: MetricSums) -> Self {
        let image_count = sums.image_count.max(1) as f64;
        Self {
            top1: sums.top1 as f64 / image_count,
            top5: sums.top5 as f64 / image_count,
            loss: sums.loss / image_count,
            images: sums.image_count,
        }
    }
}

/// One line of `metrics.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    /// Counted from 1.
    pub epoch: usize,
    pub train_loss: f64,
    pub train_top1: f64,
    pub val_loss: f64,
    pub val_top1: f64,
    pub val_top5: f64,
    /// The learning rate of the epoch's last step.
    pub lr: f64,
    /// The duration of the epoch, including validation.
    pub seconds: f64,
}

pub fn read_metrics(directory: &Path) -> Result<Vec<Metrics>, FileError> {
    let path = directory.join(METRICS_FILE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text.map_err(FileError::wrap_read_error(&path))?,
    };
    // A killed process may have left a partial line.
    Ok(text.lines().flat_map(serde_json::from_str).collect())
}
