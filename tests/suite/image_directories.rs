//! Directories of images and packs, including irregular and corrupt ones.

use std::collections::BTreeSet;
use std::fs;
use std::io::Cursor;
use std::path::PathBuf;

use image::{ImageFormat, Rgb, RgbImage};
use netc::data::{Images, Listing, Picture, Split};
use netc::network::Shape;

use crate::data::{open_split, read_pixels};
use crate::fixtures::generate_noise;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

const CLASSES: [&str; 3] = ["blue", "green", "red"];

pub fn encode_image(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// Noise with its class's channel raised.
fn create_photo(class: usize, seed: u64) -> RgbImage {
    let (width, height) = (20 + seed as u32 % 7, 16 + seed as u32 % 5);
    let mut image = RgbImage::from_raw(
        width,
        height,
        generate_noise(seed, (3 * width * height) as usize),
    )
    .unwrap();
    image.pixels_mut().for_each(|pixel| pixel[2 - class] |= 192);
    image
}

/// Writes `count` PNG files for each of three classes.
pub fn write_classes(sandbox: &Sandbox, directory: &str, count: u64, seed: u64) {
    for (class, name) in CLASSES.iter().enumerate() {
        for index in 0..count {
            let image = create_photo(class, 1000 * seed + 100 * class as u64 + index);
            sandbox.write_file(
                &format!("{directory}/{name}/{index}.png"),
                encode_image(&image, ImageFormat::Png),
            );
        }
    }
}

pub fn create_photo_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    write_classes(&sandbox, "photos/train", 24, 0);
    write_classes(&sandbox, "photos/val", 4, 1);
    sandbox
}

fn open_sandbox_split(sandbox: &Sandbox, data: &str, split: Split) -> Images {
    open_split(&sandbox.get_path(data), split, Shape::new(3, 12, 12)).unwrap()
}

fn collect_paths(images: &Images) -> BTreeSet<PathBuf> {
    (0..).map_while(|index| images.get_path(index)).collect()
}

#[test]
fn trains_on_directory_and_stores_resized_crop() {
    let sandbox = create_photo_sandbox();
    let recipe = "schedule: cosine, augment: [resized_crop, flip]";
    sandbox.write_file(
        "small.net",
        SMALL_NETWORK.replace("schedule: cosine", recipe),
    );
    sandbox.assert_success(
        "train small.net --recipe adam --epochs 8 --batch 12 --data photos --out run",
    );
    assert!(
        sandbox
            .read_text("run/model.net")
            .contains("centre: 0.875), flip]")
    );
    let score = sandbox.run_json("eval run");
    assert_eq!(
        (&score["images"], &score["top1"]),
        (&12.into(), &1.0.into())
    );
    assert_eq!(score["loss"], sandbox.read_metrics("run")[7]["val_loss"]);
    assert_eq!(sandbox.run_json("eval run --data photos/val"), score);

    // Labels follow names, so a missing class shifts none.
    fs::remove_dir_all(sandbox.get_path("photos/val/blue")).unwrap();
    assert_eq!(sandbox.run_json("eval run")["top1"], 1.0);
    sandbox.write_file(
        "photos/val/Blue/0.png",
        sandbox.read_file("photos/train/blue/0.png"),
    );
    sandbox.assert_failure("eval run", "`Blue`");
    sandbox.assert_failure("train small.net --data photos --out other", "`Blue`");
    sandbox.assert_failure("data pack photos -o photos.pack", "`Blue`");
}

#[test]
fn ignores_metadata_files_and_detects_images_by_content() {
    let sandbox = create_photo_sandbox();
    let clean = open_sandbox_split(&sandbox, "photos", Split::Train);
    let expected = (read_pixels(&clean), clean.get_labels().to_vec());
    let image = sandbox.read_file("photos/train/red/0.png");
    for hidden in [
        ".ipynb_checkpoints/0.png",
        "__MACOSX/red/0.png",
        "red/.trash/0.png",
    ] {
        sandbox.write_file(&format!("photos/train/{hidden}"), &image);
    }
    for ignored_file in [
        ".DS_Store",
        "red/._0.png",
        "red/Thumbs.db",
        "red/notes.txt",
        "red/BMI.csv",
        "LICENSE",
    ] {
        sandbox.write_file(&format!("photos/train/{ignored_file}"), "BMI, but no image");
    }
    for (from, to) in [
        ("1.png", "1.JPG"),
        ("2.png", "2"),
        ("3.png", "3 deep/er.png"),
    ] {
        sandbox.write_file(
            &format!("photos/train/red/{to}"),
            sandbox.read_file(&format!("photos/train/red/{from}")),
        );
        fs::remove_file(sandbox.get_path(&format!("photos/train/red/{from}"))).unwrap();
    }
    fs::rename(
        sandbox.get_path("photos/train"),
        sandbox.get_path("photos/Train"),
    )
    .unwrap();
    let actual = open_sandbox_split(&sandbox, "photos", Split::Train);
    assert_eq!(actual.get_classes(), CLASSES);
    assert_eq!(
        (read_pixels(&actual), actual.get_labels().to_vec()),
        expected
    );
    assert!(actual.get_notes()[0].contains("2 files"));
}

