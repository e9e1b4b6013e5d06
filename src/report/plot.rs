//! Renders figure panels as SVG, and raster images as PNG.

use std::io::Cursor;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, RgbImage};
use maud::{Markup, PreEscaped, html};
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::analysis::statistics::{BoxStatistics, TestResult};

const PANEL_SIZE: (u32, u32) = (380, 270);
const FONT: (&str, u32) = ("sans-serif", 16);
pub const GREY: RGBColor = RGBColor(110, 110, 110);

pub const COLOUR_COUNT: usize = colorous::TABLEAU10.len();

pub fn get_colour(index: usize) -> RGBColor {
    let (red, green, blue) = colorous::TABLEAU10[index % COLOUR_COUNT].as_tuple();
    RGBColor(red, green, blue)
}

/// Coordinates are in data units.
pub enum Mark {
    Line(Vec<(f64, f64)>, RGBColor),
    Dots(Vec<(f64, f64)>, RGBColor),
    /// A translucent polygon.
    Area(Vec<(f64, f64)>, RGBColor),
    /// Quartiles, with whiskers to the minimum and the maximum.
    Box(f64, BoxStatistics, RGBColor),
    /// An x range and a height.
    Bar(Range<f64>, f64, RGBColor),
    /// Text above the data.
    Annotation(f64, String),
    /// A labelled vertical line.
    Rule(f64, String),
}

pub struct Panel {
    title: String,
    /// For the x axis and the y axis, as is `integer_ticks`.
    labels: [String; 2],
    integer_ticks: [bool; 2],
    /// Tick labels for x = 0, 1, 2 and so on. If empty, the axis is numeric.
    categories: Vec<String>,
    marks: Vec<Mark>,
}

impl Mark {
    pub fn from_test(x: usize, test: TestResult) -> Self {
        let stars = match test.p {
            ..0.01 => "**",
            _ if test.is_significant() => "*",
            _ => "ns",
        };
        Self::Annotation(x as f64, stars.into())
    }

    /// The points that the axis ranges must include. NaN does not constrain an axis.
    fn list_extent_points(&self) -> Vec<(f64, f64)> {
        match self {
            Self::Line(points, _) | Self::Dots(points, _) | Self::Area(points, _) => points.clone(),
            Self::Box(x, summary, _) => vec![(*x, summary.min), (*x, summary.max)],
            Self::Bar(x, height, _) => vec![(x.start, 0.0), (x.end, *height)],
            Self::Annotation(x, _) | Self::Rule(x, _) => vec![(*x, f64::NAN)],
        }
    }
}

impl Panel {
    pub fn new(title: String, x: &str, y: &str, marks: impl IntoIterator<Item = Mark>) -> Self {
        Self {
            title,
            labels: [x, y].map(String::from),
            integer_ticks: [false; 2],
            categories: Vec::new(),
            marks: marks.into_iter().collect(),
        }
    }

    pub fn with_categories(mut self, labels: impl IntoIterator<Item: ToString>) -> Self {
        self.categories = labels.into_iter().map(|label| label.to_string()).collect();
        self.with_integer_x()
    }

    pub fn with_integer_x(mut self) -> Self {
        self.integer_ticks[0] = true;
        self
    }

    pub fn with_integer_y(mut self) -> Self {
        self.integer_ticks[1] = true;
        self
    }

    /// Renders nothing if the panel has no data.
    pub fn render_figure(&self) -> Markup {
        let (xs, ys): (Vec<_>, Vec<_>) =
            self.marks.iter().flat_map(Mark::list_extent_points).unzip();
        let is_label = |mark: &Mark| matches!(mark, Mark::Annotation(..) | Mark::Rule(..));
        let has_labels = self.marks.iter().any(is_label);
        let y = compute_axis_range(&ys, if has_labels { 0.15 } else { 0.05 });
        let Some((mut x, y)) = compute_axis_range(&xs, 0.05).zip(y) else {
            return html! {};
        };
        if !self.categories.is_empty() {
            x = -0.5..self.categories.len() as f64 - 0.5;
        }
        let mut svg = String::new();
        (self.draw_svg(&mut svg, x, y)).expect("writing to a string cannot fail");
        html! { figure.panel { figcaption { (self.title) } (PreEscaped(svg)) } }
    }

