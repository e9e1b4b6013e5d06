//! Training, verification and profiling commands in the emulator.

use netc::internals::backend::cuda::{Kernel, Precision, RowFormat, TileSize};

use super::machine::{EmulatedMachine, TINY};
use crate::sandbox::Sandbox;

const TRAIN: &str = "train tiny.net --limit 75 --precision f32";

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_in_snip_training_and_evaluation() {
    let machine = EmulatedMachine::new();
    let stderr = machine
        .expect_exit_code(0, "", &format!("{TRAIN} --out gpu"))
        .stderr;
    assert!(
        stderr.contains("SNIP") && stderr.contains("on cuda:0 (host emulator, sm_90, f32)"),
        "{stderr}"
    );
    machine.expect_exit_code(0, "", &format!("{TRAIN} --out cpu --device cpu"));
    machine.assert_similar_losses("gpu", "cpu", 1e-4);
    let [gpu, cpu] = ["cuda", "cpu"].map(|device| {
        machine.run_json_command(&format!(
            "eval gpu --limit 75 --precision f32 --device {device}"
        ))
    });
    assert_eq!(
        (&gpu["top1"], &gpu["images"]),
        (&cpu["top1"], &cpu["images"])
    );
    assert!(
        machine.run_json_command("bench tiny.net --steps 1 --precision bf16")["device"]
            .as_str()
            .unwrap()
            .contains("bf16")
    );
}

#[test]
#[ignore = "needs g++ and make"]
fn resumes_run_on_other_device() {
    let machine = EmulatedMachine::new();
    machine.sandbox.write_file(
        "tiny.net",
        TINY.replace("augment:", "schedule: constant, augment:"),
    );
    machine.expect_exit_code(0, "", &format!("{TRAIN} --out whole --device cpu"));
    for (first, second) in [("cpu", "cuda"), ("cuda", "cpu")] {
        machine.expect_exit_code(
            0,
            "",
            &format!("{TRAIN} --out {first} --device {first} --epochs 1"),
        );
        machine.expect_exit_code(
            0,
            "",
            &format!("{TRAIN} --out {first} --device {second} --epochs 2 --resume"),
        );
        machine.assert_similar_losses(first, "whole", 1e-4);
    }
}

#[test]
#[ignore = "needs g++ and make"]
fn launches_one_graph_per_step_on_cached_images() {
    let machine = EmulatedMachine::new();
    // A short run would also send images to estimate batch norm's statistics again.
    let network = format!("defaults layer {{ after: [relu] }}\n{TINY}");
    machine.sandbox.write_file("tiny.net", network);
    let train = |variables, run: &str, epochs| {
        machine.count_driver_calls(variables, &format!("{TRAIN} --out {run} --epochs {epochs}"))
    };
    train("", "first", 1);
    // Both the cubins and the verification marker are now cached.
    let [short, long] = [1, 3].map(|epochs| {
        train(
            "EMULATOR_FAIL_COMPILATION=1",
            &format!("run{epochs}"),
            epochs,
        )
    });
    assert_eq!(long["kernel_launches"], 0);
    let count_per_epoch =
        |field: &str| (long[field].as_u64().unwrap() - short[field].as_u64().unwrap()) / 2;
    assert_eq!(count_per_epoch("graph_launches"), 3 + 3);
    // Validation images and one descriptor per image are uploaded, but training images are not.
    let (images, image, descriptor_bytes) = (75, 3 * 6 * 5, 36);
    assert!(
        count_per_epoch("bytes_sent") < images * (image + 3 * descriptor_bytes),
        "{short} {long}"
    );
}

