//! Forward passes: logits, activations and predicted classes.

#[cfg(feature = "candle")]
use candle_core::{Device::Cpu, Tensor};
use serde::Serialize;

use super::error::Result;
use super::{Device, Model};
use crate::backend::{EngineError, Executable, Images};
use crate::lower::ExecutionMode;
use crate::network::{LayerId, Shape};

/// A model's forward pass, compiled for a device.
///
/// ```
/// use candle_core::{DType, Device::Cpu, Tensor};
/// use netc::train::{Device, DeviceChoice, Inference, Model};
///
/// let network = netc::source::load("ventral.net".as_ref(), &[])?.network;
/// let model = Model::random(network, 0)?;
/// let layers = model.network.select(&["V1"])?;
/// let mut inference = Inference::new(&model, &Device::open(DeviceChoice::Cpu)?, 4, &layers)?;
///
/// let logits = inference.forward(&Tensor::zeros((4, 3, 32, 32), DType::U8, &Cpu)?)?;
/// assert_eq!(logits.dims(), [4, 10]);
/// assert_eq!(inference.layer_tensor(0)?.dim(1)?, model.live_shape(layers[0]).channels);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Inference {
    executable: Box<dyn Executable>,
    input: Shape,
    layers: Vec<Shape>,
    classes: Vec<String>,
    /// The size of the last batch.
    image_count: usize,
}

/// A class and its softmax probability.
#[derive(Clone, Debug, Serialize)]
pub struct Prediction<'a> {
    pub class: &'a str,
    pub probability: f32,
}

impl Inference {
    /// Compiles for batches of up to `batch_size` images, keeping the outputs of the live `layers`.
    pub fn new(
        model: &Model,
        device: &Device,
        batch_size: usize,
        layers: &[LayerId],
    ) -> Result<Self> {
        let mode = ExecutionMode::Inference;
        Ok(Self {
            executable: device.create_executable(model, batch_size, mode, layers)?,
            input: model.input(),
            layers: layers.iter().map(|&id| model.live_shape(id)).collect(),
            classes: model.classes.clone(),
            image_count: 0,
        })
    }

    /// Normalises and runs a batch of `pixels`, `[image][channel][row][column]`.
    pub fn run_batch(&mut self, pixels: &[u8]) -> Result<(), EngineError> {
        self.executable.run_inference(Images::Bytes(pixels))?;
        self.image_count = pixels.len() / self.input.units();
        Ok(())
    }

    /// Returns the last batch's logits, `[image][class]`.
    pub fn read_logits(&mut self) -> Result<Vec<f32>, EngineError> {
        self.executable.read_logits()
    }

    /// Returns the last batch's output of `layers[index]`, `[image][live channel][row][column]`.
    pub fn read_layer(&mut self, index: usize) -> Result<Vec<f32>, EngineError> {
        self.executable.read_output(index)
    }

    /// Returns the `count` most probable classes of each image in the last batch.
    pub fn predict_classes(&mut self, count: usize) -> Result<Vec<Vec<Prediction<'_>>>> {
        let logits = self.read_logits()?;
        let rank_classes = |logits: &[f32]| {
            let maximum = logits.iter().copied().fold(f32::MIN, f32::max);
            let weights = logits.iter().map(|logit| (logit - maximum).exp());
            let total: f32 = weights.clone().sum();
            let probabilities = weights.map(|weight| weight / total);
            let mut predictions: Vec<_> = (self.classes.iter().zip(probabilities))
                .map(|(class, probability)| Prediction { class, probability })
                .collect();
            predictions.sort_by(|a, b| b.probability.total_cmp(&a.probability));
            predictions.truncate(count);
            predictions
        };
        let rows = logits.chunks(self.classes.len());
        Ok(rows.map(rank_classes).collect())
    }
}

#[cfg(feature = "candle")]
impl Inference {
    /// Maps `u8` images, `[images, channels, height, width]`, to logits, `[images, classes]`.
    /// For float images or gradients, see [`Model::to_candle`].
    pub fn forward(&mut self, images: &Tensor) -> Result<Tensor> {
        let (input, actual) = (self.input, images.shape());
        if actual.dims().get(1..) != Some(&[input.channels, input.height, input.width]) {
            let problem = format!("the network takes images of {input}, not {actual:?}");
            return Err(EngineError::Mismatch(problem).into());
        }
        self.run_batch(&images.flatten_all()?.to_vec1()?)?;
        let shape = (self.image_count, self.classes.len());
        let logits = self.read_logits()?;
        Ok(Tensor::from_vec(logits, shape, images.device())?)
    }

    /// Returns [`Inference::read_layer`] as `[images, live channels, height, width]`.
    pub fn layer_tensor(&mut self, index: usize) -> Result<Tensor> {
        let layer = self.layers[index];
        let shape = (self.image_count, layer.channels, layer.height, layer.width);
        Ok(Tensor::from_vec(self.read_layer(index)?, shape, &Cpu)?)
    }
}
