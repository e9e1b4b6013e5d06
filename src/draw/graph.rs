//! The graph view, drawn in the order of boxes, edges and nodes.

use super::canvas::{Anchor, Canvas, FOREGROUND, Font, GRAY, LIGHT_GRAY, Point, Stroke};
use super::layout::Layout;
use super::legend::{SAMPLE_WIDTH, draw_legend};
use super::rows::{CELL_HEIGHT, Cell, PADDING, Row, arrange_rows, compute_arc_depth, split_label};
use super::scene::{Drawing, Kind, Node, State};

const ARROWHEAD_LENGTH: f64 = 5.5;

pub fn render_graph(drawing: &Drawing) -> String {
    let (rows, cells) = arrange_rows(drawing);
    let mut layout = Layout::new(drawing, &rows, &cells);
    // The midpoint of each node's top side.
    let get_top = |c: &Cell| layout.corners[c.row].add_offset(c.center, rows[c.row].get_inset());
    let tops = Vec::from_iter(cells.iter().map(get_top));

    let mut canvas = Canvas::default();
    for (row, &corner) in rows.iter().zip(&layout.corners) {
        draw_frame(&mut canvas, drawing, row, corner);
    }
    distribute_endpoints(drawing, &cells, &mut layout.routes);
    let mut edges = Vec::from_iter(drawing.edges.iter().zip(layout.routes));
    edges.sort_by_key(|(edge, _)| (edge.state, edge.flne.is_some()));
    for (edge, mut route) in edges {
        let [from, to] = [edge.source, edge.target].map(|node| (tops[node], cells[node]));
        let stroke = Stroke::from_edge(edge.state, edge.flne);
        canvas.add_tooltip(&drawing.format_tooltip(edge), |canvas| {
            if route.is_empty() {
                draw_intra_row_edge(canvas, from, to, stroke);
            } else if from.1.row < to.1.row {
                draw_inter_row_edge(canvas, &route, from.0.y, to.0.y + CELL_HEIGHT, stroke);
            } else {
                // An edge points downwards only between mutually connected areas.
                route.reverse();
                draw_inter_row_edge(canvas, &route, from.0.y + CELL_HEIGHT, to.0.y, stroke);
            }
        });
    }
    for (node, cell, top) in itertools::izip!(&drawing.nodes, cells, tops) {
        let tooltip = format!("{}\n{}\n{}", node.get_title(), node.size, node.note);
        canvas.add_tooltip(&tooltip, |canvas| draw_node(canvas, node, top, cell.width));
    }
    let draw_sample = |canvas: &mut Canvas, start: Point, state, flne| {
        let path = format!("M{start}h{SAMPLE_WIDTH}");
        canvas.draw_path(&path, Stroke::from_edge(state, flne));
    };
    let size = draw_legend(&mut canvas, drawing, layout.size, draw_sample);
    canvas.into_svg(size)
}

/// Draws the box and label of `row`, and those of its streams.
fn draw_frame(canvas: &mut Canvas, drawing: &Drawing, row: &Row, corner: Point) {
    let middle = corner.y + row.get_inset() + CELL_HEIGHT / 2.0;
    let is_pruned = |&node: &usize| drawing.nodes[node].state == State::Pruned;
    let fade = |font: Font, is_faded: bool| Font {
        color: if is_faded { LIGHT_GRAY } else { font.color },
        ..font
    };
    if row.group.is_boxed() {
        let (size, stroke) = (
            Point::new(row.width, row.get_height()),
            Stroke::new("#c5ccd4", 1.0),
        );
        canvas.draw_rectangle(corner, size, 7.0, "#f1f4f7", Some(stroke));
        let mut nodes = row.sections.iter().flat_map(|section| &section.nodes);
        let font = fade(Font::AREA, nodes.all(is_pruned));
        let start = Point::new(corner.x + PADDING, middle);
        canvas.draw_text(start, row.group.get_name(), font, Anchor::Start);
    }
    for section in row.sections.iter().filter(|s| !s.label.is_empty()) {
        if row.group.is_boxed() {
            let height = row.get_height() - 1.6 * PADDING;
            let size = Point::new(section.right - section.left, height);
            let corner = corner.add_offset(section.left, 0.8 * PADDING);
            canvas.draw_rectangle(corner, size, 5.0, "#dfe6ee", None);
        }
        let font = fade(row.get_section_font(), section.nodes.iter().all(is_pruned));
        let end = Point::new(corner.x + section.start - 0.8 * PADDING, middle);
        let dy = if section.size.is_empty() { 0.0 } else { -6.0 };
        let (label_end, size_end) = (end.add_offset(0.0, dy), end.add_offset(0.0, 8.0));
        canvas.draw_text(label_end, &section.label, font, Anchor::End);
        canvas.draw_text(size_end, &section.size, Font::SMALL, Anchor::End);
    }
}

