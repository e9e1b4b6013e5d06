//! Tests of filter similarity against distance: per run, across runs and between architectures.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::pairs::MEASURES;
use super::run::{Modules, RunFilters};
use crate::analysis::statistics::{self, compute_mann_whitney};
use crate::analysis::table::Findings;
use crate::analysis::{ACCURACIES, Architecture, Study};

pub const STREAM_COMPARISON: &str = "same stream against different streams";
pub const DISTANCE_COMPARISON: &str = "between distances";
pub const MEDIAN_COMPARISON: &str = "same-stream medians";

/// The index measures and the tuning measures, whose module sizes the paper compares.
pub const MODULE_MEASURES: [[usize; 2]; 2] = [[0, 1], [2, 3]];

pub fn format_comparison(first: &str, second: impl std::fmt::Display) -> String {
    format!("{first} against {second}")
}

pub fn format_accuracy_comparison(accuracy: usize) -> String {
    format!("same-stream median with {}", ACCURACIES[accuracy])
}

pub(super) fn run_tests(study: &Study, runs: &[RunFilters]) -> Findings {
    let mut findings = Findings::default();
    for (name, run) in study.zip_names(runs) {
        for (measure, modules) in MEASURES.iter().zip(&run.modules) {
            let mut add = |label: &str, test| findings.add_test([name, measure.name, label], test);
            add(STREAM_COMPARISON, modules.stream_test);
            add(DISTANCE_COMPARISON, modules.distance_test);
            for (distance, &test) in &modules.against_zero {
                add(&format_comparison("distance 0", distance), Some(test));
            }
        }
    }
    let select_replicates = |architecture| Replicates::new(study, runs, architecture);
    let architectures = Vec::from_iter(study.iter_replicated().map(select_replicates));
    for replicates in &architectures {
        (0..MEASURES.len()).for_each(|measure| replicates.test_medians(measure, &mut findings));
        replicates.test_module_sizes(&mut findings);
    }
    for [first, second] in architectures.iter().array_combinations() {
        let subject = format_comparison(first.name, second.name);
        for (measure_index, measure) in MEASURES.iter().enumerate() {
            let [a, b] = [first, second].map(|runs| runs.list_stream_medians(measure_index));
            let key = [&subject, measure.name, MEDIAN_COMPARISON];
            findings.add_test(key, compute_mann_whitney(&a, &b));
        }
    }
    findings
}

/// The runs of one architecture. Each `measure` parameter is an index into [`MEASURES`].
pub struct Replicates<'a> {
    pub name: &'a str,
    runs: Vec<&'a RunFilters>,
    /// For each run, in the order of [`ACCURACIES`].
    accuracies: Vec<[Option<f64>; 2]>,
}

impl<'a> Replicates<'a> {
    pub fn new(study: &Study, runs: &'a [RunFilters], architecture: &'a Architecture) -> Self {
        let study_runs = architecture.select_runs(&study.runs);
        let accuracies = study_runs.map(|run| [0, 1].map(|index| run.get_accuracy(index)));
        Self {
            name: &architecture.name,
            runs: architecture.select_runs(runs).collect(),
            accuracies: accuracies.collect(),
        }
    }

    pub fn iter_modules(&self, measure: usize) -> impl Iterator<Item = &Modules> {
        self.runs.iter().map(move |run| &run.modules[measure])
    }

    /// The same-stream median of each run that has one.
    pub fn list_stream_medians(&self, measure: usize) -> Vec<f64> {
        let modules = self.iter_modules(measure);
        modules.filter_map(|run| run.get_median(0)).collect()
    }

    /// The same-stream median and the accuracy of each run that has both.
    pub fn list_accuracy_points(&self, measure: usize, accuracy: usize) -> Vec<(f64, f64)> {
        (self.iter_modules(measure).zip(&self.accuracies))
            .filter_map(|(run, accuracies)| run.get_median(0).zip(accuracies[accuracy]))
            .collect()
    }

    pub fn list_module_sizes(&self, measure: usize) -> Vec<f64> {
        let modules = self.iter_modules(measure);
        modules.filter_map(|run| Some(run.size? as f64)).collect()
    }

    /// Each run contributes its medians, and is excluded from a test if one is missing.
    fn test_medians(&self, measure: usize, findings: &mut Findings) {
        let measure_name = MEASURES[measure].name;
        let mut add = |label: &str, test| findings.add_test([self.name, measure_name, label], test);
        let runs = || self.iter_modules(measure);
        let test_paired = |get_other: &dyn Fn(&Modules) -> Option<f64>| {
            let differences = runs().filter_map(|run| Some(run.get_median(0)? - get_other(run)?));
            statistics::compute_wilcoxon(&Vec::from_iter(differences))
        };
        let stream_test = test_paired(&Modules::get_different_median);
        add(STREAM_COMPARISON, stream_test);
        let distances = BTreeSet::from_iter(runs().flat_map(|run| run.by_distance.keys()));
        let get_medians = |run: &Modules| distances.iter().map(|&&d| run.get_median(d)).collect();
        let medians = Vec::from_iter(runs().filter_map(get_medians));
        add(DISTANCE_COMPARISON, statistics::compute_friedman(&medians));
        for &distance in distances.into_iter().filter(|&&distance| distance > 0) {
            let test = test_paired(&|run| run.get_median(distance));
            add(&format_comparison("distance 0", distance), test);
        }
        for accuracy in 0..ACCURACIES.len() {
            let points = self.list_accuracy_points(measure, accuracy);
            let (medians, accuracies): (Vec<_>, Vec<_>) = points.into_iter().unzip();
            let test = statistics::compute_spearman(&medians, &accuracies);
            add(&format_accuracy_comparison(accuracy), test);
        }
    }

    fn test_module_sizes(&self, findings: &mut Findings) {
        let mut add = |label: &str, [a, b]: &[Vec<f64>; 2]| {
            let key = [self.name, "module size", label];
            findings.add_test(key, compute_mann_whitney(a, b));
        };
        let pooled = MODULE_MEASURES.map(|[a, b]| {
            let sizes = [a, b].map(|measure| self.list_module_sizes(measure));
            let label = format_comparison(MEASURES[a].name, MEASURES[b].name);
            add(&label, &sizes);
            sizes.concat()
        });
        add("index against tuning", &pooled);
    }
}
