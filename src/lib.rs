//! netc: a language and compiler for neural networks wired like the brain.
//!
//! ```text
//! text ─ syntax ─▶ Ast ─ elaborate ─▶ Network ─ passes ─▶ Plan ─▶ back end
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Parse a network, or build one in code | [`source`], [`network::Builder`] |
//! | Apply passes | [`rewrite`] |
//! | Train, with a callback | [`train::train`], or [`train::Trainer`] for a custom loop, head or loss |
//! | Train a grid of runs | [`sweep`] |
//! | Run a model on bytes or candle tensors | [`train::Inference`] |
//! | Put it inside a candle model | [`train::Model::to_candle`] |
//! | Read images | [`data`] |
//! | Write PyTorch and ONNX files | [`export`] |
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use netc::train::{self, Device, DeviceChoice, Event, Job};
//!
//! let text = "input retina { shape: [3, 8, 8] }
//!             layer V1 { channels: 16 }
//!             retina -> V1 { kernel: 3, stride: 2, sigma: 0.5 }
//!             readout V1 { classes: 10, stages: [avgpool(global)] }
//!             train quick { epochs: 2, optimizer: adamw(lr: 0.05) }";
//! let network = netc::source::parse("v1.net", text)?.network;
//! let mut job = Job::new(network, Device::open(DeviceChoice::Cpu)?);
//! job.overrides.limit = Some(512);
//!
//! let mut losses = Vec::new();
//! let model = train::train(&job, None, &mut |event| {
//!     if let Event::Epoch(metrics) = event {
//!         losses.push(metrics.train_loss);
//!     }
//!     ControlFlow::Continue(())
//! })?;
//! assert!(losses[1] < losses[0]);
//! assert_eq!(model.classes[0], "red horizontal");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Many private items have only the command or the language server as their caller.
#![cfg_attr(
    not(all(feature = "cli", feature = "lsp")),
    allow(dead_code, unused_imports)
)]

mod analysis;
mod anatomy;
pub mod backend;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod data;
pub mod diagnostic;
pub mod draw;
mod elaborate;
mod elementwise;
pub mod export;
mod files;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod ir;
mod limits;
mod lower;
#[cfg(feature = "lsp")]
mod lsp;
pub mod network;
mod random;
#[cfg(feature = "candle")]
mod reference;
#[cfg(feature = "cli")]
mod report;
pub mod rewrite;
pub mod source;
pub mod sweep;
mod syntax;
pub mod train;
