//! The kernels, their launches and their graphs against the CPU back end, on the seeded networks.

use std::collections::BTreeSet;

use netc::internals::backend::cpu::{CpuExecutable, Simd};
use netc::internals::backend::cuda::{self, Cuda, CudaExecutable, Kernel, Precision};
use netc::internals::backend::{
    BatchSource, Executable, SampleDescriptor, Step, TensorStore, Update,
};
use netc::internals::ir::{GradientOptions, ParameterId};
use netc::internals::lower::{
    ExecutionMode, LoweringOptions, Plan, PlanOptions, Target, lower_with_options,
};

use super::emulator::{Emulator, run_in_emulator};
use crate::case::{Case, SEED_COUNT};
use crate::cpu::{KernelSelection, get_training_mode};
use crate::random_networks::TestRng;
use crate::transcript::{Expected, Transcript, find_max_difference};

/// For f32 storage. It is tighter than that of `netc verify`, because the emulated tensor cores
/// accumulate as the CPU does.
const TOLERANCE: f32 = 1e-4;

fn create_default_case() -> Case {
    create_every_kernel_case(1, 45)
}

fn create_every_kernel_case(seed: u64, batch: usize) -> Case {
    Case::new(
        seed,
        include_str!("../../../benchmarks/every_kernel.net"),
        batch,
    )
}

fn lower_case(
    case: &Case,
    target: Target,
    mode: ExecutionMode,
    lowering_options: LoweringOptions,
) -> Plan {
    let options = PlanOptions {
        batch: case.batch,
        mode,
        target,
    };
    lower_with_options(
        &case.network,
        &case.layout,
        &case.masks,
        options,
        lowering_options,
    )
    .unwrap()
}

fn create_executable(
    case: &Case,
    precision: Precision,
    kernels: KernelSelection,
    mode: ExecutionMode,
    lowering_options: LoweringOptions,
) -> CudaExecutable {
    // Printed only on failure, to identify the case that crashed.
    eprintln!("seed {} in {precision} with {kernels:?} kernels", case.seed);
    let plan = lower_case(
        case,
        kernels.apply_to_target(cuda::create_target(precision)),
        mode,
        lowering_options,
    );
    let mut cuda = Cuda::open_device(0, precision).unwrap();
    // A small network gets small tiles and split sums on a large GPU, and large tiles on a small one.
    if case.seed % 2 == 1 {
        cuda.multiprocessor_count = 1;
    }
    CudaExecutable::new(plan, cuda, &case.normalisation).unwrap()
}

/// Returns the kernels that ran, and the largest error.
fn verify_case(
    case: &Case,
    precision: Precision,
    kernels: KernelSelection,
    lowering_options: LoweringOptions,
) -> (Vec<Kernel>, f32) {
    let mut executable = create_executable(
        case,
        precision,
        kernels,
        get_training_mode(case),
        lowering_options,
    );
    let report = executable
        .verify_program(case.weights.clone(), case.batch)
        .unwrap();
    let error = report.get_max_error();
    let tolerance = match precision {
        Precision::Bf16 => report.tolerance,
        Precision::F32 | Precision::Tf32 => TOLERANCE,
    };
    assert!(
        report.graph_matches && error <= tolerance,
        "{report:#?}\n{case}"
    );
    (executable.list_kernels(), error)
}

fn choose_kernels(seed: u64) -> KernelSelection {
    [KernelSelection::Sparse, KernelSelection::Dense][(seed / 3 % 2) as usize]
}

