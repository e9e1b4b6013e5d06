//! Models in other frameworks' formats, and their responses in NumPy's. An exported model takes
//! `[images, channels, height, width]` floats in `0..=1`, normalises them, and returns logits.

mod dense;
mod error;
pub mod onnx;
mod record;
#[cfg(feature = "candle")]
pub mod torch;

pub use error::ExportError;
pub(crate) use record::Recording;
