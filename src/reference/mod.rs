//! An interpreter of networks on candle. It shares no lowering or kernel with the compiled step,
//! which is tested against it, and it lets a network be part of a larger candle model.

mod operators;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_nn::{Module, ModuleT};

use crate::ir::{ParameterId, ParameterRole, names};
use crate::lower::{Masks, ParameterTable, Tensors};
use crate::network::{Combine, LayerId, Network, ReadoutStage, Stage, Window};
use crate::random::Key;
use operators::*;

/// A network as a candle module, from normalised `[images, channels, height, width]` to
/// `[images, classes]` logits.
///
/// [`Module`] runs it in evaluation mode, and [`Reference::training`] in training mode.
pub struct Reference {
    network: Network,
    table: ParameterTable,
    masks: Masks,
    variables: Vec<Var>,
}

/// A [`Reference`] in training mode: batch norm uses the batch's statistics and updates the running
/// ones, and each call uses the next step's dropout. `forward_t(_, false)` evaluates instead.
pub struct Training<'a> {
    reference: &'a Reference,
    seed: u64,
    step: AtomicU64,
}

/// One forward pass.
struct Pass<'a> {
    reference: &'a Reference,
    /// The seed and the step index, or `None` in evaluation.
    training: Option<(u64, u64)>,
    /// Receives each stage with its input.
    observe_stage: &'a dyn Fn(Stage, &Tensor),
    /// Each layer's output, `[live channels, height, width, images]`.
    outputs: HashMap<LayerId, Tensor>,
}

impl Reference {
    /// `dtype` is any float type that candle can multiply on `device`.
    pub fn new(
        network: &Network,
        table: &ParameterTable,
        masks: &Masks,
        weights: &Tensors,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let (actual, expected) = (weights.len(), table.get_parameters().len());
        if actual != expected {
            bail!("the network has {expected} tensors, not {actual}");
        }
        let create_variable = |values: &Vec<f32>| {
            Var::from_tensor(&Tensor::new(values.as_slice(), device)?.to_dtype(dtype)?)
        };
        Ok(Self {
            network: network.clone(),
            table: table.clone(),
            masks: masks.clone(),
            variables: weights.iter().map(create_variable).collect::<Result<_>>()?,
        })
    }

    /// Every stored tensor, flattened, in the order of the model's weights. A masked kernel holds
    /// only its non-zero weights, so no optimizer can change the others.
    pub fn get_variables(&self) -> &[Var] {
        &self.variables
    }

    /// The variables for an optimizer: all but batch norm's running statistics.
    pub fn parameters(&self) -> Vec<Var> {
        use ParameterRole::{RunningMean, RunningVariance};
        let all = self.table.get_parameters().iter().zip(&self.variables);
        let trained = all.filter(|(spec, _)| !matches!(spec.role, RunningMean | RunningVariance));
        trained.map(|(_, variable)| variable.clone()).collect()
    }

