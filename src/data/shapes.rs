//! `shapes`: a generated data set that needs no download.
//!
//! An image has a coloured bar and two grey discs on a noisy background. Its class is the bar's
//! colour and orientation, which a horizontal flip preserves.

use std::f32::consts::FRAC_PI_2;

use super::Split;
use crate::network::Shape;
use crate::random::Key;

const COLOURS: [(&str, [f32; 3]); 5] = [
    ("red", [0.9, 0.15, 0.15]),
    ("green", [0.15, 0.8, 0.2]),
    ("blue", [0.15, 0.3, 0.95]),
    ("yellow", [0.9, 0.85, 0.15]),
    ("purple", [0.6, 0.15, 0.85]),
];
const ORIENTATIONS: [&str; 2] = ["horizontal", "vertical"];
const CLASS_COUNT: usize = COLOURS.len() * ORIENTATIONS.len();

pub fn list_classes() -> Vec<String> {
    let classes = COLOURS.map(|(colour, _)| ORIENTATIONS.map(|name| format!("{colour} {name}")));
    classes.concat()
}

/// The random stream of `split`, and its labels.
pub fn generate_labels(split: Split) -> (Key, Vec<u32>) {
    let (count, stream) = match split {
        Split::Train => (5000, "train"),
        Split::Test => (1000, "test"),
    };
    let labels = (0..CLASS_COUNT as u32).cycle().take(count);
    (Key::new(0).fold_name(stream), labels.collect())
}

/// An ellipse, in pixels.
struct Ellipse {
    centre: [f32; 2],
    /// Each axis's direction divided by its radius.
    axes: [[f32; 2]; 2],
    edge_width: f32,
}

impl Ellipse {
    fn new(centre: [f32; 2], radii: [f32; 2], angle: f32) -> Self {
        let (sin, cos) = angle.sin_cos();
        Self {
            centre,
            axes: [
                [cos / radii[0], sin / radii[0]],
                [-sin / radii[1], cos / radii[1]],
            ],
            edge_width: 1.0 / radii[1].max(2.0),
        }
    }

    /// The fraction of the pixel at `x` and `y` that the ellipse covers.
    #[inline]
    fn compute_coverage(&self, x: f32, y: f32) -> f32 {
        let (x, y) = (x - self.centre[0], y - self.centre[1]);
        let [major, minor] = self.axes.map(|axis| axis[0] * x + axis[1] * y);
        ((1.0 - major * major - minor * minor) / self.edge_width).clamp(0.0, 1.0)
    }
}

/// Renders one image. With one channel, the colours become five grey levels.
pub fn render_image(key: Key, index: usize, shape: Shape, output: &mut [u8]) {
    let key = key.fold_index(index as u64);
    let sample_uniform =
        |name: &str, low: f32, high: f32| low + (high - low) * key.fold_name(name).sample_uniform();
    let (colour, orientation) = (index % CLASS_COUNT / 2, index % 2);
    let (width, height) = (shape.width as f32, shape.height as f32);
    let side = width.min(height);
    let x = width * sample_uniform("x", 0.3, 0.7);
    let y = height * sample_uniform("y", 0.3, 0.7);
    let length = side * sample_uniform("length", 0.22, 0.38);
    let breadth = side * sample_uniform("breadth", 0.07, 0.13);
    let angle = orientation as f32 * FRAC_PI_2 + sample_uniform("tilt", -0.45, 0.45);
    let bar = Ellipse::new([x, y], [length, breadth], angle);
    let discs = [["x1", "y1"], ["x2", "y2"]].map(|names| {
        let [x, y] = names.map(|name| sample_uniform(name, 0.0, 1.0));
        let radius = side * sample_uniform("disc", 0.08, 0.16);
        Ellipse::new([width * x, height * y], [radius; 2], 0.0)
    });
    let background = sample_uniform("ground", 0.0, 0.25);
    let grey = sample_uniform("grey", 0.3, 0.8);
    for (channel, plane) in output.chunks_exact_mut(shape.count_pixels()).enumerate() {
        let jitter = key.fold_index(channel as u64).sample_uniform();
        let bar_level = match shape.channels {
            1 => 0.4 + 0.15 * colour as f32,
            _ => COLOURS[colour].1[channel % 3] + jitter * 0.1 - 0.05,
        };
        let noise = key.fold_name("noise").fold_index(channel as u64);
        for (row, line) in plane.chunks_exact_mut(shape.width).enumerate() {
            let (y, noise) = (row as f32 + 0.5, noise.fold_index(row as u64));
            for (column, pixel) in line.iter_mut().enumerate() {
                let x = column as f32 + 0.5;
                let coverage = discs[0].compute_coverage(x, y);
                let coverage = coverage.max(discs[1].compute_coverage(x, y));
                let backdrop = background + (grey - background) * coverage;
                let value = backdrop + (bar_level - backdrop) * bar.compute_coverage(x, y);
                let noise = noise.fold_index(column as u64).sample_uniform();
                *pixel = (255.0 * (value + 0.2 * noise - 0.1)) as u8;
            }
        }
    }
}
