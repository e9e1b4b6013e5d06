//! Analyses in the emulator, against the CPU.

use image::RgbImage;
use serde_json::Value;

use super::machine::EmulatedMachine;
use crate::fixtures::generate_noise;

/// Asserts that two JSON values have one structure, and numbers within 1e-3. Returns their count.
fn compare_numbers(actual: &Value, expected: &Value) -> usize {
    match (actual, expected) {
        (Value::Number(a), Value::Number(b)) => {
            assert!(
                (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-3,
                "{a} and {b}"
            );
            1
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).map(|(a, b)| compare_numbers(a, b)).sum()
        }
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            a.iter().map(|(key, a)| compare_numbers(a, &b[key])).sum()
        }
        _ => {
            assert_eq!(actual, expected);
            0
        }
    }
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_cpu_in_lesions_and_responses() {
    let machine = EmulatedMachine::new();
    machine.expect_exit_code(0, "", "train tiny.net --limit 200 --out run --device cpu");
    std::fs::create_dir(machine.sandbox.get_path("images")).unwrap();
    for seed in 0..6 {
        let image = RgbImage::from_raw(5, 6, generate_noise(seed, 90)).unwrap();
        image
            .save(machine.sandbox.get_path(&format!("images/{seed}.png")))
            .unwrap();
    }
    for analysis in [
        "lesion run --limit 40 --each a --each a->b --each eye->a",
        "sparseness run --images images --layer a --layer logits",
    ] {
        let command = format!("analyze {analysis} --precision f32 --device");
        let [gpu, cpu] =
            ["cuda", "cpu"].map(|device| machine.run_json_command(&format!("{command} {device}")));
        assert!(compare_numbers(&gpu, &cpu) > 10, "{gpu}");
        assert!(
            machine.count_driver_calls("", &format!("{command} cuda"))["graph_launches"].as_u64()
                > Some(0)
        );
    }
}
