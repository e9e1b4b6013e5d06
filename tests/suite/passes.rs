//! Checks each pass against Tripp 2019. `tests/passes/` has a snapshot of each on a small network.

use std::collections::{BTreeSet, HashSet};

use netc::internals::lower::ParameterTable;
use netc::internals::rewrite::diff_networks;
use netc::network::{Connection, Layer, LayerId, LayerRole, Network, Stage};
use netc::source::{self, Compilation, Diagnostics};

use crate::language::{assert_round_trip, list_connections};

/// Three resolutions, with a connection that skips one. No name is special.
pub const SMALL: &str = "\
input eye { shape: [3, 16, 16] }

area A {
  layer slow { channels: 1 }
  layer fast { channels: 2 }
}
area B {
  layer in { channels: 20 }
  layer side { channels: 10 }
  layer out { channels: 60 }
}
area C {
  stream thin, pale {
    layer in { channels: 30 }
  }
}
area D {
  layer in { channels: 40 }
}

eye -> A.* { kernel: 3 }
A.slow -> B.in { kernel: 7, stride: 2, sigma: 0.25 }
A.fast -> B.side { kernel: 5, stride: 2 }
B.in, B.side -> B.out { c: 0.25 }
B.out -> C.*.in { flne: 0.9, kernel: 5, stride: 2, c: 0.64, sigma: 0.04 }
B.side -> D.in { flne: 0.01, kernel: 9, stride: 4, sigma: 0.01 }
C.thin.in -> D.in { flne: 0.1, stride: 2 }
C.pale.in -> D.in { flne: 0.4, kernel: 3, stride: 2 }

readout D.in { classes: 10, stages: [avgpool(global)] }
";

const H3: &str = "h1, h2, h3";
const H4: &str = "h1, h2, h3, h4";

fn try_rewrite(program: &str, passes: &str) -> Result<Compilation, Diagnostics> {
    netc::internals::compile_reader("model.net", program.as_bytes(), &[], &[passes.into()])
}

pub fn apply_passes(program: &str, passes: &str) -> Network {
    let network = try_rewrite(program, passes).unwrap().network;
    assert_round_trip(&network);
    network
}

pub fn rewrite_stdlib(file: &str, passes: &str) -> Network {
    apply_passes(&format!("import \"{file}\""), passes)
}

pub fn load_ventral() -> Network {
    source::load("ventral.net".as_ref(), &[]).unwrap().network
}

fn find_layer<'a>(network: &'a Network, name: &str) -> &'a Layer {
    let found = network.layers().iter().find(|layer| layer.name == name);
    found.unwrap_or_else(|| panic!("no {name} in\n{network}"))
}

fn list_sources(network: &Network, id: LayerId) -> Vec<LayerId> {
    let inbound = network.get_connections().iter().filter(|c| c.target == id);
    inbound.map(|connection| connection.source).collect()
}

fn find_by_role(network: &Network, role: Option<LayerRole>) -> Vec<LayerId> {
    let ids = network.get_sorted_layers().iter().copied();
    ids.filter(|&id| id != network.get_input() && network.layer(id).role == role)
        .collect()
}

pub fn count_parameters(network: &Network) -> usize {
    ParameterTable::new(network, 0).count_parameters()
}

pub fn zip_connections<'a>(
    a: &'a Network,
    b: &'a Network,
) -> impl Iterator<Item = (&'a Connection, &'a Connection)> {
    assert_eq!(list_connections(a), list_connections(b));
    a.get_connections().iter().zip(b.get_connections())
}

/// Returns `ventral.net` after the normalisation that precedes every pass.
pub fn load_normalized_ventral() -> Network {
    rewrite_stdlib("ventral.net", "scale-channels(1)")
}

#[track_caller]
fn assert_transitions_halve(network: &Network) {
    let transitions = find_by_role(network, Some(LayerRole::Transition));
    assert!(!transitions.is_empty());
    for id in transitions {
        let total: usize = list_sources(network, id)
            .iter()
            .map(|&s| network.layer(s).channels)
            .sum();
        assert_eq!(network.layer(id).channels, total.div_ceil(2));
    }
}

