//! The figures of the lesion analysis.

use maud::{Markup, html};

use super::plot::{Mark, Panel, build_histogram, get_colour};
use super::section::{Section, format_test, render_figure, render_per_run};
use crate::analysis::filters::MEASURES;
use crate::analysis::lesion::{Lesions, MIN_STREAMS, RunLesions, list_correlations};
use crate::analysis::statistics::compute_wilcoxon;
use crate::analysis::{ACCURACIES, Architecture, Tables};

/// The paper's accuracy measure, as an index into [`ACCURACIES`].
const TOP5: usize = 1;

impl Section for Lesions<'_> {
    fn get_title(&self) -> &'static str {
        "Lesions"
    }

    fn build_tables(&self) -> Tables<'_> {
        self.build_tables()
    }

    fn render_figures(&self) -> Markup {
        html! {
            (render_per_run(self.study, &self.runs, render_run))
            @for architecture in self.study.iter_replicated() { (render_replicates(self, architecture)) }
        }
    }
}

fn render_run(run: &RunLesions) -> Markup {
    let labels = ACCURACIES.map(|accuracy| format!("Drop in {accuracy} (points)"));
    let drops = run.results.iter().flat_map(|result| result.drop);
    let max_drop = drops.fold(f64::MIN_POSITIVE, f64::max);
    let panels = MEASURES.iter().enumerate().map(|(index, measure)| {
        let points = run.list_points((index, TOP5)).map(|(x, y)| (x, 100.0 * y));
        let dots = Mark::Dots(points.collect(), get_colour(0));
        let title = format_test(run.compute_correlation((index, TOP5)));
        Panel::new(title, measure.label, &labels[TOP5], [dots])
    });
    let (sums, count) = (run.intact.sums, run.intact.sums.image_count);
    let [top1, top5] = [sums.top1, sums.top5].map(|n| 100.0 * n as f64 / count as f64);
    html! {
        h3 { "Accuracy drop" }
        p { (format!("Intact top-1 is {top1:.1}% and top-5 is {top5:.1}%, on {count} images.")) }
        .drops { @for (accuracy, label) in labels.iter().enumerate() {
            table {
                tr { th { "Silenced" } th colspan="2" { (label) } }
                @for result in &run.results { tr {
                    @let drop = result.drop[accuracy];
                    td { (result.name) }
                    td.number { (format!("{:.2}", 100.0 * drop)) }
                    td { .bar style=(format!("width: {:.0}px", 300.0 * drop.max(0.0) / max_drop)) {} }
                } }
            }
        } }
        (render_figure("Accuracy drop and filter similarity",
            "Each dot is a silenced stream, at the median difference between its filters.", panels))
    }
}

fn render_replicates(lesions: &Lesions, architecture: &Architecture) -> Markup {
    let panels = MEASURES.iter().enumerate().map(|(index, measure)| {
        let correlations = list_correlations(architecture, &lesions.runs, (index, TOP5));
        let test = format_test(compute_wilcoxon(&correlations));
        let title = format!("{}: {test}", measure.name);
        let bars = build_histogram(&correlations, -1.0..1.0, 20);
        Panel::new(title, "Spearman's r with the drop in top-5", "Runs", bars).with_integer_y()
    });
    let name = &architecture.name;
    let heading = format!("Accuracy drop and filter similarity, over the runs of {name}");
    let caption = format!("One r per run with at least {MIN_STREAMS} streams, tested against 0.");
    render_figure(&heading, caption, panels)
}
