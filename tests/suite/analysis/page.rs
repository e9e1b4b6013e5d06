//! The report, and the escaping of user-supplied text in HTML and CSV.

use super::{create_random_model, format_converging_network};
use crate::sandbox::Sandbox;

#[test]
fn renders_every_section_without_external_resources() {
    let sandbox = Sandbox::new();
    for (run, streams) in [(0, 8), (1, 8), (2, 8), (3, 4), (4, 4)] {
        sandbox.save_run(
            &run.to_string(),
            &create_random_model(&format_converging_network(streams), run),
            0.1 * run as f64,
        );
    }
    sandbox.write_dataset("data");
    sandbox.write_noise_images("images", 4, 20);
    sandbox.write_file("it.csv", "0.1,0.2,0.3,0.4,0.5,0.6");
    sandbox.assert_success(
        "report 0 1 2 3 4 --data data --images images --compare it.csv -o new/page.html",
    );
    let page = sandbox.read_text("new/page.html");
    for text in [
        "Held-out top-5 (%)",
        "Kernels by stream",
        "Friedman p",
        "Between architectures",
        "Drop in top-5 (points)",
        "Bandwidth (octaves)",
        "monkey IT mean 12.51",
        "Correlations between matrices",
        "default-src 'none'",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains(">NaN") && !page.contains("<script") && !page.contains("url("));
    for address in ["src=\"", "href=\""]
        .iter()
        .flat_map(|key| page.split(key).skip(1))
    {
        assert!(
            address.starts_with("data:") || address.starts_with('#'),
            "{address:.40}"
        );
    }
    sandbox.assert_failure("report 0 -o 0/model.net", "does not end in .html");
}

#[test]
fn reports_untrained_run_with_single_weight_filter() {
    let sandbox = Sandbox::new();
    let text = "input eye { shape: [1, 1, 1] }\nlayer a { channels: 1 }\neye -> a\nreadout a { classes: 2 }";
    create_random_model(text, 0)
        .save(&sandbox.get_path("run"))
        .unwrap();
    sandbox.write_noise_images("images", 4, 3);
    sandbox.assert_success("report run --no-data --images images -o page.html");
    assert!(
        sandbox
            .read_text("page.html")
            .contains("1 of 1 filters are flat")
    );
}

#[test]
fn escapes_names_in_html_and_csv() {
    let (sandbox, layer) = (Sandbox::new(), "=1+1;@A1<img src=x onerror=alert(1)>");
    let text = format_converging_network(4).replace("c1", &format!("\"{layer}\""));
    sandbox.save_run("+<b>run", &create_random_model(&text, 0), 0.5);
    sandbox.write_dataset("data");
    sandbox.write_noise_images("@<i>", 4, 12);
    std::fs::rename(
        sandbox.get_path("@<i>/1.png"),
        sandbox.get_path("@<i>/-2+<u>.png"),
    )
    .unwrap();
    for command in [
        "filters --data data",
        "lesion --data data",
        "size --images @<i> --layer *",
        "sparseness --images @<i> --layer *",
        "rsa --images @<i> --layer *",
    ] {
        let (analysis, flags) = command.split_once(' ').unwrap();
        let results = sandbox.run_json(&format!("analyze {analysis} +<b>run {flags} -o out"));
        assert!(
            results.to_string().contains("\"+<b>run\""),
            "JSON does not escape names"
        );
    }
    let results =
        sandbox.run_json("analyze rsa +<b>run --images @<i> --compare out/rsa_matrix_1.csv");
    assert!(results["notes"].to_string().contains("by their labels"));
    for file in sandbox
        .get_path("out")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        if file.extension().unwrap() == "html" {
            assert!(text.contains("&lt;b&gt;run") && text.contains("&lt;img src=x"));
            assert!(
                ["<img src=x", "<b>", "<i>", "<u>"]
                    .iter()
                    .all(|tag| !text.contains(tag))
            );
        } else if file.extension().unwrap() == "csv" {
            for cell in text
                .split([',', ';', '\n'])
                .map(|cell| cell.trim_start_matches('"'))
            {
                let is_formula =
                    cell.starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
                assert!(!is_formula, "{}: {cell}", file.display());
            }
        }
    }
    assert!(
        sandbox
            .read_text("out/filters_filters.csv")
            .contains("'+<b>run,'=1+1;'@A1<img")
    );
}
