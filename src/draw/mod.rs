//! Diagrams of a network, as SVG or Graphviz DOT.
//!
//! ```text
//! Network ─▶ Drawing ─ rows ─ layout ─▶ graph
//!               └──▶ matrix, dot
//! ```

mod build;
mod canvas;
mod dot;
mod graph;
mod layout;
mod legend;
mod matrix;
mod rows;
mod scene;
mod transform;

use crate::limits::{MAX_DRAWN_CONNECTIONS, MAX_DRAWN_LAYERS};

pub use scene::Drawing;

/// With more edges between rows, a matrix is more legible than a graph.
const MAX_LEGIBLE_EDGES: usize = 250;
const MAX_LEGIBLE_NODES: usize = 200;

/// The drawing exceeds the limits of the graph view.
#[derive(Debug, thiserror::Error)]
#[error("a graph holds at most {MAX_DRAWN_LAYERS} layers and {MAX_DRAWN_CONNECTIONS} connections")]
pub struct GraphTooLargeError;

impl Drawing {
    /// Renders the graph view of a small network, and otherwise the matrix view.
    ///
    /// The result is one `<svg>` element with no ids or style sheet, so a page can embed several.
    pub fn svg(&self) -> String {
        let group = |node: usize| &self.nodes[node].group;
        let between = (self.edges.iter()).filter(|edge| group(edge.source) != group(edge.target));
        let is_legible =
            between.count() <= MAX_LEGIBLE_EDGES && self.nodes.len() <= MAX_LEGIBLE_NODES;
        let graph = is_legible.then(|| self.render_graph().ok()).flatten();
        graph.unwrap_or_else(|| self.render_matrix())
    }

    /// Renders areas as boxes around their layers, with the input at the bottom.
    pub fn render_graph(&self) -> Result<String, GraphTooLargeError> {
        if self.nodes.len() > MAX_DRAWN_LAYERS || self.edges.len() > MAX_DRAWN_CONNECTIONS {
            return Err(GraphTooLargeError);
        }
        Ok(graph::render_graph(self))
    }
}
