use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::arguments::{DeviceArguments, ImageArguments};
use super::arguments::{MAX_BATCH_SIZE, create_count_parser, load_run};
use super::output::{self, format_percent};
use super::{Result, progress::Bar};
use crate::data::DownloadProgress;
use crate::lower::ExecutionMode;
use crate::train::{self, Evaluation, Event, Status, TrainingSet};

#[derive(Args)]
pub struct Eval {
    /// A run directory
    run: PathBuf,
    /// A data set's name or path [default: the run's]
    #[arg(long, value_name = "NAME|PATH")]
    data: Option<String>,
    /// Batch size [default: the run's]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Maximum number of images
    #[arg(long, value_name = "N", value_parser = create_count_parser(u32::MAX.into()))]
    limit: Option<usize>,
    #[command(flatten)]
    image: ImageArguments,
    #[command(flatten)]
    hardware: DeviceArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonOutput {
    #[serde(flatten)]
    score: Evaluation,
    excluded_images: usize,
    #[serde(flatten)]
    status: Status,
    epochs: usize,
}

impl Eval {
    pub fn run_command(self) -> Result {
        let (mut model, provenance) = load_run(&self.run)?;
        model.image_options = model.image_options.with_overrides(self.image.into());
        let device = self.hardware.open_device()?;
        let recipe = model.recipe();
        let mut bar = Bar::default();
        let data = self.data.unwrap_or(recipe.data);
        let progress = &mut |download: DownloadProgress| bar.show_download(download);
        let held_out = model.open_held_out(&data, self.limit, progress)?;
        held_out.notes.iter().for_each(|note| bar.print_note(note));
        let images = held_out.images;
        let total = images.get_labels().len();
        let batch = self.batch.unwrap_or(recipe.batch).min(total);
        let mut executable =
            device.create_executable(&model, batch, ExecutionMode::Inference, &[])?;
        let observe = &mut |event: Event| {
            if let Event::Validating { completed, .. } = event {
                bar.show_task("evaluating", completed, total, String::new());
            }
            ControlFlow::Continue(())
        };
        let excluded = &TrainingSet::default();
        let score = train::evaluate_images(executable.as_mut(), &images, batch, excluded, observe)?;
        drop(bar);
        if self.json {
            return output::print_json(&JsonOutput {
                score,
                excluded_images: held_out.excluded_count,
                status: provenance.status,
                epochs: provenance.epoch_count,
            });
        }
        let (top1, top5) = (format_percent(score.top1), format_percent(score.top5));
        output::print_result(format_args!(
            "top-1 {top1}, top-5 {top5}, loss {:.4} on {total} images of {data}",
            score.loss
        ))
    }
}
