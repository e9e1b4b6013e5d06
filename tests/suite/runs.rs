//! Stopping, resuming, corruption and divergence lose no data.

use std::fs;
use std::ops::ControlFlow;

use netc::source;
use netc::train::{self, Device, DeviceChoice, Event, Job, Model, Run, TrainError};

use crate::fixtures::write_idx;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

pub const TRAIN: &str = "train small.net --recipe sgd";
const SHORT_RUN: &str = "train small.net --limit 70";
const CHECKPOINT: &str = "run/checkpoint.safetensors";
const WEIGHTS: &str = "run/weights.safetensors";

/// Asserts that two runs have identical files, apart from durations.
#[track_caller]
pub fn assert_same_runs(sandbox: &Sandbox, runs: [&str; 2]) {
    for file in ["weights.safetensors", "checkpoint.safetensors", "model.net"] {
        let [first, second] = runs.map(|run| sandbox.read_file(&format!("{run}/{file}")));
        assert!(first == second, "{file} differs between {runs:?}");
    }
    let [first, second] = runs.map(|run| {
        let mut metrics = sandbox.read_metrics(run);
        metrics
            .iter_mut()
            .for_each(|line| line["seconds"] = 0.into());
        metrics
    });
    assert_eq!(first, second);
}

pub fn load_model(sandbox: &Sandbox, run: &str) -> Model {
    Model::load(&sandbox.get_path(run)).unwrap()
}

pub fn create_job(recipe: &str) -> Job {
    let network = source::parse("small.net", SMALL_NETWORK).unwrap().network;
    let mut job = Job::new(network, Device::open(DeviceChoice::Cpu).unwrap());
    job.overrides.recipe = Some(recipe.into());
    job.overrides.limit = Some(70);
    job
}

