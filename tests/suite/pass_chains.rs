//! Chains of passes on seeded random networks, and through the command line.

use std::collections::HashMap;
use std::fs::File;

use netc::internals::rewrite::CATALOG;
use netc::internals::train::benchmark_steps;
use netc::network::{Network, Recipe};
use netc::source::Diagnostics;
use netc::train::{Device, DeviceChoice};

use crate::language::assert_round_trip;
use crate::random_networks::{self, TestRng};
use crate::sandbox::Sandbox;

const PASSES: [&str; 14] = [
    "uniform-kernels",
    "dense-kernels",
    "bottleneck",
    "blocks",
    "blocks(stem: 3, resolution: own)",
    "uniform-growth",
    "dense-connect",
    "cut-cross-resolution",
    "scale-sparsity(c: 2, sigma: 0.3)",
    "scale-channels(0.4)",
    "match-parameters(4000, tolerance: 0.2)",
    "threshold(share: 0.3)",
    "remove(l1)",
    "uniform-kernels(2)",
];

fn rewrite_text(text: &str, passes: &[&str]) -> Result<Network, Diagnostics> {
    let passes: Vec<String> = passes.iter().map(ToString::to_string).collect();
    Ok(netc::internals::compile_reader("random.net", text.as_bytes(), &[], &passes)?.network)
}

pub fn run_training_step(network: Network) {
    let device = Device::open(DeviceChoice::Cpu).unwrap();
    benchmark_steps(network, &device, 2, Recipe::default().optimizer, 1).unwrap();
}

#[test]
fn trains_or_rejects_random_pass_chains() {
    let mut outcomes: HashMap<&str, [usize; 2]> = HashMap::new();
    for seed in 0..280 {
        let mut rng = TestRng::new(seed, "passes");
        let fragments = random_networks::generate_source(seed);
        let fragments = fragments.split_inclusive("{ kernel").map(|fragment| {
            fragment.replace(
                "{ kernel",
                &format!("{{ flne: {}, kernel", rng.choose_item(&[0.1, 0.6])),
            )
        });
        let text: String = fragments.collect();
        let chain: Vec<&str> = match seed % 4 {
            0 => vec![PASSES[seed as usize / 4 % PASSES.len()]],
            1 => [0, 1, 2, 3, 5, 6].map(|index| PASSES[index]).into(),
            _ => (0..rng.draw_integer(2, 5))
                .map(|_| rng.choose_item(&PASSES))
                .collect(),
        };
        let (mut piped, mut last) = (text.clone(), None);
        for (index, &pass) in chain.iter().enumerate() {
            let (stepwise, combined) = (
                rewrite_text(&piped, &[pass]),
                rewrite_text(&text, &chain[..=index]),
            );
            outcomes.entry(pass).or_default()[usize::from(stepwise.is_err())] += 1;
            match (stepwise, combined) {
                (Ok(stepwise), Ok(combined)) => {
                    assert!(
                        stepwise == combined,
                        "seed {seed}: {chain:?}\n{stepwise}\n{combined}"
                    );
                    assert_round_trip(&stepwise);
                    piped = stepwise.to_string();
                    last = Some(stepwise);
                }
                (Err(stepwise), Err(combined)) => {
                    let title = &stepwise.to_sorted()[0].title;
                    assert!(title.starts_with("cannot apply"), "seed {seed}: {title}");
                    assert_eq!(*title, combined.to_sorted()[0].title);
                    break;
                }
                (stepwise, combined) => {
                    panic!("seed {seed}: {chain:?}\n{stepwise:?}\n{combined:?}")
                }
            }
        }
        last.into_iter().for_each(run_training_step);
    }
    // The assertions above also hold if every pass is rejected.
    for pass in PASSES {
        let [applied, rejected] = outcomes[pass];
        println!("{pass}: {applied} applied, {rejected} rejected");
        assert!(applied >= 5 && 3 * applied > rejected, "{pass}");
    }
    for entry in CATALOG {
        assert!(PASSES.iter().any(|pass| pass.starts_with(entry.name)));
    }
}

#[test]
fn lists_actual_defaults() {
    let text = "import \"ventral.net\"";
    for entry in CATALOG
        .iter()
        .filter(|entry| !entry.arguments.contains(|c: char| c.is_uppercase()))
    {
        let earlier: &[&str] = if entry.name == "dense-connect" {
            &["h4"]
        } else {
            &[]
        };
        let network = rewrite_text(
            text,
            &[earlier, &[entry.alias.unwrap_or(entry.name)]].concat(),
        );
        let listed = format!("{}{}", entry.name, entry.arguments);
        assert_eq!(network.unwrap().get_draft().history.last(), Some(&listed));
    }
}