#[test]
fn matches_snapshot_of_each_pass() {
    for (name, earlier, pass) in [
        ("uniform-kernels", None, "h1"),
        ("dense-kernels", None, "h2"),
        ("bottleneck", Some("h1, h2"), "h3"),
        ("blocks", Some(H3), "h4"),
        ("blocks-own", None, "blocks(resolution: own)"),
        ("uniform-growth", Some(H4), "h5"),
        ("uniform-growth-alone", None, "h5"),
        ("dense-connect", Some(H4), "h6"),
        ("cut-cross-resolution", None, "cut-cross-resolution"),
        ("scale-sparsity", None, "scale-sparsity(c: 0.5, sigma: 0.5)"),
        ("scale-channels", None, "scale-channels(0.25)"),
        ("match-parameters", None, "match-parameters(50000)"),
        ("threshold", None, "threshold(0.2)"),
        ("remove", None, "remove(C.thin, A.slow)"),
    ] {
        let before = earlier.map_or(SMALL.into(), |passes| {
            apply_passes(SMALL, passes).to_string()
        });
        let Compilation {
            network, warnings, ..
        } = try_rewrite(&before, pass).unwrap();
        let separator = "─".repeat(60);
        insta::with_settings!(
            { snapshot_path => "../passes", prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(name, format!("{before}\n{separator}\n\n{network}\n{warnings}")) }
        );
    }
}

#[test]
fn sets_only_kernel_size_in_h1() {
    let (before, after) = (
        load_normalized_ventral(),
        rewrite_stdlib("ventral.net", "h1"),
    );
    assert_eq!(before.layers(), after.layers());
    for (old, new) in zip_connections(&before, &after) {
        assert_eq!(
            (new.window.kernel, new.window.stride),
            (3, old.window.stride)
        );
        assert_eq!(
            Connection {
                window: old.window,
                ..new.clone()
            },
            *old
        );
        assert_eq!(after.get_shape(new.target), before.get_shape(old.target));
    }
}

#[test]
fn warns_of_unconnected_channels_after_h1() {
    let program = "input eye { shape: [1, 32, 32] }; layer wide { channels: 200 }
        eye -> wide { kernel: 23, sigma: 0.02 }; readout wide";
    let warnings = |passes| try_rewrite(program, passes).unwrap().warnings.to_string();
    // Each channel has nine weights, and 0.98 to the ninth is 0.83.
    assert!(warnings("h1").contains("no input in wide (about 83%)"));
    assert_eq!(warnings("h1, h2"), "");
}

#[test]
fn densifies_kernels_in_h2() {
    let (before, after) = (
        load_normalized_ventral(),
        rewrite_stdlib("ventral.net", "h2"),
    );
    assert!(before.get_connections().iter().any(|old| old.c < 0.5));
    for (old, new) in zip_connections(&before, &after) {
        assert_eq!(
            (new.sigma, new.c, new.window),
            (1.0, old.c.max(0.5), old.window)
        );
    }
}

#[test]
fn creates_bottleneck_modules_in_h3() {
    for (pass, growth) in [("h3", 0.3), ("bottleneck(growth: 0.2)", 0.2)] {
        let (before, after) = (
            load_normalized_ventral(),
            rewrite_stdlib("ventral.net", pass),
        );
        assert_eq!(after.layers().len(), 2 * before.layers().len() - 1);
        for id in find_by_role(&after, None) {
            let (new, [squeeze]) = (
                after.layer(id),
                list_sources(&after, id).try_into().unwrap(),
            );
            let old = find_layer(&before, &new.name);
            let expected = (old.channels as f64 * growth + 1e-9).round().max(1.0);
            assert_eq!(new.channels, expected as usize);
            assert_eq!(after.layer(squeeze).channels, 4 * new.channels);
            assert_eq!(after.layer(squeeze).area, old.area);
        }
        for connection in after.get_connections() {
            let into_squeeze = after.layer(connection.target).role.is_some();
            let window = connection.window;
            assert_eq!(
                (window.kernel, window.stride),
                (if into_squeeze { 1 } else { 3 }, 1)
            );
        }
    }
}

