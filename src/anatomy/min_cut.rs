//! Minimises convex costs of one integer per layer, under difference constraints, by a minimum cut
//! (Ishikawa 2003). A node represents "the layer's exponent exceeds k", true on the source side.

use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;

use crate::network::LayerId;

const MAX_EXPONENT: i32 = 20;
const TRUE: u32 = 0;
const FALSE: u32 = 1;
/// Costs are quantised to this unit, so that the flow is exact.
const COST_UNIT: f64 = 1e-9;
const INFINITE_COST: u128 = 1 << 90;

pub struct ExponentSolver {
    /// An edge from a true node to a false node costs its weight.
    graph: DiGraph<(), u128>,
    layer_count: u32,
    input: LayerId,
}

impl ExponentSolver {
    /// Each exponent is in `0..=MAX_EXPONENT`, and that of `input` is 0.
    pub fn new(layer_count: usize, input: LayerId) -> Self {
        let mut solver = Self {
            graph: DiGraph::new(),
            layer_count: layer_count as u32,
            input,
        };
        for _ in 0..2 + layer_count * MAX_EXPONENT as usize {
            solver.graph.add_node(());
        }
        for layer in (0..solver.layer_count).map(LayerId) {
            solver.add_constraint(layer, layer, -1);
        }
        solver
    }

    /// Requires `upper ≥ lower + gap`.
    pub fn add_constraint(&mut self, upper: LayerId, lower: LayerId, gap: i32) {
        self.add_implications(upper, lower, gap, INFINITE_COST);
    }

    /// Adds `penalty` for each unit by which `upper ≥ lower + gap` is violated.
    pub fn add_soft_constraint(&mut self, upper: LayerId, lower: LayerId, gap: i32, penalty: f64) {
        self.add_implications(upper, lower, gap, (penalty / COST_UNIT) as u128);
    }

    pub fn add_unary_cost(&mut self, layer: LayerId, cost: impl Fn(i32) -> f64) {
        for level in 0..MAX_EXPONENT {
            let (node, step) = (self.get_node(layer, level), cost(level + 1) - cost(level));
            match step > 0.0 {
                true => self.add_edge(node, FALSE, (step / COST_UNIT) as u128),
                false => self.add_edge(TRUE, node, (-step / COST_UNIT) as u128),
            }
        }
    }

    /// Returns the smallest optimal exponents by layer, or `None` if the constraints conflict.
    pub fn solve_exponents(self) -> Option<Vec<i32>> {
        let (total, flows) = dinics(&self.graph, TRUE.into(), FALSE.into());
        if total >= INFINITE_COST {
            return None;
        }
        let mut residual = self.graph.filter_map(|_, _| Some(()), |_, _| None::<()>);
        for (edge, flow) in self.graph.raw_edges().iter().zip(flows) {
            let (from, to) = (edge.source(), edge.target());
            residual.extend_with_edges((flow < edge.weight).then_some((from, to)));
            residual.extend_with_edges((flow > 0).then_some((to, from)));
        }
        let mut search = Dfs::new(&residual, NodeIndex::from(TRUE));
        while search.next(&residual).is_some() {}
        let get_exponent = |layer: u32| {
            let is_true = |&k: &i32| search.discovered[self.get_node(LayerId(layer), k) as usize];
            (0..MAX_EXPONENT).filter(is_true).count() as i32
        };
        Some((0..self.layer_count).map(get_exponent).collect())
    }

    fn get_node(&self, layer: LayerId, level: i32) -> u32 {
        match level {
            ..0 => TRUE,
            _ if level >= MAX_EXPONENT || layer == self.input => FALSE,
            _ => 2 + layer.0 * MAX_EXPONENT as u32 + level as u32,
        }
    }

    fn add_implications(&mut self, upper: LayerId, lower: LayerId, gap: i32, penalty: u128) {
        for level in -1..MAX_EXPONENT {
            let premise = self.get_node(lower, level);
            self.add_edge(premise, self.get_node(upper, level + gap), penalty);
        }
    }

    fn add_edge(&mut self, from: u32, to: u32, penalty: u128) {
        if from != FALSE && to != TRUE && penalty > 0 {
            self.graph.add_edge(from.into(), to.into(), penalty);
        }
    }
}
