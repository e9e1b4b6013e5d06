//! The Graphviz view.

use super::canvas::{FOREGROUND, Stroke};
use super::rows::sort_groups;
use super::scene::Drawing;

impl Drawing {
    /// Renders Graphviz DOT source, with areas and streams as clusters.
    pub fn render_dot(&self) -> String {
        let mut text = String::from("digraph network {\n  rankdir=BT\n");
        text += "  node [shape=box, fontname=Helvetica]\n";
        for sections in sort_groups(self) {
            let body = sections.iter().map(|nodes| self.format_dot_section(nodes));
            let (body, group) = (String::from_iter(body), &self.nodes[sections[0][0]].group);
            text += &match group.is_boxed() {
                true => format_cluster(&sections[0][0].to_string(), group.get_name(), &body),
                false => body,
            };
        }
        for edge in &self.edges {
            let stroke = Stroke::from_edge(edge.state, edge.flne);
            let style = if stroke.is_dashed { "dashed" } else { "solid" };
            let tooltip = quote_string(&self.format_tooltip(edge));
            text += &format!("  n{} -> n{} ", edge.source, edge.target);
            text += &format!(
                "[color=\"{}\", penwidth={:.2}, ",
                stroke.color, stroke.width
            );
            text += &format!("style={style}, tooltip={tooltip}]\n");
        }
        text + "}\n"
    }

    fn format_dot_section(&self, nodes: &[usize]) -> String {
        let body = String::from_iter(nodes.iter().map(|&index| {
            let node = &self.nodes[index];
            let label = quote_string(&format!("{}\n{}", node.label, node.size));
            let tooltip = quote_string(node.get_title());
            let color = node.state.get_color(FOREGROUND);
            format!("    n{index} [label={label}, tooltip={tooltip}, color=\"{color}\"]\n")
        }));
        match self.nodes[nodes[0]].section.as_str() {
            "" => body,
            stream => format_cluster(&format!("stream_{}", nodes[0]), stream, &body),
        }
    }
}

fn format_cluster(id: &str, label: &str, body: &str) -> String {
    let label = quote_string(label);
    format!("  subgraph cluster_{id} {{ label={label}\n{body}  }}\n")
}

/// Graphviz interprets both backslash escapes and HTML entities in a string.
fn quote_string(text: &str) -> String {
    let text = text.trim_end().replace('\\', "\\\\").replace('&', "&amp;");
    format!("\"{}\"", text.replace('"', "\\\"").replace('\n', "\\n"))
}
