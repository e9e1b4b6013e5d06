use serde::{Deserialize, Serialize};

use super::error::{Result, SweepError};
use crate::limits;
use crate::network::Network;
use crate::source::sweeps::{self, Analysis, Assignments};
use crate::train::{Device, Job, Settings};

/// One combination of a grid's values. Its runs differ only in their seeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// The name of its directory, which is shell-safe.
    pub name: String,
    /// The name of its block, which may be empty.
    pub sweep: String,
    pub labels: Assignments,
    pub seeds: usize,
    pub analyses: Vec<Analysis>,
    pub(super) definition: Definition,
}

/// Everything that determines the weights of a cell's runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    /// The SHA-256 of its `network.net`.
    pub network: String,
    /// The settings of seed 0.
    pub settings: Settings,
    /// If absent, the runs have the default layout rules, augmentation and cropping of format 1.
    #[serde(default)]
    pub has_current_defaults: bool,
    /// Whether the batch size is the built-in recipe's, which a run lowers for a small data set.
    #[serde(default)]
    pub has_default_batch_size: bool,
}

impl Cell {
    /// The block's name and the labels, for display.
    pub fn get_title(&self) -> String {
        match sweeps::format_title(&self.sweep, &self.labels) {
            title if title.is_empty() => self.name.clone(),
            title => title,
        }
    }

    pub fn get_settings(&self) -> &Settings {
        &self.definition.settings
    }

    /// The job of seed 0.
    pub(super) fn create_job(&self, network: Network, device: Device) -> Job {
        let settings = self.get_settings();
        let mut job = Job::new(network.with_recipes(vec![settings.recipe.clone()]), device);
        job.overrides.limit = settings.limit;
        job.uses_format_1_defaults = !self.definition.has_current_defaults;
        job.has_default_batch_size = self.definition.has_default_batch_size;
        job
    }

    /// Whether the name is safe in a path and a script, and the counts are in range.
    pub(super) fn is_valid(&self) -> bool {
        self.name.starts_with(|first| !".-".contains(first))
            && self.name.chars().all(is_shell_safe)
            && self.seeds <= limits::MAX_SWEEP_RUNS
            && self.get_settings().recipe.epochs > 0
    }

    /// Whether each comma-separated part of `pattern` is the block's name or one of the labels.
    fn matches_pattern(&self, pattern: &str) -> bool {
        let matches_part = |part: &str| {
            part == self.sweep
                || self.name.split(',').any(|name_part| name_part == part)
                || (part.split_once('=')).is_some_and(|(name, value)| self.has_label(name, value))
        };
        pattern == self.get_title() || pattern.split(',').map(str::trim).all(matches_part)
    }

    /// Numbers compare by value, so `1e-3` is `0.001`.
    fn has_label(&self, name: &str, value: &str) -> bool {
        let value = value.trim().trim_matches('"');
        let number = value.parse::<f64>().ok();
        self.labels.iter().any(|(axis, label)| {
            axis == name.trim()
                && (label == value || number.is_some() && label.parse().ok() == number)
        })
    }
}

pub fn is_shell_safe(character: char) -> bool {
    character.is_alphanumeric() || "_.,=+-".contains(character)
}

/// The cells that match any of `patterns`, or all of them if there are none.
pub fn select_cells<'a>(cells: &'a [Cell], patterns: &[String]) -> Result<Vec<&'a Cell>> {
    let is_unmatched = |pattern: &&String| !cells.iter().any(|cell| cell.matches_pattern(pattern));
    if let Some(pattern) = patterns.iter().find(is_unmatched) {
        let names: Vec<&str> = cells.iter().map(|cell| cell.name.as_str()).collect();
        let help = match pattern.contains(',') {
            true => "a cell must match all its parts".into(),
            false => crate::diagnostic::suggest_choices(pattern, &names),
        };
        let pattern = pattern.clone();
        return Err(SweepError::NoMatch { pattern, help });
    }
    let has_match = |cell: &Cell| patterns.iter().any(|pattern| cell.matches_pattern(pattern));
    let is_selected = |cell: &&Cell| patterns.is_empty() || has_match(cell);
    Ok(cells.iter().filter(is_selected).collect())
}
