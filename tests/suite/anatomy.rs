//! The anatomy solver, and the macaque files of the standard library.

use std::collections::BTreeSet;

use netc::internals::anatomy::{Measure, Report};
use netc::internals::random::Key;
use netc::network::Network;
use netc::source::{self, Compilation};

use crate::language::{assert_round_trip, parse_network};
use crate::sandbox::Sandbox;

/// V1 has a reduction of 2 and V2 of 4, so they have 8, 16 and 32 channels.
const COLUMN: &str = "
input eye { shape: [3, 16, 16], field: 64, rf: 0.5 }
area V1 {
  layer L4 { neurons: 8192, inputs: 20, rf: 0.9 }
  layer L23 { neurons: 16384, channels: about(20), projecting: 0.5 }
  L4 -> L23 { inputs: 30 }
}
area V2 { layer L4 { neurons: 8192, channels: about(30), inputs: 40, rf: 2 } }
eye -> V1.L4 { flne: 1 }
V1.L23 -> V2.L4 { flne: 0.4 }
V1.L4 -> V2.L4 { flne: 0.2 }
readout V2.L4
";

fn fit_text(text: &str) -> Report {
    let compiled = source::parse("test.net", text).unwrap();
    compiled.fit.unwrap().measure_network(0)
}

fn render_diagnostics(text: &str) -> String {
    let result = source::parse("test.net", text);
    let diagnostics = result.map_or_else(|errors| errors, |compiled| compiled.warnings);
    diagnostics.to_string()
}

fn load_stdlib(file: &str, set: &[(&str, &str)]) -> Compilation {
    let set: Vec<_> = set.iter().map(|&(k, v)| (k.into(), v.into())).collect();
    source::load(file.as_ref(), &set).unwrap()
}

fn list_areas(network: &Network) -> BTreeSet<&str> {
    let layers = network.get_live_layers().iter();
    layers
        .filter_map(|&id| network.layer(id).area.as_deref())
        .collect()
}

#[test]
fn fits_small_anatomy() {
    let network = parse_network(COLUMN);
    let channels: Vec<_> = network.layers().iter().map(|l| l.channels).collect();
    assert_eq!(channels, [3, 8, 16, 32]);
    let report = fit_text(COLUMN);
    assert_eq!(report.rms[&Measure::Neurons], 0.0);
    assert!(report.rms[&Measure::InDegree] < 0.005, "{report:#?}");
    assert!(report.rms[&Measure::Flne] < 0.05, "{report:#?}");
    assert!(report.rms[&Measure::ReceptiveField] < 0.1, "{report:#?}");
    assert!(
        report
            .comparisons
            .is_sorted_by(|a, b| a.error.abs() >= b.error.abs())
    );
    assert_eq!(render_diagnostics(COLUMN), "");
}

#[test]
fn preserves_specified_values() {
    let text = COLUMN
        .replace("inputs: 30", "inputs: 30, kernel: 7, c: 0.3, stride: 3")
        .replace("flne: 0.4", "flne: 0.4, sigma: 0.12345, padding: 2")
        .replace(
            "flne: 0.2",
            "flne: 0.2, mask: gaussian(peak: 0.5, width: 1e6)",
        )
        .replace("about(30)", "11");
    let network = parse_network(&text);
    let [local, _, upper, lower] = network.get_connections() else {
        panic!("{network}");
    };
    assert_eq!(
        (local.window.kernel, local.window.stride, local.c),
        (7, 3, 0.3)
    );
    assert!(
        (local.sigma - 30.0 / (49.0 * network.get_draft().count_source_channels(local) as f64))
            .abs()
            < 1e-3
    );
    assert_eq!(
        (upper.sigma, upper.window.padding, upper.window.kernel),
        (0.12345, 2, 5)
    );
    assert!((lower.sigma - 0.5).abs() < 1e-6);
    assert_eq!(lower.window.stride, 3 * upper.window.stride);
    assert_eq!(network.layers()[3].channels, 11);
}

#[test]
fn includes_pool_in_reduction_and_receptive_field() {
    let report = fit_text(
        "input eye { shape: [1, 16, 16], rf: 1 }
         layer A { channels: 2, reduction: 6, rf: 2, after: [maxpool(2)] }
         eye -> A { kernel: 3 }; readout A",
    );
    assert_eq!(report.reductions["A"], 6.0);
    let expected: f64 = 1.0 + 9.0 / 12.0 + 36.0 / 12.0;
    assert!((report.comparisons[0].result - expected.sqrt()).abs() < 1e-12);
}

