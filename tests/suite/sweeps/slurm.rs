//! Submitting to Slurm and running under it, with shell scripts that mock its commands.

use std::env;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use crate::sandbox::Sandbox;

const SUBMIT_COMMAND: &str = "sweep small.net --seeds 10 --limit 32 --epochs 1 --out s --slurm";

fn install_mock(sandbox: &Sandbox, name: &str, script: &str) {
    sandbox.write_file("mock.sh", format!("#!/bin/sh\n{script}\n"));
    // A file that this process wrote could still be open in a forked child, and so not executable.
    let mut install = Command::new("install");
    install
        .args(["mock.sh", name])
        .current_dir(sandbox.get_path(""));
    assert!(install.status().unwrap().success());
}

fn create_command(sandbox: &Sandbox, arguments: &str) -> Command {
    let search_path = format!(
        "{}:{}",
        sandbox.get_path("").display(),
        env::var("PATH").unwrap()
    );
    let mut command = sandbox.create_command(arguments);
    command.env("PATH", search_path);
    command
}

/// The exit status, and both output streams.
fn run_command(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

#[test]
fn finds_the_job_id_in_a_banner_and_drops_conflicting_variables() {
    let sandbox = Sandbox::new();
    for job_line in ["41", "41;cluster", "Submitted batch job 41 on cluster a"] {
        let banner = format!("Welcome to Cluster 3; enjoy\n{job_line}\n12 hours remain");
        let script = format!("echo \"$SBATCH_SIGNAL$*\" >arguments; echo '{banner}'");
        install_mock(&sandbox, "sbatch", &script);
        let (code, text) =
            run_command(create_command(&sandbox, SUBMIT_COMMAND).env("SBATCH_SIGNAL", "2"));
        assert!(
            code == Some(0) && text.contains("Submitted job 41,"),
            "{text}"
        );
        let arguments = sandbox.read_text("arguments");
        assert!(arguments.starts_with("--parsable") && arguments.contains("afterany:41 "));
    }
}

#[test]
fn fits_the_array_to_the_limit_and_reports_a_refused_results_job() {
    let sandbox = Sandbox::new();
    let script = r#"case "$*" in *results.sh) echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; esac
        grep -q 'array=0-[0-3]$' s/slurm/array.sh && echo 41 && exit
        echo 'Batch job submission failed: Invalid job array specification' >&2; exit 1"#;
    install_mock(&sandbox, "sbatch", script);
    let (code, text) = run_command(&mut create_command(&sandbox, SUBMIT_COMMAND));
    assert_eq!(code, Some(1));
    assert!(
        text.contains("job 41 is queued") && text.contains("QOSMax"),
        "{text}"
    );
    assert!(
        sandbox
            .read_text("s/slurm/array.sh")
            .contains("--array=0-2\n")
    );
    for index in 0..3 {
        let mut job = Command::new("bash");
        job.arg(sandbox.get_path("s/slurm/array.sh"))
            .env("SLURM_ARRAY_TASK_ID", index.to_string())
            .env("SLURM_CPUS_ON_NODE", "1")
            .env("CUDA_VISIBLE_DEVICES", "");
        assert_eq!(run_command(&mut job).0, Some(0));
    }
    assert_eq!(
        sandbox.run_json("sweep s --results")["summary"][0]["finished"],
        10
    );
}

#[test]
fn fails_job_with_unusable_gpu() {
    let sandbox = Sandbox::new();
    install_mock(&sandbox, "sbatch", "echo 41");
    assert_eq!(
        run_command(&mut create_command(&sandbox, SUBMIT_COMMAND)).0,
        Some(0)
    );
    let run_in_allocation =
        |arguments: &str| run_command(sandbox.create_command(arguments).env("SLURM_JOB_GPUS", "0"));
    let worker = "sweep-worker --role=slurm s all/seed-0";
    for arguments in [worker, "sweep s"] {
        let (code, text) = run_in_allocation(arguments);
        assert!(
            code == Some(1) && text.contains("allocated a GPU"),
            "{text}"
        );
        assert_eq!(text.matches("--device cpu").count(), 1, "{text}");
    }
    assert_eq!(
        sandbox.run_json("sweep s --results")["runs"][0]["state"],
        "failed"
    );
    assert_eq!(
        run_in_allocation(&format!("{worker} --device cpu")).0,
        Some(0)
    );
}

#[test]
fn requeues_signalled_job_despite_squeue_filters() {
    let sandbox = Sandbox::new();
    install_mock(&sandbox, "sbatch", "echo 41");
    install_mock(
        &sandbox,
        "squeue",
        "[ -n \"$SQUEUE_STATES\" ] || echo 'CLUSTER: a\nRUNNING'",
    );
    install_mock(&sandbox, "scontrol", "echo \"$*\" >>requests");
    let submit = SUBMIT_COMMAND.replace("--epochs 1", "--epochs 100000");
    assert_eq!(
        run_command(&mut create_command(&sandbox, &submit)).0,
        Some(0)
    );
    let signals = ["-TERM", "-USR1", "-USR2"];
    for signal in signals {
        let mut worker = create_command(&sandbox, "sweep-worker --role=slurm s all/seed-0")
            .envs([("SLURM_ARRAY_JOB_ID", "41"), ("SLURM_ARRAY_TASK_ID", "0")])
            .env("SQUEUE_STATES", "PENDING")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(worker.stderr.take().unwrap());
        assert!(
            (&mut log)
                .lines()
                .any(|line| line.unwrap().contains(": epoch"))
        );
        run_command(Command::new("kill").args([signal, &worker.id().to_string()]));
        log.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(worker.wait().unwrap().code(), Some(130), "{signal}");
    }
    assert_eq!(
        sandbox.read_text("requests"),
        "requeue 41_0\n".repeat(signals.len())
    );
}
