use clap::Args;
use serde_json::json;

use super::arguments::Program;
use super::{Result, hints, output};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    program: Program,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run_command(self) -> Result {
        if self.json {
            return self.print_json();
        }
        let (checked, file) = (self.program.check_file()?, &self.program.file);
        output::print_source_notes(file, checked.from_stdlib, &checked.warnings);
        let network = checked.network.map(|network| {
            let layers = &network.get_live_layers()[1..];
            let connections: usize = layers.iter().map(|&id| network.get_inbound(id).len()).sum();
            format!("layers: {}, connections: {connections}", layers.len())
        });
        let runs =
            (checked.run_count > 0).then(|| format!("runs in its sweep: {}", checked.run_count));
        let counts = Vec::from_iter(network.into_iter().chain(runs)).join(", ");
        output::print_result(format_args!("{} compiles ({counts})", file.display()))
    }

    fn print_json(self) -> Result {
        let result = self.program.check_file();
        let diagnostics = result.map_or_else(|errors| errors, |checked| checked.warnings);
        let (ok, truncated) = (!diagnostics.has_errors(), diagnostics.is_truncated());
        let diagnostics = hints::add_flag_hints(&diagnostics);
        let report = json!({ "ok": ok, "diagnostics": diagnostics, "truncated": truncated });
        output::print_json(&report)?;
        match ok {
            true => Ok(()),
            false => Err(format!("{} does not compile", self.program.file.display()).into()),
        }
    }
}
