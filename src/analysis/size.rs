//! The size-tuning bandwidth of units (Tripp 2019, Figure 3A).

use rayon::prelude::*;
use serde_json::json;

use super::responses::{Population, Responses};
use super::statistics::{compute_median, has_variance};
use super::table::{Row, Table, Tables, merge_objects, row};
use super::{Observer, Recording, Result, Stimuli, Study};

/// The sizes range from 1/32 of the input to all of it.
const SIZE_COUNT: usize = 11;
const OCTAVE_STEP: f64 = 0.5;
/// Bandwidths of at least this many octaves share one bin, as in the macaque data.
pub const MAX_BANDWIDTH_BIN: usize = 4;

/// Each size as a fraction of the largest.
fn list_scales() -> [f64; SIZE_COUNT] {
    std::array::from_fn(|index| (-OCTAVE_STEP * (SIZE_COUNT - 1 - index) as f64).exp2())
}

/// The full width at half maximum of a size-tuning curve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bandwidth {
    pub octaves: f64,
    /// The response exceeds half the peak at the smallest or the largest size.
    pub is_censored: bool,
}

impl Bandwidth {
    /// Interpolates `curve` linearly. Its sizes are half an octave apart.
    pub fn from_curve(curve: &[f64]) -> Option<Self> {
        let peak = find_first_peak(curve).filter(|&peak| curve[peak] > 0.0)?;
        let half = curve[peak] / 2.0;
        let smaller: Vec<_> = curve[..=peak].iter().rev().copied().collect();
        let (mut step_count, mut is_censored) = (0.0, false);
        for side in [&smaller, &curve[peak..]] {
            let crossing = side.iter().position(|&response| response <= half);
            is_censored |= crossing.is_none();
            step_count += crossing.map_or((side.len() - 1) as f64, |index| {
                index as f64 - (half - side[index]) / (side[index - 1] - side[index])
            });
        }
        Some(Self {
            octaves: OCTAVE_STEP * step_count,
            is_censored,
        })
    }
}

fn find_first_peak(values: &[f64]) -> Option<usize> {
    (0..values.len()).reduce(|a, b| if values[b] > values[a] { b } else { a })
}

/// One unit's tuning for its preferred image.
struct Unit {
    index: usize,
    /// The position of the peak in `[image][size]`.
    peak_index: usize,
    peak: f64,
    bandwidth: Bandwidth,
}

pub struct PopulationSizes {
    pub population: Population,
    /// Excludes silent units.
    units: Vec<Unit>,
}

impl PopulationSizes {
    fn new(responses: Responses) -> Self {
        let indices = (0..responses.population.count_units()).into_par_iter();
        let units = indices.filter_map(|index| {
            let values = responses.get_unit_responses(index);
            let peak_index = find_first_peak(&values).filter(|_| has_variance(&values))?;
            let curve = &values.as_chunks::<SIZE_COUNT>().0[peak_index / SIZE_COUNT];
            Some(Unit {
                index,
                peak_index,
                peak: values[peak_index],
                bandwidth: Bandwidth::from_curve(curve)?,
            })
        });
        let (units, population) = (units.collect(), responses.population);
        Self { population, units }
    }

    pub fn count_silent(&self) -> usize {
        self.population.count_units() - self.units.len()
    }

    /// The unit count per octave of bandwidth.
    pub fn compute_histogram(&self) -> [usize; MAX_BANDWIDTH_BIN + 1] {
        let mut counts = [0; _];
        for unit in &self.units {
            counts[MAX_BANDWIDTH_BIN.min(unit.bandwidth.octaves as usize)] += 1;
        }
        counts
    }

    fn build_summary_row(&self) -> Row {
        let bandwidths = || self.units.iter().map(|unit| unit.bandwidth);
        let median = compute_median(&Vec::from_iter(bandwidths().map(|width| width.octaves)));
        let censored_count = bandwidths().filter(|width| width.is_censored).count();
        let counts = [self.units.len(), self.count_silent(), censored_count];
        row![self.population.run, self.population.name; counts, [median], self.compute_histogram()]
    }
}

pub struct Sizes {
    pub stimuli: Stimuli,
    recording: Recording,
    pub populations: Vec<PopulationSizes>,
}

impl Sizes {
    pub fn new(
        study: &Study,
        stimuli: Stimuli,
        recording: Recording,
        observer: Observer,
    ) -> Result<Self> {
        let (scales, measure) = (list_scales(), PopulationSizes::new);
        Ok(Self {
            populations: recording.map_populations(study, &stimuli, &scales, observer, measure)?,
            stimuli,
            recording,
        })
    }

    pub fn build_tables(&self) -> Tables<'_> {
        let summary = "run population units silent cut median_octaves \
                       under_1 from_1 from_2 from_3 from_4";
        let units = "run population layer channel y x image size peak octaves cut";
        let list_summary_rows =
            || (self.populations.iter()).map(PopulationSizes::build_summary_row);
        let settings = json!([self.stimuli, self.recording, { "sizes": list_scales() }]);
        Tables {
            analysis: "size",
            settings: merge_objects(settings),
            tables: vec![
                Table::new("summary", summary, list_summary_rows),
                Table::new("units", units, || self.list_unit_rows()),
            ],
            notes: Vec::new(),
        }
    }

    fn list_unit_rows(&self) -> impl Iterator<Item = Row> {
        self.populations.iter().flat_map(move |entry| {
            entry.units.iter().map(move |unit| {
                let image = &self.stimuli.names[unit.peak_index / SIZE_COUNT];
                let (size, width) = (list_scales()[unit.peak_index % SIZE_COUNT], unit.bandwidth);
                let tuning = row![image, size, unit.peak, width.octaves, width.is_censored];
                [entry.population.format_unit_cells(unit.index), tuning].concat()
            })
        })
    }
}
