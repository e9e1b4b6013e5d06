//! A program loaded on a GPU: its arrays, its kernels and its graphs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use itertools::Itertools;
use rayon::prelude::*;

use super::array::DeviceArray;
use super::device::Cuda;
use super::input_pipeline::InputPipeline;
use super::kernel::{Kernel, Precision};
use super::program::{GraphKind, Node, Program, Tuning};
use super::raw::{Graph, KernelLaunch, fill_bytes};
use super::records::{Launch, MAP_PHASE, NORM_PHASE, THREADS};
use super::workspace::{WorkspaceStorage, convert_to_bf16};
use crate::backend::executable::Backend;
use crate::backend::transpose::{Padding, transpose_to_images, transpose_to_rows};
use crate::backend::workspace::WorkspacePool;
use crate::backend::{Batch, BatchSource, CudaError, EngineError, Executable, Images};
use crate::backend::{
    LaunchProfile, MetricSums, Normalisation, Step, TensorStore, Update, validation,
};
use crate::ir::ParameterId;
use crate::lower::plan::BufferId;
use crate::lower::{Plan, Tensors};
use crate::network::Optimizer;

type Result<T = (), E = EngineError> = std::result::Result<T, E>;

/// Profiling reports the last of these steps, when the graph is uploaded and the caches are warm.
const PROFILED_STEP_COUNT: usize = 3;

/// Selects a graph and the addresses that its nodes hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GraphKey {
    pub kind: GraphKind,
    slot: usize,
    accumulates: bool,
}

/// Runs a plan on a GPU. Results do not depend on how the GPU schedules nodes or blocks.
pub struct CudaExecutable {
    pub(super) cuda: Cuda,
    pub(super) program: Program,
    pub(super) normalisation: Normalisation,
    /// Built on first use, and dropped before the functions and arrays that they use.
    graphs: HashMap<GraphKey, Graph>,
    /// Each with the bytes of its dynamic shared memory.
    functions: BTreeMap<Kernel, (CudaFunction, u32)>,
    stream: Arc<CudaStream>,
    input_pipeline: InputPipeline,
    tables: DeviceArray<i32>,
    partial_gradients: DeviceArray<f32>,
    statistics: DeviceArray<[f32; 4]>,
    norm_sums: DeviceArray<[f32; 2]>,
    split_sums: DeviceArray<[f32; 4]>,
    split_counters: DeviceArray<u32>,
    /// The operand of dense convolutions in bf16. Every update refreshes it.
    pub(super) bf16_weights: Option<DeviceArray<u16>>,
    /// The weights, each moment, and the gradients once they are used.
    pub(super) stores: Vec<DeviceArray<f32>>,
    gates: Vec<f32>,
    pool: WorkspacePool,
    workspaces: Vec<WorkspaceStorage>,
    slot: usize,
}

impl CudaExecutable {
    #[cfg(feature = "internals")]
    pub fn new(plan: Plan, cuda: Cuda, normalisation: &Normalisation) -> Result<Self> {
        Self::with_tuning(plan, cuda, normalisation, &Tuning::default())
    }

    pub fn with_tuning(
        plan: Plan,
        cuda: Cuda,
        normalisation: &Normalisation,
        tuning: &Tuning,
    ) -> Result<Self> {
        validation::check_normalisation(&plan, normalisation)?;
        let program = Program::new(plan, cuda.precision, cuda.multiprocessor_count, tuning)?;
        let (tables, length) = (&program.tables, program.layout.length);
        let store_count = 1 + program.plan.options.mode.count_moments();
        let is_bf16 = cuda.precision == Precision::Bf16;
        let required_bytes = tables.count_bytes()
            + program.plan.arena_rows * program.format.count_row_bytes()
            + length * (4 * store_count + 2 * usize::from(is_bf16))
            + InputPipeline::count_device_bytes(&program);
        let stream = &cuda.gpu.create_stream(required_bytes)?;
        let load_kernel = |kernel| {
            let function = cuda.gpu.load_kernel(stream, kernel, program.format)?;
            Ok((kernel, function))
        };
        let functions = program.list_kernels().into_par_iter().map(load_kernel);
        let bf16_weights = is_bf16.then(|| DeviceArray::new(stream, length));
        let stores = (0..store_count).map(|_| DeviceArray::new(stream, length));
        let mut executable = Self {
            cuda,
            normalisation: normalisation.clone(),
            graphs: HashMap::new(),
            functions: functions.collect::<Result<_>>()?,
            stream: stream.clone(),
            input_pipeline: InputPipeline::new(cuda.gpu, stream, &program)?,
            tables: DeviceArray::new(stream, tables.words.len())?,
            partial_gradients: DeviceArray::new(stream, tables.gradient_count)?,
            statistics: DeviceArray::new(stream, tables.statistics_count)?,
            norm_sums: DeviceArray::new(stream, tables.norm_sum_count)?,
            split_sums: DeviceArray::new(stream, tables.split_sum_count)?,
            split_counters: DeviceArray::new(stream, tables.split_counter_count)?,
            bf16_weights: bf16_weights.transpose()?,
            stores: stores.collect::<Result<_, _>>()?,
            gates: vec![1.0; program.plan.gate_count],
            pool: WorkspacePool::default(),
            workspaces: vec![WorkspaceStorage::new(stream, &program, normalisation)?],
            slot: 0,
            program,
        };
        (executable.tables).write_values(0, &executable.program.tables.words)?;
        Ok(executable)
    }

