//! Converting a model to and from a candle module.

use candle_core::{DType, Device, Result, Tensor, bail};

use super::Model;
use crate::reference::Reference;

impl Model {
    /// Copies the model to a differentiable candle module, which takes images from
    /// [`Model::normalise`]. For a custom head or loss, [`Trainer::step_with`](super::Trainer::step_with)
    /// is far faster.
    ///
    /// ```
    /// use candle_core::{DType, Device, Tensor};
    /// use candle_nn::{Optimizer, SGD};
    /// use netc::train::Model;
    ///
    /// let text = "input eye { shape: [1, 4, 4] }
    ///             layer V1 { channels: 6 }
    ///             eye -> V1 { kernel: 3, sigma: 0.5 }
    ///             readout V1 { classes: 2, stages: [avgpool(global)] }";
    /// let model = Model::random(netc::source::parse("v1.net", text)?.network, 0)?;
    /// let module = model.to_candle(DType::F32, &Device::Cpu)?;
    ///
    /// let images = Tensor::rand(0f32, 1.0, (8, 1, 4, 4), &Device::Cpu)?;
    /// let features = module.training(0, 0).features(&model.normalise(&images)?)?;
    /// assert_eq!(features.dims(), [8, 6]);
    /// SGD::new(module.parameters(), 0.1)?.backward_step(&features.sqr()?.mean_all()?)?;
    /// assert_ne!(model.clone().with_variables(&module)?.weights, model.weights);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_candle(&self, dtype: DType, device: &Device) -> Result<Reference> {
        let (network, layout) = (&self.network, &self.layout);
        Reference::new(network, layout, &self.masks, &self.weights, dtype, device)
    }

    /// Normalises floats in `0..=1`, `[images, channels, height, width]`, as training did.
    pub fn normalise(&self, images: &Tensor) -> Result<Tensor> {
        let per_channel = |values: &[f32]| {
            Tensor::from_slice(values, (values.len(), 1, 1), images.device())?
                .to_dtype(images.dtype())
        };
        if !images.dtype().is_float() {
            bail!("images must be floats in 0..=1, not {:?}", images.dtype());
        }
        images
            .broadcast_sub(&per_channel(&self.normalisation.mean)?)?
            .broadcast_div(&per_channel(&self.normalisation.deviation)?)
    }

    /// Replaces the weights with those of a `module` from [`Model::to_candle`].
    pub fn with_variables(mut self, module: &Reference) -> Result<Self> {
        let variables = module.get_variables();
        let sizes = variables.iter().map(|variable| variable.elem_count());
        if !sizes.eq(self.weights.iter().map(Vec::len)) {
            bail!("the module was created from another model");
        }
        for (values, variable) in self.weights.iter_mut().zip(variables) {
            *values = variable.to_dtype(DType::F32)?.to_vec1()?;
        }
        Ok(self)
    }
}
