//! Runs one step on both back ends, level by level. Each GPU result is compared with the CPU's and
//! then replaced by it, so that every operation has identical inputs.

use std::collections::HashMap;
use std::ops::Range;

use super::report::LayerError;
use crate::backend::cpu::{CpuExecutable, Probe, Simd};
use crate::backend::cuda::executable::{CudaExecutable, GraphKey};
use crate::backend::cuda::kernel::{Kernel, Precision};
use crate::backend::cuda::program::Node;
use crate::backend::cuda::records::{Affine, MAP_PHASE, NORM_PHASE};
use crate::backend::{
    Batch, BatchSource, EngineError, Executable, MetricSums, Step, TensorStore, Update,
};
use crate::lower::plan::{BufferId, Op};
use crate::lower::{Plan, Tensors};

type Result<T = ()> = std::result::Result<T, EngineError>;

/// Fills a buffer before its first write, because a gradient's channels are first written in
/// different levels. It is exact in bf16.
const UNWRITTEN_SENTINEL: f32 = 12352.0;

/// A gradient whose exact value is zero consists of rounding errors. A parameter's error scale is
/// therefore at least this fraction of the largest one, and at least one term of its sum.
const MIN_SCALE_FRACTION: f32 = 0.01;
/// Rounding errors grow with the length of a sum, so the scale grows by one term per this many.
const TERMS_PER_SCALE_UNIT: f32 = 1000.0;

pub(super) struct Lockstep<'a> {
    gpu: &'a mut CudaExecutable,
    /// Its plan has no chains, so that each result can be rounded as the GPU stores it.
    cpu: CpuExecutable,
    /// The CPU's levels for each of the GPU's, and then for the final update.
    cpu_levels: Vec<Range<usize>>,
    /// By buffer. A gradient's entry is unused.
    errors: Vec<LayerError>,
    /// The buffer of values, by its gradient buffer.
    primals: HashMap<BufferId, BufferId>,
    /// For each buffer that the step has written: if it is a gradient, its maximum magnitude so
    /// far. Batch norm's correction can cancel nearly all of a gradient.
    magnitudes: HashMap<BufferId, f32>,
}

/// The maximum absolute difference, and the maximum expected magnitude.
#[derive(Clone, Copy, Default)]
struct ErrorNorm {
    difference: f32,
    magnitude: f32,
}

impl ErrorNorm {
    fn add_values(&mut self, actual: &[f32], expected: &[f32]) {
        for (actual, &expected) in actual.iter().zip(expected) {
            // `min` turns NaN into infinity.
            let difference = (actual - expected).abs().min(f32::INFINITY);
            self.difference = self.difference.max(difference);
            if expected != UNWRITTEN_SENTINEL {
                self.magnitude = self.magnitude.max(expected.abs());
            }
        }
    }

    fn from_values(actual: &[f32], expected: &[f32]) -> Self {
        let mut norm = Self::default();
        norm.add_values(actual, expected);
        norm
    }

    /// Raises `error` to the difference, relative to the larger of the magnitude and `min_scale`.
    fn update_max_error(self, error: &mut f32, min_scale: f32) {
        if self.difference > 0.0 {
            *error = error.max(self.difference / self.magnitude.max(min_scale).min(f32::MAX));
        }
    }
}

impl<'a> Lockstep<'a> {
    pub fn new(gpu: &'a mut CudaExecutable, image_count: usize) -> Result<Self> {
        // The best instruction set has FMA, which gives a view the same bits as on the GPU.
        let (plan, simd) = (&gpu.program.plan, Simd::list_available()[0]);
        let lanes = simd.select_target(image_count).lanes;
        let cpu_plan = plan.clone().reallocate_buffers(image_count, lanes, 0);
        let (cpu_plan, mut cpu_levels) = cpu_plan.split_chains();
        cpu_levels.push(cpu_plan.levels.len()..cpu_plan.levels.len() + 1);
        let buffers = plan.buffers.iter().zip((0..).map(BufferId));
        Ok(Self {
            cpu: CpuExecutable::new(cpu_plan, simd, &gpu.normalisation)?,
            cpu_levels,
            errors: vec![LayerError::default(); plan.buffers.len()],
            primals: HashMap::from_iter(buffers.filter_map(|(b, id)| Some((b.gradient?, id)))),
            magnitudes: HashMap::new(),
            gpu,
        })
    }

