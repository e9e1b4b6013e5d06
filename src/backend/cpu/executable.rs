//! A program with its memory, behind the back-end interface.

use std::ops::Range;

use rayon::prelude::*;

use super::channel::Statistics;
use super::context::{Arguments, Context};
use super::memory::AlignedBuffer;
use super::program::Program;
use super::simd::Simd;
use super::update::Updater;
use super::workers::run_tasks;
use crate::backend::error::EngineError;
use crate::backend::executable::{Backend, Executable};
use crate::backend::optimizer::OptimizerCoefficients;
use crate::backend::step::{
    Batch, BatchSource, Images, MetricSums, Normalisation, Step, TensorStore, Update,
};
use crate::backend::transpose::{Padding, transpose_to_images, transpose_to_rows};
use crate::backend::validation::{self, ensure};
use crate::backend::workspace::WorkspacePool;
use crate::ir::ParameterId;
use crate::lower::plan::{BufferId, Phase, UpdateMode};
use crate::lower::{Plan, Tensors};
use crate::network::Optimizer;

type Result<T = ()> = std::result::Result<T, EngineError>;

/// The slots that one task of a separate update processes.
const UPDATE_SLOTS: usize = 1 << 14;

/// A plan on the CPU. Its results do not depend on the thread count.
pub struct CpuExecutable {
    plan: Plan,
    simd: Simd,
    program: Program,
    /// The weights, each moment, and the gradients once they are used.
    stores: Vec<AlignedBuffer>,
    /// A store for the gradient of each use of a shared parameter. It is empty without one.
    use_gradients: AlignedBuffer,
    gates: Vec<f32>,
    /// One buffer per thread.
    scratch: Vec<AlignedBuffer>,
    pool: WorkspacePool,
    workspaces: Vec<WorkspaceStorage>,
    current: usize,
}

struct WorkspaceStorage {
    arena: AlignedBuffer,
    auxiliary: AlignedBuffer,
    lane_mask: AlignedBuffer,
    gates: Vec<f32>,
    image_count: usize,
}

/// Selects one level of a step, for the comparison with a GPU.
#[derive(Clone, Copy)]
pub(in crate::backend) struct Probe {
    /// The level after the plan's last one finishes the updates.
    pub level: usize,
    /// The GPU's rounding of a dense convolution's operands.
    pub round: fn(f32) -> f32,
}

impl CpuExecutable {
    /// It uses as many threads as the current rayon pool has.
    pub fn new(plan: Plan, simd: Simd, normalisation: &Normalisation) -> Result<Self> {
        validation::check_normalisation(&plan, normalisation)?;
        let lanes = plan.options.target.lanes;
        ensure!(
            simd.supports_lanes(lanes),
            "{simd} has no kernels for rows of {lanes} images"
        );
        // Sparse tables store row indices in 32 bits, and a tap may lie past the arena's end.
        let rows = plan.arena_rows;
        i32::try_from(rows).map_err(|_| EngineError::IndexOverflow(rows))?;
        let program = Program::new(&plan, normalisation);
        let layout = &program.layout;
        let allocate_buffers = |count, size| -> Result<Vec<_>> {
            (0..count).map(|_| AlignedBuffer::new(size)).collect()
        };
        let mut modes = plan.parameters.iter().map(|parameter| parameter.update);
        let has_shared = modes.any(|mode| mode == UpdateMode::Separate);
        let store_count = 1 + plan.options.mode.count_moments();
        let mut executable = Self {
            stores: allocate_buffers(store_count, layout.slot_count)?,
            use_gradients: AlignedBuffer::new(usize::from(has_shared) * layout.slot_count)?,
            gates: vec![1.0; plan.gate_count],
            scratch: allocate_buffers(rayon::current_num_threads(), layout.scratch_size)?,
            pool: WorkspacePool::default(),
            workspaces: Vec::new(),
            current: 0,
            plan,
            simd,
            program,
        };
        executable.select_workspace(0).map(|()| executable)
    }

