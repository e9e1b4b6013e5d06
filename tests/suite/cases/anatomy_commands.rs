//! Tracer tables, anatomy reports and drawings.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::tables::load_pathways;

/// Reads `text` with a hierarchy of three areas. Each result is "source target flne".
fn read_table(text: &str, arguments: &str) -> Result<Vec<String>, String> {
    let arguments = format!("\"t.csv\", hierarchy: [V1, V2, V4], missing_sln: 1, {arguments}");
    let mut rows = load_pathways(&[("t.csv", text)], &["V1", "V2", "V4"], &arguments)?;
    rows.sort();
    Ok(rows.iter().map(|row| row.replace(" 1.0000", "")).collect())
}

#[test]
fn averages_over_injections_under_any_heading() {
    let body = "A,V1,V2,0.7\nA,V2,V4,0.5\nB,V1,V4,0.05\n";
    let expected = ["V1 V2 0.7000", "V1 V4 0.0250", "V2 V4 0.2500"];
    for header in [
        "Case ID,source,target,flne",
        "case_no,Source Area,Target Area,Mean FLNe",
        "Injection #,source_region,target_region,FLN (fraction)",
        "Animal,src,tgt,fln",
        "Case ref,source,target,flne",
        "experiment-id,From area,To area,FLNe value",
    ] {
        let rows = read_table(&format!("{header}\n{body}"), "").unwrap();
        assert_eq!(rows, expected, "{header}");
    }
    // Each monkey's injections are numbered from 1.
    let text = format!(
        "Monkey,source,target,flne,Injection\n{}",
        body.replace('\n', ",1\n")
    );
    assert_eq!(read_table(&text, "").unwrap(), expected);

    let unknown = format!("Tier,source,target,flne\n{body}");
    let error = read_table(&unknown, "").unwrap_err();
    assert!(
        error.contains("(`Tier`) that may identify injections"),
        "{error}"
    );
    let error = read_table(&unknown.replace("Tier", "Injection count"), "").unwrap_err();
    assert!(error.contains("may identify injections"), "{error}");
    let with_summary = format!("Case,source,target,flne\n{body}SD,V2,V4,0.35\n");
    let error = read_table(&with_summary, "").unwrap_err();
    assert!(error.contains("`SD` for injection"), "{error}");
    assert_eq!(read_table(&unknown, "injection: Tier").unwrap(), expected);
    for (text, arguments) in [
        (unknown.clone(), "injection: none"),
        (unknown.replace("Tier", "Status"), ""),
    ] {
        assert_eq!(read_table(&text, arguments).unwrap()[2], "V2 V4 0.5000");
    }
}

const EXPECTED_ROWS: [&str; 3] = ["V1 V2 0.6000", "V1 V4 0.0100", "V2 V4 0.4000"];

#[test]
fn reads_space_separated_tables() {
    let body = "V1 V2 0.6\nV1 V4 0.01\nV2 V4 0.4\n";
    let plain = format!("source target flne\n{body}");
    for (text, arguments) in [
        (plain.clone(), ""),
        (plain.replace(' ', " \t  ").replace('.', ","), ""),
        (format!("# {plain}"), ""),
        (
            "source\ttarget\tflne\n1\tV1\tV2\t0.6\n2\tV1\tV4\t1e−02\n3\tV2\tV4\t0.4\n".into(),
            "",
        ),
        (
            format!("Tracer data of 2014\n\n{plain}Made by the lab\n"),
            "",
        ),
        (
            format!("A title of words\n{body}"),
            "source: 1, target: 2, flne: 3",
        ),
        (
            "\"source\" \"target\" \"flne\"\n\"1\" \"V1\" \"V2\" 0.6\n\"2\" \"V1\" \"V4\" 0.01\n\
             \"3\" \"V2\" \"V4\" 0.4\n"
                .into(),
            "",
        ),
        (
            "# Citation\n\nINDEX TO FROM Monkey lFLN INJ FLN\n7 V2 V1 M1 -0.2 V2.M1 0.6\n\
             8 V4 V1 M2 -2 V4.M2 0.01\n9 V4 V2 M2 -0.4 V4.M2 0.4\n"
                .into(),
            "",
        ),
        (
            plain
                .replace(' ', " | ")
                .replace("flne", "flne\n---|---|---"),
            "",
        ),
    ] {
        assert_eq!(
            read_table(&text, arguments).unwrap(),
            EXPECTED_ROWS,
            "{text}"
        );
    }
    for shifted_row in ["V1 V4", "V1 upper V4 0.01"] {
        let error = read_table(&plain.replace("V1 V4 0.01", shifted_row), "").unwrap_err();
        assert!(
            error.contains("row 3 of") && error.contains("space-separated"),
            "{error}"
        );
    }
}

#[test]
fn tolerates_rare_corrupt_values_in_unused_rows() {
    let weak_rows = String::from_iter((0..10).map(|index| format!("A{index} V4 0.001\n")));
    let text =
        format!("source target flne\nV1 V2 0.6\nV1 V4 0.01\nV2 V4 0.4\nMT V4 8.5\n{weak_rows}");
    assert_eq!(read_table(&text, "").unwrap(), EXPECTED_ROWS);
    for invalid in [
        text.replace("0.001", "0.9"),
        text.replace(&weak_rows, ""),
        text.replace("MT V4", "V1 V4"),
    ] {
        let error = read_table(&invalid, "").unwrap_err();
        assert!(error.contains("`8.5` for flne, which is over 1"), "{error}");
    }
}

