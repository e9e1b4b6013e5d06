//! Checks of an executable's entry points against the f64 reference, which each back end runs.

mod comparison;

pub use comparison::TestBackend;

use netc::internals::backend::{EngineError, Images, Step, Update};
use netc::internals::elementwise::Elementwise;
use netc::internals::ir::{ElementType, ParameterId};
use netc::network::Rule;

use crate::cpu::KernelSelection;
use crate::random_networks::TestRng;
use crate::reference_engine::Values;
use comparison::{BATCH, Comparison, SEED, Scenario, create_case, find_index};

const NETWORK: &str = "
    input image { shape: [3, 6, 6] }
    defaults layer { channels: 24, bias: true, after: [tanh] }
    layer a { after: [relu] }
    layer b { after: [batchnorm, relu, dropout(0.25)] }
    layer c { combine: sum }
    layer d { combine: mean }
    layer e { combine: sum }
    image -> a { kernel: 3 }
    a -> b { kernel: 3 }
    b -> c { kernel: 3 }
    a, c -> d { kernel: 3, sigma: 0.3 }
    d -> e { kernel: 3, sigma: 0.3 }
    readout e { classes: 5, stages: [avgpool(2)] }";

/// A dense kernel in two convolutions, a masked one twice in one and once in another, and a bias.
const TIES: &[(&str, &str)] = &[
    ("b->c.weight", "a->b.weight"),
    ("c->d.weight", "a->d.weight"),
    ("d->e.weight", "a->d.weight"),
    ("e.bias", "c.bias"),
];

fn check_scenario(backend: &TestBackend, source: &str, scenario: Scenario) {
    let case = create_case(source, scenario.ties);
    for kernels in [KernelSelection::Sparse, KernelSelection::Dense] {
        // Printed only on failure.
        println!(
            "{kernels:?} kernels with {:?} frozen\n{case}",
            scenario.frozen
        );
        Comparison::new(backend, &case, scenario, kernels).compare_entry_points();
    }
}

/// Parameters with several uses, float inputs, and gradients seeded at inner values.
pub fn check_shared_parameters(backend: &TestBackend) {
    let scenario = Scenario {
        ties: TIES,
        outputs: &["b", "d"],
        input_type: ElementType::Float,
        needs_input_gradient: true,
        ..Scenario::default()
    };
    check_scenario(backend, NETWORK, scenario);
}

pub fn check_shared_train_step(backend: &TestBackend) {
    check_scenario(
        backend,
        NETWORK,
        Scenario {
            ties: TIES,
            ..Scenario::default()
        },
    );
}

pub fn check_frozen_parameters(backend: &TestBackend) {
    for frozen in [
        // Frozen kernels with trained biases, and one of the two kernels into `d`.
        &["image->a.weight", "b->c.weight", "a->d.weight"][..],
        // A first layer with no gradient, and a frozen bias with a trained kernel.
        &[
            "image->a.weight",
            "a.bias",
            "a->d.weight",
            "c->d.weight",
            "e.bias",
        ],
    ] {
        check_scenario(
            backend,
            NETWORK,
            Scenario {
                frozen,
                ..Scenario::default()
            },
        );
    }
}

pub fn check_elementwise_operators(backend: &TestBackend) {
    for name in Elementwise::iter_operators().map(Elementwise::get_name) {
        // The operator's gradient overwrites that of `b`, and accumulates into that of `a`.
        let source = format!(
            "input image {{ shape: [2, 5, 4] }}
             layer a {{ channels: 5, after: [] }}
             layer b {{ channels: 3, before: [{name}], after: [batchnorm, {name}] }}
             image -> a {{ kernel: 3 }}
             a -> b {{ kernel: 3, sigma: 0.5 }}
             readout a, b {{ classes: 4, stages: [{name}] }}"
        );
        let scenario = Scenario {
            input_type: ElementType::Float,
            needs_input_gradient: true,
            ..Scenario::default()
        };
        check_scenario(backend, &source, scenario);
    }
}

