//! `netc analyze` and `netc report`.

mod filters;
mod interop;
mod lesions;
mod matrices;
mod page;
mod stimuli;
mod studies;

use image::RgbImage;
use netc::train::Model;
use serde_json::{Value, json};

use crate::case::Case;
use crate::fixtures::generate_noise;
use crate::interop::build_model;
use crate::sandbox::Sandbox;

/// Streams of two filters that merge in pairs at two levels, and then in the readout.
fn format_converging_network(streams: usize) -> String {
    format!(
        "input eye {{ shape: [3, 12, 12] }}
         defaults layer {{ combine: sum, after: [relu] }}
         layer c1[{streams}] {{ channels: 2, after: [relu, maxpool(2)] }}
         area V2 {{ layer c2[{streams} / 2] {{ channels: 4 }} }}
         layer c3[{streams} / 4] {{ channels: 6 }}
         eye -> c1 {{ kernel: 5 }}
         for i in 0..{streams} / 2 {{ c1[2 * i], c1[2 * i + 1] -> V2.c2[i] {{ kernel: 3 }} }}
         for i in 0..{streams} / 4 {{ V2.c2[2 * i], V2.c2[2 * i + 1] -> c3[i] {{ kernel: 3, stride: 2 }} }}
         readout c3 {{ classes: 10 }}"
    )
}

fn create_random_model(text: &str, seed: u64) -> Model {
    build_model(Case::new(seed, text, 1))
}

fn get_weights_mut<'a>(model: &'a mut Model, tensor: &str) -> &'a mut Vec<f32> {
    &mut model.weights[model.layout.find_parameter(tensor).unwrap().to_index()]
}

impl Sandbox {
    /// Saves `model` as a run whose top-5 accuracy is `accuracy`.
    fn save_run(&self, run: &str, model: &Model, accuracy: f64) {
        model.save(&self.get_path(run)).unwrap();
        let metrics = json!({
            "epoch": 1, "train_loss": 1.0, "train_top1": 0.5, "val_loss": 1.0,
            "val_top1": accuracy * accuracy, "val_top5": accuracy, "lr": 0.1, "seconds": 1.0,
        });
        self.write_file(&format!("{run}/metrics.jsonl"), format!("{metrics}\n"));
    }

    /// Writes `count` noise images, named `1.png`, `2.png` and so on.
    fn write_noise_images(&self, directory: &str, count: u64, side: u32) {
        std::fs::create_dir_all(self.get_path(directory)).unwrap();
        for index in 1..=count {
            let image = RgbImage::from_raw(
                side,
                side,
                generate_noise(index, (3 * side * side) as usize),
            );
            let path = self.get_path(&format!("{directory}/{index}.png"));
            image.unwrap().save(path).unwrap();
        }
    }

    /// Writes a data set of noise images with ten numbered classes.
    fn write_dataset(&self, directory: &str) {
        for split in ["train", "val"] {
            for class in 0..10 {
                let path = self.get_path(&format!("{directory}/{split}/{class}"));
                std::fs::create_dir_all(&path).unwrap();
                for index in 0..if split == "val" { 14 } else { 1 } {
                    let image =
                        RgbImage::from_raw(12, 12, generate_noise(100 * class + index, 432))
                            .unwrap();
                    image.save(path.join(format!("{index}.png"))).unwrap();
                }
            }
        }
    }
}

fn get_column<'a>(results: &'a Value, table: &str, name: &str) -> Vec<&'a Value> {
    let rows = results[table].as_array().unwrap();
    rows.iter().map(|row| &row[name]).collect()
}

#[track_caller]
fn assert_near(actual: impl Into<Option<f64>>, expected: f64, tolerance: f64) {
    let actual = actual.into().expect("the value is defined");
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual}, not {expected}"
    );
}
