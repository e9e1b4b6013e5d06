//! What a run records of its data, flags and progress.

use std::fs;
use std::ops::ControlFlow;

use netc::source;
use netc::train::{self, Event, NetworkSource, Provenance, Run, Status, TrainError};

use super::stored_formats::copy_directory;
use crate::image_directories::{create_photo_sandbox, write_classes};
use crate::runs::{TRAIN, assert_same_runs, create_job, load_model};
use crate::sandbox::{SMALL_NETWORK, Sandbox};

fn read_provenance(sandbox: &Sandbox, run: &str) -> Provenance {
    Provenance::read_record(&sandbox.get_path(run)).unwrap()
}

#[test]
fn accepts_only_repair_after_unreadable_image() {
    let sandbox = create_photo_sandbox();
    for (run, limit) in [("run", ""), ("limited", "--limit 36")] {
        sandbox.assert_success(&format!(
            "{TRAIN} --data photos --epochs 1 --out {run} {limit}"
        ));
    }
    let corrupt_path = "photos/train/blue/0.png";
    let original = sandbox.read_file(corrupt_path);
    for run in ["run", "limited"] {
        let mut job = create_job("sgd");
        job.overrides.epochs = Some(2);
        job.overrides.limit = (run == "limited").then_some(36);
        job.overrides.data = Some(sandbox.get_path("photos").display().to_string());
        let run = Run::open_directory(&sandbox.get_path(run)).unwrap();
        let result = train::train(&job, Some(&run), &mut |event| {
            if let Event::Started(_) = event {
                sandbox.write_file(corrupt_path, "");
            }
            ControlFlow::Continue(())
        });
        assert!(matches!(result, Err(TrainError::Unreadable(_))));
        sandbox.write_file(corrupt_path, &original);
    }
    fs::remove_file(sandbox.get_path(corrupt_path)).unwrap();
    let assert_plan_rejected =
        || sandbox.assert_failure("train --resume run", "other training images");
    let move_path = |from, to| fs::rename(sandbox.get_path(from), sandbox.get_path(to)).unwrap();
    for destination in [
        "removed.png",
        "photos/train/red/99.png",
        "photos/val/green/99.png",
    ] {
        move_path("photos/train/green/5.png", destination);
        assert_plan_rejected();
        move_path(destination, "photos/train/green/5.png");
    }
    write_classes(&sandbox, "photos/train/red/added", 1, 7);
    assert_plan_rejected();
    move_path("photos/train/red/added", "added");
    sandbox.assert_success("train --resume run");
    sandbox.assert_success("train --resume limited");
}

#[test]
fn rejects_resume_with_replaced_training_image() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success(&format!("{TRAIN} --data photos --out run"));
    let path = "photos/train/green/2.png";
    let original = sandbox.read_file(path);
    sandbox.write_file(path, sandbox.read_file("photos/val/green/0.png"));
    sandbox.assert_failure("train --resume run --epochs 3", "other training images");
    sandbox.write_file(path, original);
    sandbox.assert_failure("train --resume run --background 0", "other image options");
    sandbox.assert_failure("train --resume run --init run", "another `init`");
    sandbox.assert_success("train --resume run --epochs 3");
}

#[test]
fn keeps_provenance_without_checkpoint() {
    let sandbox = Sandbox::new();
    let source = "small.net --set width=6 --pass dense-kernels --limit 40 --epochs 1";
    sandbox.assert_success(&format!("train {source} --out base"));
    sandbox.assert_success(&format!(
        "train {source} --init base --freeze V1.simple --seed 7 --out run"
    ));
    fs::remove_file(sandbox.get_path("run/checkpoint.safetensors")).unwrap();
    let provenance = read_provenance(&sandbox, "run");
    let (settings, source) = (provenance.settings.unwrap(), provenance.source.unwrap());
    assert_eq!(
        (settings.seed, settings.limit, settings.freeze),
        (7, Some(40), vec!["V1.simple".into()])
    );
    assert_eq!(
        (source.set, source.pass),
        (
            vec![("width".into(), "6".into())],
            vec!["dense-kernels".into()]
        )
    );
    assert!(provenance.flags.init.unwrap().ends_with("base"));
    assert_eq!(
        provenance.parent.unwrap().weights_digest,
        load_model(&sandbox, "base").compute_weights_digest()
    );
    assert_eq!(
        (provenance.status, provenance.epoch_count),
        (Status::Finished, 1)
    );
    assert!(provenance.devices[0].device.starts_with("cpu"));
    assert_eq!(provenance.devices[0].precision, "f32");
}

