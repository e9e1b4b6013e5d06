//! The CPU back end against the reference. `NETC_SEED=7` runs only that random network.

use netc::internals::backend::cpu::{CpuExecutable, Simd};
use netc::internals::backend::{Executable, Images, Step, TensorStore, Update};
use netc::internals::lower::{ExecutionMode, PlanOptions, Target, lower_network};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::allocations;
use crate::case::{Case, SEED_COUNT};
use crate::entry_points::{self, TestBackend};
use crate::random_networks::TestRng;
use crate::transcript::{Expected, Transcript};

/// Which kernels run the masked connections.
#[derive(Clone, Copy, Debug)]
pub enum KernelSelection {
    CostModel,
    Sparse,
    Dense,
}

impl KernelSelection {
    pub fn apply_to_target(self, mut target: Target) -> Target {
        match self {
            Self::CostModel => {}
            Self::Sparse => (target.sparse_cost, target.sparse_start_cost) = (0.0, 0.0),
            Self::Dense => target.sparse_cost = f64::INFINITY,
        }
        target
    }
}

pub fn get_training_mode(case: &Case) -> ExecutionMode {
    let moment_count = case.optimizer.rule.count_moments();
    ExecutionMode::Training { moment_count }
}

fn create_executable(
    case: &Case,
    simd: Simd,
    kernels: KernelSelection,
    mode: ExecutionMode,
) -> CpuExecutable {
    let options = PlanOptions {
        batch: case.batch,
        mode,
        target: kernels.apply_to_target(simd.select_target(case.batch)),
    };
    let plan = lower_network(&case.network, &case.layout, &case.masks, options);
    CpuExecutable::new(plan, simd, &case.normalisation).unwrap()
}

fn create_default_executable(case: &Case) -> CpuExecutable {
    let (simd, mode) = (Simd::select_best().unwrap(), get_training_mode(case));
    create_executable(case, simd, KernelSelection::CostModel, mode)
}

fn assert_matches_reference(cases: impl Iterator<Item = Case>) {
    use KernelSelection::{CostModel, Dense, Sparse};
    let selected_seed = std::env::var("NETC_SEED")
        .map(|seed| seed.parse::<u64>().unwrap())
        .ok();
    let mut tight_fractions = Vec::new();
    for case in cases.filter(|case| selected_seed.is_none_or(|seed| seed == case.seed)) {
        // Printed only on failure, to identify the case that panicked.
        println!("seed {}", case.seed);
        let (expected, training) = (Expected::new(&case), get_training_mode(&case));
        tight_fractions.push(expected.compute_tight_fraction());
        for simd in Simd::list_available() {
            for (kernels, mode) in [
                (CostModel, training),
                (Sparse, training),
                (Dense, training),
                (CostModel, ExecutionMode::Inference),
            ] {
                let name = format!("{simd} with {kernels:?} kernels for {mode:?}");
                expected.assert_matches(&name, &mut create_executable(&case, simd, kernels, mode));
            }
        }
    }
    let mean = tight_fractions.iter().sum::<f64>() / tight_fractions.len() as f64;
    assert!(
        mean > 0.9 || selected_seed.is_some(),
        "the tolerances are too loose: {tight_fractions:?}"
    );
}

#[test]
fn matches_reference_on_low_seeds() {
    assert_matches_reference((0..SEED_COUNT / 2).map(Case::from_seed));
}

#[test]
fn matches_reference_on_high_seeds() {
    assert_matches_reference((SEED_COUNT / 2..SEED_COUNT).map(Case::from_seed));
}

#[test]
fn matches_reference_on_wide_networks() {
    assert_matches_reference(Case::list_wide());
}

fn sample_cases() -> impl Iterator<Item = Case> {
    let random = (0..SEED_COUNT).step_by(3).map(Case::from_seed);
    random.chain(Case::list_wide())
}

fn create_pool(thread_count: usize) -> ThreadPool {
    let builder = ThreadPoolBuilder::new().num_threads(thread_count);
    builder.build().unwrap()
}

#[test]
fn gives_identical_bits_for_any_thread_count() {
    let pools = [1, 2, 5].map(create_pool);
    for case in sample_cases() {
        let record = || Transcript::record_training(&mut create_default_executable(&case), &case);
        let [expected, others @ ..] = pools.each_ref().map(|pool| pool.install(record));
        for actual in others {
            actual.assert_identical_bits(&expected, &case);
        }
    }
}

#[test]
fn runs_entry_points_without_allocation() {
    let pool = create_pool(2);
    pool.broadcast(|_| allocations::track_current_thread());
    for case in sample_cases() {
        let mut rng = TestRng::new(case.seed, "allocations");
        let batches = [case.batch, case.get_short_batch_size()].map(|count| {
            let gradient = vec![1e-3; count * case.network.get_readout().classes];
            (case.generate_images(count, &mut rng), gradient)
        });
        pool.install(|| {
            let initial_count = allocations::get_allocation_count();
            let mut executable = create_default_executable(&case);
            (executable.write_tensors(TensorStore::Weights, &case.weights)).unwrap();
            let mut run_steps = || {
                for (index, (images, gradient)) in (0..).zip(&batches) {
                    let (batch, update) = (images.as_batch(), Update::Optimize(case.optimizer));
                    executable
                        .train_step(
                            batch,
                            Step {
                                seed: 0,
                                index,
                                update,
                            },
                        )
                        .unwrap();
                    executable.evaluate_batch(batch).unwrap();
                    for optimizer in [Some(case.optimizer), None] {
                        let workspace =
                            executable.run_forward(Images::Bytes(batch.pixels), 0, index);
                        executable
                            .run_backward(workspace.unwrap(), &[gradient], optimizer)
                            .unwrap();
                    }
                    executable.apply_update(case.optimizer, index).unwrap();
                }
            };
            // The first use allocates the gradient store, and grows rayon's queues.
            run_steps();
            let warm_count = allocations::get_allocation_count();
            assert!(warm_count > initial_count, "allocations are not counted");
            run_steps();
            assert_eq!(allocations::get_allocation_count(), warm_count, "{case}");
        });
    }
}

/// Runs `check` on each instruction set, with a partly filled block.
fn check_each_backend(check: fn(&TestBackend)) {
    for simd in Simd::list_available() {
        check(&TestBackend {
            target: simd.select_target(16),
            create_executable: &|plan, normalisation| {
                Box::new(CpuExecutable::new(plan, simd, normalisation).unwrap())
            },
        });
    }
}

#[test]
fn differentiates_shared_parameters_from_inner_values() {
    check_each_backend(entry_points::check_shared_parameters);
}

#[test]
fn trains_shared_parameters() {
    check_each_backend(entry_points::check_shared_train_step);
}

#[test]
fn leaves_frozen_parameters_unchanged() {
    check_each_backend(entry_points::check_frozen_parameters);
}

#[test]
fn differentiates_every_elementwise_operator() {
    check_each_backend(entry_points::check_elementwise_operators);
}

#[test]
fn differentiates_channel_subsets() {
    check_each_backend(crate::entry_points::check_channel_subsets);
}

#[test]
fn multiplies_by_gates() {
    check_each_backend(entry_points::check_gates);
}

#[test]
fn rejects_invalid_arguments() {
    check_each_backend(entry_points::check_argument_errors);
}
