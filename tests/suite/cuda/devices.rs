//! Device selection, NVRTC discovery and the cubin cache.

use std::fs;

use super::machine::EmulatedMachine;

#[test]
#[ignore = "needs g++ and make"]
fn recompiles_corrupt_cubin() {
    let machine = EmulatedMachine::new();
    machine.create_private_cache();
    for entry in fs::read_dir(machine.sandbox.get_path("cache")).unwrap() {
        let path = entry.unwrap().path();
        let cubin = fs::read(&path).unwrap();
        if cubin
            .windows(18)
            .any(|bytes| bytes == b"netc_cross_entropy")
        {
            fs::write(path, &cubin[..cubin.len() / 2]).unwrap();
        }
    }
    let verify = "verify tiny.net --precision f32";
    let stderr = machine
        .expect_exit_code(1, "NETC_CACHE=cache EMULATOR_FAIL_COMPILATION=1", verify)
        .stderr;
    assert!(
        stderr.contains("could not compile netc_cross_entropy"),
        "{stderr}"
    );
    machine.expect_exit_code(0, "NETC_CACHE=cache", verify);
}

#[test]
#[ignore = "needs g++ and make"]
fn reports_unusable_gpu_with_hint() {
    let machine = EmulatedMachine::new();
    machine.install_library("libcuda.so", "driver");
    for (variables, message, is_reported_by_auto) in [
        ("EMULATOR_GPUS=0", "no NVIDIA GPU is available", false),
        (
            "LD_LIBRARY_PATH=driver PATH=",
            "pip install nvidia-cuda-nvrtc`",
            true,
        ),
        (
            "EMULATOR_ARCHITECTURE=75",
            "is sm_75, and netc needs sm_80",
            true,
        ),
        (
            "EMULATOR_DRIVER=11080",
            "for CUDA 11, and netc needs 12",
            true,
        ),
        (
            "EMULATOR_DRIVER=12040 PATH=",
            "pip install nvidia-cuda-nvrtc-cu12",
            true,
        ),
    ] {
        let stderr = machine
            .expect_exit_code(1, variables, "bench tiny.net --device cuda")
            .stderr;
        assert!(
            stderr.contains(message)
                && stderr.lines().count() == 2
                && stderr.contains("--device cpu"),
            "{stderr}"
        );
        let auto = machine.expect_exit_code(0, variables, "bench tiny.net");
        assert!(auto.stdout.contains("on cpu"), "{}", auto.stdout);
        assert_eq!(
            auto.stderr.contains(message),
            is_reported_by_auto,
            "{}",
            auto.stderr
        );
    }
    for (variables, arguments, message, line_count) in [
        (
            "",
            "bench tiny.net --device cuda:1",
            "numbered from 0 to 0",
            1,
        ),
        (
            "EMULATOR_MEMORY=1000000",
            "bench tiny.net --batch 4096",
            "Use a smaller --batch",
            2,
        ),
        (
            "",
            "verify tiny.net --device cpu",
            "verification requires a GPU",
            1,
        ),
    ] {
        let stderr = machine.expect_exit_code(1, variables, arguments).stderr;
        assert!(
            stderr.contains(message) && stderr.lines().count() == line_count,
            "{stderr}"
        );
    }
}

#[test]
#[ignore = "needs g++ and make"]
fn finds_nvrtc_in_python_environments_and_toolkits() {
    let machine = EmulatedMachine::new();
    machine.install_library("libcuda.so", "driver");
    let bench = "bench tiny.net --device cuda --precision f32 --steps 1 --batch 2";
    // Compiling needs the PATH, which is cleared below so that no other NVRTC is found.
    machine.expect_exit_code(0, "", bench);
    for (variable, prefix, directory) in [
        (
            "VIRTUAL_ENV",
            "venv",
            "venv/lib/python3.14/site-packages/nvidia/cu13/lib",
        ),
        (
            "PATH",
            "venv/bin",
            "venv/lib/python3.14/site-packages/nvidia/cu13/lib",
        ),
        ("CONDA_PREFIX", "conda", "conda/lib"),
        ("CUDA_HOME", "toolkit", "toolkit/lib64"),
    ] {
        machine.install_library("libnvrtc.so.13", directory);
        let prefix = machine.sandbox.get_path(prefix);
        let variables = format!(
            "LD_LIBRARY_PATH=driver PATH= {variable}={}",
            prefix.display()
        );
        machine.expect_exit_code(0, &variables, bench);
    }
}

#[test]
#[ignore = "needs g++ and make"]
fn prefers_nvrtc_of_driver_major_version() {
    let machine = EmulatedMachine::new();
    machine.install_library("libcuda.so", "driver");
    machine.install_library("cuda12/libnvrtc.so.12", "driver");
    machine.install_library("libnvrtc.so.13", "toolkit/lib64");
    let verify = "verify tiny.net --precision f32 --batch 2";
    machine.expect_exit_code(0, "", verify);
    // Only NVRTC 13 has its cubins in the cache, so an attempt to compile shows that 12 was chosen.
    let toolkit = machine.sandbox.get_path("toolkit");
    let variables = format!(
        "EMULATOR_FAIL_COMPILATION=1 LD_LIBRARY_PATH=driver CUDA_HOME={}",
        toolkit.display()
    );
    machine.expect_exit_code(0, &variables, verify);
    let stderr = machine
        .expect_exit_code(1, &format!("{variables} EMULATOR_DRIVER=12040"), verify)
        .stderr;
    assert!(stderr.contains("could not compile"), "{stderr}");
}

#[test]
#[ignore = "needs g++ and make"]
fn verifies_older_and_newer_architectures() {
    let machine = EmulatedMachine::new();
    // The emulated NVRTC supports up to sm_90, so sm_120 runs PTX.
    for architecture in [80, 120] {
        let variables = format!("EMULATOR_ARCHITECTURE={architecture}");
        let stderr = machine
            .expect_exit_code(0, &variables, "verify tiny.net --precision f32 --batch 2")
            .stderr;
        assert!(
            stderr.contains(&format!("sm_{architecture}, f32) agrees")),
            "{stderr}"
        );
    }
}

#[test]
#[ignore = "needs g++ and make"]
fn counts_page_cache_as_free_on_integrated_gpu() {
    let machine = EmulatedMachine::new();
    let bench = "bench tiny.net --device cuda --precision f32 --steps 1 --batch 2";
    let stderr = machine
        .expect_exit_code(1, "EMULATOR_REPORTED_FREE=1000", bench)
        .stderr;
    assert!(stderr.contains("Use a smaller --batch"), "{stderr}");
    machine.expect_exit_code(
        0,
        "EMULATOR_REPORTED_FREE=1000 EMULATOR_INTEGRATED=1",
        bench,
    );
}

#[test]
#[ignore = "needs g++ and make"]
fn distributes_sweep_across_gpus() {
    let sweep = "sweep tiny.net --limit 8 --epochs 1 --seeds 3 --precision f32";
    let log = EmulatedMachine::new()
        .expect_exit_code(0, "EMULATOR_GPUS=3", sweep)
        .stderr;
    for ordinal in 0..3 {
        assert_eq!(
            log.matches(&format!(" on cuda:{ordinal} ")).count(),
            1,
            "{log}"
        );
    }
}
