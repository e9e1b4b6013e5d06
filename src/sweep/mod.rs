//! Sweeps: grids of networks and recipes, each trained with several seeds.
//!
//! ```text
//! Design ─ create_draft ─▶ Draft ─ save_plan ─▶ Sweep ─ select_tasks ─▶ Task ─ train_run ─▶ Results
//! ```
//!
//! A sweep's directory holds every input of its runs, so workers never read the `.net` file.

mod cell;
mod data;
mod design;
mod directory;
mod draft;
mod error;
pub(crate) mod pool;
mod results;
pub(crate) mod slurm;
mod task;
mod training;

pub use cell::Cell;
pub(crate) use cell::select_cells;
pub use design::{Design, Request};
pub use directory::Sweep;
pub use draft::Draft;
pub use error::SweepError;
pub use results::{CellResult, Estimate, MetricGetter, Results};
pub use task::{Task, TaskState};
