//! A `.net` backbone under a candle head and a custom loss: it learns to predict each image's mean
//! colour, with a penalty on its activity. The backbone runs compiled throughout.
//!
//!     cargo run --release --example backbone

use std::error::Error;

use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::{AdamW, Module, Optimizer, VarBuilder, VarMap, loss};
use netc::data::{Pass, Source, Split};
use netc::train::{Device, DeviceChoice, Inference, Model, Trainer};

const NETWORK: &str = "
    input retina { shape: [3, 16, 16] }
    area V1 {
      layer L4 { channels: 8 }
      layer L23 { channels: 16 }
      L4 -> L23 { kernel: 3, stride: 2, sigma: 0.5 }
    }
    retina -> V1.L4 { kernel: 3, stride: 2 }
    readout V1.L23 { classes: 16, stages: [avgpool(global)] }
";
const BATCH_SIZE: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    let images = Source::find("shapes", &mut |_| {})?;
    let mut model = Model::random(netc::source::parse("v1.net", NETWORK)?.network, 0)?;
    let images = images.open(Split::Train, model.input(), Some(60 * BATCH_SIZE))?;
    model.normalisation = images.normalisation()?;

    let (device, variables) = (Device::open(DeviceChoice::Cpu)?, VarMap::new());
    let head = candle_nn::linear(16, 3, VarBuilder::from_varmap(&variables, DType::F32, &Cpu))?;
    let mut head_optimizer = AdamW::new_lr(variables.all_vars(), 0.02)?;
    let mut optimizer = model.recipe().optimizer;
    optimizer.lr = 0.02;
    let mut backbone = Trainer::new(model, &device, BATCH_SIZE, optimizer.rule, 0, &[])?;

    let (pass, mut losses) = (Pass::plain(&images, BATCH_SIZE), Vec::new());
    pass.for_each(0..pass.batches(), |batch| {
        let images = Tensor::from_slice(batch.pixels, (BATCH_SIZE, 3, 16, 16), &Cpu)?;
        let colours = (images.to_dtype(DType::F32)?.mean((2, 3))? / 255.0)?;
        let (loss, gradients) =
            backbone.step_with(batch.pixels, losses.len(), optimizer, |features| {
                loss::mse(&head.forward(features)?, &colours)? + features.abs()?.mean_all()? * 0.01
            })?;
        losses.push(loss);
        Ok::<_, Box<dyn Error>>(head_optimizer.step(&gradients)?)
    })?;
    println!(
        "the loss changed from {:.4} to {:.4}",
        losses[0],
        losses[losses.len() - 1]
    );

    let mut compiled = Inference::new(backbone.model()?, &device, BATCH_SIZE, &[])?;
    pass.for_each(0..1, |batch| {
        let image =
            Tensor::from_slice(batch.pixels, (BATCH_SIZE, 3, 16, 16), &Cpu)?.narrow(0, 0, 1)?;
        let predicted = head.forward(&compiled.forward(&image)?)?.to_vec2::<f32>()?;
        let colour = (image.to_dtype(DType::F32)?.mean((2, 3))? / 255.0)?.to_vec2::<f32>()?;
        println!(
            "mean colour {:.2?}, predicted {:.2?}",
            colour[0], predicted[0]
        );
        Ok::<_, Box<dyn Error>>(())
    })?;
    Ok(())
}
