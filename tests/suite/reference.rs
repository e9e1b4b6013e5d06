//! Checks of the tests' own basis: the reference's gradients, and the coverage of the random cases.

use std::collections::BTreeSet;

use candle_core::DType;
use netc::internals::backend::{Step, Update};
use netc::internals::ir::{ParameterRole, names};
use netc::network::{Combine, Pooling, ReadoutStage, Stage};

use crate::case::{Case, SEED_COUNT};
use crate::random_networks::TestRng;
use crate::reference_engine::{ReferenceEngine, to_f64_values};

#[test]
fn matches_finite_difference_gradients() {
    const STEP_SIZE: f64 = 1e-7;
    for case in (0..SEED_COUNT).step_by(3).map(Case::from_seed) {
        let mut rng = TestRng::new(case.seed, "slope");
        let images = case.generate_images(3, &mut rng);
        let step = Some(Step {
            seed: 1,
            index: 2,
            update: Update::Accumulate,
        });
        let mut engine = ReferenceEngine::new(&case, DType::F64);
        let gradients = engine
            .compute_loss(images.as_batch(), step)
            .backward()
            .unwrap();
        let (mut derivative, mut directions) = (0.0, Vec::new());
        for variable in engine.reference.get_variables() {
            let direction: Vec<f64> = (0..variable.elem_count())
                .map(|_| rng.draw_float(-1.0, 1.0).into())
                .collect();
            let gradient = gradients
                .get(variable)
                .map(to_f64_values)
                .unwrap_or_default();
            derivative += gradient
                .iter()
                .zip(&direction)
                .map(|(a, b)| a * b)
                .sum::<f64>();
            directions.push(direction);
        }
        let [above, below] = [STEP_SIZE, -STEP_SIZE].map(|step_size| {
            let tensors = case
                .weights
                .iter()
                .zip(&directions)
                .map(|(weights, direction)| {
                    let pairs = weights.iter().zip(direction);
                    pairs
                        .map(|(&weight, component)| f64::from(weight) + step_size * component)
                        .collect()
                });
            engine.write_weights(&tensors.collect());
            to_f64_values(&engine.compute_loss(images.as_batch(), step))[0]
        });
        let measured = (above - below) / (2.0 * STEP_SIZE);
        assert!(
            (measured - derivative).abs() < 1e-5 * (1.0 + derivative.abs()),
            "{measured} is not {derivative}: {case}"
        );
    }
}

/// The reference reads the stored taps from the parameter table, so they are checked independently.
#[test]
fn omits_only_taps_that_read_padding() {
    for case in (0..SEED_COUNT).map(Case::from_seed) {
        let network = &case.network;
        for &id in network
            .get_live_layers()
            .iter()
            .flat_map(|&layer| network.get_inbound(layer))
        {
            let connection = network.get_connection(id);
            let mut before = connection.before.iter();
            let input = before
                .try_fold(network.get_shape(connection.source), |shape, stage| {
                    stage.infer_shape(shape)
                })
                .unwrap();
            let tensor = case
                .layout
                .find_parameter(&format!("{}.weight", names::format_connection(network, id)))
                .unwrap();
            let ParameterRole::Kernel(kernel) =
                &case.layout.get_parameters()[tensor.to_index()].role
            else {
                panic!("a connection's weight is not a kernel: {case}");
            };
            let window = connection.window;
            for (stored, side) in kernel.taps.iter().zip([input.height, input.width]) {
                for tap in (0..window.kernel).filter(|tap| !stored.contains(tap)) {
                    let mut inputs = (0..window.compute_output_size(side).unwrap())
                        .map(|index| index * window.stride + tap);
                    assert!(
                        !inputs
                            .any(|index| (window.padding..window.padding + side).contains(&index)),
                        "{case}"
                    );
                }
            }
        }
    }
}

