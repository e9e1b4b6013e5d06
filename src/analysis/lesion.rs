//! The accuracy drop from silencing parts of a network (Tamura 2025, Figure 8).

pub use super::targets::Targets;

use std::collections::HashMap;

use serde::Serialize;
use serde_json::json;

use super::ablation::AblationRunner;
use super::filters::{ByMeasure, Filters, MAX_FILTERS, MEASURES, RunFilters};
use super::statistics::{TestResult, compute_spearman, compute_wilcoxon};
use super::statistics::{compute_deviation, compute_mean, compute_median};
use super::table::{Findings, Row, Table, Tables, row};
use super::targets::Lesion;
use super::{ACCURACIES, Architecture, HeldOutOptions, Observer, Progress, Result, Study};
use crate::backend::MetricSums;
use crate::data::{Images, Pass};
use crate::network::LayerId;
use crate::train::{Device, Model};

const BATCH_SIZE: usize = 128;
/// The stream count that a run needs to enter the cross-run test, as in the paper.
pub const MIN_STREAMS: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Options {
    #[serde(flatten)]
    pub targets: Targets,
    #[serde(flatten)]
    pub images: HeldOutOptions,
}

/// An index into [`MEASURES`], and one into [`ACCURACIES`].
pub type Variables = (usize, usize);

#[derive(Clone, Default)]
pub struct LesionResult {
    pub name: String,
    pub sums: MetricSums,
    /// Intact minus lesioned accuracy, for each of [`ACCURACIES`].
    pub drop: [f64; 2],
    /// The medians over the filter pairs, if the lesion is one first-layer stream.
    differences: ByMeasure<Option<f64>>,
}

pub struct RunLesions {
    pub intact: LesionResult,
    pub results: Vec<LesionResult>,
}

impl RunLesions {
    fn new(
        model: &Model,
        device: &Device,
        lesions: &[Lesion],
        images: &Images,
        filters: Option<&RunFilters>,
        mut on_progress: impl FnMut(usize),
    ) -> Result<Self> {
        let image_count = images.get_labels().len();
        let batch_size = BATCH_SIZE.min(image_count);
        let mut runner = AblationRunner::from_lesions(model, device, batch_size, lesions)?;
        let mut intact = LesionResult::default();
        let mut results = vec![intact.clone(); lesions.len()];
        let pass = Pass::plain(images, batch_size);
        pass.for_each(0..pass.batches(), |batch| -> Result<()> {
            on_progress(intact.sums.image_count);
            intact.sums += runner.evaluate_intact_model(batch)?;
            for (lesion, result) in lesions.iter().zip(&mut results) {
                result.sums += runner.evaluate_lesion(batch, lesion)?;
            }
            Ok(())
        })?;
        intact.name = "(intact)".into();
        let streams = filters.map_or_default(group_stream_differences);
        let compute_drop = |(before, after)| (before as f64 - after as f64) / image_count as f64;
        for (lesion, result) in lesions.iter().zip(&mut results) {
            let (before, after) = (intact.sums, result.sums);
            result.name.clone_from(&lesion.name);
            result.drop = [(before.top1, after.top1), (before.top5, after.top5)].map(compute_drop);
            if let [layer] = lesion.layers[..]
                && let Some(differences) = streams.get(&layer)
            {
                result.differences = differences.each_ref().map(|values| compute_median(values));
            }
        }
        Ok(Self { intact, results })
    }

    /// The filter difference and the accuracy drop of each silenced stream.
    pub fn list_points(&self, (measure, accuracy): Variables) -> impl Iterator<Item = (f64, f64)> {
        let results = self.results.iter();
        results
            .filter_map(move |result| Some((result.differences[measure]?, result.drop[accuracy])))
    }

    pub fn compute_correlation(&self, variables: Variables) -> Option<TestResult> {
        let (differences, drops): (Vec<_>, Vec<_>) = self.list_points(variables).unzip();
        compute_spearman(&differences, &drops)
    }
}

pub struct Lesions<'a> {
    pub study: &'a Study,
    /// One per run of `study`.
    pub runs: Vec<RunLesions>,
    settings: serde_json::Value,
    findings: Findings,
    notes: Vec<String>,
}

impl<'a> Lesions<'a> {
    /// `filters` is `None` if their count exceeds [`MAX_FILTERS`].
    pub fn new(
        study: &'a Study,
        filters: Option<&Filters>,
        options: Options,
        observer: Observer,
    ) -> Result<Self> {
        let networks = study.architectures.iter().map(|entry| &entry.network);
        let lesions = networks.map(|network| options.targets.resolve_lesions(network));
        let lesions = lesions.collect::<Result<Vec<_>>>()?;
        let (mut runs, mut notes) = (Vec::new(), Vec::new());
        if filters.is_none() {
            notes.push(format!(
                "A run has over {MAX_FILTERS} first-layer filters, so lesions are not compared \
                 with filter similarity."
            ));
        }
        for (index, run) in study.runs.iter().enumerate() {
            let (model, lesions) = (&run.load_model()?, &lesions[run.architecture]);
            let images = &(options.images).open_images(run, model, &mut notes, observer)?;
            let task = &format!("lesions of {}", run.name);
            let total = images.get_labels().len();
            let report = |done| observer(Progress::Working { task, done, total });
            let filters = filters.map(|filters| &filters.runs[index]);
            let device = &study.open_device()?;
            let results = RunLesions::new(model, device, lesions, images, filters, report)?;
            runs.push(results);
        }
        let mut settings = json!(options);
        settings["flat"] = filters.map(|filters| filters.options.flat).into();
        Ok(Self {
            findings: run_tests(study, &runs),
            study,
            runs,
            settings,
            notes,
        })
    }

