//! Directory layouts of data sets.

use std::fs;
use std::process::Stdio;

use image::{GrayImage, ImageFormat, Luma, RgbImage};
use netc::data::{DataError, Images, Source, Split};
use netc::internals::random::Key;
use netc::network::{Augmentation, Shape};

use crate::data::open_split;
use crate::fixtures::{generate_noise, write_idx};
use crate::image_directories::{create_photo_sandbox, encode_image, write_classes};
use crate::sandbox::Sandbox;

/// Writes a distinct image at each path.
fn write_images(sandbox: &Sandbox, paths: impl IntoIterator<Item = impl AsRef<str>>) {
    for path in paths {
        let seed = Key::new(0).fold_name(path.as_ref()).sample_index(1 << 30) as u64;
        let image = RgbImage::from_raw(4, 4, generate_noise(seed, 48)).unwrap();
        sandbox.write_file(path.as_ref(), encode_image(&image, ImageFormat::Png));
    }
}

/// A sandbox whose `data` has three classes of `image_count` images in each of `directories`.
fn create_data_set(directories: &[(&str, u64)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (seed, (directory, image_count)) in (0..).zip(directories) {
        write_classes(&sandbox, &format!("data/{directory}"), *image_count, seed);
    }
    sandbox
}

pub fn open_splits(sandbox: &Sandbox, data: &str) -> Result<[Images; 2], DataError> {
    let open_split = |split| open_split(&sandbox.get_path(data), split, Shape::new(3, 32, 32));
    let training = open_split(Split::Train)?;
    let held_out = open_split(Split::Test)?.with_classes(training.get_classes())?;
    Ok([training, held_out])
}

/// The numbers of classes, training images and held-out images.
pub fn count_images(sandbox: &Sandbox, data: &str) -> [usize; 3] {
    let [training, held_out] = open_splits(sandbox, data).unwrap();
    [
        training.get_classes().len(),
        training.get_labels().len(),
        held_out.get_labels().len(),
    ]
}

#[track_caller]
pub fn assert_open_error(sandbox: &Sandbox, data: &str, expected: &str) {
    let message = open_splits(sandbox, data)
        .err()
        .expect("an error")
        .to_string();
    assert!(message.contains(expected), "{message}");
}

fn find_source(sandbox: &Sandbox, data: &str, is_format_1: bool) -> Source {
    let find = if is_format_1 {
        Source::find_format_1
    } else {
        Source::find
    };
    find(sandbox.get_path(data).to_str().unwrap(), &mut |_| {}).unwrap()
}

#[test]
fn rejects_single_class_and_reports_its_directory() {
    let sandbox = create_data_set(&[("objects", 2)]);
    sandbox.assert_failure(
        "train small.net --data data",
        "data/objects: this is the only class",
    );
    sandbox.write_file("data/annotations/0.xml", "");
    sandbox.assert_failure(
        "data pack data -o data.pack",
        "data/objects: this is the only class",
    );
}

#[test]
fn recognises_common_split_names() {
    for (training, held_out) in [
        ("seg_train", "seg_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training", "testing"),
        ("Train", "Test"),
        ("train_set", "TestSet"),
        ("trainset", "valset"),
        ("Training Data", "Validation Data"),
        ("train2017", "val2017"),
        ("train/images", "dev/images"),
        ("archive/v2/train", "archive/v2/eval"),
    ] {
        let sandbox = create_data_set(&[(training, 3), (held_out, 2)]);
        assert_eq!(count_images(&sandbox, "data"), [3, 9, 6], "{training}");
    }
}

#[test]
fn recognises_splits_inside_classes() {
    let sandbox = Sandbox::new();
    let files = ["train/0", "train/1", "test/2", "masks/2"];
    for class in ["cat", "dog"] {
        write_images(
            &sandbox,
            files.map(|file| format!("data/{class}/{file}.png")),
        );
    }
    assert_eq!(count_images(&sandbox, "data"), [2, 4, 2]);
    let stderr = sandbox.assert_success("data check data").stderr;
    assert!(
        stderr.contains("data/cat/masks, data/dog/masks"),
        "{stderr}"
    );
}

#[test]
fn reports_every_ignored_directory() {
    let sandbox = create_data_set(&[("train", 3), ("val", 1), ("test", 2), ("train_extra", 1)]);
    write_images(&sandbox, ["data/unlabelled/0.png"]);
    fs::create_dir(sandbox.get_path("data/val/empty")).unwrap();
    assert_eq!(count_images(&sandbox, "data"), [3, 9, 3]);
    for command in [
        "train small.net --data data --epochs 1 -o run",
        "eval run",
        "data check data",
        "data pack data -o data.pack",
    ] {
        let stderr = sandbox.assert_success(command).stderr;
        for name in [
            "data/test",
            "data/train_extra",
            "data/unlabelled",
            "data/val/empty",
        ] {
            assert!(stderr.contains(name), "{command}: {stderr}");
        }
    }
}

#[test]
fn rejects_ambiguous_layouts() {
    for directories in [
        &["learn", "check"][..],
        &["train", "unseen"],
        &["learn", "test"],
        &["train_a", "train_b", "test"],
        &["train", "test_a", "test_b"],
    ] {
        let sandbox = create_data_set(&Vec::from_iter(directories.iter().map(|&name| (name, 1))));
        assert_open_error(&sandbox, "data", "the layout is ambiguous");
    }
    let sandbox = create_data_set(&[("a/train", 1), ("a/val", 1), ("b/train", 1), ("b/val", 1)]);
    assert_open_error(&sandbox, "data", "several data sets");
}

#[test]
fn accepts_classes_named_like_splits() {
    let sandbox = Sandbox::new();
    for class in ["bullet_train", "cat", "test_tube", "train"] {
        write_images(
            &sandbox,
            [0, 1].map(|index| format!("data/{class}/{index}.png")),
        );
    }
    assert_eq!(count_images(&sandbox, "data"), [4, 4, 4]);
}

#[test]
fn matches_composed_and_decomposed_class_names() {
    let [composed, decomposed] = ["ger\u{e4}t", "gera\u{308}t"];
    let sandbox = Sandbox::new();
    for (directory, class) in [("data/train", decomposed), ("data/val", composed)] {
        for class in [class, "gerb"] {
            write_images(
                &sandbox,
                (0..20).map(|index| format!("{directory}/{class}/{index}.png")),
            );
        }
    }
    let [training, held_out] = open_splits(&sandbox, "data").unwrap();
    assert_eq!(training.get_classes(), ["gerb", composed]);
    assert_eq!(training.get_labels(), held_out.get_labels());
    let [first, second] = ["data/train", "data/val"].map(|data| {
        let [_, held_out] = open_splits(&sandbox, data).unwrap();
        Vec::from_iter(
            (0..).map_while(|index| Some(held_out.get_path(index)?.file_name()?.to_owned())),
        )
    });
    assert_eq!(first, second);
}

#[test]
fn preserves_format_1_layout_and_augmentation() {
    let sandbox = create_data_set(&[("seg_train", 3), ("seg_test", 2)]);
    let source = find_source(&sandbox, "data", true);
    let images = source
        .open(Split::Train, Shape::new(3, 4, 4), None)
        .unwrap();
    assert_eq!(images.get_classes(), ["seg_test", "seg_train"]);
    let expected = [Augmentation::RESIZED_CROP, Augmentation::Flip];
    assert_eq!(source.get_default_augmentation(), expected);
}

#[test]
fn preserves_grating_orientation_by_default() {
    let sandbox = Sandbox::new();
    for (class, slope) in [("left", 1.0), ("right", -1.0)] {
        for index in 0..40 {
            let grating = GrayImage::from_fn(12, 12, |x, y| {
                let phase = 0.9 * (x as f32 + slope * y as f32) + index as f32;
                Luma([(127.0 + 100.0 * phase.sin()) as u8])
            });
            let image = image::DynamicImage::from(grating).into_rgb8();
            sandbox.write_file(
                &format!("tilt/{class}/{index}.png"),
                encode_image(&image, ImageFormat::Png),
            );
        }
    }
    sandbox
        .assert_success("train small.net --recipe adam --data tilt --epochs 20 --batch 12 -o run");
    assert_eq!(sandbox.read_metrics("run")[19]["val_top1"], 1.0);
    assert!(
        sandbox.read_metrics("run")[19]["train_top1"]
            .as_f64()
            .unwrap()
            > 0.95
    );
    write_idx(&sandbox.get_path("digits"), "train", 4, 0);
    let augmentation = find_source(&sandbox, "digits", false).get_default_augmentation();
    assert_eq!(augmentation, [Augmentation::Crop(4)]);
}

#[test]
fn labels_held_out_images_from_annotation_files() {
    let format_rows = |row: &str| {
        let classes = ["red", "blue", "green", "red"].into_iter().enumerate();
        let rows = classes.map(|(index, class)| {
            row.replace("IMAGE", &format!("val_{index}"))
                .replace("CLASS", class)
        });
        String::from_iter(rows)
    };
    for (root, directory, file, heading, row) in [
        (
            "",
            "val",
            "LOC_val_solution.csv",
            "ImageId,PredictionString\n",
            "IMAGE,CLASS 0 0 9 9 \n",
        ),
        (
            "ILSVRC/Data/CLS-LOC",
            "val",
            "LOC_val_solution.csv",
            "",
            "IMAGE,CLASS 0 0 9 9 \n",
        ),
        (
            "",
            "val/images",
            "val/val_annotations.txt",
            "",
            "IMAGE.JPEG\tCLASS\t0\t0\t9\t9\n",
        ),
        (
            "",
            "test",
            "Test.csv",
            "\u{feff}label;path\r\n",
            "\"CLASS\";test/IMAGE.JPEG\r\n",
        ),
        ("", "val", "val.txt", "", "IMAGE.JPEG  CLASS\n"),
    ] {
        let sandbox = create_data_set(&[(&format!("{root}/train"), 2)]);
        write_images(
            &sandbox,
            (0..4).map(|index| format!("data/{root}/{directory}/val_{index}.JPEG")),
        );
        sandbox.write_file(
            &format!("data/{file}"),
            heading.to_owned() + &format_rows(row),
        );
        let [_, held_out] = open_splits(&sandbox, "data").unwrap();
        assert_eq!(held_out.get_labels(), [0, 1, 2, 2], "{file}");
        for (index, number) in [1, 2, 0, 3].into_iter().enumerate() {
            assert!(
                held_out
                    .get_path(index)
                    .unwrap()
                    .ends_with(format!("val_{number}.JPEG"))
            );
        }
    }
}

#[test]
fn rejects_incomplete_or_conflicting_annotations() {
    let sandbox = create_data_set(&[("train", 2)]);
    write_images(&sandbox, ["data/val/a.png", "data/val/b.png"]);
    for (text, expected) in [
        ("", "LOC_val_solution.csv or val_annotations.txt"),
        ("a,red\n", "no row for"),
        ("a,red\nb,7\n", "line 2 gives b.png the class `7`"),
        (
            "a,red\nb,red\na,blue\n",
            "line 3 gives a.png a second class",
        ),
        ("a,red,blue\nb,red,red\n", "several columns"),
    ] {
        sandbox.write_file("data/val.csv", text);
        assert_open_error(&sandbox, "data", expected);
    }
}

#[test]
fn suggests_conversion_for_archives_and_parquet() {
    let sandbox = Sandbox::new();
    for file in [
        "a/ILSVRC2012_img_train.tar",
        "b/train/n01.tar",
        "c/data/train-0.parquet",
        "d.zip",
    ] {
        sandbox.write_file(file, "content");
    }
    write_classes(&sandbox, "b/val", 1, 0);
    assert_open_error(
        &sandbox,
        "a",
        "train.tar: netc does not read images inside an archive",
    );
    assert_open_error(&sandbox, "b", "`tar -xf`");
    assert_open_error(&sandbox, "c", "Parquet");
    assert_open_error(&sandbox, "d.zip", "`unzip`");
}

#[test]
fn writes_complete_pack_under_concurrency() {
    let sandbox = create_photo_sandbox();
    let children = [8, 16].map(|size| {
        let mut command =
            sandbox.create_command(&format!("data pack photos --force --size {size} -o out"));
        command.stdout(Stdio::null()).spawn().unwrap()
    });
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    sandbox.assert_success("data check out");
}

#[test]
fn protects_inputs_of_data_commands() {
    let sandbox = create_photo_sandbox();
    let path = "photos/val/red/0.png";
    let expected = sandbox.read_file(path);
    for command in ["pack", "show"] {
        sandbox.assert_failure(
            &format!("data {command} photos -o {path} --force"),
            "an input",
        );
    }
    assert_eq!(sandbox.read_file(path), expected);
}
