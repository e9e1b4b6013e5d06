//! Lesion targets, and the independence of successive lesions.

use netc::backend::Batch;
use netc::internals::analysis::ablation::AblationRunner;
use netc::internals::analysis::targets::{Lesion, Targets};
use netc::train::Model;

use super::{create_random_model, format_converging_network, get_column};
use crate::case::{Case, SEED_COUNT};
use crate::fixtures::generate_noise;
use crate::interop::build_model;
use crate::sandbox::Sandbox;

pub const IMAGE_COUNT: usize = 3;

/// One lesion per layer and per connection, then one that combines several.
pub fn list_all_lesions(model: &Model) -> Vec<Lesion> {
    let targets = Targets {
        each: vec!["*".into(), "* -> *".into()],
        ..Targets::default()
    };
    let mut lesions = targets.resolve_lesions(&model.network).unwrap();
    let subset = || lesions.iter().skip(1).step_by(3);
    lesions.push(Lesion {
        name: "several".into(),
        layers: subset().flat_map(|lesion| lesion.layers.clone()).collect(),
        connections: subset()
            .flat_map(|lesion| lesion.connections.clone())
            .collect(),
    });
    lesions
}

/// The logits for noise images under each of `lesions`, applied in sequence to one runner.
pub fn compute_lesion_logits(model: &Model, lesions: &[Lesion]) -> Vec<Vec<f32>> {
    let batch = Batch {
        pixels: &generate_noise(1, IMAGE_COUNT * model.input().units()),
        labels: &[0; IMAGE_COUNT],
    };
    let device = netc::train::Device::open(netc::train::DeviceChoice::Cpu).unwrap();
    let mut runner = AblationRunner::from_lesions(model, &device, IMAGE_COUNT, lesions).unwrap();
    runner.evaluate_intact_model(batch).unwrap();
    let logits = lesions.iter().map(|lesion| {
        runner.evaluate_lesion(batch, lesion).unwrap();
        runner.read_logits().unwrap()
    });
    logits.collect()
}

#[test]
fn computes_same_logits_in_any_lesion_order() {
    for seed in 0..SEED_COUNT {
        let model = build_model(Case::from_seed(seed));
        let mut lesions = list_all_lesions(&model);
        lesions.insert(0, Lesion::default());
        let mut forward = compute_lesion_logits(&model, &lesions);
        lesions.reverse();
        forward.reverse();
        assert!(
            forward == compute_lesion_logits(&model, &lesions),
            "seed {seed}"
        );
    }
}

#[test]
fn resolves_layer_area_and_connection_targets() {
    let text = "input eye { shape: [1, 4, 4] }
                area V1 { layer \"a, b\" { channels: 1 }\n layer \"c->d\" { channels: 1 } }
                area V2 { layer e { channels: 1 } }
                eye -> V1.*
                V1.* -> V2.e
                readout V2.e { classes: 2 }";
    let network = create_random_model(text, 0).network;
    let sizes = |silence: &[&str], each: &[&str]| {
        let [silence, each] = [silence, each].map(|list| list.iter().map(|&t| t.into()).collect());
        let lesions = Targets { silence, each }.resolve_lesions(&network).unwrap();
        Vec::from_iter(
            lesions
                .iter()
                .map(|l| (l.layers.len(), l.connections.len())),
        )
    };
    assert_eq!(sizes(&[], &[]), [(1, 0), (1, 0), (2, 0), (1, 0)]);
    assert_eq!(
        sizes(&["V1.\"a, b\", V2", "V1.\"c->d\"->V2"], &[]),
        [(2, 0), (0, 1)]
    );
    assert_eq!(
        sizes(&["eye, V1 -> V1, V2"], &["V1", "V1 -> V2", "V1"]).len(),
        5
    );
}

#[test]
fn reports_intact_accuracy_equal_to_eval() {
    let sandbox = Sandbox::new();
    sandbox.save_run(
        "run",
        &create_random_model(&format_converging_network(8), 0),
        0.5,
    );
    sandbox.write_dataset("data");
    let intact = sandbox.run_json("eval run --data data");
    let results = sandbox.run_json("analyze lesion run --data data --each c1 --silence c3");
    let rows = results["lesions"].as_array().unwrap();
    assert_eq!(
        get_column(&results, "lesions", "lesion")[..3],
        ["(intact)", "c3", "c1[0]"]
    );
    for field in ["top1", "top5", "images"] {
        assert_eq!(rows[0][field], intact[field]);
    }
    // With every readout source silenced, the prediction is constant.
    assert_eq!(
        (&rows[1]["top1"], &rows[1]["top5"]),
        (&0.1.into(), &0.5.into())
    );
    let top5 = intact["top5"].as_f64().unwrap();
    super::assert_near(rows[1]["top5_drop"].as_f64(), top5 - 0.5, 1e-12);
    assert_eq!(get_column(&results, "streams", "lesion").len(), 8);

    sandbox.assert_failure(
        "analyze lesion run --data data --silence c1->c3",
        "no connection matches",
    );
    sandbox.assert_failure(
        "analyze lesion run --data data --silence c1->V2->c3",
        "more than one arrow",
    );
    sandbox.assert_failure(
        "analyze lesion run --data data --each V9",
        "no layer matches",
    );
}

#[test]
fn omits_filter_table_above_filter_limit() {
    let text = "input eye { shape: [3, 1, 1] }
                layer wide { channels: 2049 }
                eye -> wide
                readout wide { classes: 10 }";
    let sandbox = Sandbox::new();
    sandbox.save_run("run", &create_random_model(text, 0), 0.5);
    sandbox.write_dataset("data");
    let results = sandbox.run_json("analyze lesion run --data data");
    assert_eq!(
        get_column(&results, "lesions", "lesion"),
        ["(intact)", "wide"]
    );
    assert_eq!(results["lesions"][1]["top1"], 0.1);
    assert!(get_column(&results, "streams", "lesion").is_empty());
    sandbox.assert_success("report run --data data -o page.html");
    sandbox.assert_failure("analyze filters run --no-data", "2049 filters");
}
