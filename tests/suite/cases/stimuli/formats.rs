//! Reference matrices in binary formats, and their conventions.

use super::encoding::*;
use super::{Fixture, IMAGE_COUNT, IN_ORDER, SHUFFLED};

#[test]
fn reports_assumed_conventions_and_accepts_overrides() {
    let fixture = Fixture::new();
    let lower = Vec::from_iter(
        IN_ORDER
            .iter()
            .flat_map(|&row| &fixture.matrix[row][..row])
            .copied(),
    );
    fixture
        .sandbox
        .write_file("lower.npy", encode_npy(&[lower.len()], &lower));
    let arguments = "--images numbered --compare lower.npy";
    assert!(
        fixture.run_rsa(arguments)["notes"]
            .to_string()
            .contains("upper triangle row by row")
    );
    assert!(
        fixture.run_rsa(arguments)["notes"][0]
            .as_str()
            .unwrap()
            .contains("See --triangle")
    );
    assert!(
        fixture
            .assert_matched(&format!("{arguments} --triangle lower"))
            .contains("lower triangle")
    );

    let mut similarities = Vec::from_iter(
        fixture
            .permute_matrix(IN_ORDER)
            .iter()
            .map(|value| 1.0 - value),
    );
    similarities
        .iter_mut()
        .step_by(IMAGE_COUNT + 1)
        .for_each(|value| *value = 0.0);
    fixture
        .sandbox
        .write_file("similar.npy", encode_npy(&[IMAGE_COUNT; 2], &similarities));
    let ones = encode_npy(&[IMAGE_COUNT; 2], &[1.0; IMAGE_COUNT * IMAGE_COUNT]);
    fixture.sandbox.write_file("ones.npy", ones);
    fixture.assert_plan_rejected(
        "--images numbered --compare ones.npy",
        "add --values similarities",
    );
    let arguments = "--images numbered --compare similar.npy";
    let notes = fixture.run_rsa(arguments)["notes"].to_string();
    assert!(
        notes.contains("read as dissimilarities") && notes.contains("strongly negative"),
        "{notes}"
    );
    assert!(
        !fixture
            .assert_matched(&format!("{arguments} --values similarities"))
            .contains("negative")
    );
}

#[test]
fn compares_each_subject_of_a_stack_separately() {
    let fixture = Fixture::new();
    let stack = [SHUFFLED, IN_ORDER].map(|order| fixture.permute_matrix(order));
    let interleaved = Vec::from_iter(stack[0].iter().zip(&stack[1]).flat_map(|(&a, &b)| [a, b]));
    let mat_variable = encode_mat_floats("rdms", &[IMAGE_COUNT, IMAGE_COUNT, 2], &stack.concat());
    for (path, bytes) in [
        (
            "first.npy",
            encode_npy(&[2, IMAGE_COUNT, IMAGE_COUNT], &stack.concat()),
        ),
        (
            "last.npy",
            encode_npy(&[IMAGE_COUNT, IMAGE_COUNT, 2], &interleaved),
        ),
        ("stack.mat", encode_mat_file(&[mat_variable])),
    ] {
        fixture.sandbox.write_file(path, bytes);
        let results = fixture.run_rsa(&format!("--images numbered --compare {path}"));
        let rows = results["comparisons"].as_array().unwrap();
        assert_eq!(
            (rows.len(), &rows[2]["against"]),
            (4, &format!("{path} (subject 2)").into())
        );
        assert!(rows[0]["r"].as_f64() < Some(0.9) && rows[2]["r"].as_f64() > Some(0.9999));
    }
}

#[test]
fn reads_the_matrix_and_labels_of_an_archive() {
    let fixture = Fixture::new();
    let values = fixture.permute_matrix(SHUFFLED);
    let encode_archives = |prefix: &str| {
        let labels = SHUFFLED.map(|index| format!("{prefix}{}.png", index + 1));
        let cells = labels.iter().map(|label| encode_mat_string(label));
        let npz = encode_zip(&[
            ("rate.npy", encode_npy(&[], &[60.0])),
            ("rdm.npy", encode_npy(&[IMAGE_COUNT; 2], &values)),
            ("names.npy", encode_npy_strings(&[IMAGE_COUNT], &labels)),
        ]);
        let mat = encode_mat_file(&[
            encode_mat_floats("rate", &[1, 1], &[60.0]),
            encode_mat_floats("rdm", &[IMAGE_COUNT; 2], &values),
            encode_mat_array(
                "names",
                1,
                &[IMAGE_COUNT, 1],
                &Vec::from_iter(cells.flatten()),
            ),
        ]);
        [npz, mat]
    };
    let arguments = "--images numbered --compare archive";
    for bytes in encode_archives("") {
        fixture.sandbox.write_file("archive", &bytes);
        assert!(
            fixture
                .assert_matched(arguments)
                .contains("ignored variable `rate`")
        );
        fixture
            .sandbox
            .write_file("archive", &bytes[..bytes.len() - 30]);
        fixture.assert_plan_rejected(arguments, "truncated");
    }
    for bytes in encode_archives("a") {
        fixture.sandbox.write_file("archive", bytes);
        fixture.assert_plan_rejected(arguments, "its labels match no image");
    }
}

#[test]
fn reads_labels_from_a_table_or_a_decimal_vector_in_an_archive() {
    let fixture = Fixture::new();
    fixture.write_images(|number| format!("contrasts/{}.png", number as f32 / 20.0));
    let contrasts = SHUFFLED.map(|index| (index + 1) as f32 / 20.0);
    let values = fixture.permute_matrix(SHUFFLED);
    let table = contrasts
        .map(|contrast| ["face".into(), format!("{contrast}.png")])
        .concat();
    let cells = contrasts.map(|contrast| {
        [
            encode_mat_string(&contrast.to_string()),
            encode_mat_floats("", &[1, 1], &[1.0]),
        ]
        .concat()
    });
    let npz_matrix = ("rdm.npy", encode_npy(&[IMAGE_COUNT; 2], &values));
    let mat_matrix = encode_mat_floats("rdm", &[IMAGE_COUNT; 2], &values);
    for bytes in [
        encode_zip(&[
            npz_matrix,
            ("table.npy", encode_npy_strings(&[IMAGE_COUNT, 2], &table)),
        ]),
        encode_mat_file(&[
            mat_matrix.clone(),
            encode_mat_array("table", 1, &[2, IMAGE_COUNT], &cells.concat()),
        ]),
        encode_mat_file(&[
            mat_matrix,
            encode_mat_floats("contrast", &[1, IMAGE_COUNT], &contrasts),
        ]),
    ] {
        fixture.sandbox.write_file("archive", bytes);
        fixture.assert_matched("--images contrasts --compare archive");
    }
}

#[test]
fn reports_unsupported_binary_formats() {
    let fixture = Fixture::new();
    for (bytes, format) in [
        (
            encode_zip(&[("xl/workbook.xml", Vec::new())]),
            "Excel workbook",
        ),
        (
            format!("{:124}\0\x02IM", "MATLAB 7.3 MAT-file").into_bytes(),
            "MATLAB 7.3",
        ),
        (b"\x89HDF\r\n\x1a\n\0\0".into(), "HDF5"),
        (fixture.sandbox.read_file("out/rsa_matrix_1.pkl"), "pickle"),
        (vec![1, 0, 2, 0], "binary"),
    ] {
        fixture.sandbox.write_file("matrix.csv", bytes);
        fixture.assert_plan_rejected("--images numbered --compare matrix.csv", format);
    }
}
