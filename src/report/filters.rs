//! The figures of the filter analysis.

use image::{Rgb, RgbImage};
use maud::{Markup, html};

use super::plot::{GREY, Mark, Panel, encode_data_url, get_colour};
use super::section::{Section, format_test, render_figure, render_legend, render_per_run};
use crate::analysis::filters::modules::{self, Replicates, format_comparison};
use crate::analysis::filters::{Filter, Filters, Kernel, MEASURES, Modules, RunFilters};
use crate::analysis::statistics::BoxStatistics;
use crate::analysis::{Tables, format_cell};

const SIGNIFICANCE_CAPTION: &str = "** is p < 0.01, * is p < 0.05, and ns is not significant.";
const BOX_CAPTION: &str = "Boxes show the quartiles of the pairs, and whiskers their range.";
const DOT_CAPTION: &str = "Each dot is one run's median over the same-stream pairs.";
const STREAM_LABELS: [&str; 2] = ["same", "different"];

impl Section for Filters<'_> {
    fn get_title(&self) -> &'static str {
        "Filters"
    }

    fn build_tables(&self) -> Tables<'_> {
        self.build_tables()
    }

    fn render_figures(&self) -> Markup {
        let select_replicates =
            |architecture| Replicates::new(self.study, &self.runs, architecture);
        let architectures = Vec::from_iter(self.study.iter_replicated().map(select_replicates));
        html! {
            (render_per_run(self.study, &self.runs, render_run))
            @for replicates in &architectures { (render_replicates(self, replicates)) }
            @if architectures.len() > 1 { (render_comparison(self, &architectures)) }
        }
    }
}

fn render_run(run: &RunFilters) -> Markup {
    let build_box = |x: usize, group| Mark::Box(x as f64, group, get_colour(usize::from(x == 0)));
    let streams = (MEASURES.iter().zip(&run.modules)).filter_map(|(measure, modules)| {
        let title = format_test(Some(modules.stream_test?));
        let groups = modules.get_stream_groups().into_iter().enumerate();
        let boxes = groups.filter_map(|(x, group)| Some(build_box(x, group?)));
        Some(Panel::new(title, "Stream", measure.label, boxes).with_categories(STREAM_LABELS))
    });
    let distances = (MEASURES.iter().zip(&run.modules)).map(|(measure, modules)| {
        let boxes = (modules.by_distance.iter()).map(|(&x, &group)| build_box(x, group));
        let stars = (modules.against_zero.iter()).map(|(&x, &test)| Mark::from_test(x, test));
        let size = modules.size.map(|size| format!("; module size {size}"));
        let title = format_test(modules.distance_test) + &size.unwrap_or_default();
        Panel::new(title, "Filter distance", measure.label, boxes.chain(stars))
            .with_categories(0..count_distances(run.modules.iter()))
    });
    html! {
        (render_kernels(&run.filters))
        (render_figure("Within and between streams", BOX_CAPTION, streams))
        (render_figure("By filter distance", html! {
            "Distance is the number of connections before two filters' outputs merge. " (BOX_CAPTION)
            " Marks compare each distance with 0 (Mann-Whitney): " (SIGNIFICANCE_CAPTION)
        }, distances))
    }
}

fn count_distances<'a>(modules: impl Iterator<Item = &'a Modules>) -> usize {
    let distances = modules.flat_map(|modules| modules.by_distance.keys());
    distances.max().unwrap_or(&0) + 1
}

fn render_kernels(filters: &[Filter]) -> Markup {
    let find_max_weight = |side: usize| {
        let kernels = filters.iter().map(|filter| &filter.kernel);
        let weights = kernels.filter(|k| k.side == side).flat_map(|k| &k.weights);
        weights.fold(f64::MIN_POSITIVE, |max, weight| weight.abs().max(max))
    };
    html! {
        h3 { "Kernels by stream" }
        p { "Grey is zero, and kernels of one size share a scale. Flat filters have a dashed frame." }
        .sheet {
            @for stream in filters.chunk_by(|a, b| a.layer == b.layer) {
                @let scale = find_max_weight(stream[0].kernel.side);
                figure {
                    @for filter in stream {
                        @let text = describe_filter(filter);
                        img.flat[filter.tuning.is_none()] alt=(text) title=(text)
                            src=(encode_data_url(&render_kernel_image(&filter.kernel, scale)));
                    }
                    figcaption { (stream[0].stream) }
                }
            }
        }
    }
}

fn describe_filter(filter: &Filter) -> String {
    let tuning = filter.tuning.map_or("flat".into(), |tuning| {
        let indices = [tuning.orientation_index, tuning.colour_index];
        let [orientation, colour] = indices.map(|index| format_cell(&index.into()));
        format!("orientation index {orientation}, colour index {colour}")
    });
    format!("channel {}: {tuning}", filter.channel)
}