#[test]
fn produces_same_output_from_pipe_flags_and_file() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "piped.net",
        sandbox.assert_success("list ventral.net").stdout,
    );
    for pass in ["h1", "h2", "h3", "h4", "h5", "h6"] {
        let mut command = sandbox.create_command(&format!("rewrite --pass {pass}"));
        let output = command
            .stdin(File::open(sandbox.get_path("piped.net")).unwrap())
            .output()
            .unwrap();
        assert!(output.status.success());
        sandbox.write_file("piped.net", output.stdout);
        assert_eq!(
            sandbox.read_text("piped.net"),
            sandbox
                .assert_success(&format!("rewrite {pass}.net"))
                .stdout
        );
    }
    sandbox.assert_success("rewrite ventral.net --pass h1,h2,h3 --pass h4 --pass h5,h6 -o one.net");
    let text = sandbox.read_text("one.net");
    assert_eq!(text, sandbox.read_text("piped.net"));
    assert!(text.starts_with("# Rewritten by uniform-kernels(kernel: 3)\n# Rewritten by dense-"));
    assert!(text.contains("stream thin {") && text.contains("train paper {"));
}

#[test]
fn prints_totals_before_and_after() {
    let sandbox = Sandbox::new();
    let stderr = sandbox.assert_success("rewrite small.net --pass h3").stderr;
    let row = |name| {
        let line = stderr
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        let numbers = line
            .split_whitespace()
            .map(|number| number.replace(',', "").parse().unwrap());
        numbers.collect::<Vec<u64>>()
    };
    let inspected =
        ["", "--pass h3"].map(|pass| sandbox.run_json(&format!("inspect small.net {pass}")));
    let get_totals = |name| {
        inspected
            .each_ref()
            .map(|report: &serde_json::Value| report[name].as_u64().unwrap())
    };
    assert_eq!([row("Layers"), row("Connections")], [[2, 4], [2, 4]]);
    assert_eq!(row("Parameters"), get_totals("parameters"));
    assert_eq!(row("Multiply-adds"), get_totals("multiply_adds"));
}

#[test]
fn applies_passes_in_train_and_bench() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("bench small.net --pass h3 --steps 1");
    sandbox.assert_success("train small.net --pass h3 --epochs 1 --limit 32 --out run");
    assert!(sandbox.read_text("run/model.net").contains("role: squeeze"));
    sandbox.assert_success("eval run --limit 32");
}

#[test]
fn refuses_to_overwrite_source() {
    let sandbox = Sandbox::new();
    sandbox.write_file("outer.net", "import \"small.net\"");
    let source = sandbox.read_text("small.net");
    sandbox.assert_failure(
        "rewrite small.net --pass h1 -o ./small.net",
        "is an input of this command",
    );
    sandbox.assert_failure(
        "rewrite outer.net --pass h1 -o small.net",
        "is an input of this command",
    );
    sandbox.assert_success("rewrite small.net --pass h1 -o edited.net");
    sandbox.assert_failure("rewrite small.net --pass h2 -o edited.net", "--force");
    sandbox.assert_success("rewrite small.net --pass h2 -o edited.net --force");
    assert_eq!(sandbox.read_text("small.net"), source);
}

#[test]
fn resolves_match_parameters_path_relative_to_source() {
    let sandbox = Sandbox::new();
    let with = |passes: &str| format!("import \"../small.net\"\nrewrite {passes}");
    sandbox.write_file("in/wide.net", with("scale-channels(12)"));
    sandbox.write_file("in/matched.net", with("match-parameters(\"wide.net\")"));
    let count = |file| sandbox.run_json(&format!("inspect in/{file}.net"))["parameters"].clone();
    assert_eq!(count("matched"), count("wide"));
    sandbox.write_file("in/wide.net", with("match-parameters(\"matched.net\")"));
    sandbox.assert_failure("check in/matched.net", "themselves");
}

#[test]
fn lists_removed_added_and_changed_parts() {
    let sandbox = Sandbox::new();
    let same = sandbox.assert_success("diff small.net small.net").stdout;
    assert_eq!(same, "The networks are the same.\n");
    let stdout = sandbox
        .assert_success("diff small.net small.net --set lr=0.5 --pass h3")
        .stdout;
    for line in [
        "+ layer V1.simple_squeeze",
        "~ layer V1.complex: channels 16 → 5",
        "- connection eye -> V1.simple",
        "+ connection eye -> V1.simple_squeeze",
        "~ recipe sgd: optimizer sgd(lr: 0.02, momentum: 0.9, weight_decay: 0.01) → sgd(lr: 0.5, momentum: 0.9, weight_decay: 0.01)",
    ] {
        assert!(
            stdout.lines().any(|other| other == line),
            "{line}\n{stdout}"
        );
    }
    let report = sandbox.run_json("diff small.net small.net --pass h2");
    assert_eq!(
        report["differences"][0]["properties"],
        serde_json::json!([["sigma", "0.7", "1"]])
    );
}

#[test]
fn prints_changed_mask_in_source_syntax() {
    let sandbox = Sandbox::new();
    let program = "param width = 1; input eye { shape: [1, 8, 8] }; layer A { channels: 2 }
        eye -> A { kernel: 5, sigma: 0.5, mask: gaussian(width: width) }; readout A";
    sandbox.write_file("masked.net", program);
    let report = sandbox.run_json("diff masked.net masked.net --set width=2");
    assert_eq!(
        report["differences"][0]["properties"],
        serde_json::json!([["mask", "gaussian(width: 1)", "gaussian(width: 2)"]])
    );
}
