//! A sandbox whose `netc` commands use the emulator.

use std::fs;

use serde_json::Value;

use super::emulator::Emulator;
use crate::sandbox::{CommandOutput, Sandbox};

/// Has each augmentation twice, both mask kinds, and a short last batch.
pub const TINY: &str = "
input eye { shape: [3, 6, 5] }
layer a { channels: 4 }
layer b { channels: 6 }
eye -> a { kernel: 3, sigma: 0.7, mask: random }
a -> b { kernel: 3, stride: 2, sigma: 0.5 }
readout b { classes: 2, stages: [avgpool(global), dropout(0.1)] }
train adam { epochs: 2, batch: 32, optimizer: adam(lr: 0.01), augment: [crop(2), flip, crop(1), flip] }
";

pub struct EmulatedMachine {
    pub sandbox: Sandbox,
    emulator: Emulator,
}

impl EmulatedMachine {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.write_file("tiny.net", TINY);
        Self {
            sandbox,
            emulator: Emulator::build_default_libraries(),
        }
    }

    /// Runs `netc`. `variables` and `arguments` are both split at spaces.
    #[track_caller]
    pub fn expect_exit_code(&self, code: i32, variables: &str, arguments: &str) -> CommandOutput {
        let mut command = self.sandbox.create_command(arguments);
        self.emulator.configure_command(&mut command).envs(
            variables
                .split_whitespace()
                .map(|pair| pair.split_once('=').unwrap()),
        );
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            output.status.code(),
            Some(code),
            "{variables} netc {arguments}\n{stdout}{stderr}"
        );
        CommandOutput {
            exit_code: Some(code),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn run_json_command(&self, arguments: &str) -> Value {
        serde_json::from_str(
            &self
                .expect_exit_code(0, "", &format!("{arguments} --json"))
                .stdout,
        )
        .unwrap()
    }

    /// Copies one of the emulator's libraries into a directory of the sandbox.
    pub fn install_library(&self, library: &str, directory: &str) {
        let name = library.rsplit('/').next().unwrap();
        let bytes = fs::read(self.emulator.directory.join(library)).unwrap();
        self.sandbox
            .write_file(&format!("{directory}/{name}"), bytes);
    }

    /// Returns the emulated driver's call counts.
    pub fn count_driver_calls(&self, variables: &str, arguments: &str) -> Value {
        let stderr = self
            .expect_exit_code(0, &format!("EMULATOR_COUNTS=1 {variables}"), arguments)
            .stderr;
        serde_json::from_str(stderr.rsplit("emulator: ").next().unwrap()).unwrap()
    }

    /// Creates `cache` in the sandbox, with the emulator's cubins and no verification markers.
    pub fn create_private_cache(&self) {
        self.expect_exit_code(0, "", "verify tiny.net --precision f32");
        for entry in fs::read_dir(self.emulator.directory.join("cache")).unwrap() {
            let (path, name) = entry
                .map(|entry| (entry.path(), entry.file_name()))
                .unwrap();
            if path
                .extension()
                .is_some_and(|extension| extension == "cubin")
            {
                self.sandbox.write_file(
                    &format!("cache/{}", name.display()),
                    fs::read(path).unwrap(),
                );
            }
        }
    }

    #[track_caller]
    pub fn assert_similar_losses(&self, actual: &str, expected: &str, tolerance: f64) {
        let [actual, expected] = [actual, expected].map(|run| self.sandbox.read_metrics(run));
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(&expected) {
            for field in ["train_loss", "val_loss"] {
                let difference =
                    actual[field].as_f64().unwrap() - expected[field].as_f64().unwrap();
                assert!(
                    difference.abs() < tolerance,
                    "{actual} differs from {expected}"
                );
            }
        }
    }
}
