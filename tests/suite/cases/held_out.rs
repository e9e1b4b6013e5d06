//! Evaluation excludes every image that a run trained on.

use std::fs;

use image::imageops::FilterType;

use super::stored_formats::copy_directory;
use crate::image_directories::{create_photo_sandbox, write_classes};
use crate::runs::TRAIN;
use crate::sandbox::Sandbox;

/// Counts the images that `eval` scores, and those that it excludes.
fn count_images(sandbox: &Sandbox, arguments: &str) -> [u64; 2] {
    let score = sandbox.run_json(&format!("eval {arguments}"));
    ["images", "excluded_images"].map(|key| score[key].as_u64().unwrap())
}

#[test]
fn excludes_training_images_under_any_name_or_layout() {
    let sandbox = Sandbox::new();
    write_classes(&sandbox, "all", 12, 0);
    sandbox.assert_success(&format!("{TRAIN} --data all --out run"));
    let [held_out_count, _] = count_images(&sandbox, "run");
    write_classes(&sandbox, "mixed", 2, 1);
    for class in ["blue", "green", "red"] {
        copy_directory(
            &sandbox.get_path(&format!("all/{class}")),
            &sandbox.get_path(&format!("mixed/{class}/old")),
        );
    }
    fs::remove_dir_all(sandbox.get_path("all")).unwrap();
    sandbox.assert_success("data pack mixed --size 8 -o mixed.pack");
    write_classes(&sandbox, "split/train", 2, 2);
    copy_directory(&sandbox.get_path("mixed"), &sandbox.get_path("split/val"));
    for data in ["mixed", "mixed.pack", "split"] {
        let expected = [held_out_count + 6, 36 - held_out_count];
        assert_eq!(
            count_images(&sandbox, &format!("run --data {data}")),
            expected,
            "{data}"
        );
    }
    assert_eq!(count_images(&sandbox, "run --data mixed --limit 4")[0], 4);
    let output = sandbox.assert_success("eval run --data mixed");
    assert!(output.stderr.contains("images that the run trained on"));
}

#[test]
fn excludes_resized_and_recompressed_copies() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success(&format!("{TRAIN} --data photos --epochs 1 --out run"));
    // These have the names of training images, and other pixels.
    write_classes(&sandbox, "converted", 2, 5);
    for class in ["blue", "green", "red"] {
        let open_image = |index| {
            image::open(sandbox.get_path(&format!("photos/train/{class}/{index}.png"))).unwrap()
        };
        let get_path = |name| sandbox.get_path(&format!("converted/{class}/{name}"));
        open_image(2).save(get_path("2.jpg")).unwrap();
        let image = open_image(3);
        let resized = image.resize(3 * image.width(), 3 * image.height(), FilterType::Lanczos3);
        resized.save(get_path("3.png")).unwrap();
    }
    assert_eq!(count_images(&sandbox, "run --data converted"), [6, 6]);
}

#[test]
fn excludes_training_images_of_every_ancestor() {
    let sandbox = create_photo_sandbox();
    write_classes(&sandbox, "others", 4, 2);
    sandbox.assert_success(&format!("{TRAIN} --data photos --out first"));
    sandbox.assert_success("train --init first --data others --out second");
    sandbox.assert_success("train --init second --out third");
    fs::remove_dir_all(sandbox.get_path("first")).unwrap();
    sandbox.assert_failure("eval third --data photos/train", "none of the 72 images");
    assert_eq!(count_images(&sandbox, "third --data photos/val"), [12, 0]);
}

#[test]
fn excludes_training_duplicates_from_validation() {
    let sandbox = create_photo_sandbox();
    sandbox.assert_success(&format!("{TRAIN} --data photos --out clean"));
    copy_directory(
        &sandbox.get_path("photos/train/green"),
        &sandbox.get_path("photos/val/green/copies"),
    );
    let output = sandbox.assert_success(&format!("{TRAIN} --data photos --out leaky"));
    assert!(output.stderr.contains("24 images that the run trained on"));
    let [clean, leaky] =
        ["clean", "leaky"].map(|run| sandbox.read_metrics(run)[1]["val_loss"].as_f64().unwrap());
    assert!((clean - leaky).abs() < 1e-6, "{clean} {leaky}");
    assert_eq!(count_images(&sandbox, "leaky"), [12, 24]);

    write_classes(&sandbox, "same/train", 2, 0);
    write_classes(&sandbox, "same/val", 2, 0);
    sandbox.assert_failure(&format!("{TRAIN} --data same"), "none of the 6 images");
}