#[test]
fn ignores_unused_layers() {
    let extra =
        "area MT { layer L4 { neurons: 99999, inputs: 500, rf: 9 } }; V1.L23 -> MT.L4 { flne: 1 }";
    let text = format!("{COLUMN}{extra}");
    assert_eq!(parse_network(&text), parse_network(COLUMN));
    assert!(render_diagnostics(&text).contains("MT is removed"));
    assert_eq!(fit_text(&text).removed_items[0].name, "MT.L4");
}

#[test]
fn reports_infeasible_target_at_its_line() {
    for (from, to, line, message) in [
        (
            "rf: 2 ",
            "rf: 0.7 ",
            "rf: 0.7",
            "V2.L4 is smaller than its input's",
        ),
        (
            "inputs: 30",
            "inputs: 30, kernel: 1",
            "kernel: 1",
            "of V1.L4 -> V1.L23 cannot be met",
        ),
        (", rf: 0.5", "", "input eye", "the input needs `rf`"),
        (
            "neurons: 8192, inputs: 20",
            "inputs: 20",
            "layer L4 { inputs",
            "give its `neurons`",
        ),
        (
            "neurons: 8192, inputs",
            "neurons: 1e14, inputs",
            "1e14",
            "too many neurons",
        ),
        (
            "projecting: 0.5",
            "after: [avgpool(global)]",
            "global",
            "V1.L23 pools globally",
        ),
    ] {
        let output = render_diagnostics(&COLUMN.replace(from, to));
        assert!(
            output.contains(line) && output.contains(message),
            "{output}"
        );
    }
    let conflicting = COLUMN
        .replace("projecting: 0.5", "reduction: 4")
        .replace("rf: 2 ", "reduction: 6");
    assert!(render_diagnostics(&conflicting).contains("V2.L4 cannot have a reduction of 6"));
}

#[test]
fn solves_or_rejects_extreme_targets() {
    let values = ["1e-6", "0.3", "1", "7", "1000", "1e15"];
    let specified = [
        "",
        "sigma: 1e-320",
        "c: 1e-9",
        "kernel: 1024",
        "padding: 1024",
        "stride: 1021",
        "kernel: 2",
    ];
    let solved = (0..200).filter(|&seed| {
        let mut text = COLUMN.replace(
            "flne: 0.2",
            ["flne: 1e-320", "flne: 0", "flne: 1"][seed % 3],
        );
        let key = Key::new(seed as u64);
        for property in [
            "neurons: 8192",
            "inputs: 20",
            "inputs: 30",
            "inputs: 40",
            "rf: 0.5",
            "rf: 2",
        ] {
            if let Some(value) = values.get(key.fold_name(property).sample_index(12)) {
                text = text.replace(
                    property,
                    &format!("{} {value}", property.split(' ').next().unwrap()),
                );
            }
        }
        text = text.replace(
            "flne: 0.4",
            &format!("flne: 0.4, {}", specified[key.sample_index(7)]),
        );
        let compiled = source::parse("test.net", &text);
        compiled
            .map(|compiled| assert_round_trip(&compiled.network))
            .is_ok()
    });
    assert!(solved.count() > 80);
}

