use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use rayon::prelude::*;

use super::arguments::{DecodingArguments, ImageArguments, NetworkChanges, Program};
use super::arguments::{create_count_parser, parse_assignment, require_absent};
use super::progress::Bar;
use super::{Result, hints, output};
use crate::data::{self, ContactSheet, ImageOptions, Images, Source, Split};
use crate::network::{Recipe, Shape};
use crate::random::Key;
use crate::train::Overrides;
use crate::{files, limits};

/// The number of images that `check` reads between two progress reports.
const CHECK_CHUNK_SIZE: usize = 1024;

#[derive(Subcommand)]
pub enum Data {
    /// Decode a directory of images once, into a file that loads much faster
    Pack(Pack),
    /// Draw a grid of augmented training images with their labels
    Show(Show),
    /// Read every image, and list the unreadable ones
    Check(Check),
}

#[derive(Args)]
pub struct Pack {
    /// Class directories, or train/ with val/ or test/
    directory: PathBuf,
    /// The pack to write
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Downscale larger images to this shorter side, in pixels
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = create_count_parser(limits::MAX_SIDE as u64))]
    size: usize,
    #[command(flatten)]
    decoding: DecodingArguments,
    /// Overwrite an existing file
    #[arg(long)]
    force: bool,
}

impl Pack {
    pub fn run_command(self) -> Result {
        require_absent([self.out.clone()], self.force)?;
        let options = ImageOptions::default().with_overrides(self.decoding.into());
        let (max_side, mut bar) = (self.size as u32, Bar::default());
        let show_progress = &mut |count, total| bar.show_task("packing", count, total, "".into());
        let summary =
            data::write_pack(&self.directory, &self.out, max_side, options, show_progress)?;
        drop(bar);
        summary.notes.iter().for_each(output::print_note);
        output::print_result(format_args!(
            "Wrote {}: {} training and {} held-out images in {} classes, {}",
            self.out.display(),
            summary.training_count,
            summary.held_out_count,
            summary.class_count,
            HumanBytes(summary.byte_count)
        ))
    }
}

#[derive(Args)]
pub struct Show {
    /// A data set's name or path
    #[arg(value_name = "NAME|PATH")]
    data: String,
    /// The contact sheet to write
    #[arg(long, short, value_name = "FILE.png", default_value = "sheet.png", value_parser = parse_png_path)]
    out: PathBuf,
    /// Take the input's shape and the augmentation from this network
    #[arg(long, value_name = "FILE")]
    net: Option<PathBuf>,
    /// Override a `param` of the network
    #[arg(long, value_name = "NAME=VALUE", requires = "net", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// One of the network's `train` blocks [default: the first]
    #[arg(long, value_name = "NAME", requires = "net")]
    recipe: Option<String>,
    /// The images' height and width [default: 224 for directories and packs, else 32]
    #[arg(long, value_name = "N", conflicts_with = "net", value_parser = create_count_parser(1024))]
    size: Option<usize>,
    /// Number of images to draw
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = create_count_parser(1024))]
    count: usize,
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Show held-out images, preprocessed as for evaluation
    #[arg(long)]
    held_out: bool,
    #[command(flatten)]
    image: ImageArguments,
    /// Overwrite an existing file
    #[arg(long)]
    force: bool,
}

impl Show {
    pub fn run_command(self) -> Result {
        require_absent([self.out.clone()], self.force)?;
        let source = find_source(&self.data)?;
        let is_large = source.is_from_image_files();
        let side = self.size.unwrap_or(if is_large { 224 } else { 32 });
        let (mut shape, mut recipe) = (Shape::new(3, side, side), Recipe::default());
        if let Some(file) = self.net {
            let (set, pass) = (self.set, Vec::new());
            let changes = NetworkChanges { set, pass };
            let loaded = Program { file, changes }.compile_file()?;
            files::require_distinct_outputs([&self.out], &loaded.input_paths)?;
            let network = loaded.network;
            let overrides = Overrides {
                recipe: self.recipe,
                ..Overrides::default()
            };
            shape = network.get_shape(network.get_input());
            recipe = overrides.resolve_settings(&network, ".".as_ref())?.recipe;
        }
        (recipe.augment).get_or_insert_with(|| source.get_default_augmentation());
        let (split, other_split, augmentations) = match self.held_out {
            true => (Split::Test, Split::Train, &[][..]),
            false => (Split::Train, Split::Test, recipe.get_augmentations()),
        };
        let options = source.resolve_image_options(&recipe, self.image.into())?;
        let images = source.open(split, shape, None)?.with_options(options);
        images.get_notes().into_iter().for_each(output::print_note);
        // The output may be an image of the other split.
        let other_images = std::iter::once_with(|| source.open(other_split, shape, None).ok());
        let other_paths = other_images.flatten().flat_map(|other| list_paths(&other));
        let input_paths = list_paths(&images).into_iter().chain([self.data.into()]);
        files::require_distinct_outputs([&self.out], input_paths.chain(other_paths))?;
        let key = Key::new(self.seed);
        let sheet = ContactSheet::render_images(&images, augmentations, self.count, key)?;
        files::write_bytes(&self.out, sheet.png)?;
        (sheet.labels.iter()).for_each(|row| output::print_note(row.join(", ")));
        output::print_result(format_args!("Wrote {}", self.out.display()))
    }
}

#[derive(Args)]
pub struct Check {
    /// A data set's name or path
    #[arg(value_name = "NAME|PATH")]
    data: String,
    #[command(flatten)]
    decoding: DecodingArguments,
}

impl Check {
    pub fn run_command(self) -> Result {
        let (source, mut bar) = (find_source(&self.data)?, Bar::default());
        let options = source.resolve_image_options(&Recipe::default(), self.decoding.into())?;
        let open_split = |split| source.open(split, Shape::new(3, 8, 8), None);
        let training = open_split(Split::Train)?.with_options(options);
        let held_out = open_split(Split::Test)?.with_options(options);
        let held_out = held_out.with_classes(training.get_classes())?;
        let notes = BTreeSet::from_iter([training.get_notes(), held_out.get_notes()].concat());
        notes.into_iter().for_each(|note| bar.print_note(note));
        let mut error_count = 0;
        for (name, images) in [("training", &training), ("held-out", &held_out)] {
            for start in (0..images.len()).step_by(CHECK_CHUNK_SIZE) {
                let end = images.len().min(start + CHECK_CHUNK_SIZE);
                let find_error = |index| images.read_input(index).err();
                let indices = (start..end).into_par_iter();
                let errors: Vec<_> = indices.filter_map(find_error).collect();
                error_count += errors.len();
                (errors.iter()).for_each(|error| bar.print_note(hints::describe_error(error)));
                bar.show_task(name, end, images.len(), String::new());
            }
        }
        drop(bar);
        let class_count = training.get_classes().len();
        let (training, held_out) = (training.len(), held_out.len());
        if error_count > 0 {
            let total_count = training + held_out;
            return Err(format!("{error_count} of {total_count} images cannot be read").into());
        }
        output::print_result(format_args!(
            "{training} training and {held_out} held-out images in {class_count} classes are readable"
        ))
    }
}

pub fn find_source(data: &str) -> Result<Source> {
    let mut bar = Bar::default();
    let source = Source::find(data, &mut |download| bar.show_download(download))?;
    Ok(source)
}

fn list_paths(images: &Images) -> Vec<PathBuf> {
    (0..).map_while(|index| images.get_path(index)).collect()
}

fn parse_png_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_png = text.to_lowercase().ends_with(".png");
    (is_png.then(|| text.into())).ok_or("the output is a PNG file, so its name must end in .png")
}