/// A gate on `b` is equivalent to scaling the one kernel that reads `b`.
pub fn check_gates(backend: &TestBackend) {
    let case = create_case(NETWORK, &[]);
    let kernel = find_index(&case, "b->c.weight");
    for gate in [None, Some(-0.75), Some(0.0)] {
        let scenario = Scenario {
            gated: &["b"],
            ..Scenario::default()
        };
        let mut comparison = Comparison::new(backend, &case, scenario, KernelSelection::CostModel);
        if let Some(gate) = gate {
            comparison.executable.set_gates(&[gate]).unwrap();
        }
        let scale_kernel = |mut tensors: Values| {
            let factor = f64::from(gate.unwrap_or(1.0));
            tensors[kernel]
                .iter_mut()
                .for_each(|value| *value *= factor);
            tensors
        };
        let weights = scale_kernel(comparison.reference.read_weights());
        comparison.reference.write_weights(&weights);
        comparison.compare_forward(BATCH, None);
        let forward = comparison.compare_forward(BATCH, Some(0)).unwrap();
        // The backward pass must use the gate of its forward pass.
        comparison.executable.set_gates(&[9.0]).unwrap();
        comparison.reference.gradients = scale_kernel(comparison.compare_backward(forward, None));
        comparison.compare_gradient_store();
    }
}

pub fn check_argument_errors(backend: &TestBackend) {
    #[track_caller]
    fn assert_error<T>(result: Result<T, EngineError>, expected: &str) {
        let actual = result.err().expect("the call must fail").to_string();
        assert!(actual.contains(expected), "{actual}");
    }
    let mut case = create_case(NETWORK, &[]);
    let adam = case.optimizer;
    case.optimizer.rule = Rule::Sgd { momentum: 0.9 };
    let create_executable = |outputs, input_type| {
        let scenario = Scenario {
            outputs,
            input_type,
            ..Scenario::default()
        };
        Comparison::new(backend, &case, scenario, KernelSelection::CostModel).executable
    };
    let mut plain = create_executable(&[], ElementType::Byte);
    let mut floats = create_executable(&[], ElementType::Float);
    let mut seeded = create_executable(&["b"], ElementType::Byte);
    let images = case.generate_images(2, &mut TestRng::new(SEED, "errors"));
    let (batch, bytes) = (images.as_batch(), Images::Bytes(images.as_batch().pixels));
    let step = Step {
        seed: SEED,
        index: 0,
        update: Update::Optimize(case.optimizer),
    };

    assert_error(floats.train_step(batch, step), "input type is Float");
    assert_error(floats.run_inference(bytes), "input type is Float");
    assert_error(seeded.train_step(batch, step), "output gradients");
    assert_error(plain.run_inference(Images::Bytes(&[])), "has 0 images");
    assert_error(
        plain.run_inference(Images::Bytes(&[0; 108 * (BATCH + 1)])),
        "has 22 images",
    );
    assert_error(
        plain.run_inference(Images::Bytes(&[0; 109])),
        "not a whole number of images",
    );
    assert_error(plain.read_output(0), "no output 0");
    assert_error(plain.read_input_gradient(), "no input gradient");
    assert_error(plain.set_gates(&[1.0]), "expected 0 gates");
    assert_error(plain.apply_update(adam, 0), "needs 2 moments");
    assert_error(
        plain.write_weights(&[(ParameterId(0), vec![0.0])]),
        "has 1 values",
    );

    let gradient = [0.1; 10];
    let [missing, short, unfit, valid, stale] =
        [(); _].map(|()| plain.run_forward(bytes, SEED, 0).unwrap());
    let foreign = seeded.run_forward(bytes, SEED, 0).unwrap();
    assert_error(
        plain.run_backward(foreign, &[&gradient], None),
        "another executable",
    );
    assert_error(
        plain.run_backward(missing, &[], None),
        "expected 1 gradients",
    );
    assert_error(
        plain.run_backward(short, &[&gradient[1..]], None),
        "has 9 values",
    );
    assert_error(
        plain.run_backward(unfit, &[&gradient], Some(adam)),
        "needs 2 moments",
    );
    plain
        .run_backward(valid, &[&gradient], Some(case.optimizer))
        .unwrap();
    assert_error(
        plain.run_backward(stale, &[&gradient], None),
        "the weights changed",
    );
}

/// Channels that one reader of a buffer skips, or that nothing reads, must get no stale gradient.
pub fn check_channel_subsets(backend: &TestBackend) {
    let source = "
        input image { shape: [4, 5, 5] }
        defaults layer { channels: 16, after: [relu] }
        layer a; layer b; layer c; layer d
        image -> a { kernel: 3, c: 0.5 }
        a -> b { kernel: 3, c: 0.5, sigma: 0.2 }
        a -> c { c: 0.25, before: [batchnorm] }
        a, b, c -> d
        readout d { classes: 3 }";
    let scenario = Scenario {
        needs_input_gradient: true,
        ..Scenario::default()
    };
    check_scenario(backend, source, scenario);
}