#[test]
fn replaces_stride_with_pool_in_h3() {
    for (side, window, pool) in [
        (8, "kernel: 3, stride: 2", "avgpool(2)"),
        (7, "kernel: 3, stride: 2", "avgpool(2, padding: 1)"),
        (
            224,
            "kernel: 11, stride: 4, padding: 2",
            "avgpool(8, stride: 4)",
        ),
    ] {
        let program = format!(
            "input eye {{ shape: [3, {side}, {side}] }}; layer A {{ channels: 1 }}
             eye -> A {{ {window} }}; readout A"
        );
        let before = &apply_passes(&program, "h3").get_connections()[0]
            .before
            .clone();
        assert_eq!(
            before.iter().map(Stage::to_string).collect::<Vec<_>>(),
            [pool]
        );
    }
}

#[test]
fn creates_stem_blocks_and_transitions_in_h4() {
    let network = rewrite_stdlib("ventral.net", H4);
    let [stem] = find_by_role(&network, Some(LayerRole::Stem))
        .try_into()
        .unwrap();
    assert_eq!(network.layer(stem).channels, 24);
    assert!(
        network
            .layers()
            .iter()
            .all(|layer| !layer.name.starts_with("LGN"))
    );
    for connection in network.get_connections() {
        assert_eq!((connection.c, connection.sigma), (1.0, 1.0));
        let (source, target) = (
            network.layer(connection.source),
            network.layer(connection.target),
        );
        let expected_block = match source.role {
            Some(LayerRole::Stem) => Some(1),
            Some(LayerRole::Transition) => source.block.map(|block| block + 1),
            _ => source.block,
        };
        assert_eq!(
            target.block, expected_block,
            "{} -> {}",
            source.name, target.name
        );
    }
    assert_transitions_halve(&network);
    let maps = |network: &Network| -> BTreeSet<_> {
        let modules = find_by_role(network, None).into_iter();
        modules
            .map(|id| {
                (
                    network.layer(id).block.unwrap(),
                    network.get_shape(id).height,
                )
            })
            .collect()
    };
    assert_eq!(maps(&network), [(1, 32), (2, 16), (3, 8)].into());
    let own = rewrite_stdlib("ventral.net", "h1, h2, h3, blocks(resolution: own)");
    assert_eq!(maps(&own), [(1, 8), (2, 4), (3, 2)].into());
}

#[test]
fn routes_skip_connection_through_transitions_in_h4() {
    let arrows = list_connections(&apply_passes(SMALL, "h4"));
    for link in ["B.side -> T1", "T1 -> T2", "T2 -> D.in"] {
        assert!(arrows.iter().any(|arrow| arrow == link), "{link}");
    }
}

#[test]
fn downsamples_large_image_and_preserves_readout_map_in_h4() {
    let network = rewrite_stdlib("mcalexnet.net", H4);
    let [stem] = find_by_role(&network, Some(LayerRole::Stem))
        .try_into()
        .unwrap();
    assert_eq!(network.get_shape(stem).height, 56);
    let layout = ParameterTable::new(&network, 0);
    let mut dense = layout
        .get_parameters()
        .iter()
        .filter(|tensor| tensor.shape.len() == 2);
    assert_eq!(dense.next().unwrap().shape, [4096, 2 * 38 * 6 * 6]);
}

#[test]
fn assigns_mean_block_width_in_h5() {
    let (before, after) = (
        rewrite_stdlib("ventral.net", H4),
        rewrite_stdlib("h4.net", "h5"),
    );
    let modules = find_by_role(&before, None);
    for &id in &modules {
        let block_layers = modules.iter().map(|&id| before.layer(id));
        let block_layers = block_layers.filter(|layer| layer.block == before.layer(id).block);
        let widths: Vec<f64> = block_layers.map(|layer| layer.channels as f64).collect();
        let mean = widths.iter().sum::<f64>() / widths.len() as f64;
        assert_eq!(after.layer(id).channels, mean.round() as usize);
        assert_eq!(
            after.layer(list_sources(&after, id)[0]).channels,
            4 * after.layer(id).channels
        );
    }
    assert_transitions_halve(&after);
}

#[test]
fn groups_by_resolution_without_blocks_in_h5() {
    let program = SMALL
        .replace("area D {\n  layer in", "area B {\n  layer far")
        .replace("D.in", "B.far");
    let network = apply_passes(&program, "h5");
    let widths: Vec<usize> = network
        .layers()
        .iter()
        .map(|layer| layer.channels)
        .collect();
    assert_eq!(widths, [3, 2, 2, 30, 30, 30, 30, 30, 40]);
}

