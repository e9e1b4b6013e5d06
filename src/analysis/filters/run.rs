//! The filter measurements and tests of one run.

use std::collections::BTreeMap;

use serde::Serialize;

use super::bank::{Filter, collect_filters, compute_responses};
use super::distance::Distances;
use super::pairs::{ByMeasure, Pair, compare_all_pairs};
use crate::analysis::statistics::{self, BoxStatistics, TestResult, compute_mann_whitney};
use crate::analysis::{HeldOutOptions, Result};
use crate::data::Images;
use crate::train::Model;

pub const DEFAULT_FLAT_THRESHOLD: f64 = 0.05;

#[derive(Clone, Debug, Serialize)]
pub struct Options {
    /// Layer patterns. If empty, every layer that reads the input.
    pub layers: Vec<String>,
    /// A filter is flat if its weight deviation is at most this fraction of the maximum.
    pub flat: f64,
    /// The images for dR. `None` omits that measure.
    #[serde(flatten)]
    pub images: Option<HeldOutOptions>,
}

pub struct RunFilters {
    pub filters: Vec<Filter>,
    pub pairs: Vec<Pair>,
    pub modules: ByMeasure<Modules>,
    /// For dR.
    pub image_count: usize,
}

impl RunFilters {
    pub fn new(model: &Model, options: &Options, images: Option<&Images>) -> Result<Self> {
        let filters = collect_filters(model, &options.layers, options.flat)?;
        let responses = match images {
            Some(images) => compute_responses(model, &filters, images)?,
            None => vec![Vec::new(); filters.len()],
        };
        let distances = Distances::new(model, filters.iter().map(|f| (f.layer, f.channel)));
        let pairs = compare_all_pairs(&filters, &responses, &distances);
        Ok(Self {
            modules: std::array::from_fn(|measure| Modules::new(&pairs, measure)),
            image_count: responses.iter().map(Vec::len).max().unwrap_or(0),
            filters,
            pairs,
        })
    }

    pub fn count_flat(&self) -> usize {
        self.filters.iter().filter(|f| f.tuning.is_none()).count()
    }
}

/// One measure's pair differences, grouped by filter distance.
#[derive(Clone, Debug)]
pub struct Modules {
    pub by_distance: BTreeMap<usize, BoxStatistics>,
    different_streams: Option<BoxStatistics>,
    pub stream_test: Option<TestResult>,
    pub distance_test: Option<TestResult>,
    /// The tests of distance 0 against each other distance.
    pub against_zero: BTreeMap<usize, TestResult>,
    /// The last distance before the first that differs from 0, if `distance_test` is significant.
    pub size: Option<usize>,
}

impl Modules {
    fn new(pairs: &[Pair], measure: usize) -> Self {
        let mut groups = BTreeMap::<usize, Vec<f64>>::new();
        for pair in pairs {
            if let Some(difference) = pair.differences[measure] {
                groups.entry(pair.distance).or_default().push(difference);
            }
        }
        let same = groups.get(&0).map_or(&[][..], Vec::as_slice);
        let different: Vec<_> = groups.range(1..).flat_map(|(_, g)| g).copied().collect();
        let against_zero: BTreeMap<_, _> = (groups.range(1..))
            .filter_map(|(&distance, group)| Some((distance, compute_mann_whitney(same, group)?)))
            .collect();
        let by_distance = (groups.iter())
            .filter_map(|(&distance, group)| Some((distance, BoxStatistics::from_values(group)?)));
        let samples = Vec::from_iter(groups.values().cloned());
        let distance_test = statistics::compute_kruskal_wallis(&samples);
        let insignificant = (against_zero.iter()).take_while(|(_, test)| !test.is_significant());
        let has_module = !same.is_empty() && distance_test.is_some_and(TestResult::is_significant);
        Self {
            by_distance: by_distance.collect(),
            different_streams: BoxStatistics::from_values(&different),
            stream_test: compute_mann_whitney(same, &different),
            size: has_module.then(|| insignificant.last().map_or(0, |(&distance, _)| distance)),
            distance_test,
            against_zero,
        }
    }

    pub fn get_median(&self, distance: usize) -> Option<f64> {
        Some(self.by_distance.get(&distance)?.get_median())
    }

    /// The same-stream pairs, and the different-stream pairs.
    pub fn get_stream_groups(&self) -> [Option<BoxStatistics>; 2] {
        [self.by_distance.get(&0).copied(), self.different_streams]
    }

    pub fn get_different_median(&self) -> Option<f64> {
        Some(self.different_streams?.get_median())
    }
}