    pub fn into_layers(self) -> Vec<LayerError> {
        let errors = self.errors.into_iter().zip((0..).map(BufferId));
        let errors = errors.filter(|(_, id)| !self.primals.contains_key(id));
        Vec::from_iter(errors.map(|(error, id)| LayerError {
            name: self.gpu.program.plan[id].name.clone(),
            ..error
        }))
    }

    /// `stores` has the weights and each moment. Without a `step`, this compares an evaluation.
    pub fn compare_step(&mut self, stores: &[Tensors], batch: Batch, step: Option<Step>) -> Result {
        // The CPU rounds every operand but the weights as it packs them.
        let mut weights = stores[0].clone();
        let round = self.gpu.cuda.precision.get_rounding_function();
        for (index, values) in weights.iter_mut().enumerate() {
            if self.gpu.program.layout.is_dense_kernel(index) {
                values.iter_mut().for_each(|value| *value = round(*value));
            }
        }
        let zeros: Tensors;
        let mut initial = vec![(TensorStore::Weights, &weights)];
        match step.map(|step| step.update) {
            Some(Update::Optimize(_)) => {
                initial.extend((0..).map(TensorStore::Moment).zip(&stores[1..]))
            }
            Some(Update::Accumulate) => {
                zeros = Vec::from_iter(weights.iter().map(|values| vec![0.0; values.len()]));
                initial.push((TensorStore::Gradients, &zeros));
            }
            None => {}
        }
        for &(store, tensors) in &initial {
            self.cpu.write_tensors(store, tensors)?;
            self.gpu.write_tensors(store, tensors)?;
        }
        self.gpu.poison_workspace()?;
        self.magnitudes.clear();

        let key = self.gpu.upload_step(BatchSource::Pixels(batch), step)?;
        let graph = self.gpu.program.build_graph(key.kind);
        let forward_levels = self.gpu.program.plan.count_forward_levels();
        let (mut expected, mut remaining) = (MetricSums::default(), &graph[..]);
        for level in 0..step.map_or(forward_levels, |_| self.cpu_levels.len()) {
            let nodes;
            let count = remaining.partition_point(|node| node.schedule_index.0 == level);
            (nodes, remaining) = remaining.split_at(count);
            for &id in nodes.iter().flat_map(get_written_buffers) {
                self.mark_unwritten(id)?;
            }
            for level in self.cpu_levels[level].clone() {
                expected = self.cpu.run_level(batch, step, Probe { level, round })?;
                self.round_cpu_level(level);
            }
            self.compare_level(key, nodes, batch.labels.len(), &weights)?;
        }

        let mut pending = self.gpu.wait_for_metrics()?;
        let actual = pending.pop().expect("a step is pending");
        let [actual, expected] =
            [actual, expected].map(|sums| [sums.loss as f32, sums.top1 as f32, sums.top5 as f32]);
        let error = &mut self.errors[self.gpu.program.plan.logits.to_index()];
        ErrorNorm::from_values(&actual, &expected).update_max_error(&mut error.forward, 1.0);
        (initial.into_iter()).try_for_each(|(store, tensors)| self.compare_updates(store, tensors))
    }

    fn get_cpu_values(&mut self, id: BufferId) -> &mut [f32] {
        let plan = self.cpu.get_plan();
        let (rows, lanes) = (plan[id].get_rows(), plan.options.target.lanes);
        &mut self.cpu.get_arena()[rows.start * lanes..rows.end * lanes]
    }

    /// Fills buffer `id` with the sentinel, unless this step has written it.
    fn mark_unwritten(&mut self, id: BufferId) -> Result {
        if !self.magnitudes.contains_key(&id) {
            self.get_cpu_values(id).fill(UNWRITTEN_SENTINEL);
            self.magnitudes.insert(id, 0.0);
            let (workspace, program) = self.gpu.borrow_workspace();
            let length = program.plan[id].get_rows().len() * program.format.lanes;
            workspace.write_rows(program, id, &vec![UNWRITTEN_SENTINEL; length])?;
        }
        Ok(())
    }

