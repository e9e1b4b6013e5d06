//! The legend, which lists only the styles that the drawing uses.

use super::canvas::{Anchor, Canvas, Font, GRAY, MARGIN, Point};
use super::scene::{Drawing, State};

pub const SAMPLE_WIDTH: f64 = 20.0;
const LINE_HEIGHT: f64 = 16.0;
const MIN_WIDTH: f64 = 260.0;
const FONT: Font = Font::new(9.5, GRAY);
const ENTRIES: [(&str, State, Option<f64>); 8] = [
    ("FLNe 1", State::Kept, Some(1.0)),
    ("0.1", State::Kept, Some(0.1)),
    ("0.01", State::Kept, Some(0.01)),
    ("no FLNe", State::Kept, None),
    ("pruned", State::Pruned, None),
    ("added", State::Added, None),
    ("changed", State::Changed, None),
    ("removed", State::Removed, None),
];

/// Draws the legend below a diagram of `size`, and returns the total size. `draw_sample` draws an
/// edge with a given state and FLNe to the right of a point.
pub fn draw_legend(
    canvas: &mut Canvas,
    drawing: &Drawing,
    size: Point,
    draw_sample: impl Fn(&mut Canvas, Point, State, Option<f64>),
) -> Point {
    let Drawing { nodes, edges } = drawing;
    let is_used = |state| match state {
        State::Kept => edges.iter().any(|edge| edge.flne.is_some()),
        _ => nodes.iter().any(|n| n.state == state) || edges.iter().any(|e| e.state == state),
    };
    let (width, mut total_size) = (size.x.max(MIN_WIDTH), size);
    let mut cursor = Point::new(MARGIN, size.y + LINE_HEIGHT / 2.0);
    for (label, state, flne) in ENTRIES.into_iter().filter(|entry| is_used(entry.1)) {
        let length = SAMPLE_WIDTH + 4.0 + FONT.measure_text(label);
        if cursor.x + length > width - MARGIN {
            cursor = Point::new(MARGIN, cursor.y + LINE_HEIGHT);
        }
        draw_sample(canvas, cursor, state, flne);
        let label_start = cursor.add_offset(SAMPLE_WIDTH + 4.0, 0.0);
        canvas.draw_text(label_start, label, FONT, Anchor::Start);
        cursor.x += length + 10.0;
        total_size = Point::new(width, cursor.y + LINE_HEIGHT);
    }
    total_size
}