fn verify_each_operation(precision: Precision) {
    let [(small, small_error), (large, large_error)] = [0, 1].map(|seed| {
        verify_case(
            &create_every_kernel_case(seed, 45),
            precision,
            KernelSelection::Sparse,
            LoweringOptions::default(),
        )
    });
    let (launched_kernels, mut max_error) = ([small, large].concat(), small_error.max(large_error));
    // No network file has a shared parameter. `entry_points` tests that kernel, and `resizing`
    // the one that is in no graph.
    let mut expected = Kernel::list_variants();
    expected.retain(|kernel| ![Kernel::SharedUpdate, Kernel::ResizeImages].contains(kernel));
    assert_eq!(
        BTreeSet::from_iter(launched_kernels),
        BTreeSet::from_iter(expected)
    );
    for seed in (precision as u64..SEED_COUNT).step_by(3) {
        max_error = max_error.max(
            verify_case(
                &Case::from_seed(seed),
                precision,
                choose_kernels(seed),
                LoweringOptions::default(),
            )
            .1,
        );
    }
    println!("the largest error in {precision} is {max_error:.1e}");
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_operations_in_f32() {
    run_in_emulator(Emulator::build_default_libraries, || {
        verify_each_operation(Precision::F32)
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_operations_in_tf32() {
    run_in_emulator(Emulator::build_default_libraries, || {
        verify_each_operation(Precision::Tf32)
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_operations_in_bf16() {
    run_in_emulator(Emulator::build_default_libraries, || {
        verify_each_operation(Precision::Bf16)
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_with_128_lanes() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for (seed, precision, batch) in [
            (0, Precision::Bf16, 130),
            (1, Precision::Bf16, 65),
            (1, Precision::Tf32, 100),
        ] {
            verify_case(
                &create_every_kernel_case(seed, batch),
                precision,
                KernelSelection::Sparse,
                LoweringOptions::default(),
            );
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_on_wide_layers() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for (case, precision) in Case::list_wide().zip(Precision::ALL.into_iter().rev().cycle()) {
            verify_case(
                &case,
                precision,
                KernelSelection::CostModel,
                LoweringOptions::default(),
            );
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn passes_address_sanitizer() {
    run_in_emulator(Emulator::build_sanitized_libraries, || {
        for precision in Precision::ALL {
            verify_case(
                &create_every_kernel_case(precision as u64, 33),
                precision,
                KernelSelection::Sparse,
                LoweringOptions::default(),
            );
        }
        for seed in (0..SEED_COUNT).step_by(11) {
            verify_case(
                &Case::from_seed(seed),
                Precision::ALL[seed as usize % 3],
                choose_kernels(seed),
                LoweringOptions::default(),
            );
        }
    });
}

/// The reference also sets the tolerance.
#[test]
#[ignore = "needs g++ and make"]
fn matches_reference_steps_in_f32() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for case in (0..SEED_COUNT)
            .step_by(3)
            .map(|seed| Case::from_seed(seed + seed / 3 % 3))
        {
            let executable = |mode| {
                create_executable(
                    &case,
                    Precision::F32,
                    choose_kernels(case.seed),
                    mode,
                    LoweringOptions::default(),
                )
            };
            let expected = Expected::new(&case);
            expected.assert_matches("CUDA", &mut executable(get_training_mode(&case)));
            expected.assert_matches(
                "CUDA for inference",
                &mut executable(ExecutionMode::Inference),
            );
        }
    });
}

/// The emulator draws new orders of nodes, blocks, warps and lanes for every launch.
#[test]
#[ignore = "needs g++ and make"]
fn produces_identical_bits_under_any_schedule() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for case in (1..SEED_COUNT)
            .step_by(16)
            .map(Case::from_seed)
            .chain([create_default_case()])
        {
            let mut executable = create_executable(
                &case,
                Precision::Tf32,
                KernelSelection::CostModel,
                get_training_mode(&case),
                LoweringOptions::default(),
            );
            let [first, second] =
                [(); 2].map(|()| Transcript::record_training(&mut executable, &case));
            first.assert_identical_bits(&second, &case);
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_with_frozen_layers() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for case in (2..SEED_COUNT)
            .step_by(8)
            .map(Case::from_seed)
            .chain([create_default_case()])
        {
            let (network, mut rng) = (&case.network, TestRng::new(case.seed, "frozen"));
            let layers = network.get_live_layers()[1..]
                .iter()
                .filter(|_| rng.draw_bool(0.5));
            let names: Vec<_> = layers.map(|&id| &network.layer(id).name).collect();
            let is_frozen = |tensor: &str| {
                let target = tensor.rsplit("->").next().unwrap();
                names
                    .iter()
                    .any(|name| target.starts_with(&format!("{name}.")))
            };
            let tensors = case.layout.get_parameters().iter().zip(0..);
            let frozen: Vec<_> = tensors
                .filter(|(spec, _)| is_frozen(&spec.name))
                .map(|(_, id)| ParameterId(id))
                .collect();
            verify_case(
                &case,
                Precision::Tf32,
                choose_kernels(case.seed),
                LoweringOptions {
                    gradients: GradientOptions {
                        frozen: &frozen,
                        ..Default::default()
                    },
                    ..LoweringOptions::default()
                },
            );
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_on_recorded_layers() {
    run_in_emulator(Emulator::build_default_libraries, || {
        for case in (0..SEED_COUNT).step_by(12).map(Case::from_seed) {
            let lowering_options = LoweringOptions {
                outputs: case.network.get_live_layers(),
                ..LoweringOptions::default()
            };
            let mut gpu = create_executable(
                &case,
                Precision::F32,
                KernelSelection::CostModel,
                ExecutionMode::Inference,
                lowering_options,
            );
            let simd = Simd::select_best().unwrap();
            let plan = lower_case(
                &case,
                simd.select_target(case.batch),
                ExecutionMode::Inference,
                lowering_options,
            );
            let mut cpu = CpuExecutable::new(plan, simd, &case.normalisation).unwrap();
            let images = case.generate_images(
                case.get_short_batch_size(),
                &mut TestRng::new(case.seed, "recorded"),
            );
            for executable in [&mut gpu as &mut dyn Executable, &mut cpu] {
                executable
                    .write_tensors(TensorStore::Weights, &case.weights)
                    .unwrap();
                executable.evaluate_batch(images.as_batch()).unwrap();
            }
            for layer in 0..lowering_options.outputs.len() {
                let (difference, _) = find_max_difference(
                    &gpu.read_output(layer).unwrap(),
                    &cpu.read_output(layer).unwrap(),
                );
                assert!(
                    difference < TOLERANCE,
                    "layer {layer} differs by {difference}: {case}"
                );
            }
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_synchronous_metrics_when_pipelined() {
    run_in_emulator(Emulator::build_default_libraries, || {
        let text = "input image { shape: [1, 2, 2] }\nlayer a { channels: 2 }\nimage -> a\nreadout a { classes: 3, stages: [dropout(0.25)] }";
        let (case, mut rng) = (Case::new(0, text, 5), TestRng::new(0, "pipelined"));
        let batches: Vec<_> = (0..150)
            .map(|index| case.generate_images(2 + index % 4, &mut rng))
            .collect();
        let [synchronous, pipelined] = [true, false].map(|is_synchronous| {
            let mut executable = create_executable(
                &case,
                Precision::F32,
                KernelSelection::CostModel,
                get_training_mode(&case),
                LoweringOptions::default(),
            );
            executable
                .write_tensors(TensorStore::Weights, &case.weights)
                .unwrap();
            let mut metrics = Vec::new();
            for (images, index) in batches.iter().zip(0..) {
                let step = Step {
                    seed: 0,
                    index,
                    update: Update::Optimize(case.optimizer),
                };
                match is_synchronous {
                    true => metrics.push(executable.train_step(images.as_batch(), step).unwrap()),
                    false => metrics.extend(
                        executable
                            .submit_step(BatchSource::Pixels(images.as_batch()), Some(step))
                            .unwrap(),
                    ),
                }
            }
            [metrics, executable.wait_for_metrics().unwrap()].concat()
        });
        assert_eq!(synchronous, pipelined);
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn rejects_out_of_bounds_sample() {
    run_in_emulator(Emulator::build_default_libraries, || {
        let case = create_default_case();
        let shape = case.network.get_shape(case.network.get_input());
        let mut executable = create_executable(
            &case,
            Precision::F32,
            KernelSelection::CostModel,
            ExecutionMode::Inference,
            LoweringOptions::default(),
        );
        executable
            .upload_dataset(&vec![7; 2 * shape.units()])
            .unwrap();
        let last = SampleDescriptor::from_image(1, 6, shape);
        executable
            .submit_step(
                BatchSource::DeviceCache(&[last
                    .translate_image([-30, 3], shape)
                    .flip_image(shape)]),
                None,
            )
            .unwrap();
        for sample in [
            SampleDescriptor { image: 2, ..last },
            SampleDescriptor {
                y_offset: 1,
                ..last
            },
            SampleDescriptor { x_step: -1, ..last },
            SampleDescriptor { label: -1, ..last },
        ] {
            assert!(
                executable
                    .submit_step(BatchSource::DeviceCache(&[sample]), None)
                    .is_err(),
                "{sample:?}"
            );
        }
    });
}
