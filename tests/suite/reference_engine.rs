//! Training on the reference interpreter, with the loss and PyTorch's update rules written out.

use std::cell::Cell;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor};
use netc::internals::backend::{Batch, MetricSums, Step, TensorStore, Update};
use netc::internals::ir::ParameterRole::{RunningMean, RunningVariance};
use netc::internals::lower::Tensors;
use netc::internals::reference::Reference;
use netc::network::{LayerId, Optimizer, Rule, Stage};

use crate::case::{Case, Images};
use crate::conditioning::{
    MIN_MARGIN, compute_rank_margin, compute_stage_margin, count_constant_channels,
};
use crate::random_networks::TestRng;

/// One vector per parameter.
pub type Values = Vec<Vec<f64>>;

/// Bounds the search for a well-conditioned batch.
const MAX_CANDIDATES: usize = 500;
/// In a batch of fewer images, a channel is often constant by chance.
const SMALL_BATCH: usize = 8;
const SMALL_BATCH_CANDIDATES: usize = 24;

pub struct ReferenceEngine<'a> {
    case: &'a Case,
    pub reference: Reference,
    dtype: DType,
    moments: [Values; 2],
    pub gradients: Values,
    pub logits: Vec<f64>,
}

pub fn to_f64_values(tensor: &Tensor) -> Vec<f64> {
    let flat = tensor.flatten_all().unwrap();
    flat.to_dtype(DType::F64).unwrap().to_vec1().unwrap()
}

