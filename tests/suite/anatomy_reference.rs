//! Compares the solver and its measures with CALC's tables in `../shared`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use netc::internals::anatomy::{Measure, Report};
use netc::source;

use crate::tables::load_pathways;

type Row = HashMap<String, String>;

fn get_shared_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared")
        .join(name)
}

fn read_rows(name: &str) -> Vec<Row> {
    let mut reader =
        csv::Reader::from_path(get_shared_path(&format!("anatomy/{name}.csv"))).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

/// Converts CALC's layer `name` to a path.
fn to_layer_path(name: &str) -> String {
    match name.split_once('_') {
        None => "retina".into(),
        Some((kind, "LGN")) => format!("LGN.{kind}"),
        Some((area, layer)) => {
            let area = area.replace("V2", "V2.");
            format!("{area}.L{}", layer.replace('/', ""))
        }
    }
}

fn format_connection(row: &Row) -> String {
    format!(
        "{} -> {}",
        to_layer_path(&row["source"]),
        to_layer_path(&row["target"])
    )
}

fn compute_rms(errors: impl Iterator<Item = f64>) -> f64 {
    let squares: Vec<f64> = errors.map(|error| error * error).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}

/// Returns the RMS errors of in-degree, FLNe and receptive field. FLNe covers the connections that
/// CALC retained, and its targets are not renormalised over them.
fn compute_errors(report: &Report) -> [f64; 3] {
    let kept: BTreeSet<String> = read_rows("vsn_s100_connections")
        .iter()
        .map(format_connection)
        .collect();
    let mut traced = read_rows("ventral_002_projections");
    traced.retain(|row| kept.contains(&format_connection(row)) && !row["flne"].is_empty());
    let flne = traced.iter().map(|row| {
        let mut all = report.comparisons.iter();
        let found = all.find(|c| c.measure == Measure::Flne && c.name == format_connection(row));
        (found.unwrap().result / row["flne"].parse::<f64>().unwrap()).ln()
    });
    [
        report.rms[&Measure::InDegree],
        compute_rms(flne),
        report.rms[&Measure::ReceptiveField],
    ]
}

/// Measures the ventral anatomy with every hyperparameter fixed to CALC's value.
fn measure_calc_network() -> Report {
    let (populations, projections) = (
        read_rows("ventral_002_populations"),
        read_rows("ventral_002_projections"),
    );
    let or_none = |text: &str| {
        if text.is_empty() {
            "none".into()
        } else {
            text.to_string()
        }
    };
    let mut text = String::from("input retina { shape: [3, 32, 32], field: 500, rf: 0.2 }\n");
    let layers = read_rows("vsn_s100_layers");
    let channels = |name: &str| &layers.iter().find(|row| row["name"] == name).unwrap()["channels"];
    for name in layers[1..].iter().map(|row| &row["name"]) {
        let row = populations.iter().find(|row| row["name"] == *name).unwrap();
        let (inputs, rf) = (or_none(&row["extrinsic_inputs"]), or_none(&row["rf_deg"]));
        let path = to_layer_path(name);
        let (scopes, layer) = path.rsplit_once('.').unwrap();
        let layer = format!(
            "layer {layer} {{ channels: {}, inputs: {inputs}, rf: {rf} }}",
            channels(name)
        );
        text += &scopes
            .rsplit('.')
            .fold(layer, |inner, scope| format!("area {scope} {{ {inner} }}"));
        text += "\n";
    }
    for solved in read_rows("vsn_s100_connections") {
        let row = projections
            .iter()
            .find(|row| format_connection(row) == format_connection(&solved))
            .unwrap();
        let target = match row["flne"].as_str() {
            "" => format!("inputs: {}", row["inputs_per_neuron"]),
            flne => format!("flne: {flne}"),
        };
        let fixed = ["kernel", "stride", "sigma"].map(|key| format!("{key}: {}", solved[key]));
        let c = format!(
            "{} / {}",
            solved["source_channels_used"],
            channels(&row["source"])
        );
        text += &format!(
            "{} {{ {target}, {}, c: {c} }}\n",
            format_connection(row),
            fixed.join(", ")
        );
    }
    let compiled = source::parse("calc.net", &(text + "readout PITv.L23")).unwrap();
    compiled.fit.unwrap().measure_declared_kernels(0)
}

#[test]
#[ignore = "needs ../shared"]
fn reproduces_calc_errors() {
    let errors = compute_errors(&measure_calc_network());
    for (error, expected) in errors.iter().zip([0.509, 0.116, 0.120]) {
        assert!((error - expected).abs() < 6e-4, "{errors:?}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn fits_ventral_anatomy_better_than_calc() {
    let compiled = source::load(&get_shared_path("workloads/ventral_anatomy.net"), &[]).unwrap();
    let report = compiled.fit.unwrap().measure_declared_kernels(0);
    let ([in_degree, flne, field], calc) = (
        compute_errors(&report),
        compute_errors(&measure_calc_network()),
    );
    println!(
        "in-degree {in_degree}, FLNe {flne}, receptive field {field}, {:?}",
        report.rms
    );
    assert!(in_degree <= 0.05 && flne <= calc[1] && field <= calc[2]);
    assert!(report.rms[&Measure::Neurons] <= 0.05);
    assert_eq!(
        ["V4.L23", "VOT.L23"].map(|name| report.reductions[name]),
        [8.0, 16.0]
    );
}

#[test]
#[ignore = "needs ../shared"]
fn matches_reference_ventral_targets() {
    let targets = |file: &Path| -> HashMap<_, _> {
        let rows = source::load(file, &[])
            .unwrap()
            .fit
            .unwrap()
            .measure_network(0)
            .comparisons;
        rows.into_iter()
            .map(|row| ((row.measure as u8, row.name), row.target))
            .collect()
    };
    let reference = targets(&get_shared_path("workloads/ventral_anatomy.net"));
    let library = targets("ventral.net".as_ref());
    assert_eq!(reference.len(), library.len());
    for (key, target) in reference {
        // The reference gives the interblobs a third of L2/3, and not two thirds.
        let factor = if key.1 == "V1.L23interblob" { 2.0 } else { 1.0 };
        assert!(
            (library[&key] / target / factor - 1.0).abs() < 0.003,
            "{key:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn loads_unmodified_markov_tables() {
    let file = |name: &str| format!("{:?}", get_shared_path("anatomy/markov").join(name));
    let areas = ["V1", "V2", "V4", "TEO", "8l"];
    let options = format!(
        "hierarchy: {areas:?}, sln_from: {}",
        file("JCN_2013 Table.csv")
    );
    let read = |first: String| load_pathways(&[], &areas, &format!("{first}, {options}")).unwrap();
    let with_header = read(file("Cercor_2012 Table.csv"));
    let without_header = file("Markov2014_FLN_rawdata.csv") + ", source: 3, target: 4, flne: 5";
    assert_eq!(with_header, read(without_header));
    for row in ["V1 V2 0.7637 0.7360", "V4 8l 0.0121 0.9569"] {
        assert!(
            with_header.iter().any(|found| found == row),
            "{with_header:#?}"
        );
    }
}
