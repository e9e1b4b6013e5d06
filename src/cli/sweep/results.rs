//! Prints and writes a sweep's results, and runs its analyses.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use indicatif::HumanCount;

use crate::analysis::filters::{self, Filters};
use crate::analysis::lesion::{self, Lesions};
use crate::analysis::{HeldOutOptions, Progress, Study};
use crate::cli::progress::Bar;
use crate::cli::{Reported, Result, analyze, output};
use crate::data::Source;
use crate::files::{self, Lock};
use crate::lower::Summary;
use crate::report::{self, Section};
use crate::source::sweeps::Analysis;
use crate::sweep::{Cell, Design, Estimate, MetricGetter, Results, Sweep, Task, TaskState};

const TOP1: MetricGetter = |epoch| epoch.val_top1;
/// The width of the accuracy plot, in characters.
const PLOT_WIDTH: usize = 28;

pub fn print_cells(design: &Design, selected: &[&Cell]) -> Result {
    let names: HashSet<_> = selected.iter().map(|cell| &cell.name).collect();
    let cells = design.cells.iter().zip(&design.networks);
    let cells = cells.filter(|(cell, _)| names.contains(&cell.name));
    let rows = cells.map(|(cell, network)| {
        let (recipe, summary) = (&cell.get_settings().recipe, Summary::new(network, 0, 1));
        [
            cell.get_title(),
            cell.seeds.to_string(),
            HumanCount(summary.parameters as u64).to_string(),
            HumanCount(summary.multiply_adds).to_string(),
            recipe.epochs.to_string(),
            recipe.name.clone(),
            recipe.data.clone(),
        ]
    });
    let header = [
        "Cell",
        "Seeds",
        "Parameters",
        "Multiply-adds",
        "Epochs",
        "Recipe",
        "Data",
    ];
    let mut paths =
        BTreeSet::from_iter(selected.iter().map(|cell| &cell.get_settings().recipe.data));
    paths.retain(|data| !Source::is_dataset_name(data) && !Path::new(data).exists());
    for path in paths {
        output::print_note(format_args!("There is no data at {path}."));
    }
    let run_count: usize = selected.iter().map(|cell| cell.seeds).sum();
    let table = output::format_table(header, rows);
    output::print_result(format_args!("{table}\n\nRuns: {run_count}"))
}

/// Writes and prints the results. If `is_final`, the analyses run once all of `selected` have
/// ended, and a failed run among `selected` is an error.
pub fn publish_results(sweep: &Sweep, selected: &[Task], json: bool, is_final: bool) -> Result {
    let lock = sweep.lock_directory()?;
    let results = Results::new(sweep);
    let tables = results.build_tables();
    let page = sweep.get_directory().join("sweep.html");
    lock.verify_ownership()?;
    tables.write_files(sweep.get_directory())?;
    files::write_bytes(&page, report::render_sweep_page(&results))?;
    drop(lock);
    match json {
        true => output::print_json(&tables)?,
        false => output::print_result(format_summary(&results))?,
    }
    tables.notes.iter().for_each(output::print_note);
    output::print_note(format_args!(
        "{} of {} runs have finished. Wrote {} and the tables in its directory.",
        results.list_finished_tasks().count(),
        results.list_runs().count(),
        page.display()
    ));
    let states = Vec::from_iter(selected.iter().filter(|_| is_final).map(Task::read_state));
    let is_pending = (states.iter()).any(|state| matches!(state, TaskState::Unfinished(_)));
    let has_failed = (states.iter()).any(|state| matches!(state, TaskState::Failed(_)));
    run_analyses(sweep, &results, is_final && !is_pending)?;
    Ok((!has_failed).ok_or(Reported::Failed)?)
}

