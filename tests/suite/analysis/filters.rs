//! The filter analysis, on synthetic kernels with known tuning.

use std::f64::consts::TAU;

use netc::internals::analysis::filters::{
    DEFAULT_FLAT_THRESHOLD, Kernel, MEASURES, Options, RunFilters,
};
use netc::internals::analysis::statistics::{compute_mann_whitney, compute_wilcoxon};
use netc::internals::random::Key;
use netc::internals::stdlib;
use netc::train::Model;

use super::{
    assert_near, create_random_model, format_converging_network, get_column, get_weights_mut,
};
use crate::sandbox::Sandbox;

const GREY: [f64; 3] = [1.0; 3];

/// `pattern` takes x rightward and y upward from the centre. `colour` is each channel's gain.
fn create_kernel(side: usize, colour: [f64; 3], pattern: impl Fn(f64, f64) -> f64) -> Kernel {
    let centre = (side - 1) as f64 / 2.0;
    let get_weight = |pixel: usize| {
        pattern(
            (pixel % side) as f64 - centre,
            centre - (pixel / side) as f64,
        )
    };
    let planes =
        colour.map(|gain| Vec::from_iter((0..side * side).map(|pixel| gain * get_weight(pixel))));
    Kernel {
        side,
        weights: planes.concat(),
    }
}

fn evaluate_gaussian(x: f64, y: f64) -> f64 {
    (-(x * x + y * y) / 10.0).exp()
}

fn create_gabor(side: usize, colour: [f64; 3], orientation: f64, phase: f64) -> Kernel {
    let (sin, cos) = orientation.to_radians().sin_cos();
    create_kernel(side, colour, |x, y| {
        evaluate_gaussian(x, y) * (TAU * 0.27 * (x * cos + y * sin) + phase.to_radians()).cos()
    })
}

fn analyse_filters(model: &Model) -> RunFilters {
    let options = Options {
        layers: Vec::new(),
        flat: DEFAULT_FLAT_THRESHOLD,
        images: None,
    };
    RunFilters::new(model, &options, None).unwrap()
}

fn analyse_kernels(kernels: &[Kernel]) -> RunFilters {
    let text = format!(
        "input eye {{ shape: [3, 16, 16] }}
         layer a {{ channels: {} }}
         eye -> a {{ kernel: 11 }}
         readout a {{ classes: 2 }}",
        kernels.len()
    );
    let mut model = create_random_model(&text, 0);
    let values = kernels.iter().flat_map(|kernel| &kernel.weights);
    *get_weights_mut(&mut model, "eye->a.weight") = values.map(|&weight| weight as f32).collect();
    analyse_filters(&model)
}

fn compute_difference(a: Kernel, b: Kernel, measure: &str) -> Option<f64> {
    let index = MEASURES.iter().position(|entry| entry.name == measure);
    analyse_kernels(&[a, b]).pairs[0].differences[index.unwrap()]
}

#[test]
fn recovers_gabor_orientation_and_phase() {
    for (side, colour, colour_index) in [
        (11, GREY, 0.0),
        (12, GREY, 0.0),
        (11, [1.0, -0.8, 0.1], 1.0),
    ] {
        for orientation in (-75..=90).step_by(15).map(f64::from) {
            for phase in (-135..=180).step_by(45).map(f64::from) {
                let tuning = create_gabor(side, colour, orientation, phase).compute_tuning();
                // Halfway between two of the six orientations, the maximum is cos 30°.
                assert!(tuning.orientation_index.unwrap() > 0.75, "{tuning:?}");
                assert_near(tuning.orientation, orientation, 4.0);
                assert_near((tuning.phase.unwrap() - phase + 540.0) % 360.0, 180.0, 2.0);
                assert_near(tuning.colour_index, colour_index, 1e-9);
            }
        }
    }
}

#[test]
fn recovers_hue_without_orientation_for_opponent_blobs() {
    for (colour, hue) in [
        ([1.0, -1.0, -1.0], 0.0),
        ([1.0, 1.0, -1.0], 60.0),
        ([-1.0, 1.0, -1.0], 120.0),
        ([-1.0, 1.0, 1.0], 180.0),
        ([-1.0, -1.0, 1.0], 240.0),
        ([1.0, -1.0, 0.0], 330.0),
    ] {
        for side in [3, 8, 11] {
            let tuning = create_kernel(side, colour, evaluate_gaussian).compute_tuning();
            assert_near(tuning.hue, hue, 1e-9);
            assert_near(tuning.colour_index, 1.0, 1e-9);
            assert_near(tuning.orientation_index, 0.0, 1e-9);
            assert_eq!((tuning.orientation, tuning.phase), (None, None));
        }
    }
    assert_eq!(
        create_kernel(11, GREY, evaluate_gaussian)
            .compute_tuning()
            .hue,
        None
    );
    assert_eq!(
        create_kernel(11, [1.0, 0.0, 0.0], evaluate_gaussian)
            .compute_tuning()
            .colour_index,
        Some(0.5)
    );
    assert_eq!(
        create_kernel(1, [1.0, -1.0, 0.0], evaluate_gaussian)
            .compute_tuning()
            .orientation_index,
        None
    );
}

