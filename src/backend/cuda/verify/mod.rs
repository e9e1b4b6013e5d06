//! Verifies a GPU against the CPU back end one operation at a time, and its graphs against serial
//! launches. Whole steps cannot be compared tightly, because ReLU and max pooling amplify rounding.

mod lockstep;
mod report;

use std::collections::BTreeMap;
use std::time::Instant;

use lockstep::Lockstep;
use report::KernelTime;
pub use report::VerificationReport;

use super::executable::CudaExecutable;
use super::nvrtc::{get_cache_path, read_cache_entry, write_cache_entry};
use super::records::{MAP_PHASE, NORM_PHASE};
use crate::backend::executable::Backend;
use crate::backend::{
    Batch, BatchSource, CudaError, EngineError, Executable, MetricSums, Step, Update,
};
use crate::lower::{Plan, Tensors};
use crate::network::{Optimizer, Rule};
use crate::random::Key;

type Result<T = ()> = std::result::Result<T, EngineError>;

/// The image count of the verification at start-up, which bounds its CPU time.
pub const STARTUP_IMAGE_COUNT: usize = 40;

/// A missing edge may not change the result of every run.
const GRAPH_RUN_COUNT: usize = 2;

impl CudaExecutable {
    /// Verifies the plan's train step and evaluation on up to `image_count` random images,
    /// starting from `weights`. It leaves every store at zero.
    pub fn verify_program(
        &mut self,
        weights: Tensors,
        image_count: usize,
    ) -> Result<VerificationReport> {
        self.get_workspace_pool().invalidate_workspaces();
        let (plan, key) = (&self.program.plan, Key::new(0).fold_name("verify"));
        let image_count = image_count.min(plan.options.batch);
        let unit_count = plan[plan.input].shape.units();
        let class_count = plan[plan.logits].shape.channels;
        let sample_indices = |key: Key, count: usize, end: usize| {
            (0..count as u64).map(move |index| key.fold_index(index).sample_index(end))
        };
        let pixels = sample_indices(key, image_count * unit_count, 256);
        let pixels = Vec::from_iter(pixels.map(|pixel| pixel as u8));
        let labels = sample_indices(key.fold_name("labels"), image_count, class_count);
        let labels = Vec::from_iter(labels.map(|label| label as u32));
        let [full, short] = [image_count, (2 * image_count).div_ceil(3)].map(|count| Batch {
            pixels: &pixels[..count * unit_count],
            labels: &labels[..count],
        });
        let stores = create_initial_stores(plan, weights, key);
        let pack_store = |tensors| self.program.layout.pack_tensors(plan, tensors);
        let packed: Tensors = stores.iter().map(pack_store).collect();
        let create_step = |update| Step::new(0, 2, update);
        let optimizer = create_optimizer(stores.len() - 1);
        let train_step = optimizer.map(Update::Optimize).map(create_step);

        let mut lockstep = Lockstep::new(self, image_count)?;
        if train_step.is_some() {
            lockstep.compare_step(&stores, full, Some(create_step(Update::Accumulate)))?;
            lockstep.compare_step(&stores, short, train_step)?;
        }
        lockstep.compare_step(&stores, train_step.map_or(full, |_| short), None)?;
        let layers = lockstep.into_layers();
        self.free_gradient_store();

        let (mut graph_matches, mut kernels) = (true, Vec::new());
        for step in [None].into_iter().chain(train_step.map(Some)) {
            self.reset_state(&packed)?;
            kernels = self.launch_nodes_serially(full, step)?;
            let expected = self.read_result_bits()?;
            for _ in 0..GRAPH_RUN_COUNT {
                self.reset_state(&packed)?;
                self.run_step(BatchSource::Pixels(full), step)?;
                graph_matches &= self.read_result_bits()? == expected;
            }
        }
        self.reset_state(&vec![vec![0.0; packed[0].len()]; packed.len()])?;
        Ok(VerificationReport {
            device: self.cuda.to_string(),
            images: image_count,
            tolerance: self.cuda.precision.get_tolerance(),
            layers,
            graph_matches,
            kernels,
        })
    }

