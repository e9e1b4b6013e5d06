use std::path::PathBuf;

use clap::Args;

use super::arguments::ModelArguments;
use super::progress::Bar;
use super::{Result, output};
use crate::export::torch;

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    model: ModelArguments,
    /// The exported module's state_dict, as a safetensors file
    weights: PathBuf,
    /// The new run directory
    #[arg(long, short, value_name = "RUN")]
    out: PathBuf,
    /// Take the class names, in order, from this data set
    #[arg(long, value_name = "NAME|PATH")]
    data: Option<String>,
}

impl Import {
    pub fn run_command(self) -> Result {
        let state = torch::read_state(&self.weights)?;
        let mut model = torch::with_state(self.model.load_structure()?, state)?;
        if let Some(data) = &self.data {
            let mut bar = Bar::default();
            model = model.with_data(data, &mut |download| bar.show_download(download))?;
        }
        model.save(&self.out)?;
        output::print_result(format_args!("Wrote {}", self.out.display()))
    }
}
