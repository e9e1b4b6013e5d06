//! Collects jobs, and merges those with one schedule index and kernel into a launch.

use std::collections::{BTreeMap, HashMap};

use bytemuck::Pod;

use super::node::{Cost, Node, ScheduleIndex};
use super::parameters::ParameterLayout;
use super::tiling::{MatrixProduct, Tiling};
use super::tuning::{LaunchKey, Tuning};
use crate::backend::CudaError;
use crate::backend::cuda::kernel::{Kernel, RowFormat, TileSize};
use crate::backend::cuda::records::{FLAG_BITS, NormChannel, SharedUse, THREADS, Update};
use crate::ir::ParameterId;
use crate::lower::plan::BufferId;
use crate::lower::{Access, Plan};

/// The constant tables, and the lengths of the arrays that they index.
#[derive(Default)]
pub struct Tables {
    /// Every record that the kernels read.
    pub words: Vec<i32>,
    pub affine_count: usize,
    pub statistics_count: usize,
    pub norm_sum_count: usize,
    pub gradient_count: usize,
    pub split_sum_count: usize,
    pub split_counter_count: usize,
    /// The index of each norm's first affine.
    pub norm_affines: Vec<usize>,
    /// The index of the first affine that normalises the input.
    pub input_affines: usize,
    /// The dropout stages, in the order of their keys.
    pub dropout_names: Vec<String>,
    /// The window size of each max pool, by its buffer of argmax indices.
    pub argmax_buffers: HashMap<BufferId, usize>,
}

impl Tables {
    /// Returns the offset of `records`, which is aligned to 16 bytes.
    pub(super) fn add_records<T: Pod>(&mut self, records: &[T]) -> i32 {
        let start = self.words.len().next_multiple_of(4);
        self.words.resize(start, 0);
        self.words.extend_from_slice(bytemuck::cast_slice(records));
        start as i32
    }

    /// Returns the device memory of the tables and of the arrays that they index.
    pub fn count_bytes(&self) -> usize {
        let vector_count = self.affine_count + self.statistics_count + self.split_sum_count;
        let scalar_count = self.affine_count + self.gradient_count + self.split_counter_count;
        16 * vector_count + 8 * self.norm_sum_count + 4 * (scalar_count + self.words.len())
    }

    pub(super) fn check_lengths(&self) -> Result<(), CudaError> {
        check_index_range([self.words.len(), self.affine_count << FLAG_BITS])?;
        check_index_range([self.statistics_count, self.norm_sum_count])?;
        check_index_range([self.gradient_count, self.split_sum_count])
    }
}

/// The kernels index with 32 bits.
pub(super) fn check_index_range<const N: usize>(lengths: [usize; N]) -> Result<(), CudaError> {
    let is_valid = |&length: &usize| length < i32::MAX as usize - (1 << 16);
    lengths.iter().all(is_valid).ok_or(CudaError::IndexOverflow)
}

/// Adds `count` to the `length` of an array, and returns the offset of the new elements.
pub(super) fn allocate_elements(length: &mut usize, count: usize) -> i32 {
    std::mem::replace(length, *length + count) as i32
}

/// One operation's part of a launch.
pub(super) struct Job {
    pub kernel: Kernel,
    pub blocks: usize,
    /// An estimate for its slowest block, comparable within a launch.
    pub latency: f64,
    pub subject: Option<BufferId>,
    pub access: Access,
    pub cost: Cost,
}

impl Job {
    pub fn new(kernel: Kernel, blocks: usize) -> Self {
        Self {
            kernel,
            blocks,
            latency: 0.0,
            subject: None,
            access: Access::default(),
            cost: Cost::default(),
        }
    }
}

#[derive(Default)]
pub(super) struct PendingLaunch {
    /// Each with the offset of its record.
    jobs: Vec<(Job, i32)>,
    pub split_sum_count: usize,
    pub split_counter_count: usize,
    pub phases: i32,
    pub statistics_buffers: Vec<BufferId>,
}

