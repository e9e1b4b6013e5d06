//! The figures of a sweep: each cell's mean and standard deviation over seeds.

use maud::{Markup, html};

use super::plot::{COLOUR_COUNT, Mark, Panel, get_colour};
use super::section::{Section, render_figure, render_legend};
use crate::analysis::{Table, Tables};
use crate::source::sweeps::format_title;
use crate::sweep::{CellResult, Estimate, MetricGetter, Results};

const TOP1: MetricGetter = |epoch| 100.0 * epoch.val_top1;
const TOP1_NAME: &str = "Held-out top-1 (%)";
/// The width of the accuracy axis, in pixels.
const TRACK_WIDTH: f64 = 400.0;

impl Section for Results<'_> {
    fn get_title(&self) -> &'static str {
        "Sweep"
    }

    fn is_table_shown(&self, _: &Table) -> bool {
        true
    }

    fn render_figures(&self) -> Markup {
        let cells: Vec<_> = (self.cells.iter())
            .filter(|cell| cell.estimate_at_last_epoch(TOP1).is_some())
            .collect();
        html! {
            (render_accuracies(self))
            @for block in cells.chunk_by(|a, b| a.cell.sweep == b.cell.sweep) { (render_trends(block)) }
            @for cells in cells.chunks(COLOUR_COUNT) { (render_curves(cells)) }
        }
    }

    fn build_tables(&self) -> Tables<'_> {
        Results::build_tables(self)
    }
}

fn render_accuracies(results: &Results) -> Markup {
    let Some([min, max]) = results.get_top1_range() else {
        return html! { p { "No run has finished." } };
    };
    let format_x = |value: f64| format!("{:.1}", TRACK_WIDTH * (value - min) / (max - min));
    html! {
        h3 { "Held-out top-1 after the last epoch" }
        p { "The dot is the mean over the finished seeds, and the bar is ±1 standard deviation." }
        table {
            tr {
                th { "cell" } th.number { "seeds" } th.number { "top-1" }
                th { .ends { span { (min) "%" } span { (max) "%" } } }
            }
            @for cell in &results.cells { tr {
                td { (cell.cell.get_title()) }
                td.number { (cell.list_finished_runs().count()) "/" (cell.runs.len()) }
                td.number { (cell.estimate_at_last_epoch(|epoch| epoch.val_top1).map_or("–".into(), Estimate::format_percentage)) }
                td { @if let Some(top1) = cell.estimate_at_last_epoch(TOP1) {
                    @let [low, high] = top1.get_bounds();
                    svg.spread width=(TRACK_WIDTH) height="14" {
                        line x1=(format_x(low)) x2=(format_x(high)) y1="7" y2="7" {}
                        circle cx=(format_x(top1.mean)) cy="7" r="4" {}
                    }
                } }
            } }
        }
    }
}

/// One figure per numeric axis of `block`, with one line per combination of the other axes.
fn render_trends(block: &[&CellResult]) -> Markup {
    let first = block[0].cell;
    let suffix = match first.sweep.as_str() {
        "" => String::new(),
        name => format!(", in {name}"),
    };
    let list_lines = |axis: usize| {
        let mut lines: Vec<(String, Vec<(f64, Estimate)>)> = Vec::new();
        for cell in block {
            let mut others = cell.cell.labels.clone();
            let x: f64 = others.get(axis)?.1.parse().ok()?;
            others.remove(axis);
            let name = format_title("", &others);
            let estimate = cell.estimate_at_last_epoch(TOP1);
            let point = (x, estimate.filter(|_| x.is_finite())?);
            match lines.iter_mut().find(|(known, _)| *known == name) {
                Some((_, points)) => points.push(point),
                None => lines.push((name, vec![point])),
            }
        }
        // Single points add nothing to the table, and each line needs its own colour.
        (lines.len() < block.len() && lines.len() <= COLOUR_COUNT).then_some(lines)
    };
    html! {
        @for (axis, (name, _)) in first.labels.iter().enumerate() {
            @if let Some(lines) = list_lines(axis) {
                @let names = lines.iter().map(|(name, _)| name.as_str()).filter(|name| !name.is_empty());
                @let panel = build_band_panel(name, TOP1_NAME, lines.iter().map(|(_, points)| points.clone()));
                (render_figure(&format!("Top-1 against {name}{suffix}"), render_legend(names), [panel]))
            }
        }
    }
}

fn render_curves(cells: &[&CellResult]) -> Markup {
    let measures: [(&str, MetricGetter); 3] = [
        (TOP1_NAME, TOP1),
        ("Training top-1 (%)", |epoch| 100.0 * epoch.train_top1),
        ("Training loss", |epoch| epoch.train_loss),
    ];
    let panels = measures.map(|(name, measure)| {
        let lines = cells.iter().map(|cell| {
            let point = |epoch| Some((epoch as f64, cell.estimate_at_epoch(epoch, measure)?));
            cell.list_epochs().filter_map(point).collect()
        });
        build_band_panel("Epoch", name, lines).with_integer_x()
    });
    let legend = render_legend(cells.iter().map(|cell| cell.cell.get_title()));
    render_figure("Learning curves", legend, panels)
}

/// Lines through the means, each in a band of ±1 standard deviation.
fn build_band_panel(x: &str, y: &str, lines: impl Iterator<Item = Vec<(f64, Estimate)>>) -> Panel {
    let marks = lines.enumerate().flat_map(|(index, mut points)| {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let edge = |side: usize| points.iter().map(move |(x, y)| (*x, y.get_bounds()[side]));
        let outline = edge(0).chain(edge(1).rev()).collect();
        let means = points.iter().map(|(x, y)| (*x, y.mean)).collect();
        let colour = get_colour(index);
        [Mark::Area(outline, colour), Mark::Line(means, colour)]
    });
    Panel::new(String::new(), x, y, marks)
}