    /// Runs the start-up verification, unless this program has passed it on this GPU model.
    pub(crate) fn verify_new_program(
        &mut self,
        create_weights: impl FnOnce() -> Tensors,
    ) -> Result {
        let (gpu, program) = (&self.cuda.gpu.properties, &self.program);
        let compiler = self.cuda.gpu.compiler.get_cache_key();
        let key = format!("{} {} {compiler} {program}", gpu.name, gpu.driver_version);
        let tables = bytemuck::cast_slice(&self.program.tables.words);
        let marker = get_cache_path(&[key.as_bytes(), tables], "verified");
        if marker.as_deref().and_then(read_cache_entry).is_none() {
            let report = self.verify_program(create_weights(), STARTUP_IMAGE_COUNT)?;
            if let Some(failure) = report.describe_failure() {
                return Err(CudaError::VerificationFailed(failure).into());
            }
            marker.inspect(|path| write_cache_entry(path, gpu.name.as_bytes()));
        }
        Ok(())
    }

    fn reset_state(&mut self, stores: &Tensors) -> Result {
        self.poison_workspace()?;
        let mut stores = stores.iter().enumerate();
        Ok(stores.try_for_each(|(index, values)| self.write_packed_store(index, 0, values))?)
    }

    /// Returns the pending metrics, and the bits of the logits and of every store.
    fn read_result_bits(&mut self) -> Result<(Vec<MetricSums>, Vec<Vec<u32>>)> {
        let (metrics, length) = (self.wait_for_metrics()?, self.program.layout.length);
        let mut bits = vec![self.read_logits()?.into_iter().map(f32::to_bits).collect()];
        for store in &self.stores {
            bits.push(store.read_values(0, length)?);
        }
        if let Some(weights) = &self.bf16_weights {
            bits.push(weights.read_values(0, length / 2)?);
        }
        Ok((metrics, bits))
    }

    /// Runs a step without its graph, and returns the time of each kernel.
    fn launch_nodes_serially(
        &mut self,
        batch: Batch,
        step: Option<Step>,
    ) -> Result<Vec<KernelTime>> {
        let key = self.upload_step(BatchSource::Pixels(batch), step)?;
        let mut times = BTreeMap::new();
        for node in self.program.build_graph(key.kind) {
            let start = Instant::now();
            self.launch_node(key, &node, NORM_PHASE | MAP_PHASE)?;
            let time = times.entry(node.kernel).or_insert(KernelTime {
                kernel: node.kernel.get_name(),
                launches: 0,
                ms: 0.0,
            });
            time.launches += 1;
            time.ms += start.elapsed().as_secs_f64() * 1e3;
        }
        Ok(times.into_values().collect())
    }
}

/// Returns the weights and each moment. Batch norm's parameters and the moments get distinct
/// values, because their initial constants would hide an indexing error.
fn create_initial_stores(plan: &Plan, mut weights: Tensors, key: Key) -> Vec<Tensors> {
    for norm in &plan.norms {
        let ids = norm.list_parameters();
        for (id, minimum) in ids.into_iter().zip([0.5, -0.5, -0.5, 0.5]) {
            let key = key.fold_name("norms").fold_index(id.0.into());
            for (value, index) in weights[id.to_index()].iter_mut().zip(0..) {
                *value = minimum + key.fold_index(index).sample_uniform();
            }
        }
    }
    let formulas: [fn(&f32) -> f32; 2] = [|weight| 0.25 * weight, |weight| 0.5 + weight.abs()];
    let mut stores = vec![weights];
    for formula in &formulas[..plan.options.mode.count_moments().min(2)] {
        let apply_formula = |tensor: &Vec<f32>| tensor.iter().map(formula).collect();
        stores.push(stores[0].iter().map(apply_formula).collect());
    }
    stores
}

/// Every term of the update is large enough to detect, and `epsilon` does not amplify rounding.
fn create_optimizer(moment_count: usize) -> Option<Optimizer> {
    let rule = match moment_count {
        0 => return None,
        1 => Rule::Sgd { momentum: 0.75 },
        _ => Rule::Adam {
            beta1: 0.75,
            beta2: 0.875,
            epsilon: 1.0,
            decoupled: true,
        },
    };
    Some(Optimizer {
        rule,
        lr: 0.5,
        weight_decay: 0.125,
    })
}