#[test]
fn restores_the_column_labels_that_r_renamed() {
    let text = ",V1,X9.46d,X9.46d.1\nV1,0,0.2,0.4\n9/46d,0.1,0,0\n";
    let arguments = "rows: source, rename: [[\"9/46d\", V4]], missing_sln: 1";
    let rows = load_pathways(
        &[("t.csv", text)],
        &["V1", "V4"],
        &format!("\"t.csv\", hierarchy: [V1, V4], {arguments}"),
    )
    .unwrap();
    assert_eq!(rows, ["V1 V4 0.3000 1.0000"]);
}

#[test]
fn reads_a_matrix_once_its_orientation_is_given() {
    let plain = ",V1,V2,V4\nV1,0,0.7,0.1\nV2,0.6,0,0.2\nV4,0.01,0.4,0\n";
    for text in [
        plain,
        &plain.replace(',', " "),
        &plain[1..],
        &format!("FLNe matrix, 2014\nArea{plain}Made by the lab\n"),
        "%;V1;V2;V4\nV1;-;;\nV2;60;NA\nV4;1,0;40\n",
        "V4,V2,V1,\n0.1,0.7,0,V1\n0.2,0,0.6,V2\n0,0.4,0.01,V4\n",
        ",V1,V2,Remarks\nV1,#DIV/0!,0.7,new\nV2,0.6,0,known\nV4,0.01,0.4\n",
        ",V1,V2,Total\nV2,0.6,0,0.6\nV4,0.01,0.4,0.41\nTotal,0.61,0.4,1.01\n",
        // V4 has two injections.
        ",V1,V2\nV2,0.6\nV4,0.02,0.5\nV4.1,0,0.3\n",
        ",V1,V2\nV2,0.6\nV4,0.02,0.5\nV4,0,0.3\n",
    ] {
        let error = read_table(text, "").unwrap_err();
        assert!(
            error.contains("are its rows sources or targets?"),
            "{error}"
        );
        assert_eq!(
            read_table(text, "rows: target").unwrap(),
            EXPECTED_ROWS,
            "{text}"
        );
    }
    assert_eq!(
        read_table(plain, "rows: source").unwrap()[0],
        "V1 V2 0.7000"
    );
    let error = read_table(&plain.replace("0.6", "0,6"), "rows: target").unwrap_err();
    assert!(error.contains("more cells than the header"), "{error}");
}

#[test]
fn measures_fit_on_stored_taps() {
    let sandbox = Sandbox::new();
    let program = "input eye { shape: [3, 8, 8], rf: 1 }
        layer A { neurons: 1024, channels: about(16), inputs: 20, rf: 100 }
        eye -> A { flne: 1, mask: random }
        readout A { stages: [avgpool(global)] }";
    let wide_field = program
        .replace("rf: 1 ", "rf: 1, field: 400 ")
        .replace("1024", "2560000");
    for (text, warning) in [
        (program, "the receptive field of A cannot be met"),
        (&wide_field, "`shape` is too small"),
    ] {
        sandbox.write_file("a.net", text);
        let outcome = sandbox.assert_success("fit a.net --json");
        assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        let get_result = |measure: &str| {
            let mut rows = report["comparisons"].as_array().unwrap().iter();
            rows.find(|row| row["measure"] == measure).unwrap()["result"].as_f64()
        };
        // On 8 pixels, 15 taps are stored.
        assert_eq!(
            get_result("receptive_field"),
            Some((1.0 + 15.0 * 15.0 / 12.0_f64).sqrt())
        );
        assert!(get_result("in_degree").unwrap() < 1.0);
    }
}

#[test]
fn draws_computed_and_declared_channels() {
    let sandbox = Sandbox::new();
    let drawing = sandbox.assert_success("draw small.net").stdout;
    assert!(drawing.contains(">6 of 8×12×12<") && drawing.contains(">16×6×6<"));
}

#[test]
fn accepts_run_directory_as_network() {
    let sandbox = Sandbox::new();
    // The seed decides how much the two subsets of A overlap, and so how many channels are computed.
    sandbox.write_file(
        "a.net",
        "input eye { shape: [3, 4, 4] }
         area V1 { layer A { channels: 200 }; layer B { channels: 2 } }
         layer C { channels: 2 }
         eye -> V1.A; V1.A -> V1.B { c: 0.5 }; V1.A -> C { c: 0.5 }
         readout V1.B, C { classes: 12, stages: [avgpool(global)] }",
    );
    sandbox.assert_success("train a.net --epochs 1 --limit 16 --seed 2 -o run");
    assert_eq!(
        sandbox.run_json("inspect run"),
        sandbox.run_json("inspect run/model.net --seed 2")
    );
    assert!(
        sandbox.assert_success("draw run").stdout != sandbox.assert_success("draw a.net").stdout
    );
    for command in ["draw --areas", "rewrite", "emit --stage network"] {
        let [of_run, of_file] = ["run", "run/model.net"].map(|source| {
            sandbox
                .assert_success(&format!("{command} {source}"))
                .stdout
        });
        assert_eq!(of_run, of_file);
    }
    sandbox.assert_success("check run");
    sandbox.assert_success("draw a.net --against run");
    assert!(
        sandbox
            .assert_success("sweep run --dry-run")
            .stdout
            .contains("Runs: 1")
    );
    assert_eq!(
        sandbox.run_json("diff run run/model.net")["differences"],
        json!([])
    );
    sandbox.assert_failure("inspect .", "has no model.net");
}
