//! The coefficients of one step's update, with PyTorch's formulas.

use super::step::{Step, Update};
use crate::network::Rule;

#[derive(Clone, Copy)]
pub(super) enum OptimizerCoefficients {
    Accumulate,
    Sgd {
        learning_rate: f32,
        weight_decay: f32,
        momentum: f32,
    },
    Adam {
        /// Includes the first moment's bias correction.
        learning_rate: f32,
        /// Coupled decay, which is added to the gradient.
        weight_decay: f32,
        /// Decoupled decay, which multiplies the weight.
        weight_scale: f32,
        one_minus_betas: [f32; 2],
        second_correction: f32,
        epsilon: f32,
    },
}

impl OptimizerCoefficients {
    pub fn new(step: Step) -> Self {
        match step.update {
            Update::Accumulate => Self::Accumulate,
            Update::Optimize(optimizer) => match optimizer.rule {
                Rule::Sgd { momentum } => Self::Sgd {
                    learning_rate: optimizer.lr as f32,
                    weight_decay: optimizer.weight_decay as f32,
                    momentum: momentum as f32,
                },
                Rule::Adam {
                    beta1,
                    beta2,
                    epsilon,
                    decoupled,
                } => {
                    let bias_correction = |beta: f64| 1.0 - beta.powf(step.index as f64 + 1.0);
                    let decoupled_decay = f64::from(decoupled) * optimizer.weight_decay;
                    Self::Adam {
                        learning_rate: (optimizer.lr / bias_correction(beta1)) as f32,
                        weight_decay: (optimizer.weight_decay - decoupled_decay) as f32,
                        weight_scale: (1.0 - optimizer.lr * decoupled_decay) as f32,
                        one_minus_betas: [beta1, beta2].map(|beta| (1.0 - beta) as f32),
                        second_correction: bias_correction(beta2).sqrt().recip() as f32,
                        epsilon: epsilon as f32,
                    }
                }
            },
        }
    }
}