/// Spreads the endpoints of the edges into each node along its width, ordered to avoid crossings.
fn distribute_endpoints(drawing: &Drawing, cells: &[Cell], routes: &mut [Vec<Point>]) {
    let mut endpoints = Vec::from_iter(cells.iter().map(|_| Vec::new()));
    for (edge, route) in drawing.edges.iter().zip(routes) {
        if let [.., previous, last] = &mut route[..]
            && cells[edge.source].row < cells[edge.target].row
        {
            endpoints[edge.target].push((previous.x, last));
        }
    }
    for (cell, mut endpoints) in cells.iter().zip(endpoints) {
        endpoints.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = endpoints.len() as f64;
        let step = (0.72 * cell.width / count).min(14.0);
        for (index, (_, last)) in endpoints.into_iter().enumerate() {
            last.x += step * (index as f64 - (count - 1.0) / 2.0);
        }
    }
}

/// Draws a vertical segment through each rank, and a cubic curve between ranks.
fn draw_inter_row_edge(canvas: &mut Canvas, route: &[Point], start: f64, end: f64, stroke: Stroke) {
    let tip = Point::new(route[route.len() - 1].x, end);
    let base = tip.add_offset(0.0, ARROWHEAD_LENGTH.copysign(start - end));
    let clamp = if end < start { f64::max } else { f64::min };
    let mut path = format!("M{}", Point::new(route[0].x, start));
    for &[from, to] in route.as_chunks().0 {
        let to = Point::new(to.x, clamp(to.y, base.y));
        let [first, second] = [from.x, to.x].map(|x| Point::new(x, (from.y + to.y) / 2.0));
        path += &format!("L{from}C{first} {second} {to}");
    }
    canvas.draw_arrow(&format!("{path}L{base}"), base, tip, stroke);
}

/// Draws a straight arrow to an adjacent node, or else an arc below the row.
fn draw_intra_row_edge(
    canvas: &mut Canvas,
    from: (Point, Cell),
    to: (Point, Cell),
    stroke: Stroke,
) {
    let ((start, source), (end, target)) = (from, to);
    if source.column + 1 == target.column {
        let tip = end.add_offset(-target.width / 2.0, CELL_HEIGHT / 2.0);
        let base = tip.add_offset(-ARROWHEAD_LENGTH, 0.0);
        let tail = Point::new(start.x + source.width / 2.0, tip.y);
        return canvas.draw_arrow(&format!("M{tail}L{base}"), base, tip, stroke);
    }
    let span = end.x - start.x;
    // Arcs attach near the corners, away from the edges that come from other rows.
    let get_x_offset = |cell: Cell| (cell.width / 2.0 - 4.0).copysign(span);
    let tail = start.add_offset(get_x_offset(source), CELL_HEIGHT);
    let tip = Point::new(end.x - get_x_offset(target), tail.y);
    let base = tip.add_offset(0.0, ARROWHEAD_LENGTH);
    // A cubic curve reaches three quarters of the depth of its control points.
    let depth = compute_arc_depth(span) * 4.0 / 3.0;
    let [first, second] = [tail, tip].map(|point| point.add_offset(0.0, depth));
    let path = format!("M{tail}C{first} {second} {base}");
    canvas.draw_arrow(&path, base, tip, stroke);
}

fn draw_node(canvas: &mut Canvas, node: &Node, top: Point, width: f64) {
    let stroke = Stroke {
        color: node.state.get_color(FOREGROUND),
        width: if node.state > State::Kept { 1.8 } else { 0.9 },
        is_dashed: node.state.is_inactive(),
    };
    let (radius, fill) = match node.kind {
        Kind::Terminal => (CELL_HEIGHT / 2.0 - 3.0, "#fdf6e3"),
        _ => (3.0, "white"),
    };
    let (corner, size) = (
        top.add_offset(-width / 2.0, 0.0),
        Point::new(width, CELL_HEIGHT),
    );
    canvas.draw_rectangle(corner, size, radius, fill, Some(stroke));
    let (scope, name) = split_label(node);
    let mut lines = match node.kind {
        Kind::Member => vec![(name, Font::SMALL)],
        _ if scope.is_empty() => vec![(name, Font::NAME), (&node.size, Font::SMALL)],
        _ => vec![
            (scope, Font::new(8.0, FOREGROUND)),
            (name, Font::new(8.5, FOREGROUND)),
            (&node.size, Font::new(7.0, GRAY)),
        ],
    };
    lines.retain(|(text, _)| !text.is_empty());
    let (count, step) = (lines.len() as f64, if lines.len() > 2 { 8.8 } else { 12.0 });
    for (index, (text, mut font)) in lines.into_iter().enumerate() {
        if node.state == State::Pruned {
            font.color = LIGHT_GRAY;
        }
        let y = top.y + CELL_HEIGHT / 2.0 + step * (index as f64 - (count - 1.0) / 2.0);
        canvas.draw_text(Point::new(top.x, y), text, font, Anchor::Middle);
    }
}
