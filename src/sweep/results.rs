//! A sweep's results, with means and standard deviations over seeds.

use serde_json::{Value, json};

use super::{Cell, Sweep, Task, TaskState};
use crate::analysis::statistics::{compute_deviation, compute_mean};
use crate::analysis::{Row, Table, Tables, row};
use crate::train::{DeviceRecord, Metrics, Provenance};

const SUMMARY_COLUMNS: &str = "finished seeds parameters top1_mean top1_sd top5_mean top5_sd \
    train_top1_mean train_top1_sd seconds_mean";
const RUN_COLUMNS: &str =
    "seed state epochs_done parameters top1 top5 train_top1 seconds folder error device precision";
const CURVE_COLUMNS: &str =
    "epoch finished top1_mean top1_sd top5_mean top5_sd train_loss_mean train_loss_sd";

/// Selects one of an epoch's metrics.
pub type MetricGetter = fn(&Metrics) -> f64;

const ACCURACIES: [MetricGetter; 3] = [|m| m.val_top1, |m| m.val_top5, |m| m.train_top1];

/// A mean over seeds, with their sample standard deviation if there are several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    pub deviation: Option<f64>,
}

impl Estimate {
    fn from_values(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values = Vec::from_iter(values);
        Some(Self {
            mean: compute_mean(&values)?,
            deviation: compute_deviation(&values),
        })
    }

    /// The mean minus and plus one deviation.
    pub(crate) fn get_bounds(self) -> [f64; 2] {
        [-1.0, 1.0].map(|side| self.mean + side * self.deviation.unwrap_or(0.0))
    }

    /// Formats a fraction as in `61.2% ± 0.4`.
    pub(crate) fn format_percentage(self) -> String {
        let suffix = self.deviation.map(|sd| format!(" ± {:.1}", 100.0 * sd));
        format!("{:.1}%{}", 100.0 * self.mean, suffix.unwrap_or_default())
    }
}

/// The runs of one cell, with their states.
pub struct CellResult<'a> {
    pub cell: &'a Cell,
    pub runs: Vec<(Task<'a>, TaskState)>,
}

/// Only finished runs count, each at its last epoch, so held-out accuracy selects nothing.
pub struct Results<'a> {
    pub sweep: &'a Sweep,
    pub cells: Vec<CellResult<'a>>,
    /// Each axis's name, and the name of its column.
    axes: Vec<(&'a str, String)>,
}

impl CellResult<'_> {
    /// The parameter count and the metrics of each finished run.
    pub fn list_finished_runs(&self) -> impl Iterator<Item = (usize, &[Metrics])> {
        (self.runs.iter()).filter_map(|(_, state)| state.as_finished())
    }

    /// A mean, because each seed's channel subsets determine which channels are live.
    pub fn get_mean_parameter_count(&self) -> Option<u64> {
        let counts = self.list_finished_runs().map(|(count, _)| count as f64);
        Estimate::from_values(counts).map(|count| count.mean.round() as u64)
    }

    /// `epoch` counts from 1.
    pub fn estimate_at_epoch(&self, epoch: usize, get_metric: MetricGetter) -> Option<Estimate> {
        let runs = self.list_finished_runs();
        Estimate::from_values(runs.map(|(_, metrics)| get_metric(&metrics[epoch - 1])))
    }

    pub fn estimate_at_last_epoch(&self, get_metric: MetricGetter) -> Option<Estimate> {
        self.estimate_at_epoch(self.cell.get_settings().recipe.epochs, get_metric)
    }

    /// Each epoch, if any run has finished.
    pub fn list_epochs(&self) -> std::ops::RangeInclusive<usize> {
        let first_run = self.list_finished_runs().next();
        1..=first_run.map_or(0, |(_, metrics)| metrics.len())
    }

    fn build_summary_rows(&self) -> Vec<Row> {
        let finished_count = self.list_finished_runs().count();
        let parameter_count = self.get_mean_parameter_count();
        let estimates = ACCURACIES.map(|get_metric| self.estimate_at_last_epoch(get_metric));
        let columns = estimates.into_iter().flat_map(build_estimate_columns);
        let seconds = self.list_finished_runs().map(|run| sum_seconds(run.1));
        let seconds = Estimate::from_values(seconds).map(|time| time.mean);
        vec![row![finished_count, self.runs.len(), parameter_count; columns, [seconds]]]
    }

    fn build_curve_rows(&self) -> Vec<Row> {
        let getters = [ACCURACIES[0], ACCURACIES[1], |epoch| epoch.train_loss];
        let build_row = |epoch| {
            let estimates = getters.map(|get_metric| self.estimate_at_epoch(epoch, get_metric));
            let columns = estimates.into_iter().flat_map(build_estimate_columns);
            row![epoch, self.list_finished_runs().count(); columns]
        };
        self.list_epochs().map(build_row).collect()
    }

    /// The recipe's properties and the limit, on one line.
    fn format_settings(&self) -> String {
        let settings = self.cell.get_settings();
        let (mut recipe, limit) = (settings.recipe.clone(), settings.limit);
        // A run may have lowered the default batch size.
        let mut records = self.runs.iter().filter_map(|run| read_provenance(&run.0));
        if self.cell.definition.has_default_batch_size
            && let Some(settings) = records.find_map(|record| record.settings)
        {
            recipe.batch = settings.recipe.batch;
        }
        let text = recipe.to_string();
        let lines = Vec::from_iter(text.lines().map(str::trim));
        let limit = limit.map_or(String::new(), |limit| format!(", limit: {limit}"));
        lines[1..lines.len() - 1].join(", ") + &limit
    }
}

