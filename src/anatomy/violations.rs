//! Warnings for the targets that the solved network does not meet.

use super::system::{System, count_stored_taps};
use crate::diagnostic::{Diagnostic, Site};
use crate::network::{LayerId, Network, SourceMap};

/// Rounding explains smaller errors, so only the report shows them.
const MAX_ERROR_RATIO: f64 = 1.5;

pub fn exceeds_tolerance(actual: f64, expected: f64) -> bool {
    (actual / expected).max(expected / actual) > MAX_ERROR_RATIO
}

pub fn list_violations(system: &System, network: &Network, map: &SourceMap) -> Vec<Diagnostic> {
    let (draft, anatomy) = (system.draft, system.anatomy);
    // The targets describe the whole field, of which the image may be only the centre.
    let image_pixels = draft.input_shape.count_pixels() as f64;
    let field_scale = (anatomy.field_pixels / image_pixels).sqrt().max(1.0);
    let fields = system.compute_squared_fields(|id| count_stored_taps(network, id, field_scale));
    let mut warnings = Vec::new();
    // By layer: its `rf` or else the smallest inherited one, and the layer that specifies it.
    let mut bounds = vec![(0.0_f64, draft.input); draft.layers.len()];
    for &layer in system.order {
        let (population, inbound) = (&anatomy.populations[layer], &system.inbound[layer]);
        let inherited = inbound.iter().map(|&id| bounds[system.get_source(id)]);
        let bound = inherited.min_by(|a, b| a.0.total_cmp(&b.0));
        let bound = bound.unwrap_or((0.0, layer));
        bounds[layer] = population.rf.map_or(bound, |rf| (rf, layer));
        let field = fields[layer].sqrt();
        warnings.extend(check_receptive_field(system, map, layer, field, bound));
        let total = inbound.iter().map(|&id| system.compute_in_degree(id)).sum();
        let (name, site) = (&draft.layers[layer].name, map.get_layer_site(layer));
        warnings.extend(check_in_degree(name, site, population.inputs, total));
        for &id in inbound {
            let name = draft.format_connection(&draft.connections[id]);
            let site = map.connections.get(id.to_index());
            let (expected, actual) = (anatomy.projections[id].inputs, system.compute_in_degree(id));
            warnings.extend(check_in_degree(&name, site, expected, actual));
        }
    }
    warnings
}

fn check_receptive_field(
    system: &System,
    map: &SourceMap,
    layer: LayerId,
    actual: f64,
    (lower_bound, source): (f64, LayerId),
) -> Option<Diagnostic> {
    let rf = system.anatomy.populations[layer].rf?;
    let [name, source_name] = [layer, source].map(|id| &system.draft.layers[id].name);
    let create_warning = |problem| {
        let label = format!("`rf` is {rf}, and the network has {actual:.3}");
        Diagnostic::new_warning(format!("the receptive field of {name} {problem}"))
            .with_label(map.get_layer_site(layer), label)
    };
    if rf < lower_bound {
        let label = format!("{source_name} has {lower_bound}");
        let warning = create_warning("is smaller than its input's")
            .with_label(map.get_layer_site(source), label)
            .help("receptive fields only grow along a path: correct or remove one `rf`");
        return Some(warning);
    }
    let help = match actual > rf {
        true => "its sources are too coarse or too wide, or its `inputs` need a larger kernel",
        false => "the input's `field`, or a specified `kernel` or `padding`, limits it",
    };
    exceeds_tolerance(actual, rf).then(|| create_warning("cannot be met").help(help))
}

fn check_in_degree(
    name: &str,
    site: Option<&Site>,
    expected: Option<f64>,
    actual: f64,
) -> Option<Diagnostic> {
    let expected = expected.filter(|&expected| exceeds_tolerance(actual, expected))?;
    let help = match actual < expected {
        true => "its sources have too few channels for the kernel that `rf` or `kernel` allows",
        false => "a specified `sigma`, or the `inputs` of its connections, require more",
    };
    let label = format!("`inputs` is {expected}, and the network has {actual:.1}");
    let warning = Diagnostic::new_warning(format!("the in-degree of {name} cannot be met"));
    Some(warning.with_label(site, label).help(help))
}
