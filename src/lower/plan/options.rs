//! What a plan is compiled for.

/// The properties of a back end that decide fusion and layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    /// Images per row.
    pub lanes: usize,
    /// The time of a sparse multiply-add, in dense ones. Infinity makes every kernel dense.
    pub sparse_cost: f64,
    /// The time to start a sparse sum, in dense multiply-adds. If both costs are 0, every masked
    /// kernel is sparse.
    pub sparse_start_cost: f64,
}

impl Target {
    /// The CPU back end's costs. `lanes` is for estimates; each instruction set has its own.
    pub const CPU: Self = Self {
        lanes: 16,
        sparse_cost: 2.4,
        sparse_start_cost: 12.0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionMode {
    Inference,
    /// `moment_count` is the optimizer's number of state values per parameter: at least 1.
    Training {
        moment_count: usize,
    },
}

impl ExecutionMode {
    pub fn count_moments(self) -> usize {
        match self {
            Self::Inference => 0,
            Self::Training { moment_count } => moment_count,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlanOptions {
    /// The maximum batch size.
    pub batch: usize,
    pub mode: ExecutionMode,
    pub target: Target,
}

impl PlanOptions {
    pub fn new(batch: usize, mode: ExecutionMode, target: Target) -> Self {
        Self {
            batch,
            mode,
            target,
        }
    }
    pub fn count_blocks(&self) -> usize {
        self.batch.div_ceil(self.target.lanes)
    }
}
