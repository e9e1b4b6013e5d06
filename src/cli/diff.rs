use std::path::PathBuf;

use clap::Args;
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::arguments::{NetworkChanges, Program};
use super::{Result, output};
use crate::lower::Summary;
use crate::network::Network;
use crate::rewrite::{Difference, diff_networks};

#[derive(Args)]
#[command(after_help = "--set and --pass apply only to B.")]
pub struct Diff {
    /// A .net file, a run directory, or the name of one in the standard library
    a: PathBuf,
    /// The network to compare with A
    b: PathBuf,
    #[command(flatten)]
    changes: NetworkChanges,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    a: &'a Totals,
    b: &'a Totals,
    differences: &'a [Difference],
}

impl Diff {
    pub fn run_command(self) -> Result {
        let load = |file, changes| Program { file, changes }.load_network();
        let a = load(self.a, NetworkChanges::default())?;
        let b = load(self.b, self.changes)?;
        let differences = &diff_networks(&a, &b);
        let totals = [&a, &b].map(Totals::new);
        if self.json {
            let [a, b] = &totals;
            return output::print_json(&Report { a, b, differences });
        }
        if differences.is_empty() {
            return output::print_result("The networks are the same.");
        }
        let table = Totals::format_table(["A", "B"], &totals);
        output::print_result(format!("{}\n\n{table}", differences.iter().join("\n")))
    }
}

/// The size of the live network. `layers` excludes the input.
#[derive(Serialize)]
pub struct Totals {
    layers: u64,
    connections: u64,
    parameters: u64,
    multiply_adds: u64,
}

impl Totals {
    pub fn new(network: &Network) -> Self {
        let summary = Summary::new(network, 0, 1);
        Self {
            layers: summary.layers.len() as u64 - 1,
            connections: summary.connections.len() as u64,
            parameters: summary.parameters as u64,
            multiply_adds: summary.multiply_adds,
        }
    }

    pub fn format_table([first, second]: [&str; 2], [a, b]: &[Self; 2]) -> String {
        let rows = [
            ("Layers", a.layers, b.layers),
            ("Connections", a.connections, b.connections),
            ("Parameters", a.parameters, b.parameters),
            ("Multiply-adds", a.multiply_adds, b.multiply_adds),
        ];
        let format_count = |count| HumanCount(count).to_string();
        let rows = rows.map(|(name, a, b)| [name.into(), format_count(a), format_count(b)]);
        output::format_table(["", first, second], rows.into_iter())
    }
}