#[test]
fn rejects_layout_that_would_omit_images() {
    let sandbox = create_photo_sandbox();
    let image = sandbox.read_file("photos/val/red/0.png");
    sandbox.assert_failure("data check photos/val/red", "one directory for each class");
    fs::create_dir(sandbox.get_path("photos/train/empty")).unwrap();
    sandbox.assert_failure(
        "data check photos",
        "empty: this class directory holds no images",
    );
    sandbox.write_file("photos/train/loose.png", &image);
    sandbox.assert_failure("data check photos", "loose.png: this image is outside");
    fs::remove_dir_all(sandbox.get_path("photos/val")).unwrap();
    sandbox.write_file("photos/val/0.png", &image);
    sandbox.assert_failure(
        "data check photos",
        "val: its images must be in one directory for each class",
    );
    sandbox.write_file("flat/train/cat.png", &image);
    sandbox.write_file("flat/test/dog.png", &image);
    sandbox.assert_failure("data check flat", "one directory for each class");
    sandbox.assert_failure(
        "data check small.net",
        "not a directory or a pack\n`netc data pack` creates",
    );
}

#[test]
fn splits_undivided_directory_without_leakage() {
    let sandbox = Sandbox::new();
    write_classes(&sandbox, "all", 30, 0);
    let [training, held_out] =
        [Split::Train, Split::Test].map(|part| open_sandbox_split(&sandbox, "all", part));
    let count = held_out.get_labels().len();
    assert!(collect_paths(&training).is_disjoint(&collect_paths(&held_out)));
    assert_eq!(training.get_labels().len() + count, 90);
    assert!(count < 20 && BTreeSet::from_iter(held_out.get_labels()).len() == 3);

    sandbox.assert_success("data pack all -o all.pack");
    sandbox.assert_success("train small.net --data all.pack --epochs 1 --out packed");
    assert_eq!(sandbox.run_json("eval packed --data all")["images"], count);
    sandbox.assert_success("train small.net --data all --epochs 1 --seed 5 --limit 9 --out run");
    fs::rename(sandbox.get_path("all"), sandbox.get_path("moved")).unwrap();
    assert_eq!(sandbox.run_json("eval run --data moved")["images"], count);
    write_classes(&sandbox, "others", 30, 1);
    assert_eq!(sandbox.run_json("eval run --data others")["images"], 90);

    write_classes(&sandbox, "all", 60, 0);
    let enlarged_split = collect_paths(&open_sandbox_split(&sandbox, "all", Split::Test));
    assert!(enlarged_split.is_disjoint(&collect_paths(&training)));
    assert_eq!(sandbox.run_json("eval run")["images"], enlarged_split.len());
}

#[test]
fn samples_every_class_under_limit() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success("data pack photos -o photos.pack");
    for data in ["photos", "photos.pack"] {
        let all = read_pixels(&open_sandbox_split(&sandbox, data, Split::Train));
        let subset = open_sandbox_split(&sandbox, data, Split::Train).with_limit(Some(6));
        assert_eq!(subset.get_labels(), [0, 0, 1, 1, 2, 2]);
        assert_eq!(
            read_pixels(&subset),
            all.chunks(432).step_by(12).collect::<Vec<_>>().concat()
        );
    }
}

#[test]
fn reports_truncated_file_unless_pixels_are_complete() {
    let sandbox = Sandbox::new();
    use ImageFormat::*;
    for format in [Jpeg, Png, Bmp, Tiff, WebP, Gif, Pnm] {
        let bytes = encode_image(&create_photo(0, 3), format);
        sandbox.write_file("cut", &bytes);
        let expected = Picture::open(&sandbox.get_path("cut")).unwrap();
        for length in (0..bytes.len()).step_by(23) {
            sandbox.write_file("cut", &bytes[..length]);
            match Picture::open(&sandbox.get_path("cut")) {
                Ok(picture) => assert!(
                    *picture == *expected,
                    "{format:?} at {length} of {}",
                    bytes.len()
                ),
                Err(error) => assert!(error.to_string().contains("cut: "), "{error}"),
            }
        }
    }
    let mut huge = encode_image(&RgbImage::new(1, 1), Bmp);
    huge[18..26].copy_from_slice(&[[0, 128, 0, 0]; 2].concat());
    sandbox.write_file("huge.bmp", huge);
    let error = Picture::open(&sandbox.get_path("huge.bmp")).err().unwrap();
    assert!(error.to_string().contains("32768×32768"), "{error}");
}

