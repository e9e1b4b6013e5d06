use std::path::Path;

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;
use serde::Serialize;

use super::arguments::{MAX_BATCH_SIZE, Program, create_count_parser};
use super::{Result, output};
use crate::lower::Summary;
use crate::network::RemovedItem;
use crate::source::Compilation;
use crate::train::Provenance;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    program: Program,
    /// The batch size for the memory estimate [default: the first recipe's]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Seeds the channel subsets, as in `train` [default: a run's, or 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run_command(self) -> Result {
        let Compilation { network, fit, .. } = self.program.compile_file()?;
        let recipe = network.get_recipes().first().cloned().unwrap_or_default();
        let seed = (self.seed).map_or_else(|| read_seed(&self.program.file), Ok)?;
        let summary = Summary::new(&network, seed, self.batch.unwrap_or(recipe.batch));
        let unfitted = fit.map(|fit| fit.removed_items).unwrap_or_default();
        let report = Report {
            summary: &summary,
            removed: [unfitted, network.list_removed_items()].concat(),
        };
        if self.json {
            return output::print_json(&report);
        }
        let parts = [
            format_layers(&summary),
            format_connections(&summary),
            format_removed_items(&report),
            format_totals(&summary),
        ];
        output::print_result(parts.iter().filter(|part| !part.is_empty()).join("\n\n"))
    }
}

/// The seed of the run at `path`, which decides the channels that it computes. A file has seed 0.
pub fn read_seed(path: &Path) -> Result<u64> {
    let seed = Provenance::find_record(path)?.and_then(|record| record.flags.seed);
    Ok(seed.unwrap_or(0))
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    removed: Vec<RemovedItem>,
}

fn format_count(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

fn format_layers(summary: &Summary) -> String {
    let rows = summary.layers.iter().map(|layer| {
        let map = format!("{}×{}", layer.height, layer.width);
        let (channels, field) = (
            layer.channels.to_string(),
            layer.receptive_field.to_string(),
        );
        [layer.name.clone(), channels, map, field]
    });
    output::format_table(["Layer", "Channels", "Map", "Receptive field"], rows)
}

fn format_connections(summary: &Summary) -> String {
    let header = [
        "Connection",
        "Kernel",
        "Stride",
        "Channels",
        "c",
        "sigma",
        "Parameters",
        "Effective",
        "Multiply-adds",
        "Format",
    ];
    let rows = summary.connections.iter().map(|connection| {
        [
            format!("{} -> {}", connection.source, connection.target),
            connection.kernel.to_string(),
            connection.stride.to_string(),
            connection.source_channels.to_string(),
            format!("{:.3}", connection.c),
            format!("{:.3}", connection.sigma),
            format_count(connection.parameters),
            format_count(connection.live_parameters),
            HumanCount(connection.multiply_adds).to_string(),
            if connection.sparse { "sparse" } else { "dense" }.into(),
        ]
    });
    output::format_table(header, rows)
}

fn format_removed_items(Report { summary, removed }: &Report) -> String {
    let format_item = |item: &RemovedItem| format!("Removed {}: {}", item.name, item.reason);
    let narrowed = (summary.layers.iter()).filter(|layer| layer.live_channels < layer.channels);
    let channels = narrowed.map(|layer| {
        let (name, count) = (&layer.name, layer.channels - layer.live_channels);
        format!("Removed {count} of the channels of {name}: no connection reads them")
    });
    removed.iter().map(format_item).chain(channels).join("\n")
}

fn format_totals(summary: &Summary) -> String {
    format!(
        "Parameters     {} ({} effective)\n\
         Multiply-adds  {} per image\n\
         Memory         {} to train at batch {}",
        format_count(summary.parameters),
        format_count(summary.live_parameters),
        HumanCount(summary.multiply_adds),
        HumanBytes(summary.memory as u64),
        summary.batch,
    )
}
