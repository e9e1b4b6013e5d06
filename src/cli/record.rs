use std::path::PathBuf;

use clap::Args;

use super::arguments::{InferenceArguments, ModelArguments, find_images, require_absent};
use super::{Result, output, progress::Bar};
use crate::{export::Recording, files};

#[derive(Args)]
pub struct Record {
    #[command(flatten)]
    origin: ModelArguments,
    /// A directory of images, at any depth, or image files
    #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
    images: Vec<PathBuf>,
    /// A layer, an area, a pattern such as '*.L4', or logits; it may be repeated
    #[arg(long, value_name = "PATTERN", required = true)]
    layer: Vec<String>,
    /// The directory for the arrays
    #[arg(long, short, value_name = "OUT")]
    out: PathBuf,
    /// Replace existing arrays
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    presentation: InferenceArguments,
}

impl Record {
    pub fn run_command(self) -> Result {
        let (model, input_paths) = self.origin.load_with_inputs()?;
        let recording = Recording::new(&model, &self.layer)?;
        let listing = find_images(&self.images)?;
        let image_paths = (0..listing.len()).map(|index| listing.get_path(index));
        let output_paths = recording.list_file_names().map(|name| self.out.join(name));
        files::require_distinct_outputs(output_paths, input_paths.into_iter().chain(image_paths))?;
        let array_paths = recording.list_array_names().map(|name| self.out.join(name));
        require_absent(array_paths, self.force)?;
        let options = model.get_image_options().to_stimulus_options();
        let options = options.with_overrides(self.presentation.image.into());
        let (total, mut bar) = (listing.len(), Bar::default());
        let (device, batch) = (
            self.presentation.open_device(total)?,
            self.presentation.batch,
        );
        let progress = &mut |done| bar.show_task("recording", done, total, String::new());
        recording.write_arrays(listing, options, (&device, batch), &self.out, progress)?;
        drop(bar);
        for name in recording.list_array_names() {
            output::print_result(format_args!("Wrote {}", self.out.join(name).display()))?;
        }
        Ok(())
    }
}
