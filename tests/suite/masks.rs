//! Gaussian masks.

use netc::internals::lower::{Masks, ParameterTable};
use netc::source;

use crate::language::parse_network;

const PAIRS: f64 = 40.0 * 50.0;

fn format_program(side: usize, properties: &str) -> String {
    format!(
        "input eye {{ shape: [40, {side}, {side}] }}; layer A {{ channels: 50 }}
         eye -> A {{ {properties} }}; readout A"
    )
}

/// The weights at each stored tap, and how many the whole kernel has.
fn count_weights_per_tap(side: usize, properties: &str, seed: u64) -> (Vec<f64>, usize) {
    let layout = ParameterTable::new(&parse_network(&format_program(side, properties)), seed);
    let id = layout.find_parameter("eye->A.weight").unwrap();
    let tensor = &layout.get_parameters()[id.to_index()];
    let mut counts = vec![0.0; tensor.shape[2] * tensor.shape[3]];
    let masks = Masks::sample_masks(&layout, seed);
    let (positions, taps) = (masks.get_positions(id).unwrap(), counts.len());
    assert!(positions.is_sorted_by(|a, b| a < b));
    for &position in positions {
        counts[position as usize % taps] += 1.0;
    }
    (counts, tensor.count_parameters())
}

#[test]
fn gives_each_tap_its_gaussian_density() {
    // On a map of 2×2, only the middle 3×3 of the kernel is stored.
    for (side, stored, seed) in [(8, 7, 0), (8, 7, 1), (2, 3, 2)] {
        let properties = "kernel: 7, mask: gaussian(peak: 0.8, width: 1.5)";
        let (counts, parameters) = count_weights_per_tap(side, properties, seed);
        for (tap, count) in (0..).zip(&counts) {
            let [y, x]: [i32; 2] = [tap / stored, tap % stored].map(|index| index - stored / 2);
            let density = 0.8 * (-f64::from(y * y + x * x) / 4.5).exp();
            assert!((count - density * PAIRS).abs() < 1.1, "{tap}: {count}");
        }
        assert_eq!(counts.iter().sum::<f64>() as usize == parameters, side == 8);
    }
}

#[test]
fn scales_gaussian_to_sigma_without_peak() {
    let (counts, _) =
        count_weights_per_tap(8, "kernel: 5, sigma: 0.28, mask: gaussian(width: 0.1)", 0);
    assert_eq!(counts.iter().sum::<f64>(), 7.0 * PAIRS);
    assert_eq!([counts[12], counts[11], counts[10]], [PAIRS, PAIRS, 0.0]);
    assert!((counts[6] - PAIRS / 2.0).abs() <= 1.0);
}

#[test]
fn rejects_peak_with_sigma() {
    let text = format_program(8, "sigma: 0.5, mask: gaussian(peak: 0.8, width: 1)");
    let error = source::parse("test.net", &text).unwrap_err().to_string();
    assert!(error.contains("`sigma` must be omitted"), "{error}");
}
