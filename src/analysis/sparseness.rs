//! Unit selectivity and population sparseness, as excess kurtosis (Tripp 2019, Figure 3B).

use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::responses::{Population, Responses};
use super::statistics::{compute_excess_kurtosis, compute_mean, compute_median};
use super::stimuli::sample_indices;
use super::table::{Row, Table, Tables, merge_objects, row};
use super::{AnalysisError, Observer, Recording, Result, Stimuli, Study};
use crate::random::Key;

/// Each measure with its mean in macaque IT (Lehky et al. 2011, as cited by Tripp).
pub const MONKEY_MEANS: [(&str, f64); 2] = [("selectivity", 3.5), ("sparseness", 12.51)];
/// The kurtosis of fewer values is a constant.
const MIN_SAMPLE_SIZE: usize = 4;

/// Kurtosis grows with sample size, so comparisons need equal sizes.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sampling {
    pub sample_images: Option<usize>,
    /// Drawn from the units that are not silent.
    pub sample_units: Option<usize>,
    pub seed: u64,
}

pub struct PopulationSparseness {
    pub population: Population,
    /// Units with a constant response.
    silent_count: usize,
    /// The index of each sampled unit, and its excess kurtosis over the images.
    selectivity: Vec<(usize, f64)>,
    /// Each image's excess kurtosis over the sampled units, if it is defined.
    sparseness: Vec<Option<f64>>,
}

impl PopulationSparseness {
    fn new(responses: Responses, sampling: Sampling) -> Self {
        let unit_count = responses.population.count_units();
        let measure_unit = |unit| compute_excess_kurtosis(&responses.get_unit_responses(unit));
        let kurtoses: Vec<_> = (0..unit_count).into_par_iter().map(measure_unit).collect();
        let active = Vec::from_iter((0..unit_count).filter(|&unit| kurtoses[unit].is_some()));
        let silent_count = unit_count - active.len();
        let key = Key::new(sampling.seed).fold_name("units");
        let units = sample_indices(active, sampling.sample_units, key);
        let selectivity = (units.iter()).filter_map(|&unit| Some((unit, kurtoses[unit]?)));
        let patterns = responses.values.par_chunks_exact(unit_count);
        let sparseness = patterns.map(|pattern| {
            let values: Vec<f64> = units.iter().map(|&unit| pattern[unit].into()).collect();
            compute_excess_kurtosis(&values).filter(|_| units.len() >= MIN_SAMPLE_SIZE)
        });
        Self {
            selectivity: selectivity.collect(),
            sparseness: sparseness.collect(),
            population: responses.population,
            silent_count,
        }
    }

    /// `measure` is an index into [`MONKEY_MEANS`].
    pub fn list_values(&self, measure: usize) -> Vec<f64> {
        match measure {
            0 => self.selectivity.iter().map(|&(_, value)| value).collect(),
            _ => self.sparseness.iter().flatten().copied().collect(),
        }
    }

    fn build_summary_rows(&self) -> [Row; 2] {
        let Population { run, name, .. } = &self.population;
        let counts = [self.sparseness.len(), self.selectivity.len()];
        [0, 1].map(|index| {
            let ((measure, monkey_mean), values) = (MONKEY_MEANS[index], self.list_values(index));
            let averages = [compute_mean(&values), compute_median(&values)];
            row![run, name, measure; counts, [self.silent_count], averages, [monkey_mean]]
        })
    }
}

pub struct Sparseness {
    /// After sampling.
    pub stimuli: Stimuli,
    settings: serde_json::Value,
    pub populations: Vec<PopulationSparseness>,
}

impl Sparseness {
    pub fn new(
        study: &Study,
        stimuli: Stimuli,
        recording: Recording,
        sampling: Sampling,
        observer: Observer,
    ) -> Result<Self> {
        let key = Key::new(sampling.seed).fold_name("images");
        let stimuli = stimuli.sample_images(sampling.sample_images, key);
        if let count @ ..MIN_SAMPLE_SIZE = stimuli.names.len() {
            let message = format!("kurtosis needs {MIN_SAMPLE_SIZE} images, not {count}");
            return Err(AnalysisError::InvalidInput(message));
        }
        let measure = |responses| PopulationSparseness::new(responses, sampling);
        Ok(Self {
            populations: recording.map_populations(study, &stimuli, &[1.0], observer, measure)?,
            settings: merge_objects(json!([stimuli, recording, sampling])),
            stimuli,
        })
    }

    pub fn build_tables(&self) -> Tables<'_> {
        let summary = "run population measure images units silent mean median monkey_mean";
        let units = "run population layer channel y x selectivity";
        let images = "run population image sparseness";
        let list_summary_rows = || (self.populations.iter()).flat_map(|p| p.build_summary_rows());
        Tables {
            analysis: "sparseness",
            settings: self.settings.clone(),
            tables: vec![
                Table::new("summary", summary, list_summary_rows),
                Table::new("units", units, || self.list_unit_rows()),
                Table::new("images", images, || self.list_image_rows()),
            ],
            notes: self.list_notes().collect(),
        }
    }

    fn list_unit_rows(&self) -> impl Iterator<Item = Row> {
        self.populations.iter().flat_map(|entry| {
            (entry.selectivity.iter())
                .map(|&(unit, value)| row![; entry.population.format_unit_cells(unit), [value]])
        })
    }

    fn list_image_rows(&self) -> impl Iterator<Item = Row> {
        self.populations.iter().flat_map(|entry| {
            let Population { run, name, .. } = &entry.population;
            let images = self.stimuli.names.iter().zip(&entry.sparseness);
            images.map(move |(image, sparseness)| row![run, name, image, sparseness])
        })
    }

    fn list_notes(&self) -> impl Iterator<Item = String> {
        self.populations.iter().filter_map(|entry| {
            let images = self.stimuli.names.iter().zip(&entry.sparseness);
            let undefined = images.filter(|(_, value)| value.is_none());
            let undefined = Vec::from_iter(undefined.map(|(image, _)| image.as_str())).join(", ");
            let reason = match entry.selectivity.len() {
                MIN_SAMPLE_SIZE.. if undefined.is_empty() => return None,
                MIN_SAMPLE_SIZE.. => format!("all units have equal responses to {undefined}"),
                count => format!("sparseness needs {MIN_SAMPLE_SIZE} active units, not {count}"),
            };
            Some(format!("{}: {reason}.", entry.population.format_title()))
        })
    }
}