    /// Allocates the gradient store on first use.
    fn get_store(&mut self, store: TensorStore) -> Result<&mut AlignedBuffer> {
        let index = validation::get_store_index(&self.plan, store)?;
        if index == self.stores.len() {
            let size = self.program.layout.slot_count;
            self.stores.push(AlignedBuffer::new(size)?);
        }
        Ok(&mut self.stores[index])
    }

    /// The result is valid until a store is next borrowed.
    fn create_updater(&mut self, step: Step) -> Result<Updater> {
        validation::check_training(&self.plan, step.update)?;
        let moments = match step.update {
            Update::Accumulate => [self.get_store(TensorStore::Gradients)?.as_ptr(); 2],
            Update::Optimize(_) => match &mut self.stores[1..] {
                [first, second, ..] => [first.as_ptr(), second.as_ptr()],
                moments => [moments[0].as_ptr(); 2],
            },
        };
        Ok(Updater {
            weights: self.stores[0].as_ptr(),
            moments,
            use_gradients: self.use_gradients.as_ptr(),
            coefficients: OptimizerCoefficients::new(step),
        })
    }

    /// Records the inputs of a forward pass that its backward pass needs.
    fn begin_forward(&mut self, image_count: usize) {
        let workspace = &mut self.workspaces[self.current];
        let (images, padding) = workspace.lane_mask.as_mut_slice().split_at_mut(image_count);
        images.fill(1.0);
        padding.fill(0.0);
        workspace.gates.clone_from(&self.gates);
        workspace.image_count = image_count;
    }

    /// `step` is required if `levels` includes a backward level.
    fn run_levels(
        &mut self,
        levels: Range<usize>,
        step: Option<Step>,
        arguments: Arguments,
    ) -> Result {
        let updater = step.map(|step| self.create_updater(step)).transpose()?;
        let (program, simd) = (&self.program, self.simd);
        let workspace = &mut self.workspaces[self.current];
        let arena = workspace.arena.as_ptr();
        let context = Context {
            lanes: self.plan.options.target.lanes,
            blocks: self.plan.options.count_blocks(),
            arena,
            auxiliary: workspace.auxiliary.as_ptr(),
            weights: (updater.as_ref())
                .map_or_else(|| self.stores[0].as_ptr(), |updater| updater.weights),
            lane_mask: workspace.lane_mask.as_ptr(),
            // Each task replaces this.
            scratch: arena,
            norms: &program.layout.norms,
            gates: &workspace.gates,
            image_count: workspace.image_count,
            updater: updater.as_ref(),
            arguments: &arguments,
        };
        let [start, end] = [levels.start, levels.end].map(|level| program.level_starts[level]);
        let tasks = &program.tasks[start..end];
        run_tasks(tasks, &mut self.scratch, |task, scratch| {
            let ((job, op), scratch) = (&program.jobs[task.job], scratch.as_ptr());
            if arguments.selected.is_none_or(|selected| selected[*op]) {
                // SAFETY: this is the task contract. The buffers were allocated for `program`, and
                // are borrowed until `run_tasks` returns. That runs each task once, orders the
                // levels, and gives each thread its own scratch. `new` checked the lanes.
                unsafe { simd.run_task(job, task.index, &Context { scratch, ..context }) };
            }
        });
        Ok(())
    }

    /// Runs a train step or an evaluation. `options` supplies the remaining arguments.
    fn run_batch(
        &mut self,
        levels: Option<Range<usize>>,
        batch: Batch,
        step: Option<Step>,
        options: Arguments,
    ) -> Result<MetricSums> {
        validation::check_step(&self.plan, batch, step)?;
        self.begin_forward(batch.labels.len());
        let end = step.map_or(self.plan.count_forward_levels(), |_| self.count_levels());
        let arguments = Arguments {
            pixels: batch.pixels,
            labels: batch.labels,
            training: step.map(|step| (step.seed, step.index)),
            ..options
        };
        self.run_levels(levels.unwrap_or(0..end), step, arguments)?;
        let auxiliary = self.workspaces[self.current].auxiliary.as_slice();
        Ok(self.program.loss.sum_metrics(auxiliary, batch.labels.len()))
    }

