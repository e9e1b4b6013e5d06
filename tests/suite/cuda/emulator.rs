//! Builds the emulated driver and NVRTC, and runs processes with them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const CHILD_PROCESS_VARIABLE: &str = "EMULATOR_TEST";

pub struct Emulator {
    pub directory: PathBuf,
    is_sanitized: bool,
}

impl Emulator {
    pub fn build_default_libraries() -> Self {
        Self::build_libraries(false)
    }

    pub fn build_sanitized_libraries() -> Self {
        Self::build_libraries(true)
    }

    fn build_libraries(is_sanitized: bool) -> Self {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(if is_sanitized {
            "cuda_emulator_sanitized"
        } else {
            "cuda_emulator"
        });
        fs::create_dir_all(&directory).unwrap();
        let lock = File::create(directory.join("lock")).unwrap();
        lock.lock().unwrap();
        let mut make = Command::new("make");
        make.args([
            "-f",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cuda_emulator/Makefile"),
        ]);
        make.args(is_sanitized.then_some("SANITIZE=1"))
            .current_dir(&directory);
        expect_success(make.output().expect("make is installed"));
        Self {
            directory,
            is_sanitized,
        }
    }

    /// Makes `command` load the emulated libraries.
    pub fn configure_command<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if self.is_sanitized {
            let library = Command::new("g++")
                .arg("-print-file-name=libasan.so")
                .output()
                .unwrap();
            command
                .env("LD_PRELOAD", expect_success(library).trim())
                .env("ASAN_OPTIONS", "detect_leaks=0");
        }
        for variable in ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"] {
            command.env_remove(variable);
        }
        command
            .env("LD_LIBRARY_PATH", &self.directory)
            .env("NETC_AUTOTUNE", "0")
            .env("NETC_CACHE", self.directory.join("cache"))
    }
}

/// Runs `test` in the emulator. The loader reads its search path at process start, so this reruns
/// the calling test in a child process.
pub fn run_in_emulator(build_emulator: fn() -> Emulator, test: impl FnOnce()) {
    if std::env::var_os(CHILD_PROCESS_VARIABLE).is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--ignored",
        "--nocapture",
    ]);
    let stdout = expect_success(
        build_emulator()
            .configure_command(&mut command)
            .env(CHILD_PROCESS_VARIABLE, "1")
            .output()
            .unwrap(),
    );
    assert!(stdout.contains("1 passed"), "{stdout}");
    print!("{stdout}");
}

fn expect_success(output: Output) -> String {
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        output.status.success(),
        "{}\n{stdout}\n{stderr}",
        output.status
    );
    stdout.into()
}
