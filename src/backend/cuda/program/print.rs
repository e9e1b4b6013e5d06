//! Prints a program as CUDA source, with its graphs in comments.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use indicatif::HumanBytes;

use super::node::{Cost, Node};
use super::{GraphKind, Program};
use crate::backend::cuda::kernel::Kernel;
use crate::lower::ExecutionMode;

impl Program {
    /// Returns the names of the layers and stages that `node` computes.
    pub(in crate::backend::cuda) fn list_subjects(&self, node: &Node) -> Vec<String> {
        let subjects = BTreeSet::from_iter(&node.subjects).into_iter();
        Vec::from_iter(subjects.map(|&id| self.plan[id].name.clone()))
    }

    fn write_graph(&self, f: &mut Formatter<'_>, name: &str, kind: GraphKind) -> fmt::Result {
        let (nodes, mut cost, mut milliseconds) = (self.build_graph(kind), Cost::default(), 0.0);
        for node in &nodes {
            cost += node.cost;
            milliseconds += 1e3 * node.estimate_roofline(self.format.precision);
        }
        writeln!(
            f,
            "\n// The graph of {name}: {} launches. Estimates: {} moved, {:.1}G multiply-adds, {milliseconds:.2} ms at an H100's roofline.",
            nodes.len(),
            HumanBytes(cost.bytes as u64),
            cost.multiply_adds as f64 / 1e9,
        )?;
        for (index, node) in nodes.iter().enumerate() {
            let (kernel, blocks, edges) = (node.kernel.get_name(), node.blocks, &node.dependencies);
            let bytes = HumanBytes(node.cost.bytes as u64);
            write!(
                f,
                "// {index:>4}  {kernel}, {blocks} blocks, {bytes}, after {edges:?}"
            )?;
            match &self.list_subjects(node)[..] {
                [] => writeln!(f)?,
                // Quoted, so that no name can end the comment.
                names => writeln!(f, ": {names:?}")?,
            }
        }
        Ok(())
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&Kernel::generate_source(&self.list_kernels(), self.format))?;
        self.write_graph(f, "evaluation", GraphKind::Evaluation)?;
        match self.plan.options.mode {
            ExecutionMode::Inference => Ok(()),
            _ => self.write_graph(f, "a training step", GraphKind::TrainStep),
        }
    }
}