/// Random graphs of five layers, with hints, fixed reductions, fixed strides and shared areas.
#[test]
fn matches_brute_force_strides() {
    const LAYERS: usize = 6;
    let (mut solved, mut rejected) = (0, 0);
    for seed in 0..150 {
        let draw_random = |stream: &str, index: usize, bound| {
            Key::new(seed)
                .fold_name(stream)
                .fold_index(index as u64)
                .sample_index(bound)
        };
        let hint = |layer| {
            (draw_random("has", layer, 4) > 0)
                .then(|| 1.0 + draw_random("hint", layer, 2000) as f64 / 100.0)
        };
        let fixed_exponent =
            |layer| (draw_random("pinned", layer, 6) == 0).then(|| draw_random("pin", layer, 4));
        let area = |layer| draw_random("area", layer, 4);
        let mut text = String::from("input eye { shape: [1, 8, 8], field: 100 }\n");
        let name = |layer| {
            if layer == 0 {
                "eye".into()
            } else {
                format!("A{}.L{layer}", area(layer))
            }
        };
        let mut edges = Vec::new();
        for layer in 1..LAYERS {
            let neurons = hint(layer).map_or("none".into(), |hint| (4e4 / hint / hint).to_string());
            let reduction =
                fixed_exponent(layer).map_or("none".into(), |exponent| (1 << exponent).to_string());
            let properties =
                format!("channels: 4, neurons: {neurons}, reduction: {reduction}, projecting: 1");
            text += &format!(
                "area A{} {{ layer L{layer} {{ {properties} }} }}\n",
                area(layer)
            );
            for source in
                (0..layer).filter(|&s| s + 1 == layer || draw_random("edge", s * 9 + layer, 3) == 0)
            {
                let specified = (draw_random("stated", edges.len(), 9) == 0)
                    .then(|| draw_random("stride", edges.len(), 2));
                let stride = specified.map_or(String::new(), |exponent| {
                    format!("stride: {}", 1 << exponent)
                });
                text += &format!("{} -> {} {{ {stride} }}\n", name(source), name(layer));
                edges.push((source, layer, specified));
            }
        }
        text += &format!("readout {}", name(LAYERS - 1));
        let cost = |exponents: &[usize]| {
            let mut cost = 0.0;
            for &(source, target, specified) in &edges {
                let step = exponents[target].checked_sub(exponents[source])?;
                specified
                    .is_none_or(|specified| specified == step)
                    .then_some(())?;
                cost +=
                    1e5 * (step * usize::from(source > 0 && area(source) == area(target))) as f64;
            }
            for (layer, &exponent) in exponents.iter().enumerate().skip(1) {
                fixed_exponent(layer)
                    .is_none_or(|fixed| fixed == exponent)
                    .then_some(())?;
                cost +=
                    hint(layer).map_or(0.0, |hint| (f64::from(1 << exponent) / hint).ln().powi(2));
            }
            Some(cost)
        };
        let exponents = |code: usize| [0, 0, 3, 6, 9, 12].map(|shift| (code >> shift) & 7);
        let all = (0..1 << 15).map(exponents).filter_map(|mut exponents| {
            exponents[0] = 0;
            cost(&exponents)
        });
        match (all.min_by(f64::total_cmp), source::parse("test.net", &text)) {
            (Some(minimum), Ok(compiled)) => {
                let reductions = compiled.fit.unwrap().measure_network(0).reductions;
                let exponents: Vec<_> = (0..LAYERS)
                    .map(|l| reductions[&name(l)].log2() as usize)
                    .collect();
                assert!(
                    (cost(&exponents).unwrap() - minimum).abs() < 1e-6,
                    "{text}\n{exponents:?}"
                );
                solved += 1;
            }
            (None, Err(error)) => {
                assert!(
                    error.to_string().contains("cannot have a"),
                    "{text}\n{error}"
                );
                rejected += 1;
            }
            (minimum, result) => panic!("{text}\n{minimum:?}\n{result:?}"),
        }
    }
    assert!(solved > 100 && rejected > 5, "{solved} and {rejected}");
}

#[test]
fn keeps_ventral_areas_at_three_resolutions() {
    let Compilation {
        network,
        fit,
        warnings,
        ..
    } = load_stdlib("ventral.net", &[]);
    assert!(warnings.is_empty(), "{warnings}");
    assert_eq!(
        list_areas(&network),
        ["LGN", "PITv", "V1", "V2", "V4", "VOT"].into()
    );
    let report = fit.unwrap().measure_network(0);
    let reductions = [
        "LGN.magno",
        "V1.L5",
        "V2.pale.L4",
        "V2.thin.L4",
        "V4.L6",
        "VOT.L4",
        "PITv.L4",
    ];
    assert_eq!(
        reductions.map(|name| report.reductions[name]),
        [1.0, 4.0, 4.0, 8.0, 8.0, 16.0, 16.0]
    );
    assert!(report.declared_rms[&Measure::InDegree] < 0.05 && report.rms[&Measure::Neurons] < 0.05);
    assert_eq!(load_stdlib("ventral.net", &[]).network, network);

    let strict = load_stdlib("ventral.net", &[("threshold", "0.15")]);
    assert!(!list_areas(&strict.network).contains("V4"));
    assert!(
        strict
            .warnings
            .to_string()
            .contains("V4 is removed from the network: it has no path to the readout")
    );
}

