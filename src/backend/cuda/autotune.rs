//! Chooses sparse or dense kernels, tiles, patches and splits by timing a training step on the GPU.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::device::Cuda;
use super::executable::CudaExecutable;

use super::nvrtc::{get_cache_path, read_cache_entry, write_cache_entry};
use super::program::{GraphKind, LaunchKey, Tuning, Variant};
use crate::backend::{
    Batch, BatchSource, CudaError, EngineError, Executable, Normalisation, Step, Update,
};
use crate::lower::Plan;
use crate::lower::plan::Op;
use crate::network::{Optimizer, Rule};

/// No candidate starts after this long, so that a cold start stays under 30 s.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A candidate must take at most this fraction of the time, so that noise rarely selects it.
const MAX_TIME_RATIO: f64 = 0.97;
/// The least of this many profiles counts.
const PROFILE_COUNT: usize = 2;
const SPARSE_BIASES: [u8; 3] = [1, 2, 3];

/// The microseconds of a step, and of each launch of dense convolutions.
pub struct Timing {
    pub step: f64,
    pub launches: HashMap<LaunchKey, f64>,
}

impl Cuda {
    /// Returns the tuning for a training plan: `stored` if it was measured in this context, or else
    /// a cached or new one. `lower` compiles the plan for a `Tuning::sparse_bias`.
    pub(crate) fn find_tuning<E: From<EngineError>>(
        self,
        stored: Option<Tuning>,
        batch_size: usize,
        lower: impl Fn(u8) -> Result<Plan, E>,
    ) -> Result<Tuning, E> {
        let (name, precision) = (&self.gpu.properties.name, self.precision);
        let context = format!("{name}, {precision}, batch {batch_size}");
        if let Some(tuning) = stored.filter(|tuning| tuning.context == context) {
            return Ok(tuning);
        }
        let default = Tuning {
            context,
            ..Tuning::default()
        };
        if std::env::var_os("NETC_AUTOTUNE").is_some_and(|value| value == "0") {
            return Ok(default);
        }
        let mut plans = vec![(0, lower(0)?)];

        let compiler = self.gpu.compiler.get_cache_key();
        let key = format!("{} {compiler} {}", default.context, *plans[0].1);
        let version = env!("CARGO_PKG_VERSION");
        let path = get_cache_path(&[key.as_bytes(), version.as_bytes()], "tuning");
        let cached = path.as_deref().and_then(read_cache_entry);
        if let Some(tuning) = cached.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(tuning);
        }
        let mut parameters = plans[0].1.parameters.iter();
        if parameters.any(|parameter| parameter.positions.is_some()) {
            for bias in SPARSE_BIASES {
                plans.push((bias, lower(bias)?));
            }
        }
        plans.dedup_by_key(|(_, plan)| count_sparse_kernels(plan));
        let deadline = Instant::now() + TIMEOUT;
        let biases = Vec::from_iter(plans.iter().map(|&(bias, _)| bias));
        let plans = HashMap::<_, _>::from_iter(plans);
        let measure = |tuning: &Tuning| self.time_step(plans[&tuning.sparse_bias].clone(), tuning);
        let tuning = search_tunings(default, &biases, measure, || Instant::now() > deadline)?;
        let bytes = serde_json::to_vec(&tuning).expect("it is plain data");
        path.inspect(|path| write_cache_entry(path, &bytes));
        Ok(tuning)
    }

    /// The kernels' control flow does not depend on values, so weights and images are zeros.
    fn time_step(self, plan: Plan, tuning: &Tuning) -> Result<Timing, EngineError> {
        let (shape, options) = (plan[plan.input].shape, plan.options);
        let (mean, deviation) = (vec![0.0; shape.channels], vec![1.0; shape.channels]);
        let mut executable =
            CudaExecutable::with_tuning(plan, self, &Normalisation { mean, deviation }, tuning)?;
        let pixels = &vec![0; options.batch * shape.units()];
        let labels = &vec![0; options.batch];
        let rule = match options.mode.count_moments() {
            1 => Rule::Sgd { momentum: 0.9 },
            _ => Rule::Adam {
                beta1: 0.9,
                beta2: 0.999,
                epsilon: 1e-8,
                decoupled: false,
            },
        };
        let update = Update::Optimize(Optimizer {
            rule,
            lr: 0.0,
            weight_decay: 0.0,
        });
        let source = BatchSource::Pixels(Batch { pixels, labels });
        let nodes = executable.program.build_graph(GraphKind::TrainStep);
        let mut timing = Timing {
            step: f64::INFINITY,
            launches: HashMap::new(),
        };
        for _ in 0..PROFILE_COUNT {
            let profile = executable.profile_step(source, Step::new(0, 0, update))?;
            let ends = (profile.iter()).map(|launch| launch.start_us + launch.duration_us);
            timing.step = timing.step.min(ends.fold(0.0, f64::max));
            for (node, launch) in nodes.iter().zip(profile) {
                let Some(key) = node.get_launch_key() else {
                    continue;
                };
                let time = timing.launches.entry(key).or_insert(f64::INFINITY);
                *time = time.min(launch.duration_us);
            }
        }
        Ok(timing)
    }
}

fn count_sparse_kernels(plan: &Plan) -> usize {
    let count_kernels = |op: &Op| match op {
        Op::ConvForward(conv) if conv.is_sparse => conv.inputs.len(),
        _ => 0,
    };
    plan.iter_ops().map(count_kernels).sum()
}

/// Chooses among `sparse_biases` by step time, then each launch's variant by its own time. Launches
/// overlap and share the update, so the variants are kept only if the whole step is faster too.
pub fn search_tunings(
    mut best: Tuning,
    sparse_biases: &[u8],
    mut measure: impl FnMut(&Tuning) -> Result<Timing, EngineError>,
    is_expired: impl Fn() -> bool,
) -> Result<Tuning, EngineError> {
    let mut best_timing = measure(&best)?;
    // More splits need more memory, which only excludes that candidate.
    let mut try_candidate = |tuning: &Tuning| match measure(tuning) {
        Err(EngineError::Cuda(CudaError::OutOfMemory { .. } | CudaError::IndexOverflow)) => {
            Ok(None)
        }
        result => result.map(Some),
    };
    let biases = sparse_biases.iter();
    for &sparse_bias in biases.filter(|&&bias| bias > 0 && !is_expired()) {
        let candidate = Tuning {
            sparse_bias,
            ..best.clone()
        };
        if let Some(timing) = try_candidate(&candidate)?
            .filter(|timing| timing.step < MAX_TIME_RATIO * best_timing.step)
        {
            (best, best_timing) = (candidate, timing);
        }
    }
    let levels = best_timing.launches.keys().map(|key| key.0);
    let level_count = levels.max().map_or(0, |level| level + 1);
    let (mut combined, mut best_times) = (best.clone(), best_timing.launches);
    let variants = Variant::ALL.into_iter();
    for variant in variants.filter(|_| level_count > 0 && !is_expired()) {
        let timing = try_candidate(&best.clone().with_uniform_variant(level_count, variant))?;
        for (key, time) in timing.into_iter().flat_map(|timing| timing.launches) {
            if let Some(best_time) = best_times.get_mut(&key)
                && time < MAX_TIME_RATIO * *best_time
            {
                *best_time = time;
                combined.set_variant(key, variant);
            }
        }
    }
    let is_faster = combined != best
        && try_candidate(&combined)?.is_some_and(|timing| timing.step < best_timing.step);
    Ok(if is_faster { combined } else { best })
}
