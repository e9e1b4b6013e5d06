//! Arguments that `analyze` and `report` share.

use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::{DeviceArguments, ImageArguments, create_count_parser};
use super::{Result, hints, output};
use crate::analysis::sparseness::Sampling;
use crate::analysis::{HeldOutOptions, Presentation, Recording, Stimuli, Study, Units};
use crate::analysis::{filters, lesion, rsa};
use crate::data::Listing;
use crate::sweep::{Results, Sweep, Task};

#[derive(Args)]
pub struct RunArguments {
    /// Directories from `train` or `sweep`. Seeds of one network and recipe are pooled
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    hardware: DeviceArguments,
}

impl RunArguments {
    /// Expands each sweep to its finished runs.
    pub fn open_study(&self) -> Result<Study> {
        let mut directories = Vec::new();
        for path in &self.runs {
            if !Sweep::is_sweep_directory(path) {
                let cell = path.parent().filter(|_| Sweep::is_run_directory(path));
                let group = cell.map(|cell| Path::new(".").join(cell).display().to_string());
                directories.push((path.clone(), group));
                continue;
            }
            let (sweep, name) = (Sweep::open_directory(path)?, path.display());
            let format_group = |task: &Task| match self.runs.len() {
                1 => task.cell.get_title(),
                _ => format!("{name}: {}", task.cell.get_title()),
            };
            let results = Results::new(&sweep);
            let tasks = Vec::from_iter(results.list_finished_tasks());
            if tasks.is_empty() {
                return Err(format!("no run of {name} has finished").into());
            }
            if let count @ 1.. = results.list_runs().count() - tasks.len() {
                output::print_note(format_args!("Unfinished runs of {name} excluded: {count}."));
            }
            for task in &tasks {
                directories.push((task.get_directory(), Some(format_group(task))));
            }
        }
        let mut study = Study::from_groups(directories)?;
        study.device = Some(self.hardware.open_device()?);
        Ok(study)
    }

    pub fn open_sweeps(&self) -> Result<Vec<Sweep>> {
        let paths = (self.runs.iter()).filter(|path| Sweep::is_sweep_directory(path));
        paths.map(|path| Ok(Sweep::open_directory(path)?)).collect()
    }
}

#[derive(Args)]
pub struct FilterArguments {
    /// The name or path of the data set with the held-out images [default: each run's]
    #[arg(long, value_name = "NAME|PATH")]
    data: Option<String>,
    /// The maximum number of held-out images [default: 1000 for dR, and all for lesions]
    #[arg(long, value_name = "N", value_parser = create_count_parser(u32::MAX.into()))]
    limit: Option<usize>,
    /// A filter is flat if its weight deviation is at most this fraction of the maximum
    #[arg(long, value_name = "FRACTION", default_value_t = filters::DEFAULT_FLAT_THRESHOLD, value_parser = parse_fraction)]
    flat: f64,
}

impl FilterArguments {
    pub fn list_input_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.data.iter().map(PathBuf::from)
    }

    pub fn to_held_out(&self) -> HeldOutOptions {
        let (data, limit) = (self.data.clone(), self.limit);
        HeldOutOptions { data, limit }
    }

    /// The options of a filter analysis that shares `--limit` with the lesions.
    pub fn to_options(&self, has_images: bool) -> filters::Options {
        filters::Options {
            layers: Vec::new(),
            flat: self.flat,
            images: has_images.then(|| self.to_held_out().limit_to_response_count()),
        }
    }
}

#[derive(Args)]
pub struct LesionArguments {
    #[command(flatten)]
    pub filter: FilterArguments,
    /// One lesion of everything that matches: 'V2', 'c1[0], c1[1]' or 'V1 -> V4' [default: each
    /// first-layer stream, and each area]
    #[arg(long, value_name = "TARGET")]
    silence: Vec<String>,
    /// One lesion per matching layer or connection
    #[arg(long, value_name = "TARGET")]
    each: Vec<String>,
}

impl LesionArguments {
    pub fn to_options(&self) -> lesion::Options {
        let (silence, each) = (self.silence.clone(), self.each.clone());
        let (targets, images) = (lesion::Targets { silence, each }, self.filter.to_held_out());
        lesion::Options { targets, images }
    }
}