#[test]
fn resumes_identically_after_every_step() {
    let sandbox = Sandbox::new();
    for recipe in ["adamw", "adam", "sgd"] {
        let (job, interrupted) = (create_job(recipe), format!("{recipe}-interrupted"));
        let run = Run::create_directory(&sandbox.get_path(recipe)).unwrap();
        train::train(&job, Some(&run), &mut |_| ControlFlow::Continue(())).unwrap();
        let mut stop = |event: Event| match event {
            Event::Step(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let mut stop_count = 0;
        while let Err(error) = train::train(
            &job,
            Some(&Run::open_directory(&sandbox.get_path(&interrupted)).unwrap()),
            &mut stop,
        ) {
            assert!(matches!(error, TrainError::Stopped), "{error}");
            stop_count += 1;
        }
        assert_eq!(stop_count, 3 * sandbox.read_metrics(recipe).len());
        assert_same_runs(&sandbox, [recipe, &interrupted]);
    }
}

#[test]
fn depends_on_seed_but_not_thread_count() {
    let sandbox = Sandbox::new();
    for (run, flags) in [
        ("one", "--threads 1"),
        ("five", "--threads 5"),
        ("other", "--seed 1"),
    ] {
        sandbox.assert_success(&format!(
            "train small.net --limit 300 --batch 130 --out {run} {flags}"
        ));
    }
    assert_same_runs(&sandbox, ["one", "five"]);
    assert!(
        sandbox.read_file("one/weights.safetensors")
            != sandbox.read_file("other/weights.safetensors")
    );
}

#[cfg(unix)]
mod signals {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};
    use std::thread::sleep;
    use std::time::Duration;

    use super::*;

    const LONG_RUN: &str = "train small.net --limit 500 --epochs 30";

    #[test]
    fn resumes_identically_after_repeated_kills() {
        let sandbox = Sandbox::new();
        sandbox.assert_success(&format!("{LONG_RUN} --out expected"));
        // The timeout grows, so that the kills cover every phase until one run finishes.
        let mut timeout = Duration::from_millis(1);
        for threads in (1..=3).cycle() {
            let mut command = sandbox.create_command(&format!(
                "{LONG_RUN} --out run --resume --threads {threads}"
            ));
            let mut child = command
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            sleep(timeout);
            timeout = timeout.mul_f64(1.15);
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            if let Some(code) = output.status.code() {
                assert_eq!(code, 0, "{}", String::from_utf8_lossy(&output.stderr));
                break;
            }
        }
        assert_same_runs(&sandbox, ["expected", "run"]);
    }

    #[test]
    fn saves_checkpoint_and_flags_on_sigint() {
        let sandbox = Sandbox::new();
        sandbox.assert_success(&format!("{LONG_RUN} --out expected"));
        let mut child = sandbox
            .create_command(LONG_RUN)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        lines.find(|line| line.starts_with("epoch 1/")).unwrap();
        let kill = Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status();
        assert!(kill.unwrap().success());
        assert!(lines.last().unwrap().contains("--resume"));
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(
            sandbox
                .assert_success("train small.net --resume")
                .stderr
                .contains("Resuming after step")
        );
        assert_same_runs(&sandbox, ["expected", "runs/small"]);
    }
}

#[test]
fn rewrites_stale_files_on_resume() {
    let sandbox = Sandbox::new();
    for run in ["expected", "run"] {
        sandbox.assert_success(&format!("{SHORT_RUN} --out {run}"));
    }
    fs::remove_file(sandbox.get_path(WEIGHTS)).unwrap();
    sandbox.write_file("run/.checkpoint.safetensors.partial", "half");
    sandbox.write_file(
        "run/metrics.jsonl",
        sandbox.read_text("run/metrics.jsonl") + "{\"epoch\":4,\"tr",
    );
    assert!(
        sandbox
            .assert_success(&format!("{SHORT_RUN} --out run --resume"))
            .stdout
            .contains("already finished")
    );
    assert_same_runs(&sandbox, ["expected", "run"]);
}

#[test]
fn refuses_to_overwrite_run() {
    let sandbox = Sandbox::new();
    for flags in ["--out run", "", "--seed 1"] {
        sandbox.assert_success(&format!("{SHORT_RUN} {flags}"));
    }
    sandbox.assert_failure(
        &format!("{SHORT_RUN} --out run --seed 1"),
        "already contains a run",
    );
    sandbox.write_file(
        "edited.net",
        SMALL_NETWORK.replace("dropout(0.1)", "dropout(0.2)"),
    );
    sandbox.assert_failure("train edited.net --out run --resume", "another network");
    let changes = [
        ("--seed 1", "`seed`"),
        ("--batch 8", "`batch`"),
        ("--limit 71", "`limit`"),
        ("--set lr=0.5", "`lr`"),
        ("--epochs 9", "epochs are 3, not 9"),
        ("--set width=9", "another network"),
    ];
    for (flags, message) in changes {
        sandbox.assert_failure(
            &format!("train small.net --out run --resume {flags}"),
            message,
        );
    }
    let locked_run = Run::open_directory(&sandbox.get_path("run")).unwrap();
    sandbox.assert_failure("train small.net --out run --resume", "another process");
    drop(locked_run);
    assert_same_runs(&sandbox, ["run", "runs/small"]);
    assert!(
        sandbox
            .get_path("runs/small-2/weights.safetensors")
            .exists()
    );

    fs::remove_file(sandbox.get_path(CHECKPOINT)).unwrap();
    sandbox.assert_failure("train small.net --out run --resume", "no checkpoint");
}

#[test]
fn extends_step_schedule_on_resume() {
    let sandbox = Sandbox::new();
    sandbox.assert_success(&format!(
        "{SHORT_RUN} --recipe sgd --epochs 4 --out expected"
    ));
    sandbox.assert_success(&format!("{SHORT_RUN} --recipe sgd --out run"));
    sandbox.assert_success("train small.net --epochs 4 --out run --resume");
    assert_same_runs(&sandbox, ["expected", "run"]);
}

#[test]
fn keeps_checkpoint_after_divergence() {
    let sandbox = Sandbox::new();
    // The second epoch's learning rate is 10³⁰ times the first's.
    sandbox.write_file(
        "small.net",
        SMALL_NETWORK.replace("every: 1, factor: 0.5", "every: 1, factor: 1e30"),
    );
    for resume in ["", "--resume"] {
        sandbox.assert_failure(
            &format!("{SHORT_RUN} --recipe sgd --out run {resume}"),
            "finite in epoch 2",
        );
        assert_eq!(sandbox.read_metrics("run").len(), 1);
        assert!(
            sandbox.run_json("eval run --limit 70")["loss"]
                .as_f64()
                .is_some_and(|loss| loss < 3.0)
        );
    }
}

#[test]
fn evaluates_partial_last_batch() {
    let sandbox = Sandbox::new();
    for (limit, batch) in [(33, 32), (1, 32), (3, 1)] {
        sandbox.assert_success(&format!(
            "train small.net --limit {limit} --batch {batch} --out {limit}"
        ));
        let [single, split] = [33, 16]
            .map(|batch| sandbox.run_json(&format!("eval {limit} --limit 33 --batch {batch}")));
        assert_eq!(
            (&split["images"], &split["top1"]),
            (&33.into(), &single["top1"])
        );
        let get_loss = |score: &serde_json::Value| score["loss"].as_f64().unwrap();
        assert!((get_loss(&single) / get_loss(&split) - 1.0).abs() < 1e-5);
    }
}

#[test]
fn keeps_masked_weights_at_zero() {
    for recipe in ["adamw", "adam", "sgd"] {
        let sandbox = Sandbox::new();
        let (run, mut first) = (
            Run::create_directory(&sandbox.get_path("run")).unwrap(),
            None,
        );
        let last = train::train(&create_job(recipe), Some(&run), &mut |event| {
            if let Event::Started(_) = event {
                first = Some(Model::load(run.get_directory()).unwrap());
            }
            ControlFlow::Continue(())
        });
        let (first, last) = (first.unwrap(), last.unwrap());
        assert_eq!(first.masks, last.masks);
        // Masked weights are not stored, so if the engine had updated one, the stored
        // model would score differently from the one that was trained.
        let (validated, stored) = (
            sandbox.read_metrics("run").pop().unwrap(),
            sandbox.run_json("eval run --limit 70"),
        );
        let ratio = validated["val_loss"].as_f64().unwrap() / stored["loss"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 1e-6, "{recipe}: {ratio}");
        for (name, nonzero_count) in [
            ("eye->V1.simple.weight", 113),
            ("V1.simple->V1.complex.weight", 432),
        ] {
            let id = last.layout.find_parameter(name).unwrap();
            let pairs = first.weights[id.to_index()]
                .iter()
                .zip(&last.weights[id.to_index()]);
            assert_eq!(
                pairs.filter(|(before, after)| before != after).count(),
                nonzero_count
            );
            assert_eq!(last.masks.get_positions(id).unwrap().len(), nonzero_count);
        }
    }
}

#[test]
fn ignores_test_split_in_training() {
    let sandbox = Sandbox::new();
    let train = |run: &str, [train, test]: [u64; 2]| {
        write_idx(&sandbox.get_path("data"), "train", 40, train);
        write_idx(&sandbox.get_path("data"), "t10k", 10 + test as u32, test);
        sandbox.assert_success(&format!("train small.net --data data --out {run}"));
        load_model(&sandbox, run)
    };
    let (first, _, third) = (train("a", [1, 2]), train("b", [1, 3]), train("c", [4, 3]));
    assert!(
        sandbox.read_file("a/weights.safetensors") == sandbox.read_file("b/weights.safetensors")
    );
    let get_positions = |model: &Model, name| {
        model
            .masks
            .get_positions(model.layout.find_parameter(name).unwrap())
            .unwrap()
            .to_vec()
    };
    let (snip, random) = ("V1.simple->V1.complex.weight", "eye->V1.simple.weight");
    assert_ne!(get_positions(&first, snip), get_positions(&third, snip));
    assert_eq!(get_positions(&first, random), get_positions(&third, random));
    sandbox.assert_failure("train small.net --out a --resume", "other training images");

    fs::remove_file(sandbox.get_path("data/train-images-idx3-ubyte")).unwrap();
    assert_eq!(sandbox.run_json("eval c")["images"], 13);
}

#[test]
fn reports_corrupt_files() {
    let sandbox = Sandbox::new();
    sandbox.assert_success(&format!("{SHORT_RUN} --out run"));
    let original = sandbox.read_file(WEIGHTS);
    let truncated = (0..original.len())
        .step_by(97)
        .map(|length| original[..length].to_vec());
    let flipped = (0..original.len()).step_by(7).map(|index| {
        let mut bytes = original.clone();
        bytes[index] ^= 4;
        bytes
    });
    for bytes in truncated.chain(flipped) {
        sandbox.write_file(WEIGHTS, bytes);
        let error = Model::load(&sandbox.get_path("run"))
            .err()
            .expect("corruption is detected");
        assert!(error.to_string().contains("weights.safetensors"), "{error}");
    }

    let mut newer = original.clone();
    let version = b"format\\\":1";
    let index = original
        .windows(version.len())
        .position(|window| window == version)
        .unwrap();
    newer[index + version.len() - 1] = b'7';
    sandbox.write_file(WEIGHTS, newer);
    sandbox.assert_failure("eval run", "has format 7");

    sandbox.write_file(WEIGHTS, &original);
    let network = sandbox.read_text("run/model.net");
    sandbox.write_file(
        "run/model.net",
        network.replace("channels: 16", "channels: 17"),
    );
    sandbox.assert_failure("eval run", "belongs to another network");

    sandbox.write_file(CHECKPOINT, &sandbox.read_file(CHECKPOINT)[..5000]);
    sandbox.assert_failure(
        "train small.net --out run --resume",
        "checkpoint.safetensors is corrupt",
    );
    assert!(sandbox.read_file(WEIGHTS) == original);
}

#[test]
fn rejects_unstorable_data_path() {
    let sandbox = Sandbox::new();
    for path in ["12\"screen", "bell\u{7}"] {
        sandbox.assert_failure(
            &format!("train small.net --data {path}"),
            "a run cannot store a path",
        );
    }
}
