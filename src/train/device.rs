//! Selecting a back end, and building its [`Executable`].

use std::fmt;
use std::str::FromStr;

use super::Model;
use super::error::{Result, TrainError};
use super::host_memory::get_host_memory;
use crate::backend::cpu::{CpuExecutable, Simd};
use crate::backend::cuda::{
    self, Cuda, CudaError, CudaExecutable, Precision, STARTUP_IMAGE_COUNT, Tuning,
    VerificationReport,
};
use crate::backend::{EngineError, Executable, TensorStore};
use crate::ir::ElementType;
use crate::lower::{
    self, ExecutionMode, LoweringOptions, Masks, ParameterTable, Plan, PlanOptions,
};
use crate::network::{LayerId, Network};

/// An opened CPU or GPU.
#[derive(Clone, Copy, Debug)]
pub enum Device {
    Cpu(Simd),
    Cuda(Cuda),
}

/// A requested device: `auto`, `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ordinal = text.strip_prefix("cuda:").and_then(|n| n.parse().ok());
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => ordinal
                .map(Self::Cuda)
                .ok_or("expected auto, cpu, cuda or cuda:N"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl Device {
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        Self::open_with_precision(choice, Precision::default(), drop)
    }

    /// `precision` applies to a GPU. If `Auto` finds an unusable GPU, it passes the reason to
    /// `report_fallback` and opens the CPU.
    pub fn open_with_precision(
        choice: DeviceChoice,
        precision: Precision,
        report_fallback: impl FnOnce(CudaError),
    ) -> Result<Self> {
        match choice {
            DeviceChoice::Cpu => {}
            DeviceChoice::Cuda(ordinal) => {
                return Ok(Self::Cuda(Cuda::open_device(ordinal, precision)?));
            }
            DeviceChoice::Auto => match Cuda::open_device(0, precision) {
                Ok(cuda) => return Ok(Self::Cuda(cuda)),
                Err(CudaError::NoGpu(_)) => {}
                Err(error) => report_fallback(error),
            },
        }
        Ok(Self::Cpu(Simd::select_best()?))
    }

    /// Returns a description such as `cpu (avx2, 8 threads)`.
    pub fn describe_hardware(&self) -> String {
        match self {
            Self::Cpu(simd) => format!("cpu ({simd}, {} threads)", rayon::current_num_threads()),
            Self::Cuda(cuda) => cuda.to_string(),
        }
    }

    /// Rejects a network that exceeds host memory, before anything large is allocated.
    pub(crate) fn check_memory(
        &self,
        network: &Network,
        layout: &ParameterTable,
        batch_size: usize,
        mode: ExecutionMode,
    ) -> Result {
        // A GPU executable checks device memory itself, and the host runs only its verification.
        let batch_size = match self {
            Self::Cpu(_) => batch_size,
            Self::Cuda(_) => batch_size.min(STARTUP_IMAGE_COUNT),
        };
        let available = get_host_memory();
        lower::check_memory(network, layout, batch_size, mode, available).map_err(Into::into)
    }

    pub(crate) fn get_lowering_options(
        &self,
        batch_size: usize,
        mode: ExecutionMode,
    ) -> PlanOptions {
        let target = match self {
            Self::Cpu(simd) => simd.select_target(batch_size),
            Self::Cuda(cuda) => cuda::create_target(cuda.precision),
        };
        PlanOptions::new(batch_size, mode, target)
    }

    /// Compiles a model for batches of up to `batch_size` images, and loads its weights. It keeps
    /// the outputs of the `recorded` layers.
    #[doc(hidden)]
    pub fn create_executable(
        &self,
        model: &Model,
        batch_size: usize,
        mode: ExecutionMode,
        recorded: &[LayerId],
    ) -> Result<Box<dyn Executable>> {
        let extras = LoweringOptions {
            outputs: recorded,
            ..LoweringOptions::default()
        };
        self.compile_model(model, batch_size, mode, extras, None)
    }

    /// Compiles a model and loads its weights. Given a `tuning`, a GPU uses it if it applies, and
    /// otherwise replaces it.
    pub(crate) fn compile_model(
        &self,
        model: &Model,
        batch_size: usize,
        mode: ExecutionMode,
        extras: LoweringOptions,
        tuning: Option<&mut Option<Tuning>>,
    ) -> Result<Box<dyn Executable>> {
        if batch_size == 0 {
            return Err(TrainError::ZeroValue("the batch size"));
        }
        self.check_memory(&model.network, &model.layout, batch_size, mode)?;
        let options = self.get_lowering_options(batch_size, mode);
        let normalisation = &model.normalisation;
        let mut executable: Box<dyn Executable> = match *self {
            Self::Cpu(simd) => {
                let plan = lower_model(model, options, extras)?;
                // The estimate assumed buffer reuse, which these options limit.
                if !extras.outputs.is_empty() || extras.keeps_buffers {
                    plan.check_fits(0, get_host_memory())?;
                }
                Box::new(CpuExecutable::new(plan, simd, normalisation)?)
            }
            Self::Cuda(cuda) => {
                let lower = |sparse_bias, extras| {
                    let target = cuda::create_biased_target(cuda.precision, sparse_bias);
                    lower_model(model, PlanOptions { target, ..options }, extras)
                };
                let tuning = match tuning {
                    Some(stored) => {
                        let found = cuda
                            .find_tuning(stored.take(), batch_size, |bias| lower(bias, extras))?;
                        stored.insert(found).clone()
                    }
                    None => Tuning::default(),
                };
                let load = |input_type| -> Result<_> {
                    let mut extras = extras;
                    extras.input_type = input_type;
                    let plan = lower(tuning.sparse_bias, extras)?;
                    CudaExecutable::with_tuning(plan, cuda, normalisation, &tuning)
                        .map_err(Into::into)
                };
                // Verification supplies bytes, and only the first operation depends on the type.
                let mut executable = load(ElementType::Byte)?;
                executable.verify_new_program(|| {
                    lower::initialize_weights(&model.layout, &model.masks, 0)
                })?;
                if extras.input_type != ElementType::Byte {
                    drop(executable);
                    executable = load(extras.input_type)?;
                }
                Box::new(executable)
            }
        };
        executable.write_tensors(TensorStore::Weights, &model.weights)?;
        Ok(executable)
    }

    /// Checks each operation of a training step on this GPU against the CPU.
    pub(crate) fn verify_network(
        &self,
        network: Network,
        batch_size: usize,
        moment_count: usize,
        seed: u64,
    ) -> Result<VerificationReport> {
        let Self::Cuda(cuda) = self else {
            return Err(EngineError::RequiresGpu("verification").into());
        };
        let layout = ParameterTable::new(&network, seed);
        let mode = ExecutionMode::Training { moment_count };
        lower::check_memory(&network, &layout, batch_size, mode, get_host_memory())?;
        let masks = Masks::from_seed(&layout, seed);
        let model = Model::from_initial_weights(network, layout, masks, seed);
        let lower = |sparse_bias| {
            let target = cuda::create_biased_target(cuda.precision, sparse_bias);
            let options = PlanOptions::new(batch_size, mode, target);
            lower_model(&model, options, LoweringOptions::default())
        };
        let tuning = cuda.find_tuning(None, batch_size, lower)?;
        let (plan, normalisation) = (lower(tuning.sparse_bias)?, &model.normalisation);
        let mut executable = CudaExecutable::with_tuning(plan, *cuda, normalisation, &tuning)?;
        Ok(executable.verify_program(model.weights, batch_size)?)
    }
}

fn lower_model(model: &Model, options: PlanOptions, extras: LoweringOptions) -> Result<Plan> {
    let (network, layout, masks) = (&model.network, &model.layout, &model.masks);
    lower::lower_with_options(network, layout, masks, options, extras).map_err(Into::into)
}
