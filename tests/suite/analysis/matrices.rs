//! Reading and comparing reference dissimilarity matrices.

use netc::internals::analysis::rsa::{Conventions, Matrix, Overlap, ReferenceReader};
use netc::internals::analysis::statistics::{compute_pearson, compute_spearman};
use npyz::half::f16;

use super::assert_near;
use crate::cases::stimuli::encoding::encode_npy_as;
use crate::fixtures::generate_noise;
use crate::sandbox::Sandbox;

fn read_matrix(text: impl AsRef<[u8]>) -> Result<Vec<f64>, String> {
    let sandbox = Sandbox::new();
    sandbox.write_file("matrix", text);
    let images = ["01.png", "02.png", "03.png", "04.png"].map(String::from);
    let reader = ReferenceReader::new(&images, None, Conventions::default());
    let references = reader.read_file(&sandbox.get_path("matrix"), &mut Vec::new());
    let mut references = references.map_err(|error| error.to_string())?;
    Ok(references.remove(0).matrix.values)
}

const PLAIN: &str = "0,0.1,0.2,0.3\n0.1,0,0.4,0.5\n0.2,0.4,0,1.6\n0.3,0.5,1.6,0\n";
const REVERSED: &str = "0,1.6,0.5,0.3\n1.6,0,0.4,0.2\n0.5,0.4,0,0.1\n0.3,0.2,0.1,0\n";
const PAIRS: &str = "04.png,03.png,1.6\n01.png,02.png,0.1\n03.png,01.png,0.2\n\
                     01.png,04.png,0.3\n02.png,03.png,0.4\n02.png,04.png,0.5\n";

fn format_labelled_matrix(corner: &str, labels: [&str; 4]) -> String {
    let rows = PLAIN
        .lines()
        .zip(labels)
        .map(|(row, label)| format!("{label},{row}\n"));
    format!("{corner}{}\n{}", labels.join(","), rows.collect::<String>())
}

