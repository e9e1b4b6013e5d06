//! The CUDA back end without a GPU: run on the host by `tests/cuda_emulator`, and compiled by NVRTC.

mod analyses;
mod commands;
mod devices;
mod emulator;
mod entry_points;
mod graphs;
mod kernels;
mod machine;
mod resizing;
mod tuning;