    #[cfg(feature = "internals")]
    pub fn list_kernels(&self) -> Vec<Kernel> {
        self.program.list_kernels()
    }

    pub(super) fn borrow_workspace(&mut self) -> (&mut WorkspaceStorage, &Program) {
        (&mut self.workspaces[self.slot], &self.program)
    }

    /// Fills every array that a step computes with NaN, so that a premature read is detected.
    pub(super) fn poison_workspace(&mut self) -> Result<(), CudaError> {
        fill_bytes(&mut self.partial_gradients.bytes, 0xff)?;
        fill_bytes(&mut self.statistics.bytes, 0xff)?;
        fill_bytes(&mut self.norm_sums.bytes, 0xff)?;
        fill_bytes(&mut self.split_sums.bytes, 0xff)?;
        self.workspaces[self.slot].reset_arrays(&self.program, &self.normalisation)
    }

    /// Returns the index of `store`, and allocates the gradient store on first use.
    fn prepare_store(&mut self, store: TensorStore) -> Result<usize> {
        let index = validation::get_store_index(&self.program.plan, store)?;
        if index == self.stores.len() {
            (self.stores).push(DeviceArray::new(&self.stream, self.program.layout.length)?);
        }
        Ok(index)
    }

    /// Frees the gradient store, and the graphs that may hold its address.
    pub(super) fn free_gradient_store(&mut self) {
        self.graphs.clear();
        (self.stores).truncate(1 + self.program.plan.options.mode.count_moments());
    }

    /// Writes `values`, in the device's layout, to store `index` from `offset`.
    pub(super) fn write_packed_store(
        &mut self,
        index: usize,
        offset: usize,
        values: &[f32],
    ) -> Result<(), CudaError> {
        if let (0, Some(weights)) = (index, &mut self.bf16_weights) {
            weights.write_values(offset, &convert_to_bf16(values))?;
        }
        self.stores[index].write_values(offset, values)
    }

    fn describe_launch<'a>(&'a self, key: GraphKey, node: &'a Node) -> KernelLaunch<'a> {
        let get_store = |index: usize| self.stores.get(index).map_or_default(|s| s.get_pointer(0));
        let gradient_store = get_store(1 + self.program.plan.options.mode.count_moments());
        let (workspace, is_training) = (&self.workspaces[key.slot], key.kind.is_training());
        let parameter = Launch {
            tables: self.tables.get_pointer(0),
            arena: workspace.arena.get_pointer(0),
            affines: workspace.affines.get_pointer(0),
            mean_residuals: workspace.mean_residuals.get_pointer(0),
            weights: get_store(0),
            first_moments: [get_store(1), gradient_store][usize::from(key.accumulates)],
            second_moments: get_store(2),
            operand_weights: match &self.bf16_weights {
                Some(weights) => weights.get_pointer(0),
                None => self.stores[0].get_pointer(0),
            },
            gradients: match key.kind {
                GraphKind::Update => gradient_store,
                _ => self.partial_gradients.get_pointer(0),
            },
            statistics: self.statistics.get_pointer(0),
            norm_sums: self.norm_sums.get_pointer(0),
            split_sums: self.split_sums.get_pointer(0),
            split_counters: self.split_counters.get_pointer(0),
            image_blocks: self.program.plan.options.count_blocks() as i32,
            is_training: is_training.into(),
            phases: MAP_PHASE | (NORM_PHASE * i32::from(is_training)),
            block_jobs: node.block_jobs,
            ..self.input_pipeline.get_pointers()
        };
        let (function, shared_bytes) = &self.functions[&node.kernel];
        KernelLaunch {
            function,
            config: LaunchConfig {
                grid_dim: (node.blocks as u32, 1, 1),
                block_dim: (THREADS as u32, 1, 1),
                shared_mem_bytes: *shared_bytes,
            },
            parameter,
            dependencies: &node.dependencies,
            is_low_priority: node.kernel.is_weight_gradient(),
        }
    }

