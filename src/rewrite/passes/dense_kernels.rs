use crate::diagnostic::Diagnostic;
use crate::network::{Draft, Network};
use crate::rewrite::pass::Pass;

/// H2: sets `sigma` to 1, and raises `c` to at least `min_c`.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("dense-kernels(min_c: {min_c})")]
pub struct DenseKernels {
    pub min_c: f64,
}

impl Pass for DenseKernels {
    fn apply(&self, _: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        for connection in &mut draft.connections {
            connection.sigma = 1.0;
            connection.c = connection.c.max(self.min_c);
        }
        Ok(())
    }
}

impl Default for DenseKernels {
    fn default() -> Self {
        Self { min_c: 0.5 }
    }
}
