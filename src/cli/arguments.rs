//! Arguments that several commands share.

use std::io::stdin;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::RangedU64ValueParser;

use super::{Result, output};
use crate::backend::cuda::Precision;
use crate::data::{ImageOverrides, Listing};
use crate::network::Network;
use crate::source::{self, Compilation};
use crate::train::{Device, DeviceChoice, Model, Overrides, Provenance, Run};

pub const MAX_BATCH_SIZE: u64 = 1 << 16;
const MAX_CPU_IMAGE_COUNT: usize = 16;

#[derive(Args)]
pub struct Program {
    /// A .net file, the name of one in the standard library, a run directory, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub changes: NetworkChanges,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct NetworkChanges {
    /// Override a `param` of the file
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, String)>,
    /// Rewrite the network first; `netc rewrite --list` explains the passes
    #[arg(long, value_name = "PASS")]
    pub pass: Vec<String>,
}

impl Program {
    pub fn load_network(&self) -> Result<Network> {
        Ok(self.compile_file()?.network)
    }

    pub fn check_file(&self) -> Result<source::CheckResult, source::Diagnostics> {
        let NetworkChanges { set, pass } = &self.changes;
        match self.file == *"-" {
            true => source::check_program("<stdin>".as_ref(), Some(&mut stdin()), set, pass),
            false => source::check_program(&self.file, None, set, pass),
        }
    }

    /// Compiles the file and prints its warnings.
    pub fn compile_file(&self) -> Result<Compilation> {
        let NetworkChanges { set, pass } = &self.changes;
        let loaded = match self.file == *"-" {
            true => source::compile_reader("<stdin>", stdin(), set, pass),
            false => source::load_rewritten(&self.file, set, pass),
        }?;
        output::print_source_notes(&self.file, loaded.from_stdlib, &loaded.warnings);
        Ok(loaded)
    }
}

/// The flags that choose a recipe and override its fields.
#[derive(Args, Clone, Default, PartialEq)]
pub struct RecipeFields {
    /// One of the file's `train` blocks [default: the first]
    #[arg(long, value_name = "NAME")]
    recipe: Option<String>,
    /// shapes, cifar10, cifar100, mnist, fashion-mnist, a directory or a pack
    #[arg(long, value_name = "NAME|PATH")]
    data: Option<String>,
    /// Number of epochs
    #[arg(long, value_name = "N", value_parser = create_count_parser(1_000_000))]
    epochs: Option<usize>,
    /// Batch size
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_BATCH_SIZE))]
    batch: Option<usize>,
    /// Base learning rate, which the schedule scales
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    lr: Option<f64>,
    /// Maximum number of images from each split
    #[arg(long, value_name = "N", value_parser = create_count_parser(u32::MAX.into()))]
    limit: Option<usize>,
}

impl From<RecipeFields> for Overrides {
    fn from(fields: RecipeFields) -> Self {
        Self {
            recipe: fields.recipe,
            data: fields.data,
            epochs: fields.epochs,
            batch: fields.batch,
            lr: fields.lr,
            limit: fields.limit,
            ..Self::default()
        }
    }
}

/// A trained model, or an untrained one.
#[derive(Args)]
pub struct ModelArguments {
    /// A run directory, or a .net file for an untrained model
    #[arg(value_name = "RUN|FILE")]
    path: PathBuf,
    #[command(flatten)]
    changes: NetworkChanges,
    /// With a FILE: the seed of the subsets, masks and weights [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
}

impl ModelArguments {
    /// Loads the model for a command that replaces its weights.
    pub fn load_structure(&self) -> Result<Model> {
        Ok(self.read_model()?.0)
    }

    /// Loads the model, and lists the files that it was read from.
    pub fn load_with_inputs(&self) -> Result<(Model, Vec<PathBuf>)> {
        let loaded = self.read_model()?;
        if !self.is_run() {
            output::print_note("This model is untrained, and any masks are random.");
        }
        Ok(loaded)
    }

    fn is_run(&self) -> bool {
        self.path.is_dir() || self.path.extension().is_none() && !self.path.exists()
    }

    fn read_model(&self) -> Result<(Model, Vec<PathBuf>)> {
        if self.is_run() {
            if self.seed.is_some() || self.changes != NetworkChanges::default() {
                return Err("--set, --pass and --seed are for a .net file, not a run".into());
            }
            return Ok((load_run(&self.path)?.0, Run::list_files(&self.path)));
        }
        let (file, changes) = (self.path.clone(), self.changes.clone());
        let compiled = Program { file, changes }.compile_file()?;
        let model = Model::random(compiled.network, self.seed.unwrap_or(0))?;
        Ok((model, compiled.input_paths))
    }
}