#[test]
fn keeps_all_dorsal_and_hemisphere_areas() {
    for (file, count) in [("dorsal.net", 8), ("hemisphere.net", 32)] {
        let compiled = load_stdlib(file, &[]);
        assert_eq!(list_areas(&compiled.network).len(), count, "{file}");
        let report = compiled.fit.unwrap().measure_network(0);
        assert!(
            report.declared_rms[&Measure::InDegree] < 0.05,
            "{file}: {:?}",
            report.rms
        );
    }
}

#[test]
fn overrides_imported_target_and_input_shape() {
    let text = "import \"macaque.net\"; input retina { shape: [3, 48, 48] }; area V4 { layer L4 { rf: 6 } }";
    let rows = fit_text(text).comparisons;
    let v4_rows = rows.iter().filter(|row| row.name == "V4.L4");
    let targets: Vec<_> = v4_rows.map(|row| (row.measure, row.target)).collect();
    assert!(
        targets.contains(&(Measure::ReceptiveField, 6.0))
            && targets.contains(&(Measure::InDegree, 686.2))
    );
    assert!(
        render_diagnostics(&format!("{text}; area V4 {{ layer L4 }}")).contains("declared twice")
    );
    assert!(
        render_diagnostics("let areas = [V1, V44]; import \"macaque.net\"")
            .contains("unknown area `V44`")
    );
}

/// Returns whether a training step ran. Otherwise the error must name an unreachable layer.
fn run_step_or_check_error(sandbox: &Sandbox, arguments: &str) -> bool {
    let outcome = sandbox.run_command(&format!(
        "bench {arguments} --set scale=0.005 --set features=6 --batch 2 --steps 1 --device cpu"
    ));
    let names_layer = outcome.stderr.contains("PITv.L23 is unreachable")
        || outcome.stderr.contains(".L4 has no input");
    assert!(
        outcome.exit_code == Some(0) || outcome.exit_code == Some(1) && names_layer,
        "{arguments}\n{}",
        outcome.stderr
    );
    outcome.exit_code == Some(0)
}

#[test]
fn trains_or_reports_unreachable_layer_for_each_threshold() {
    let sandbox = Sandbox::new();
    let steps = [0.0, 0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35].map(|threshold| {
        run_step_or_check_error(
            &sandbox,
            &format!("ventral.net --set threshold={threshold}"),
        )
    });
    assert_eq!(
        steps,
        [true, true, true, true, true, true, true, true, false]
    );
}

#[test]
fn trains_or_reports_unreachable_layer_for_random_areas() {
    let higher_areas = "VP V3 V3A PIP MT V4t V4 PO MIP MDP VOT DP MSTd VIP LIP PITv PITd MSTl FST CITv CITd \
                  FEF 7a STPp AITv STPa AITd TF TH 46";
    let sandbox = Sandbox::new();
    let steps = (0..16).filter(|&seed| {
        let is_selected = |area: &&str| Key::new(seed).fold_name(area).sample_index(5) == 0;
        let areas: String = higher_areas
            .split_whitespace()
            .filter(is_selected)
            .map(|area| format!(",\"{area}\""))
            .collect();
        run_step_or_check_error(&sandbox, &format!("macaque.net --set areas=[V1,V2{areas}]"))
    });
    let steps = steps.count();
    assert!((5..16).contains(&steps), "{steps}");
}

#[test]
fn writes_solved_network_equal_to_source() {
    let sandbox = Sandbox::new();
    sandbox.write_file("column.net", COLUMN);
    let printed = sandbox.assert_success("fit column.net");
    let table = sandbox
        .assert_success("fit column.net -o solved.net")
        .stdout;
    assert!(
        table.contains("receptive field of V2.L4") && printed.stderr == table,
        "{table}"
    );
    assert_eq!(sandbox.read_text("solved.net"), printed.stdout);
    assert_eq!(
        sandbox.run_json("inspect solved.net"),
        sandbox.run_json("inspect column.net")
    );
    assert_eq!(
        sandbox.run_json("fit column.net")["reductions"]["V2.L4"],
        4.0
    );
    sandbox.assert_failure(
        "fit column.net -o ./column.net",
        "is an input of this command",
    );
    assert_eq!(sandbox.read_text("column.net"), COLUMN);
    sandbox.assert_failure("fit small.net", "no anatomy");
}
