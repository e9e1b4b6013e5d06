//! Compiles a file's sweeps, with overrides, into cells.

use std::collections::HashSet;
use std::path::Path;

use super::Cell;
use super::cell::{Definition, is_shell_safe};
use super::directory::compute_sha256;
use super::error::{Result, SweepError};
use crate::diagnostic::Diagnostics;
use crate::limits;
use crate::network::{Network, Schedule};
use crate::source::sweeps::{self, GridPoint, SweepOverrides};
use crate::train::{self, Overrides, Settings, TrainError};

/// The epoch limit of a short sweep, unless its file sets `epochs`.
const MAX_SHORT_EPOCH_COUNT: usize = 5;
/// File systems allow 255.
const MAX_NAME_BYTES: usize = 120;

/// Overrides for a file's sweeps.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub variation: SweepOverrides,
    /// Its `recipe`, `data`, `epochs`, `batch`, `lr` and `limit` replace the sweeps' own.
    pub overrides: Overrides,
    pub seeds: Option<usize>,
    /// Drops from the plan, and so from the tables, the runs that this request does not list.
    pub prunes_unlisted_runs: bool,
}

/// A compiled sweep that has no directory yet.
pub struct Design {
    pub cells: Vec<Cell>,
    /// One per cell, without recipes.
    pub networks: Vec<Network>,
    pub warnings: Diagnostics,
    /// Whether the file came from the standard library.
    pub from_stdlib: bool,
    pub(super) prunes_unlisted_runs: bool,
}

impl Design {
    /// Expands the `sweep` blocks of `file`, and compiles every cell.
    pub fn new(file: &Path, request: &Request) -> Result<Self> {
        let (overrides, mut variation) = (&request.overrides, request.variation.clone());
        // An overridden axis would give rows that differ only in their labels.
        let overridden_axes = [
            overrides.recipe.as_ref().map(|_| "recipe"),
            overrides.data.as_ref().map(|_| "data"),
            overrides.epochs.map(|_| "epochs"),
            overrides.batch.map(|_| "batch"),
            overrides.lr.map(|_| "lr"),
            overrides.limit.map(|_| "limit"),
            request.seeds.map(|_| "seeds"),
        ];
        (variation.excluded).extend(overridden_axes.into_iter().flatten());
        let expanded = sweeps::expand_sweeps(file, &variation).map_err(TrainError::from)?;

        let (mut cells, mut networks, mut used_names) = (Vec::new(), Vec::new(), HashSet::new());
        for point in expanded.points {
            let settings = resolve_settings(&point, file, request)?;
            let has_default_batch_size =
                point.network.get_recipes().is_empty() && overrides.batch.or(point.batch).is_none();
            let network = point.network.with_recipes(Vec::new());
            let title = sweeps::format_title(&point.sweep, &point.labels);
            cells.push(Cell {
                name: create_directory_name(&title, &mut used_names),
                sweep: point.sweep,
                labels: point.labels,
                seeds: request.seeds.unwrap_or(point.seeds),
                analyses: point.analyses,
                definition: Definition {
                    network: compute_sha256(&network.to_string()),
                    settings,
                    has_current_defaults: true,
                    has_default_batch_size,
                },
            });
            networks.push(network);
        }
        let run_count = cells.iter().map(|cell| cell.seeds).sum();
        if run_count > limits::MAX_SWEEP_RUNS {
            return Err(SweepError::TooManyRuns(run_count));
        }
        Ok(Self {
            cells,
            networks,
            warnings: expanded.warnings,
            from_stdlib: expanded.from_stdlib,
            prunes_unlisted_runs: request.prunes_unlisted_runs,
        })
    }
}

fn resolve_settings(point: &GridPoint, file: &Path, request: &Request) -> Result<Settings> {
    let (user_overrides, directory) = (&request.overrides, file.parent().unwrap_or("".as_ref()));
    let data = (point.data.as_deref()).map(|data| train::resolve_data_path(data, directory));
    let overrides = Overrides {
        recipe: user_overrides.recipe.clone().or(point.recipe.clone()),
        data: user_overrides.data.clone().or(data.transpose()?),
        epochs: user_overrides.epochs.or(point.epochs),
        batch: user_overrides.batch.or(point.batch),
        lr: user_overrides.lr.or(point.lr),
        limit: user_overrides.limit.or(point.limit),
        ..Overrides::default()
    };
    let mut settings = overrides.resolve_settings(&point.network, &point.base_directory)?;
    if request.variation.short {
        let short_epoch_count = settings.recipe.epochs.min(MAX_SHORT_EPOCH_COUNT);
        settings.recipe.epochs = overrides.epochs.unwrap_or(short_epoch_count);
        settings.recipe.schedule = Schedule::OneCycle;
    }
    Ok(settings)
}

/// Converts `title` to a shell-safe name that differs from `used_names` in more than case.
fn create_directory_name(title: &str, used_names: &mut HashSet<String>) -> String {
    let compact = title.replace(", ", ",").replace(" + ", "+");
    let mut words = Vec::from_iter(compact.split(|character| !is_shell_safe(character)));
    words.retain(|word| !word.is_empty());
    let joined = words.join("_").replace("=_", "=");
    let trimmed = joined.trim_matches(['.', '-', '=']);
    let mut name = match trimmed {
        "" => "all".to_owned(),
        _ => trimmed[..trimmed.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
    };
    let min_length = trimmed.len().min(MAX_NAME_BYTES + 1);
    // A truncated or duplicate name gets a hash suffix.
    while name.len() < min_length || !used_names.insert(name.to_lowercase()) {
        name = format!("{name}-{}", &compute_sha256(title)[..8]);
    }
    name
}
