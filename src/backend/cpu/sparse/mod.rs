//! Sparse convolutions, which multiply only the non-zero weights.
//!
//! In the forward pass, each output channel has a list of the input rows that it reads. In the
//! backward pass, each tap of an input channel has a list of the outputs that read it, and one pass
//! over that list gives both the input gradient and the weight gradient. The weights are stored
//! and updated in the backward order, and gathered into the forward order once per step.

mod backward;
mod backward_table;
mod connection;
mod forward;
mod forward_table;
mod positions;
mod sort;

pub(super) use backward::SparseBackward;
pub(super) use connection::{WeightGather, build_connections};
pub(super) use forward::SparseForward;