/// Each feature that a case could have, and whether its live layers have it.
fn list_features(case: &Case) -> Vec<(String, bool)> {
    let network = &case.network;
    let layers = || network.get_live_layers()[1..].iter().copied();
    let connections = || {
        layers()
            .flat_map(|id| network.get_inbound(id))
            .map(|&id| network.get_connection(id))
    };
    let windows = || {
        connections().map(|connection| (connection.window, network.get_shape(connection.source)))
    };
    let readout = &network.get_readout().stages;
    let mut features: Vec<_> = [
        (
            "one channel",
            layers().any(|id| network.get_shape(id).channels == 1),
        ),
        (
            "odd channels",
            layers().any(|id| {
                network.get_shape(id).channels % 2 == 1 && network.get_shape(id).channels > 8
            }),
        ),
        (
            "over 100 channels",
            layers().any(|id| case.layout.get_live_channels(id).len() > 100),
        ),
        (
            "dead channels",
            layers()
                .any(|id| case.layout.get_live_channels(id).len() < network.get_shape(id).channels),
        ),
        (
            "dead layers",
            network.get_live_layers().len() < network.layers().len(),
        ),
        (
            "streams",
            layers().any(|id| network.layer(id).name.ends_with("[1]")),
        ),
        (
            "a mean of several",
            layers().any(|id| {
                network.get_inbound(id).len() > 1 && network.layer(id).combine == Combine::Mean
            }),
        ),
        (
            "a sum of several",
            layers().any(|id| {
                network.get_inbound(id).len() > 1 && network.layer(id).combine == Combine::Sum
            }),
        ),
        ("a bias", layers().any(|id| network.layer(id).bias)),
        (
            "a subset",
            connections().any(|connection| connection.c < 1.0),
        ),
        (
            "a mask",
            connections().any(|connection| connection.sigma < 1.0),
        ),
        (
            "an even kernel",
            windows().any(|(window, _)| window.kernel % 2 == 0),
        ),
        (
            "a stride on a non-square map",
            windows().any(|(window, map)| window.stride > 1 && map.height != map.width),
        ),
        (
            "a stride past the kernel",
            windows().any(|(window, _)| window.stride > window.kernel),
        ),
        (
            "a kernel wider than the map",
            windows().any(|(window, map)| window.kernel > 2 * map.width),
        ),
        (
            "padding past the kernel",
            windows().any(|(window, _)| window.padding >= window.kernel),
        ),
        (
            "several readout sources",
            network.get_readout().sources.len() > 1,
        ),
        (
            "conv",
            readout
                .iter()
                .any(|stage| matches!(stage, ReadoutStage::Conv { .. })),
        ),
        (
            "dense",
            readout
                .iter()
                .any(|stage| matches!(stage, ReadoutStage::Dense { .. })),
        ),
        ("a batch of 1", case.batch == 1),
        ("a batch of 130", case.batch == 130),
        (
            "a last batch of 1",
            case.batch > 1 && case.get_short_batch_size() == 1,
        ),
        (
            "a last batch with an empty block",
            case.batch > 64 && case.get_short_batch_size() <= 64,
        ),
    ]
    .map(|(name, is_present)| (name.to_string(), is_present))
    .into();
    let plain = readout.iter().filter_map(|stage| match stage {
        ReadoutStage::Plain(stage) => Some(*stage),
        _ => None,
    });
    let locations: [(_, Vec<Stage>); 3] = [
        (
            "before",
            layers()
                .flat_map(|id| {
                    network
                        .get_inbound(id)
                        .iter()
                        .flat_map(|&c| network.get_connection(c).before.clone())
                        .collect::<Vec<_>>()
                })
                .collect(),
        ),
        (
            "after",
            layers()
                .flat_map(|id| network.layer(id).after.clone())
                .collect(),
        ),
        ("the readout", plain.collect()),
    ];
    for (location, stages) in locations {
        let mut add_feature = |name: &str, predicate: &dyn Fn(Stage) -> bool| {
            features.push((
                format!("{name} in {location}"),
                stages.iter().any(|&stage| predicate(stage)),
            ));
        };
        add_feature("batchnorm", &|stage| stage == Stage::BatchNorm);
        add_feature("relu", &|stage| stage == Stage::Relu);
        add_feature("dropout", &|stage| matches!(stage, Stage::Dropout(_)));
        for pooling in [Pooling::Max, Pooling::Average] {
            add_feature(&format!("a global {pooling:?} pool"), &|stage| {
                stage == Stage::Pool(pooling, None)
            });
            add_feature(
                &format!("an overlapping, padded {pooling:?} pool"),
                &|stage| {
                    matches!(stage, Stage::Pool(kind, Some(window))
                    if kind == pooling && window.kernel > window.stride && window.padding > 0)
                },
            );
        }
    }
    features
}

#[test]
fn covers_every_feature_with_seeds() {
    let features: Vec<_> = (0..SEED_COUNT)
        .flat_map(|seed| list_features(&Case::from_seed(seed)))
        .collect();
    let names = |expected: bool| -> BTreeSet<_> {
        features
            .iter()
            .filter(|(_, is_present)| *is_present == expected)
            .map(|(name, _)| name)
            .collect()
    };
    let missing = &names(false) - &names(true);
    assert!(missing.is_empty(), "no seed has {missing:?}");
}
