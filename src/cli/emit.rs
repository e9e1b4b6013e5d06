use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};

use super::arguments::{DeviceArguments, MAX_BATCH_SIZE, Program, create_count_parser};
use super::{Result, output};
use crate::backend::cuda;
use crate::diagnostic::{Diagnostics, FileId};
use crate::lower::{self, ExecutionMode, Masks, PASSES, ParameterTable, PlanOptions};
use crate::network::Network;
use crate::syntax;
use crate::train::{Device, DeviceChoice};

#[derive(Args)]
pub struct Emit {
    #[command(flatten)]
    program: Program,
    /// A representation, or the pass after which to print the training step
    #[arg(long, value_parser = PossibleValuesParser::new(list_stages()))]
    stage: String,
    /// The batch size to compile for [default: the first recipe's]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Seeds the channel subsets and the masks, which are all random here
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    hardware: DeviceArguments,
}

fn list_stages() -> impl Iterator<Item = PossibleValue> {
    let stages = [
        ("ast", "The syntax tree"),
        ("network", "The expanded network, as a .net file"),
        ("layout", "The stored parameters"),
        ("plan", "The operations and buffers of a training step"),
        ("inference", "The same for the forward pass alone"),
        ("cuda", "The CUDA kernels and graphs; needs no GPU"),
        ("graph", "The graph IR, before the following passes"),
    ];
    let passes = PASSES.map(|(name, _)| PossibleValue::new(name).help("After this compiler pass"));
    let stages = stages.map(|(name, help)| PossibleValue::new(name).help(help));
    stages.into_iter().chain(passes)
}

impl Emit {
    pub fn run_command(self) -> Result {
        let compilation = self.program.compile_file()?;
        let (network, sources) = (&compilation.network, &compilation.warnings.sources);
        let text = match &*self.stage {
            "ast" => {
                let (name, text) = (sources.get_name(FileId(0)), sources.get_text(FileId(0)));
                let tree = syntax::parse_file(name, text, &mut Diagnostics::default());
                format!("{tree:#?}")
            }
            "network" => network.to_string(),
            "layout" => format_parameters(&ParameterTable::new(network, self.seed)),
            _ => self.format_lowered_network(network)?,
        };
        output::print_result(text.trim_end())
    }

    fn format_lowered_network(&self, network: &Network) -> Result<String> {
        let recipe = network.get_recipes().first().cloned().unwrap_or_default();
        let batch = self.batch.unwrap_or(recipe.batch);
        let table = ParameterTable::new(network, self.seed);
        let moment_count = recipe.optimizer.rule.count_moments();
        let mode = match &*self.stage {
            "inference" => ExecutionMode::Inference,
            _ => ExecutionMode::Training { moment_count },
        };
        if self.stage == "cuda" {
            let precision = self.hardware.precision;
            let target = cuda::create_target(precision);
            Device::open(DeviceChoice::Cpu)?.check_memory(network, &table, 1, mode)?;
            let masks = Masks::from_seed(&table, self.seed);
            let options = PlanOptions {
                batch,
                mode,
                target,
            };
            let plan = lower::lower_network(network, &table, &masks, options);
            let multiprocessor_count = cuda::H100_MULTIPROCESSOR_COUNT;
            let program =
                cuda::Program::new(plan, precision, multiprocessor_count, &Default::default())?;
            return Ok(program.to_string());
        }
        let device = self.hardware.open_device()?;
        device.check_memory(network, &table, batch, mode)?;
        let pass_count = match PASSES.iter().position(|(name, _)| *name == self.stage) {
            Some(index) => index + 1,
            None if self.stage == "graph" => 0,
            None => PASSES.len(),
        };
        let masks = Masks::from_seed(&table, self.seed);
        let options = device.get_lowering_options(batch, mode);
        let text = lower::format_after_passes(network, &table, &masks, options, pass_count)?;
        Ok(text)
    }
}

fn format_parameters(table: &ParameterTable) -> String {
    let rows = table.get_parameters().iter().map(|spec| {
        let (shape, count) = (format!("{:?}", spec.shape), spec.count_parameters());
        [spec.name.clone(), shape, count.to_string()]
    });
    output::format_table(["Tensor", "Stored shape", "Parameters"], rows)
}
