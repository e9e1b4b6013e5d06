use clap::Args;

use super::arguments::{DeviceArguments, MAX_BATCH_SIZE, Program, create_count_parser};
use super::{Result, output};
use crate::train::{Device, DeviceChoice};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    program: Program,
    /// Batch size [default: the first recipe's]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Seed of the channel subsets, masks and weights
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    hardware: DeviceArguments,
    /// Print one JSON object, including each kernel's time
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run_command(self) -> Result {
        let network = self.program.load_network()?;
        let choice = match self.hardware.device {
            DeviceChoice::Auto => DeviceChoice::Cuda(0),
            choice => choice,
        };
        let device = Device::open_with_precision(choice, self.hardware.precision, drop)?;
        let recipe = network.get_recipes().first().cloned().unwrap_or_default();
        let batch = self.batch.unwrap_or(recipe.batch);
        let moment_count = recipe.optimizer.rule.count_moments();
        let report = device.verify_network(network, batch, moment_count, self.seed)?;
        if self.json {
            output::print_json(&report)?;
        } else {
            let rows = report.layers.iter().map(|layer| {
                let errors = [layer.forward, layer.backward, layer.parameters];
                let [forward, backward, parameters] = errors.map(|error| format!("{error:.1e}"));
                [layer.name.clone(), forward, backward, parameters]
            });
            let header = ["Layer", "Forward", "Backward", "Parameters"];
            output::print_result(output::format_table(header, rows))?;
        }
        if let Some(failure) = report.describe_failure() {
            return Err(format!("{} disagrees with the CPU: {failure}", report.device).into());
        }
        output::print_note(format_args!(
            "{} agrees with the CPU within {:.1e} (tolerance {:.0e}), and its graphs match serial launches bit for bit.",
            report.device,
            report.get_max_error(),
            report.tolerance
        ));
        Ok(())
    }
}
