//! Timing whole training steps.

use std::time::Instant;

use serde::Serialize;

use super::error::{Result, TrainError};
use super::{Device, Model, Trainer};
use crate::backend::{
    Batch, BatchSource, EngineError, LaunchProfile, SampleDescriptor, Step, Update,
};
use crate::lower::{ExecutionMode, Masks, ParameterTable};
use crate::network::{Network, Optimizer, Shape};
use crate::random::Key;

const WARM_UP_STEP_COUNT: usize = 2;
const SEED: u64 = 0;

#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The median duration of a step.
    pub step_ms: f64,
    pub fastest_ms: f64,
    pub images_per_second: f64,
    /// The duration of initialisation and compilation.
    pub setup_ms: f64,
    pub batch: usize,
    pub steps: usize,
    pub device: String,
}

/// Times `step_count` steps on random images, with random masks.
pub fn benchmark_steps(
    network: Network,
    device: &Device,
    batch_size: usize,
    optimizer: Optimizer,
    step_count: usize,
) -> Result<Timing> {
    if step_count == 0 {
        return Err(TrainError::ZeroValue("the step count"));
    }
    let start = Instant::now();
    let mut workload = Workload::new(network, device, batch_size, optimizer)?;
    let setup_ms = get_elapsed_milliseconds(start);
    let times = (0..WARM_UP_STEP_COUNT + step_count).map(|index| workload.time_step(index));
    let mut times = times.collect::<Result<Vec<_>, _>>()?;
    let times = &mut times[WARM_UP_STEP_COUNT..];
    times.sort_by(f64::total_cmp);
    let step_ms = times[(step_count - 1) / 2].midpoint(times[step_count / 2]);
    Ok(Timing {
        step_ms,
        fastest_ms: times[0],
        images_per_second: batch_size as f64 * 1e3 / step_ms,
        setup_ms,
        batch: batch_size,
        steps: step_count,
        device: device.describe_hardware(),
    })
}

/// Measures the device time of each kernel launch in one step.
pub fn profile_step(
    network: Network,
    device: &Device,
    batch_size: usize,
    optimizer: Optimizer,
) -> Result<Vec<LaunchProfile>> {
    let step = Step::new(SEED, 0, Update::Optimize(optimizer));
    let mut workload = Workload::new(network, device, batch_size, optimizer)?;
    Ok(workload.run_step(0, |trainer, source| {
        trainer.get_executable().profile_step(source, step)
    })?)
}

fn get_elapsed_milliseconds(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// An untrained model and its random batches.
struct Workload {
    trainer: Trainer,
    optimizer: Optimizer,
    shape: Shape,
    class_count: usize,
    pixels: Vec<u8>,
    /// Whether the images are cached on a GPU, as a small data set is in training.
    is_on_device: bool,
}

impl Workload {
    fn new(
        network: Network,
        device: &Device,
        batch_size: usize,
        optimizer: Optimizer,
    ) -> Result<Self> {
        if batch_size == 0 {
            return Err(TrainError::ZeroValue("the batch size"));
        }
        let layout = ParameterTable::new(&network, SEED);
        let moment_count = optimizer.rule.count_moments();
        let mode = ExecutionMode::Training { moment_count };
        device.check_memory(&network, &layout, batch_size, mode)?;
        let masks = Masks::from_seed(&layout, SEED);
        let model = Model::from_initial_weights(network, layout, masks, SEED);
        let (shape, class_count) = (model.input(), model.classes.len());
        let mut trainer = Trainer::new(model, device, batch_size, optimizer.rule, SEED, &[])?;
        let mut pixels = vec![0; batch_size * shape.units()];
        let is_on_device = pixels.len() <= trainer.get_executable().get_available_bytes()?;
        if is_on_device {
            fill_pixels(&mut pixels, Key::new(SEED));
            trainer.get_executable().upload_dataset(&pixels)?;
        }
        Ok(Self {
            trainer,
            optimizer,
            shape,
            class_count,
            pixels,
            is_on_device,
        })
    }

    /// Returns the step's duration in milliseconds.
    fn time_step(&mut self, index: usize) -> Result<f64, EngineError> {
        let optimizer = self.optimizer;
        self.run_step(index, |trainer, source| {
            let start = Instant::now();
            trainer.submit_step(source, index, optimizer)?;
            trainer.get_executable().wait_for_metrics()?;
            Ok(get_elapsed_milliseconds(start))
        })
    }

    /// Each step has new labels: a memorised batch has vanishing gradients, unlike real training.
    fn run_step<T>(&mut self, index: usize, run: impl FnOnce(&mut Trainer, BatchSource) -> T) -> T {
        let key = Key::new(index as u64);
        let label_key = key.fold_name("label");
        let batch_size = self.pixels.len() / self.shape.units();
        let labels = (0..batch_size as u64)
            .map(|image| label_key.fold_index(image).sample_index(self.class_count) as u32);
        if self.is_on_device {
            let to_sample = |(image, label)| SampleDescriptor::from_image(image, label, self.shape);
            let samples: Vec<_> = labels.enumerate().map(to_sample).collect();
            return run(&mut self.trainer, BatchSource::DeviceCache(&samples));
        }
        let labels = &labels.collect::<Vec<_>>();
        fill_pixels(&mut self.pixels, key);
        let pixels = &self.pixels;
        let source = BatchSource::Pixels(Batch { pixels, labels });
        run(&mut self.trainer, source)
    }
}

fn fill_pixels(pixels: &mut [u8], key: Key) {
    for (pixel, index) in pixels.iter_mut().zip(0..) {
        *pixel = key.fold_index(index).sample_index(256) as u8;
    }
}
