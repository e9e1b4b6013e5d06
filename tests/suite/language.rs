//! The semantics of the constructs in `docs/language.md`, and print-parse round trips.

use std::fs;
use std::path::{Path, PathBuf};

use netc::network::{Combine, Mask, Network, Removal, Stage};
use netc::source;

pub fn parse_network(text: &str) -> Network {
    let network = source::parse("test.net", text).unwrap().network;
    assert_round_trip(&network);
    network
}

pub fn assert_round_trip(network: &Network) {
    let printed = network.to_string();
    let reparsed =
        source::parse("printed.net", &printed).unwrap_or_else(|e| panic!("{printed}\n{e}"));
    assert!(
        reparsed.network == *network,
        "printed as\n{printed}\nparsed as\n{}",
        reparsed.network
    );
}

pub fn list_net_files(directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.extension() == Some("net".as_ref()))
        .collect();
    paths.sort();
    assert!(!paths.is_empty(), "no programs in {directory}");
    paths
}

/// Parses `body` with an 8×8 input named `image`, which is also the readout's source.
fn parse_with_input(body: &str) -> Network {
    parse_network(&format!(
        "input image {{ shape: [3, 8, 8] }}\n{body}\nreadout image"
    ))
}

fn list_layer_names(network: &Network) -> Vec<&str> {
    network.layers()[1..]
        .iter()
        .map(|layer| layer.name.as_str())
        .collect()
}

fn list_channels(network: &Network) -> Vec<usize> {
    network.layers()[1..]
        .iter()
        .map(|layer| layer.channels)
        .collect()
}

pub fn list_connections(network: &Network) -> Vec<String> {
    network
        .get_connections()
        .iter()
        .map(|connection| network.get_draft().format_connection(connection))
        .collect()
}

fn build_override(name: &str, value: &str) -> [(String, String); 1] {
    [(name.into(), value.into())]
}

