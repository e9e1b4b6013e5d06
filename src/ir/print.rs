//! A graph as text, for `netc emit` and for snapshots.

use std::fmt::{self, Display, Formatter};

use super::graph::{Graph, Node, Operator, ValueId};
use crate::network::{Stage, Window};

impl Display for ValueId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (id, parameter) in self.iter_parameters() {
            writeln!(f, "p{} = {} {:?}", id.0, parameter.name, parameter.shape)?;
        }
        for (id, node) in self.iter_nodes() {
            write!(f, "{id} = {}", node.operator)?;
            node.inputs.iter().try_for_each(|id| write!(f, " {id}"))?;
            node.parameters
                .iter()
                .try_for_each(|id| write!(f, " p{}", id.0))?;
            if node.shape != Node::EMPTY_SHAPE {
                write!(f, " : {}", node.shape)?;
            }
            writeln!(f, "  # {}", node.name)?;
        }
        write!(f, "return {}", self.logits)?;
        self.outputs.iter().try_for_each(|id| write!(f, " {id}"))
    }
}

impl Display for Operator {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Input => write!(f, "input"),
            Self::Select(ref channels) => write!(f, "select{channels:?}"),
            Self::Concat => write!(f, "concat"),
            Self::Conv(Some(Window {
                kernel,
                stride,
                padding,
            })) => {
                write!(f, "conv({kernel}, stride: {stride}, padding: {padding})")
            }
            Self::Conv(None) => write!(f, "dense"),
            Self::Sum { divisor } => write!(f, "sum(divisor: {divisor})"),
            Self::BatchNorm => Stage::BatchNorm.fmt(f),
            Self::Relu => Stage::Relu.fmt(f),
            Self::Elementwise(operator) => Stage::Elementwise(operator).fmt(f),
            Self::Pool(pooling, window) => Stage::Pool(pooling, window).fmt(f),
            Self::Dropout { probability, .. } => Stage::Dropout(f64::from_bits(probability)).fmt(f),
            Self::Gate(index) => write!(f, "gate({index})"),
            Self::Loss => write!(f, "cross_entropy"),
            Self::Seed => write!(f, "seed"),
            Self::InputGradient(index) => write!(f, "input_gradient({index})"),
            Self::ParameterGradient => write!(f, "parameter_gradient"),
            Self::AddGradients => write!(f, "add_gradients"),
            Self::Update => write!(f, "update"),
        }
    }
}
