//! The variants of CIFAR and IDX: pickles, archives and prefixed file names.

use netc::data::Split;
use netc::network::Shape;

use super::layouts::{assert_open_error, count_images, open_splits};
use crate::data::{compress_gzip, open_split, read_pixels};
use crate::fixtures::{encode_idx, generate_noise};
use crate::sandbox::Sandbox;

/// A batch of one image, as NumPy pickles it under Python 2 or with a protocol of Python 3.
fn encode_pickle(protocol: &str, label_key: &str, label: u8, planes: &[u8]) -> Vec<u8> {
    let encode_value = |opcode: u8, bytes: &[u8]| {
        [&[opcode][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
    };
    let encode_text = |text: &str| {
        encode_value(
            if protocol == "python2" { b'T' } else { b'X' },
            text.as_bytes(),
        )
    };
    let dtype = [
        b"cnumpy\ndtype\n",
        &encode_text("u1")[..],
        b"\x89\x88\x87R(K\x03NNNtb",
    ]
    .concat();
    let array_shape = b"K\x01M\x00\x0c\x86";
    let bytes = match protocol {
        "python2" => encode_value(b'T', planes),
        "2" => {
            let text = String::from_iter(planes.iter().map(|&byte| char::from(byte)));
            [
                b"c_codecs\nencode\n",
                &encode_text(&text)[..],
                &encode_text("latin1"),
                b"\x86R",
            ]
            .concat()
        }
        _ => encode_value(b'B', planes),
    };
    let array: &[&[u8]] = match protocol {
        "5" => &[
            b"cnumpy._core.numeric\n_frombuffer\n(",
            &bytes,
            &dtype,
            array_shape,
            &encode_text("C"),
            b"tR",
        ],
        _ => &[
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85\x86R(K\x01",
            array_shape,
            &dtype,
            b"\x89",
            &bytes,
            b"tb",
        ],
    };
    let labels = [b']', b'K', label, b'a'];
    [
        b"\x80\x02}(",
        &encode_text("data")[..],
        &array.concat(),
        &encode_text(label_key),
        &labels,
        b"u.",
    ]
    .concat()
}

#[test]
fn reads_cifar_pickles_as_data() {
    let sandbox = Sandbox::new();
    let forms = ["python2", "2", "4", "5", "4", "2"];
    let names = (1..=5).map(|number| format!("data_batch_{number}"));
    for ((name, protocol), label) in names.chain(["test_batch".into()]).zip(forms).zip(0..) {
        let pickle = encode_pickle(
            protocol,
            "labels",
            label,
            &generate_noise(label.into(), 3072),
        );
        sandbox.write_file(&format!("data/cifar-10-batches-py/{name}"), pickle);
    }
    let [training, held_out] = open_splits(&sandbox, "data").unwrap();
    assert_eq!(
        (training.get_labels(), held_out.get_labels()),
        (&[0, 1, 2, 3, 4][..], &[5][..])
    );
    assert_eq!(
        read_pixels(&training),
        Vec::from_iter((0..5).flat_map(|seed| generate_noise(seed, 3072)))
    );

    for name in ["train", "test"] {
        let pickle = encode_pickle("python2", "fine_labels", 99, &generate_noise(0, 3072));
        sandbox.write_file(&format!("data/cifar-100-python/{name}"), pickle);
    }
    assert_eq!(count_images(&sandbox, "data/cifar-100-python"), [100, 1, 1]);
    assert_open_error(&sandbox, "data", "several data sets");

    sandbox.write_file(
        "data/cifar-100-python/train",
        b"cos\nmkdir\n(S'executed'\ntR.",
    );
    sandbox.assert_failure(
        "data check data/cifar-100-python",
        "not a pickled dictionary",
    );
    assert!(!sandbox.get_path("executed").exists());
}

#[test]
fn reads_cifar_from_its_archive_without_extracting_it() {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, label) in [("test", 9), ("train", 7)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(3074);
        let path = format!("cifar-100-binary/{name}.bin");
        builder
            .append_data(&mut header, path, &[label; 3074][..])
            .unwrap();
    }
    let (sandbox, path) = (Sandbox::new(), "data/cifar-100-binary.tar.gz");
    let archive = compress_gzip(&builder.into_inner().unwrap());
    sandbox.write_file(path, &archive);
    for data in ["data", path] {
        let [training, held_out] = open_splits(&sandbox, data).unwrap();
        assert_eq!([training.get_labels(), held_out.get_labels()], [[7], [9]]);
        assert_eq!(read_pixels(&training), [7; 3072]);
    }
    assert_eq!(sandbox.get_path("data").read_dir().unwrap().count(), 1);
    sandbox.write_file(path, &archive[..archive.len() - 4]);
    assert_open_error(&sandbox, "data", "cifar-100-binary.tar.gz");
}

#[test]
fn reads_prefixed_idx_files_with_labels_from_1() {
    let sandbox = Sandbox::new();
    let write_split = |prefix: &str, labels: &[u8]| {
        let count = labels.len() as u32;
        let images = encode_idx(&[count, 2, 3], &[1, 2, 3, 4, 5, 6].repeat(labels.len()));
        sandbox.write_file(
            &format!("data/{prefix}-images-idx3-ubyte.gz"),
            compress_gzip(&images),
        );
        sandbox.write_file(
            &format!("data/{prefix}-labels-idx1-ubyte"),
            encode_idx(&[count], labels),
        );
    };
    write_split("emnist-letters-train", &Vec::from_iter(1..=26));
    write_split("emnist-letters-test", &[26, 2]);
    let held_out = open_split(&sandbox.get_path("data"), Split::Test, Shape::new(1, 3, 2)).unwrap();
    assert_eq!(held_out.get_labels(), [25, 1]);
    assert_eq!(read_pixels(&held_out), [1, 4, 2, 5, 3, 6].repeat(2));
    write_split("emnist-digits-train", &[0, 1]);
    assert_open_error(&sandbox, "data", "several data sets");
    let file = "data/emnist-letters-train-images-idx3-ubyte.gz";
    assert_eq!(count_images(&sandbox, file), [26, 26, 2]);
}
