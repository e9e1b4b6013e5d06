//! Measurements on trained models: the experiments of Tamura (2025) and Tripp (2019).
//!
//! Each analysis takes a [`Study`] of one or more runs, and returns typed results with a
//! [`Tables`] view.

pub mod ablation;
mod error;
pub mod filters;
pub mod lesion;
mod responses;
pub mod rsa;
pub mod size;
pub mod sparseness;
pub mod statistics;
mod stimuli;
mod study;
mod table;
pub mod targets;

pub use error::{AnalysisError, Hint, Message};
pub use responses::{Recording, Units};
pub use stimuli::{Presentation, Stimuli};
pub use study::{ACCURACIES, Architecture, HeldOutOptions, Study};
pub use table::{Row, Table, Tables, format_cell};

use error::Result;
pub(crate) use table::row;

pub type Observer<'a> = &'a mut dyn FnMut(Progress);

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Downloading(crate::data::DownloadProgress<'a>),
    Working {
        task: &'a str,
        done: usize,
        total: usize,
    },
}