pub(super) struct Builder<'a> {
    pub plan: &'a Plan,
    pub format: RowFormat,
    pub layout: &'a ParameterLayout,
    pub multiprocessor_count: usize,
    pub tuning: &'a Tuning,
    /// For the launches that would leave multiprocessors idle.
    pub min_block_percents: &'a HashMap<LaunchKey, usize>,
    pub tables: Tables,
    pub schedule_index: ScheduleIndex,
    /// The dense convolutions in the current level.
    pub dense_count: usize,
    pub tilings: HashMap<MatrixProduct, (Tiling, f64)>,
    /// In the order of their affines, which start at 1.
    pub norm_channels: Vec<NormChannel>,
    /// By buffer and channel: the offset of its statistics, and the trained norms that read it.
    pub channel_norms: HashMap<(BufferId, usize), (i32, Vec<NormChannel>)>,
    /// The updates from partial gradients, and those from the gradient store.
    pub updates: [Vec<Update>; 2],
    /// The partial gradients of shared parameters, by parameter and the start of a placement.
    pub shared_uses: HashMap<(ParameterId, usize), Vec<SharedUse>>,
    /// A tiled kernel's key has the small tile size.
    pub launches: BTreeMap<(ScheduleIndex, Kernel), PendingLaunch>,
}

impl Builder<'_> {
    pub fn get_launch(&mut self, kernel: Kernel) -> &mut PendingLaunch {
        let key = (self.schedule_index, kernel.with_tile_size(TileSize::Small));
        self.launches.entry(key).or_default()
    }

    /// Adds `job`, which moves `bytes` in addition to its cost.
    pub fn add_job<T: Pod>(&mut self, mut job: Job, bytes: usize, record: T) {
        if job.blocks > 0 {
            job.cost.bytes += bytes;
            let offset = self.tables.add_records(&[record]);
            self.get_launch(job.kernel).jobs.push((job, offset));
        }
    }

    /// Returns a job with one group of threads per row.
    pub fn create_row_job(&self, kernel: Kernel, row_count: usize) -> Job {
        Job::new(kernel, row_count.div_ceil(self.format.count_block_rows()))
    }

    pub fn count_image_blocks(&self) -> usize {
        self.plan.options.count_blocks()
    }

    pub fn count_channels(&self, buffer: BufferId) -> usize {
        self.plan[buffer].shape.channels
    }

    /// Returns the rows per channel.
    pub fn count_rows(&self, buffer: BufferId) -> usize {
        self.count_image_blocks() * self.plan[buffer].shape.count_pixels()
    }

    pub fn count_bytes(&self, buffer: BufferId, channel_count: usize) -> usize {
        channel_count * self.count_rows(buffer) * self.format.count_row_bytes()
    }

    /// Returns the launches in a valid serial order, without their dependencies.
    pub fn build_nodes(self) -> Result<(Vec<Node>, Tables), CudaError> {
        let (mut nodes, mut tables) = (Vec::new(), self.tables);
        for ((schedule_index, kernel), mut launch) in self.launches {
            // The slowest blocks start first, which shortens the launch's tail.
            (launch.jobs).sort_by(|(a, _), (b, _)| b.latency.total_cmp(&a.latency));
            let mut node = Node {
                kernel,
                dependencies: Vec::new(),
                schedule_index,
                blocks: launch.jobs.iter().map(|(job, _)| job.blocks).sum(),
                block_jobs: 0,
                cost: Cost::default(),
                subjects: Vec::new(),
                access: Access::default(),
                phases: launch.phases,
                statistics_buffers: launch.statistics_buffers,
                is_split: launch.split_counter_count > 0,
            };
            check_index_range([node.blocks * THREADS as usize / 4])?;
            let mut block_jobs = Vec::new();
            for (job, offset) in launch.jobs {
                block_jobs.extend((0..job.blocks as i32).map(|block| [offset, block]));
                node.kernel = node.kernel.max(job.kernel);
                node.subjects.extend(job.subject);
                node.access.reads.extend(job.access.reads);
                node.access.writes.extend(job.access.writes);
                node.cost += job.cost;
            }
            node.block_jobs = tables.add_records(&block_jobs);
            tables.split_sum_count = tables.split_sum_count.max(launch.split_sum_count);
            tables.split_counter_count = tables.split_counter_count.max(launch.split_counter_count);
            nodes.push(node);
        }
        tables.check_lengths().map(|()| (nodes, tables))
    }
}
