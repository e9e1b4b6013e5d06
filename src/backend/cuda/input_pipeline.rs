//! Uploads each step's images and arguments, and downloads its metrics. The host queues several
//! steps, and synchronizes only to report progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{bytes_of, cast_slice};
use cudarc::driver::{CudaStream, PinnedHostSlice};

use super::array::DeviceArray;
use super::device::Gpu;
use super::kernel::RowFormat;
use super::program::Program;
use super::records::{self, ACCUMULATE, ADAM, LOSS_IMAGES, Launch, SGD, StepArguments};
use super::resizer::Resizer;
use super::staging::{StagingBuffer, allocate_pinned_bytes};
use crate::backend::optimizer::OptimizerCoefficients;
use crate::backend::{BatchSource, CudaError, MetricSums, SampleDescriptor, Step};
use crate::network::Shape;
use crate::random::Key;

/// The approximate duration of the queued steps.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const MAX_PENDING_STEPS: usize = 64;

/// A step's arguments are its [`StepArguments`], its dropout keys, its gates and its sample descriptors.
const KEYS_OFFSET: usize = size_of::<StepArguments>();

pub(super) struct InputPipeline {
    gpu: &'static Gpu,
    stream: Arc<CudaStream>,
    copy_stream: Arc<CudaStream>,
    input_shape: Shape,
    batch_size: usize,
    format: RowFormat,
    dropout_names: Vec<String>,
    gate_count: usize,
    arguments: DeviceArray<u8>,
    /// One slot of the size of `arguments` per pending step.
    host_arguments: PinnedHostSlice<u8>,
    metrics: DeviceArray<records::MetricSums>,
    metrics_per_step: usize,
    staging_buffers: [StagingBuffer; 2],
    dataset: Option<DeviceArray<u8>>,
    /// Created for the first batch of windows.
    resizer: Option<Resizer>,
    pending_image_counts: Vec<usize>,
    pending_since: Instant,
    max_pending_steps: usize,
}

/// Returns the bytes of a step's arguments, its metric count, and the bytes of its pixels.
fn compute_step_sizes(program: &Program) -> [usize; 3] {
    let (plan, options) = (&program.plan, &program.plan.options);
    let key_bytes = program.tables.dropout_names.len() * size_of::<u64>();
    let gate_bytes = plan.gate_count * size_of::<f32>();
    [
        KEYS_OFFSET + key_bytes + gate_bytes + options.batch * size_of::<SampleDescriptor>(),
        options.count_blocks() * program.format.lanes / LOSS_IMAGES as usize,
        options.batch * plan[plan.input].shape.units(),
    ]
}

impl InputPipeline {
    pub fn count_device_bytes(program: &Program) -> usize {
        let [argument_bytes, metric_count, pixel_bytes] = compute_step_sizes(program);
        let metric_bytes = MAX_PENDING_STEPS * metric_count * size_of::<records::MetricSums>();
        argument_bytes + metric_bytes + 2 * pixel_bytes
    }

    /// `stream` is the one on which the kernels run.
    pub fn new(
        gpu: &'static Gpu,
        stream: &Arc<CudaStream>,
        program: &Program,
    ) -> Result<Self, CudaError> {
        let [argument_bytes, metrics_per_step, pixel_bytes] = compute_step_sizes(program);
        Ok(Self {
            gpu,
            stream: stream.clone(),
            copy_stream: stream.context().new_stream()?,
            input_shape: program.plan[program.plan.input].shape,
            batch_size: program.plan.options.batch,
            format: program.format,
            dropout_names: program.tables.dropout_names.clone(),
            gate_count: program.plan.gate_count,
            arguments: DeviceArray::new(stream, argument_bytes)?,
            host_arguments: allocate_pinned_bytes(stream, MAX_PENDING_STEPS * argument_bytes)?,
            metrics: DeviceArray::new(stream, MAX_PENDING_STEPS * metrics_per_step)?,
            metrics_per_step,
            staging_buffers: StagingBuffer::create_pair(stream, pixel_bytes)?,
            dataset: None,
            resizer: None,
            pending_image_counts: Vec::new(),
            pending_since: Instant::now(),
            max_pending_steps: 1,
        })
    }

