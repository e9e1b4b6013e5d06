//! Runs a model for the analyses: on float images with some layers as outputs, or with lesions,
//! each of which recomputes only the operations downstream of it.

use std::collections::HashSet;

use itertools::Itertools;

use super::Result;
use super::targets::Lesion;
use crate::backend::{Batch, Executable, Images, MetricSums};
use crate::ir::{ElementType, ParameterId};
use crate::lower::{ExecutionMode, LoweringOptions};
use crate::network::LayerId;
use crate::train::{Device, Model};

pub struct AblationRunner<'a> {
    model: &'a Model,
    executable: Box<dyn Executable>,
    /// The outputs or the gated layers, in ascending order.
    layers: Vec<LayerId>,
    /// For each operation, whether the last lesion changed its output.
    stale_ops: Vec<bool>,
}

impl<'a> AblationRunner<'a> {
    /// Supports `run_forward` on up to `batch` images, and `read_layer` of any of `layers`.
    pub(super) fn new(
        model: &'a Model,
        device: &Device,
        batch: usize,
        layers: impl Iterator<Item = LayerId>,
    ) -> Result<Self> {
        let layers = Vec::from_iter(layers.sorted().dedup());
        let options = LoweringOptions {
            outputs: &layers,
            input_type: ElementType::Float,
            ..Default::default()
        };
        Self::with_options(model, device, batch, &layers, options)
    }

    /// Supports batches of up to `batch` images, and any of `lesions`.
    pub fn from_lesions(
        model: &'a Model,
        device: &Device,
        batch: usize,
        lesions: &[Lesion],
    ) -> Result<Self> {
        let layers = lesions.iter().flat_map(|lesion| &lesion.layers);
        let layers = Vec::from_iter(layers.copied().sorted().dedup());
        let options = LoweringOptions {
            gated: &layers,
            keeps_buffers: true,
            ..Default::default()
        };
        Self::with_options(model, device, batch, &layers, options)
    }

    fn with_options(
        model: &'a Model,
        device: &Device,
        batch: usize,
        layers: &[LayerId],
        options: LoweringOptions,
    ) -> Result<Self> {
        let executable =
            device.compile_model(model, batch, ExecutionMode::Inference, options, None)?;
        Ok(Self {
            model,
            stale_ops: vec![false; executable.get_plan().iter_ops().count()],
            executable,
            layers: layers.to_vec(),
        })
    }

    pub fn evaluate_intact_model(&mut self, batch: Batch) -> Result<MetricSums> {
        self.stale_ops.fill(false);
        self.executable.set_gates(&vec![1.0; self.layers.len()])?;
        Ok(self.executable.evaluate_batch(batch)?)
    }

    /// `batch` must be the last one passed to [`AblationRunner::evaluate_intact_model`].
    pub fn evaluate_lesion(&mut self, batch: Batch, lesion: &Lesion) -> Result<MetricSums> {
        let model = self.model;
        let closed = HashSet::from_iter(lesion.layers.iter().map(|&id| self.get_layer_index(id)));
        let get_kernel = |&id: &_| model.layout.get_kernel(id);
        let kernels = HashSet::from_iter(lesion.connections.iter().map(get_kernel));
        let affected = (self.executable.get_plan()).find_affected_ops(&closed, &kernels);
        // Rerunning the stale operations restores the outputs that the last lesion changed.
        let selected = Vec::from_iter(affected.iter().zip(&self.stale_ops).map(|(a, b)| a | b));
        self.stale_ops = affected;

        let gates = (0..self.layers.len()).map(|index| f32::from(!closed.contains(&index)));
        let scale_kernels = |factor: f32| {
            let get_weights = |id: ParameterId| model.weights[id.to_index()].iter();
            let scale = |id| get_weights(id).map(|weight| factor * weight).collect();
            Vec::from_iter(kernels.iter().map(|&id| (id, scale(id))))
        };
        self.executable.set_gates(&Vec::from_iter(gates))?;
        self.executable.write_weights(&scale_kernels(0.0))?;
        let metrics = self.executable.evaluate_operations(batch, &selected);
        self.executable.write_weights(&scale_kernels(1.0))?;
        Ok(metrics?)
    }

    /// Runs the network on images that are already normalised, `[image][channel][y][x]`.
    pub(super) fn run_forward(&mut self, images: &[f32]) -> Result<()> {
        Ok(self.executable.run_inference(Images::Floats(images))?)
    }

    /// The live channels of layer `id` for the last batch, `[image][channel][y][x]`.
    pub(super) fn read_layer(&mut self, id: LayerId) -> Result<Vec<f32>> {
        Ok(self.executable.read_output(self.get_layer_index(id))?)
    }

    /// The logits of the last batch, `[image][class]`.
    pub fn read_logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.executable.read_logits()?)
    }

    fn get_layer_index(&self, id: LayerId) -> usize {
        (self.layers.binary_search(&id)).expect("the runner was created for this layer")
    }
}
