//! The built-in passes. H1 to H6 are the hybrids of Tripp 2019, with its constants as defaults.

mod blocks;
mod bottleneck;
mod cut_cross_resolution;
mod dense_connect;
mod dense_kernels;
mod match_parameters;
mod remove;
mod scale_channels;
mod scale_sparsity;
mod threshold;
mod uniform_growth;
mod uniform_kernels;

pub use blocks::{BlockResolution, Blocks};
pub use bottleneck::Bottleneck;
pub use cut_cross_resolution::CutCrossResolution;
pub use dense_connect::DenseConnect;
pub use dense_kernels::DenseKernels;
pub use match_parameters::MatchParameters;
pub use remove::Remove;
pub use scale_channels::ScaleChannels;
pub use scale_sparsity::ScaleSparsity;
pub use threshold::Threshold;
pub use uniform_growth::UniformGrowth;
pub use uniform_kernels::UniformKernels;
