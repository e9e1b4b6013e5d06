//! The entry points of an executable, against the f64 reference.

use netc::internals::backend::cuda::{self, Cuda, CudaExecutable, Precision};
use netc::internals::backend::{Executable, Normalisation};
use netc::internals::lower::Plan;

use super::emulator::{Emulator, run_in_emulator};
use crate::entry_points::{self, TestBackend};
use crate::random_networks::TestRng;

fn load_plan(plan: Plan, precision: Precision, normalisation: &Normalisation) -> CudaExecutable {
    let cuda = Cuda::open_device(0, precision).unwrap();
    CudaExecutable::new(plan, cuda, normalisation).unwrap()
}

/// Runs `check` in f32, and calls `inspect_plan` on each of its plans.
fn run_check(check: fn(&TestBackend), inspect_plan: fn(&Plan, &Normalisation)) {
    check(&TestBackend {
        target: cuda::create_target(Precision::F32),
        create_executable: &|plan, normalisation| -> Box<dyn Executable> {
            inspect_plan(&plan, normalisation);
            Box::new(load_plan(plan, Precision::F32, normalisation))
        },
    });
}

fn check_in_emulator(check: fn(&TestBackend)) {
    run_in_emulator(Emulator::build_default_libraries, || {
        run_check(check, |_, _| {})
    });
}

/// In bf16, an update must also reach every use's rounded copy of the weights.
fn verify_bf16_plan(plan: &Plan, normalisation: &Normalisation) {
    let mut rng = TestRng::new(0, "weights");
    let lengths = plan
        .parameters
        .iter()
        .map(|parameter| parameter.value_count);
    let weights =
        lengths.map(|length| Vec::from_iter((0..length).map(|_| rng.draw_float(-0.1, 0.1))));
    let mut executable = load_plan(plan.clone(), Precision::Bf16, normalisation);
    let report = executable
        .verify_program(weights.collect(), usize::MAX)
        .unwrap();
    assert_eq!(report.describe_failure(), None);
}

#[test]
#[ignore = "needs g++ and make"]
fn differentiates_shared_parameters_from_inner_values() {
    check_in_emulator(entry_points::check_shared_parameters);
}

#[test]
#[ignore = "needs g++ and make"]
fn trains_shared_parameters() {
    run_in_emulator(Emulator::build_default_libraries, || {
        run_check(entry_points::check_shared_train_step, verify_bf16_plan);
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn leaves_frozen_parameters_unchanged() {
    check_in_emulator(entry_points::check_frozen_parameters);
}

#[test]
#[ignore = "needs g++ and make"]
fn differentiates_every_elementwise_operator() {
    check_in_emulator(entry_points::check_elementwise_operators);
}

#[test]
#[ignore = "needs g++ and make"]
fn multiplies_by_gates() {
    check_in_emulator(entry_points::check_gates);
}

#[test]
#[ignore = "needs g++ and make"]
fn rejects_invalid_arguments() {
    check_in_emulator(entry_points::check_argument_errors);
}