    /// Rounds the results of the CPU's `level` to the GPU's storage type, and updates `magnitudes`.
    fn round_cpu_level(&mut self, level: usize) {
        let (plan, precision) = (self.cpu.get_plan(), self.gpu.cuda.precision);
        let ops = plan.levels.get(level).into_iter().flatten();
        for id in Vec::from_iter(ops.flat_map(|op| plan.get_access(op).writes)) {
            let is_float = !self.gpu.program.tables.argmax_buffers.contains_key(&id);
            let (values, round) = (self.get_cpu_values(id), precision.get_rounding_function());
            if precision == Precision::Bf16 && is_float {
                values.iter_mut().for_each(|value| *value = round(*value));
            }
            let current = ErrorNorm::from_values(values, values).magnitude;
            if self.primals.contains_key(&id) {
                let magnitude = self.magnitudes.entry(id).or_default();
                *magnitude = magnitude.max(current);
            }
        }
    }

    /// Launches the `nodes` of the level that the CPU has just run.
    fn compare_level(
        &mut self,
        key: GraphKey,
        nodes: &[Node],
        image_count: usize,
        weights: &Tensors,
    ) -> Result {
        let mut last_writers = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            last_writers.extend(get_written_buffers(node).iter().map(|&id| (id, index)));
        }
        for (index, node) in nodes.iter().enumerate() {
            if key.kind.is_training() && !node.statistics_buffers.is_empty() {
                self.gpu.launch_node(key, node, NORM_PHASE)?;
                self.compare_statistics(&node.statistics_buffers, weights)?;
            }
            self.gpu.launch_node(key, node, MAP_PHASE)?;
            let buffers = get_written_buffers(node).iter();
            for &id in buffers.filter(|id| last_writers[id] == index) {
                let (workspace, program) = self.gpu.borrow_workspace();
                let (mut actual, mut norm) =
                    (workspace.read_rows(program, id)?, ErrorNorm::default());
                let ranges =
                    iter_common_ranges([&program.plan, self.cpu.get_plan()], id, image_count);
                let arena = self.cpu.get_arena();
                for [gpu_range, cpu_range] in ranges {
                    norm.add_values(&actual[gpu_range.clone()], &arena[cpu_range.clone()]);
                    actual[gpu_range].copy_from_slice(&arena[cpu_range]);
                }
                let error = match self.primals.get(&id) {
                    Some(primal) => &mut self.errors[primal.to_index()].backward,
                    None => &mut self.errors[id.to_index()].forward,
                };
                norm.update_max_error(error, self.magnitudes[&id]);
                workspace.write_rows(program, id, &actual)?;
            }
        }
        Ok(())
    }

    fn compare_statistics(&mut self, buffers: &[BufferId], weights: &Tensors) -> Result {
        let (workspace, program) = self.gpu.borrow_workspace();
        for (norm, &start) in program.plan.norms.iter().zip(&program.tables.norm_affines) {
            if !buffers.contains(&norm.buffer) || program.plan.is_frozen(norm.scale) {
                continue;
            }
            let count = norm.channels.len();
            let mut affines: Vec<Affine> = workspace.affines.read_values(start, count)?;
            let mut residuals: Vec<f32> = workspace.mean_residuals.read_values(start, count)?;
            let (mut statistics, mut parameters) = (ErrorNorm::default(), ErrorNorm::default());
            for index in 0..count {
                let actual = decompose_affine(affines[index], residuals[index]);
                // The CPU does not store affine 0, the identity.
                let [mean, residual, inverse_std] = self.cpu.read_statistics(start - 1 + index);
                let [scale, shift] =
                    [norm.scale, norm.shift].map(|id| weights[id.to_index()][norm.first + index]);
                let gain = scale * inverse_std;
                let shift = shift - gain * residual;
                affines[index] = Affine {
                    mean,
                    gain,
                    shift,
                    inverse_std,
                };
                residuals[index] = residual;
                let expected = decompose_affine(affines[index], residual);
                statistics.add_values(&actual[0], &expected[0]);
                parameters.add_values(&actual[1], &expected[1]);
            }
            statistics.update_max_error(&mut self.errors[norm.buffer.to_index()].forward, 0.0);
            parameters.update_max_error(&mut self.errors[norm.buffer.to_index()].forward, 0.0);
            workspace.affines.write_values(start, &affines)?;
            workspace.mean_residuals.write_values(start, &residuals)?;
        }
        Ok(())
    }

    /// Compares the changes from `initial`, because an update is small relative to the values.
    fn compare_updates(&mut self, store: TensorStore, initial: &Tensors) -> Result {
        let mut changes = [self.gpu.read_tensors(store)?, self.cpu.read_tensors(store)?];
        for tensors in &mut changes {
            let values = tensors.iter_mut().flatten().zip(initial.iter().flatten());
            values.for_each(|(value, initial)| *value -= initial);
        }
        let tensors = changes[0].iter().zip(&changes[1]);
        let norms = Vec::from_iter(tensors.map(|(gpu, cpu)| ErrorNorm::from_values(gpu, cpu)));
        let max_magnitude = norms.iter().map(|norm| norm.magnitude).fold(0.0, f32::max);
        let plan = self.cpu.get_plan();
        for (norm, owner) in norms.into_iter().zip(find_parameter_owners(plan)) {
            let buffer = &plan[owner];
            let term = buffer.gradient.and_then(|id| self.magnitudes.get(&id));
            let term_count = (plan.options.batch * buffer.shape.count_pixels()) as f32;
            let sum_scale = term.unwrap_or(&0.0) * (term_count / TERMS_PER_SCALE_UNIT).max(1.0);
            let min_scale = sum_scale.max(MIN_SCALE_FRACTION * max_magnitude);
            norm.update_max_error(&mut self.errors[owner.to_index()].parameters, min_scale);
        }
        Ok(())
    }
}

