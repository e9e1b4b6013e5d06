//! The consistency of `record` with `analyze`, and the protection of input files.

use candle_core::{DType, Tensor};
use image::RgbImage;
use netc::internals::analysis::statistics::compute_pearson;
use netc::internals::files::Lock;

use super::{Fixture, IMAGE_COUNT, parse_matrix};
use crate::fixtures::generate_noise;

#[test]
fn crops_images_identically_in_record_and_analyze() {
    let Fixture { sandbox, .. } = Fixture::new();
    std::fs::create_dir(sandbox.get_path("wide")).unwrap();
    for index in 0..3 {
        // The images differ only in the left quarter, which a crop removes.
        let [unique, shared] = [index + 1, 0].map(|seed| generate_noise(seed, 36 * 12 * 3));
        let samples = (0..unique.len()).map(|i| if i / 3 % 36 < 9 { unique[i] } else { shared[i] });
        let image = RgbImage::from_raw(36, 12, samples.collect()).unwrap();
        image
            .save(sandbox.get_path(&format!("wide/{index}.png")))
            .unwrap();
    }
    for flags in [
        "",
        "--centre 1",
        "--centre 0.8 --background 255,0,0",
        "--crop",
    ] {
        let arguments = format!("run --images wide --layer V1.simple {flags}");
        sandbox.assert_success(&format!("record {arguments} --force -o recorded"));
        sandbox.assert_success(&format!("analyze rsa {arguments} -o out"));
        let rows = Tensor::read_npy(sandbox.get_path("recorded/V1.simple.npy")).unwrap();
        let rows = rows.to_dtype(DType::F64).unwrap().to_vec2::<f64>().unwrap();
        assert_eq!(rows[0] == rows[1], flags == "--crop", "{flags}");
        let expected = 1.0 - compute_pearson(&rows[0], &rows[1]).unwrap().statistic;
        let actual = parse_matrix(&sandbox.read_text("out/rsa_matrix_1.csv"))[0][1];
        assert!(
            (f64::from(actual) - expected).abs() < 1e-4,
            "{flags}: {actual}, not {expected}"
        );
    }
}

#[test]
fn rejects_recording_different_images_with_same_names() {
    let fixture = Fixture::new();
    fixture.write_images(|number| format!("reversed/{}.png", IMAGE_COUNT + 1 - number));
    fixture.write_images(|number| format!("copy/{number}.png"));
    let (sandbox, record) = (&fixture.sandbox, "record run -o recorded --images");
    sandbox.assert_success(&format!("{record} numbered --layer logits"));
    for flags in ["", "--force"] {
        sandbox.assert_failure(
            &format!("{record} reversed --layer V1 {flags}"),
            "other images",
        );
    }
    let lock = Lock::try_acquire_exclusive(&sandbox.get_path("recorded"), "record").unwrap();
    sandbox.assert_failure(
        &format!("{record} copy --layer V1"),
        "another process is recording",
    );
    drop(lock);
    sandbox.assert_success(&format!("{record} copy --layer V1"));
}

#[test]
fn rejects_output_paths_that_are_inputs() {
    let Fixture { sandbox, .. } = Fixture::new();
    let (rsa, matrix) = (
        "run --images numbered --compare",
        sandbox.read_file("out/rsa_matrix_1.csv"),
    );
    for path in [
        "out/rsa_matrix_2.csv",
        "out/rsa_left_out.csv",
        "out/rsa_monkey.csv",
        "matrix.html",
    ] {
        sandbox.write_file(path, &matrix);
    }
    sandbox.write_file("recorded/logits.npy", sandbox.read_file("numbered/1.png"));
    for (command, input) in [
        (format!("analyze rsa -o out {rsa}"), "out/rsa_matrix_1.csv"),
        (
            format!("analyze rsa -o out {rsa}"),
            "./out/rsa_matrix_2.csv",
        ),
        (format!("analyze rsa -o out {rsa}"), "out/rsa_left_out.csv"),
        (
            format!("report --no-data -o matrix.html {rsa}"),
            "matrix.html",
        ),
        (
            "export small.net --format onnx --force -o".into(),
            "small.net",
        ),
        (
            "export run --format onnx --force -o".into(),
            "run/weights.safetensors",
        ),
        (
            "record run --layer logits --force -o recorded --images".into(),
            "recorded/logits.npy",
        ),
    ] {
        let expected = sandbox.read_file(input);
        sandbox.assert_failure(&format!("{command} {input}"), "an input of this command");
        assert!(sandbox.read_file(input) == expected, "{command} {input}");
    }
    sandbox.assert_success(&format!(
        "analyze rsa -o out {rsa} out/rsa_monkey.csv --resamples 0"
    ));
}
