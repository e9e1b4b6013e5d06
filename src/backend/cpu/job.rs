//! A job: one operation's precomputed tables, and its partition into tasks.

use fearless_simd::Simd;

use super::chain::Chain;
use super::context::Context;
use super::dense::{DenseBackward, DenseForward, DenseUpdate};
use super::input::InputLoad;
use super::loss::Loss;
use super::row::Isa;
use super::shared::SharedUpdate;
use super::sparse::{SparseBackward, SparseForward, WeightGather};

pub(super) enum Job {
    InputLoad(InputLoad),
    WeightGather(WeightGather),
    DenseForward(DenseForward),
    SparseForward(SparseForward),
    Chain(Chain),
    Loss(Loss),
    DenseBackward(DenseBackward),
    DenseUpdate(DenseUpdate),
    SparseBackward(SparseBackward),
    SharedUpdate(SharedUpdate),
}

impl Job {
    /// Returns the task count, and the total work in row multiply-adds, or 0 if tasks are short.
    pub fn get_size(&self, blocks: usize) -> (usize, usize) {
        match self {
            Self::InputLoad(job) => (job.task_count, 0),
            Self::WeightGather(job) => (job.tasks.len(), 0),
            Self::DenseForward(job) => (job.count_tasks(), job.work),
            Self::SparseForward(job) => (job.count_tasks(), job.work),
            Self::Chain(job) => (job.channels.count_chunks(), job.work),
            Self::Loss(_) => (blocks, 0),
            Self::DenseBackward(job) => (job.tasks.len(), job.work),
            Self::DenseUpdate(job) => (job.count_tasks(), 0),
            Self::SparseBackward(job) => (job.tasks.len(), job.work),
            Self::SharedUpdate(job) => (job.values.count_chunks(), 0),
        }
    }
}

impl<S: Simd, const V: usize> Isa<S, V> {
    /// # Safety
    /// The [task contract](super::context), and `task` must be below the job's task count.
    pub unsafe fn run_task(self, job: &Job, task: usize, context: &Context) {
        unsafe {
            match job {
                Job::InputLoad(job) => job.run_task(task, context),
                Job::WeightGather(job) => job.run_task(task, context),
                Job::DenseForward(job) => self.run_dense_forward(job, task, context),
                Job::SparseForward(job) => self.run_sparse_forward(job, task, context),
                Job::Chain(job) => self.run_chain(job, task, context),
                Job::Loss(job) => job.run_task(task, context),
                Job::DenseBackward(job) => self.run_dense_backward(job, task, context),
                Job::DenseUpdate(job) => self.run_dense_update(job, task, context),
                Job::SparseBackward(job) => self.run_sparse_backward(job, task, context),
                Job::SharedUpdate(job) => job.run_task(task, context),
            }
        }
    }
}