#[test]
fn counts_flat_kernels_and_excludes_them_from_pairs() {
    let run = analyse_kernels(&[
        create_gabor(11, GREY, 0.0, 0.0),
        create_kernel(11, GREY, |_, _| 0.0),
        create_kernel(11, GREY, |_, _| 0.7),
        create_gabor(11, [0.04; 3], 0.0, 0.0),
        create_gabor(11, [0.06; 3], 0.0, 0.0),
    ]);
    assert_eq!(run.count_flat(), 3);
    assert_eq!(
        Vec::from_iter(run.pairs.iter().map(|pair| pair.filters)),
        [[0, 4]]
    );
    assert_eq!(
        analyse_kernels(&vec![create_kernel(11, GREY, |_, _| 0.0); 2]).count_flat(),
        2
    );
}

#[test]
fn computes_circular_differences_for_selective_filters() {
    let grey = |orientation, phase| create_gabor(11, GREY, orientation, phase);
    let spot = |colour| create_kernel(11, colour, evaluate_gaussian);
    assert_near(
        compute_difference(grey(75.0, 0.0), grey(-75.0, 0.0), "dpO"),
        30.0,
        4.0,
    );
    assert_near(
        compute_difference(grey(0.0, 150.0), grey(0.0, -150.0), "dpP"),
        60.0,
        1.0,
    );
    // Nearly the same patch, whose orientation is given as −85°.
    assert_near(
        compute_difference(grey(85.0, 90.0), grey(95.0, 90.0), "dpP"),
        0.0,
        1.0,
    );
    assert_near(
        compute_difference(spot([1.0, -1.0, 0.0]), spot([1.0, 0.0, -1.0]), "dpH"),
        60.0,
        1e-4,
    );
    assert_eq!(
        compute_difference(grey(0.0, 0.0), spot([1.0, -1.0, 0.0]), "dpO"),
        None
    );
    assert_eq!(
        compute_difference(spot([1.0, 0.5, 0.5]), spot([1.0, -1.0, 0.0]), "dpH"),
        None
    );
    for (measure, expected) in [("dW", 1.0), ("dWas", 0.0), ("dOI", 0.0), ("dpP", 180.0)] {
        assert_near(
            compute_difference(grey(30.0, 90.0), grey(30.0, -90.0), measure),
            expected,
            1e-4,
        );
    }
    assert_near(
        compute_difference(grey(0.0, 0.0), grey(90.0, 0.0), "dWhist"),
        0.0,
        1e-9,
    );
    assert!(compute_difference(grey(0.0, 0.0), grey(90.0, 0.0), "dWas").unwrap() > 0.5);
}

#[test]
fn matches_published_mcalexnet_pairs_and_distances() {
    let load = |name| analyse_filters(&create_random_model(stdlib::get_text(name).unwrap(), 0));
    let run = load("mcalexnet_cifar.net");
    let same = run.pairs.iter().filter(|pair| pair.distance == 0).count();
    assert_eq!((same, run.pairs.len() - same), (32, 1984));
    for pair in &run.pairs {
        // Streams 0 and 1 merge at distance 1, 0–1 and 2–3 at 2, and so on to 0–15 and 16–31 at 5.
        let [a, b] = pair.filters.map(|filter| filter / 2);
        let expected = (0..=5).find(|shift| a >> shift == b >> shift);
        assert_eq!(Some(pair.distance), expected, "streams {a} and {b}");
    }
    let parallel = load("malexnet_cifar.net");
    assert_eq!(
        Vec::from_iter(parallel.modules[0].by_distance.keys()),
        [&0, &5]
    );
}