    fn draw_svg(
        &self,
        svg: &mut String,
        x: Range<f64>,
        y: Range<f64>,
    ) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
        let area = SVGBackend::with_string(svg, PANEL_SIZE).into_drawing_area();
        let max_x_ticks = if self.categories.is_empty() { 7 } else { 12 };
        let x_axis = Axis::new(&x, self.integer_ticks[0], max_x_ticks);
        let mut chart = ChartBuilder::on(&area)
            .margin(6)
            .margin_right(14)
            .x_label_area_size(44)
            .y_label_area_size(62)
            .build_cartesian_2d(x_axis, Axis::new(&y, self.integer_ticks[1], 7))?;
        let format_x =
            |x: &f64| (self.categories.get(*x as usize).cloned()).unwrap_or(format_tick(x));
        (chart.configure_mesh().disable_x_mesh())
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.07))
            .label_style(FONT)
            .x_label_formatter(&format_x)
            .y_label_formatter(&format_tick)
            .x_desc(&self.labels[0])
            .y_desc(&self.labels[1])
            .draw()?;
        let plot = chart.plotting_area();
        let draw_dots = |points: &[(f64, f64)], size: u32, colour: &RGBColor| {
            let dot = |&point| plot.draw(&Circle::new(point, size, colour.mix(0.8).filled()));
            points.iter().try_for_each(dot)
        };
        let draw_line =
            |points: &[_], style: ShapeStyle| plot.draw(&PathElement::new(points, style));
        let draw_annotation = |text: &str, position: f64, side| {
            let style = TextStyle::from(FONT).pos(Pos::new(side, VPos::Top));
            plot.draw(&Text::new(text.to_owned(), (position, y.end), style))
        };
        for mark in &self.marks {
            match mark {
                Mark::Line(points, colour) => {
                    draw_line(points, colour.mix(0.8).stroke_width(2))?;
                    draw_dots(if points.len() > 20 { &[] } else { points }, 3, colour)?;
                }
                Mark::Dots(points, colour) => draw_dots(points, 4, colour)?,
                Mark::Area(points, fill) => plot.draw(&Polygon::new(&points[..], fill.mix(0.2)))?,
                Mark::Box(x, summary, colour) => {
                    let (left, right) = (x - 0.3, x + 0.3);
                    let [lower, median, upper] = summary.quartiles;
                    let corners = [(left, upper), (right, lower)];
                    draw_line(&[(*x, summary.min), (*x, summary.max)], GREY.into())?;
                    plot.draw(&Rectangle::new(corners, colour.filled()))?;
                    draw_line(&[(left, median), (right, median)], BLACK.stroke_width(2))?;
                }
                Mark::Bar(x, height, colour) => {
                    let corners = [(x.start, *height), (x.end, 0.0)];
                    plot.draw(&Rectangle::new(corners, colour.filled()))?;
                }
                Mark::Annotation(x, text) => draw_annotation(text, *x, HPos::Center)?,
                Mark::Rule(position, text) => {
                    let rule_end = 0.1 * y.start + 0.9 * y.end;
                    draw_line(&[(*position, y.start), (*position, rule_end)], BLACK.into())?;
                    let is_left = position - x.start < x.end - position;
                    let anchor = if is_left { HPos::Left } else { HPos::Right };
                    draw_annotation(text, *position, anchor)?;
                }
            }
        }
        area.present()
    }
}

/// A linear axis with explicit ticks.
struct Axis(RangedCoordf64, Vec<f64>);

impl Axis {
    fn new(range: &Range<f64>, is_integer: bool, max_ticks: usize) -> Self {
        let line = RangedCoordf64::from(range.clone());
        let mut ticks = line.key_points(max_ticks);
        if is_integer {
            ticks.retain(|tick| (tick - tick.round()).abs() < 1e-6);
            ticks.iter_mut().for_each(|tick| *tick = tick.round());
        }
        Self(line, ticks)
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        self.0.map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.1.clone()
    }

    fn range(&self) -> Range<f64> {
        self.0.range()
    }
}

fn format_tick(value: &f64) -> String {
    ((value * 1e9).round() / 1e9 + 0.0).to_string()
}

/// The range of the finite `values` with margins. `headroom` is the upper one, as a fraction.
fn compute_axis_range(values: &[f64], headroom: f64) -> Option<Range<f64>> {
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let (min, max) = (finite().reduce(f64::min)?, finite().reduce(f64::max)?);
    let scale = max.abs().max(1.0);
    let is_degenerate = max - min <= 1e-6 * scale;
    let width = if is_degenerate { scale } else { max - min };
    Some(min - 0.05 * width..max + headroom * width)
}

pub fn build_histogram(values: &[f64], range: Range<f64>, bins: usize) -> Vec<Mark> {
    let (mut counts, width) = (vec![0; bins], (range.end - range.start) / bins as f64);
    for value in values {
        counts[(((value - range.start) / width) as usize).min(bins - 1)] += 1;
    }
    let bar = |(bin, count): (usize, i32)| {
        let start = range.start + bin as f64 * width;
        Mark::Bar(start..start + 0.92 * width, count.into(), get_colour(0))
    };
    let bars = counts.into_iter().enumerate().map(bar);
    bars.filter(|_| !values.is_empty()).collect()
}

pub fn encode_data_url(image: &RgbImage) -> String {
    let mut png = Cursor::new(Vec::new());
    (image.write_to(&mut png, ImageFormat::Png)).expect("`image` is not empty");
    "data:image/png;base64,".to_owned() + &BASE64_STANDARD.encode(png.into_inner())
}
