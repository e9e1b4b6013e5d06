//! SVG primitives. Styles are presentation attributes, which all editors support.

use html_escape::encode_text;
use unicode_width::UnicodeWidthChar;

use super::scene::State;

pub const FOREGROUND: &str = "#22272e";
pub const GRAY: &str = "#6a737d";
pub const LIGHT_GRAY: &str = "#b9bfc6";
pub const BLUE: &str = "#2c5f9e";
pub const MARGIN: f64 = 14.0;

#[derive(Clone, Copy, Debug, Default, derive_more::Display)]
#[display("{x:.1} {y:.1}")]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

impl Point {
    pub fn new(x: f64, y: f64) -> Self {
        Self { x, y }
    }

    pub fn add_offset(self, dx: f64, dy: f64) -> Self {
        Self::new(self.x + dx, self.y + dy)
    }
}

#[derive(Clone, Copy)]
pub struct Stroke {
    pub color: &'static str,
    pub width: f64,
    pub is_dashed: bool,
}

impl Stroke {
    pub fn new(color: &'static str, width: f64) -> Self {
        Self {
            color,
            width,
            is_dashed: false,
        }
    }

    /// The width grows with the square root of `flne`.
    pub fn from_edge(state: State, flne: Option<f64>) -> Self {
        Self {
            color: state.get_color(flne.map_or(GRAY, |_| BLUE)),
            width: flne.map_or(0.75, |flne| 0.4 + 3.6 * flne.min(1.0).sqrt()),
            is_dashed: state.is_inactive(),
        }
    }

    fn format_attributes(self) -> String {
        let Self { color, width, .. } = self;
        let dashes = self.is_dashed.then_some(r#" stroke-dasharray="3 2.5""#);
        format!(r#"stroke="{color}" stroke-width="{width:.2}""#) + dashes.unwrap_or_default()
    }
}

impl State {
    /// Returns a colour from the colour-blind-safe Okabe-Ito palette, or else `default`.
    pub fn get_color(self, default: &'static str) -> &'static str {
        match self {
            Self::Kept => default,
            Self::Pruned => LIGHT_GRAY,
            Self::Removed => "#cc79a7",
            Self::Changed => "#e69f00",
            Self::Added => "#009e73",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Font {
    pub size: f64,
    pub bold: bool,
    pub color: &'static str,
}

impl Font {
    pub const AREA: Self = Self::new(14.0, FOREGROUND).with_bold();
    pub const NAME: Self = Self::new(11.0, FOREGROUND);
    pub const SMALL: Self = Self::new(8.5, GRAY);

    pub const fn new(size: f64, color: &'static str) -> Self {
        let bold = false;
        Self { size, bold, color }
    }

    pub const fn with_bold(self) -> Self {
        Self { bold: true, ..self }
    }

    /// Overestimates the width of `text`, because the viewer's font is unknown.
    pub fn measure_text(self, text: &str) -> f64 {
        let ems = text.chars().map(|character| match character {
            'i' | 'j' | 'l' | 'f' | 't' | 'r' | 'I' | '.' | ' ' | '/' => 0.36,
            'm' | 'w' | 'M' | 'W' => 0.92,
            _ if character.is_uppercase() => 0.74,
            _ => 0.58 * character.width().unwrap_or(1) as f64,
        });
        ems.sum::<f64>() * self.size * if self.bold { 1.06 } else { 1.0 }
    }
}

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
    /// Rotated to read upwards from the point.
    Vertical,
}

#[derive(Default)]
pub struct Canvas(String);

impl Canvas {
    pub fn draw_rectangle(
        &mut self,
        Point { x, y }: Point,
        size: Point,
        radius: f64,
        fill: &str,
        stroke: Option<Stroke>,
    ) {
        let stroke = stroke.map_or_default(Stroke::format_attributes);
        self.0 += &format!(r#"<rect x="{x:.1}" y="{y:.1}" width="{:.1}" "#, size.x);
        self.0 += &format!(r#"height="{:.1}" rx="{radius}" "#, size.y);
        self.0 += &format!(r#"fill="{fill}" {stroke}/>"#);
    }

    pub fn draw_path(&mut self, path: &str, stroke: Stroke) {
        let stroke = stroke.format_attributes();
        self.0 += &format!(r#"<path d="{path}" fill="none" {stroke}/>"#);
    }

    /// Draws `path`, which ends at `base`, and an arrowhead from `base` to `tip`.
    pub fn draw_arrow(&mut self, path: &str, base: Point, tip: Point, stroke: Stroke) {
        self.draw_path(path, stroke);
        let (dx, dy, color) = (tip.x - base.x, tip.y - base.y, stroke.color);
        let scale = (1.8 + 0.55 * stroke.width) / dx.hypot(dy);
        let [left, right] = [scale, -scale].map(|s| base.add_offset(-s * dy, s * dx));
        self.0 += &format!(r#"<path d="M{left}L{tip}L{right}z" fill="{color}"/>"#);
    }

    /// Draws `text` with half its cap height at the given point.
    pub fn draw_text(&mut self, Point { x, y }: Point, text: &str, font: Font, anchor: Anchor) {
        if text.is_empty() {
            return;
        }
        let Font { size, bold, color } = font;
        let (baseline, rotated) = (y + 0.35 * size, Point::new(x + 0.35 * size, y));
        let horizontal = |anchor| format!(r#"x="{x:.1}" y="{baseline:.1}" text-anchor="{anchor}""#);
        let position = match anchor {
            Anchor::Start => horizontal("start"),
            Anchor::Middle => horizontal("middle"),
            Anchor::End => horizontal("end"),
            Anchor::Vertical => format!(r#"transform="translate({rotated}) rotate(-90)""#),
        };
        let weight = if bold { r#" font-weight="bold""# } else { "" };
        let style = format!(r#"font-size="{size}" fill="{color}"{weight}"#);
        self.0 += &format!("<text {position} {style}>{}</text>", escape_xml(text));
    }

    /// Attaches `tooltip` to the elements that `draw` adds.
    pub fn add_tooltip(&mut self, tooltip: &str, draw: impl FnOnce(&mut Self)) {
        self.0 += &format!("\n<g><title>{}</title>", escape_xml(tooltip.trim_end()));
        draw(self);
        self.0 += "</g>";
    }

    pub fn into_svg(self, size: Point) -> String {
        let (width, height, body) = (size.x.ceil(), size.y.ceil(), self.0);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"Helvetica, Arial, sans-serif\">\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n{body}\n</svg>\n"
        )
    }
}

/// Also replaces U+FFFE and U+FFFF, which XML cannot represent.
fn escape_xml(text: &str) -> String {
    encode_text(text).replace(['\u{FFFE}', '\u{FFFF}'], "?")
}
