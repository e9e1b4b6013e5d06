//! Training a sweep's runs, stopping them, and their results.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use netc::train::Run;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const GRID_COMMAND: &str = "sweep small.net --vary width=4,6 --seeds 2 --limit 64 --out s";
/// Runs long enough to be interrupted.
const LONG_COMMAND: &str = "sweep small.net --seeds 2 --limit 64 --epochs 150 --jobs 1 --out s";

fn read_weights(sandbox: &Sandbox, run: &str) -> Vec<u8> {
    sandbox.read_file(&format!("{run}/weights.safetensors"))
}

fn get_column(table: &Value, name: &str) -> Value {
    (table
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[name].clone()))
    .collect()
}

/// Starts `netc`, and returns once it has printed a line with `expected`.
fn spawn_until_output(
    sandbox: &Sandbox,
    arguments: &str,
    expected: &str,
) -> (Child, BufReader<ChildStderr>) {
    let mut command = sandbox.create_command(arguments);
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    assert!(
        (&mut stderr)
            .lines()
            .any(|line| line.unwrap().contains(expected))
    );
    (child, stderr)
}

/// The exit code, and the standard error of `netc` and its workers until all have exited.
fn wait_for_exit(
    (mut child, mut stderr): (Child, BufReader<ChildStderr>),
) -> (Option<i32>, String) {
    let mut text = String::new();
    stderr.read_to_string(&mut text).unwrap();
    (child.wait().unwrap().code(), text)
}

#[test]
fn matches_standalone_runs_and_aggregates_seeds() {
    let sandbox = Sandbox::new();
    let results = sandbox.run_json(&format!("{GRID_COMMAND} --jobs 2"));
    let [a, b] = [0, 1].map(|seed| {
        sandbox.assert_success(&format!(
            "train small.net --set width=6 --limit 64 --seed {seed} -o t{seed}"
        ));
        let (standalone, swept) = (format!("t{seed}"), format!("s/runs/width=6/seed-{seed}"));
        assert!(read_weights(&sandbox, &standalone) == read_weights(&sandbox, &swept));
        sandbox.read_metrics(&standalone)[2]["val_top5"]
            .as_f64()
            .unwrap()
    });
    assert_ne!(a, b);
    let row = &results["summary"][1];
    assert_eq!(results["runs"][0]["precision"], "f32");
    assert_eq!([&row["width"], &row["finished"]], [6, 2]);
    assert!((row["top5_mean"].as_f64().unwrap() - (a + b) / 2.0).abs() < 1e-12);
    assert!((row["top5_sd"].as_f64().unwrap() - (a - b).abs() / 2_f64.sqrt()).abs() < 1e-12);
    assert_eq!(
        get_column(&results["curves"], "epoch"),
        json!([1, 2, 3, 1, 2, 3])
    );
    assert!(
        sandbox
            .read_text("s/sweep_summary.csv")
            .starts_with("cell,sweep,width,finished,")
    );

    let again = sandbox.assert_success(GRID_COMMAND);
    assert!(!again.stderr.contains("Training"), "{}", again.stderr);
    assert!(
        again.stdout.contains(&format!("{:.1}% ± ", 50.0 * (a + b))),
        "{}",
        again.stdout
    );
    let wider = sandbox
        .assert_success(&GRID_COMMAND.replace("4,6", "4,5,6"))
        .stderr;
    assert!(wider.contains("Training 2 of 6 runs"), "{wider}");

    sandbox.assert_success("report s --no-data -o all.html");
    for page in ["s/sweep.html", "all.html"].map(|name| sandbox.read_text(name)) {
        assert!(page.contains("Top-1 against width") && page.contains("<polygon"));
    }
}

#[test]
fn isolates_failed_run_and_excludes_it_from_means() {
    let sandbox = Sandbox::new();
    let outcome = sandbox
        .run_command("sweep small.net --vary lr=1e30,0.01 --recipe sgd --limit 64 -o s --json");
    assert_eq!(outcome.exit_code, Some(1));
    let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(
        get_column(&results["runs"], "state"),
        json!(["failed", "finished"])
    );
    assert!(
        results["runs"][0]["error"]
            .as_str()
            .unwrap()
            .contains("finite")
    );
    assert!(results["summary"][0]["top1_mean"].is_null());
    sandbox.assert_success("sweep s --only lr=0.01");
}

