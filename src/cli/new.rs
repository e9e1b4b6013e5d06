use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::{Result, output};
use crate::files::FileError;

const STARTER: &str = include_str!("../../examples/starter.net");

#[derive(Args)]
pub struct New {
    /// The file to create. The extension .net is added if it is missing
    #[arg(default_value = "model.net")]
    file: PathBuf,
}

impl New {
    pub fn run_command(mut self) -> Result {
        if self.file.extension() != Some("net".as_ref()) {
            self.file.add_extension("net");
        }
        let create = || File::create_new(&self.file)?.write_all(STARTER.as_bytes());
        create().map_err(FileError::wrap_write_error(&self.file))?;
        let file = self.file.display();
        output::print_result(format_args!(
            "Created {file}. Try `netc inspect`, `draw` or `train` on it."
        ))
    }
}
