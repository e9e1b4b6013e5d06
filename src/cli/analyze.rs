use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::experiments::{ComparisonArguments, FilterArguments, LesionArguments, RunArguments};
use super::experiments::{SampleArguments, SeedArguments, StimulusArguments};
use super::{Result, output, progress::Bar};
use crate::analysis::{Observer, Study, Tables, Units, format_cell};
use crate::analysis::{filters::Filters, lesion::Lesions, rsa::Rsa};
use crate::analysis::{size::Sizes, sparseness::Sparseness};
use crate::files;
use crate::report::{self, Section};

#[derive(Args)]
pub struct Analyze {
    #[command(subcommand)]
    analysis: Analysis,
}

#[derive(Subcommand)]
enum Analysis {
    /// Tuning of first-layer filters, and their similarity against distance
    Filters(Job<FilterAnalysis>),
    /// The accuracy drop when streams, layers, areas or connections are silenced
    Lesion(Job<LesionArguments>),
    /// The size-tuning bandwidth of units
    #[command(mut_arg("images", |images| images.required(true)))]
    Size(Job<StimulusArguments>),
    /// The selectivity of units and the sparseness of populations
    #[command(mut_arg("images", |images| images.required(true)))]
    Sparseness(Job<SeededAnalysis<SampleArguments>>),
    /// Dissimilarity matrices, and their correlation with reference matrices
    #[command(mut_arg("images", |images| images.required(true)))]
    Rsa(Job<SeededAnalysis<ComparisonArguments>>),
}

#[derive(Args)]
struct Job<T: Args> {
    #[command(flatten)]
    runs: RunArguments,
    /// The output directory [default: analyses/NAME, then analyses/NAME-2, and so on]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print every table as one JSON object, instead of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    arguments: T,
}

#[derive(Args)]
struct FilterAnalysis {
    /// Only these layers or areas [default: every layer that reads the input]
    #[arg(long, value_name = "PATTERN")]
    layer: Vec<String>,
    #[command(flatten)]
    filter: FilterArguments,
    /// Read no images, and omit dR
    #[arg(long, conflicts_with_all = ["data", "limit"])]
    no_data: bool,
}

#[derive(Args)]
struct SeededAnalysis<T: Args> {
    #[command(flatten)]
    stimulus: StimulusArguments,
    #[command(flatten)]
    specific: T,
    #[command(flatten)]
    seed: SeedArguments,
}

impl Analyze {
    pub fn run_command(self) -> Result {
        match &self.analysis {
            Analysis::Filters(job @ Job { arguments, .. }) => {
                let mut options = arguments.filter.to_options(false);
                options.layers.clone_from(&arguments.layer);
                options.images = (!arguments.no_data).then(|| arguments.filter.to_held_out());
                job.run_analysis(arguments.filter.list_input_paths(), |study, observer| {
                    Ok(Box::new(Filters::new(study, options, observer)?))
                })
            }
            Analysis::Lesion(job @ Job { arguments, .. }) => {
                let (options, filter) = (arguments.to_options(), &arguments.filter);
                job.run_analysis(filter.list_input_paths(), |study, observer| {
                    let filters =
                        Filters::measure_within_limit(study, filter.to_options(true), observer)?;
                    let lesions = Lesions::new(study, filters.as_ref(), options, observer)?;
                    Ok(Box::new(lesions))
                })
            }
            Analysis::Size(job @ Job { arguments, .. }) => {
                let recording = arguments.to_recording(Units::Centre);
                job.run_analysis(arguments.list_input_paths(), |study, observer| {
                    let stimuli = arguments.open_stimuli()?;
                    Ok(Box::new(Sizes::new(study, stimuli, recording, observer)?))
                })
            }
            Analysis::Sparseness(job @ Job { arguments, .. }) => {
                let recording = arguments.stimulus.to_recording(Units::All);
                let sampling = arguments.specific.to_sampling(&arguments.seed);
                job.run_analysis(arguments.stimulus.list_input_paths(), |study, observer| {
                    let stimuli = arguments.stimulus.open_stimuli()?;
                    let results = Sparseness::new(study, stimuli, recording, sampling, observer);
                    Ok(Box::new(results?))
                })
            }
            Analysis::Rsa(job @ Job { arguments, .. }) => {
                let (stimulus, comparison) = (&arguments.stimulus, &arguments.specific);
                let options = comparison.to_options(&arguments.seed);
                let recording = stimulus.to_recording(Units::All);
                let paths = (comparison.list_input_paths()).chain(stimulus.list_input_paths());
                job.run_analysis(paths, |study, observer| {
                    let stimuli = stimulus.open_stimuli()?;
                    let rsa = Rsa::new(study, stimuli, recording, options, observer)?;
                    Ok(Box::new(rsa))
                })
            }
        }
    }
}

impl<T: Args> Job<T> {
    fn run_analysis(
        &self,
        input_paths: impl Iterator<Item = PathBuf>,
        measure: impl for<'a> FnOnce(&'a Study, Observer) -> Result<Box<dyn Section + 'a>>,
    ) -> Result {
        let (study, mut bar) = (self.runs.open_study()?, Bar::default());
        // An unwritable directory is reported before a long analysis.
        (self.out.as_deref().map(files::create_directory)).transpose()?;
        let section = measure(&study, &mut |progress| bar.show_analysis(progress))?;
        drop(bar);

        let tables = build_tables(&study, section.as_ref());
        let directory = (self.out.clone()).unwrap_or_else(|| find_unused_directory(&tables));
        let mut output_paths = tables.list_paths(&directory);
        output_paths.extend(section.list_extra_paths(&directory));
        output_paths.push(get_page_path(&tables, &directory));
        files::require_distinct_outputs(output_paths, study.list_input_paths().chain(input_paths))?;
        save_results(&study, section.as_ref(), &directory)?;
        if self.json {
            return output::print_json(&tables);
        }
        let summary = &tables.tables[0];
        let rows = (summary.iter_rows()).map(|row| Vec::from_iter(row.iter().map(format_cell)));
        output::print_result(output::format_table(summary.columns.clone(), rows))
    }
}

/// The tables of `section`, with the notes of `study` before its own.
fn build_tables<'a>(study: &Study, section: &'a dyn Section) -> Tables<'a> {
    let mut tables = section.build_tables();
    tables.notes.splice(0..0, study.notes.iter().cloned());
    tables
}

fn get_page_path(tables: &Tables, directory: &Path) -> PathBuf {
    directory.join(format!("{}.html", tables.analysis))
}

/// Writes the tables and the page of `section`.
pub fn save_results(study: &Study, section: &dyn Section, directory: &Path) -> Result {
    let tables = build_tables(study, section);
    tables.write_files(directory)?;
    section.write_extras(directory)?;
    let page = get_page_path(&tables, directory);
    files::write_bytes(&page, report::render_page(study, &[section]))?;
    tables.notes.iter().for_each(output::print_note);
    output::print_note(format_args!("Wrote {} and its tables.", page.display()));
    Ok(())
}

/// The default directory, which never holds earlier results.
fn find_unused_directory(tables: &Tables) -> PathBuf {
    let numbered = (2..).map(|number| format!("{}-{number}", tables.analysis));
    ([tables.analysis.into()].into_iter().chain(numbered))
        .map(|name| Path::new("analyses").join(name))
        .find(|directory| !directory.exists())
        .expect("the range is unbounded")
}