#[test]
#[ignore = "needs g++ and make"]
fn detects_missing_edge_wait_or_barrier() {
    let machine = EmulatedMachine::new();
    let verify = "verify tiny.net --precision f32";
    let passed = machine.expect_exit_code(0, "", verify);
    assert!(passed.stdout.contains("readout.classifier") && passed.stderr.contains("agrees"));
    let stderr = machine
        .expect_exit_code(1, "EMULATOR_MISSING_EDGE=2", verify)
        .stderr;
    assert!(
        stderr.contains("the graph differs from serial launches"),
        "{stderr}"
    );

    let stderr = machine
        .expect_exit_code(1, "EMULATOR_MISSING_WAIT=1", verify)
        .stderr;
    assert!(
        stderr.contains("disagrees with the CPU: a has error"),
        "{stderr}"
    );

    // The barrier between a chunk's copies and its multiplications.
    let format = RowFormat::from_batch_size(32, Precision::F32);
    let source = Kernel::generate_source(&[Kernel::ConvForward(TileSize::Small)], format);
    let line = 1 + source
        .lines()
        .position(|line| line == "    synchronize_block();")
        .unwrap();
    let missing = format!("EMULATOR_MISSING_BARRIER={line}");
    let stderr = machine.expect_exit_code(1, &missing, verify).stderr;
    assert!(
        stderr.contains("disagrees with the CPU: a has error"),
        "{stderr}"
    );

    machine.create_private_cache();
    for attempt in ["first", "second"] {
        let stderr = machine
            .expect_exit_code(
                1,
                &format!("{missing} NETC_CACHE=cache"),
                &format!("{TRAIN} --out {attempt}"),
            )
            .stderr;
        assert!(
            stderr.contains("failed verification") && !stderr.contains("epoch"),
            "{stderr}"
        );
    }
}

/// Across a programmatic edge, a kernel's prologue runs while its predecessor still does.
#[test]
#[ignore = "needs g++ and make"]
fn reads_only_constants_before_waiting_for_dependencies() {
    let machine = EmulatedMachine::new();
    let network = include_str!("../../../benchmarks/every_kernel.net");
    machine.sandbox.write_file("every.net", network);
    let verify = "verify every.net --precision f32 --batch 2";
    machine.expect_exit_code(0, "EMULATOR_CHECK_PROLOGUE=1", verify);
    let outcome = machine.expect_exit_code(1, "EMULATOR_CHECK_PROLOGUE=2", verify);
    assert!(
        outcome.stderr.contains("before it waited"),
        "{}",
        outcome.stderr
    );
}

#[test]
#[ignore = "needs g++ and make"]
fn profiles_each_launch_of_step() {
    let machine = EmulatedMachine::new();
    let options = "tiny.net --precision f32 --batch 2";
    let profile = machine.run_json_command(&format!("bench {options} --profile"));
    let kernels = profile["launches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|launch| launch["kernel"].as_str().unwrap());
    let source = machine
        .expect_exit_code(0, "", &format!("emit {options} --stage cuda"))
        .stdout;
    let nodes = source
        .split_once("a training step")
        .unwrap()
        .1
        .lines()
        .skip(1);
    let expected = nodes.map(|line| {
        line.split_whitespace()
            .nth(2)
            .unwrap()
            .trim_end_matches(',')
    });
    assert_eq!(kernels.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    let stderr = machine
        .expect_exit_code(1, "", &format!("bench {options} --profile --device cpu"))
        .stderr;
    assert!(stderr.contains("profiling requires a GPU"), "{stderr}");
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_f32_loss_in_bf16() {
    let machine = EmulatedMachine::new();
    machine.expect_exit_code(0, "", "train tiny.net --limit 75 --out f32 --device cpu");
    machine.expect_exit_code(
        0,
        "",
        "train tiny.net --limit 75 --out bf16 --precision bf16",
    );
    machine.assert_similar_losses("bf16", "f32", 2e-2);
}

#[test]
fn emits_source_and_graphs_without_gpu() {
    let sandbox = Sandbox::new();
    for precision in Precision::ALL {
        let text = sandbox
            .assert_success(&format!(
                "emit small.net --stage cuda --precision {precision}"
            ))
            .stdout;
        let (source, graph) = text.split_once("// The graph of a training step").unwrap();
        assert!(source.contains(&format!(
            "PRECISION = {},",
            precision.to_string().to_uppercase()
        )));
        assert!(source.contains("netc_conv_forward_64(const Launch launch)"));
        assert!(
            graph.lines().skip(1).all(|line| line.starts_with("//"))
                && graph.contains("V1.complex")
        );
    }
}