#[test]
fn resumes_interrupted_sweep_to_identical_weights() {
    let sandbox = Sandbox::new();
    let send_signal = |arguments: &[&str]| {
        assert!(
            Command::new(arguments[0])
                .args(&arguments[1..])
                .status()
                .unwrap()
                .success()
        )
    };
    let running = spawn_until_output(&sandbox, LONG_COMMAND, "seed-0: epoch");
    send_signal(&["kill", "-TERM", &running.0.id().to_string()]);
    let (code, text) = wait_for_exit(running);
    assert_eq!(code, Some(130), "{text}");
    assert!(
        text.contains("seed-0: stopped") && !text.contains("seed-1"),
        "{text}"
    );

    // The worker outlives the sweep only to save.
    let mut running = spawn_until_output(&sandbox, "sweep s --jobs 1", "seed-0: Resuming");
    running.0.kill().unwrap();
    assert!(wait_for_exit(running).1.contains("seed-0: stopped"));

    let running = spawn_until_output(&sandbox, LONG_COMMAND, "seed-0: Resuming");
    send_signal(&["pkill", "-KILL", "-P", &running.0.id().to_string()]);
    assert_eq!(wait_for_exit(running).0, Some(1));
    let runs = &sandbox.run_json("sweep s --results")["runs"];
    assert_eq!(get_column(runs, "state"), json!(["failed", "finished"]));
    assert!(runs[0]["error"].as_str().unwrap().contains("SIGKILL"));

    sandbox.assert_success(LONG_COMMAND);
    sandbox.assert_success("train small.net --limit 64 --epochs 150 -o whole");
    assert!(read_weights(&sandbox, "whole") == read_weights(&sandbox, "s/runs/all/seed-0"));
}

