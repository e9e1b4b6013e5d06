//! Printing a command's error.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use super::status::{INTERRUPTED_STATUS, Reported};
use super::{hints, output};
use crate::source::Diagnostics;
use crate::sweep::SweepError;
use crate::train::TrainError;

/// Prints `error` with its remedy, and returns the exit status.
pub fn report_error(error: &(dyn Error + 'static)) -> ExitCode {
    let cause = hints::find_root_cause(error);
    // The reader of a pipe, such as `head`, may close it early.
    if cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let is_interrupted = matches!(cause.downcast_ref(), Some(TrainError::Stopped))
        || matches!(cause.downcast_ref(), Some(SweepError::Stopped))
        || matches!(cause.downcast_ref(), Some(Reported::Stopped));
    if let Some(diagnostics) = cause.downcast_ref::<Diagnostics>() {
        output::print_diagnostics(diagnostics);
    } else if !cause.is::<Reported>() {
        let prefix = if is_interrupted { "" } else { "error: " };
        output::print_note(format_args!("{prefix}{}", hints::describe_error(error)));
    }
    match is_interrupted {
        true => INTERRUPTED_STATUS.into(),
        false => ExitCode::FAILURE,
    }
}