    /// Training mode, with the dropout of a run with `seed`, from step `first_step` on.
    pub fn training(&self, seed: u64, first_step: u64) -> Training<'_> {
        Training {
            reference: self,
            seed,
            step: first_step.into(),
        }
    }

    /// The classifier's input, `[images, features]`, for using the network as a backbone.
    pub fn features(&self, images: &Tensor) -> Result<Tensor> {
        flatten_images(&self.start_pass(images, None)?.compute_features()?)
    }

    /// The outputs of live `layers`, each `[images, live channels, height, width]`.
    pub fn compute_layer_outputs(
        &self,
        images: &Tensor,
        layers: &[LayerId],
    ) -> Result<Vec<Tensor>> {
        self.start_pass(images, None)?.collect_outputs(layers)
    }

    /// Returns the logits and the outputs of `layers` from one pass, in training mode if there is
    /// a `(seed, step)`. A stage's input is `[channels, height, width, images]`.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn trace_forward(
        &self,
        images: &Tensor,
        training: Option<(u64, u64)>,
        layers: &[LayerId],
        observe_stage: &dyn Fn(Stage, &Tensor),
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let pass = Pass::from_images(self, images, training, observe_stage)?;
        Ok((pass.compute_logits()?, pass.collect_outputs(layers)?))
    }

    fn start_pass(&self, images: &Tensor, training: Option<(u64, u64)>) -> Result<Pass<'_>> {
        Pass::from_images(self, images, training, &|_, _| {})
    }

    /// A kernel as a matrix with one row per output channel, and zeros outside its mask.
    fn build_matrix(&self, name: &str) -> Result<Tensor> {
        let id = self.find_tensor(name, "weight")?;
        let shape = &self.table.get_parameters()[id.to_index()].shape;
        let (outputs, inputs) = (shape[0], shape[1..].iter().product::<usize>());
        let values = self.variables[id.to_index()].as_tensor();
        let matrix = match self.masks.get_positions(id) {
            None => values.clone(),
            Some(positions) => Tensor::zeros(outputs * inputs, values.dtype(), values.device())?
                .index_add(&Tensor::new(positions, values.device())?, values, 0)?,
        };
        matrix.reshape((outputs, inputs))
    }

    fn convolve_maps(&self, maps: &Tensor, name: &str, window: Window) -> Result<Tensor> {
        let spec = &self.table.get_parameters()[self.find_tensor(name, "weight")?.to_index()];
        let ParameterRole::Kernel(kernel) = &spec.role else {
            bail!("{name}.weight is not a kernel");
        };
        apply_convolution(maps, &self.build_matrix(name)?, window, &kernel.taps)
    }

    fn add_bias(&self, maps: &Tensor, name: &str) -> Result<Tensor> {
        maps.broadcast_add(&reshape_per_channel(self.get_variable(name, "bias")?)?)
    }

    fn get_variable(&self, name: &str, suffix: &str) -> Result<&Var> {
        Ok(&self.variables[self.find_tensor(name, suffix)?.to_index()])
    }

    fn find_tensor(&self, name: &str, suffix: &str) -> Result<ParameterId> {
        match self.table.find_parameter(&format!("{name}.{suffix}")) {
            Some(id) => Ok(id),
            None => bail!("{name}.{suffix} is missing: the parameters belong to another network"),
        }
    }
}

impl<'a> Pass<'a> {
    /// Computes every live layer.
    fn from_images(
        reference: &'a Reference,
        images: &Tensor,
        training: Option<(u64, u64)>,
        observe_stage: &'a dyn Fn(Stage, &Tensor),
    ) -> Result<Self> {
        let network = &reference.network;
        let (shape, actual) = (network.get_shape(network.get_input()), images.shape());
        if images.dims().get(1..) != Some(&[shape.channels, shape.height, shape.width]) {
            bail!("the network takes images of {shape}, not {actual:?}");
        }
        let input = images.permute((1, 2, 3, 0))?.contiguous()?;
        let mut pass = Self {
            reference,
            training,
            observe_stage,
            outputs: HashMap::from([(network.get_input(), input)]),
        };
        for &id in &network.get_live_layers()[1..] {
            pass.outputs.insert(id, pass.compute_layer(id)?);
        }
        Ok(pass)
    }

    fn collect_outputs(&self, layers: &[LayerId]) -> Result<Vec<Tensor>> {
        let transpose_output = |id| self.outputs[id].permute((3, 0, 1, 2))?.contiguous();
        layers.iter().map(transpose_output).collect()
    }

    /// `after(combine over inbound connections of conv(before(source)) + bias)`.
    fn compute_layer(&self, id: LayerId) -> Result<Tensor> {
        let Reference { network, table, .. } = self.reference;
        let (layer, mut terms) = (network.layer(id), Vec::new());
        for &inbound in network.get_inbound(id) {
            let connection = network.get_connection(inbound);
            let source = self.outputs[&connection.source].contiguous()?;
            let live = table.get_live_channels(connection.source);
            let find_row = |channel| live.partition_point(|other| other < channel) as u32;
            let rows = table.get_subset(inbound).iter().map(find_row);
            let mut maps = source.index_select(&Tensor::from_iter(rows, source.device())?, 0)?;
            for (index, &stage) in connection.before.iter().enumerate() {
                let name = names::format_before_stage(network, inbound, index);
                maps = self.apply_stage(&maps, stage, &name)?;
            }
            let name = names::format_connection(network, inbound);
            let window = connection.window;
            terms.push(self.reference.convolve_maps(&maps, &name, window)?);
        }
        let mut maps = match layer.combine {
            Combine::Mean => Tensor::stack(&terms, 0)?.mean(0)?,
            Combine::Sum => Tensor::stack(&terms, 0)?.sum(0)?,
        };
        if layer.bias {
            maps = (self.reference).add_bias(&maps, &names::format_layer(network, id))?;
        }
        for (index, &stage) in layer.after.iter().enumerate() {
            let name = names::format_after_stage(network, id, index);
            maps = self.apply_stage(&maps, stage, &name)?;
        }
        Ok(maps)
    }