/// In colour if `kernel` has three channels, and otherwise their mean in grey.
fn render_kernel_image(kernel: &Kernel, scale: f64) -> RgbImage {
    let (side, channels) = (kernel.side as u32, Vec::from_iter(kernel.iter_channels()));
    RgbImage::from_fn(side, side, |x, y| {
        let weights = Vec::from_iter(channels.iter().map(|plane| plane[(y * side + x) as usize]));
        let grey = weights.iter().sum::<f64>() / weights.len() as f64;
        let colour: [f64; 3] = weights.try_into().unwrap_or([grey; 3]);
        Rgb(colour.map(|weight| (127.5 * (1.0 + weight / scale)).round() as u8))
    })
}

fn render_replicates(filters: &Filters, runs: &Replicates) -> Markup {
    let (name, colour) = (runs.name, get_colour(0));
    let (mut distances, mut streams, mut accuracies) = (Vec::new(), Vec::new(), Vec::new());
    for (index, measure) in MEASURES.iter().enumerate() {
        let find_test = |label: &str| filters.findings.find_test([name, measure.name, label]);
        let lines = runs.iter_modules(index).map(|run| {
            let medians = (run.by_distance.iter()).map(|(&x, y)| (x as f64, y.get_median()));
            Mark::Line(medians.collect(), colour)
        });
        let distance_count = count_distances(runs.iter_modules(index));
        let stars = (1..distance_count).filter_map(|x| {
            find_test(&format_comparison("distance 0", x)).map(|test| Mark::from_test(x, test))
        });
        let title = format_test(find_test(modules::DISTANCE_COMPARISON));
        let panel = Panel::new(title, "Filter distance", measure.label, lines.chain(stars));
        distances.push(panel.with_categories(0..distance_count));

        let lines = runs.iter_modules(index).filter_map(|run| {
            let (same, different) = (run.get_median(0)?, run.get_different_median()?);
            Some(Mark::Line(vec![(0.0, same), (1.0, different)], colour))
        });
        let title = format_test(find_test(modules::STREAM_COMPARISON));
        let panel = Panel::new(title, "Stream", measure.label, lines);
        streams.push(panel.with_categories(STREAM_LABELS));

        let points = runs.list_accuracy_points(index, 1).into_iter();
        let dots = Mark::Dots(points.map(|(x, top5)| (x, 100.0 * top5)).collect(), colour);
        let title = format_test(find_test(&modules::format_accuracy_comparison(1)));
        let panel = Panel::new(title, measure.label, "Held-out top-5 (%)", [dots]);
        accuracies.push(panel);
    }
    let sizes = modules::MODULE_MEASURES.map(|measures| {
        let (distance_count, mut bars) = (count_distances(runs.iter_modules(0)), Vec::new());
        for (side, measure) in measures.into_iter().enumerate() {
            let mut sizes = runs.list_module_sizes(measure);
            sizes.sort_by(f64::total_cmp);
            bars.extend(sizes.chunk_by(|a, b| a == b).map(|equal| {
                let start = equal[0] + 0.4 * (side as f64 - 1.0);
                Mark::Bar(start..start + 0.4, equal.len() as f64, get_colour(side))
            }));
        }
        let title = measures.map(|index| MEASURES[index].name).join(" and ");
        let panel = Panel::new(title, "Module size (filter distance)", "Runs", bars);
        panel.with_categories(0..distance_count).with_integer_y()
    });
    html! {
        (render_figure(&format!("Medians by filter distance, over the runs of {name}"), html! {
            "Each line is one run. Marks compare each distance with 0 (Wilcoxon): " (SIGNIFICANCE_CAPTION)
        }, distances))
        (render_figure(&format!("Medians within and between streams, over the runs of {name}"),
            "Each line is one run.", streams))
        (render_figure(&format!("Module sizes of {name}"), html! {
            "Index modules, then tuning modules, of the runs with a significant effect of distance. "
            (render_legend(["orientation", "colour"]))
        }, sizes))
        (render_figure(&format!("Similarity and accuracy, over the runs of {name}"), DOT_CAPTION, accuracies))
    }
}

fn render_comparison(filters: &Filters, architectures: &[Replicates]) -> Markup {
    let panels = MEASURES.iter().enumerate().map(|(index, measure)| {
        let marks = architectures.iter().enumerate().flat_map(|(x, runs)| {
            let medians = runs.list_stream_medians(index);
            let dots = medians.iter().map(|&median| (x as f64, median)).collect();
            let summary = BoxStatistics::from_values(&medians).into_iter();
            let boxes = summary.map(move |summary| Mark::Box(x as f64, summary, get_colour(x)));
            boxes.chain([Mark::Dots(dots, GREY)])
        });
        let title = architectures.as_array().map_or_default(|[first, second]| {
            let subject = format_comparison(first.name, second.name);
            let key = [&subject, measure.name, modules::MEDIAN_COMPARISON];
            format_test(filters.findings.find_test(key))
        });
        let numbers = (architectures.iter()).flat_map(|runs| runs.name.rsplit(' ').next());
        Panel::new(title, "Architecture", measure.label, marks).with_categories(numbers)
    });
    render_figure("Between architectures", DOT_CAPTION, panels)
}
