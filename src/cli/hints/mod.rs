//! The command-line remedies for the library's errors, which name no flags themselves.
//!
//! Each file has a `find_hint` that downcasts to the error types of one area.

pub mod analysis;
mod cuda;
mod data;
mod front;
mod network;
mod train;

use std::error::Error;

use crate::analysis::AnalysisError;
use crate::backend::EngineError;
use crate::data::DataError;
use crate::export::ExportError;
use crate::sweep::SweepError;
use crate::train::TrainError;

pub use front::add_flag_hints;

type HintFinder = fn(&(dyn Error + 'static)) -> Option<String>;

const HINT_FINDERS: &[HintFinder] = &[
    // One entry per area.
    analysis::find_hint,
    cuda::find_hint,
    data::find_hint,
    network::find_hint,
    train::find_hint,
];

/// Returns the message of `error`, followed by its remedy on a new line if it has one.
pub fn describe_error(error: &(dyn Error + 'static)) -> String {
    let cause = find_root_cause(error);
    match HINT_FINDERS.iter().find_map(|find_hint| find_hint(cause)) {
        Some(hint) => format!("{error}\n{hint}"),
        None => error.to_string(),
    }
}

/// Removes the `#[error(transparent)]` wrappers, whose contents `Error::source` skips.
pub fn find_root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    macro_rules! unwrap_variants {
        ($($type:ident: $($variant:ident)|+;)+) => {$($(
            if let Some($type::$variant(cause)) = error.downcast_ref() {
                return find_root_cause(cause);
            }
        )+)+};
    }
    unwrap_variants! {
        AnalysisError: File | Data | Engine | Train;
        DataError: File;
        EngineError: Cuda;
        ExportError: File | Data | Engine | Model;
        SweepError: Train | UnusableGpu;
        TrainError: File | Data | Engine | InsufficientMemory | Network | Cuda;
    }
    error
}
