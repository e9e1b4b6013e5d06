use std::collections::HashMap;

use crate::diagnostic::Diagnostic;
use crate::limits::MAX_CHANNELS;
use crate::lower::ParameterTable;
use crate::network::{Draft, LayerId, Network, scale_count};
use crate::rewrite::pass::Pass;

/// The relative spread of the layers' factors that makes equal widths round up one at a time.
const FACTOR_SPREAD: f64 = 1e-3;
/// The relative width of the interval at which bisection stops.
const PRECISION: f64 = 1e-8;

/// Multiplies every layer's channels by the factor that gives approximately `count` parameters.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("match-parameters({count}, tolerance: {tolerance})")]
pub struct MatchParameters {
    pub count: usize,
    /// The maximum error, relative to `count`.
    pub tolerance: f64,
}

impl Pass for MatchParameters {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let mut nearest = 0;
        // Equal widths remain equal, unless rounding them together exceeds the tolerance.
        for factor_spread in [0.0, FACTOR_SPREAD] {
            let (count, widths) = self.search_widths(network.get_draft(), factor_spread);
            if count.abs_diff(self.count) as f64 <= self.tolerance * self.count as f64 {
                set_widths(draft, &widths);
                return Ok(());
            }
            nearest = count;
        }
        let title = format!("the nearest reachable count is {nearest} parameters");
        let help = "change the count, increase `tolerance`, or change the readout's stages";
        Err(Diagnostic::error(title).help(help))
    }
}

impl MatchParameters {
    pub const TOLERANCE: f64 = 0.01;

    /// Bisects on the factor. Returns the parameter count nearest to the target, and its widths.
    fn search_widths(&self, original: &Draft, factor_spread: f64) -> (usize, Vec<usize>) {
        // Parallel streams share a factor.
        let mut families = HashMap::new();
        let family_indices = Vec::from_iter(original.layers.iter().map(|layer| {
            let family = layer.name.rsplit_once('[').map_or(&*layer.name, |p| p.0);
            let next_index = families.len();
            *families.entry(family).or_insert(next_index)
        }));
        let compute_widths = |factor: f64| {
            Vec::from_iter(original.iter_layer_ids().map(|id: LayerId| {
                let offset = factor_spread * family_indices[id] as f64 / families.len() as f64;
                match id == original.input {
                    true => original.layers[id].channels,
                    false => scale_count(original.layers[id].channels, factor * (1.0 + offset)),
                }
            }))
        };
        let mut cache = HashMap::new();
        let mut count = |factor: f64| {
            let entry = cache.entry(compute_widths(factor));
            *entry.or_insert_with_key(|widths| count_parameters(original.clone(), widths))
        };
        let (mut low, mut high) = (1.0, 1.0);
        while count(low) > self.count && low * MAX_CHANNELS as f64 > 1.0 {
            (low, high) = (low / 2.0, low);
        }
        while count(high) < self.count && high < MAX_CHANNELS as f64 {
            (low, high) = (high, high * 2.0);
        }
        while high / low > 1.0 + PRECISION {
            let middle = (low * high).sqrt();
            match count(middle) < self.count {
                true => low = middle,
                false => high = middle,
            }
        }
        let is_low_nearer = count(low).abs_diff(self.count) <= count(high).abs_diff(self.count);
        let factor = if is_low_nearer { low } else { high };
        (count(factor), compute_widths(factor))
    }
}

/// Returns `usize::MAX` if `widths` exceed the limits.
fn count_parameters(mut draft: Draft, widths: &[usize]) -> usize {
    set_widths(&mut draft, widths);
    let count = |network| ParameterTable::new(&network, 0).count_parameters();
    draft.build().map_or(usize::MAX, count)
}

fn set_widths(draft: &mut Draft, widths: &[usize]) {
    for (layer, &width) in draft.layers.iter_mut().zip(widths) {
        layer.channels = width;
    }
}
