//! Lays out each group's nodes in one row, so that edges between groups never cross a node.

use std::collections::HashMap;

use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::canvas::Font;
use super::scene::{Drawing, Group, Kind, Node};

pub const CELL_HEIGHT: f64 = 30.0;
pub const PADDING: f64 = 8.0;
/// The space for an arrow between adjacent nodes.
const CELL_GAP: f64 = 14.0;
const MEMBER_GAP: f64 = 3.0;

/// Horizontal positions are relative to the row's left side.
pub struct Row {
    pub group: Group,
    pub sections: Vec<Section>,
    pub width: f64,
    /// The maximum depth of the arcs below the nodes.
    arc_depth: f64,
}

pub struct Section {
    pub label: String,
    /// The common size of its parallel streams, or an empty string.
    pub size: String,
    pub nodes: Vec<usize>,
    pub left: f64,
    /// The position of its first node, after the label.
    pub start: f64,
    pub right: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub row: usize,
    pub column: usize,
    pub center: f64,
    pub width: f64,
}

impl Row {
    /// Returns the vertical distance from the row's border to its nodes.
    pub fn get_inset(&self) -> f64 {
        let has_streams = self.sections.iter().any(|s| !s.label.is_empty());
        match self.group {
            Group::Boxed(_) if has_streams => 1.6 * PADDING,
            Group::Boxed(_) => PADDING,
            _ => 0.0,
        }
    }

    pub fn get_height(&self) -> f64 {
        CELL_HEIGHT + self.arc_depth + 2.0 * self.get_inset()
    }

    pub fn get_section_font(&self) -> Font {
        match self.group {
            Group::Boxed(_) => Font::NAME,
            _ => Font::AREA,
        }
    }
}

pub fn compute_arc_depth(span: f64) -> f64 {
    8.0 + 0.2 * span.abs().powf(0.9)
}

/// Returns each group's sections, each with its nodes sorted by depth. Groups are in topological
/// order, except where areas are mutually connected.
pub fn sort_groups(drawing: &Drawing) -> Vec<Vec<Vec<usize>>> {
    let (groups, group_indices) = drawing.list_groups();
    let mut graph = DiGraph::<(), ()>::new();
    let vertices = groups.iter().map(|_| graph.add_node(())).collect_vec();
    let vertex = |node: usize| vertices[group_indices[node]];
    graph.extend_with_edges((drawing.edges.iter()).map(|e| (vertex(e.source), vertex(e.target))));

    let min_depth = |group: usize| groups[group].iter().map(|&n| drawing.nodes[n].depth).min();
    let (mut levels, mut order) = (vec![0; groups.len()], Vec::new());
    for mut component in kosaraju_scc(&graph).into_iter().rev() {
        component.sort_by_cached_key(|vertex| (min_depth(vertex.index()), *vertex));
        for vertex in component {
            let level = levels[vertex.index()];
            order.push((level, vertex.index()));
            for next in graph.neighbors(vertex) {
                levels[next.index()] = levels[next.index()].max(level + 1);
            }
        }
    }
    let order = order.into_iter().sorted();
    Vec::from_iter(order.map(|(_, group)| split_sections(drawing, &groups[group])))
}

fn split_sections(drawing: &Drawing, members: &[usize]) -> Vec<Vec<usize>> {
    let mut first_nodes = HashMap::new();
    let keys = members.iter().map(|&index| {
        let node = &drawing.nodes[index];
        let first = *first_nodes.entry(&node.section).or_insert(index);
        (
            first,
            node.depth * usize::from(node.kind != Kind::Member),
            index,
        )
    });
    let keys = keys.sorted().collect_vec();
    let sections = keys.chunk_by(|a, b| a.0 == b.0);
    Vec::from_iter(sections.map(|section| section.iter().map(|key| key.2).collect()))
}

