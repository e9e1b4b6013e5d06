//! The interface of a back end. The entry points are written once, over each back end's primitives.

use super::error::EngineError;
use super::profile::LaunchProfile;
use super::step::{Batch, BatchSource, Images, MetricSums, Step, TensorStore, Update};
use super::transpose::Padding;
use super::validation::{check_count, check_images, check_tensor, check_training, ensure};
use super::workspace::{Workspace, WorkspacePool};
use crate::ir::ParameterId;
use crate::lower::plan::BufferId;
use crate::lower::{Plan, Tensors};
use crate::network::Optimizer;

type Result<T = ()> = std::result::Result<T, EngineError>;

/// The primitives of a back end. Each validates the arguments that its memory safety depends on.
pub trait Backend: Send {
    fn get_workspace_pool(&mut self) -> &mut WorkspacePool;

    /// Makes `slot` the current workspace: the arena, batch statistics, image count and gates that
    /// all other methods use. A new slot follows the last one, and is allocated here.
    fn select_workspace(&mut self, slot: usize) -> Result;

    /// The image count of the current workspace's last forward pass.
    fn get_image_count(&self) -> usize;

    /// Runs the forward phase without the loss. Float images are already in the input buffer.
    /// With a `(seed, step index)`, it runs in training mode and updates the running statistics.
    fn run_forward_phase(&mut self, images: Images, training: Option<(u64, u64)>) -> Result;

    /// Runs the backward and update phases, after the seeds' gradients were written.
    fn run_backward_phases(&mut self, step: Step) -> Result;

    /// Runs every phase, or without a `step` the forward and loss phases in evaluation mode.
    /// It may return no metrics and leave them to [`Executable::wait_for_metrics`].
    fn run_step(&mut self, source: BatchSource, step: Option<Step>) -> Result<Option<MetricSums>>;

    /// Applies [`TensorStore::Gradients`] to every trained parameter, and zeroes that store.
    fn apply_gradient_store(&mut self, optimizer: Optimizer, step_index: u64) -> Result;

    /// Returns `[image][channel][y][x]`.
    fn read_buffer(&mut self, id: BufferId) -> Result<Vec<f32>>;

    /// `values` is `[image][channel][y][x]`.
    fn write_buffer(&mut self, id: BufferId, values: &[f32], padding: Padding) -> Result;

    fn write_store(&mut self, store: TensorStore, tensors: &Tensors) -> Result;

    fn write_gates(&mut self, gates: &[f32]) -> Result;

    /// Selects a workspace that no caller owns, and returns its slot.
    fn select_free_workspace(&mut self) -> Result<usize> {
        let slot = self.get_workspace_pool().find_free_slot();
        self.select_workspace(slot).map(|()| slot)
    }

    /// Prepares for a step. One that updates the weights invalidates every [`Workspace`].
    fn prepare_step(&mut self, step: Option<Step>) -> Result {
        if step.is_some_and(|step| matches!(step.update, Update::Optimize(_))) {
            self.get_workspace_pool().invalidate_workspaces();
        }
        self.select_free_workspace().map(drop)
    }
}

/// A plan on a device, with its parameters and optimizer state.
pub trait Executable: Backend {
    fn get_plan(&self) -> &Plan;

    fn read_tensors(&mut self, store: TensorStore) -> Result<Tensors>;

    fn write_tensors(&mut self, store: TensorStore, tensors: &Tensors) -> Result {
        if store == TensorStore::Weights {
            self.get_workspace_pool().invalidate_workspaces();
        }
        self.write_store(store, tensors)
    }

    /// Returns the weights of `ids`, in the form that [`Self::write_weights`] takes.
    fn read_weights(&mut self, ids: &[ParameterId]) -> Result<Vec<(ParameterId, Vec<f32>)>> {
        let weights = self.read_tensors(TensorStore::Weights)?;
        let copy_tensor = |&id: &ParameterId| (id, weights[id.to_index()].clone());
        Ok(ids.iter().map(copy_tensor).collect())
    }

    /// Replaces the weights of some parameters.
    fn write_weights(&mut self, tensors: &[(ParameterId, Vec<f32>)]) -> Result {
        let mut weights = self.read_tensors(TensorStore::Weights)?;
        for (id, values) in tensors {
            check_tensor(self.get_plan(), *id, values)?;
            weights[id.to_index()].clone_from(values);
        }
        self.write_tensors(TensorStore::Weights, &weights)
    }

    /// Sets each gate's factor for later forward passes. The default is 1.
    fn set_gates(&mut self, gates: &[f32]) -> Result {
        check_count("gates", gates.len(), self.get_plan().gate_count)?;
        self.write_gates(gates)
    }

    /// Runs the forward pass with the running statistics and without dropout.
    fn run_inference(&mut self, images: Images) -> Result {
        start_forward(self, images, None).map(drop)
    }

    /// Runs the forward pass in training mode, which updates the running statistics.
    fn run_forward(&mut self, images: Images, seed: u64, step_index: u64) -> Result<Workspace> {
        check_training(self.get_plan(), Update::Accumulate)?;
        let slot = start_forward(self, images, Some((seed, step_index)))?;
        Ok(self.get_workspace_pool().lease_slot(slot, seed, step_index))
    }