#[test]
fn reads_same_matrix_from_every_text_layout() {
    let utf16 = format!("\u{feff}{}", PLAIN.replace(',', "\t"));
    assert_eq!(
        read_matrix(Vec::from_iter(
            utf16.encode_utf16().flat_map(u16::to_le_bytes)
        )),
        read_matrix(PLAIN)
    );
    for text in [
        PLAIN.into(),
        "0.1\n0.2,0.4\n0.3,0.5,1.6\n".into(),
        "0.1,0.2,0.3\n0.4,0.5\n1.6\n".into(),
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace(',', "   "),
        PLAIN.replace(',', ", "),
        PLAIN.replace('\n', ",\n,,,,\n"),
        format!("Monkey IT, 2008\n\n{PLAIN}Source: the lab\n"),
        format!("V1,V2,V3,V4\n{PLAIN}"),
        format!("0,1,2,3\n{PLAIN}"),
        format_labelled_matrix(",", ["0", "1", "2", "3"]),
        format_labelled_matrix("", ["C:\\stimuli\\01.PNG", "'2", "./03.jpg", "4.0"]),
        "# 04.png 03.png 02.png 01.png\n0 1.6 0.5 0.3\n1.6 0 0.4 0.2\n0.5 0.4 0 0.1\n0.3 0.2 0.1 0\n".into(),
        ",04,03,02,01\n1,0,1.6,0.5,0.3\n2,1.6,0,0.4,0.2\n3,0.5,0.4,0,0.1\n4,0.3,0.2,0.1,0\n".into(),
        "04.png,03.png,02.png,01.png\n1.6\n0.5\n0.3\n0.4\n0.2\n0.1\n".into(),
        "0,0.1,0.2,0.3\n0,0.4,0.5\n0,1.6\n0\n".into(),
        format!(
            "Title\n{}",
            format_labelled_matrix("image,", ["01.png", "02.png", "03.png", "04.png"])
        ),
        ",2,1,4,3\n2,0,0.1,0.5,0.4\n1,0.1,0,0.3,0.2\n4,0.5,0.3,0,1.6\n3,0.4,0.2,1.6,0\n".into(),
        ",04,03,02,01\n01,0.3,0.2,0.1,0\n02,0.5,0.4,0,0.1\n03,1.6,0,0.4,0.2\n04,0,1.6,0.5,0.3\n"
            .into(),
        "0\n0.1,0\n0.2,0.4,0\n0.3,0.5,1.6,0\n".into(),
        "NaN,0.1,0.2,0.3\n0,NaN,0.4,0.5\n0,0,NaN,1.6\n0,0,0,NaN\n".into(),
        "0.1,0.2,0.3,0.4,0.5,1.6\n".into(),
        "04,03,02,01,kind,image\n0.3,0.2,0.1,0,face,01.png\n0.5,0.4,0,0.1,face,02.png\n\
         1.6,0,0.4,0.2,house,03.png\n0,1.6,0.5,0.3,house,04.png\n".into(),
        PLAIN.replace('\n', ",checked\n"),
        "04,03,02,01\n0.3,0.2,0.1,0\n0.5,0.4,0,0.1\n1.6,0,0.4,0.2\n0,1.6,0.5,0.3\n".into(),
        "0\n0.1\n0.2\n0.3\n0.4\n0.5\n1.6\n".into(),
        ",0\n0,0.1\n1,0.2\n2,0.3\n3,0.4\n4,0.5\n5,1.6\n".into(),
        ",x\n1,0.1\n2,0.2\n3,0.3\n4,0.4\n5,0.5\n6,1.6\n".into(),
        format!("{REVERSED}04.png,03.png,02.png,01.png\n"),
        format!("04.png,03.png,02.png,01.png\n0,1,2,3\n{REVERSED}"),
        format!("04.png,03.png,02.png,01.png\nface,face,house,house\n{REVERSED}"),
        format!("X04,X03,X02,X01\n{REVERSED}"),
        format!("x04_png,x03_png,x02_png,x01_png\n{REVERSED}"),
        ",04.png,03.png,02.png,01.png\n04.png,,1.6,0.5,0.3\n03.png,,,0.4,0.2\n02.png,,,,0.1\n01.png,,,,\n".into(),
        ",image,04.png,03.png,02.png,01.png\n0,04.png,0,1.6,0.5,0.3\n1,03.png,1.6,0,0.4,0.2\n\
         2,02.png,0.5,0.4,0,0.1\n3,01.png,0.3,0.2,0.1,0\n".into(),
        "  04.png 03.png 02.png\n03.png 1.6\n02.png 0.5 0.4\n01.png 0.3 0.2 0.1\n".into(),
        PAIRS.into(),
        format!("first,second,distance\n{PAIRS}"),
        format!("Monkey IT,,\nfirst,second,distance\n{PAIRS}"),
        PAIRS.replace(',', ", "),
        PAIRS.replace('\n', ",\n"),
        "distance\n0.1\n0.2\n0.3\n0.4\n0.5\n1.6\n".into(),
    ] {
        assert_eq!(
            read_matrix(&text),
            Ok(vec![0.1, 0.2, 0.3, 0.4, 0.5, 1.6]),
            "{text}"
        );
    }
    assert!(read_matrix(PLAIN.replace("0.4", "NA")).unwrap()[3].is_nan());
}

