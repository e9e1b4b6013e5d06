//! The names of parameters and stages. Checkpoints store them, and they seed the random streams.

use std::borrow::Cow;

use crate::network::{ConnectionId, LayerId, Network};

pub const CLASSIFIER: &str = "readout.classifier";
/// The last component of a parameter's name. A batch norm has all four.
pub const SUFFIXES: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];

/// A layer's own name, quoted if it could be confused with one of the other names here.
pub fn format_layer(network: &Network, id: LayerId) -> Cow<'_, str> {
    let name = &network.layer(id).name;
    let marks = ["->", ".before.", ".after.", "readout.", "\""];
    if marks.iter().any(|mark| name.contains(mark)) {
        format!("{name:?}").into()
    } else {
        name.into()
    }
}

pub fn format_connection(network: &Network, id: ConnectionId) -> String {
    let connection = network.get_connection(id);
    let [source, target] =
        [connection.source, connection.target].map(|id| format_layer(network, id));
    format!("{source}->{target}")
}

pub fn format_before_stage(network: &Network, id: ConnectionId, stage: usize) -> String {
    format!("{}.before.{stage}", format_connection(network, id))
}

pub fn format_after_stage(network: &Network, id: LayerId, stage: usize) -> String {
    format!("{}.after.{stage}", format_layer(network, id))
}

pub fn format_readout_stage(stage: usize) -> String {
    format!("readout.stages.{stage}")
}
