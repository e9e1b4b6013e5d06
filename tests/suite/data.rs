//! Reading data sets, valid and corrupt.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use netc::data::{DataError, Images, Pass, Source, Split};
use netc::internals::random::Key;
use netc::network::{Augmentation, Shape};
use tempfile::tempdir;

use crate::fixtures::{encode_idx, generate_noise, write_idx};

const IMAGES_FILE: &str = "train-images-idx3-ubyte";

pub fn open_split(path: &Path, split: Split, shape: Shape) -> Result<Images, DataError> {
    Source::find(path.to_str().unwrap(), &mut |_| {})?.open(split, shape, None)
}

/// The pixels of each batch from `first_batch` on.
pub fn collect_batches(pass: &Pass, first_batch: usize) -> Vec<Vec<u8>> {
    let mut batches = Vec::new();
    pass.for_each(first_batch..pass.batches(), |batch| {
        batches.push(batch.pixels.to_vec());
        Ok::<_, DataError>(())
    })
    .unwrap();
    batches
}

pub fn read_pixels(images: &Images) -> Vec<u8> {
    collect_batches(&Pass::plain(images, 7), 0).concat()
}

fn get_open_error(path: &Path) -> String {
    open_split(path, Split::Train, Shape::new(3, 8, 8))
        .err()
        .expect("invalid data is rejected")
        .to_string()
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn open_shapes(split: Split, shape: Shape, limit: usize) -> Images {
    Source::find("shapes", &mut |_| {})
        .unwrap()
        .open(split, shape, Some(limit))
        .unwrap()
}

#[test]
fn reads_cifar10_in_order_from_its_directory_or_parent() {
    let root = tempdir().unwrap();
    let directory = root.path().join("cifar-10-batches-bin");
    fs::create_dir(&directory).unwrap();
    for file in 1..=5 {
        let record = [vec![file + 2], generate_noise(file.into(), 3072)].concat();
        fs::write(directory.join(format!("data_batch_{file}.bin")), record).unwrap();
    }
    for path in [root.path(), &directory] {
        let images = open_split(path, Split::Train, Shape::new(3, 32, 32)).unwrap();
        assert_eq!(images.get_labels(), [3, 4, 5, 6, 7]);
        assert_eq!(images.get_classes()[3], "cat");
        assert_eq!(
            read_pixels(&images),
            (1..=5)
                .flat_map(|seed| generate_noise(seed, 3072))
                .collect::<Vec<_>>()
        );
    }
    fs::write(directory.join("data_batch_1.bin"), [0; 2 * 3073]).unwrap();
    assert!(get_open_error(&directory).contains("data_batch_2.bin: it is truncated"));
    fs::write(directory.join("test_batch.bin"), [0; 3073]).unwrap();
    assert!(open_split(&directory, Split::Test, Shape::new(3, 32, 32)).is_err());
    fs::write(directory.join("data_batch_1.bin"), [0; 3073]).unwrap();
    fs::remove_file(directory.join("data_batch_4.bin")).unwrap();
    assert!(get_open_error(&directory).contains("data_batch_4.bin"));
}

#[test]
fn reads_cifar100_fine_labels_and_resizes_to_input() {
    let directory = tempdir().unwrap();
    let record = [
        vec![3, 99],
        vec![200; 1024],
        vec![100; 1024],
        vec![50; 1024],
    ]
    .concat();
    fs::write(directory.path().join("test.bin"), record).unwrap();
    let open_with_shape = |shape| open_split(directory.path(), Split::Test, shape);
    let images = open_with_shape(Shape::new(3, 1, 1)).unwrap();
    assert_eq!(
        (images.get_labels(), images.get_classes().len()),
        (&[99][..], 100)
    );
    assert_eq!(read_pixels(&images), [200, 100, 50]);
    let padded_row = [&[128; 5][..], &[124; 40], &[128; 5]].concat();
    assert_eq!(
        read_pixels(&open_with_shape(Shape::new(1, 40, 50)).unwrap()),
        padded_row.repeat(40)
    );
    assert!(matches!(
        open_with_shape(Shape::new(2, 32, 32)),
        Err(DataError::Channels(2))
    ));
}

#[test]
fn reports_corrupt_cifar_file() {
    let directory = tempdir().unwrap();
    let cases = [
        (vec![], "truncated"),
        (vec![0; 2 * 3074 - 1], "truncated"),
        (
            [vec![0; 3074], vec![100; 3074]].concat(),
            "record 2 has label 100",
        ),
    ];
    for (bytes, problem) in cases {
        fs::write(directory.path().join("train.bin"), bytes).unwrap();
        let message = get_open_error(directory.path());
        assert!(
            message.contains("train.bin") && message.contains(problem),
            "{message}"
        );
    }
}

#[test]
fn reads_idx_with_any_compression_or_name() {
    let plain = encode_idx(&[4, 6, 8], &generate_noise(1, 192));
    let zipped = format!("{IMAGES_FILE}.gz");
    let forms = [
        (IMAGES_FILE, plain.clone()),
        (&zipped, compress_gzip(&plain)),
        (&zipped, plain.clone()),
        ("train-images.idx3-ubyte", plain.clone()),
    ];
    for (name, bytes) in forms {
        let directory = tempdir().unwrap();
        write_idx(directory.path(), "train", 4, 0);
        fs::remove_file(directory.path().join(IMAGES_FILE)).unwrap();
        fs::write(directory.path().join(name), bytes).unwrap();
        let images = open_split(directory.path(), Split::Train, Shape::new(3, 6, 8)).unwrap();
        assert_eq!(images.get_labels(), [0, 1, 2, 0]);
        let expected: Vec<_> = generate_noise(1, 192)
            .chunks(48)
            .flat_map(|grey| grey.repeat(3))
            .collect();
        assert_eq!(read_pixels(&images), expected);
    }
}

#[test]
fn reports_corrupt_idx_file() {
    let directory = tempdir().unwrap();
    write_idx(directory.path(), "train", 4, 0);
    let valid = encode_idx(&[4, 2, 2], &[9; 16]);
    let (zipped, mut bad_checksum) = (compress_gzip(&valid), compress_gzip(&valid));
    bad_checksum[zipped.len() - 6] ^= 1;
    let mut cases = vec![
        (
            b"<html>Not found</html>".to_vec(),
            "not a 3-dimensional IDX",
        ),
        (encode_idx(&[u32::MAX; 3], &[]), "its header gives"),
        (encode_idx(&[4, 0, 2], &[]), "its header gives 0 bytes"),
        (
            encode_idx(&[4, 2, 2], &[9; 17]),
            "longer than its header says",
        ),
        (bad_checksum, "checksum"),
    ];
    for complete in [valid, zipped] {
        cases.extend((0..complete.len()).map(|length| (complete[..length].to_vec(), "truncated")));
    }
    for (bytes, problem) in cases {
        fs::write(directory.path().join(IMAGES_FILE), &bytes).unwrap();
        let message = get_open_error(directory.path());
        assert!(
            message.contains(IMAGES_FILE) && message.contains(problem),
            "{bytes:?}: {message}"
        );
    }
    fs::write(
        directory.path().join(IMAGES_FILE),
        encode_idx(&[3, 1, 1], &[9; 3]),
    )
    .unwrap();
    assert!(get_open_error(directory.path()).contains("4 labels for 3 images"));
}

#[test]
fn reports_invalid_path() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("notes.txt"), "").unwrap();
    for path in ["missing", "notes.txt", ""].map(|name| directory.path().join(name)) {
        assert!(get_open_error(&path).contains(path.to_str().unwrap()));
    }
}

