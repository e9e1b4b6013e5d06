use clap::Args;

use super::arguments::{DeviceArguments, MAX_BATCH_SIZE, Program, create_count_parser};
use super::{Result, output};
use crate::backend::LaunchProfile;
use crate::network::{Optimizer, Rule};
use crate::train::{self, Overrides};

/// The optimizer without `--recipe`, so that timings of different files are comparable.
const SGD: Optimizer = Optimizer {
    rule: Rule::Sgd { momentum: 0.9 },
    lr: 0.01,
    weight_decay: 5e-4,
};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    program: Program,
    /// Batch size [default: the recipe's]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Steps to time, after two warm-up steps
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = create_count_parser(1_000_000))]
    steps: usize,
    /// Time this recipe's optimizer [default: SGD with momentum]
    #[arg(long, value_name = "NAME")]
    recipe: Option<String>,
    #[command(flatten)]
    hardware: DeviceArguments,
    /// On a GPU, print each launch's device time beside its roofline
    #[arg(long, conflicts_with = "steps")]
    profile: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn run_command(self) -> Result {
        let network = self.program.load_network()?;
        let overrides = Overrides {
            recipe: self.recipe,
            batch: self.batch,
            ..Overrides::default()
        };
        let recipe = overrides.resolve_settings(&network, ".".as_ref())?.recipe;
        let optimizer = overrides.recipe.map_or(SGD, |_| recipe.optimizer);
        let device = self.hardware.open_device()?;
        if self.profile {
            let launches = train::profile_step(network, &device, recipe.batch, optimizer)?;
            return match self.json {
                true => output::print_json(&serde_json::json!({ "launches": launches })),
                false => print_profile(&launches),
            };
        }
        let timing = train::benchmark_steps(network, &device, recipe.batch, optimizer, self.steps)?;
        if self.json {
            return output::print_json(&timing);
        }
        output::print_result(format_args!(
            "{:.2} ms per step, {:.0} images per second (median of {} steps at batch {} on {})",
            timing.step_ms, timing.images_per_second, timing.steps, timing.batch, timing.device
        ))
    }
}

fn print_profile(launches: &[LaunchProfile]) -> Result {
    let rows = launches.iter().map(|launch| {
        let layers = match &launch.layers[..] {
            [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
            layers => layers.join(", "),
        };
        let times = [launch.start_us, launch.duration_us, launch.roofline_us];
        let [start, duration, roofline] = times.map(|time| format!("{time:.1}"));
        let (kernel, blocks) = (launch.kernel.clone(), launch.blocks.to_string());
        [kernel, blocks, start, duration, roofline, layers]
    });
    let [start, time, roofline] = ["Start, µs", "Time, µs", "H100 roofline, µs"];
    let header = ["Kernel", "Blocks", start, time, roofline, "Layers"];
    output::print_result(output::format_table(header, rows))
}
