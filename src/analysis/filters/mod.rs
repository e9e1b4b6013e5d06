//! Whether first-layer filters form modules of similar tuning (Tamura 2025, Figures 2–7 and 9).

mod bank;
mod distance;
mod kernel;
pub mod modules;
mod pairs;
mod run;

pub(super) use bank::find_input_connection;
pub use bank::{Filter, MAX_FILTERS};
pub use kernel::Kernel;
pub use pairs::{ByMeasure, MEASURES};
pub use run::{DEFAULT_FLAT_THRESHOLD, Modules, Options, RunFilters};

use serde_json::json;

use super::study::RESPONSE_IMAGE_COUNT;
use super::table::{Findings, Row, Table, Tables, row};
use super::{AnalysisError, Observer, Progress, Result, Study};

pub struct Filters<'a> {
    pub study: &'a Study,
    pub options: Options,
    /// One per run of `study`.
    pub runs: Vec<RunFilters>,
    pub findings: Findings,
    notes: Vec<String>,
}

impl<'a> Filters<'a> {
    pub fn new(study: &'a Study, mut options: Options, observer: Observer) -> Result<Self> {
        if let Some(images) = &mut options.images {
            images.limit.get_or_insert(RESPONSE_IMAGE_COUNT);
        }
        let (mut runs, mut notes) = (Vec::new(), Vec::new());
        for (done, run) in study.runs.iter().enumerate() {
            let (task, total) = ("filters", study.runs.len());
            observer(Progress::Working { task, done, total });
            let model = run.load_model()?;
            let images = (options.images.as_ref())
                .map(|images| images.open_images(run, &model, &mut notes, observer));
            let filters = RunFilters::new(&model, &options, images.transpose()?.as_ref())?;
            if let flat_count @ 1.. = filters.count_flat() {
                let counts = format!("{}: {flat_count} of {}", run.name, filters.filters.len());
                notes.push(format!("{counts} filters are flat, and are excluded."));
            }
            runs.push(filters);
        }
        Ok(Self {
            findings: modules::run_tests(study, &runs),
            study,
            options,
            runs,
            notes,
        })
    }

    /// [`Filters::new`], or `None` if a run exceeds [`MAX_FILTERS`].
    pub fn measure_within_limit(
        study: &'a Study,
        options: Options,
        observer: Observer,
    ) -> Result<Option<Self>> {
        match Self::new(study, options, observer) {
            Err(AnalysisError::TooManyFilters { .. }) => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn build_tables(&self) -> Tables<'_> {
        let summary = "run measure same_stream_pairs same_stream_median different_pairs \
                       different_median p module_size";
        let counts = "run filters flat same_stream_pairs different_pairs images";
        let filters = "run stream channel flat OI pO CI pH pP";
        let pairs = "run stream_a channel_a stream_b channel_b distance \
                     dOI dCI dpO dpH dR dW dWas dWhist dpP";
        let distances = "run measure distance pairs lower_quartile median upper_quartile";
        Tables {
            analysis: "filters",
            settings: json!(self.options),
            tables: vec![
                Table::new("summary", summary, || self.list_summary_rows()),
                Table::new("counts", counts, || self.list_count_rows()),
                Table::new("filters", filters, || self.list_filter_rows()),
                Table::new("pairs", pairs, || self.list_pair_rows()),
                Table::new("distances", distances, || self.list_distance_rows()),
                self.findings.build_table(),
                self.study.build_run_table(),
            ],
            notes: self.notes.clone(),
        }
    }

    fn iter_measures(&self) -> impl Iterator<Item = (&str, &str, &Modules)> {
        self.study.zip_names(&self.runs).flat_map(|(name, run)| {
            let measures = MEASURES.iter().zip(&run.modules);
            measures.map(move |(measure, modules)| (name, measure.name, modules))
        })
    }

    fn list_summary_rows(&self) -> impl Iterator<Item = Row> {
        self.iter_measures().map(|(run, measure, modules)| {
            let [same, different] = (modules.get_stream_groups())
                .map(|group| row![group.map_or(0, |g| g.n), group.map(|g| g.get_median())]);
            let p = modules.stream_test.map(|test| test.p);
            row![run, measure; same, different, row![p, modules.size]]
        })
    }

    fn list_count_rows(&self) -> impl Iterator<Item = Row> {
        self.study.zip_names(&self.runs).map(|(name, run)| {
            let same = run.pairs.iter().filter(|pair| pair.distance == 0).count();
            let counts = [same, run.pairs.len() - same, run.image_count];
            row![name, run.filters.len(), run.count_flat(); counts]
        })
    }

    fn list_filter_rows(&self) -> impl Iterator<Item = Row> {
        self.study.zip_names(&self.runs).flat_map(|(name, run)| {
            run.filters.iter().map(move |filter| {
                let (tuning, is_flat) = (filter.tuning.unwrap_or_default(), filter.tuning.is_none());
                let orientation = [tuning.orientation_index, tuning.orientation];
                let colour = [tuning.colour_index, tuning.hue];
                row![name, filter.stream, filter.channel, is_flat; orientation, colour, [tuning.phase]]
            })
        })
    }

    fn list_pair_rows(&self) -> impl Iterator<Item = Row> {
        self.study.zip_names(&self.runs).flat_map(|(name, run)| {
            run.pairs.iter().map(move |pair| {
                let [a, b] = pair.filters.map(|index| &run.filters[index]);
                row![name, a.stream, a.channel, b.stream, b.channel, pair.distance; pair.differences]
            })
        })
    }

    fn list_distance_rows(&self) -> impl Iterator<Item = Row> {
        self.iter_measures().flat_map(|(run, measure, modules)| {
            let groups = modules.by_distance.iter();
            groups.map(
                move |(distance, group)| row![run, measure, distance, group.n; group.quartiles],
            )
        })
    }
}
