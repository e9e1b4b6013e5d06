//! The figures of the stimulus analyses: size tuning, sparseness and similarity.

use std::path::{Path, PathBuf};

use colorous::VIRIDIS;
use image::{Rgb, RgbImage};
use maud::{Markup, html};

use super::plot::{Mark, Panel, build_histogram, encode_data_url, get_colour};
use super::section::{Section, render_figure, render_table};
use crate::analysis::rsa::{Matrix, Rsa};
use crate::analysis::size::{MAX_BANDWIDTH_BIN, Sizes};
use crate::analysis::sparseness::{MONKEY_MEANS, Sparseness};
use crate::analysis::statistics::{compute_mean, compute_quantiles};
use crate::analysis::{Stimuli, Tables};
use crate::files::FileError;

const HISTOGRAM_BINS: usize = 30;
/// A larger matrix is drawn from evenly spaced stimuli.
const MAX_MATRIX_PIXELS: usize = 600;

fn describe_stimuli(stimuli: &Stimuli) -> String {
    let (count, overrides) = (stimuli.names.len(), stimuli.presentation.overrides);
    let is_cropped = overrides.crop || overrides.centre.is_some_and(|centre| centre < 1.0);
    let [crop, normalise] =
        [is_cropped, stimuli.presentation.normalise].map(|is_set| if is_set { "" } else { "not " });
    format!("{count} images, {crop}cropped and {normalise}individually normalised.")
}

impl Section for Sizes {
    fn get_title(&self) -> &'static str {
        "Size tuning"
    }

    fn build_tables(&self) -> Tables<'_> {
        self.build_tables()
    }

    fn render_figures(&self) -> Markup {
        let panels = self.populations.iter().map(|entry| {
            let bars = (0..).zip(entry.compute_histogram()).map(|(bin, count)| {
                let colour = get_colour(if bin == MAX_BANDWIDTH_BIN { 2 } else { 0 });
                Mark::Bar(bin as f64 - 0.4..bin as f64 + 0.4, count as f64, colour)
            });
            let labels = (0..MAX_BANDWIDTH_BIN).map(|bin| format!("{bin}–{}", bin + 1));
            let (name, silent_count) = (entry.population.format_title(), entry.count_silent());
            let title = format!("{name}; {silent_count} silent");
            let panel = Panel::new(title, "Bandwidth (octaves)", "Units", bars).with_integer_y();
            panel.with_categories(labels.chain([format!("≥ {MAX_BANDWIDTH_BIN}")]))
        });
        let caption = "Full width at half maximum, for each unit's preferred image. ".to_owned();
        let caption = caption + &describe_stimuli(&self.stimuli);
        render_figure("Bandwidth", caption, panels)
    }
}

impl Section for Sparseness {
    fn get_title(&self) -> &'static str {
        "Sparseness"
    }

    fn build_tables(&self) -> Tables<'_> {
        self.build_tables()
    }

    fn render_figures(&self) -> Markup {
        let build_panels = |measure: usize, x_label: &'static str, y_label: &'static str| {
            self.populations.iter().filter_map(move |entry| {
                let (values, monkey) = (entry.list_values(measure), MONKEY_MEANS[measure].1);
                let [min, max] = compute_quantiles(&values, [0.0, 1.0])?;
                let range = min.min(monkey)..max.max(monkey + 1.0);
                let mut marks = build_histogram(&values, range, HISTOGRAM_BINS);
                marks.push(Mark::Rule(monkey, format!("monkey IT mean {monkey}")));
                let mean = compute_mean(&values)?;
                let title = format!("{}: mean {mean:.2}", entry.population.format_title());
                Some(Panel::new(title, x_label, y_label, marks).with_integer_y())
            })
        };
        html! {
            p { (describe_stimuli(&self.stimuli)) " Both measures grow with sample size, so compare equal sizes." }
            (render_table(&self.build_tables().tables[0]))
            (render_figure("Selectivity", "High values mean that few images drive a unit.",
                build_panels(0, "Excess kurtosis over images", "Units")))
            (render_figure("Population sparseness", "High values mean that an image drives few units.",
                build_panels(1, "Excess kurtosis over units", "Images")))
        }
    }
}

impl Section for Rsa {
    fn get_title(&self) -> &'static str {
        "Representational similarity"
    }

    fn list_extra_paths(&self, directory: &Path) -> Vec<PathBuf> {
        self.list_matrix_paths(directory).concat()
    }

    fn write_extras(&self, directory: &Path) -> Result<(), FileError> {
        self.write_matrices(directory)
    }

    fn build_tables(&self) -> Tables<'_> {
        self.build_tables()
    }

    fn render_figures(&self) -> Markup {
        let references = (self.references.iter()).map(|entry| (entry.name.clone(), &entry.matrix));
        let measured =
            (self.populations.iter()).map(|(units, matrix)| (units.format_title(), matrix));
        let scale = RgbImage::from_fn(101, 1, |x, _| get_percentile_colour(x.into()));
        let count = self.stimuli.names.len();
        html! {
            p { "1 − Pearson's r between the responses to each pair of images. " (describe_stimuli(&self.stimuli)) }
            p.scale {
                "Percentile of dissimilarity: 0" img alt="from dark to light" src=(encode_data_url(&scale));
                "100. White is excluded."
            }
            .panels { @for (name, matrix) in references.chain(measured) {
                figure.matrix {
                    figcaption { (name) }
                    .down { "← Image, from 1 to " (count) }
                    img alt=(name) src=(encode_data_url(&render_matrix_image(matrix, count)));
                    .across { "Image, from 1 to " (count) " →" }
                }
            } }
            @if !self.comparisons.is_empty() {
                h3 { "Correlations between matrices" }
                p { "Low and high bound the 95% interval of " (self.options.resamples) " bootstrap resamples of the images." }
                (render_table(&self.build_tables().tables[0]))
            }
        }
    }
}

fn get_percentile_colour(percentile: f64) -> Rgb<u8> {
    match percentile.is_nan() {
        true => Rgb([255; 3]),
        false => Rgb(VIRIDIS.eval_continuous(percentile / 100.0).as_array()),
    }
}

fn render_matrix_image(matrix: &Matrix, count: usize) -> RgbImage {
    let (percentiles, side) = (matrix.to_percentiles(), count.min(MAX_MATRIX_PIXELS));
    let find_index = |pixel: u32| (matrix.stimuli).binary_search(&(pixel as usize * count / side));
    RgbImage::from_fn(side as u32, side as u32, |x, y| {
        let indices = find_index(y).ok().zip(find_index(x).ok());
        get_percentile_colour(indices.map_or(f64::NAN, |(y, x)| percentiles.get_value(y, x)))
    })
}
