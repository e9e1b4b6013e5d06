//! Writes cases that `tests/interop/analyses.py` checks against SciPy, PyTorch and rsatoolbox.

use netc::export::torch;
use netc::internals::analysis::statistics::{self, TestResult};
use netc::internals::random::Key;
use serde_json::{Value, json};

use super::lesions::{IMAGE_COUNT, compute_lesion_logits, list_all_lesions};
use super::{assert_near, create_random_model, format_converging_network, get_weights_mut};
use crate::case::{Case, SEED_COUNT};
use crate::fixtures::generate_noise;
use crate::interop::{build_model, run_python};
use crate::sandbox::Sandbox;

fn run_python_check(check: &str, sandbox: &Sandbox) {
    run_python("tests/interop/analyses.py", &[check], &sandbox.get_path(""));
}

#[test]
#[ignore = "needs SciPy"]
fn matches_scipy_statistics() {
    // Sizes on both sides of each limit of SciPy's exact tests.
    let sizes = [1, 2, 3, 5, 8, 9, 13, 14, 16, 32, 50, 51, 400];
    let mut cases = Vec::new();
    for seed in 0..312 {
        let key = Key::new(seed);
        let (levels, shift) = (
            [1 << 40, 3, 40][seed as usize % 3],
            [0.0, 0.3, 2.0][key.sample_index(3)],
        );
        let sample = |index: u64, size: usize, shift: f64| -> Vec<f64> {
            let draw = |position| {
                key.fold_index(index)
                    .fold_index(position)
                    .sample_index(levels) as f64
                    - (levels / 2) as f64
            };
            Vec::from_iter(
                (0..size as u64).map(|position| draw(position) + (shift * levels as f64).round()),
            )
        };
        let size = sizes[seed as usize % sizes.len()];
        let (x, y) = (
            sample(0, size, shift),
            sample(1, sizes[key.fold_index(9).sample_index(sizes.len())], 0.0),
        );
        let paired = Vec::from_iter(
            x.iter()
                .zip(sample(2, size, 0.0))
                .map(|(x, noise)| x + noise),
        );
        let groups = [x.clone(), y.clone(), paired.clone()];
        let subjects = Vec::from_iter(
            (0..size as u64).map(|position| sample(10 + position, 3 + seed as usize % 4, 0.0)),
        );
        let to_pair = |test: Option<TestResult>| test.map(|test| [test.statistic, test.p]);
        cases.push(json!({
            "x": x, "y": y, "paired": paired, "subjects": subjects,
            "mannwhitneyu": to_pair(statistics::compute_mann_whitney(&x, &y)),
            "wilcoxon": to_pair(statistics::compute_wilcoxon(&x)),
            "kruskal": to_pair(statistics::compute_kruskal_wallis(&groups)),
            "friedmanchisquare": to_pair(statistics::compute_friedman(&subjects)),
            "pearsonr": to_pair(statistics::compute_pearson(&x, &paired)),
            "spearmanr": to_pair(statistics::compute_spearman(&x, &paired)),
            "kurtosis": statistics::compute_excess_kurtosis(&x),
            "deviation": statistics::compute_deviation(&x),
            "quantiles": statistics::compute_quantiles(&x, [0.025, 0.5, 0.75]),
        }));
    }
    let sandbox = Sandbox::new();
    sandbox.write_file("cases.json", Value::from(cases).to_string());
    run_python_check("statistics", &sandbox);
}

#[test]
#[ignore = "needs PyTorch"]
fn matches_pytorch_lesion_logits() {
    let sandbox = Sandbox::new();
    for case in (0..SEED_COUNT)
        .map(Case::from_seed)
        .chain(Case::list_wide())
    {
        let (directory, model) = (case.seed.to_string(), build_model(case));
        torch::write_module(&model, &sandbox.get_path(&directory)).unwrap();
        let (network, lesions) = (&model.network, list_all_lesions(&model));
        let name = |&id: &_| &network.layer(id).name;
        let results = lesions.iter().zip(compute_lesion_logits(&model, &lesions)).map(|(lesion, logits)| {
            let connections = lesion.connections.iter().map(|&id| network.get_connection(id));
            json!({
                "layers": Vec::from_iter(lesion.layers.iter().map(name)),
                "connections": Vec::from_iter(connections.map(|c| [name(&c.source), name(&c.target)])),
                "logits": logits,
            })
        });
        let pixels = generate_noise(1, IMAGE_COUNT * model.input().units());
        let case = json!({ "pixels": pixels, "lesions": Vec::from_iter(results) });
        sandbox.write_file(&format!("{directory}/case.json"), case.to_string());
    }
    run_python_check("lesions", &sandbox);
}