    /// Enqueues the upload of the arguments of graph `kind`. `source` must have been validated.
    /// `dropout` is the seed and the step index in training.
    fn upload_arguments(
        &mut self,
        kind: GraphKind,
        source: BatchSource,
        dropout: Option<(u64, u64)>,
        step: Option<Step>,
    ) -> Result<GraphKey> {
        if let Some(step) = step {
            validation::check_training(&self.program.plan, step.update)?;
        }
        let accumulates = step.is_some_and(|step| matches!(step.update, Update::Accumulate));
        if accumulates {
            self.prepare_store(TensorStore::Gradients)?;
        }
        let (slot, workspace) = (self.slot, &mut self.workspaces[self.slot]);
        let is_forward = !matches!(kind, GraphKind::Backward | GraphKind::Update);
        if is_forward {
            workspace.gates.clone_from(&self.gates);
        }
        let image_count =
            (self.input_pipeline).upload_step(source, dropout, step, &workspace.gates)?;
        if is_forward {
            workspace.image_count = image_count;
        }
        Ok(GraphKey {
            kind,
            slot,
            accumulates,
        })
    }

    /// Validates the inputs of a train step or an evaluation, and enqueues their upload.
    pub(super) fn upload_step(
        &mut self,
        source: BatchSource,
        step: Option<Step>,
    ) -> Result<GraphKey> {
        let plan = &self.program.plan;
        let count = self.input_pipeline.count_cached_images();
        match source {
            BatchSource::Pixels(batch) => validation::check_step(plan, batch, step),
            BatchSource::DeviceCache(samples) => {
                validation::check_samples(plan, samples, count, step)
            }
            BatchSource::Windows(windows, samples) => {
                validation::check_windows(plan, windows, samples, step)
            }
        }?;
        let kind = step.map_or(GraphKind::Evaluation, |_| GraphKind::TrainStep);
        self.upload_arguments(kind, source, step.map(|step| (step.seed, step.index)), step)
    }

    fn instantiate_graph(
        &self,
        key: GraphKey,
        nodes: &[Node],
        timestamps: Option<&DeviceArray<[u64; 2]>>,
    ) -> Result<Graph, CudaError> {
        let launches = nodes.iter().enumerate().map(|(index, node)| {
            let mut launch = self.describe_launch(key, node);
            launch.parameter.timestamps = timestamps.map_or_default(|all| all.get_pointer(index));
            launch
        });
        let properties = &self.cuda.gpu.properties;
        Ok(Graph::new(&self.stream, properties, launches)?)
    }

    fn launch_graph(&mut self, key: GraphKey) -> Result<(), CudaError> {
        if !self.graphs.contains_key(&key) {
            let graph = self.instantiate_graph(key, &self.program.build_graph(key.kind), None)?;
            self.graphs.insert(key, graph);
        }
        // SAFETY: `self` owns the functions and arrays, and dropping the graph waits for it. The
        // tables and the validated arguments keep every access within those arrays.
        Ok(unsafe { self.graphs[&key].launch_nodes() }?)
    }

    /// Runs a graph that has no loss, and waits for it. Only a forward pass on bytes has `pixels`.
    fn run_unlabelled_graph(
        &mut self,
        kind: GraphKind,
        (pixels, image_count): (&[u8], usize),
        dropout: Option<(u64, u64)>,
        step: Option<Step>,
    ) -> Result {
        let labels = &vec![0; image_count];
        let source = BatchSource::Pixels(Batch { pixels, labels });
        let key = self.upload_arguments(kind, source, dropout, step)?;
        let result = self.launch_graph(key);
        Ok(self.input_pipeline.discard_last_step().and(result)?)
    }