#[test]
fn ignores_only_seed_and_data_path_in_replicate_key() {
    let sandbox = create_photo_sandbox();
    let compute_key = |run: &str, flags: &str| {
        sandbox.assert_success(&format!("{TRAIN} --epochs 1 --out {run} {flags}"));
        read_provenance(&sandbox, run).compute_replicate_key(&load_model(&sandbox, run))
    };
    let key = compute_key("first", "--data photos");
    copy_directory(&sandbox.get_path("photos"), &sandbox.get_path("copy"));
    assert_eq!(compute_key("second", "--data copy --seed 1"), key);
    write_classes(&sandbox, "copy/train", 1, 2);
    let others = [
        "copy",
        "photos --lr 0.1",
        "photos --init first",
        "photos --freeze V1",
    ];
    for (index, flags) in others.iter().enumerate() {
        assert_ne!(
            compute_key(&format!("other{index}"), &format!("--data {flags}")),
            key,
            "{flags}"
        );
    }
}

#[test]
fn reports_epoch_of_diverged_run() {
    let sandbox = Sandbox::new();
    sandbox.assert_failure(
        "train small.net --limit 70 --lr 1e30 --out run",
        "finite in epoch 1",
    );
    let output = sandbox.assert_success("eval run --limit 8");
    assert!(
        output
            .stderr
            .contains("run diverged in epoch 1; its weights have reached epoch 0 of 3")
    );
    let score = sandbox.run_json("eval run --limit 8");
    assert_eq!(
        (&score["status"], &score["epochs"]),
        (&"diverged".into(), &0.into())
    );
}

