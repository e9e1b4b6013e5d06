use crate::diagnostic::Diagnostic;
use crate::network::{Draft, Network, is_below_threshold};
use crate::rewrite::pass::Pass;

/// Removes the connections whose `flne` is below a threshold, as `prune` does.
#[derive(Clone, Copy, Debug, derive_more::Display)]
pub enum Threshold {
    #[display("threshold(flne: {_0})")]
    Flne(f64),
    /// Applies to `flne` divided by the total `flne` into the target.
    #[display("threshold(share: {_0})")]
    Share(f64),
}

impl Pass for Threshold {
    fn apply(&self, _: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        if draft.connections.iter().all(|c| c.flne.is_none()) {
            let help = "set `flne` on prunable connections, or run this pass before `blocks`";
            return Err(Diagnostic::error("no connection has an `flne`").help(help));
        }
        let mut totals = vec![0.0; draft.layers.len()];
        for connection in &draft.connections {
            totals[connection.target] += connection.flne.unwrap_or(0.0);
        }
        draft.connections.retain(|c| match (c.flne, *self) {
            (None, _) => true,
            (Some(flne), Self::Flne(min)) => !is_below_threshold(flne, 1.0, min),
            (Some(flne), Self::Share(min)) => !is_below_threshold(flne, totals[c.target], min),
        });
        Ok(())
    }
}

impl Default for Threshold {
    fn default() -> Self {
        Self::Flne(0.02)
    }
}