/// Loads a run, and prints a note if its training is incomplete.
pub fn load_run(directory: &Path) -> Result<(Model, Provenance)> {
    let (model, provenance) = (Model::load(directory)?, Provenance::read_record(directory)?);
    if let Some(status) = provenance.describe_incomplete() {
        output::print_note(format_args!("{} {status}.", directory.display()));
    }
    Ok((model, provenance))
}

#[derive(Args, Clone, Copy)]
pub struct DeviceArguments {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// Operand precision of dense convolutions on a GPU: f32, tf32 or bf16
    #[arg(long, default_value = "tf32")]
    pub precision: Precision,
}

impl DeviceArguments {
    pub fn open_device(&self) -> Result<Device> {
        let report = |reason| output::print_note(format_args!("Using the CPU, because {reason}."));
        let device = Device::open_with_precision(self.device, self.precision, report);
        Ok(device?)
    }
}

/// The flags that determine which pixels a network receives for an image.
#[derive(Args, Clone, Copy, Default, PartialEq)]
pub struct ImageArguments {
    /// Fill the input and crop the overflow; without --centre, use the central 224/256
    #[arg(long)]
    crop: bool,
    /// Use this central fraction of each side; without --crop, all of it is fitted inside the input
    #[arg(long, alias = "center", value_name = "FRACTION", value_parser = parse_fraction)]
    centre: Option<f64>,
    #[command(flatten)]
    decoding: DecodingArguments,
}

#[derive(Args, Clone, Copy, Default, PartialEq)]
pub struct DecodingArguments {
    /// The colour behind transparent pixels and around a fitted image [default: the run's, or 128]
    #[arg(long, value_name = "GREY|R,G,B", value_parser = parse_color)]
    background: Option<[u8; 3]>,
    /// The significant bits of 16-bit, 32-bit and floating-point images, such as 12
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u8).range(1..=32))]
    bit_depth: Option<u8>,
}

impl From<DecodingArguments> for ImageOverrides {
    fn from(arguments: DecodingArguments) -> Self {
        Self {
            background: arguments.background,
            bit_depth: arguments.bit_depth,
            ..Self::default()
        }
    }
}

impl From<ImageArguments> for ImageOverrides {
    fn from(arguments: ImageArguments) -> Self {
        Self {
            crop: arguments.crop,
            centre: arguments.centre,
            ..arguments.decoding.into()
        }
    }
}

/// The flags of commands that run a model on image files.
#[derive(Args)]
pub struct InferenceArguments {
    #[command(flatten)]
    pub image: ImageArguments,
    /// Batch size
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = create_count_parser(MAX_BATCH_SIZE))]
    pub batch: usize,
    #[command(flatten)]
    hardware: DeviceArguments,
}

impl InferenceArguments {
    /// `auto` uses the CPU for a small `image_count`, since a GPU takes longer to start.
    pub fn open_device(&self, image_count: usize) -> Result<Device> {
        match self.hardware.device {
            DeviceChoice::Auto if image_count <= MAX_CPU_IMAGE_COUNT => {
                Ok(Device::open(DeviceChoice::Cpu)?)
            }
            _ => self.hardware.open_device(),
        }
    }
}

pub fn find_images(paths: &[PathBuf]) -> Result<Listing> {
    let listing = Listing::find_images(paths)?;
    if let Some(note) = listing.describe_ignored_files() {
        output::print_note(note);
    }
    Ok(listing)
}

/// Fails if any of `files` exists, unless `force` is set.
pub fn require_absent(files: impl IntoIterator<Item = PathBuf>, force: bool) -> Result {
    match files
        .into_iter()
        .find(|file| file.is_dir() || !force && file.exists())
    {
        Some(path) if path.is_dir() => Err(format!("{} is a directory", path.display()).into()),
        Some(file) => Err(format!("{} exists; add --force to replace it", file.display()).into()),
        None => Ok(()),
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let is_valid = |rate: &f64| rate.is_finite() && *rate > 0.0;
    (text.parse().ok().filter(is_valid)).ok_or("expected a number above 0")
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let fraction = parse_rate(text).ok().filter(|&fraction| fraction <= 1.0);
    fraction.ok_or("expected a number above 0 and at most 1")
}

fn parse_color(text: &str) -> Result<[u8; 3], &'static str> {
    let parse_level = |level: &str| level.trim().parse().ok();
    let levels: Option<Vec<u8>> = text.split(',').map(parse_level).collect();
    match levels.as_deref() {
        Some(&[grey]) => Ok([grey; 3]),
        Some(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err("expected one or three numbers from 0 to 255, as in 128 or 255,255,255"),
    }
}

/// Accepts an integer from 1 to `maximum`.
pub fn create_count_parser(maximum: u64) -> RangedU64ValueParser<usize> {
    (1..=maximum).into()
}

pub fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = (text.split_once('=')).ok_or("expected NAME=VALUE, as in width=32")?;
    Ok((name.trim().into(), value.trim().into()))
}
