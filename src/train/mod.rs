//! Models, the training loop, and run directories.

mod archive;
mod batch_norm;
pub(crate) mod bench;
#[cfg(feature = "candle")]
mod candle;
mod checkpoint;
mod device;
mod digests;
mod error;
mod evaluate;
mod event;
mod fine_tuning;
mod format;
mod held_out;
mod host_memory;
mod inference;
mod job;
mod metrics;
mod model;
mod model_file;
mod near_duplicates;
mod provenance;
mod resumed_data;
mod run;
pub(crate) mod schedule;
mod settings;
mod trainer;
mod training_loop;

pub use device::{Device, DeviceChoice};
pub use digests::{DataFingerprint, TrainingSet};
pub use error::TrainError;
pub use event::{Event, Observer, Progress, Start};
pub use held_out::HeldOutImages;
pub use inference::{Inference, Prediction};
pub use job::Job;
pub use metrics::{Evaluation, Metrics};
pub use model::Model;
pub use provenance::{DeviceRecord, NetworkSource, Parent, Provenance, Status};
pub use run::Run;
pub use settings::{Overrides, Settings};
pub use trainer::Trainer;
pub use training_loop::train;

pub use crate::ir::ParameterId;
#[cfg(feature = "candle")]
pub use crate::reference::Reference;

pub(crate) use bench::{benchmark_steps, profile_step};
pub(crate) use {evaluate::evaluate_images, host_memory::get_host_memory};
pub(crate) use {model_file::print_architecture, settings::resolve_data_path};