/// Returns the mean and the standard deviation, then the scale and the shift.
fn decompose_affine(affine: Affine, residual: f32) -> [[f32; 2]; 2] {
    let deviation = match affine.inverse_std {
        0.0 => 0.0,
        inverse => inverse.recip(),
    };
    let shift = affine.shift + affine.gain * residual;
    [[affine.mean, deviation], [affine.gain * deviation, shift]]
}

/// Omits buffers that `node` lists as written only to order the graph.
fn get_written_buffers(node: &Node) -> &[BufferId] {
    match node.kernel {
        Kernel::LoadRunningStats => &[],
        Kernel::ChannelForward if node.phases == NORM_PHASE => &[],
        _ => &node.access.writes,
    }
}

/// Covers the first `image_count` images of buffer `id` with ranges that are contiguous both in
/// the GPU's rows of that buffer and in the CPU's arena. `plans` are the GPU's and the CPU's.
fn iter_common_ranges(
    plans: [&Plan; 2],
    id: BufferId,
    image_count: usize,
) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
    let (shape, starts) = (plans[1][id].shape, [0, plans[1][id].start]);
    let lanes = plans.map(|plan| plan.options.target.lanes);
    let channel_rows = plans.map(|plan| plan[id].channel_rows);
    let (length, pixels) = (lanes[0].min(lanes[1]), shape.count_pixels());
    (0..image_count).step_by(length).flat_map(move |image| {
        (0..shape.units()).map(move |unit| {
            [0, 1].map(|side| {
                let channel_start = starts[side] + unit / pixels * channel_rows[side];
                let row = channel_start + image / lanes[side] * pixels + unit % pixels;
                let first = row * lanes[side] + image % lanes[side];
                first..first + length.min(image_count - image)
            })
        })
    })
}

/// Returns the buffer under which each parameter's error is reported.
fn find_parameter_owners(plan: &Plan) -> Vec<BufferId> {
    let mut owners = vec![plan.logits; plan.parameters.len()];
    for op in plan.iter_ops() {
        let Op::ConvForward(conv) = op else { continue };
        for output in &conv.outputs {
            let kernels = output.kernels.iter().map(|kernel| kernel.parameter);
            for id in kernels.chain(output.bias) {
                owners[id.to_index()] = output.buffer;
            }
        }
    }
    for norm in &plan.norms {
        for id in norm.list_parameters() {
            owners[id.to_index()] = norm.buffer;
        }
    }
    owners
}
