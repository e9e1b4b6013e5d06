//! The orientation, colour and phase tuning of one kernel.

use std::f64::consts::TAU;

use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use crate::analysis::statistics::Standardised;

/// The width of an orientation bin, in degrees.
const ORIENTATION_STEP: f64 = 30.0;
/// The relative tolerance for rounding error.
const EPSILON: f64 = 1e-6;

/// Square, `[input channel][y][x]`, with zeros where a connection has no weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub side: usize,
    pub weights: Vec<f64>,
}

/// A field is `None` if it is undefined, such as the hue of a grey kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tuning {
    /// From 0, for no preference, to 1.
    pub orientation_index: Option<f64>,
    /// Degrees anticlockwise from vertical stripes, above −90 and up to 90.
    pub orientation: Option<f64>,
    /// From 0, for the same pattern in every channel, to 1, for opposite ones.
    pub colour_index: Option<f64>,
    /// Degrees, with red at 0, green at 120 and blue at 240.
    pub hue: Option<f64>,
    /// The φ of cos(2πfx + φ) in degrees, with x across the stripes from the kernel's centre.
    pub phase: Option<f64>,
}

impl Kernel {
    pub fn iter_channels(&self) -> std::slice::ChunksExact<'_, f64> {
        self.weights.chunks_exact(self.side * self.side)
    }

    pub fn compute_tuning(&self) -> Tuning {
        let spectrum = Spectrum::from_kernel(self);
        let vector = spectrum.compute_orientation_vector();
        let oriented = vector.filter(|vector| vector.norm() > EPSILON);
        let orientation = oriented.map(|vector| match vector.arg().to_degrees() / 2.0 {
            // Rounding must not flip the phase sign of horizontal stripes.
            degrees if degrees < EPSILON - 90.0 => 90.0,
            degrees => degrees,
        });
        Tuning {
            orientation_index: vector.map(|vector| vector.norm().min(1.0)),
            orientation,
            colour_index: self.compute_colour_index(),
            hue: self.compute_hue(),
            phase: orientation.and_then(|orientation| spectrum.compute_phase(orientation)),
        }
    }

    /// The amplitude of each channel's two-dimensional Fourier transform.
    pub fn compute_amplitudes(&self) -> Vec<f64> {
        let values = Spectrum::from_kernel(self).values;
        values.iter().map(|value| value.norm()).collect()
    }

    fn get_rgb_planes(&self) -> Option<[&[f64]; 3]> {
        Vec::from_iter(self.iter_channels()).try_into().ok()
    }

    fn compute_colour_index(&self) -> Option<f64> {
        let [red, green, blue] = &self.get_rgb_planes()?.map(Standardised::from_values);
        let pairs = [(red, green), (green, blue), (blue, red)].into_iter();
        let correlations = pairs.filter_map(|pair| match pair {
            (Some(a), Some(b)) => a.compute_correlation(b),
            (None, None) => None,
            // A constant plane is uncorrelated with a varying one.
            _ => Some(0.0),
        });
        correlations.reduce(f64::min).map(|r| 0.5 - 0.5 * r)
    }

    /// The hue of the brightest pixel of the brightest channel. The paper first scales all
    /// filters to 0..255 together, which changes no hue.
    fn compute_hue(&self) -> Option<f64> {
        let channels = self.get_rgb_planes()?;
        let brightest = find_argmax(channels.iter().map(|channel| channel.iter().sum()))?;
        let pixel = find_argmax(channels[brightest].iter().copied())?;
        let colour = channels.map(|channel| channel[pixel]);
        let max_channel = find_argmax(colour.into_iter())?;
        let chroma = colour[max_channel] - colour.into_iter().fold(f64::INFINITY, f64::min);
        let sector = 2.0 * max_channel as f64
            + (colour[(max_channel + 1) % 3] - colour[(max_channel + 2) % 3]) / chroma;
        (chroma > 0.0).then(|| (60.0 * sector + 360.0) % 360.0)
    }
}

/// A kernel's Fourier transform, `[channel][x frequency][y frequency]`.
struct Spectrum {
    side: usize,
    values: Vec<Complex64>,
}