#[test]
fn resumes_run_stopped_during_snip() {
    let sandbox = Sandbox::new();
    sandbox.assert_success(&format!("{TRAIN} --limit 70 --set width=12 --out expected"));
    let (mut job, set) = (create_job("sgd"), vec![("width".into(), "12".into())]);
    job.network = source::load(&sandbox.get_path("small.net"), &set)
        .unwrap()
        .network;
    job.source = Some(NetworkSource {
        file: "small.net".into(),
        set,
        pass: Vec::new(),
    });
    for (directory, arguments) in [
        ("runs/small", "small.net"),
        ("runs/other", ""),
        ("run", "--out run"),
    ] {
        let run = Run::create_directory(&sandbox.get_path(directory)).unwrap();
        let result = train::train(&job, Some(&run), &mut |event| match event {
            Event::Scoring { .. } => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        assert!(matches!(result, Err(TrainError::Stopped)));
        drop(run);
        assert_eq!(
            read_provenance(&sandbox, directory).status,
            Status::Preparing
        );
        sandbox.assert_success(&format!("train --resume {arguments}"));
        assert_same_runs(&sandbox, ["expected", directory]);
    }
    sandbox.assert_failure("train --resume", "any of runs/other, runs/small");
}

#[test]
fn leaves_no_files_after_invalid_job() {
    let sandbox = Sandbox::new();
    sandbox.assert_failure("train small.net --data missing --out run", "no data set");
    assert!(!sandbox.get_path("run").exists());
}

#[test]
fn resumes_run_of_given_file() {
    let sandbox = Sandbox::new();
    let files = ["small.net", "small-18.net", "other/small.net"];
    for file in files {
        sandbox.write_file(file, SMALL_NETWORK);
        sandbox.assert_success(&format!("train {file} --limit 8 --epochs 1"));
    }
    for (file, run) in files.into_iter().zip(["small", "small-18", "small-19"]) {
        let output = sandbox.assert_success(&format!("train {file} --resume"));
        assert_eq!(output.stdout, format!("runs/{run} has already finished\n"));
    }
}

#[test]
fn stops_training_at_every_event() {
    let sandbox = create_photo_sandbox();
    let mut job = create_job("sgd");
    job.overrides.data = Some(sandbox.get_path("photos/train").display().to_string());
    let mut event_count = 0;
    let expected = train::train(&job, None, &mut |_| {
        event_count += 1;
        ControlFlow::Continue(())
    });
    let expected_weights = expected.unwrap().weights;
    for break_index in 1..=event_count {
        let (run, mut index) = (
            Run::create_directory(&sandbox.get_path(&format!("run{break_index}"))).unwrap(),
            0,
        );
        let result = train::train(&job, Some(&run), &mut |_| {
            index += 1;
            if index == break_index {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        // The last event ends the last epoch.
        assert_eq!(
            matches!(result, Err(TrainError::Stopped)),
            break_index < event_count
        );
        assert_eq!(index, break_index);
        let resumed = train::train(&job, Some(&run), &mut |_| ControlFlow::Continue(()));
        assert!(
            resumed.unwrap().weights == expected_weights,
            "event {break_index}"
        );
    }
}

#[test]
fn estimates_running_statistics_after_few_steps() {
    let sandbox = create_photo_sandbox();
    // With one batch per epoch and a negligible learning rate, the training loss uses exact statistics.
    let network = SMALL_NETWORK.replace(", dropout(0.1)", "");
    sandbox.write_file("small.net", network);
    sandbox.assert_success(
        "train small.net --data photos --no-augment --batch 72 --lr 1e-9 --epochs 1 --out run",
    );
    let mut model = load_model(&sandbox, "run");
    model.training_set = train::TrainingSet::default();
    model.save(&sandbox.get_path("unrestricted")).unwrap();
    let actual = sandbox.run_json("eval unrestricted --data photos/train")["loss"]
        .as_f64()
        .unwrap();
    let expected = sandbox.read_metrics("run")[0]["train_loss"]
        .as_f64()
        .unwrap();
    assert!((actual - expected).abs() < 1e-3, "{actual} {expected}");
}

#[test]
fn learns_small_data_set_with_built_in_recipe() {
    let sandbox = create_photo_sandbox();
    let network = "input eye { shape: [3, 8, 8] }
                   layer V1 { channels: 16 }
                   eye -> V1 { kernel: 3, stride: 2 }
                   readout V1";
    sandbox.write_file("plain.net", network);
    sandbox.assert_success("train plain.net --data photos --out run");
    assert_eq!(sandbox.run_json("eval run")["top1"], 1.0);
    assert_eq!(load_model(&sandbox, "run").recipe().batch, 9);
    sandbox.assert_success("train plain.net --resume --out run");

    let sweep = "sweep plain.net --data photos --out sweep";
    let settings = sandbox.run_json(sweep)["settings"].to_string();
    assert!(settings.contains("batch: 9,"), "{settings}");
    let swept = load_model(&sandbox, "sweep/runs/all/seed-0");
    assert!(swept.weights == load_model(&sandbox, "run").weights);
    sandbox.assert_failure(&format!("{sweep} --batch 128"), "another `batch`");
}

#[test]
fn measures_normalisation_only_for_untrained_parent() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success(&format!("{TRAIN} --data photos --out direct"));
    sandbox.assert_success("export small.net --format torch -o module");
    sandbox.assert_success("import small.net module/model.safetensors -o imported");
    assert_eq!(
        read_provenance(&sandbox, "imported").status,
        Status::Imported
    );
    let mut trained_elsewhere = load_model(&sandbox, "direct");
    let identity = load_model(&sandbox, "imported").normalisation;
    let measured = std::mem::replace(&mut trained_elsewhere.normalisation, identity.clone());
    trained_elsewhere
        .save(&sandbox.get_path("elsewhere"))
        .unwrap();
    for (parent, expected) in [("imported", measured), ("elsewhere", identity)] {
        sandbox.assert_success(&format!("train --init {parent} --data photos --epochs 1"));
        assert_eq!(
            load_model(&sandbox, &format!("runs/{parent}-tuned")).normalisation,
            expected
        );
    }
}

#[test]
fn drops_default_augmentation_of_parent_data() {
    let sandbox = create_photo_sandbox();
    let output = sandbox.assert_success(&format!("{TRAIN} --limit 8 --out base"));
    assert!(output.stderr.contains("crop(4), flip"), "{}", output.stderr);
    let output = sandbox.assert_success("train --init base --data photos");
    assert!(
        output.stderr.contains("no augmentation"),
        "{}",
        output.stderr
    );
}

#[test]
fn refuses_to_replace_train_and_import_inputs() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("export small.net --format torch -o module");
    sandbox.write_file("a/model.net", SMALL_NETWORK);
    sandbox.write_file("b/provenance.json", SMALL_NETWORK);
    sandbox.write_file(
        "c/weights.safetensors",
        sandbox.read_file("module/model.safetensors"),
    );
    for arguments in [
        "train a/model.net -o a",
        "train b/provenance.json -o b",
        "import small.net c/weights.safetensors -o c",
    ] {
        sandbox.assert_failure(arguments, "already contains a run");
    }
}

#[cfg(unix)]
#[test]
fn saves_and_stops_on_signals() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGUSR1, SIGUSR2};

    let sandbox = Sandbox::new();
    let cases = [
        (SIGHUP, SIG_DFL),
        (SIGUSR1, SIG_DFL),
        (SIGUSR2, SIG_DFL),
        (SIGHUP, SIG_IGN),
    ];
    for (index, (signal, disposition)) in cases.into_iter().enumerate() {
        let mut command = sandbox.create_command(&format!(
            "{TRAIN} --limit 32 --epochs 1000000 --out {index}"
        ));
        let set_disposition = move || {
            // SAFETY: `signal` is async-signal-safe, and installs no handler here.
            unsafe { libc::signal(signal, disposition) };
            Ok(())
        };
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(set_disposition) };
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        // SAFETY: the child has not been reaped, so the process ID is still its own.
        let send_signal = |signal| assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
        lines.find(|line| line.starts_with("epoch 1/")).unwrap();
        send_signal(signal);
        if disposition == SIG_IGN {
            let epoch_count = Run::read_metrics(&sandbox.get_path(&index.to_string()))
                .unwrap()
                .len();
            let prefix = format!("epoch {}/", epoch_count + 5);
            lines.find(|line| line.starts_with(&prefix)).unwrap();
            send_signal(SIGUSR1);
        }
        assert!(lines.last().unwrap().contains("--resume"));
        assert_eq!(child.wait().unwrap().code(), Some(130));
        let provenance = read_provenance(&sandbox, &index.to_string());
        assert_eq!(
            provenance.epoch_count,
            sandbox.read_metrics(&index.to_string()).len()
        );
    }
}
