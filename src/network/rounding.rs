//! Rounding and comparison that tolerate floating-point error in decimal inputs.

/// The largest error that is attributed to floating-point arithmetic.
pub const ROUNDING_TOLERANCE: f64 = 1e-9;

/// Implements the language's `round`.
pub fn round_half_up(value: f64) -> f64 {
    (value + 0.5 + ROUNDING_TOLERANCE).floor()
}

pub fn round_to_four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// Returns `round(factor × count)`, and at least 1.
pub fn scale_count(count: usize, factor: f64) -> usize {
    (round_half_up(factor * count as f64) as usize).max(1)
}

/// Whether `flne / total` is less than `threshold` by more than rounding error.
pub fn is_below_threshold(flne: f64, total: f64, threshold: f64) -> bool {
    let fraction = if total > 0.0 { flne / total } else { 0.0 };
    fraction < threshold * (1.0 - ROUNDING_TOLERANCE)
}
