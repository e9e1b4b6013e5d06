//! The matrix view.

use super::canvas::{Anchor, Canvas, FOREGROUND, Font, LIGHT_GRAY, MARGIN, Point, Stroke};
use super::legend::{SAMPLE_WIDTH, draw_legend};
use super::rows::sort_groups;
use super::scene::{Drawing, Edge, Group, Kind, Node, State};

const CELL_SIZE: f64 = 10.0;
const GAP: f64 = 5.0;
const HEADING_FONT: Font = Font::new(10.0, FOREGROUND).with_bold();

/// The nodes that have a row, or those that have a column.
#[derive(Default)]
struct Axis<'a> {
    /// By node: its offset along the axis.
    offsets: Vec<f64>,
    labels: Vec<(f64, String, Font)>,
    /// Each group's name, start and end.
    bands: Vec<(&'a str, f64, f64)>,
    length: f64,
}

impl<'a> Axis<'a> {
    fn new(drawing: &'a Drawing, groups: &[Vec<Vec<usize>>], get_node: fn(&Edge) -> usize) -> Self {
        let mut is_shown = vec![false; drawing.nodes.len()];
        (drawing.edges.iter()).for_each(|edge| is_shown[get_node(edge)] = true);
        let mut axis = Self {
            offsets: vec![0.0; is_shown.len()],
            ..Self::default()
        };
        for sections in groups {
            let start = axis.length;
            for &index in sections.iter().flatten().filter(|&&node| is_shown[node]) {
                let (node, center) = (&drawing.nodes[index], axis.length + CELL_SIZE / 2.0);
                let font = Font::new(8.0, node.state.get_color(FOREGROUND));
                axis.labels.push((center, format_label(node), font));
                axis.offsets[index] = axis.length;
                axis.length += CELL_SIZE;
            }
            let name = match &drawing.nodes[sections[0][0]].group {
                Group::Single(_) => "",
                group => group.get_name(),
            };
            (axis.bands).extend((axis.length > start).then_some((name, start, axis.length)));
        }
        axis
    }

    /// Returns the widths of the node labels and of the group headings.
    fn measure_margins(&self) -> (f64, f64) {
        let labels = (self.labels.iter()).map(|(_, text, font)| font.measure_text(text));
        let headings = (self.bands.iter()).map(|(name, ..)| HEADING_FONT.measure_text(name));
        let label_width = labels.fold(0.0, f64::max);
        (label_width + GAP, headings.fold(0.0, f64::max) + GAP)
    }
}

fn format_label(node: &Node) -> String {
    match (&node.group, node.kind) {
        (Group::Family(_), _) => node.label.clone(),
        (_, Kind::Member) => format!("{}[{}]", node.section, node.label),
        _ if node.section.is_empty() => node.label.clone(),
        _ => format!("{}.{}", node.section, node.label),
    }
}

impl Drawing {
    /// Renders one column per source and one row per target, in hierarchical order.
    pub fn render_matrix(&self) -> String {
        let groups = sort_groups(self);
        let columns = Axis::new(self, &groups, |edge| edge.source);
        let rows = Axis::new(self, &groups, |edge| edge.target);
        let (left, top) = (rows.measure_margins(), columns.measure_margins());
        let border = MARGIN + Font::NAME.size + GAP;
        let origin = Point::new(border + left.0 + left.1, border + top.0 + top.1);
        let size = Point::new(columns.length, rows.length);
        let end = origin.add_offset(size.x, size.y);

        let mut canvas = Canvas::default();
        let title = Point::new(origin.x + size.x / 2.0, MARGIN + GAP);
        canvas.draw_text(title, "source", Font::NAME, Anchor::Middle);
        let title_y = origin.y + (size.y + Font::NAME.measure_text("target")) / 2.0;
        let title = Point::new(MARGIN + GAP, title_y);
        canvas.draw_text(title, "target", Font::NAME, Anchor::Vertical);
        let grid = Stroke::new("#d5dae0", 0.5);
        for &(name, start, stop) in &rows.bands {
            let heading = origin.add_offset(-left.0 - GAP, (start + stop) / 2.0);
            canvas.draw_text(heading, name, HEADING_FONT, Anchor::End);
            let from = Point::new(border, origin.y + start);
            canvas.draw_path(&format!("M{from}H{:.1}", end.x), grid);
        }
        for &(name, start, stop) in &columns.bands {
            let heading = origin.add_offset((start + stop) / 2.0, -top.0 - GAP);
            canvas.draw_text(heading, name, HEADING_FONT, Anchor::Vertical);
            let from = Point::new(origin.x + start, border);
            canvas.draw_path(&format!("M{from}V{:.1}", end.y), grid);
        }
        for (y, text, font) in rows.labels {
            canvas.draw_text(origin.add_offset(-GAP, y), &text, font, Anchor::End);
        }
        for (x, text, font) in columns.labels {
            canvas.draw_text(origin.add_offset(x, -GAP), &text, font, Anchor::Vertical);
        }
        for edge in &self.edges {
            let corner = origin.add_offset(columns.offsets[edge.source], rows.offsets[edge.target]);
            let draw = |canvas: &mut Canvas| draw_cell(canvas, corner, edge.state, edge.flne);
            canvas.add_tooltip(&self.format_tooltip(edge), draw);
        }
        let outline = Some(Stroke::new(LIGHT_GRAY, 0.8));
        canvas.draw_rectangle(origin, size, 0.0, "none", outline);
        let size = end.add_offset(MARGIN, MARGIN);
        let size = draw_legend(&mut canvas, self, size, |canvas, point, state, flne| {
            let corner = point.add_offset(SAMPLE_WIDTH - CELL_SIZE, -CELL_SIZE / 2.0);
            draw_cell(canvas, corner, state, flne)
        });
        canvas.into_svg(size)
    }
}

/// Draws a filled square, or an outline for an inactive connection.
fn draw_cell(canvas: &mut Canvas, corner: Point, state: State, flne: Option<f64>) {
    let color = state.get_color("#9a9690");
    let (inset, fill, stroke) = match (state, flne) {
        _ if state.is_inactive() => (2.5, "none".into(), Some(Stroke::new(color, 0.7))),
        (State::Kept, Some(flne)) => (0.5, compute_fill_color(flne), None),
        _ => (0.5, color.into(), None),
    };
    let size = Point::new(CELL_SIZE - 2.0 * inset, CELL_SIZE - 2.0 * inset);
    canvas.draw_rectangle(corner.add_offset(inset, inset), size, 0.0, &fill, stroke);
}

/// Interpolates logarithmically from light at an FLNe of 0.001 to dark at 1.
fn compute_fill_color(flne: f64) -> String {
    let weight = (1.0 + flne.log10() / 3.0).clamp(0.0, 1.0).powf(1.5);
    let interpolate = |(light, dark): (f64, f64)| (light + (dark - light) * weight) as u8;
    let [red, green, blue] = [(214.0, 8.0), (232.0, 60.0), (250.0, 150.0)].map(interpolate);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
