//! A kernel launch as a node of a graph, and its estimated cost.

use crate::backend::cuda::kernel::{Kernel, Precision};
use crate::lower::Access;
use crate::lower::plan::BufferId;

/// The memory bandwidth of an H100 SXM, from its data sheet.
const BYTES_PER_SECOND: f64 = 3.35e12;

/// The plan's level, and the index of the launch within the level's chains.
pub type ScheduleIndex = (usize, usize);

#[derive(Clone)]
pub struct Node {
    pub kernel: Kernel,
    /// The indices of earlier nodes.
    pub dependencies: Vec<usize>,
    pub schedule_index: ScheduleIndex,
    pub blocks: usize,
    /// The offset of the table that maps each block to its job.
    pub block_jobs: i32,
    pub cost: Cost,
    /// The buffers that name its jobs.
    pub subjects: Vec<BufferId>,
    pub access: Access,
    /// The union of its channel jobs' phases.
    pub phases: i32,
    /// The buffers whose batch statistics it computes.
    pub statistics_buffers: Vec<BufferId>,
    /// Whether it uses the split-K workspace, which all launches share.
    pub is_split: bool,
}

impl Node {
    /// Returns a lower bound on its seconds on an H100 SXM.
    pub fn estimate_roofline(&self, precision: Precision) -> f64 {
        let operations_per_second = match (self.kernel.get_tile_size(), precision) {
            (Some(_), Precision::Tf32) => 495e12,
            (Some(_), Precision::Bf16) => 989e12,
            _ => 67e12,
        };
        let compute_time = 2.0 * self.cost.multiply_adds as f64 / operations_per_second;
        compute_time.max(self.cost.bytes as f64 / BYTES_PER_SECOND)
    }
}

/// An estimate in which each job moves each operand once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub bytes: usize,
    /// Includes the masked weights of dense kernels, and excludes padding.
    pub multiply_adds: usize,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.multiply_adds += other.multiply_adds;
    }
}
