//! Files that an earlier version wrote keep their scores, and their runs resume unchanged.

use std::fs;
use std::path::Path;

use netc::train::{Model, Provenance, Status};
use serde_json::Value;
use walkdir::WalkDir;

use crate::sandbox::Sandbox;

/// Instruction sets round differently.
const TOLERANCE: f64 = 1e-4;

pub fn copy_directory(source: &Path, destination: &Path) {
    for entry in WalkDir::new(source).into_iter().map(Result::unwrap) {
        let path = destination.join(entry.path().strip_prefix(source).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(path).unwrap(),
            false => drop(fs::copy(entry.path(), path).unwrap()),
        }
    }
}

/// Copies the fixtures, and returns the results of the version that wrote them.
fn load_fixtures() -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format1");
    copy_directory(&fixtures, &sandbox.get_path(""));
    let expected = serde_json::from_str(&sandbox.read_text("expected.json")).unwrap();
    (sandbox, expected)
}

#[track_caller]
fn assert_scores_match(actual: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        let difference = actual[key].as_f64().unwrap() - value.as_f64().unwrap();
        assert!(
            key == "seconds" || difference.abs() < TOLERANCE,
            "{key}: {actual} is not {expected}"
        );
    }
}

#[test]
fn reproduces_scores_of_runs_and_packs() {
    let (sandbox, expected) = load_fixtures();
    for (arguments, expected) in expected["eval"].as_object().unwrap() {
        assert_scores_match(&sandbox.run_json(&format!("eval {arguments}")), expected);
    }
}

#[test]
fn resumes_checkpoints_with_format_1_defaults() {
    let (sandbox, expected) = load_fixtures();
    for (run, arguments) in [
        ("checkpoint", "tiny.net --data images"),
        ("idx_checkpoint", "--data idx"),
    ] {
        let output = sandbox.assert_success(&format!("train {arguments} --resume --out {run}"));
        assert!(output.stderr.contains("flip"), "{}", output.stderr);
        let metrics = sandbox.read_metrics(run);
        assert_eq!(metrics.len(), 2);
        for (index, actual) in metrics.iter().enumerate() {
            assert_scores_match(actual, &expected["resumed"][run][index]);
        }
    }
    // The resumed run has recorded its training images.
    fs::remove_file(sandbox.get_path("images/red/0.png")).unwrap();
    fs::rename(sandbox.get_path("images"), sandbox.get_path("moved")).unwrap();
    assert!(
        sandbox.run_json("eval checkpoint --data moved")["images"]
            .as_u64()
            .unwrap()
            <= 3
    );
}

#[test]
fn derives_provenance_with_or_without_checkpoint() {
    let (sandbox, _) = load_fixtures();
    for expected_seed in [Some(3), None] {
        let [finished, stopped] = ["run", "checkpoint"]
            .map(|run| Provenance::read_record(&sandbox.get_path(run)).unwrap());
        assert_eq!(
            (finished.status, finished.epoch_count),
            (Status::Finished, 2)
        );
        assert_eq!(
            (stopped.status, stopped.epoch_count),
            (Status::Unfinished, 0)
        );
        assert_eq!(
            stopped.settings.map(|settings| settings.seed),
            expected_seed
        );
        for run in ["run", "checkpoint"] {
            fs::remove_file(sandbox.get_path(run).join("checkpoint.safetensors")).ok();
        }
    }
}

#[test]
fn excludes_training_images_without_stored_digests() {
    let (sandbox, _) = load_fixtures();
    copy_directory(&sandbox.get_path("images"), &sandbox.get_path("copy"));
    fs::rename(
        sandbox.get_path("copy/red/0.png"),
        sandbox.get_path("copy/red/00.png"),
    )
    .unwrap();
    let output = sandbox.assert_success("eval run --data copy");
    assert!(
        output.stderr.contains("only the held-out tenth"),
        "{}",
        output.stderr
    );

    let network = sandbox.read_text("run/model.net");
    sandbox.write_file(
        "run/model.net",
        network.replace("/tmp/netc-fixture/images", "images"),
    );
    let score = sandbox.run_json("eval run --data copy");
    assert_eq!(
        (&score["images"], &score["excluded_images"]),
        (&3.into(), &21.into())
    );
}

#[test]
fn resumes_sweep_with_format_1_defaults() {
    let (sandbox, _) = load_fixtures();
    let load_weights = || {
        Model::load(&sandbox.get_path("sweep/runs/all/seed-1"))
            .unwrap()
            .weights
    };
    let expected_weights = load_weights();
    sandbox.assert_success("sweep tiny.net --data images --seeds 3 --out sweep");
    assert_eq!(load_weights(), expected_weights);
    let [old_key, new_key] = [1, 2].map(|seed| {
        let directory = sandbox.get_path(&format!("sweep/runs/all/seed-{seed}"));
        Provenance::read_record(&directory)
            .unwrap()
            .compute_replicate_key(&Model::load(&directory).unwrap())
    });
    assert_eq!(old_key, new_key);
}