impl<'a> Results<'a> {
    /// Reads the current state of every run.
    pub fn new(sweep: &'a Sweep) -> Self {
        let cells = sweep.get_cells().iter().map(|cell| {
            let tasks = sweep.list_cell_tasks(cell);
            let runs = tasks.map(|task| (task, task.read_state())).collect();
            CellResult { cell, runs }
        });
        let mut axes: Vec<(&str, String)> = Vec::new();
        let fixed_columns = format!("cell sweep {SUMMARY_COLUMNS} {RUN_COLUMNS} {CURVE_COLUMNS}");
        for (name, _) in sweep.get_cells().iter().flat_map(|cell| &cell.labels) {
            let is_fixed = fixed_columns.split(' ').any(|column| column == name);
            let suffix = if is_fixed { " (axis)" } else { "" };
            if axes.iter().all(|(known, _)| known != name) {
                axes.push((name, format!("{name}{suffix}")));
            }
        }
        let cells = cells.collect();
        Self { sweep, cells, axes }
    }

    pub fn list_runs(&self) -> impl Iterator<Item = &(Task<'a>, TaskState)> {
        self.cells.iter().flat_map(|cell| &cell.runs)
    }

    pub fn list_finished_tasks(&self) -> impl Iterator<Item = &Task<'a>> {
        (self.list_runs()).filter_map(|(task, state)| state.as_finished().map(|_| task))
    }

    /// Integer percentages that enclose every cell's held-out top-1 and its deviation.
    pub(crate) fn get_top1_range(&self) -> Option<[f64; 2]> {
        let estimates =
            (self.cells.iter()).filter_map(|cell| cell.estimate_at_last_epoch(ACCURACIES[0]));
        let bounds = estimates.flat_map(Estimate::get_bounds);
        let minimum = (100.0 * bounds.clone().reduce(f64::min)? - 0.5).floor();
        let maximum = (100.0 * bounds.reduce(f64::max)? + 0.5).ceil();
        Some([minimum.max(0.0), maximum.min(100.0)])
    }

    /// The tables `summary`, `runs` and `curves`.
    pub fn build_tables(&self) -> Tables<'_> {
        let summary =
            self.build_table("summary", SUMMARY_COLUMNS, |cell| cell.build_summary_rows());
        let runs = self.build_table("runs", RUN_COLUMNS, |cell| {
            cell.runs.iter().map(build_run_row).collect()
        });
        let curves = self.build_table("curves", CURVE_COLUMNS, |cell| cell.build_curve_rows());
        let notes = self.list_runs().filter_map(|(task, state)| {
            let (name, total) = (task.get_name(), task.cell.get_settings().recipe.epochs);
            match state {
                TaskState::Failed(reason) => Some(format!("{name} failed: {reason}")),
                TaskState::Unfinished(count @ 1..) => {
                    Some(format!("{name} has completed {count} of {total} epochs"))
                }
                _ => None,
            }
        });
        let settings =
            (self.cells.iter()).map(|result| (&result.cell.name, result.format_settings()));
        Tables {
            analysis: "sweep",
            settings: settings.collect(),
            tables: vec![summary, runs, curves],
            notes: notes.collect(),
        }
    }

    /// A table whose rows begin with their cell and its value on each axis.
    fn build_table(
        &self,
        name: &'static str,
        columns: &'static str,
        build_rows: fn(&CellResult) -> Vec<Row>,
    ) -> Table<'_> {
        let mut table = Table::new(name, columns, move || {
            self.cells.iter().flat_map(move |result| {
                let cell = result.cell;
                let mut prefix = row![cell.name, cell.sweep];
                prefix.extend(self.axes.iter().map(|(axis, _)| {
                    match cell.labels.iter().find(|(name, _)| name == axis) {
                        Some((_, text)) => text.parse().map_or(json!(text), Value::Number),
                        None => Value::Null,
                    }
                }));
                (build_rows(result).into_iter()).map(move |row| [&prefix[..], &row].concat())
            })
        });
        let axes = self.axes.iter().map(|(_, column)| column.as_str());
        let prefix = ["cell", "sweep"].into_iter().chain(axes);
        table.columns.splice(..0, prefix);
        table
    }
}

fn build_run_row((task, state): &(Task, TaskState)) -> Row {
    let (state_name, epoch_count, error) = match state {
        TaskState::Unfinished(epoch_count) => ("unfinished", Some(*epoch_count), None),
        TaskState::Failed(reason) => ("failed", None, Some(reason)),
        TaskState::Finished { metrics, .. } => ("finished", Some(metrics.len()), None),
    };
    let mut row = row![task.seed, state_name, epoch_count];
    row.extend(match state.as_finished() {
        Some((parameter_count, metrics)) => {
            let [top1, top5, train] = ACCURACIES.map(|get_metric| metrics.last().map(get_metric));
            row![parameter_count, top1, top5, train, sum_seconds(metrics)]
        }
        None => vec![Value::Null; 5],
    });
    let directory = format!("runs/{}", task.get_name());
    let devices = read_provenance(task).map_or(Vec::new(), |record| record.devices);
    let join_devices = |get_text: fn(&DeviceRecord) -> &str| {
        (!devices.is_empty()).then(|| Vec::from_iter(devices.iter().map(get_text)).join("; "))
    };
    let device = join_devices(|record| &record.device);
    let precision = join_devices(|record| &record.precision);
    row.extend(row![directory, error, device, precision]);
    row
}

/// A run without a readable record is still listed.
fn read_provenance(task: &Task) -> Option<Provenance> {
    Provenance::read_record(&task.get_directory()).ok()
}

fn sum_seconds(metrics: &[Metrics]) -> f64 {
    metrics.iter().map(|epoch| epoch.seconds).sum()
}

fn build_estimate_columns(estimate: Option<Estimate>) -> Row {
    row![estimate.map(|e| e.mean), estimate.and_then(|e| e.deviation)]
}
