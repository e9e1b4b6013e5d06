//! A custom pass, run after a built-in one. It prints the rewritten network.
//!
//!     cargo run --example custom_pass > local.net

use std::fmt;

use netc::diagnostic::Diagnostic;
use netc::network::{Draft, Network};
use netc::rewrite::{self, DenseKernels, Pass};

/// Makes the connections between areas sparse, and leaves those within an area.
struct SparseProjections {
    sigma: f64,
}

impl Pass for SparseProjections {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        if network.layers().iter().all(|layer| layer.area.is_none()) {
            return Err(Diagnostic::error("the network has no areas")
                .help("put its layers in `area NAME { … }`"));
        }
        for connection in &mut draft.connections {
            let [from, to] =
                [connection.source, connection.target].map(|id| &network.layer(id).area);
            if from.is_some() && from != to {
                connection.sigma = self.sigma;
            }
        }
        Ok(())
    }
}

/// This appears in the header of the rewritten file.
impl fmt::Display for SparseProjections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sparse-projections(sigma: {})", self.sigma)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ventral = netc::source::load("ventral.net".as_ref(), &[])?.network;
    let passes: [&dyn Pass; 2] = [&DenseKernels::default(), &SparseProjections { sigma: 0.1 }];
    let rewritten = rewrite::rewrite(ventral, &passes)?;
    eprint!("{}", rewritten.warnings);
    print!("{}", rewritten.network);
    Ok(())
}
