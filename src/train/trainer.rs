//! Single training steps.

#[cfg(feature = "candle")]
use candle_core::{Tensor, Var, backprop::GradStore};

use super::error::Result;
use super::{Device, Model, TrainingSet};
use crate::backend::cuda::Tuning;
use crate::backend::{
    Batch, BatchSource, EngineError, Executable, MetricSums, Step, TensorStore, Update,
};
use crate::ir::ParameterId;
use crate::lower::{ExecutionMode, LoweringOptions, Tensors};
use crate::network::{Optimizer, Rule};

/// A model's training step, compiled for a device.
pub struct Trainer {
    /// The executable owns the weights, and [`Trainer::model`] copies them here.
    model: Model,
    executable: Box<dyn Executable>,
    moment_count: usize,
    seed: u64,
}

impl Trainer {
    /// Compiles a model for batches of up to `batch_size` images. `seed` seeds dropout, and
    /// `frozen` comes from [`Model::select_tensors`].
    pub fn new(
        model: Model,
        device: &Device,
        batch_size: usize,
        rule: Rule,
        seed: u64,
        frozen: &[ParameterId],
    ) -> Result<Self> {
        Self::with_tuning(model, device, batch_size, rule, seed, frozen, &mut None)
    }

    /// A GPU uses `tuning` if it applies, and otherwise replaces it.
    pub(super) fn with_tuning(
        mut model: Model,
        device: &Device,
        batch_size: usize,
        rule: Rule,
        seed: u64,
        frozen: &[ParameterId],
        tuning: &mut Option<Tuning>,
    ) -> Result<Self> {
        let moment_count = rule.count_moments();
        let mut extras = LoweringOptions::default();
        extras.gradients.frozen = frozen;
        let mode = ExecutionMode::Training { moment_count };
        let executable = device.compile_model(&model, batch_size, mode, extras, Some(tuning))?;
        model.weights = Vec::new();
        Ok(Self {
            model,
            executable,
            moment_count,
            seed,
        })
    }

    /// Runs the forward pass, backward pass and update. `index` counts steps from 0.
    pub fn step(
        &mut self,
        batch: Batch,
        index: usize,
        optimizer: Optimizer,
    ) -> Result<MetricSums, EngineError> {
        let mut sums = self.submit_step(BatchSource::Pixels(batch), index, optimizer)?;
        sums.extend(self.executable.wait_for_metrics()?);
        Ok(sums.pop().expect("a step was submitted"))
    }

    /// Runs a step with a custom loss. `pixels` is `[image][channel][y][x]`, and
    /// `loss` receives the classifier's outputs, `[images, classes]`. Returns the loss, and the
    /// gradients of any candle variables that it used. If `loss` fails, the model is unchanged.
    #[cfg(feature = "candle")]
    pub fn step_with(
        &mut self,
        pixels: &[u8],
        index: usize,
        optimizer: Optimizer,
        mut loss: impl FnMut(&Tensor) -> candle_core::Result<Tensor>,
    ) -> Result<(f32, GradStore)> {
        use crate::backend::Images;
        let image_count = pixels.len() / self.model.input().units();
        let shape = (image_count, self.model.classes.len());
        let running = super::batch_norm::find_running_statistics(&self.model.layout, &[]);
        let running = Vec::from_iter(running.into_iter().map(|index| ParameterId(index as u32)));
        let statistics = self.executable.read_weights(&running)?;
        let mut differentiate = |logits| {
            let logits = Var::from_vec(logits, shape, &candle_core::Device::Cpu)?;
            let loss = loss(&logits)?;
            let (value, gradients) = (loss.to_scalar::<f32>()?, loss.backward()?);
            let Some(gradient) = gradients.get(&logits) else {
                candle_core::bail!("the loss does not depend on the network's outputs");
            };
            Ok((gradient.flatten_all()?.to_vec1()?, (value, gradients)))
        };
        let workspace =
            self.executable
                .run_forward(Images::Bytes(pixels), self.seed, index as u64)?;
        let outcome = differentiate(self.executable.read_logits()?);
        if outcome.is_err() {
            self.executable.write_weights(&statistics)?;
        }
        let (gradient, result) = outcome?;
        self.executable
            .run_backward(workspace, &[&gradient], Some(optimizer))?;
        Ok(result)
    }

    /// Starts a step, like [`Executable::submit_step`].
    pub(super) fn submit_step(
        &mut self,
        source: BatchSource,
        index: usize,
        optimizer: Optimizer,
    ) -> Result<Vec<MetricSums>, EngineError> {
        let step = Step::new(self.seed, index as u64, Update::Optimize(optimizer));
        self.executable.submit_step(source, Some(step))
    }

    pub(super) fn get_executable_and_training_set(
        &mut self,
    ) -> (&mut dyn Executable, &mut TrainingSet) {
        (self.executable.as_mut(), &mut self.model.training_set)
    }

    #[doc(hidden)]
    pub fn get_executable(&mut self) -> &mut dyn Executable {
        self.executable.as_mut()
    }

    /// Returns the model with its current weights.
    pub fn model(&mut self) -> Result<&Model, EngineError> {
        self.model.weights = self.executable.read_tensors(TensorStore::Weights)?;
        Ok(&self.model)
    }

    pub fn into_model(mut self) -> Result<Model, EngineError> {
        self.model()?;
        Ok(self.model)
    }

    pub(super) fn read_moments(&mut self) -> Result<Vec<Tensors>, EngineError> {
        (0..self.moment_count)
            .map(|index| self.executable.read_tensors(TensorStore::Moment(index)))
            .collect()
    }

    pub(super) fn write_moments(&mut self, moments: &[Tensors]) -> Result<(), EngineError> {
        let mut stores = (0..).map(TensorStore::Moment).zip(moments);
        stores.try_for_each(|(store, tensors)| self.executable.write_tensors(store, tensors))
    }
}
