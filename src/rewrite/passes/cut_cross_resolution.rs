use std::cmp::Reverse;

use crate::diagnostic::Diagnostic;
use crate::network::{Connection, Draft, Network, scale_count};
use crate::rewrite::pass::Pass;
use crate::rewrite::resolution::compute_conv_resolutions;

/// H4 alone: removes the connections between resolutions. A layer with no other input keeps the
/// one with the most non-zero weights.
#[derive(Clone, Copy, Debug, Default, derive_more::Display)]
#[display("cut-cross-resolution")]
pub struct CutCrossResolution;

impl Pass for CutCrossResolution {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let keeps_resolution = |c| compute_conv_resolutions(network, c)[1].stride == 1;
        let mut is_kept = Vec::from_iter(network.get_connections().iter().map(keeps_resolution));
        let count_weights = |id| count_nonzero_weights(draft, network.get_connection(id));
        for inbound in draft.list_inbound() {
            if !inbound.iter().any(|&id| is_kept[id])
                && let Some(&largest) = inbound.iter().min_by_key(|&&c| Reverse(count_weights(c)))
            {
                is_kept[largest] = true;
            }
        }
        let mut is_kept = is_kept.into_iter();
        draft.connections.retain(|_| is_kept.next() == Some(true));
        Ok(())
    }
}

fn count_nonzero_weights(draft: &Draft, connection: &Connection) -> usize {
    let fan_in = draft.count_source_channels(connection) * connection.window.kernel.pow(2);
    let weight_count = fan_in * draft.layers[connection.target].channels;
    scale_count(weight_count, connection.sigma)
}
