//! Times the library's entry points, in milliseconds, on the given networks.
//!
//!     cargo run --release --example timing ventral.net densenet.net

use std::error::Error;
use std::time::Instant;

use candle_core::{DType, Device::Cpu, Tensor};
use netc::backend::Batch;
use netc::train::{Device, DeviceChoice, Inference, Model, Trainer};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BATCH_SIZE: usize = 32;

/// Prints the minimum time of `repeat_count` calls, and returns the last result.
fn time_operation<T>(
    label: &str,
    repeat_count: usize,
    mut operation: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (mut min_seconds, mut result) = (f64::MAX, None);
    for _ in 0..repeat_count {
        let start = Instant::now();
        result = Some(operation()?);
        min_seconds = min_seconds.min(start.elapsed().as_secs_f64());
    }
    println!("  {label:32} {:10.1}", 1e3 * min_seconds);
    Ok(result.ok_or("nothing was timed")?)
}

fn main() -> Result<()> {
    let device = Device::open(DeviceChoice::Auto)?;
    for file in std::env::args().skip(1) {
        println!("{file}");
        let load = || Ok(netc::source::load(file.as_ref(), &[])?.network);
        let network = time_operation("source::load", 1, load)?;
        let model = time_operation("Model::random", 1, || {
            Ok(Model::random(network.clone(), 0)?)
        })?;
        let (input, optimizer) = (model.input(), model.recipe().optimizer);
        let pixels: Vec<u8> = (0..BATCH_SIZE * input.units())
            .map(|index| (index % 251) as u8)
            .collect();
        let shape = (BATCH_SIZE, input.channels, input.height, input.width);
        let images = Tensor::from_slice(&pixels, shape, &Cpu)?;

        for batch in [1, BATCH_SIZE] {
            let start = || Ok(Inference::new(&model, &device, batch, &[])?);
            let mut inference =
                time_operation(&format!("Inference::new, batch {batch}"), 1, start)?;
            let images = images.narrow(0, 0, batch)?;
            let forward = || Ok(inference.forward(&images)?);
            time_operation(&format!("Inference::forward, batch {batch}"), 3, forward)?;
        }
        let (rule, copy) = (optimizer.rule, || model.clone());
        let start = || Ok(Trainer::new(copy(), &device, BATCH_SIZE, rule, 0, &[])?);
        let mut trainer = time_operation("Trainer::new", 1, start)?;
        let batch = Batch {
            pixels: &pixels,
            labels: &[0; BATCH_SIZE],
        };
        let step = || Ok(trainer.step(batch, 0, optimizer)?);
        time_operation("Trainer::step", 3, step)?;
        time_operation("Trainer::step_with", 3, || {
            Ok(trainer.step_with(&pixels, 0, optimizer, |outputs| outputs.sqr()?.mean_all())?)
        })?;
        drop(trainer);

        let module = time_operation("Model::to_candle", 1, || {
            Ok(model.to_candle(DType::F32, &Cpu)?)
        })?;
        let images = model.normalise(&(images.to_dtype(DType::F32)? / 255.0)?)?;
        time_operation("its forward and backward passes", 1, || {
            Ok(module
                .training(0, 0)
                .features(&images)?
                .mean_all()?
                .backward()?)
        })?;
    }
    Ok(())
}
