//! The nodes and edges of a drawing, before layout.

use itertools::Itertools;

use crate::network::round_to_four_digits;

/// The nodes and edges to draw. A bottleneck module is one node, and so is the readout.
#[derive(Clone, Debug)]
pub struct Drawing {
    pub(super) nodes: Vec<Node>,
    pub(super) edges: Vec<Edge>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The layer's full path.
    pub name: String,
    pub kind: Kind,
    pub group: Group,
    /// The stream within the group, or an empty string.
    pub section: String,
    pub label: String,
    pub size: String,
    /// A description of the computation. A diff compares it to detect changes.
    pub note: String,
    /// The length of the longest path from the input.
    pub depth: usize,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The input or the readout.
    Terminal,
    Layer,
    /// One of several parallel streams.
    Member,
}

/// Nodes that share a row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// An area, a block, or a stream outside any area.
    Boxed(String),
    /// Parallel streams outside any box.
    Family(String),
    Single(String),
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub source: usize,
    pub target: usize,
    pub flne: Option<f64>,
    pub note: String,
    pub state: State,
}

/// Ordered by z-index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// Declared, but not computed.
    Pruned,
    Removed,
    Kept,
    Changed,
    Added,
}

/// No layer has this path, because only names with punctuation are quoted.
pub const READOUT: &str = "\"readout\"";

impl State {
    pub fn is_inactive(self) -> bool {
        self < Self::Kept
    }
}

impl Group {
    pub fn get_name(&self) -> &str {
        let (Self::Boxed(name) | Self::Family(name) | Self::Single(name)) = self;
        name
    }

    pub fn is_boxed(&self) -> bool {
        matches!(self, Self::Boxed(_))
    }
}

impl Node {
    /// Creates a node that is the only member of its group.
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            group: Group::Single(name.into()),
            section: String::new(),
            label: name.into(),
            size: String::new(),
            note: String::new(),
            depth: 0,
            state: State::Kept,
        }
    }

    pub fn get_title(&self) -> &str {
        match self.name.as_str() {
            READOUT => "readout",
            name => name,
        }
    }
}

impl Edge {
    pub fn new(
        [source, target]: [usize; 2],
        flne: Option<f64>,
        note: String,
        state: State,
    ) -> Self {
        Self {
            source,
            target,
            flne,
            note,
            state,
        }
    }
}

impl Drawing {
    /// Returns each group's nodes and each node's group index, in declaration order.
    pub(super) fn list_groups(&self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let groups = (0..self.nodes.len()).into_group_map_by(|&node| &self.nodes[node].group);
        let groups = groups.into_values().sorted().collect_vec();
        let mut group_indices = vec![0; self.nodes.len()];
        for (index, members) in groups.iter().enumerate() {
            members.iter().for_each(|&node| group_indices[node] = index);
        }
        (groups, group_indices)
    }

    pub(super) fn format_tooltip(&self, edge: &Edge) -> String {
        let [source, target] = [edge.source, edge.target].map(|node| self.nodes[node].get_title());
        let flne = (edge.flne).map_or_default(|f| format!("\nFLNe {}", round_to_four_digits(f)));
        format!("{source} → {target}\n{}{flne}", edge.note)
    }
}