    /// Backpropagates `gradients`: that of the logits, then that of each output if the plan has
    /// output gradients. With an `optimizer` it updates the parameters as a train step does.
    /// Without one it adds their gradients to [`TensorStore::Gradients`].
    fn run_backward(
        &mut self,
        workspace: Workspace,
        gradients: &[&[f32]],
        optimizer: Option<Optimizer>,
    ) -> Result {
        let slot = self.get_workspace_pool().find_slot(&workspace);
        self.select_workspace(slot.ok_or(EngineError::InvalidWorkspace)?)?;
        let update = optimizer.map_or(Update::Accumulate, Update::Optimize);
        let step = Step::new(workspace.seed, workspace.step_index, update);
        let plan = self.get_plan();
        check_training(plan, step.update)?;
        check_count("gradients", gradients.len(), plan.iter_seeds().count())?;
        for (index, values) in gradients.iter().enumerate() {
            let plan = self.get_plan();
            let buffer = &plan[plan.iter_seeds().nth(index).expect("it was counted")];
            let (actual, expected) = (values.len(), self.get_image_count() * buffer.shape.units());
            ensure!(
                actual == expected,
                "gradient {index} has {actual} values, expected {expected}"
            );
            if let Some(id) = buffer.gradient {
                self.write_buffer(id, values, Padding::Zero)?;
            }
        }
        drop(workspace);
        if optimizer.is_some() {
            self.get_workspace_pool().invalidate_workspaces();
        }
        self.run_backward_phases(step)
    }

    /// Applies [`TensorStore::Gradients`] to every parameter that is not frozen, and zeroes it.
    fn apply_update(&mut self, optimizer: Optimizer, step_index: u64) -> Result {
        check_training(self.get_plan(), Update::Optimize(optimizer))?;
        self.get_workspace_pool().invalidate_workspaces();
        self.apply_gradient_store(optimizer, step_index)
    }

    /// Runs the forward pass, the cross-entropy loss, the backward pass and the update.
    fn train_step(&mut self, batch: Batch, step: Step) -> Result<MetricSums> {
        finish_step(self, batch, Some(step))
    }

    /// As [`Self::run_inference`], and scores the logits.
    fn evaluate_batch(&mut self, batch: Batch) -> Result<MetricSums> {
        finish_step(self, batch, None)
    }

    /// Evaluates the last batch again. It may skip the operations that are not `selected`, whose
    /// results must be unchanged. `selected` is parallel to `Plan::iter_ops`.
    fn evaluate_operations(&mut self, batch: Batch, _selected: &[bool]) -> Result<MetricSums> {
        self.evaluate_batch(batch)
    }

    /// Enqueues a train step, or without a `step` an evaluation. It returns either no metrics or,
    /// as [`Self::wait_for_metrics`] does, all pending ones.
    fn submit_step(&mut self, source: BatchSource, step: Option<Step>) -> Result<Vec<MetricSums>> {
        self.prepare_step(step)?;
        Ok(Vec::from_iter(self.run_step(source, step)?))
    }

    /// Returns the pending metrics of [`Self::submit_step`], in order. Call it before any other
    /// entry point.
    fn wait_for_metrics(&mut self) -> Result<Vec<MetricSums>> {
        Ok(Vec::new())
    }

    /// Runs `step` several times, and returns the device time of each kernel launch.
    fn profile_step(&mut self, _source: BatchSource, _step: Step) -> Result<Vec<LaunchProfile>> {
        Err(EngineError::RequiresGpu("profiling"))
    }

    /// The maximum size for [`Self::upload_dataset`].
    fn get_available_bytes(&self) -> Result<usize> {
        Ok(0)
    }

    /// Replaces the images that are cached on the device. `pixels` is `[image][channel][y][x]`.
    fn upload_dataset(&mut self, _pixels: &[u8]) -> Result {
        Err(EngineError::RequiresGpu("a device cache"))
    }

    /// Returns the last forward pass's logits, `[image][class]`.
    fn read_logits(&mut self) -> Result<Vec<f32>> {
        self.read_buffer(self.get_plan().logits)
    }

    /// Returns the last forward pass's output `index`, `[image][channel][y][x]`.
    fn read_output(&mut self, index: usize) -> Result<Vec<f32>> {
        let outputs = &self.get_plan().outputs;
        let count = outputs.len();
        ensure!(
            index < count,
            "there is no output {index}: the plan has {count} outputs"
        );
        self.read_buffer(outputs[index])
    }

    /// Returns the last backward pass's gradient of the input, `[image][channel][y][x]`.
    fn read_input_gradient(&mut self) -> Result<Vec<f32>> {
        let plan = self.get_plan();
        ensure!(plan.has_input_gradient, "the plan has no input gradient");
        let (input, is_written) = (&plan[plan.input], plan.find_written_gradients(plan.input));
        let pixel_count = input.shape.count_pixels();
        let mut values =
            self.read_buffer(input.gradient.expect("the plan has an input gradient"))?;
        // No operation writes the gradient of a channel that no connection reads.
        let channels = values.chunks_mut(pixel_count);
        for (channel, is_written) in channels.zip(is_written.iter().cycle()) {
            if !is_written {
                channel.fill(0.0);
            }
        }
        Ok(values)
    }
}

/// Returns the slot of the workspace that holds the results.
fn start_forward(
    executable: &mut (impl Executable + ?Sized),
    images: Images,
    training: Option<(u64, u64)>,
) -> Result<usize> {
    check_images(executable.get_plan(), images)?;
    let slot = executable.select_free_workspace()?;
    if let Images::Floats(values) = images {
        let input = executable.get_plan().input;
        executable.write_buffer(input, values, Padding::FirstImage)?;
    }
    executable.run_forward_phase(images, training)?;
    Ok(slot)
}

fn finish_step(
    executable: &mut (impl Executable + ?Sized),
    batch: Batch,
    step: Option<Step>,
) -> Result<MetricSums> {
    executable.prepare_step(step)?;
    let mut metrics = executable.run_step(BatchSource::Pixels(batch), step)?;
    if metrics.is_none() {
        metrics = executable.wait_for_metrics()?.pop();
    }
    Ok(metrics.expect("a step is pending"))
}
