//! How a command ends.

use std::error::Error;

pub type Result<T = (), E = Box<dyn Error>> = std::result::Result<T, E>;

/// The exit status that a shell reports after SIGINT.
pub const INTERRUPTED_STATUS: u8 = 130;

/// A failure that has already been printed, and only sets the exit status.
#[derive(Debug, thiserror::Error)]
pub enum Reported {
    #[error("failed")]
    Failed,
    #[error("stopped")]
    Stopped,
}
