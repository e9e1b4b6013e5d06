//! Ordering and matching stimuli, labels and matrix rows.

pub mod encoding;
mod formats;
mod ordering;
mod recording;

use image::RgbImage;
use netc::train::Model;
use serde_json::Value;

use crate::fixtures::generate_noise;
use crate::sandbox::{SMALL_NETWORK, Sandbox};
use encoding::encode_npy;

const IMAGE_COUNT: usize = 12;
const IN_ORDER: [usize; IMAGE_COUNT] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
const SHUFFLED: [usize; IMAGE_COUNT] = [7, 2, 11, 0, 5, 9, 1, 10, 3, 8, 6, 4];

/// A run with its own matrix for the images in `numbered`, which correlates with itself at r = 1
/// only if every row is matched to the right image.
struct Fixture {
    sandbox: Sandbox,
    matrix: Vec<Vec<f32>>,
}

impl Fixture {
    fn new() -> Self {
        let (sandbox, network) = (
            Sandbox::new(),
            netc::source::parse("small.net", SMALL_NETWORK)
                .unwrap()
                .network,
        );
        Model::random(network, 0)
            .unwrap()
            .save(&sandbox.get_path("run"))
            .unwrap();
        let mut fixture = Self {
            sandbox,
            matrix: Vec::new(),
        };
        fixture.write_images(|number| format!("numbered/{number}.png"));
        fixture
            .sandbox
            .assert_success("analyze rsa run --images numbered -o out");
        fixture.matrix = parse_matrix(&fixture.sandbox.read_text("out/rsa_matrix_1.csv"));
        let plain = encode_npy(&[IMAGE_COUNT; 2], &fixture.permute_matrix(IN_ORDER));
        fixture.sandbox.write_file("plain.npy", plain);
        fixture
    }

    /// `format_path` takes numbers from 1.
    fn write_images(&self, format_path: impl Fn(usize) -> String) {
        for number in 1..=IMAGE_COUNT {
            let image = RgbImage::from_raw(12, 12, generate_noise(number as u64, 432)).unwrap();
            let path = self.sandbox.get_path(&format_path(number));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            image.save(path).unwrap();
        }
    }

    fn permute_matrix(&self, order: [usize; IMAGE_COUNT]) -> Vec<f32> {
        order
            .map(|row| order.map(|column| self.matrix[row][column]))
            .concat()
    }

    fn write_shuffled_csv(&self, path: &str, format_label: impl Fn(usize) -> String) {
        let labels = SHUFFLED.map(|index| format_label(index + 1));
        let mut text = format!(",{}\n", labels.join(","));
        for (label, row) in labels
            .iter()
            .zip(self.permute_matrix(SHUFFLED).chunks(IMAGE_COUNT))
        {
            text += &format!(
                "{label},{}\n",
                Vec::from_iter(row.iter().map(f32::to_string)).join(",")
            );
        }
        self.sandbox.write_file(path, text);
    }

    #[track_caller]
    fn run_rsa(&self, arguments: &str) -> Value {
        self.sandbox
            .run_json(&format!("analyze rsa run --resamples 0 -o out {arguments}"))
    }

    /// Returns the notes.
    #[track_caller]
    fn assert_matched(&self, arguments: &str) -> String {
        let results = self.run_rsa(arguments);
        let r = results["comparisons"][0]["r"].as_f64().unwrap();
        assert!(r > 0.9999, "{arguments}: r = {r}");
        results["notes"].to_string()
    }

    #[track_caller]
    fn assert_plan_rejected(&self, arguments: &str, message: &str) {
        self.sandbox
            .assert_failure(&format!("analyze rsa run -o out {arguments}"), message);
    }
}

fn parse_matrix(text: &str) -> Vec<Vec<f32>> {
    let parse_row = |line: &str| {
        line.split(',')
            .skip(1)
            .map(|cell| cell.parse().unwrap())
            .collect()
    };
    text.lines().skip(1).map(parse_row).collect()
}