    /// Launches `node` outside its graph, and waits for it. Forward channel jobs run only `phases`.
    pub(super) fn launch_node(
        &self,
        key: GraphKey,
        node: &Node,
        phases: i32,
    ) -> Result<(), CudaError> {
        let mut launch = self.describe_launch(key, node);
        launch.parameter.phases &= phases;
        let mut builder = self.stream.launch_builder(launch.function);
        // SAFETY: as in `launch_graph`, and every kernel takes one `Launch`.
        unsafe { builder.arg(&launch.parameter).launch(launch.config) }?;
        Ok(self.stream.synchronize()?)
    }
}

impl Backend for CudaExecutable {
    fn get_workspace_pool(&mut self) -> &mut WorkspacePool {
        &mut self.pool
    }

    fn select_workspace(&mut self, slot: usize) -> Result {
        while self.workspaces.len() <= slot {
            let workspace = WorkspaceStorage::new(&self.stream, &self.program, &self.normalisation);
            self.workspaces.push(workspace?);
        }
        self.slot = slot;
        Ok(())
    }

    fn get_image_count(&self) -> usize {
        self.workspaces[self.slot].image_count
    }

    fn run_forward_phase(&mut self, images: Images, training: Option<(u64, u64)>) -> Result {
        let image_count = validation::check_images(&self.program.plan, images)?;
        let pixels = match images {
            Images::Bytes(pixels) => pixels,
            Images::Floats(_) => &[],
        };
        let kind = training.map_or(GraphKind::Inference, |_| GraphKind::Forward);
        self.run_unlabelled_graph(kind, (pixels, image_count), training, None)
    }

    fn run_backward_phases(&mut self, step: Step) -> Result {
        let (image_count, dropout) = (self.get_image_count(), Some((step.seed, step.index)));
        self.run_unlabelled_graph(GraphKind::Backward, (&[], image_count), dropout, Some(step))
    }

    fn run_step(&mut self, source: BatchSource, step: Option<Step>) -> Result<Option<MetricSums>> {
        let key = self.upload_step(source, step)?;
        Ok(self.launch_graph(key).map(|()| None)?)
    }

    fn apply_gradient_store(&mut self, optimizer: Optimizer, index: u64) -> Result {
        let store = self.prepare_store(TensorStore::Gradients)?;
        let step = Some(Step::new(0, index, Update::Optimize(optimizer)));
        self.run_unlabelled_graph(GraphKind::Update, (&[], 0), None, step)?;
        Ok(fill_bytes(&mut self.stores[store].bytes, 0)?)
    }

    fn read_buffer(&mut self, id: BufferId) -> Result<Vec<f32>> {
        let (workspace, program) = self.borrow_workspace();
        let rows = workspace.read_rows(program, id)?;
        let image_count = workspace.image_count;
        Ok(transpose_to_images(&program.plan, id, &rows, image_count))
    }

    fn write_buffer(&mut self, id: BufferId, values: &[f32], padding: Padding) -> Result {
        let (workspace, program) = self.borrow_workspace();
        let mut rows = vec![0.0; program.plan[id].get_rows().len() * program.format.lanes];
        transpose_to_rows(&program.plan, id, values, padding, &mut rows);
        Ok(workspace.write_rows(program, id, &rows)?)
    }

    fn write_store(&mut self, store: TensorStore, tensors: &Tensors) -> Result {
        validation::check_tensors(&self.program.plan, tensors)?;
        let index = self.prepare_store(store)?;
        let (plan, layout) = (&self.program.plan, &self.program.layout);
        let packed = layout.pack_tensors(plan, tensors);
        Ok(self.write_packed_store(index, 0, &packed)?)
    }

    fn write_gates(&mut self, gates: &[f32]) -> Result {
        self.gates.copy_from_slice(gates);
        Ok(())
    }
}

impl Executable for CudaExecutable {
    fn get_plan(&self) -> &Plan {
        &self.program.plan
    }

