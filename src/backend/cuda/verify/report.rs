//! The result of a verification.

use serde::Serialize;

use crate::backend::cuda::Precision;

impl Precision {
    /// Both devices round operands identically, so only the summation order
    /// differs. In bf16 that can move a stored result to the next value, which is up to 2⁻⁷ away.
    pub(super) fn get_tolerance(self) -> f32 {
        match self {
            Self::F32 | Self::Tf32 => 1e-3,
            Self::Bf16 => 1e-2,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct VerificationReport {
    pub device: String,
    pub images: usize,
    /// The maximum accepted error.
    pub tolerance: f32,
    pub layers: Vec<LayerError>,
    /// Whether each graph matched serial launches of its kernels bit for bit.
    pub graph_matches: bool,
    pub kernels: Vec<KernelTime>,
}

/// The maximum differences from the CPU, each relative to the maximum expected magnitude.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LayerError {
    pub name: String,
    /// In its values, and their batch statistics.
    pub forward: f32,
    /// In their gradient.
    pub backward: f32,
    /// In its parameters' gradients, updates and moments.
    pub parameters: f32,
}

/// A kernel's launches in one step, each timed separately on the host.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    pub kernel: String,
    pub launches: usize,
    pub ms: f64,
}

impl LayerError {
    pub fn get_max_error(&self) -> f32 {
        self.forward.max(self.backward).max(self.parameters)
    }
}

impl VerificationReport {
    pub fn get_max_error(&self) -> f32 {
        let errors = self.layers.iter().map(LayerError::get_max_error);
        errors.fold(0.0, f32::max)
    }

    /// Describes the first failure, if there is one.
    pub fn describe_failure(&self) -> Option<String> {
        let tolerance = self.tolerance;
        for layer in &self.layers {
            let (name, error) = (&layer.name, layer.get_max_error());
            if error > tolerance {
                return Some(format!(
                    "{name} has error {error:.1e}, above the tolerance {tolerance:.0e}"
                ));
            }
        }
        (!self.graph_matches)
            .then(|| "the graph differs from serial launches of its kernels".into())
    }
}