#[test]
fn assigns_each_run_to_one_worker() {
    let sandbox = Sandbox::new();
    let grid = "sweep small.net --seeds 12 --limit 64 --jobs 2 --out s";
    let log = std::thread::scope(|scope| {
        let workers = [0; 3].map(|_| scope.spawn(|| sandbox.assert_success(grid).stderr));
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    for seed in 0..12 {
        assert_eq!(
            log.matches(&format!("seed-{seed}: Training")).count(),
            1,
            "{log}"
        );
    }
    let _locked_run = Run::create_directory(&sandbox.get_path("s/runs/all/seed-12")).unwrap();
    let log = sandbox.assert_success(&grid.replace("12", "14")).stderr;
    assert!(
        log.contains("seed-12: locked by another worker") && log.contains("13 of 14"),
        "{log}"
    );
}

#[test]
fn rejects_plan_that_conflicts_with_existing_runs() {
    let sandbox = Sandbox::new();
    let sweep = "sweep small.net --recipe sgd --limit 64 --out s";
    sandbox.assert_success(sweep);
    let before = (
        sandbox.read_file("s/plan.json"),
        read_weights(&sandbox, "s/runs/all/seed-0"),
    );
    sandbox.assert_failure(
        &format!("{sweep} --set width=4"),
        "began with another network",
    );
    sandbox.assert_failure(&format!("{sweep} --lr 0.5"), "another `lr`");
    sandbox.assert_failure(&format!("{sweep} --only a,b"), "Repeat --only");
    sandbox.assert_failure(&sweep.replace("--limit 64", ""), "another `limit`");
    sandbox.assert_failure("sweep s --epochs 9", "give its .net file");
    sandbox.assert_failure(
        "sweep small.net --out .",
        "is not a sweep directory\nChoose another directory with --out",
    );
    assert!(
        before
            == (
                sandbox.read_file("s/plan.json"),
                read_weights(&sandbox, "s/runs/all/seed-0")
            )
    );

    sandbox.assert_failure(&format!("{sweep} --epochs 9 --data nowhere"), "nowhere");
    sandbox.assert_failure(
        &format!("{sweep} --seeds 2 --results"),
        "planned from another file or other flags",
    );
    assert!(before.0 == sandbox.read_file("s/plan.json"));

    // A step schedule may be extended, as with `train --resume`.
    let longer = sandbox.run_json(&format!("{sweep} --epochs 3"));
    assert_eq!(get_column(&longer["curves"], "epoch"), json!([1, 2, 3]));
    // Finished runs need no checkpoint.
    fs::remove_file(sandbox.get_path("s/runs/all/seed-0/checkpoint.safetensors")).unwrap();
    assert_eq!(sandbox.run_json("sweep s"), longer);

    // The options of a run that `netc train` created there are not inherited.
    sandbox.assert_success("train small.net --recipe sgd --epochs 3 --limit 64 --seed 1 --freeze V1.simple -o s/runs/all/seed-1");
    let outcome = sandbox.run_command(&format!("{sweep} --epochs 3 --seeds 2"));
    assert!(
        outcome.exit_code == Some(1) && outcome.stderr.contains("another `freeze`"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn reverts_plan_change_that_no_run_used() {
    let sandbox = Sandbox::new();
    let sweep = "sweep small.net --recipe sgd --limit 64 --out s";
    let before = sandbox.run_json(&format!("{sweep} --vary width=4"));
    sandbox.assert_success(&format!(
        "{sweep} --vary width=4,6 --epochs 3 --only width=6"
    ));
    let outcome = sandbox.assert_success(&format!("{sweep} --vary width=4 --prune --json"));
    assert_eq!(
        serde_json::from_str::<Value>(&outcome.stdout).unwrap(),
        before
    );
}

#[test]
fn retains_finished_runs_until_pruned() {
    let sandbox = Sandbox::new();
    let sweep = "sweep small.net --limit 32 --epochs 1 --out s";
    let before = sandbox.run_json(&format!("{sweep} --vary width=4,6 --seeds 2"));
    for flags in ["--vary width=4,6", "--vary width=6 --seeds 1"] {
        assert_eq!(sandbox.run_json(&format!("{sweep} {flags}")), before);
    }
    let summary = &sandbox.run_json(sweep)["summary"];
    assert_eq!(
        get_column(summary, "cell"),
        json!(["width=4", "width=6", "all"])
    );
    assert_eq!(get_column(summary, "finished"), json!([2, 2, 1]));
    let summary = &sandbox.run_json(&format!("{sweep} --vary width=6 --prune"))["summary"];
    assert_eq!(get_column(summary, "finished"), json!([1]));
    assert!(
        sandbox
            .get_path("s/runs/width=4/seed-1/weights.safetensors")
            .exists()
    );
}

#[test]
fn compares_pattern_numbers_by_value() {
    let sandbox = Sandbox::new();
    let sweep = "sweep small.net --vary lr=0.001,0.01 --vary width=4,8 --dry-run --only";
    for (pattern, run_count) in [("lr=1e-3", 2), ("width=8.0,lr=.010", 1)] {
        let listing = sandbox.assert_success(&format!("{sweep} {pattern}")).stdout;
        assert!(listing.contains(&format!("Runs: {run_count}")), "{listing}");
    }
    sandbox.assert_failure(&format!("{sweep} lr=1e-4"), "nothing in the sweep matches");
}

#[test]
fn accepts_moved_data_and_rejects_changed_data() {
    let sandbox = Sandbox::new();
    for (directory, grey_level) in [("a", 1), ("b", 2)] {
        let names = ["train/x/1", "train/y/1", "val/x/1", "train/y/2"];
        for (name, index) in names.into_iter().zip(0..) {
            sandbox.write_file(
                &format!("{directory}/{name}.pgm"),
                [&b"P5 1 1 255 "[..], &[grey_level + 10 * index]].concat(),
            );
        }
    }
    let sweep = |data| format!("sweep small.net --out s --data {data}");
    let before = sandbox.run_json(&sweep("a"));
    sandbox.assert_failure(&sweep("b"), "other training or held-out images");
    fs::rename(sandbox.get_path("a"), sandbox.get_path("moved")).unwrap();
    assert_eq!(
        sandbox.run_json(&sweep("moved"))["summary"],
        before["summary"]
    );

    // After an in-place change, neither a new seed nor a new cell may train.
    sandbox.assert_success("sweep small.net --out t --data moved --vary width=4");
    for added in ["moved/train/x/9.pgm", "moved/val/x/9.pgm"] {
        sandbox.write_file(added, b"P5 1 1 255 7");
        for options in ["width=4 --seeds 2", "width=4,6"] {
            let outcome = sandbox.run_command(&format!(
                "sweep small.net --out t --data moved --vary {options}"
            ));
            let is_named = outcome.stderr.contains("has changed since width=4/seed-0");
            assert!(
                outcome.exit_code == Some(1) && is_named,
                "{}",
                outcome.stderr
            );
        }
        fs::remove_file(sandbox.get_path(added)).unwrap();
    }
    sandbox.assert_success("sweep small.net --out t --data moved --vary width=4,6 --seeds 2");

    // With unchanged metadata no image is read in advance, so only training finds the change.
    let path = "moved/train/x/1.pgm";
    let modified_time = fs::metadata(sandbox.get_path(path))
        .unwrap()
        .modified()
        .unwrap();
    sandbox.write_file(path, b"P5 1 1 255 7");
    let file = fs::File::options().write(true).open(sandbox.get_path(path));
    file.unwrap().set_modified(modified_time).unwrap();
    let outcome = sandbox.run_command("sweep small.net --out t --data moved --vary width=8");
    assert!(outcome.exit_code == Some(1) && outcome.stderr.contains("has changed since"));
    assert!(
        sandbox
            .get_path("t/runs/width=8/seed-0/metrics.jsonl")
            .exists()
    );
}

#[test]
fn locks_plan_while_sweep_is_running() {
    let sandbox = Sandbox::new();
    let mut running = spawn_until_output(
        &sandbox,
        &LONG_COMMAND.replace("150", "100000"),
        "seed-0: epoch",
    );
    let plan = sandbox.read_file("s/plan.json");
    let other = "sweep small.net --vary width=4 --limit 64 --out s";
    let (output, after) = (sandbox.run_command(other), sandbox.read_file("s/plan.json"));
    running.0.kill().unwrap();
    wait_for_exit(running);
    assert!(
        output.exit_code == Some(1)
            && output
                .stderr
                .contains("with another plan\nWait for it to exit")
    );
    assert!(after == plan);
    sandbox.assert_success(other);
}

#[test]
fn regenerates_deleted_files() {
    let sandbox = Sandbox::new();
    let before = sandbox.run_json(GRID_COMMAND);
    for file in [
        "plan.json",
        "runs/width=4/network.net",
        "runs/width=6/seed-0/weights.safetensors",
        "runs/width=6/seed-1/task.json",
    ] {
        let path = format!("s/{file}");
        let bytes = sandbox.read_file(&path);
        fs::remove_file(sandbox.get_path(&path)).unwrap();
        assert_eq!(sandbox.run_json(GRID_COMMAND), before);
        assert!(sandbox.read_file(&path) == bytes, "{file}");
    }
}

#[test]
fn groups_analysed_runs_by_cell() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("sweep small.net --vary batch=8,16 --seeds 2 --limit 32 --out s");
    let runs = &sandbox.run_json("analyze filters s --no-data")["runs"];
    assert_eq!(
        get_column(runs, "architecture"),
        json!(["batch=8", "batch=8", "batch=16", "batch=16"])
    );
    let listed = "s/runs/batch=8/seed-0 s/runs/batch=16/seed-0 s/runs/batch=8/seed-1";
    let runs = &sandbox.run_json(&format!("analyze filters {listed} --no-data"))["runs"];
    assert_eq!(
        get_column(runs, "architecture"),
        json!(["./s/runs/batch=8", "./s/runs/batch=16", "./s/runs/batch=8"])
    );
}

#[test]
fn reports_corrupt_plan_and_network() {
    let sandbox = Sandbox::new();
    sandbox.assert_success(&format!("{GRID_COMMAND} --only width=4"));
    let network = "s/runs/width=6/network.net";
    sandbox.write_file(
        network,
        sandbox
            .read_text(network)
            .replace("channels: 12", "channels: 2"),
    );
    assert!(
        sandbox
            .run_command("sweep s")
            .stderr
            .contains("is not the planned network")
    );
    sandbox.assert_success(GRID_COMMAND);
    let plan = sandbox.read_text("s/plan.json");
    for corrupt_plan in [
        &plan[..50],
        &plan.replace("\"format\": 1", "\"format\": 2"),
        &plan.replace("width=4", "../x"),
    ] {
        sandbox.write_file("s/plan.json", corrupt_plan);
        sandbox.assert_failure("sweep s", "plan.json is not a plan");
    }
}

#[test]
fn runs_analyses_once_and_escapes_names() {
    let sandbox = Sandbox::new();
    let text = "import \"small.net\"\nsweep \"=1+<b>\" { limit: 32, analyze: [filters, lesion] }";
    sandbox.write_file("grid.net", text);
    let count = |arguments| {
        sandbox
            .assert_success(arguments)
            .stderr
            .matches("/analyses/")
            .count()
    };
    assert_eq!(
        [
            "sweep grid.net",
            "sweep grid.net",
            "sweep grid.net --seeds 2"
        ]
        .map(count),
        [2, 0, 2]
    );
    assert_eq!(
        sandbox
            .read_text("sweeps/grid/analyses/lesion_runs.csv")
            .lines()
            .count(),
        3
    );
    assert!(
        sandbox
            .read_text("sweeps/grid/sweep_summary.csv")
            .contains(",'=1+<b>,")
    );
    assert!(!sandbox.read_text("sweeps/grid/sweep.html").contains("<b>"));
}