#[derive(Args)]
pub struct StimulusArguments {
    /// Stimuli: image directories or files
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub images: Vec<PathBuf>,
    /// Record each matching layer, or `logits` [default: the readout's sources together]
    #[arg(long, value_name = "PATTERN", requires = "images")]
    layer: Vec<String>,
    /// Record all matching layers as one population
    #[arg(long, value_name = "PATTERN", requires = "images")]
    population: Vec<String>,
    /// Every position of a map, or its centre [default: centre for size, and otherwise all]
    #[arg(long, value_parser = ["all", "centre", "center"], requires = "images")]
    units: Option<String>,
    #[command(flatten)]
    image: ImageArguments,
    /// Standardise each image by its own mean and deviation, instead of the training set's
    #[arg(long, alias = "normalize", requires = "images")]
    normalise: bool,
}

impl StimulusArguments {
    /// Lazy, since it rescans the directories. [`Self::open_stimuli`] reports any error.
    pub fn list_input_paths(&self) -> impl Iterator<Item = PathBuf> {
        let listings = std::iter::once_with(|| Listing::find_images(&self.images)).flatten();
        listings.flat_map(|listing| (0..listing.len()).map(move |index| listing.get_path(index)))
    }

    pub fn open_stimuli(&self) -> Result<Stimuli> {
        let presentation = Presentation {
            overrides: self.image.into(),
            normalise: self.normalise,
        };
        let stimuli = Stimuli::from_paths(&self.images, presentation)?;
        let note = stimuli.listing.describe_ignored_files();
        note.iter().for_each(output::print_note);
        Ok(stimuli)
    }

    pub fn to_recording(&self, default: Units) -> Recording {
        Recording {
            layers: self.layer.clone(),
            populations: self.population.clone(),
            units: match self.units.as_deref() {
                None => default,
                Some("all") => Units::All,
                Some(_) => Units::Centre,
            },
        }
    }
}

#[derive(Args)]
pub struct SeedArguments {
    /// The seed for sampling images and units
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

#[derive(Args)]
pub struct SampleArguments {
    /// Measure sparseness on a random sample of at most this many images
    #[arg(long, value_name = "N", value_parser = create_count_parser(u32::MAX.into()), requires = "images")]
    sample_images: Option<usize>,
    /// Measure sparseness on a random sample of at most this many active units
    #[arg(long, value_name = "N", value_parser = create_count_parser(u32::MAX.into()), requires = "images")]
    sample_units: Option<usize>,
}

impl SampleArguments {
    pub fn to_sampling(&self, &SeedArguments { seed }: &SeedArguments) -> Sampling {
        Sampling {
            sample_images: self.sample_images,
            sample_units: self.sample_units,
            seed,
        }
    }
}

#[derive(Args)]
pub struct ComparisonArguments {
    /// Reference dissimilarity matrices for the same images, as text, .npy, .npz or .mat
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "images")]
    compare: Vec<PathBuf>,
    /// The image of each row of an unlabelled matrix, one name per line
    #[arg(long, value_name = "FILE", requires = "compare")]
    labels: Option<PathBuf>,
    /// The kind of values in the reference matrices
    #[arg(long, value_enum, default_value_t, requires = "compare")]
    values: rsa::ValueKind,
    /// The triangle that a flat list of values holds, row by row
    #[arg(long, value_enum, default_value_t, requires = "compare")]
    triangle: rsa::Triangle,
    /// Bootstrap resamples of the images per interval, or 0 for no intervals
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    resamples: u32,
}

impl ComparisonArguments {
    pub fn list_input_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.compare.iter().chain(&self.labels).cloned()
    }

    pub fn to_options(&self, &SeedArguments { seed }: &SeedArguments) -> rsa::ComparisonOptions {
        let (values, triangle) = (self.values, self.triangle);
        rsa::ComparisonOptions {
            paths: self.compare.clone(),
            labels: self.labels.clone(),
            conventions: rsa::Conventions { values, triangle },
            resamples: self.resamples as usize,
            seed,
            format_note: hints::analysis::format_note,
        }
    }
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let fraction = text.parse().ok().filter(|x| (0.0..1.0).contains(x));
    fraction.ok_or("expected a number of at least 0 and less than 1")
}