#[test]
fn computes_channel_mean_and_deviation() {
    let directory = tempdir().unwrap();
    let record = |red| {
        [
            vec![0, 0],
            vec![red; 1024],
            vec![51; 1024],
            [0, 255].repeat(512),
        ]
        .concat()
    };
    fs::write(
        directory.path().join("train.bin"),
        [record(0), record(102)].concat(),
    )
    .unwrap();
    let images = open_split(directory.path(), Split::Train, Shape::new(3, 32, 32)).unwrap();
    let normalisation = images.normalisation().unwrap();
    assert_eq!(normalisation.mean, [0.2, 0.2, 0.5]);
    assert_eq!(normalisation.deviation, [0.2, 1.0, 0.5]);
}

#[test]
fn visits_each_image_once_and_resumes_at_any_batch() {
    let images = open_shapes(Split::Train, Shape::new(3, 8, 8), 22);
    let read_epoch = |augment, seed, first_batch| {
        collect_batches(
            &Pass::create_shuffled(&images, 5, augment, Key::new(seed)),
            first_batch,
        )
    };
    let collect_images = |pixels: &[u8]| pixels.chunks(192).map(Vec::from).collect::<BTreeSet<_>>();
    let plain = read_epoch(&[], 1, 0).concat();
    assert_eq!(
        (plain.len(), collect_images(&plain)),
        (22 * 192, collect_images(&read_pixels(&images)))
    );
    assert_ne!(plain, read_epoch(&[], 2, 0).concat());

    let augment = &[Augmentation::Crop(2), Augmentation::Flip];
    assert_ne!(read_epoch(augment, 1, 0).concat(), plain);
    assert_eq!(read_epoch(augment, 1, 0)[3..], read_epoch(augment, 1, 3));
}

#[test]
fn drops_singleton_batch_only_in_training() {
    let count_batches = |count, batch| {
        let images = open_shapes(Split::Train, Shape::new(1, 2, 2), count);
        [
            Pass::create_shuffled(&images, batch, &[], Key::new(0)),
            Pass::plain(&images, batch),
        ]
        .map(|pass| pass.batches())
    };
    assert_eq!(
        [
            count_batches(9, 4),
            count_batches(10, 4),
            count_batches(1, 4),
            count_batches(3, 1)
        ],
        [[2, 3], [3, 3], [1, 1], [3, 3]]
    );
}

#[test]
fn generates_disjoint_shapes_splits_for_any_input() {
    for shape in [
        Shape::new(1, 5, 9),
        Shape::new(3, 32, 32),
        Shape::new(4, 7, 3),
    ] {
        let [train, test] =
            [Split::Train, Split::Test].map(|split| read_pixels(&open_shapes(split, shape, 50)));
        let distinct: BTreeSet<_> = train
            .chunks(shape.units())
            .chain(test.chunks(shape.units()))
            .collect();
        assert_eq!(distinct.len(), 100);
    }
}

#[test]
fn matches_classes_by_name() {
    let images = || open_shapes(Split::Test, Shape::new(1, 1, 1), 3);
    let mut classes = images().get_classes().to_vec();
    classes.reverse();
    assert_eq!(
        images().with_classes(&classes).unwrap().get_labels(),
        [9, 8, 7]
    );
    let error = images().with_classes(&classes[1..]).err().unwrap();
    assert!(error.to_string().contains("purple vertical"));
}