    fn read_tensors(&mut self, store: TensorStore) -> Result<Tensors> {
        let index = self.prepare_store(store)?;
        let (plan, layout) = (&self.program.plan, &self.program.layout);
        let packed = self.stores[index].read_values(0, layout.length)?;
        let ids = (0..plan.parameters.len() as u32).into_par_iter();
        let unpack_tensor = |id| layout.unpack_tensor(plan, ParameterId(id), &packed, 0);
        Ok(ids.map(unpack_tensor).collect())
    }

    fn read_weights(&mut self, ids: &[ParameterId]) -> Result<Vec<(ParameterId, Vec<f32>)>> {
        // The dense kernels come first, so reading only running statistics skips them.
        let (plan, layout) = (&self.program.plan, &self.program.layout);
        let offsets = ids.iter().map(|&id| layout.get_first_offset(id));
        let start = offsets.fold(layout.length, usize::min);
        let packed = self.stores[0].read_values(start, layout.length - start)?;
        let unpack_tensor = |&id| (id, layout.unpack_tensor(plan, id, &packed, start));
        Ok(ids.iter().map(unpack_tensor).collect())
    }

    fn write_weights(&mut self, tensors: &[(ParameterId, Vec<f32>)]) -> Result {
        self.pool.invalidate_workspaces();
        for (id, values) in tensors {
            validation::check_tensor(&self.program.plan, *id, values)?;
            // A matrix interleaves several kernels, so the range that holds this one is read first.
            let offsets = self.program.layout.list_offsets(&self.program.plan, *id);
            let bounds = offsets.iter().map(|&(_, offset)| offset).minmax();
            let Some((start, last)) = bounds.into_option() else {
                continue;
            };
            let mut packed = self.stores[0].read_values(start, last + 1 - start)?;
            offsets
                .into_iter()
                .for_each(|(index, offset)| packed[offset - start] = values[index]);
            self.write_packed_store(0, start, &packed)?;
        }
        Ok(())
    }

    fn submit_step(&mut self, source: BatchSource, step: Option<Step>) -> Result<Vec<MetricSums>> {
        self.prepare_step(step)?;
        self.run_step(source, step)?;
        match self.input_pipeline.is_synchronization_due() {
            true => self.wait_for_metrics(),
            false => Ok(Vec::new()),
        }
    }

    fn wait_for_metrics(&mut self) -> Result<Vec<MetricSums>> {
        Ok(self.input_pipeline.read_metrics()?)
    }

    fn profile_step(&mut self, source: BatchSource, step: Step) -> Result<Vec<LaunchProfile>> {
        self.prepare_step(Some(step))?;
        let nodes = self.program.build_graph(GraphKind::TrainStep);
        let (mut timestamps, mut cached) = (DeviceArray::new(&self.stream, nodes.len())?, None);
        for _ in 0..PROFILED_STEP_COUNT {
            let key = self.upload_step(source, Some(step))?;
            fill_bytes(&mut timestamps.bytes, 0)?;
            let graph = match &cached {
                Some(graph) => graph,
                None => cached.insert(self.instantiate_graph(key, &nodes, Some(&timestamps))?),
            };
            // SAFETY: as in `launch_graph`, and `timestamps` has one element per node.
            unsafe { graph.launch_nodes() }.map_err(CudaError::from)?;
            self.wait_for_metrics()?;
        }
        // The kernels store the complement of the start time.
        let times: Vec<[u64; 2]> = timestamps.read_values(0, nodes.len())?;
        let first_start = times.iter().map(|&[start, _]| !start).min().unwrap_or(0);
        let describe_launch = |(node, [start, end]): (&Node, [u64; 2])| LaunchProfile {
            kernel: node.kernel.get_name(),
            blocks: node.blocks,
            start_us: (!start - first_start) as f64 / 1e3,
            duration_us: end.saturating_sub(!start) as f64 / 1e3,
            roofline_us: node.estimate_roofline(self.cuda.precision) * 1e6,
            layers: self.program.list_subjects(node),
        };
        Ok(nodes.iter().zip(times).map(describe_launch).collect())
    }

    fn get_available_bytes(&self) -> Result<usize> {
        // The other half is reserved for the driver and other processes.
        Ok(self.cuda.gpu.query_free_bytes()? / 2)
    }

    fn upload_dataset(&mut self, pixels: &[u8]) -> Result {
        Ok(self.input_pipeline.upload_dataset(pixels)?)
    }
}