#[test]
fn restores_dense_kernels_from_masks_subsets_and_pruned_taps() {
    let text = "input eye { shape: [3, 2, 2] }
                layer a { channels: 2 }
                layer b { channels: 2 }
                layer near { channels: 1 }
                layer far { channels: 1 }
                eye -> a { kernel: 5, c: 0.34, sigma: 0.5 }
                eye -> b { kernel: 3 }
                a -> near, far { c: 0.5 }
                b -> near
                readout near, far { classes: 2 }";
    let mut model = create_random_model(text, 3);
    let run = analyse_filters(&model);
    let input_channel = model.layout.get_subsets()[0][0] as usize;
    let mut actual = Vec::new();
    for filter in &run.filters[..2] {
        for (index, &weight) in filter
            .kernel
            .weights
            .iter()
            .enumerate()
            .filter(|(_, w)| **w != 0.0)
        {
            assert!(
                index / 25 == input_channel
                    && [index / 5 % 5, index % 5]
                        .iter()
                        .all(|t| (1..4).contains(t))
            );
            actual.push(weight as f32);
        }
    }
    assert_eq!(&actual, get_weights_mut(&mut model, "eye->a.weight"));
    // Only one channel of `a` goes to the layer that `b` feeds. Their kernels differ in size.
    let cross_stream_pairs = Vec::from_iter(run.pairs.iter().filter(|pair| pair.distance > 0));
    let mut distances = Vec::from_iter(cross_stream_pairs.iter().map(|pair| pair.distance));
    distances.sort();
    assert_eq!(distances, [1, 1, 2, 2]);
    assert!(
        cross_stream_pairs
            .iter()
            .all(|pair| pair.differences[5].is_none())
    );
}

#[test]
fn detects_size_of_synthetic_module() {
    let mut model = create_random_model(&format_converging_network(16), 0);
    for stream in 0..16 {
        // Each group of four streams merges at distance 2, and shares one jittered orientation.
        let filters = [0, 1].map(|filter| {
            let jitter =
                16.0 * f64::from(Key::new(filter).fold_index(stream as u64).sample_uniform());
            create_gabor(5, GREY, f64::from(stream / 4) * 45.0 + jitter, 90.0).weights
        });
        let values = filters.concat().into_iter().map(|weight| weight as f32);
        *get_weights_mut(&mut model, &format!("eye->c1[{stream}].weight")) = values.collect();
    }
    let orientation = &analyse_filters(&model).modules[2];
    assert_eq!(orientation.size, Some(2), "{orientation:?}");
    assert!(orientation.stream_test.unwrap().p < 1e-4);
}

#[test]
fn computes_exact_p_values_for_small_samples() {
    let all_one_way = Vec::from_iter((1..=16).map(f64::from));
    assert_near(compute_wilcoxon(&all_one_way).unwrap().p, 3.05e-5, 5e-8);
    assert_near(compute_wilcoxon(&all_one_way[..8]).unwrap().p, 0.0078, 5e-5);
    assert_near(
        compute_mann_whitney(&[1.0, 2.0], &[3.0, 4.0, 5.0])
            .unwrap()
            .p,
        0.2,
        1e-12,
    );
    assert_eq!(
        (compute_wilcoxon(&[0.0]), compute_mann_whitney(&[], &[1.0])),
        (None, None)
    );
}

#[test]
fn pools_runs_by_architecture_and_preserves_earlier_results() {
    let sandbox = Sandbox::new();
    for (run, streams, seed) in [("a", 8, 0), ("b", 4, 1), ("c", 8, 2)] {
        sandbox.save_run(
            run,
            &create_random_model(&format_converging_network(streams), seed),
            0.5,
        );
    }
    let results = sandbox.run_json("analyze filters a b c --no-data");
    let architectures = ["architecture 1", "architecture 2", "architecture 1"];
    assert_eq!(get_column(&results, "runs", "architecture"), architectures);
    assert_eq!(
        get_column(&results, "counts", "different_pairs"),
        [112, 24, 112]
    );
    let first = sandbox.read_file("analyses/filters/filters_pairs.csv");
    sandbox.assert_success("analyze filters b --no-data --layer c1[0] --layer c1[1]");
    assert_eq!(
        sandbox.read_file("analyses/filters/filters_pairs.csv"),
        first
    );
    assert_eq!(
        sandbox
            .read_text("analyses/filters-2/filters_pairs.csv")
            .lines()
            .count(),
        1 + 6
    );

    sandbox.assert_failure("analyze filters a ./a", "given twice");
    sandbox.assert_failure(
        "analyze filters a --no-data --layer V2",
        "does not read the input",
    );
    sandbox.assert_failure("analyze filters a --no-data --layer c9", "no layer matches");
    sandbox.assert_failure("analyze filters a --data nowhere", "--data");
    sandbox.assert_failure("analyze filters small.net", "not a run directory");
}
