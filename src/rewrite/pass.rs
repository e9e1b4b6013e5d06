//! The pass interface, and the driver that validates each pass's result.

use std::collections::HashSet;
use std::fmt::Display;

use super::warnings::{find_disconnected_layers, find_unconnected_channels};
use crate::diagnostic::{Diagnostic, Diagnostics, Site};
use crate::network::{Draft, Network};

/// A network transformation. Its `Display` output is its source syntax with every argument, which
/// is recorded in the header of the rewritten file.
pub trait Pass: Display {
    /// Modifies `draft`, which is initially a copy of `network.get_draft()`.
    ///
    /// Every layer of `network` is reachable from the input. Layers that become unreachable are
    /// dropped, and the result is validated.
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic>;
}

#[derive(Debug)]
pub struct Rewritten {
    pub network: Network,
    pub warnings: Diagnostics,
}

/// Applies `passes` in order.
pub fn rewrite(mut network: Network, passes: &[&dyn Pass]) -> Result<Rewritten, Diagnostics> {
    let mut warnings = Diagnostics::default();
    for &pass in passes {
        network =
            apply_pass(&network, pass, None, &mut warnings).ok_or_else(|| warnings.clone())?;
    }
    warnings.extend(find_unconnected_channels(&network));
    Ok(Rewritten { network, warnings })
}

/// Applies `pass`, and labels its diagnostics with `site`. Returns `None` after an error.
pub fn apply_pass(
    network: &Network,
    pass: &dyn Pass,
    site: Option<&Site>,
    diagnostics: &mut Diagnostics,
) -> Option<Network> {
    let add_label = |diagnostic: Diagnostic| diagnostic.with_label(site, "this pass");
    match try_pass(network, pass) {
        Ok((rewritten, warning)) => {
            diagnostics.extend(warning.map(add_label));
            Some(rewritten)
        }
        Err(errors) => {
            for mut error in errors.to_sorted().into_iter().cloned() {
                error.title = format!("cannot apply `{pass}`: {}", error.title);
                diagnostics.add_diagnostic(add_label(error));
            }
            None
        }
    }
}

fn try_pass(
    input: &Network,
    pass: &dyn Pass,
) -> Result<(Network, Option<Diagnostic>), Diagnostics> {
    // An unreachable layer has no shape, which passes require.
    let reachable = input.get_draft().clone().build_reachable()?;
    let mut draft = reachable.get_draft().clone();
    pass.apply(&reachable, &mut draft)?;
    let declared: HashSet<_> = draft.layers.iter().map(|l| l.name.clone()).collect();
    let description = pass.to_string().replace(['\r', '\n'], " ");
    draft.history.push(description);
    let output = draft.build_reachable()?;
    let warning = find_disconnected_layers(pass, input, &declared, &output);
    Ok((output, warning))
}