    pub fn build_tables(&self) -> Tables<'_> {
        let lesions = "run lesion images top1 top5 loss top1_drop top5_drop";
        let streams = "run lesion top1_drop top5_drop dOI dCI dpO dpH dR dW dWas dWhist dpP";
        let pooled = "architecture measure accuracy runs mean_r deviation_r";
        Tables {
            analysis: "lesion",
            settings: self.settings.clone(),
            tables: vec![
                Table::new("lesions", lesions, || self.list_lesion_rows()),
                Table::new("streams", streams, || self.list_stream_rows()),
                Table::new("correlations", pooled, || self.list_correlation_rows()),
                self.findings.build_table(),
                self.study.build_run_table(),
            ],
            notes: self.notes.clone(),
        }
    }

    fn iter_results(&self) -> impl Iterator<Item = (&str, &LesionResult)> {
        self.study.zip_names(&self.runs).flat_map(|(name, run)| {
            let results = [&run.intact].into_iter().chain(&run.results);
            results.map(move |result| (name, result))
        })
    }

    fn list_lesion_rows(&self) -> impl Iterator<Item = Row> {
        self.iter_results().map(|(run, result)| {
            let (sums, count) = (result.sums, result.sums.image_count);
            let means = [sums.top1 as f64, sums.top5 as f64, sums.loss].map(|x| x / count as f64);
            row![run, result.name, count; means, result.drop]
        })
    }

    fn list_stream_rows(&self) -> impl Iterator<Item = Row> {
        self.iter_results()
            .filter(|(_, result)| result.differences.iter().any(Option::is_some))
            .map(|(run, result)| row![run, result.name; result.drop, result.differences])
    }

    fn list_correlation_rows(&self) -> impl Iterator<Item = Row> {
        self.study.iter_replicated().flat_map(move |architecture| {
            iter_variables().map(move |(variables, measure, accuracy)| {
                let r = &list_correlations(architecture, &self.runs, variables);
                let moments = [compute_mean(r), compute_deviation(r)];
                row![architecture.name, measure, accuracy, r.len(); moments]
            })
        })
    }
}

/// Spearman's r for each run of `architecture` that has [`MIN_STREAMS`] streams.
pub fn list_correlations(
    architecture: &Architecture,
    runs: &[RunLesions],
    variables: Variables,
) -> Vec<f64> {
    (architecture.select_runs(runs))
        .filter_map(|run| run.compute_correlation(variables))
        .filter(|test| test.n >= MIN_STREAMS)
        // Rounding error must not give a zero a sign, or break a tie.
        .map(|test| (test.statistic * 1e12).round() / 1e12)
        .collect()
}

fn run_tests(study: &Study, runs: &[RunLesions]) -> Findings {
    let mut findings = Findings::default();
    for (name, run) in study.zip_names(runs) {
        for (variables, measure, accuracy) in iter_variables() {
            let key = [name, measure, &format!("with the drop in {accuracy}")];
            findings.add_test(key, run.compute_correlation(variables));
        }
    }
    for architecture in study.iter_replicated() {
        for (variables, measure, accuracy) in iter_variables() {
            let comparison = format!("r with the drop in {accuracy} against 0");
            let test = compute_wilcoxon(&list_correlations(architecture, runs, variables));
            findings.add_test([&architecture.name, measure, &comparison], test);
        }
    }
    findings
}

/// Every combination of a measure and an accuracy, with their names.
fn iter_variables() -> impl Iterator<Item = (Variables, &'static str, &'static str)> {
    let indices = (0..MEASURES.len()).flat_map(|measure| [(measure, 0), (measure, 1)]);
    indices.map(|indices| (indices, MEASURES[indices.0].name, ACCURACIES[indices.1]))
}

fn group_stream_differences(run: &RunFilters) -> HashMap<LayerId, ByMeasure<Vec<f64>>> {
    let mut streams = HashMap::<_, ByMeasure<Vec<f64>>>::new();
    for pair in run.pairs.iter().filter(|pair| pair.distance == 0) {
        let stream = streams.entry(run.filters[pair.filters[0]].layer);
        for (values, difference) in stream.or_default().iter_mut().zip(pair.differences) {
            values.extend(difference);
        }
    }
    streams
}