#[test]
fn restores_options_of_run_without_checkpoint() {
    let sandbox = create_photo_sandbox();
    let (file, image) = (
        "photos/train/red/2.png",
        sandbox.read_file("photos/train/red/2.png"),
    );
    sandbox.write_file(file, &image[..200]);
    sandbox.assert_failure(
        "train small.net --data photos --epochs 1 --out run",
        "2.png",
    );
    sandbox.write_file(file, image);
    sandbox.assert_success("train small.net --out run --resume");
    assert_eq!(sandbox.read_metrics("run").len(), 1);
    assert!(sandbox.read_text("run/model.net").contains("photos"));
}

#[test]
fn saves_checkpoint_on_unreadable_held_out_image() {
    let sandbox = create_photo_sandbox();
    let train = "train small.net --data photos --resume --out";
    sandbox.assert_success(&format!("{train} uninterrupted"));
    let (file, image) = (
        "photos/val/red/2.png",
        sandbox.read_file("photos/val/red/2.png"),
    );
    sandbox.write_file(file, &image[..200]);
    sandbox.write_file("photos/val/blue/9.heic", "");
    sandbox.assert_failure("data check photos", "2 of 85 images");
    fs::remove_file(sandbox.get_path("photos/val/blue/9.heic")).unwrap();
    sandbox.assert_failure("data pack photos -o photos.pack", "2.png");
    assert!(!sandbox.get_path("photos.pack").exists());
    sandbox.assert_failure(&format!("{train} repaired"), "2.png");
    sandbox.assert_failure(&format!("{train} reduced"), "The run is saved");

    sandbox.write_file(file, image);
    assert!(
        sandbox
            .assert_success(&format!("{train} repaired"))
            .stderr
            .contains("Resuming after step 3")
    );
    assert!(
        sandbox.read_file("repaired/weights.safetensors")
            == sandbox.read_file("uninterrupted/weights.safetensors")
    );
    fs::remove_file(sandbox.get_path(file)).unwrap();
    sandbox.assert_success(&format!("{train} reduced"));
    assert_eq!(sandbox.read_metrics("reduced").len(), 3);
}

#[test]
fn trains_identically_on_pack_and_reports_corruption() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success("data pack photos -o photos.pack");
    for data in ["photos", "photos.pack"] {
        sandbox.assert_success(&format!(
            "train small.net --recipe adam --data {data} --out runs/{data}"
        ));
    }
    assert!(
        sandbox.read_file("runs/photos/weights.safetensors")
            == sandbox.read_file("runs/photos.pack/weights.safetensors")
    );

    sandbox.assert_failure("data pack photos -o photos.pack", "--force");
    sandbox.assert_success("data pack photos --size 8 -o small.pack");
    let mut pack = sandbox.read_file("photos.pack");
    assert!(sandbox.read_file("small.pack").len() < pack.len() / 4);
    sandbox.write_file("cut.pack", &pack[..pack.len() - 1]);
    sandbox.assert_failure("data check cut.pack", "truncated");
    pack[5000] ^= 1;
    sandbox.write_file("flipped.pack", pack);
    sandbox.assert_failure("data check flipped.pack", "1 of 84 images");
}

#[test]
fn draws_each_image_above_its_label() {
    let sandbox = create_photo_sandbox();
    let output =
        sandbox.assert_success("data show photos --net small.net --recipe adam --count 8 --crop");
    let (sheet, labels) = (
        Picture::open(&sandbox.get_path("sheet.png")).unwrap(),
        output.stderr.trim().split(", "),
    );
    assert_eq!(labels.clone().count(), 8);
    for (label, left) in labels.zip((6..).step_by(138)) {
        let channel = 2 - CLASSES.iter().position(|&class| class == label).unwrap();
        assert!((0..132).all(|offset| sheet[(left + offset, 6 + offset)][channel] >= 192));
        assert!((0..20).any(|offset| sheet[(left + offset, 145)] == Rgb([0; 3])));
    }
    sandbox.assert_failure("data show photos", "--force");
}

#[test]
fn lists_files_in_natural_order() {
    let sandbox = Sandbox::new();
    let names = [
        "01.png",
        "1.png",
        "2.png",
        "10.png",
        "a9/b.png",
        "a10/a.png",
        "b.png",
    ];
    names
        .iter()
        .for_each(|name| sandbox.write_file(&format!("images/{name}"), ""));
    let listing = Listing::find_images(&[sandbox.get_path("images")]).unwrap();
    assert!(
        (0..listing.len())
            .map(|index| listing.get_name(index))
            .eq(names)
    );
}
