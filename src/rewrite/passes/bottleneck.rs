use crate::diagnostic::Diagnostic;
use crate::network::{Connection, Draft, Layer, LayerId, LayerRole, Network, Stage, scale_count};
use crate::rewrite::modules::{NameGenerator, create_connection, find_modules};
use crate::rewrite::pass::Pass;
use crate::rewrite::resolution::{compute_conv_resolutions, find_pool};

/// H3: replaces each plain layer with a 1×1 layer followed by a narrower 3×3 layer.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("bottleneck(growth: {growth}, ratio: {ratio})")]
pub struct Bottleneck {
    /// The 3×3 layer's channels, as a fraction of the original layer's.
    pub growth: f64,
    /// The 1×1 layer's channels, as a multiple of the 3×3 layer's.
    pub ratio: f64,
}

impl Pass for Bottleneck {
    fn apply(&self, network: &Network, draft: &mut Draft) -> Result<(), Diagnostic> {
        let (names, inbound) = (NameGenerator::new(draft), draft.list_inbound());
        let mut squeezes = vec![None; draft.layers.len()];
        for module in find_modules(network) {
            let (id, layer) = (module.output, network.layer(module.output));
            if module.squeeze.is_some() || layer.role.is_some() {
                continue;
            }
            let channels = scale_count(layer.channels, self.growth);
            draft.layers[id].channels = channels;
            let squeeze = draft.add_layer(Layer {
                name: names.generate_name(&layer.name, "_squeeze"),
                channels: scale_count(channels, self.ratio),
                after: filter_activation_stages(&layer.after),
                role: Some(LayerRole::Squeeze),
                ..layer.clone()
            });
            squeezes[id] = Some(squeeze);
            for &input in &inbound[id] {
                draft.connections[input] = to_pointwise(network, network.get_connection(input))?;
                draft.connections[input].target = squeeze;
            }
            let before = filter_activation_stages(&network.get_connection(inbound[id][0]).before);
            let connection = create_connection(draft, squeeze, id, &before);
            draft.connections.push(connection);
        }
        if draft.layers.len() == network.layers().len() {
            let help = "bottleneck modules, stems and transitions are not replaced";
            return Err(Diagnostic::error("there is no plain layer").help(help));
        }
        draft.retain_layers(&interleave_squeezes(network, &squeezes));
        draft.connections.sort_by_key(|c| c.target);
        Ok(())
    }
}

/// Returns the stages that both layers of a module apply. Pools and dropout apply once.
fn filter_activation_stages(stages: &[Stage]) -> Vec<Stage> {
    let is_repeated = |stage: &Stage| !matches!(stage, Stage::Pool(..) | Stage::Dropout(_));
    stages.iter().copied().filter(is_repeated).collect()
}

/// Sets the kernel to 1×1. An average pool replaces the stride, which would skip pixels.
fn to_pointwise(network: &Network, connection: &Connection) -> Result<Connection, Diagnostic> {
    let [input, output] = compute_conv_resolutions(network, connection);
    let pool = find_pool(input.map, output.map, connection.window.stride).ok_or_else(|| {
        let name = network.get_draft().format_connection(connection);
        Diagnostic::error(format!("no pool gives the output size of {name}"))
            .help("pad it by at most half its kernel, or run `uniform-kernels` first")
    })?;
    let mut pointwise = connection.clone().with_kernel(1).with_stride(1);
    pointwise.before.extend(pool);
    Ok(pointwise)
}

/// Lists the layers in declaration order, with each family of streams preceded by its squeezes.
fn interleave_squeezes(network: &Network, squeezes: &[Option<LayerId>]) -> Vec<LayerId> {
    let family = |&id: &LayerId| Some(network.layer(id).name.rsplit_once('[')?.0);
    let ids = Vec::from_iter(network.get_draft().iter_layer_ids());
    let mut order = Vec::new();
    for outputs in ids.chunk_by(|a, b| family(a).is_some() && family(a) == family(b)) {
        order.extend(outputs.iter().filter_map(|&id| squeezes[id]));
        order.extend(outputs);
    }
    order
}

impl Default for Bottleneck {
    fn default() -> Self {
        Self {
            growth: 0.3,
            ratio: 4.0,
        }
    }
}
