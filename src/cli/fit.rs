use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;

use super::arguments::Program;
use super::{Result, output, rewrite};
use crate::anatomy::Report;
use crate::diagnostic::format_list;

#[derive(Args)]
pub struct Fit {
    #[command(flatten)]
    program: Program,
    /// Path of the solved file [default: standard output, with the report on standard error]
    #[arg(long, short, value_name = "OUT")]
    out: Option<PathBuf>,
    /// Overwrite OUT if it exists
    #[arg(long)]
    force: bool,
    /// Seed of the channel subsets, as in `train`, which determine the neurons kept
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Print only the report, as one JSON object
    #[arg(long)]
    json: bool,
}

impl Fit {
    pub fn run_command(self) -> Result {
        let compiled = self.program.compile_file()?;
        let Some(fit) = &compiled.fit else {
            let file = self.program.file.display();
            let remedy = "give its layers `neurons`, `inputs` or `rf`";
            return Err(format!("{file} has no anatomy to fit: {remedy}").into());
        };
        if compiled.original.is_some() {
            output::print_note("The report describes the solved network before any pass.");
        }
        let (report, text) = (fit.measure_network(self.seed), compiled.network.to_string());
        if !report.truncated.is_empty() {
            output::print_note(format_args!(
                "warning: the input's `shape` is too small for the {}. Taps that read only padding \
                 are not stored.",
                format_list(&report.truncated, "and")
            ));
        }
        let out = self.out.filter(|out| out != "-");
        if let Some(out) = &out {
            rewrite::save_network(&compiled, out, &text, self.force)?;
        }
        match (self.json, out) {
            (true, _) => output::print_json(&report),
            (false, Some(_)) => output::print_result(format_report(&report)),
            (false, None) => {
                output::print_note(format_report(&report));
                output::print_result(text.trim_end())
            }
        }
    }
}

fn format_report(report: &Report) -> String {
    let comparisons = report.comparisons.iter().map(|row| {
        let [target, result] = [row.target, row.result].map(format_value);
        let ratio = format!("{:.2}", row.result / row.target);
        [row.get_title(), target, result, ratio]
    });
    let mut removed =
        (report.removed_items.iter()).map(|r| format!("Removed {}: {}", r.name, r.reason));
    let rms = report.rms.iter().map(|(measure, rms)| {
        let declared = format!("{:.3}", report.declared_rms[measure]);
        [measure.get_label().into(), format!("{rms:.3}"), declared]
    });
    let sections = [
        output::format_table(["Worst first", "Anatomy", "Network", "Ratio"], comparisons),
        removed.join("\n"),
        output::format_table(["Measure", "RMS log error", "With declared kernels"], rms),
    ];
    sections.iter().filter(|text| !text.is_empty()).join("\n\n")
}

/// Formats `value` with at least three significant digits, and no exponent.
fn format_value(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}
