//! The contents and layout of drawings.

use netc::draw::Drawing;
use netc::network::Network;
use netc::source;

use crate::random_networks;
use crate::sandbox::Sandbox;

const STARTER: &str = include_str!("../../examples/starter.net");

fn parse_network(text: &str) -> Network {
    source::parse("test.net", text).unwrap().network
}

/// Returns the rest of the group whose tooltip starts with `title`.
fn find_element<'a>(svg: &'a str, title: &str) -> &'a str {
    let (_, rest) = svg.split_once(&format!("<title>{title}\n")).expect(title);
    rest.split_once("</g>").unwrap().0
}

fn parse_attribute(element: &str, name: &str) -> f64 {
    let (_, rest) = element.split_once(&format!(" {name}=\"")).expect(name);
    rest.split_once('"').unwrap().0.parse().unwrap()
}

/// Returns left, top, right and bottom.
fn parse_bounds(element: &str) -> [f64; 4] {
    let [x, y, width, height] =
        ["x", "y", "width", "height"].map(|name| parse_attribute(element, name));
    [x, y, x + width, y + height]
}

/// Asserts that the rectangles with tooltips are in bounds and disjoint. Returns their count.
fn assert_no_overlap(svg: &str) -> usize {
    assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
    let cells: Vec<_> = svg
        .split("</title><rect")
        .skip(1)
        .map(parse_bounds)
        .collect();
    let (width, height) = (
        parse_attribute(svg, "width"),
        parse_attribute(svg, "height"),
    );
    for (index, a) in cells.iter().enumerate() {
        assert!(
            a[0] >= 0.0 && a[1] >= 0.0 && a[2] <= width && a[3] <= height,
            "{svg}"
        );
        let is_disjoint =
            |b: &[f64; 4]| a[2] <= b[0] || b[2] <= a[0] || a[3] <= b[1] || b[3] <= a[1];
        assert!(cells[..index].iter().all(is_disjoint), "{svg}");
    }
    cells.len()
}

#[test]
fn orders_areas_upward_and_streams_horizontally() {
    let svg = Drawing::new(&parse_network(STARTER)).svg();
    let get_bounds = |layer| parse_bounds(find_element(&svg, layer));
    let tops = ["retina", "V1.L4", "V2.thin.L4", "V4.L4"].map(|layer| get_bounds(layer)[1]);
    assert!(tops.is_sorted_by(|a, b| a > b), "{tops:?}");
    let (thin, pale) = (get_bounds("V2.thin.L23"), get_bounds("V2.pale.L4"));
    assert!(thin[1] == pale[1] && thin[2] < pale[0]);
}

#[test]
fn scales_edges_by_flne_and_dashes_pruned_edges() {
    let svg = Drawing::new(&parse_network(STARTER)).svg();
    let edges = ["V1.L23", "V2.thin.L23", "V2.pale.L23"]
        .map(|from| find_element(&svg, &format!("{from} → V4.L4")));
    assert!(
        edges
            .map(|edge| parse_attribute(edge, "stroke-width"))
            .is_sorted_by(|a, b| a < b)
    );
    assert_eq!(
        edges.map(|edge| edge.contains("dasharray")),
        [true, false, false]
    );
}

#[test]
fn shows_edges_pruned_before_solving() {
    let svg = Sandbox::new()
        .assert_success("draw ventral.net --set threshold=0.05")
        .stdout;
    assert!(find_element(&svg, "V1.L23blob → V4.L4").contains("dasharray"));
    assert!(!find_element(&svg, "V2.pale.L23 → V4.L4").contains("dasharray"));
}

#[test]
fn sums_flne_by_area() {
    let svg = Drawing::new(&parse_network(STARTER)).merge_areas().svg();
    assert!(find_element(&svg, "V2 → V4").contains("FLNe 0.99<"));
    assert_eq!(assert_no_overlap(&svg), 5);
}

#[test]
fn highlights_changes() {
    let edited = STARTER
        .replace("thin, pale", "thick, pale")
        .replace("V2.thin.L23 ->", "V2.thick.L23 ->")
        .replace("kernel: 5", "kernel: 7");
    let svg = Drawing::from_diff(&parse_network(STARTER), &parse_network(&edited)).svg();
    let colors = ["#009e73", "#e69f00", "#cc79a7"];
    let color = |title| {
        colors
            .iter()
            .position(|color| find_element(&svg, title).contains(color))
    };
    assert_eq!(
        [
            "V2.thick.L4",
            "retina → V1.L4",
            "V2.thin.L4",
            "V2.thin.L23 → V4.L4",
            "V4.L4"
        ]
        .map(color),
        [Some(0), Some(1), Some(2), Some(2), None]
    );
}

#[test]
fn draws_random_networks_without_overlap() {
    for seed in 0..100 {
        let network = parse_network(&random_networks::generate_source(seed));
        let drawing = Drawing::new(&network);
        let edges = network.get_connections().len()
            + network.get_pruned().len()
            + network.get_readout().sources.len();
        let graph = drawing.render_graph().unwrap();
        assert_eq!(assert_no_overlap(&graph), network.layers().len() + 1);
        assert_eq!(graph.matches('→').count(), edges);
        assert_eq!(assert_no_overlap(&drawing.render_matrix()), edges);
        assert_no_overlap(&drawing.merge_areas().svg());
    }
}

#[test]
fn draws_stdlib_without_overlap() {
    for name in netc::internals::stdlib::list_names() {
        if let Ok(loaded) = source::load(name.as_ref(), &[]) {
            assert!(
                assert_no_overlap(&Drawing::new(&loaded.network).svg()) > 2,
                "{name}"
            );
        }
    }
}

#[test]
fn draws_mutually_connected_areas() {
    let text = "input i { shape: [1, 4, 4] }\ndefaults layer { channels: 1 }
        area A { layer x; layer y }; area B { layer x }
        i -> A.x; A.x -> B.x; B.x -> A.y; readout A.y";
    assert_eq!(
        assert_no_overlap(&Drawing::new(&parse_network(text)).svg()),
        5
    );
}

#[test]
fn escapes_names() {
    let text = STARTER.replace("V4", r#""<script>&\N""#);
    let drawing = Drawing::new(&parse_network(&text));
    for svg in [drawing.svg(), drawing.render_matrix()] {
        assert!(!svg.contains("<script") && svg.contains(r">&lt;script&gt;&amp;\N<"));
    }
    assert!(drawing.render_dot().contains(r#"label="<script>&amp;\\N""#));
}

#[test]
fn selects_view_and_rejects_oversized_graph() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("draw small.net -o small.svg");
    assert_eq!(
        sandbox.read_text("small.svg"),
        sandbox.assert_success("draw small.net --view graph").stdout
    );
    sandbox.assert_success("draw small.net -o small.dot");
    assert!(sandbox.read_text("small.dot").starts_with("digraph"));
    assert_eq!(
        sandbox.run_command("draw small.net -o small.net").exit_code,
        Some(2)
    );
    sandbox.write_file(
        "wide.net",
        "input i { shape: [1, 4, 4] }; layer a[2000] { channels: 1 }; i -> a; readout a",
    );
    for expected in ["at most 1000 layers", "--view matrix"] {
        sandbox.assert_failure("draw wide.net --view graph", expected);
    }
    assert!(
        sandbox
            .assert_success("draw wide.net")
            .stdout
            .contains(">source<")
    );
}