    /// Returns the pipeline's fields of the kernel parameter.
    pub fn get_pointers(&self) -> Launch {
        let gates_offset = KEYS_OFFSET + self.dropout_names.len() * size_of::<u64>();
        let samples_offset = gates_offset + self.gate_count * size_of::<f32>();
        Launch {
            step: self.arguments.get_pointer(0),
            dropout_keys: self.arguments.get_pointer(KEYS_OFFSET),
            gates: self.arguments.get_pointer(gates_offset),
            samples: self.arguments.get_pointer(samples_offset),
            metrics: self.metrics.get_pointer(0),
            ..Launch::default()
        }
    }

    pub fn upload_dataset(&mut self, pixels: &[u8]) -> Result<(), CudaError> {
        self.dataset = None;
        let dataset = DeviceArray::new(&self.stream, pixels.len())?;
        self.dataset.insert(dataset).write_values(0, pixels)
    }

    pub fn count_cached_images(&self) -> usize {
        let dataset = self.dataset.as_ref();
        dataset.map_or(0, |dataset| dataset.bytes.len() / self.input_shape.units())
    }

    /// Loads the resize kernel, and enlarges the staging buffers to hold a batch of windows.
    fn create_resizer(&mut self) -> Result<Resizer, CudaError> {
        let (stream, shape) = (&self.stream, self.input_shape);
        // Pending steps may still use the buffers that are replaced.
        stream.synchronize()?;
        let length = self.batch_size * Resizer::count_max_staged_bytes(shape);
        self.staging_buffers = StagingBuffer::create_pair(stream, length)?;
        Resizer::new(self.gpu, stream, self.format, shape, self.batch_size)
    }

    /// Enqueues the work that precedes a graph, and returns the image count. `source` must have
    /// been validated. `dropout` is the seed and the step index.
    pub fn upload_step(
        &mut self,
        source: BatchSource,
        dropout: Option<(u64, u64)>,
        step: Option<Step>,
        gates: &[f32],
    ) -> Result<usize, CudaError> {
        let has_windows = matches!(source, BatchSource::Windows(..));
        let is_first_resize = has_windows && self.resizer.is_none();
        if is_first_resize {
            self.resizer = Some(self.create_resizer()?);
        }
        let resizer = self.resizer.as_ref().filter(|_| has_windows);
        let (stream, slot) = (&self.stream, self.pending_image_counts.len());
        if slot == 0 {
            self.pending_since = Instant::now();
        }
        // The previous step is the last reader of the other staging buffer.
        let previous = &self.staging_buffers[(slot + 1) % 2];
        previous.read_complete.record(stream)?;
        let buffer = &mut self.staging_buffers[slot % 2];
        let (pixels, samples) = match source {
            BatchSource::DeviceCache(samples) => {
                let dataset = self.dataset.as_ref().expect("the samples are validated");
                (dataset, samples.to_vec())
            }
            BatchSource::Windows(windows, samples) => {
                let resizer = resizer.expect("it was created above");
                resizer.upload_windows(windows, buffer, &self.copy_stream)?;
                (&resizer.output, samples.to_vec())
            }
            BatchSource::Pixels(batch) => {
                buffer.upload_parts(&self.copy_stream, &[(0, batch.pixels)])?;
                let labels = batch.labels.iter().enumerate();
                let samples = labels
                    .map(|(i, &label)| SampleDescriptor::from_image(i, label, self.input_shape));
                (&buffer.device, samples.collect())
            }
        };
        let header = StepArguments {
            pixels: pixels.get_pointer(0),
            image_count: samples.len() as i32,
            first_metric: (slot * self.metrics_per_step) as i32,
            ..step.map_or_default(encode_optimizer)
        };
        let derive_key = |name: &String| {
            dropout.map_or(0, |(seed, index)| {
                Key::from_dropout_stage(seed, index, name).to_bits()
            })
        };
        let keys: Vec<u64> = self.dropout_names.iter().map(derive_key).collect();
        let arrays = [cast_slice(&keys), cast_slice(gates), cast_slice(&samples)].concat::<u8>();
        let bytes = [bytes_of(&header), &arrays].concat();
        let offset = slot * self.arguments.bytes.len();
        let pinned = &mut self.host_arguments.as_mut_slice()?[offset..offset + bytes.len()];
        pinned.copy_from_slice(&bytes);
        stream.memcpy_htod(pinned, &mut self.arguments.bytes)?;
        if let Some(resizer) = resizer {
            let buffer = &self.staging_buffers[slot % 2];
            // SAFETY: the validated windows, one per sample, and `header` were just enqueued.
            unsafe { resizer.launch_kernel(buffer, samples.len(), self.get_pointers()) }?;
            // This kernel is in no graph, so the verification at start-up does not reach it.
            if let (true, BatchSource::Windows(windows, _)) = (is_first_resize, source) {
                resizer.verify_output(windows)?;
            }
        }
        self.pending_image_counts.push(samples.len());
        Ok(samples.len())
    }

