use std::path::PathBuf;

use clap::Args;

use super::experiments::{ComparisonArguments, LesionArguments, RunArguments};
use super::experiments::{SampleArguments, SeedArguments, StimulusArguments};
use super::{Result, output, progress::Bar};
use crate::analysis::filters::{Filters, MAX_FILTERS};
use crate::analysis::{Progress, Units};
use crate::analysis::{lesion::Lesions, rsa::Rsa, size::Sizes, sparseness::Sparseness};
use crate::files;
use crate::report::{self, Section};
use crate::sweep::Results;

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    runs: RunArguments,
    /// The page to write
    #[arg(short, long, value_name = "OUT.html")]
    out: PathBuf,
    /// Read no held-out images, and omit dR and the lesions
    #[arg(long, conflicts_with_all = ["data", "limit", "silence", "each"])]
    no_data: bool,
    #[command(flatten)]
    lesion: LesionArguments,
    #[command(flatten, next_help_heading = "Size tuning, sparseness and similarity")]
    stimulus: StimulusArguments,
    #[command(flatten)]
    sample: SampleArguments,
    #[command(flatten)]
    comparison: ComparisonArguments,
    #[command(flatten)]
    seed: SeedArguments,
}

impl Report {
    pub fn run_command(self) -> Result {
        let extension = self.out.extension().unwrap_or_default();
        if !extension.eq_ignore_ascii_case("html") && !extension.eq_ignore_ascii_case("htm") {
            return Err(format!("{} does not end in .html", self.out.display()).into());
        }
        let (study, stimulus) = (&self.runs.open_study()?, &self.stimulus);
        study.notes.iter().for_each(output::print_note);
        let input_paths = (study.list_input_paths())
            .chain(self.lesion.filter.list_input_paths())
            .chain(self.comparison.list_input_paths())
            .chain(stimulus.list_input_paths());
        files::require_distinct_outputs([&self.out], input_paths)?;
        self.out.parent().map(files::create_directory).transpose()?;
        let mut bar = Bar::default();
        let observer = &mut |progress: Progress| bar.show_analysis(progress);

        // These are fast, and run first so that errors in their flags precede the lesions.
        let mut stimulus_sections: Vec<Box<dyn Section>> = Vec::new();
        if !stimulus.images.is_empty() {
            let stimuli = stimulus.open_stimuli()?;
            let [all, centre] = [Units::All, Units::Centre].map(|u| stimulus.to_recording(u));
            let options = self.comparison.to_options(&self.seed);
            let rsa = Rsa::new(study, stimuli.clone(), all.clone(), options, observer)?;
            rsa.build_tables().notes.iter().for_each(output::print_note);
            let sampling = self.sample.to_sampling(&self.seed);
            let sparseness = Sparseness::new(study, stimuli.clone(), all, sampling, observer)?;
            let sizes = Sizes::new(study, stimuli, centre, observer)?;
            stimulus_sections = vec![Box::new(sizes), Box::new(sparseness), Box::new(rsa)];
        }
        let options = self.lesion.filter.to_options(!self.no_data);
        let filters = Filters::measure_within_limit(study, options, observer)?;
        if filters.is_none() {
            output::print_note(format_args!(
                "A run has over {MAX_FILTERS} first-layer filters, so the report omits them."
            ));
        }
        let options = (!self.no_data).then(|| self.lesion.to_options());
        let lesions =
            options.map(|options| Lesions::new(study, filters.as_ref(), options, observer));
        let lesions = lesions.transpose()?;
        drop(bar);

        let sweeps = self.runs.open_sweeps()?;
        let results: Vec<_> = sweeps.iter().map(Results::new).collect();
        let mut sections: Vec<&dyn Section> = results.iter().map(|result| result as _).collect();
        sections.extend(filters.iter().map(|filters| filters as &dyn Section));
        sections.extend(lesions.iter().map(|lesions| lesions as &dyn Section));
        sections.extend(stimulus_sections.iter().map(Box::as_ref));
        files::write_bytes(&self.out, report::render_page(study, &sections))?;
        output::print_note(format_args!("Wrote {}.", self.out.display()));
        Ok(())
    }
}
