//! A seeded test case: a network, its weights, an optimizer and batches of images.

use std::fmt;

use netc::backend::{Batch, Normalisation};
use netc::internals::ir::ParameterRole;
use netc::internals::lower::{Masks, ParameterTable, Tensors, initialize_weights};
use netc::network::{Network, Optimizer, Rule};

use crate::random_networks::{self, TestRng};

/// The count of random networks.
pub const SEED_COUNT: u64 = 96;

/// Sizes on both sides of every row width.
const BATCH_SIZES: [usize; 16] = [
    130, 1, 65, 2, 129, 17, 64, 3, 128, 33, 16, 7, 100, 31, 63, 48,
];

/// Bounds the values that the reference unfolds for a batch, and so a case's run time.
const MAX_UNFOLDED_VALUES: usize = 1_500_000;

/// Batch sizes, and networks that span several of the kernels' panels and tiles.
const WIDE_NETWORKS: [(usize, &str); 5] = [
    (
        70,
        "input image { shape: [3, 3, 2] }
         layer a { channels: 133 }
         layer b { channels: 291 }
         layer c { channels: 101, combine: sum }
         image -> a { kernel: 3 }
         a -> b
         a, b -> c { c: 0.9, sigma: 0.3 }
         readout c { classes: 11, stages: [dense(257), relu, dropout(0.25)] }",
    ),
    (
        19,
        "input image { shape: [2, 4, 5] }
         layer a { channels: 150, after: [relu] }
         layer b { channels: 107 }
         image -> a { kernel: 2 }
         a -> b { kernel: 3, stride: 2 }
         readout b { classes: 130, stages: [conv(100, kernel: 1), batchnorm, maxpool(2)] }",
    ),
    (
        35,
        "input image { shape: [3, 4, 4] }
         defaults layer { before: [batchnorm, relu], combine: sum, bias: false, after: [] }
         layer stem { channels: 210, before: [] }
         layer squeeze[3] { channels: 48 }
         layer unit[3] { channels: 12 }
         layer last { channels: 123, after: [avgpool(2)] }
         image -> stem { kernel: 3 }
         for i in 0..3 {
           stem, unit[0..i] -> squeeze[i]
           squeeze[i] -> unit[i] { kernel: 3 }
         }
         stem, unit -> last
         readout last { classes: 10, stages: [batchnorm, relu, avgpool(global)] }",
    ),
    (
        130,
        "input image { shape: [1, 3, 3] }
         layer a { channels: 300 }
         layer b { channels: 155 }
         image -> a { kernel: 9, stride: 2, sigma: 0.1 }
         a -> b { kernel: 3, stride: 2, c: 0.5, sigma: 0.03 }
         readout b { classes: 5, stages: [dense(200), batchnorm, relu, dense(300), relu] }",
    ),
    (
        9,
        "input image { shape: [3, 19, 21] }
         defaults layer { combine: sum, after: [relu] }
         layer a[20] { channels: 2, after: [relu, maxpool(3, stride: 2)] }
         layer b[20] { channels: 6 }
         image -> a { kernel: 5, stride: 3, padding: 2 }
         for i in 0..20 {
           a[i] -> b[i] { kernel: 3 }
         }
         readout b { classes: 100, stages: [dropout(0.5), dense(140), relu] }",
    ),
];

#[derive(Clone)]
pub struct Case {
    pub seed: u64,
    pub text: String,
    pub network: Network,
    pub layout: ParameterTable,
    pub masks: Masks,
    pub weights: Tensors,
    pub normalisation: Normalisation,
    pub optimizer: Optimizer,
    pub batch: usize,
}

pub struct Images {
    pixels: Vec<u8>,
    labels: Vec<u32>,
}

impl Images {
    pub fn as_batch(&self) -> Batch<'_> {
        Batch {
            pixels: &self.pixels,
            labels: &self.labels,
        }
    }
}

impl Case {
    pub fn from_seed(seed: u64) -> Self {
        let mut case = Self::new(seed, &random_networks::generate_source(seed), 1);
        let max_batch = (MAX_UNFOLDED_VALUES / case.count_unfolded_values()).max(2);
        let batches = BATCH_SIZES.iter().cycle().skip(seed as usize / 4);
        case.batch = batches.copied().find(|&batch| batch <= max_batch).unwrap();
        case
    }

