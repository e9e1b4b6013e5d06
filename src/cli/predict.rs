use std::path::PathBuf;

use clap::Args;

use super::Result;
use super::arguments::{InferenceArguments, create_count_parser, find_images};
use super::output::{self, format_percent};
use crate::data::{Images, Pass};
use crate::train::{Inference, Model};

#[derive(Args)]
pub struct Predict {
    /// A run directory
    run: PathBuf,
    /// Image files, or directories of them
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// Number of classes to show for each image
    #[arg(long, value_name = "K", default_value_t = 5, value_parser = create_count_parser(u32::MAX.into()))]
    top: usize,
    /// Print one JSON object for each image
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inference: InferenceArguments,
}

impl Predict {
    pub fn run_command(self) -> Result {
        let model = Model::load(&self.run)?;
        let options = model.get_image_options().to_prediction_options();
        let images = Images::from_listing(find_images(&self.images)?, model.input())?
            .with_options(options.with_overrides(self.inference.image.into()));
        let image_count = images.get_labels().len();
        let device = self.inference.open_device(image_count)?;
        let batch_size = self.inference.batch.min(image_count);
        let mut inference = Inference::new(&model, &device, batch_size, &[])?;
        let pass = Pass::plain(&images, batch_size);
        let mut paths = (0..).map_while(|index| images.get_path(index));
        pass.for_each(0..pass.batches(), |batch| {
            inference.run_batch(batch.pixels)?;
            let rankings = inference.predict_classes(self.top)?;
            for (predictions, path) in rankings.into_iter().zip(&mut paths) {
                let image = path.display().to_string();
                if self.json {
                    output::print_json(&serde_json::json!({ "image": image, "top": predictions }))?;
                    continue;
                }
                let lines = predictions.iter().map(|prediction| {
                    let percent = format_percent(prediction.probability.into());
                    format!("\n  {percent:>6}  {}", prediction.class)
                });
                output::print_result(image + &lines.collect::<String>())?;
            }
            Ok(())
        })
    }
}
