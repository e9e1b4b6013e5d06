//! Dense convolutions, as small matrix products over packed tiles.
//!
//! Input channels with the same geometry form *panels*, across connections, with weights
//! `[output][tap][channel]`. A task packs its tile's rows into scratch as `[position][channel]` and
//! applies each view's stages as it does. The microkernels then read memory sequentially, and no
//! activated feature map is stored.

mod backward;
mod forward;
mod gemm;
mod pack;
mod panel;

pub(super) use backward::{DenseBackward, DenseUpdate};
pub(super) use forward::DenseForward;