    pub fn list_wide() -> impl Iterator<Item = Self> {
        (SEED_COUNT..)
            .zip(WIDE_NETWORKS)
            .map(|(seed, (batch, text))| Self::new(seed, text, batch))
    }

    pub fn new(seed: u64, text: &str, batch: usize) -> Self {
        let network = random_networks::parse_network(text);
        let layout = ParameterTable::new(&network, seed);
        let masks = Masks::from_seed(&layout, seed);
        let mut rng = TestRng::new(seed, "weights");
        let mut weights = initialize_weights(&layout, &masks, seed);
        // Batch norm starts as the identity, which would hide a wrong scale or shift.
        for (spec, values) in layout.get_parameters().iter().zip(&mut weights) {
            for value in values {
                *value = match spec.role {
                    ParameterRole::Kernel(_) => *value * 2.0,
                    ParameterRole::Scale => {
                        rng.draw_float(0.5, 1.5) * rng.choose_item(&[1.0, 1.0, -1.0])
                    }
                    ParameterRole::RunningVariance => rng.draw_float(0.5, 1.5),
                    _ => rng.draw_float(-0.4, 0.6),
                };
            }
        }
        let channels = network.get_shape(network.get_input()).channels;
        let normalisation = Normalisation {
            mean: (0..channels).map(|_| rng.draw_float(0.4, 0.6)).collect(),
            deviation: (0..channels).map(|_| rng.draw_float(0.2, 0.4)).collect(),
        };
        // With Adam's default epsilon, a gradient that is only rounding error would take a full step.
        let adam = |decoupled| Rule::Adam {
            beta1: 0.8,
            beta2: 0.95,
            epsilon: 1e-2,
            decoupled,
        };
        let rules = [
            Rule::Sgd { momentum: 0.9 },
            adam(false),
            adam(true),
            Rule::Sgd { momentum: 0.0 },
        ];
        let optimizer = Optimizer {
            rule: rules[seed as usize % rules.len()],
            lr: 0.02,
            weight_decay: rng.choose_item(&[0.0, 0.05, 0.05]),
        };
        let text = text.into();
        Self {
            seed,
            text,
            network,
            layout,
            masks,
            weights,
            normalisation,
            optimizer,
            batch,
        }
    }

    /// The same case, with every non-zero weight `ulps` units in the last place further from zero.
    pub fn perturb_weights(&self, ulps: u32) -> Self {
        let mut case = self.clone();
        for weight in case.weights.iter_mut().flatten() {
            *weight = f32::from_bits(weight.to_bits() + ulps * u32::from(*weight != 0.0));
        }
        case
    }

    /// An estimate of the values that the reference computes per image.
    fn count_unfolded_values(&self) -> usize {
        let network = &self.network;
        let mut total = 0;
        for &layer in network.get_live_layers() {
            total += 8 * network.get_shape(layer).units();
            for &id in network.get_inbound(layer) {
                let connection = network.get_connection(id);
                let source = network.get_shape(connection.source);
                let input = source.with_channels(self.layout.get_subset(id).len());
                let outputs = input.with_channels(network.layer(layer).channels);
                let window = connection.window;
                total += (input.units() * window.kernel.pow(2) + 8 * outputs.units())
                    / window.stride.pow(2);
            }
        }
        total
    }

    /// The size of an epoch's last batch: below `batch` if possible, and often 1.
    pub fn get_short_batch_size(&self) -> usize {
        let mut rng = TestRng::new(self.seed, "short batch");
        if rng.draw_bool(0.2) {
            1
        } else {
            rng.draw_integer(1, (self.batch - 1).max(1))
        }
    }

    pub fn generate_images(&self, count: usize, rng: &mut TestRng) -> Images {
        let units = self.network.get_shape(self.network.get_input()).units();
        let classes = self.network.get_readout().classes;
        Images {
            pixels: (0..count * units)
                .map(|_| rng.draw_integer(0, 255) as u8)
                .collect(),
            labels: (0..count)
                .map(|_| rng.draw_integer(0, classes - 1) as u32)
                .collect(),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, batch, short) = (self.seed, self.batch, self.get_short_batch_size());
        write!(
            f,
            "seed {seed}, batches of {batch} and {short}, {:?}\n{}",
            self.optimizer, self.text
        )
    }
}
