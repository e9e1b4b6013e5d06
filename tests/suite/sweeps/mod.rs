//! `netc sweep`. `tests/slurm/run` tests it on a real Slurm.

mod grids;
mod runs;
mod slurm;
