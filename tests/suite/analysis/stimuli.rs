//! Size tuning, sparseness and dissimilarity, on units whose responses are known.

use image::{Rgb, RgbImage, Rgba, RgbaImage};
use netc::internals::analysis::size::Bandwidth;
use serde_json::Value;

use super::{
    assert_near, create_random_model, format_converging_network, get_column, get_weights_mut,
};
use crate::sandbox::Sandbox;

/// The layer `mean` outputs the mean red and green inputs minus `threshold`, and a constant zero.
fn create_mean_colour_run(threshold: f32) -> Sandbox {
    let text = "input eye { shape: [3, 64, 64] }
                layer mean { channels: 3, after: [avgpool(global), relu] }
                eye -> mean
                readout mean { classes: 2 }";
    let mut model = create_random_model(text, 0);
    model.normalisation.mean.fill(0.0);
    model.normalisation.deviation.fill(1.0);
    *get_weights_mut(&mut model, "eye->mean.weight") = vec![1., 0., 0., 0., 1., 0., 0., 0., 0.];
    *get_weights_mut(&mut model, "mean.bias") = vec![-threshold; 3];
    let sandbox = Sandbox::new();
    sandbox.save_run("run", &model, 0.5);
    std::fs::create_dir(sandbox.get_path("images")).unwrap();
    sandbox
}

fn write_solid_image(sandbox: &Sandbox, name: &str, colour: [u8; 3]) {
    let image = RgbImage::from_pixel(20, 20, Rgb(colour));
    image
        .save(sandbox.get_path(&format!("images/{name}.png")))
        .unwrap();
}

#[test]
fn measures_bandwidth_at_half_maximum() {
    let width = |curve: &[f64]| {
        Bandwidth::from_curve(curve).map(|bandwidth| (bandwidth.octaves, bandwidth.is_censored))
    };
    assert_eq!(width(&[0.0, 1.0, 0.0]), Some((0.5, false)));
    assert_eq!(width(&[0.25, 0.75, 1.0, 0.5, 0.9]), Some((1.25, false)));
    assert_eq!(width(&[0.0, 1.0, 0.9, 0.8]), Some((1.25, true)));
    assert_eq!((width(&[0.0; 3]), width(&[-2.0, -1.0])), (None, None));
}

#[test]
fn measures_half_octave_bandwidth_for_area_summing_unit() {
    let sandbox = create_mean_colour_run(0.0);
    write_solid_image(&sandbox, "green", [0, 255, 0]);
    write_solid_image(&sandbox, "red", [255, 0, 0]);
    let results = sandbox.run_json("analyze size run --images images --background 0");
    assert_eq!(
        get_column(&results, "units", "image"),
        ["red.png", "green.png"]
    );
    assert_eq!(get_column(&results, "summary", "silent"), [1]);
    for octaves in get_column(&results, "units", "octaves") {
        assert_near(octaves.as_f64(), 0.5, 0.01);
    }
    // This background keeps the response above half the peak at every size.
    let results = sandbox.run_json("analyze size run --images images --background 140");
    assert_eq!(get_column(&results, "summary", "from_4"), [2]);
}

#[test]
fn fits_or_crops_images_and_composites_transparency() {
    let sandbox = create_mean_colour_run(0.0);
    // Wide, and red only in its middle half. The rest is transparent, though stored as white.
    let image = RgbaImage::from_fn(128, 64, |x, _| match x {
        32..96 => Rgba([255, 0, 0, 255]),
        _ => Rgba([255, 255, 255, 0]),
    });
    image.save(sandbox.get_path("images/bar.png")).unwrap();
    let peak = |flags: &str| -> (Option<f64>, Value) {
        let results = sandbox.run_json(&format!(
            "analyze size run --images images --background 0 {flags}"
        ));
        (
            results["units"][0]["peak"].as_f64(),
            results["settings"].clone(),
        )
    };
    let (fitted, settings) = peak("");
    assert_near(fitted, 0.25, 0.005);
    assert_eq!([&settings["crop"], &settings["normalise"]], [false; 2]);
    let (cropped, settings) = peak("--crop");
    assert_near(cropped, 1.0, 0.005);
    assert_eq!(settings["crop"], true);
    // One twelfth of the values are 1, and the red channel's mean is a quarter.
    let (normalised, settings) = peak("--normalise");
    assert_near(
        normalised,
        (0.25 - 1.0 / 12.0) / (11.0_f64 / 144.0).sqrt(),
        0.02,
    );
    assert_eq!(settings["normalise"], true);
}

#[test]
fn excludes_and_reports_stimulus_without_response() {
    let sandbox = create_mean_colour_run(0.1);
    for (name, colour) in [
        ("a", [255, 0, 0]),
        ("black", [0; 3]),
        ("c", [0, 255, 0]),
        ("d", [99, 0, 0]),
    ] {
        write_solid_image(&sandbox, name, colour);
    }
    let outcome = sandbox.assert_success("analyze rsa run --images images -o out");
    assert!(
        outcome.stderr.contains("excluded: black.png"),
        "{}",
        outcome.stderr
    );
    let matrix = sandbox.read_text("out/rsa_matrix_1.csv");
    let rows = Vec::from_iter(matrix.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(rows[0], ["image", "a.png", "c.png", "d.png"]);
    assert_near(rows[1][2].parse().ok(), 1.5, 1e-6);
    assert_near(rows[1][3].parse().ok(), 0.0, 1e-6);

    let results = sandbox.run_json("analyze sparseness run --images images");
    assert_eq!(get_column(&results, "summary", "silent"), [1, 1]);
    // One response among four images.
    assert_near(
        results["units"][1]["selectivity"].as_f64(),
        -2.0 / 3.0,
        1e-6,
    );
}

#[test]
fn seeds_samples_and_reports_sample_sizes() {
    let sandbox = Sandbox::new();
    sandbox.save_run(
        "run",
        &create_random_model(&format_converging_network(8), 0),
        0.5,
    );
    sandbox.write_noise_images("images", 70, 12);
    let command = "analyze sparseness run --images images --sample-images 66 --sample-units 9";
    let results = sandbox.run_json(command);
    assert_eq!(get_column(&results, "summary", "images"), [66, 66]);
    assert_eq!(get_column(&results, "summary", "units"), [9, 9]);
    assert_eq!(get_column(&results, "summary", "monkey_mean"), [3.5, 12.51]);
    assert_eq!(sandbox.run_json(&format!("{command} --threads 1")), results);
    assert_ne!(
        sandbox.run_json(&format!("{command} --seed 1"))["units"],
        results["units"]
    );

    let results = sandbox.run_json(
        "analyze rsa run --images images --layer c3 --layer logits --population V2 --units centre",
    );
    assert_eq!(
        get_column(&results, "matrices", "population"),
        ["c3[0]", "c3[1]", "logits", "V2"]
    );
    assert_eq!(get_column(&results, "matrices", "units"), [6, 6, 10, 16]);

    sandbox.assert_failure(
        "analyze sparseness run --images images --sample-images 3",
        "needs 4 images",
    );
    sandbox.assert_failure("analyze rsa run --images images/1.png", "not 1");
    sandbox.write_file("images/broken.png", "no image");
    sandbox.assert_failure("analyze size run --images images", "broken.png");
    assert_eq!(sandbox.run_command("analyze size run").exit_code, Some(2));
}
