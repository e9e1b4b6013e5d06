use crate::diagnostic::Diagnostic;
use crate::network::{Draft, Network};
use crate::rewrite::pass::Pass;

/// Multiplies the logarithms of every `c` and `sigma`. A factor of 0 gives dense connections.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("scale-sparsity(c: {c}, sigma: {sigma})")]
pub struct ScaleSparsity {
    pub c: f64,
    pub sigma: f64,
}

impl Pass for ScaleSparsity {
    fn apply(&self, _: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let scale_log = |fraction: f64, factor| fraction.powf(factor).max(f64::MIN_POSITIVE);
        for connection in &mut draft.connections {
            connection.c = scale_log(connection.c, self.c);
            connection.sigma = scale_log(connection.sigma, self.sigma);
        }
        Ok(())
    }
}
