//! The names and the format version of the files in a run directory.

pub const FORMAT_VERSION: u32 = 1;
pub const NETWORK_FILE: &str = crate::source::RUN_NETWORK_FILE;
pub const WEIGHTS_FILE: &str = "weights.safetensors";
pub const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
pub const METRICS_FILE: &str = "metrics.jsonl";
pub const PROVENANCE_FILE: &str = "provenance.json";
/// The overrides of a version 0.1 run that has no checkpoint.
pub const FORMAT_1_FLAGS_FILE: &str = ".flags.json";
