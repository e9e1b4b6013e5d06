use crate::diagnostic::Diagnostic;
use crate::network::{Draft, Network, scale_count};
use crate::rewrite::pass::Pass;

/// Multiplies every layer's channels by `factor`. The input and the readout are unchanged.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("scale-channels({factor})")]
pub struct ScaleChannels {
    pub factor: f64,
}

impl Pass for ScaleChannels {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        for id in draft.iter_layer_ids().filter(|&id| id != draft.input) {
            draft.layers[id].channels = scale_count(network.layer(id).channels, self.factor);
        }
        Ok(())
    }
}
