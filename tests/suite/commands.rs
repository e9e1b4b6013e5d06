//! The commands' stable outputs and exit statuses.

use std::process::Stdio;

use serde_json::json;

use crate::fixtures::write_idx;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

#[test]
fn sets_exit_status_for_input_and_usage_errors() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("check small.net");
    sandbox.write_file("wrong.net", SMALL_NETWORK.replace("eye ->", "eyes ->"));
    for command in ["check", "inspect", "emit --stage plan", "train", "bench"] {
        sandbox.assert_failure(&format!("{command} wrong.net"), "eyes");
        sandbox.assert_failure(&format!("{command} missing.net"), "missing.net");
    }
    sandbox.assert_failure("train small.net --recipe quick", "`adamw`, `adam`, `sgd`");
    sandbox.assert_failure("train small.net --data ./nowhere", "nowhere");
    sandbox.assert_failure("eval nowhere", "nowhere is not a run directory");
    assert!(!sandbox.get_path("runs/small").exists());
    for flag in [
        "--batch 0",
        "--epochs 0",
        "--limit 0",
        "--threads 0",
        "--lr nan",
        "--set width",
        "--device tpu",
    ] {
        assert_eq!(
            sandbox
                .run_command(&format!("train small.net {flag}"))
                .exit_code,
            Some(2),
            "{flag}"
        );
    }
}

#[test]
fn prints_stable_inspect_fields() {
    let sandbox = Sandbox::new();
    let summary = sandbox.run_json("inspect small.net --set width=4");
    let (layer, connection) = (&summary["layers"][2], &summary["connections"][1]);
    let fields = |object: &serde_json::Value, names: &str| {
        json!(
            names
                .split(' ')
                .map(|name| &object[name])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        fields(layer, "name channels height width"),
        json!(["V1.complex", 8, 6, 6])
    );
    assert_eq!(
        fields(
            connection,
            "source target kernel stride source_channels c sigma"
        ),
        json!(["V1.simple", "V1.complex", 3, 2, 3, 0.75, 0.5])
    );
    // 57 of 81 and 108 of 216 weights, batch norm on 3 and 8 channels, and the classifier.
    assert_eq!(summary["parameters"], 57 + 108 + 2 * (3 + 8) + 18);
    let text = sandbox.assert_success("inspect small.net").stdout;
    assert!(text.contains("V1.simple -> V1.complex"), "{text}");
    assert!(
        text.contains("Removed 2 of the channels of V1.simple"),
        "{text}"
    );
}

#[test]
fn emits_each_stage_idempotently() {
    let sandbox = Sandbox::new();
    let emit = |file, stage| {
        sandbox
            .assert_success(&format!("emit {file} --stage {stage}"))
            .stdout
    };
    sandbox.write_file("flat.net", emit("small.net", "network"));
    for stage in ["network", "layout", "plan", "inference"] {
        assert!(emit("small.net", stage).contains("complex"));
        assert_eq!(emit("flat.net", stage), emit("small.net", stage));
    }
    assert!(emit("small.net", "plan").len() > emit("small.net", "inference").len());
}

#[test]
fn reports_standard_library_fallback() {
    assert!(
        Sandbox::new()
            .assert_success("check ventral.net")
            .stderr
            .contains("standard library")
    );
}

#[test]
fn ignores_closed_pipe() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sandbox
        .create_command("inspect small.net")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn reports_benchmark_steps() {
    let timing = Sandbox::new().run_json("bench small.net --batch 5 --steps 3");
    assert!(timing["step_ms"].is_f64());
    assert_eq!((&timing["batch"], &timing["steps"]), (&json!(5), &json!(3)));
}

#[test]
fn learns_shapes_and_reproduces_validation_score() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.assert_success("train small.net --set width=12");
    assert!(outcome.stderr.contains("generated") && outcome.stderr.contains("--data cifar10"));
    let metrics = sandbox.read_metrics("runs/small");
    assert_eq!(
        metrics
            .iter()
            .map(|line| &line["epoch"])
            .collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert!(metrics[2]["train_loss"].as_f64() < metrics[0]["train_loss"].as_f64());
    assert!(metrics[2]["seconds"].is_f64());
    // Colour alone gives 0.5.
    assert!(
        metrics[2]["val_top1"].as_f64() > Some(0.8),
        "{}",
        metrics[2]
    );

    std::fs::remove_file(sandbox.get_path("small.net")).unwrap();
    let score = sandbox.run_json("eval runs/small");
    assert_eq!(
        [&score["top1"], &score["top5"]],
        [&metrics[2]["val_top1"], &metrics[2]["val_top5"]]
    );
    assert_eq!(score["images"], 1000);
    assert_eq!(
        sandbox.run_json("inspect runs/small/model.net")["layers"][1]["channels"],
        12
    );
}

#[test]
fn resolves_data_path_relative_to_network_file() {
    let sandbox = Sandbox::new();
    write_idx(&sandbox.get_path("study/digits"), "train", 9, 1);
    write_idx(&sandbox.get_path("study/digits"), "t10k", 4, 2);
    sandbox.write_file(
        "study/a.net",
        SMALL_NETWORK.replace("train adamw {", "train adamw { data: \"digits\","),
    );
    sandbox.assert_success("train study/a.net --out run");
    assert_eq!(sandbox.run_json("eval run")["images"], 4);
    assert!(sandbox.read_text("run/model.net").contains("classes: 3"));
    sandbox.assert_failure("eval run --data shapes", "not among the training classes");
}

#[test]
fn rejects_network_exceeding_memory() {
    let sandbox = Sandbox::new();
    let layer =
        "input eye { shape: [3, 8000, 8000] }\nlayer wide { channels: 100000 }\neye -> wide";
    sandbox.write_file(
        "big.net",
        format!("{layer}\nreadout wide {{ classes: 2, stages: [avgpool(global)] }}"),
    );
    for command in ["train", "bench", "emit --stage plan"] {
        sandbox.assert_failure(&format!("{command} big.net"), "of memory");
    }
}
