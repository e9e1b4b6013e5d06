//! Real image files, against Pillow and torchvision. `tests/interop/images.py` checks them.

use std::fs;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};
use netc::data::{Images, Listing, Pass, Picture};
use netc::internals::random::Key;
use netc::network::{Augmentation, Shape};
use serde_json::json;

use crate::data::collect_batches;
use crate::image_directories::encode_image;
use crate::interop::run_python;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

const CHECKER_SCRIPT: &str = "tests/interop/images.py";

fn get_shared_path(path: &str) -> String {
    Path::new("../shared")
        .join(path)
        .canonicalize()
        .unwrap()
        .display()
        .to_string()
}

#[test]
#[ignore = "needs Pillow and ../shared"]
fn matches_pillow_colours_for_every_format() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.get_path("formats")).unwrap();
    run_python(
        CHECKER_SCRIPT,
        &[
            "write_formats",
            &get_shared_path("data/formats/jpeg/tower.jpg"),
        ],
        &sandbox.get_path("formats"),
    );
    let directories = [
        get_shared_path("data/formats").into(),
        get_shared_path("data/photos").into(),
        sandbox.get_path("formats"),
    ];
    let listing = Listing::find_images(&directories).unwrap();
    // The licences, and the list of classes.
    assert!(
        listing
            .describe_ignored_files()
            .unwrap()
            .starts_with("Ignored 5 files")
    );
    let files = (0..listing.len()).map(|index| {
        let picture =
            Picture::open(&listing.get_path(index)).unwrap_or_else(|error| panic!("{error}"));
        sandbox.write_file(&format!("{index}.rgb"), picture.as_raw());
        json!([listing.get_path(index), picture.width(), picture.height()])
    });
    sandbox.write_file("files.json", json!(files.collect::<Vec<_>>()).to_string());
    run_python(CHECKER_SCRIPT, &["check_colours"], &sandbox.get_path(""));
}

#[test]
#[ignore = "needs PyTorch, Pillow and ../shared"]
fn crops_identically_in_exported_module_and_record() {
    let images = get_shared_path("data/formats/exif");
    for input in ["[3, 224, 224]", "[1, 40, 90]"] {
        let sandbox = Sandbox::new();
        sandbox.write_file(
            "wide.net",
            SMALL_NETWORK
                .replace("[3, 12, 12]", input)
                .replace("crop(1)", "resized_crop"),
        );
        sandbox.assert_success("export wide.net --format torch -o module");
        sandbox.assert_success(&format!(
            "record wide.net --images {images} --layer eye --crop -o out"
        ));
        run_python(
            CHECKER_SCRIPT,
            &["check_cropping", &images],
            &sandbox.get_path(""),
        );
    }
}

#[test]
#[ignore = "needs torchvision"]
fn matches_torchvision_crop_distribution() {
    let sandbox = Sandbox::new();
    let ramps = RgbImage::from_fn(250, 180, |x, y| Rgb([y as u8, x as u8, 0]));
    sandbox.write_file("ramps.bmp", encode_image(&ramps, ImageFormat::Bmp));
    let listing = Listing::find_images(&vec![sandbox.get_path("ramps.bmp"); 2000]).unwrap();
    let images = Images::from_listing(listing, Shape::new(3, 32, 32)).unwrap();
    let pixels = collect_batches(
        &Pass::create_shuffled(&images, 100, &[Augmentation::RESIZED_CROP], Key::new(0)),
        0,
    );
    // A ramp's values at the second pixel and at the second to last give the window's position.
    let estimate_window = |image: &[u8]| {
        let [[top, height], [left, width]] = [0, 1024].map(|plane| {
            let [first, last] = [1, 30].map(|offset| f64::from(image[plane + 33 * offset]) + 0.5);
            let step = (last - first) / 29.0;
            [(first - 1.5 * step).round().max(0.0), (32.0 * step).round()]
        });
        [top, left, height, width]
    };
    let windows: Vec<_> = pixels.concat().chunks(3072).map(estimate_window).collect();
    sandbox.write_file("windows.json", json!(windows).to_string());
    run_python(CHECKER_SCRIPT, &["check_windows"], &sandbox.get_path(""));
}