#[test]
#[ignore = "needs PyTorch and SciPy"]
fn matches_pytorch_and_scipy_on_filter_and_lesion_study() {
    let (sandbox, mut runs) = (Sandbox::new(), String::new());
    for seed in 0..11 {
        let streams = if seed < 7 { 16 } else { 8 };
        let mut model = create_random_model(&format_converging_network(streams), seed);
        // Noise alone has no orientation, and no modules.
        for stream in 0..streams {
            let (sin, cos) = ((stream >> (1 + seed % 2)) as f32).sin_cos();
            let kernel = get_weights_mut(&mut model, &format!("eye->c1[{stream}].weight"));
            for (position, weight) in kernel.iter_mut().enumerate() {
                let wave =
                    (1.5 * (cos * (position % 5) as f32 + sin * (position / 5 % 5) as f32)).sin();
                let opposed = if stream % 8 < 4 && position / 25 % 3 == 1 {
                    -1.0
                } else {
                    1.0
                };
                *weight = 0.2 * *weight + 0.2 * wave * opposed;
            }
        }
        sandbox.save_run(
            &format!("run{seed}"),
            &model,
            Key::new(seed).sample_uniform().into(),
        );
        torch::write_module(&model, &sandbox.get_path(&format!("run{seed}/torch"))).unwrap();
        runs += &format!(" run{seed}");
    }
    sandbox.write_dataset("data");
    sandbox.assert_success(&format!("analyze filters {runs} --data data -o out"));
    sandbox.assert_success(&format!("analyze lesion {runs} --data data -o out"));
    run_python_check("study", &sandbox);
}

#[test]
#[ignore = "needs PyTorch, SciPy and rsatoolbox"]
fn matches_pytorch_and_rsatoolbox_on_stimulus_responses() {
    let (sandbox, model) = (
        Sandbox::new(),
        create_random_model(&format_converging_network(8), 0),
    );
    sandbox.save_run("run", &model, 0.5);
    torch::write_module(&model, &sandbox.get_path("run/torch")).unwrap();
    sandbox.write_noise_images("images", 70, 12);
    std::fs::rename(
        sandbox.get_path("images/70.png"),
        sandbox.get_path("images/é'\n.png"),
    )
    .unwrap();
    run_python_check("references", &sandbox);
    let compare = "--compare square.npy columns.npy list.npy savetxt.txt pandas.csv";
    for (out, flags) in [("plain", ""), ("normalised", "--normalise")] {
        let flags = format!("run --images images --population V2 {flags} -o {out}");
        sandbox.assert_success(&format!("analyze sparseness {flags}"));
        sandbox.assert_success(&format!("analyze rsa {flags} {compare}"));
    }
    run_python_check("responses", &sandbox);
}

#[test]
#[ignore = "needs ../shared"]
fn reproduces_published_monkey_human_it_correlation() {
    let sandbox = Sandbox::new();
    sandbox.save_run(
        "run",
        &create_random_model(&format_converging_network(8), 0),
        0.5,
    );
    let data = std::path::absolute("../shared/data/rsa92").unwrap();
    let mut command = sandbox.create_command("analyze rsa run -o out --images");
    command.arg(data.join("stimuli")).arg("--compare");
    command.args(["rdm_monkey_it.csv", "rdm_human_it.csv"].map(|name| data.join(name)));
    assert!(command.output().unwrap().status.success());
    let results: Value = serde_json::from_slice(&sandbox.read_file("out/rsa.json")).unwrap();
    let rows = results["comparisons"].as_array().unwrap().iter();
    let between = Vec::from_iter(rows.filter(|row| row["run"].is_null()));
    for (row, expected) in [(between[0], 0.491), (between[1], 0.439)] {
        assert_near(row["r"].as_f64(), expected, 5e-4);
        assert!(row["low"].as_f64() < Some(expected) && Some(expected) < row["high"].as_f64());
    }
}