    fn count_levels(&self) -> usize {
        self.program.level_starts.len() - 1
    }

    /// The range of a buffer's floats in the arena.
    fn locate_buffer(&self, id: BufferId) -> Range<usize> {
        let lanes = self.plan.options.target.lanes;
        let rows = self.plan[id].get_rows();
        rows.start * lanes..rows.end * lanes
    }

    /// The metrics are valid only after the loss's level has run.
    pub(in crate::backend) fn run_level(
        &mut self,
        batch: Batch,
        step: Option<Step>,
        probe: Probe,
    ) -> Result<MetricSums> {
        let options = Arguments {
            round_operand: Some(probe.round),
            ..Arguments::default()
        };
        self.run_batch(Some(probe.level..probe.level + 1), batch, step, options)
    }

    pub(in crate::backend) fn get_arena(&mut self) -> &mut [f32] {
        self.workspaces[self.current].arena.as_mut_slice()
    }

    /// Returns `[mean, mean_error, inverse_std]`. `channel` counts through all norms.
    pub(in crate::backend) fn read_statistics(&self, channel: usize) -> [f32; 3] {
        let auxiliary = self.workspaces[self.current].auxiliary.as_slice();
        let start = self.program.layout.norms[channel].statistics;
        let values = Statistics::from_slice(&auxiliary[start..]);
        [values.mean, values.mean_error, values.inverse_std]
    }
}

impl Backend for CpuExecutable {
    fn get_workspace_pool(&mut self) -> &mut WorkspacePool {
        &mut self.pool
    }

    fn select_workspace(&mut self, slot: usize) -> Result {
        let options = &self.plan.options;
        while self.workspaces.len() <= slot {
            self.workspaces.push(WorkspaceStorage {
                arena: AlignedBuffer::new(self.plan.arena_rows * options.target.lanes)?,
                auxiliary: AlignedBuffer::new(self.program.layout.auxiliary_size)?,
                lane_mask: AlignedBuffer::new(options.count_blocks() * options.target.lanes)?,
                gates: self.gates.clone(),
                image_count: 0,
            });
        }
        self.current = slot;
        Ok(())
    }

    fn get_image_count(&self) -> usize {
        self.workspaces[self.current].image_count
    }

    fn run_forward_phase(&mut self, images: Images, training: Option<(u64, u64)>) -> Result {
        self.begin_forward(validation::check_images(&self.plan, images)?);
        let mut arguments = Arguments::default();
        if let Images::Bytes(pixels) = images {
            arguments.pixels = pixels;
        }
        let levels = self.plan.get_phase_levels(Phase::Forward);
        arguments.training = training;
        self.run_levels(levels, None, arguments)
    }

    fn run_backward_phases(&mut self, step: Step) -> Result {
        let arguments = Arguments {
            training: Some((step.seed, step.index)),
            ..Arguments::default()
        };
        let levels = self.plan.count_forward_levels()..self.count_levels();
        self.run_levels(levels, Some(step), arguments)
    }

    fn run_step(&mut self, source: BatchSource, step: Option<Step>) -> Result<Option<MetricSums>> {
        let BatchSource::Pixels(batch) = source else {
            return Err(EngineError::RequiresGpu("a batch of sample descriptors"));
        };
        let metrics = self.run_batch(None, batch, step, Arguments::default())?;
        Ok(Some(metrics))
    }