    fn compute_features(&self) -> Result<Tensor> {
        let (reference, readout) = (self.reference, self.reference.network.get_readout());
        let sources: Vec<_> = readout.sources.iter().map(|id| &self.outputs[id]).collect();
        let mut maps = Tensor::cat(&sources, 0)?;
        for (index, &stage) in readout.stages.iter().enumerate() {
            let name = names::format_readout_stage(index);
            maps = match stage {
                ReadoutStage::Plain(stage) => self.apply_stage(&maps, stage, &name)?,
                ReadoutStage::Conv { window, .. } => {
                    reference.convolve_maps(&maps, &name, window)?
                }
                ReadoutStage::Dense { .. } => apply_dense(&maps, &reference.build_matrix(&name)?)?,
            };
            let next = readout.stages.get(index + 1);
            let is_normalised = next == Some(&ReadoutStage::Plain(Stage::BatchNorm));
            if !matches!(stage, ReadoutStage::Plain(_)) && !is_normalised {
                maps = reference.add_bias(&maps, &name)?;
            }
        }
        Ok(maps)
    }

    fn compute_logits(&self) -> Result<Tensor> {
        let matrix = self.reference.build_matrix(names::CLASSIFIER)?;
        let products = apply_dense(&self.compute_features()?, &matrix)?;
        flatten_images(&self.reference.add_bias(&products, names::CLASSIFIER)?)
    }

    fn apply_stage(&self, maps: &Tensor, stage: Stage, name: &str) -> Result<Tensor> {
        (self.observe_stage)(stage, maps);
        match (stage, self.training) {
            (Stage::Relu, _) => apply_relu(maps),
            (Stage::Elementwise(operator), _) => apply_expression(maps, operator.get_value()),
            (Stage::Pool(pooling, window), _) => apply_pool(maps, pooling, window),
            (Stage::Dropout(_), None) => Ok(maps.clone()),
            (Stage::Dropout(probability), Some((seed, step))) => {
                apply_dropout(maps, probability, Key::from_dropout_stage(seed, step, name))
            }
            (Stage::BatchNorm, training) => {
                let suffixes = ["weight", "bias", "running_mean", "running_var"];
                let [scale, shift, mean, variance] =
                    suffixes.map(|suffix| self.reference.get_variable(name, suffix));
                let (affine, running) = ([scale?, shift?], [mean?, variance?]);
                apply_batch_norm(maps, affine, running, training.is_some())
            }
        }
    }
}

fn flatten_images(maps: &Tensor) -> Result<Tensor> {
    maps.flatten_to(2)?.t()?.contiguous()
}

/// candle derives `ModuleT` from this, which ignores its `train` argument. To train, use
/// [`Reference::training`].
impl Module for Reference {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        self.start_pass(images, None)?.compute_logits()
    }
}

impl ModuleT for Training<'_> {
    fn forward_t(&self, images: &Tensor, train: bool) -> Result<Tensor> {
        let training = train.then(|| self.advance_step());
        (self.reference.start_pass(images, training)?).compute_logits()
    }
}

impl Training<'_> {
    /// [`Reference::features`], as the next training step.
    pub fn features(&self, images: &Tensor) -> Result<Tensor> {
        let training = Some(self.advance_step());
        let pass = self.reference.start_pass(images, training)?;
        flatten_images(&pass.compute_features()?)
    }

    fn advance_step(&self) -> (u64, u64) {
        (self.seed, self.step.fetch_add(1, Ordering::Relaxed))
    }
}
