//! The autotuner: its search, each variant's kernels, its cache, and a run's stored choices.

use std::collections::HashMap;

use netc::internals::backend::EngineError;
use netc::internals::backend::cuda::{
    self, Cuda, CudaExecutable, Precision, Product, Timing, Tuning, Variant, search_tunings,
};
use netc::internals::lower::{PlanOptions, lower_network};

use super::emulator::{Emulator, run_in_emulator};
use super::machine::{EmulatedMachine, TINY};
use crate::case::Case;
use crate::cpu::get_training_mode;

const KEYS: [(usize, Product); 3] = [
    (1, Product::Forward),
    (5, Product::InputGrad),
    (5, Product::WeightGrad),
];

/// A GPU on which one variant halves the first launch, one gains 1% on the second, and all slow
/// the third. A sparse bias of 2 is fastest. `overhead` is added to a step with any variant.
fn simulate_step(tuning: &Tuning, overhead: f64) -> Result<Timing, EngineError> {
    let launches = HashMap::from(KEYS.map(|key| match (key.1, tuning.get_variant(key)) {
        (_, None) => (key, 100.0),
        (Product::Forward, Some(Variant::DoubleSplits)) => (key, 50.0),
        (Product::Forward, Some(Variant::LargerPatch)) => (key, 80.0),
        (Product::InputGrad, Some(Variant::NoSplit)) => (key, 99.0),
        _ => (key, 120.0),
    }));
    let sparse_time = [100.0, 80.0, 10.0, 60.0][usize::from(tuning.sparse_bias)];
    let overhead = if tuning.variants.is_empty() {
        0.0
    } else {
        overhead
    };
    let step = launches.values().sum::<f64>() + sparse_time + overhead;
    Ok(Timing { step, launches })
}

#[test]
fn selects_fastest_bias_and_variants_that_beat_noise() {
    let search = |overhead, is_expired: bool| {
        let measure = |tuning: &Tuning| simulate_step(tuning, overhead);
        search_tunings(Tuning::default(), &[0, 1, 2, 3], measure, || is_expired).unwrap()
    };
    let tuning = search(0.0, false);
    assert_eq!(tuning.sparse_bias, 2);
    assert_eq!(
        KEYS.map(|key| tuning.get_variant(key)),
        [Some(Variant::DoubleSplits), None, None]
    );
    assert!(search(51.0, false).variants.is_empty());
    assert_eq!(search(0.0, true), Tuning::default());
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_with_every_variant() {
    run_in_emulator(Emulator::build_default_libraries, || {
        let source = "input eye { shape: [3, 6, 6] }
            layer a { channels: 40 }; layer b { channels: 8 }
            eye -> a { kernel: 3 }; a -> b { kernel: 3, stride: 2 }
            readout b { classes: 3 }";
        let (case, precision) = (Case::new(0, source, 20), Precision::Tf32);
        let options = PlanOptions {
            batch: case.batch,
            mode: get_training_mode(&case),
            target: cuda::create_target(precision),
        };
        let plan = lower_network(&case.network, &case.layout, &case.masks, options);
        let mut cuda = Cuda::open_device(0, precision).unwrap();
        cuda.multiprocessor_count = 16;
        let print_program = |tuning: &Tuning| {
            cuda::Program::new(plan.clone(), precision, 16, tuning)
                .unwrap()
                .to_string()
        };
        for variant in Variant::ALL {
            let tuning = Tuning::default().with_uniform_variant(plan.levels.len(), variant);
            assert!(
                print_program(&tuning) != print_program(&Tuning::default()),
                "{variant:?} changes nothing"
            );
            let mut executable =
                CudaExecutable::with_tuning(plan.clone(), cuda, &case.normalisation, &tuning)
                    .unwrap();
            let report = executable
                .verify_program(case.weights.clone(), case.batch)
                .unwrap();
            assert!(
                report.graph_matches && report.get_max_error() < 1e-4,
                "{variant:?}: {report:#?}"
            );
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn caches_tuning_and_resumes_with_stored_one() {
    let machine = EmulatedMachine::new();
    let sandbox = &machine.sandbox;
    let network = TINY.replace("augment:", "schedule: constant, augment:");
    sandbox.write_file(
        "tiny.net",
        network.replace("sigma: 0.5", "sigma: 0.5, mask: random"),
    );
    machine.create_private_cache();
    let count_graphs = |run: &str, options: &str| {
        let arguments = format!("train tiny.net --limit 64 --precision f32 --out {run} {options}");
        machine.count_driver_calls("NETC_AUTOTUNE=1 NETC_CACHE=cache", &arguments)["graph_launches"]
            .as_u64()
            .unwrap()
    };
    let [cold, warm] = ["first", "part"].map(|run| count_graphs(run, "--epochs 1"));
    assert!(
        cold > warm + 6 * Variant::ALL.len() as u64,
        "{cold} and {warm}"
    );
    count_graphs("whole", "--epochs 2");

    let list_tunings = || {
        let paths = sandbox
            .get_path("cache")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "tuning")
        }))
    };
    assert_eq!(list_tunings().len(), 1);
    std::fs::remove_file(&list_tunings()[0]).unwrap();
    count_graphs("part", "--epochs 2 --resume");
    assert!(list_tunings().is_empty(), "the resumed run was tuned again");
    assert!(
        sandbox.read_file("part/weights.safetensors")
            == sandbox.read_file("whole/weights.safetensors")
    );
}
