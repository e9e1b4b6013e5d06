//! The training curves and the architectures.

use maud::{Markup, PreEscaped, html};

use super::plot::{COLOUR_COUNT, Mark, Panel, get_colour};
use super::section::render_legend;
use crate::analysis::Study;
use crate::draw::Drawing;
use crate::train::Metrics;

type Curve = (&'static str, fn(&Metrics) -> f64);

const CURVES: [Curve; 6] = [
    ("Training loss", |epoch| epoch.train_loss),
    ("Held-out loss", |epoch| epoch.val_loss),
    ("Learning rate", |epoch| epoch.lr),
    ("Training top-1 (%)", |epoch| 100.0 * epoch.train_top1),
    ("Held-out top-1 (%)", |epoch| 100.0 * epoch.val_top1),
    ("Held-out top-5 (%)", |epoch| 100.0 * epoch.val_top5),
];

pub(super) fn render_training_curves(study: &Study) -> Markup {
    // With more runs than colours, the runs of an architecture share one.
    let by_run = study.runs.len() <= COLOUR_COUNT;
    let panels = CURVES.map(|(name, value)| {
        let lines = study.runs.iter().enumerate().map(|(index, run)| {
            let points = run.metrics.iter().map(|m| (m.epoch as f64, value(m)));
            let colour = get_colour(if by_run { index } else { run.architecture });
            Mark::Line(points.collect(), colour)
        });
        Panel::new(String::new(), "Epoch", name, lines).with_integer_x()
    });
    html! {
        @if study.runs.iter().all(|run| run.metrics.is_empty()) {
            p { "No run has finished an epoch in netc." }
        } @else if by_run {
            p { (render_legend(study.runs.iter().map(|run| &run.name))) }
        } @else {
            p { (render_legend(study.architectures.iter().map(|entry| &entry.name))) }
        }
        .panels { @for panel in &panels { (panel.render_figure()) } }
    }
}

pub(super) fn render_architectures(study: &Study) -> Markup {
    html! {
        @for architecture in &study.architectures {
            @let runs = architecture.select_runs(&study.runs).map(|run| run.name.as_str());
            h3 { (architecture.name) }
            p { (Vec::from_iter(runs).join(", ")) }
            .drawing { (PreEscaped(Drawing::with_layout(&architecture.network, &architecture.layout).svg())) }
        }
    }
}