pub fn to_f32_values(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// One value's update, as in `torch.optim`. `step` counts from 1.
fn update_value(optimizer: Optimizer, step: i32, mut gradient: f64, state: [&mut f64; 3]) {
    let ([weight, first, second], lr, decay) = (state, optimizer.lr, optimizer.weight_decay);
    match optimizer.rule {
        Rule::Sgd { momentum } => {
            *first = momentum * *first + gradient + decay * *weight;
            *weight -= lr * *first;
        }
        Rule::Adam {
            beta1,
            beta2,
            epsilon,
            decoupled,
        } => {
            if decoupled {
                *weight *= 1.0 - lr * decay;
            } else {
                gradient += decay * *weight;
            }
            *first = beta1 * *first + (1.0 - beta1) * gradient;
            *second = beta2 * *second + (1.0 - beta2) * gradient * gradient;
            let deviation = (*second / (1.0 - beta2.powi(step))).sqrt();
            *weight -= lr * *first / (1.0 - beta1.powi(step)) / (deviation + epsilon);
        }
    }
}

impl<'a> ReferenceEngine<'a> {
    pub fn new(case: &'a Case, dtype: DType) -> Self {
        let (network, weights) = (&case.network, &case.weights);
        let zeros: Values = weights
            .iter()
            .map(|tensor| vec![0.0; tensor.len()])
            .collect();
        let reference = Reference::new(
            network,
            &case.layout,
            &case.masks,
            weights,
            dtype,
            &Device::Cpu,
        );
        Self {
            case,
            reference: reference.unwrap(),
            dtype,
            moments: [zeros.clone(), zeros.clone()],
            gradients: zeros,
            logits: Vec::new(),
        }
    }

    pub fn create_tensor(&self, values: &[f64]) -> Tensor {
        let tensor = Tensor::new(values, &Device::Cpu).unwrap();
        tensor.to_dtype(self.dtype).unwrap()
    }

    /// Returns `[images, channels, height, width]`.
    pub fn normalise_images(&self, pixels: &[u8]) -> Tensor {
        let Case {
            network,
            normalisation,
            ..
        } = self.case;
        let shape = network.get_shape(network.get_input());
        let values = pixels.iter().enumerate().map(|(index, &pixel)| {
            let channel = index / shape.count_pixels() % shape.channels;
            (f64::from(pixel) / 255.0 - f64::from(normalisation.mean[channel]))
                / f64::from(normalisation.deviation[channel])
        });
        let images = self.create_tensor(&Vec::from_iter(values));
        (images.reshape(((), shape.channels, shape.height, shape.width))).unwrap()
    }

    /// Returns the logits, then the output of each of `layers`. `training` is `(seed, step index)`.
    pub fn run_forward(
        &self,
        images: &Tensor,
        training: Option<(u64, u64)>,
        layers: &[LayerId],
    ) -> Vec<Tensor> {
        let result = (self.reference).trace_forward(images, training, layers, &|_, _| {});
        let (logits, outputs) = result.unwrap_or_else(|error| panic!("{error}\n{}", self.case));
        [vec![logits], outputs].concat()
    }

    /// Draws a batch of `count` images on which, at the current weights, no ReLU, max pool or label
    /// rank is within rounding error of a discontinuity. Among several small training batches, it
    /// selects the one with the fewest constant channels.
    pub fn select_images(
        &self,
        count: usize,
        training: Option<(u64, u64)>,
        rng: &mut TestRng,
    ) -> Images {
        let weights = self.read_weights();
        let assess_batch = |images: Images| {
            let (margin, constant_count) = (Cell::new(f64::INFINITY), Cell::new(0));
            // Only gradients are affected by either.
            let observe_stage = |stage: Stage, input: &Tensor| {
                if training.is_some() {
                    margin.update(|margin| margin.min(compute_stage_margin(stage, input)));
                    constant_count.update(|count| count + count_constant_channels(stage, input));
                }
            };
            let input = self.normalise_images(images.as_batch().pixels);
            let result = (self.reference).trace_forward(&input, training, &[], &observe_stage);
            let logits = to_f64_values(&result.unwrap().0);
            let rank_margin = compute_rank_margin(&logits, images.as_batch().labels);
            (margin.get().min(rank_margin) >= MIN_MARGIN).then_some((constant_count.get(), images))
        };
        let candidates = (0..MAX_CANDIDATES).map(|_| self.case.generate_images(count, rng));
        let mut accepted = candidates.filter_map(assess_batch);
        let mut selected = (accepted.next())
            .unwrap_or_else(|| panic!("no batch is well conditioned: {}", self.case));
        for _ in 1..SMALL_BATCH_CANDIDATES {
            if count < SMALL_BATCH
                && selected.0 > 0
                && let Some(other) = accepted.next()
                && other.0 < selected.0
            {
                selected = other;
            }
        }
        // The candidates moved the running statistics.
        self.write_weights(&weights);
        selected.1
    }

    /// The mean cross-entropy, in training mode if there is a `step`.
    pub fn compute_loss(&mut self, batch: Batch, step: Option<Step>) -> Tensor {
        let training = step.map(|step| (step.seed, step.index));
        let logits = &self.run_forward(&self.normalise_images(batch.pixels), training, &[])[0];
        self.logits = to_f64_values(logits);
        let labels = Tensor::new(batch.labels, &Device::Cpu).unwrap();
        candle_nn::loss::cross_entropy(logits, &labels).unwrap()
    }

    pub fn collect_gradients(&self, store: &GradStore) -> Values {
        let variables = self.reference.get_variables().iter();
        let gradients = variables.map(|variable| match store.get(variable) {
            Some(gradient) => to_f64_values(gradient),
            None => vec![0.0; variable.elem_count()],
        });
        gradients.collect()
    }

    pub fn accumulate_gradients(&mut self, gradients: &Values) {
        let sums = self.gradients.iter_mut().flatten();
        (sums.zip(gradients.iter().flatten())).for_each(|(sum, term)| *sum += term);
    }

    /// Updates every tensor but the running statistics and the indices in `frozen`.
    pub fn apply_update(
        &mut self,
        gradients: &Values,
        optimizer: Optimizer,
        step_index: u64,
        frozen: &[usize],
    ) {
        let mut weights = self.read_weights();
        for (tensor, spec) in self.case.layout.get_parameters().iter().enumerate() {
            if matches!(spec.role, RunningMean | RunningVariance) || frozen.contains(&tensor) {
                continue;
            }
            let [first, second] = self.moments.each_mut().map(|moment| &mut moment[tensor]);
            for (index, weight) in weights[tensor].iter_mut().enumerate() {
                let state = [weight, &mut first[index], &mut second[index]];
                update_value(
                    optimizer,
                    step_index as i32 + 1,
                    gradients[tensor][index],
                    state,
                );
            }
        }
        self.write_weights(&weights);
    }

    /// Runs a train step, or without a `step` an evaluation.
    pub fn run_step(&mut self, batch: Batch, step: Option<Step>) -> MetricSums {
        let weights = self.read_weights();
        let loss = self.compute_loss(batch, step);
        if let Some(step) = step {
            let gradients = self.collect_gradients(&loss.backward().unwrap());
            match step.update {
                Update::Optimize(optimizer) => {
                    self.apply_update(&gradients, optimizer, step.index, &[])
                }
                Update::Accumulate => {
                    self.accumulate_gradients(&gradients);
                    self.write_weights(&weights);
                }
            }
        }
        let image_count = batch.labels.len();
        let rows = self.logits.chunks(self.logits.len() / image_count);
        let ranks = rows.zip(batch.labels).map(|(row, &label)| {
            let higher = row.iter().filter(|&&logit| logit > row[label as usize]);
            higher.count()
        });
        let count_top = |k| ranks.clone().filter(|&rank| rank < k).count();
        MetricSums {
            loss: to_f64_values(&loss)[0] * image_count as f64,
            top1: count_top(1),
            top5: count_top(5),
            image_count,
        }
    }

    pub fn read_weights(&self) -> Values {
        let variables = self.reference.get_variables().iter();
        variables.map(|variable| to_f64_values(variable)).collect()
    }

    pub fn write_weights(&self, weights: &Values) {
        for (variable, values) in self.reference.get_variables().iter().zip(weights) {
            variable.set(&self.create_tensor(values)).unwrap();
        }
    }

    pub fn read_tensors(&self, store: TensorStore) -> Tensors {
        let values = match store {
            TensorStore::Weights => &self.read_weights(),
            TensorStore::Moment(index) => &self.moments[index],
            TensorStore::Gradients => &self.gradients,
        };
        values.iter().map(|tensor| to_f32_values(tensor)).collect()
    }
}
