//! Inputs that could give a wrong result, lose data or be rejected, each with its expected result.

mod anatomy_commands;
mod decoding;
mod held_out;
mod layouts;
mod memory_limit;
mod provenance;
mod published_formats;
pub mod stimuli;
mod stored_formats;
mod writing;