#[test]
fn adds_all_forward_connections_in_h6() {
    let (before, after) = (
        rewrite_stdlib("h4.net", "h5"),
        rewrite_stdlib("h5.net", "h6"),
    );
    let all: HashSet<String> = list_connections(&after).into_iter().collect();
    assert!(
        list_connections(&before)
            .iter()
            .all(|arrow| all.contains(arrow))
    );
    let mut expected = find_by_role(&after, Some(LayerRole::Stem));
    let transitions = find_by_role(&after, Some(LayerRole::Transition));
    let set = |ids: &[LayerId]| ids.iter().copied().collect::<BTreeSet<_>>();
    for block in 1..=3 {
        let modules = find_by_role(&after, None).into_iter();
        for id in modules.filter(|&id| after.layer(id).block == Some(block)) {
            assert_eq!(
                set(&list_sources(&after, list_sources(&after, id)[0])),
                set(&expected)
            );
            expected.push(id);
        }
        let exit = transitions.get(block - 1);
        let read = exit.map_or(after.get_readout().sources.clone(), |&id| {
            list_sources(&after, id)
        });
        assert_eq!(set(&read), set(&expected));
        expected = exit.into_iter().copied().collect();
    }
    assert_transitions_halve(&after);
    assert_eq!(
        rewrite_stdlib("h5.net", "h6(exits: false)").get_readout(),
        before.get_readout()
    );
}

#[test]
fn leaves_densenet_unchanged() {
    let densenet = source::load("densenet.net".as_ref(), &[]).unwrap().network;
    let rewritten = rewrite_stdlib("densenet.net", "h2, h5, h6");
    assert_eq!(diff_networks(&densenet, &rewritten), []);
}

#[test]
fn keeps_largest_cross_resolution_input_as_fallback() {
    // Into D.in, B.side has the largest kernel, and C.pale.in the most non-zero weights.
    let Compilation {
        network, warnings, ..
    } = try_rewrite(SMALL, "cut-cross-resolution").unwrap();
    let into_last = list_connections(&network)
        .into_iter()
        .filter(|arrow| arrow.ends_with("D.in"));
    assert_eq!(into_last.collect::<Vec<_>>(), ["C.pale.in -> D.in"]);
    assert!(warnings.to_string().contains("disconnects C.thin.in"));

    let network = rewrite_stdlib("ventral.net", "cut-cross-resolution");
    for crossing in network
        .get_connections()
        .iter()
        .filter(|c| c.window.stride > 1)
    {
        assert_eq!(list_sources(&network, crossing.target).len(), 1);
    }
}

#[test]
fn generates_unique_layer_names() {
    let program = SMALL
        .replace("area C", "area T1")
        .replace("C.", "T1.")
        .replace("side", "in_squeeze");
    let network = apply_passes(&program, "h3, h4");
    assert_eq!(
        find_layer(&network, "T1_2").role,
        Some(LayerRole::Transition)
    );
    assert_eq!(
        find_layer(&network, "B.in_squeeze_2").role,
        Some(LayerRole::Squeeze)
    );
}

#[test]
fn reports_inapplicable_passes() {
    let cases = [
        "h6",
        "h3, h3",
        "h4, h4",
        "bottelneck",
        "bottleneck(grwth: 0.2)",
        "bottleneck(growth: big)",
        "bottleneck(growth=0.2)",
        "dense-kernels(min_c: 50)",
        "scale-sparsity",
        "scale-channels(1e9)",
        "match-parameters(10)",
        "match-parameters(\"absent-for-certain.net\")",
        "h4(resolution: owm)",
        "threshold(0.95)",
        "remove(thin)",
        "remove(eye)",
        "remove(3)",
    ];
    let messages = cases.map(|passes| {
        let errors = try_rewrite(SMALL, passes).unwrap_err().to_string();
        // Omits the list of standard library files, which is unrelated to passes.
        errors
            .split("help: the standard library")
            .next()
            .unwrap()
            .to_string()
    });
    insta::with_settings!(
        { snapshot_path => "../passes", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!("errors", messages.join("\n\n")) }
    );
}