#[test]
fn compiles_and_round_trips_examples_and_stdlib() {
    for path in [list_net_files("examples"), list_net_files("stdlib")].concat() {
        let text = fs::read_to_string(&path).unwrap();
        if text.contains("\nreadout ") || text.contains("\nrewrite ") {
            let loaded = source::load(&path, &[]).unwrap();
            // The paper's H1 leaves channels unconnected, which is a warning.
            let has_warnings = !loaded.warnings.is_empty();
            assert_eq!(
                has_warnings,
                path.ends_with("h1.net"),
                "{}",
                loaded.warnings
            );
            assert_round_trip(&loaded.network);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn compiles_and_round_trips_workloads() {
    for name in [
        "tour",
        "vsn_s100",
        "vsn_s050",
        "densenet_cifar",
        "malexnet",
        "mcalexnet",
    ] {
        let loaded = source::load(format!("../shared/workloads/{name}.net").as_ref(), &[]).unwrap();
        assert!(loaded.warnings.is_empty(), "{}", loaded.warnings);
        assert_round_trip(&loaded.network);
    }
}

#[test]
fn evaluates_real_arithmetic_and_rounds_halves_up() {
    let network = parse_with_input(
        "let widths = [2 + 3 * 4, (2 + 3) * 4, 10 - 4 - 3, 7 / 2 * 2, 0.1 * 30, round(2.5),
           round(1.15 * 10), -round(-2.5), floor(0.29 * 100), ceil(0.07 * 100), min(3, 1, 2), max(3, 5)]
         for i in 0..12 { layer A[i..i + 1] { channels: widths[i] } }
         image -> A",
    );
    assert_eq!(
        list_channels(&network),
        [14, 20, 3, 7, 3, 3, 12, 2, 29, 7, 1, 5]
    );
}

#[test]
fn resolves_innermost_names_and_forward_references() {
    let network = parse_with_input(
        "defaults layer { channels: 2 }
         image -> A, V1.A
         area V1 { A -> B; stream thin { A -> C; layer C }; layer A; layer B }
         layer A",
    );
    let expected = [
        "image -> A",
        "image -> V1.A",
        "V1.A -> V1.B",
        "V1.A -> V1.thin.C",
    ];
    assert_eq!(list_connections(&network), expected);
    assert_eq!(network.layers()[1].area.as_deref(), Some("V1"));
}

#[test]
fn selects_layers_by_wildcard_range_and_argument() {
    let network = parse_with_input(
        "defaults layer { channels: 2 }
         area V2 { stream thin, pale { layer L4 }; stream thick { layer L5 } }
         layer c[4]
         image -> V2.*.L4, V2.thick.*, c[0..0], c[0..2]
         pair(c[0..2], c[2..4])
         template pair(from, to) { for i in [0, 1] { from[i] -> to[1 - i] } }",
    );
    let targets = ["V2.thin.L4", "V2.pale.L4", "V2.thick.L5", "c[0]", "c[1]"];
    assert_eq!(
        list_connections(&network)[..5],
        targets.map(|target| format!("image -> {target}"))
    );
    assert_eq!(
        list_connections(&network)[5..],
        ["c[0] -> c[3]", "c[1] -> c[2]"]
    );
}

#[test]
fn limits_defaults_and_values_to_their_scope() {
    let network = parse_with_input(
        "let width = 2
         template cell() { layer L { channels: width } }
         area A { cell() }
         area B { let width = 3; defaults layer { combine: sum, after: [relu] }; cell() }
         area C { cell() }
         image -> A.L
         defaults connection { mask: random, kernel: 4 }
         image -> B.L, C.L",
    );
    assert_eq!(list_channels(&network), [2, 3, 2]);
    let styles: Vec<_> = network.layers()[1..]
        .iter()
        .map(|l| (l.combine, l.bias))
        .collect();
    assert_eq!(
        styles,
        [
            (Combine::Mean, false),
            (Combine::Sum, true),
            (Combine::Mean, false)
        ]
    );
    assert_eq!(network.layers()[1].after, [Stage::BatchNorm, Stage::Relu]);
    let kernels: Vec<_> = network
        .get_connections()
        .iter()
        .map(|c| (c.mask, c.window.padding))
        .collect();
    assert_eq!(
        kernels,
        [(Mask::Snip, 0), (Mask::Random, 2), (Mask::Random, 2)]
    );
}

#[test]
fn expands_recursive_template() {
    let network = parse_with_input(
        "template tower(below, depth) {
           stream up {
             layer L { channels: depth }
             below -> L
             for once in 0..min(1, depth - 1) { tower(image, depth - 1) }
           }
         }
         tower(image, 3)",
    );
    assert_eq!(
        list_layer_names(&network),
        ["up.L", "up.up.L", "up.up.up.L"]
    );
}

#[test]
fn accepts_quoted_names_and_keywords_as_names() {
    let network = parse_with_input(
        r##"defaults layer { channels: 1 }
            area "7a" { layer "L2/3"; layer "a.b"[2]; layer "x, # y" }
            layer layer; layer λ
            image -> layer, λ
            layer -> "7a".*"##,
    );
    let expected = [
        "7a.L2/3",
        "7a.\"a.b\"[0]",
        "7a.\"a.b\"[1]",
        "7a.x, # y",
        "layer",
        "λ",
    ];
    assert_eq!(list_layer_names(&network), expected);
}

#[test]
fn prunes_by_flne_or_share_and_lists_removed_layers() {
    let pruned = |rule: &str| {
        let network = parse_network(&format!(
            "input image {{ shape: [3, 8, 8] }}
             defaults layer {{ channels: 2 }}
             layer A; layer B; layer C; layer D
             image -> A {{ flne: 0.05 }}
             image -> B, D
             A -> C {{ flne: 0.01 }}
             B -> C {{ flne: 0.09 }}
             image -> C
             {rule}
             readout C"
        ));
        let removed = network.list_removed_layers().into_iter();
        let removed = removed.map(|(id, reason)| (network.layer(id).name.clone(), reason));
        (network.get_pruned().len(), removed.collect::<Vec<_>>())
    };
    let unused = |name: &str| (name.to_string(), Removal::Unused);
    assert_eq!(pruned("prune flne < 0.01"), (0, vec![unused("D")]));
    assert_eq!(
        pruned("prune flne < 0.06"),
        (2, vec![("A".into(), Removal::Unreachable), unused("D")])
    );
    assert_eq!(pruned("prune share < 0.1"), (0, vec![unused("D")]));
    assert_eq!(
        pruned("prune share < 0.2"),
        (1, vec![unused("A"), unused("D")])
    );
}

#[test]
fn infers_shapes_per_axis() {
    let network = parse_network(
        "input image { shape: [3, 11, 20] }
         layer A { channels: 5, after: [maxpool(3, stride: 2, padding: 1)] }
         layer B { channels: 4, before: [avgpool(2)] }
         image -> A { kernel: 4, stride: 2 }
         A -> B { kernel: 3, c: 0.3 }
         readout B",
    );
    let shapes = network
        .get_live_layers()
        .iter()
        .map(|&id| network.get_shape(id).to_string());
    assert_eq!(shapes.collect::<Vec<_>>(), ["3×11×20", "5×3×6", "4×1×3"]);
    assert_eq!(
        network.count_source_channels(netc::network::ConnectionId(1)),
        2
    );
}

#[test]
fn overrides_imported_params_and_recipes() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write("parts.net", "template cell(n) { layer A { channels: n } }");
    write(
        "base.net",
        "import \"parts.net\"\nparam width = 4\ninput image { shape: [1, 4, 4] }\ncell(width)
         image -> A\nreadout A\ntrain quick { epochs: 1 }\ntrain long { epochs: 2, data: fashion-mnist }",
    );
    write(
        "top.net",
        "param width = 6\nimport \"base.net\"\nimport \"./parts.net\"\ntrain long { epochs: 3 }",
    );
    let load = |name: &str, set: &[_]| {
        source::load(&directory.path().join(name), set)
            .unwrap()
            .network
    };
    assert_eq!(list_channels(&load("base.net", &[])), [4]);
    assert_eq!(load("base.net", &[]).get_recipes()[1].data, "fashion-mnist");
    assert_eq!(list_channels(&load("top.net", &[])), [6]);
    assert_eq!(
        list_channels(&load("top.net", &build_override("width", "2 * 4"))),
        [8]
    );
    let top = load("top.net", &[]);
    let recipes: Vec<_> = top
        .get_recipes()
        .iter()
        .map(|r| (r.name.as_str(), r.epochs))
        .collect();
    assert_eq!(recipes, [("long", 3), ("quick", 1)]);
    let error = source::load(
        &directory.path().join("top.net"),
        &build_override("widht", "2"),
    )
    .unwrap_err();
    assert!(
        error.to_string().contains("did you mean `width`?"),
        "{error}"
    );
}

#[test]
fn resolves_missing_file_from_stdlib_or_reports_it() {
    assert!(
        source::load("ventral.net".as_ref(), &[])
            .unwrap()
            .from_stdlib
    );
    let error = source::load("ventarl.net".as_ref(), &[])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("no file ventarl.net") && error.contains("`ventral.net`?"),
        "{error}"
    );
}

#[test]
fn accepts_any_encoding_and_line_ending() {
    let text = fs::read_to_string(&list_net_files("examples")[0]).unwrap();
    let utf16 = format!("\u{FEFF}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let encodings: [Vec<u8>; 7] = [
        format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
        text.replace('\n', "\r").into(),
        text.replace(' ', "\t").into(),
        text.replace(' ', "\u{A0}").into(),
        text.replace(" {", "\n{").trim_end().into(),
        [b"# Latin-1: 5\xB0\n", text.as_bytes()].concat(),
        utf16,
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in encodings {
        fs::write(&file, bytes).unwrap();
        assert_eq!(
            source::load(file.path(), &[]).unwrap().network,
            parse_network(&text)
        );
    }
}