struct FrequencyBin {
    index: usize,
    /// Cycles per kernel, with x rightward and y upward.
    x_frequency: f64,
    y_frequency: f64,
    /// Summed over the channels, so that opposed colours add and do not cancel.
    amplitude: f64,
}

impl FrequencyBin {
    fn get_angle_degrees(&self) -> f64 {
        self.y_frequency.atan2(self.x_frequency).to_degrees()
    }
}

impl Spectrum {
    fn from_kernel(kernel: &Kernel) -> Self {
        let side = kernel.side;
        let fft = FftPlanner::new().plan_fft_forward(side);
        let mut rows: Vec<Complex64> = kernel.weights.iter().map(Into::into).collect();
        fft.process(&mut rows);
        let columns = rows.chunks_exact(side * side).flat_map(|channel| {
            (0..side * side).map(move |index| channel[index % side * side + index / side])
        });
        let mut values: Vec<_> = columns.collect();
        fft.process(&mut values);
        Self { side, values }
    }

    fn iter_channel_values(&self, index: usize) -> impl Iterator<Item = Complex64> {
        (self.values[index..].iter().copied()).step_by(self.side * self.side)
    }

    /// Excludes the DC bin and the checkerboard bin of an even kernel, which have no orientation.
    fn iter_oriented_bins(&self) -> impl Iterator<Item = FrequencyBin> {
        let side = self.side;
        let signed = move |k: usize| k as f64 - if 2 * k > side { side as f64 } else { 0.0 };
        let is_checkerboard =
            move |index: usize| [2 * (index / side), 2 * (index % side)] == [side; 2];
        let indices = (1..side * side).filter(move |&index| !is_checkerboard(index));
        indices.map(move |index| FrequencyBin {
            index,
            x_frequency: signed(index / side),
            y_frequency: -signed(index % side),
            amplitude: self.iter_channel_values(index).map(Complex64::norm).sum(),
        })
    }

    /// Σ R(θ) exp(2iθ) / Σ R(θ), where R(θ) is the amplitude within half a step of θ.
    fn compute_orientation_vector(&self) -> Option<Complex64> {
        let (mut sum, mut total) = (Complex64::default(), 0.0);
        for bin in self.iter_oriented_bins() {
            // A diagonal frequency is on a bin boundary, and adds half to each side.
            for offset in [-EPSILON, EPSILON] {
                let nearest = (bin.get_angle_degrees() / ORIENTATION_STEP + offset).round();
                let doubled = (2.0 * nearest * ORIENTATION_STEP).to_radians();
                sum += Complex64::from_polar(bin.amplitude / 2.0, doubled);
            }
            total += bin.amplitude;
        }
        let dc_amplitude: f64 = self.iter_channel_values(0).map(Complex64::norm).sum();
        (total > EPSILON * dc_amplitude).then(|| sum / total)
    }

    /// The phase of the strongest channel, at the peak frequency in the direction of `orientation`.
    fn compute_phase(&self, orientation: f64) -> Option<f64> {
        let is_aligned =
            |bin: &FrequencyBin| (bin.get_angle_degrees() - orientation).to_radians().cos() > 0.0;
        let bins: Vec<_> = self.iter_oriented_bins().filter(is_aligned).collect();
        let peak = &bins[find_argmax(bins.iter().map(|bin| bin.amplitude))?];
        let channels: Vec<_> = self.iter_channel_values(peak.index).collect();
        let value = channels[find_argmax(channels.iter().map(|value| value.norm()))?];
        let centre = (self.side - 1) as f64 / 2.0;
        let shift = TAU * (peak.x_frequency - peak.y_frequency) * centre / self.side as f64;
        Some((value * Complex64::cis(shift)).arg().to_degrees())
    }
}

/// The index of the first value within rounding error of the maximum.
fn find_argmax(values: impl Iterator<Item = f64> + Clone) -> Option<usize> {
    let max = values.clone().reduce(f64::max)?;
    (values.into_iter()).position(|value| value >= max - 1e-12 * max.abs())
}
