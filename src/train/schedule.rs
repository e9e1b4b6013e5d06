//! Learning-rate schedules, as PyTorch defines them.

use std::f64::consts::PI;

use crate::network::{Recipe, Schedule};

/// Returns the learning rate at `step`, counted from 0 over the whole run.
///
/// `step` follows `StepLR` stepped once per epoch. `cosine` and `onecycle` follow
/// `CosineAnnealingLR` and `OneCycleLR` with their defaults, stepped once per batch.
pub fn compute_learning_rate(recipe: &Recipe, steps_per_epoch: usize, step: usize) -> f64 {
    let (position, total) = (step as f64, recipe.epochs as f64 * steps_per_epoch as f64);
    let scale = match recipe.schedule {
        Schedule::Constant => 1.0,
        Schedule::Step { every, factor } => factor.powf((step / steps_per_epoch / every) as f64),
        Schedule::Cosine => interpolate_cosine(1.0, 0.0, position / total),
        Schedule::OneCycle => {
            let (initial, peak) = (1.0 / 25.0, 0.3 * total - 1.0);
            if position <= peak {
                interpolate_cosine(initial, 1.0, position / peak)
            } else {
                interpolate_cosine(1.0, initial / 1e4, (position - peak) / (total - 1.0 - peak))
            }
        }
    };
    recipe.optimizer.lr * scale
}

fn interpolate_cosine(start: f64, end: f64, progress: f64) -> f64 {
    end + (start - end) * (1.0 + (PI * progress).cos()) / 2.0
}
