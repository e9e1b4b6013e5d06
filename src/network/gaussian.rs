//! The density of a mask that decreases with distance from the kernel's centre.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gaussian {
    /// The standard deviation, in source pixels.
    pub width: f64,
}

/// How a program specifies a connection's fraction of non-zero weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Density {
    Sigma(f64),
    /// The density at the centre of a Gaussian mask.
    Peak(Gaussian, f64),
}

impl Density {
    pub fn compute_sigma(self, kernel: usize) -> f64 {
        match self {
            Self::Sigma(sigma) => sigma,
            Self::Peak(gaussian, peak) => {
                let decays = gaussian.iter_log_decays(kernel);
                let axis_sum: f64 = decays.map(|decay| (-decay).exp()).sum();
                peak * (axis_sum / kernel as f64).powi(2)
            }
        }
    }
}

impl Gaussian {
    pub(crate) const WIDTH_RANGE: RangeInclusive<f64> = 0.1..=1e6;

    /// Returns the density at each tap, in row-major order. Their mean is `sigma`.
    pub(crate) fn compute_densities(self, kernel: usize, sigma: f64) -> Vec<f64> {
        let axis = || self.iter_log_decays(kernel);
        let decays = Vec::from_iter(axis().flat_map(|y| axis().map(move |x| y + x)));
        let densities = |log_peak: f64| decays.iter().map(move |d| (log_peak - d).min(0.0).exp());
        // Bisects on the log peak. The corner tap, `decays[0]`, saturates last.
        let (mut low, mut high) = (sigma.ln(), decays[0]);
        for _ in 0..70 {
            let middle = low.midpoint(high);
            match densities(middle).sum::<f64>() < sigma * decays.len() as f64 {
                true => low = middle,
                false => high = middle,
            }
        }
        densities(high).collect()
    }

    /// Yields the decrease in log density at each tap along one axis.
    fn iter_log_decays(self, kernel: usize) -> impl Iterator<Item = f64> {
        let center = (kernel - 1) as f64 / 2.0;
        (0..kernel).map(move |tap| ((tap as f64 - center) / self.width).powi(2) / 2.0)
    }
}
