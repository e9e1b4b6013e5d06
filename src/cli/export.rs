use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::arguments::{ModelArguments, require_absent};
use super::{Result, output};
use crate::export::{onnx, torch};
use crate::files;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    origin: ModelArguments,
    #[arg(long)]
    format: Format,
    /// A directory for torch, a file for onnx
    #[arg(long, short, value_name = "PATH")]
    out: PathBuf,
    /// For onnx: layers or patterns to add as outputs
    #[arg(long, value_name = "PATTERN")]
    layer: Vec<String>,
    /// Replace existing files
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// model.py and model.safetensors
    Torch,
    /// One file, for any batch size
    Onnx,
}

impl Export {
    pub fn run_command(self) -> Result {
        let output_paths = match self.format {
            Format::Torch => torch::FILES.map(|name| self.out.join(name)).to_vec(),
            Format::Onnx => vec![self.out.clone()],
        };
        let (model, input_paths) = self.origin.load_with_inputs()?;
        files::require_distinct_outputs(&output_paths, input_paths)?;
        // The user may have edited the module, or saved tuned weights over the exported ones.
        require_absent(output_paths, self.force)?;
        let layers = model.network.select(&self.layer)?;
        if let (Format::Torch, [_, ..]) = (self.format, &layers[..]) {
            output::print_note("Ignoring --layer: every layer of the module is a submodule.");
        }
        match self.format {
            Format::Torch => torch::write_module(&model, &self.out)?,
            Format::Onnx => files::write_bytes(&self.out, onnx::encode_model(&model, &layers)?)?,
        }
        output::print_result(format_args!("Wrote {}", self.out.display()))
    }
}