    /// Waits for the last graph, which computes no metrics.
    pub fn discard_last_step(&mut self) -> Result<(), CudaError> {
        self.pending_image_counts.pop();
        Ok(self.stream.synchronize()?)
    }

    pub fn is_synchronization_due(&self) -> bool {
        self.pending_image_counts.len() >= self.max_pending_steps
    }

    /// Waits for all pending steps, and returns their metrics.
    pub fn read_metrics(&mut self) -> Result<Vec<MetricSums>, CudaError> {
        let image_counts = std::mem::take(&mut self.pending_image_counts);
        if image_counts.is_empty() {
            return Ok(Vec::new());
        }
        let metric_count = image_counts.len() * self.metrics_per_step;
        let metrics = self.metrics.read_values(0, metric_count)?;
        let step_time = self.pending_since.elapsed() / image_counts.len() as u32;
        let step_count = REPORT_INTERVAL.div_duration_f64(step_time) as usize;
        self.max_pending_steps = step_count.clamp(1, MAX_PENDING_STEPS);
        let sum_metrics = |(blocks, image_count): (&[records::MetricSums], _)| MetricSums {
            loss: blocks.iter().map(|block| f64::from(block.loss)).sum(),
            top1: blocks.iter().map(|block| block.top1 as usize).sum(),
            top5: blocks.iter().map(|block| block.top5 as usize).sum(),
            image_count,
        };
        let steps = metrics.chunks(self.metrics_per_step).zip(image_counts);
        Ok(steps.map(sum_metrics).collect())
    }
}

impl Drop for InputPipeline {
    fn drop(&mut self) {
        // cudarc does not track a copy from part of a pinned slice, so one may still be pending.
        let _ = self.stream.context().synchronize();
    }
}

/// Returns the optimizer's fields of a step's arguments.
fn encode_optimizer(step: Step) -> StepArguments {
    match OptimizerCoefficients::new(step) {
        OptimizerCoefficients::Accumulate => StepArguments {
            rule: ACCUMULATE,
            ..Default::default()
        },
        OptimizerCoefficients::Sgd {
            learning_rate,
            weight_decay,
            momentum,
        } => StepArguments {
            rule: SGD,
            learning_rate,
            weight_decay,
            weight_scale: 1.0,
            first_moment_decay: momentum,
            first_moment_gain: 1.0,
            ..Default::default()
        },
        OptimizerCoefficients::Adam {
            learning_rate,
            weight_decay,
            weight_scale,
            one_minus_betas: [first_moment_gain, second_moment_gain],
            second_correction: second_bias_correction,
            epsilon,
        } => StepArguments {
            rule: ADAM,
            learning_rate,
            weight_decay,
            weight_scale,
            first_moment_decay: 1.0 - first_moment_gain,
            first_moment_gain,
            second_moment_decay: 1.0 - second_moment_gain,
            second_moment_gain,
            second_bias_correction,
            epsilon,
            ..Default::default()
        },
    }
}
