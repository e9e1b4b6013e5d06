//! The choices that the autotuner makes for a program.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::backend::cuda::kernel::Kernel;

/// Deviations from the cost models. Any value gives a valid program, so a stored one needs no
/// validation. The default deviates nowhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The GPU model, precision and batch size for which it was measured.
    pub context: String,
    /// Halves the estimated cost of a sparse kernel this many times.
    pub sparse_bias: u8,
    /// By schedule level and product.
    pub variants: BTreeMap<usize, BTreeMap<Product, Variant>>,
}

/// One of a convolution's three matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Product {
    Forward,
    InputGrad,
    WeightGrad,
}

/// A constraint on a tiling, relative to the one that the cost model prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Variant {
    NoSplit,
    HalfSplits,
    DoubleSplits,
    QuadrupleSplits,
    SmallerTile,
    LargerTile,
    SmallerPatch,
    LargerPatch,
}

impl Variant {
    pub const ALL: [Self; 8] = {
        use Variant::*;
        [
            NoSplit,
            HalfSplits,
            DoubleSplits,
            QuadrupleSplits,
            SmallerTile,
            LargerTile,
            SmallerPatch,
            LargerPatch,
        ]
    };
}

/// Identifies a launch of dense convolutions in every tuning of one plan: its level and product.
pub type LaunchKey = (usize, Product);

impl Tuning {
    pub fn get_variant(&self, (level, product): LaunchKey) -> Option<Variant> {
        self.variants.get(&level)?.get(&product).copied()
    }

    pub fn set_variant(&mut self, (level, product): LaunchKey, variant: Variant) {
        self.variants
            .entry(level)
            .or_default()
            .insert(product, variant);
    }

    /// Applies `variant` to every launch of the first `level_count` levels.
    pub fn with_uniform_variant(mut self, level_count: usize, variant: Variant) -> Self {
        for product in [Product::Forward, Product::InputGrad, Product::WeightGrad] {
            (0..level_count).for_each(|level| self.set_variant((level, product), variant));
        }
        self
    }
}

impl Node {
    pub fn get_launch_key(&self) -> Option<LaunchKey> {
        let product = match self.kernel {
            Kernel::ConvForward(_) => Product::Forward,
            Kernel::ConvInputGrad(_) => Product::InputGrad,
            Kernel::ConvWeightGrad(_) => Product::WeightGrad,
            _ => return None,
        };
        Some((self.schedule_index.0, product))
    }
}