#[test]
fn rejects_invalid_matrix_with_cause() {
    for (text, cause) in [
        (String::new(), "0 numbers"),
        (
            format!("d,c,b,a\n0,1,2,3\n{REVERSED}"),
            "its labels match no image",
        ),
        (format!("{REVERSED}d,c,b,a\n"), "its labels match no image"),
        (PAIRS.repeat(2), "line 7 repeats the pair"),
        (PAIRS.replace("1.6", "inf"), "line 1: `inf` is not a number"),
        (
            PAIRS.replace('\n', ",0.01\n"),
            "exactly one column of numbers",
        ),
        (PAIRS.replace("04.png", "05.png"), "not 04.png"),
        (
            "\0\0\0\0\x04\0\0\0\x04\0\0\0\0\0\0\0".into(),
            "MATLAB version 4",
        ),
        (
            "03.png,01.png,02.png\n0,1,2\n1,0,3\n2,3,0\n4,5,6\n".into(),
            "line 1 does not name 4 columns",
        ),
        ("0,1,2\n1,0,3\n2,3,0\n".into(), "3 rows"),
        (format!("{PLAIN}0.1,0.2,0.3,0.4\n"), "5 rows"),
        (PLAIN.replace('\n', ",0.7\n"), "5 columns"),
        (
            PLAIN.replacen("0.4", "0.9", 1),
            "not symmetric: row 2, column 3",
        ),
        (
            PLAIN.replacen("0.5", "O.5", 1),
            "line 2: `O.5` is not a number",
        ),
        (PLAIN.replace("0.5", "inf"), "`inf` is not a number"),
        (PLAIN.replacen('0', "1", 1), "row 1 has 1 on the diagonal"),
        (
            format!("\n{PLAIN}")
                .replacen("0.5", "O.5", 1)
                .replace('\n', "\r\n\r\n"),
            "line 5: `O.5` is not a number",
        ),
        (
            format_labelled_matrix("", ["face", "face", "house", "house"]),
            "its labels match no image",
        ),
        (
            format_labelled_matrix(",", ["01.png", "02.png", "02.png", "04.png"]),
            "`02.png` is repeated",
        ),
        (
            "0\n\"1,234\",0\n900,800,0\n700,600,500,0\n".into(),
            "decimals or thousands",
        ),
        (
            format_labelled_matrix(",", ["01.png", "02.png", "04.png", "05.png"]),
            "not 03.png",
        ),
    ] {
        let error = read_matrix(&text).unwrap_err();
        assert!(error.contains(cause), "{text}\n{error}");
    }
    assert!(read_matrix(b"\x93NUMPY\x01\x00\x05").is_err());
}

#[test]
fn reads_half_precision_arrays() {
    let values = [0.25, 0.5, 0.75, 1.0, 1.5, 2.0].map(f16::from_f32);
    let bytes = encode_npy_as("<f2", &[6], &values);
    assert_eq!(
        read_matrix(&bytes),
        Ok(vec![0.25, 0.5, 0.75, 1.0, 1.5, 2.0])
    );
    assert!(
        read_matrix(&bytes[..bytes.len() - 1])
            .unwrap_err()
            .contains("truncated")
    );
}

#[test]
fn matches_explicit_resample_with_weighted_pairs() {
    let matrix = |seed| Matrix {
        stimuli: (0..9).collect(),
        values: generate_noise(seed, 36)
            .iter()
            .map(|byte| f64::from(byte % 7))
            .collect(),
    };
    let (a, b, counts) = (matrix(1), matrix(2), [2, 0, 1, 3, 0, 1, 1, 0, 1]);
    let drawn = Vec::from_iter((0..9).flat_map(|index| vec![index; counts[index] as usize]));
    let pairs = drawn
        .iter()
        .flat_map(|&i| drawn.iter().map(move |&j| (i, j)));
    let values = pairs
        .filter(|(i, j)| i < j)
        .map(|(i, j)| (a.get_value(i, j), b.get_value(i, j)));
    let (x, y): (Vec<_>, Vec<_>) = values.unzip();
    let [linear, ranked] = Overlap::new(&a, &b).compute_correlations(&counts);
    assert_near(linear, compute_pearson(&x, &y).unwrap().statistic, 1e-12);
    assert_near(ranked, compute_spearman(&x, &y).unwrap().statistic, 1e-12);
}

#[test]
fn compares_only_shared_stimuli() {
    let full = Matrix {
        stimuli: vec![0, 1, 2, 3],
        values: vec![9.0, 1.0, 2.0, 9.0, 9.0, 4.0],
    };
    let subset = Matrix {
        stimuli: vec![0, 2, 3],
        values: vec![0.1, 0.2, 0.4],
    };
    let overlap = Overlap::new(&subset, &full);
    assert_eq!((overlap.stimulus_count, overlap.count_pairs()), (3, 3));
    assert_near(overlap.estimate_correlations(0, 0)[0].r, 1.0, 1e-12);
    assert_eq!(subset.to_percentiles().values, [0.0, 50.0, 100.0]);
}

#[test]
fn computes_exact_spearman_p_for_small_samples() {
    let p = |y: &[f64]| compute_spearman(&[1.0, 2.0, 3.0, 4.0], y).unwrap().p;
    assert_near(p(&[9.0, 7.0, 2.0, 1.0]), 2.0 / 24.0, 1e-12);
    assert_near(p(&[1.0, 1.0, 5.0, 5.0]), 8.0 / 24.0, 1e-12);
}