fn format_summary(results: &Results) -> String {
    let [minimum, maximum] = results.get_top1_range().unwrap_or([0.0, 100.0]);
    let get_column = |fraction: f64| {
        ((100.0 * fraction - minimum) / (maximum - minimum) * (PLOT_WIDTH - 1) as f64).round()
    };
    let plot_estimate = |top1: Estimate| {
        let [low, high] = top1.get_bounds().map(get_column);
        let get_marker = |column: usize| match column as f64 {
            column if column == get_column(top1.mean) => '●',
            column if (low..=high).contains(&column) => '━',
            _ => '·',
        };
        (0..PLOT_WIDTH).map(get_marker).collect()
    };
    let rows = results.cells.iter().map(|cell| {
        let [top1, top5] =
            [TOP1, |epoch| epoch.val_top5].map(|get| cell.estimate_at_last_epoch(get));
        let parameter_count = cell.get_mean_parameter_count();
        [
            cell.cell.get_title(),
            format!("{}/{}", cell.list_finished_runs().count(), cell.runs.len()),
            parameter_count.map_or("–".into(), |count| HumanCount(count).to_string()),
            top1.map_or("–".into(), Estimate::format_percentage),
            top5.map_or("–".into(), Estimate::format_percentage),
            top1.map_or(String::new(), plot_estimate),
        ]
    });
    let low = format!("{minimum}%");
    let scale = format!("{low}{:>1$}", format!("{maximum}%"), PLOT_WIDTH - low.len());
    let header = ["Cell", "Seeds", "Parameters", "Top-1", "Top-5", &scale];
    output::format_table(header, rows)
}

/// If `is_due`, runs each analysis that the cells request, unless its output is up to date.
fn run_analyses(sweep: &Sweep, results: &Results, is_due: bool) -> Result {
    let directory = sweep.get_directory().join("analyses");
    for (analysis, name) in [(Analysis::Filters, "filters"), (Analysis::Lesion, "lesion")] {
        let mut tasks = Vec::from_iter(results.list_finished_tasks());
        tasks.retain(|task| task.cell.analyses.contains(&analysis));
        // Analyses may take hours, so they have their own lock, which does not block the results.
        let acquire_lock = || Lock::acquire_exclusive(sweep.get_directory(), "analyses");
        let lock = (is_due && !tasks.is_empty()).then(acquire_lock);
        let lock = lock.transpose()?;
        let fingerprint_path = directory.join(format!(".{name}"));
        let fingerprint = Task::compute_fingerprint(&tasks);
        let page = directory.join(format!("{name}.html"));
        let stored = fs::read_to_string(&fingerprint_path);
        if page.exists() && stored.is_ok_and(|stored| stored == fingerprint) {
            continue;
        }
        let Some(lock) = lock else {
            if page.exists() {
                output::print_note(format_args!("{} is out of date.", page.display()));
            }
            continue;
        };
        let runs = (tasks.iter()).map(|task| (task.get_directory(), Some(task.cell.get_title())));
        let study = Study::from_groups(runs)?;
        let limits = tasks.iter().map(|task| task.cell.get_settings().limit);
        let limit = limits.flatten().min();
        let images = HeldOutOptions { data: None, limit };
        let options = filters::Options {
            images: Some(images.limit_to_response_count()),
            layers: Vec::new(),
            flat: filters::DEFAULT_FLAT_THRESHOLD,
        };
        let mut bar = Bar::default();
        let observer = &mut |progress: Progress| bar.show_analysis(progress);
        let section: Box<dyn Section> = match analysis {
            Analysis::Filters => Box::new(Filters::new(&study, options, observer)?),
            Analysis::Lesion => {
                let filters = Filters::measure_within_limit(&study, options, observer)?;
                let targets = lesion::Targets::default();
                let options = lesion::Options { targets, images };
                Box::new(Lesions::new(&study, filters.as_ref(), options, observer)?)
            }
        };
        drop(bar);
        lock.verify_ownership()?;
        analyze::save_results(&study, section.as_ref(), &directory)?;
        files::write_bytes(&fingerprint_path, fingerprint)?;
    }
    Ok(())
}