/// Returns the rows in the order of [`sort_groups`], and each node's cell.
pub fn arrange_rows(drawing: &Drawing) -> (Vec<Row>, Vec<Cell>) {
    let (nodes, groups) = (&drawing.nodes, sort_groups(drawing));
    let is_family = |node: usize| matches!(nodes[node].group, Group::Family(_));
    // All families have one width, so that converging streams form a tree.
    let families = groups.iter().filter(|sections| is_family(sections[0][0]));
    let family_widths = families.map(|sections| {
        let widths = sections[0].iter().map(|&n| measure_cell_width(&nodes[n]));
        sections[0].len() as f64 * (widths.fold(0.0, f64::max) + MEMBER_GAP)
    });
    let family_width = family_widths.fold(0.0, f64::max);
    let mut has_local_input = vec![false; nodes.len()];
    for edge in &drawing.edges {
        let (from, to) = (&nodes[edge.source], &nodes[edge.target]);
        has_local_input[edge.target] |= from.group == to.group && from.section == to.section;
    }

    let (mut rows, mut cells) = (Vec::new(), vec![Cell::default(); nodes.len()]);
    for sections in groups {
        let mut row = Row {
            group: nodes[sections[0][0]].group.clone(),
            sections: Vec::new(),
            width: 0.0,
            arc_depth: 0.0,
        };
        let (is_boxed, mut x, mut column) = (row.group.is_boxed(), 0.0, 0);
        if is_boxed {
            x = Font::AREA.measure_text(row.group.get_name()) + 2.0 * PADDING;
        }
        for members in sections {
            let (first, left) = (&nodes[members[0]], x);
            let (label, is_parallel) = (first.section.clone(), first.kind == Kind::Member);
            let has_one_size = is_parallel && members.iter().all(|&n| nodes[n].size == first.size);
            let size = if has_one_size { &first.size } else { "" };
            if !label.is_empty() {
                let label_width = row.get_section_font().measure_text(&label);
                x += label_width.max(Font::SMALL.measure_text(size)) + 1.5 * PADDING;
            }
            let has_arrows = !is_parallel || members.iter().any(|&node| has_local_input[node]);
            let (start, gap) = (x, if has_arrows { CELL_GAP } else { MEMBER_GAP });
            for &node in &members {
                let mut width = measure_cell_width(&nodes[node]);
                if is_family(node) {
                    width = width.max(family_width / members.len() as f64 - gap);
                }
                cells[node] = Cell {
                    row: rows.len(),
                    column,
                    center: x + width / 2.0,
                    width,
                };
                (x, column) = (x + width + gap, column + 1);
            }
            let has_inner_box = is_boxed && !label.is_empty();
            x += if has_inner_box { 0.6 * PADDING } else { 0.0 } - gap;
            row.sections.push(Section {
                label,
                size: size.into(),
                nodes: members,
                left,
                start,
                right: x,
            });
            (x, column) = (x + PADDING, column + 1);
        }
        row.width = if is_boxed { x } else { x - PADDING };
        rows.push(row);
    }
    for edge in &drawing.edges {
        let (from, to) = (cells[edge.source], cells[edge.target]);
        if from.row == to.row && from.column + 1 != to.column {
            let depth = compute_arc_depth(to.center - from.center);
            rows[from.row].arc_depth = rows[from.row].arc_depth.max(depth);
        }
    }
    (rows, cells)
}

/// Splits a node's label into its scope and its name, which are drawn on separate lines.
pub fn split_label(node: &Node) -> (&str, &str) {
    node.label.rsplit_once('.').unwrap_or(("", &node.label))
}

fn measure_cell_width(node: &Node) -> f64 {
    let (scope, name) = split_label(node);
    if node.kind == Kind::Member {
        return Font::SMALL.measure_text(name).max(10.0) + 8.0;
    }
    let [size, scope] = [&node.size, scope].map(|text| Font::SMALL.measure_text(text));
    Font::NAME.measure_text(name).max(size.max(scope)).max(28.0) + 10.0
}
