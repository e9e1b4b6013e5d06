//! Elementwise operators, defined once for every back end and exporter. ReLU is not among them,
//! because kernels apply it as they load.

mod expression;
mod table;

use std::sync::LazyLock;

pub use expression::{Expression, Function, Syntax, Term};

static TABLE: LazyLock<Vec<table::Entry>> = LazyLock::new(table::build_table);

/// An activation function without parameters, such as `sigmoid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Elementwise(usize);

impl Elementwise {
    pub fn iter_operators() -> impl Iterator<Item = Self> {
        (0..TABLE.len()).map(Self)
    }

    /// The operator that `name` denotes in a `.net` file.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::iter_operators().find(|operator| operator.get_name() == name)
    }

    pub fn get_name(self) -> &'static str {
        TABLE[self.0].name
    }

    pub fn get_description(self) -> &'static str {
        TABLE[self.0].description
    }

    pub(crate) fn to_index(self) -> usize {
        self.0
    }

    pub(crate) fn get_value(self) -> Expression {
        TABLE[self.0].value
    }

    pub(crate) fn get_derivative(self) -> Expression {
        TABLE[self.0].derivative
    }
}
