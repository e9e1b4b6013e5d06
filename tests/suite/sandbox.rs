//! Runs the `netc` binary in an empty directory.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// Quick to train, with a channel subset, both kinds of mask, batch norm and dropout.
pub const SMALL_NETWORK: &str = "
param width = 8
param lr = 0.02
input eye { shape: [3, 12, 12] }
area V1 {
  layer simple { channels: width }
  layer complex { channels: 2 * width }
  simple -> complex { kernel: 3, stride: 2, c: 0.75, sigma: 0.5 }
}
eye -> V1.simple { kernel: 3, sigma: 0.7, mask: random }
readout V1.complex { classes: 2, stages: [avgpool(global), dropout(0.1)] }
train adamw { epochs: 3, batch: 32, optimizer: adamw(lr: lr), schedule: onecycle, augment: [crop(1), flip] }
train adam { epochs: 2, batch: 32, optimizer: adam(lr: lr, weight_decay: 0.01), schedule: cosine }
train sgd {
  epochs: 2, batch: 32, schedule: step(every: 1, factor: 0.5)
  optimizer: sgd(lr: lr, momentum: 0.9, weight_decay: 0.01)
}
";

/// A temporary directory that holds `small.net`.
pub struct Sandbox(TempDir);

pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write_file("small.net", SMALL_NETWORK);
        sandbox
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), bytes).unwrap();
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.get_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn read_text(&self, name: &str) -> String {
        String::from_utf8(self.read_file(name)).unwrap()
    }

    /// `netc` with arguments that are split at spaces.
    pub fn create_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_netc"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0);
        command
            .env("NETC_DATA", self.get_path("cache"))
            // Hides any GPU, which `--device auto` would select.
            .env("CUDA_VISIBLE_DEVICES", "")
            .stdin(Stdio::null());
        command
    }

    pub fn run_command(&self, arguments: &str) -> CommandOutput {
        let output = self.create_command(arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        CommandOutput {
            exit_code: output.status.code(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn assert_success(&self, arguments: &str) -> CommandOutput {
        let outcome = self.run_command(arguments);
        assert_eq!(
            outcome.exit_code,
            Some(0),
            "netc {arguments}\n{}",
            outcome.stderr
        );
        outcome
    }

    #[track_caller]
    pub fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.assert_success(&format!("{arguments} --json")).stdout).unwrap()
    }

    /// Expects exit status 1, no result, and `expected` in standard error.
    #[track_caller]
    pub fn assert_failure(&self, arguments: &str, expected: &str) {
        let CommandOutput {
            exit_code,
            stdout,
            stderr,
        } = self.run_command(arguments);
        assert_eq!(
            (exit_code, stdout.as_str()),
            (Some(1), ""),
            "netc {arguments}\n{stderr}"
        );
        assert!(stderr.contains(expected), "netc {arguments}\n{stderr}");
    }

    /// The lines of a run's `metrics.jsonl`.
    pub fn read_metrics(&self, run: &str) -> Vec<Value> {
        let text = self.read_text(&format!("{run}/metrics.jsonl"));
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
