//! The inputs and outputs of sweep expansion.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostics;
use crate::network::Network;

/// Names, each with the source text of its value.
pub type Assignments = Vec<(String, String)>;

/// The caller's changes to a file's sweeps.
#[derive(Clone, Debug, Default)]
pub struct SweepOverrides {
    /// Fixed values of `param`s.
    pub set: Assignments,
    /// Additional axes, each with comma-separated values.
    pub vary: Assignments,
    /// Passes to apply after each network's own.
    pub passes: Vec<String>,
    /// Applies the file's `short` block.
    pub short: bool,
    /// Properties to ignore, because the caller supplies their values.
    pub excluded: Vec<&'static str>,
}

/// An analysis of a sweep's trained runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Analysis {
    Filters,
    Lesion,
}

/// One value from each axis of a `sweep` block.
#[derive(Debug)]
pub struct GridPoint {
    /// The block's name, which may be empty.
    pub sweep: String,
    /// The value of each property that was declared as a list.
    pub labels: Assignments,
    pub network: Network,
    /// The base of relative data paths in the network's recipes.
    pub base_directory: PathBuf,
    pub recipe: Option<String>,
    /// Unresolved: a relative path is relative to the sweep's file.
    pub data: Option<String>,
    pub epochs: Option<usize>,
    pub batch: Option<usize>,
    pub lr: Option<f64>,
    pub limit: Option<usize>,
    pub seeds: usize,
    pub analyses: Vec<Analysis>,
}

#[derive(Debug)]
pub struct ExpandedSweep {
    pub points: Vec<GridPoint>,
    pub warnings: Diagnostics,
    pub from_stdlib: bool,
}

/// Formats a block's name and a point's labels for display.
pub fn format_title(sweep: &str, labels: &Assignments) -> String {
    let labels = labels.iter().map(|(name, value)| format!("{name}={value}"));
    let name = (!sweep.is_empty()).then(|| sweep.to_owned());
    Vec::from_iter(name.into_iter().chain(labels)).join(", ")
}