    fn apply_gradient_store(&mut self, optimizer: Optimizer, index: u64) -> Result {
        self.get_store(TensorStore::Gradients)?;
        let updater = self.create_updater(Step::new(0, index, Update::Optimize(optimizer)))?;
        let gradients = self.stores.last_mut().expect("it was allocated");
        let gradients = gradients.as_mut_slice();
        let ranges = self.program.layout.trained_slots.par_iter();
        ranges.for_each(|slots| {
            let chunks = gradients[slots.clone()].par_chunks(UPDATE_SLOTS);
            chunks.enumerate().for_each(|(index, chunk)| {
                // SAFETY: the ranges and their chunks are disjoint, and the optimizer accesses only
                // the weights and the plan's moments, which precede `gradients`.
                unsafe { updater.apply_gradients(slots.start + index * UPDATE_SLOTS, chunk, 1.0) };
            });
        });
        gradients.fill(0.0);
        Ok(())
    }

    fn read_buffer(&mut self, id: BufferId) -> Result<Vec<f32>> {
        let workspace = &self.workspaces[self.current];
        let rows = &workspace.arena.as_slice()[self.locate_buffer(id)];
        let image_count = workspace.image_count;
        Ok(transpose_to_images(&self.plan, id, rows, image_count))
    }

    fn write_buffer(&mut self, id: BufferId, values: &[f32], padding: Padding) -> Result {
        let range = self.locate_buffer(id);
        let rows = &mut self.workspaces[self.current].arena.as_mut_slice()[range];
        transpose_to_rows(&self.plan, id, values, padding, rows);
        Ok(())
    }

    fn write_store(&mut self, store: TensorStore, tensors: &Tensors) -> Result {
        validation::check_tensors(&self.plan, tensors)?;
        let store = self.get_store(store)?.as_ptr();
        let (placements, parameters) = (&self.program.layout.placements, &self.plan.parameters);
        let entries = (placements, parameters, tensors).into_par_iter();
        entries.for_each(|(placement, parameter, values)| {
            // SAFETY: the builder gave each parameter its own slots, and `self` is borrowed.
            unsafe { placement.write_values(parameter, values, store) };
        });
        Ok(())
    }

    fn write_gates(&mut self, gates: &[f32]) -> Result {
        self.gates.copy_from_slice(gates);
        Ok(())
    }
}

impl Executable for CpuExecutable {
    fn get_plan(&self) -> &Plan {
        &self.plan
    }

    fn read_tensors(&mut self, store: TensorStore) -> Result<Tensors> {
        self.get_store(store)?;
        let slots = self.stores[validation::get_store_index(&self.plan, store)?].as_slice();
        let entries = (&self.program.layout.placements, &self.plan.parameters).into_par_iter();
        let tensors = entries.map(|(placement, parameter)| placement.read_values(parameter, slots));
        Ok(tensors.collect())
    }

    fn read_weights(&mut self, ids: &[ParameterId]) -> Result<Vec<(ParameterId, Vec<f32>)>> {
        let read_parameter = |&id: &ParameterId| {
            let placement = &self.program.layout.placements[id.to_index()];
            let slots = self.stores[0].as_slice();
            (id, placement.read_values(&self.plan[id], slots))
        };
        Ok(ids.iter().map(read_parameter).collect())
    }

    fn write_weights(&mut self, tensors: &[(ParameterId, Vec<f32>)]) -> Result {
        self.pool.invalidate_workspaces();
        let slots = self.stores[0].as_mut_slice();
        for &(id, ref values) in tensors {
            validation::check_tensor(&self.plan, id, values)?;
            let parameter = &self.plan[id];
            let placement = &self.program.layout.placements[id.to_index()];
            placement.visit_slots(parameter, |index, slot| slots[slot] = values[index]);
        }
        Ok(())
    }

    fn evaluate_operations(&mut self, batch: Batch, selected: &[bool]) -> Result<MetricSums> {
        let (actual, expected) = (selected.len(), self.plan.iter_ops().count());
        ensure!(
            actual == expected,
            "expected a flag for each of {expected} operations, got {actual}"
        );
        // Another workspace does not hold the results that would be skipped.
        let previous = self.current;
        let options = Arguments {
            selected: (self.select_free_workspace()? == previous).then_some(selected),
            ..Arguments::default()
        };
        self.run_batch(None, batch, None, options)
    }
}
