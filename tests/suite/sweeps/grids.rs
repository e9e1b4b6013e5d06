//! The expansion of `sweep` blocks and overrides into cells.

use netc::internals::lower::ParameterTable;
use netc::internals::syntax;
use netc::network::{Network, Rule, Schedule};
use netc::source;
use netc::sweep::{Cell, Design, Request};

use crate::sandbox::Sandbox;

fn try_compile_design(text: &str, request: &Request) -> Result<Design, String> {
    let sandbox = Sandbox::new();
    sandbox.write_file("grid.net", text);
    Design::new(&sandbox.get_path("grid.net"), request).map_err(|error| error.to_string())
}

fn compile_design(text: &str, request: &Request) -> Design {
    try_compile_design(&format!("import \"small.net\"\n{text}"), request).unwrap()
}

fn list_cell_names(design: &Design) -> Vec<&str> {
    design.cells.iter().map(|cell| &*cell.name).collect()
}

fn list_widths(design: &Design) -> Vec<[usize; 2]> {
    let get_widths = |network: &Network| [1, 2].map(|index| network.layers()[index].channels);
    design.networks.iter().map(get_widths).collect()
}

fn to_assignments(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    (pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into())))
    .collect()
}

fn compile_stdlib_design(name: &str, short: bool) -> Design {
    let mut request = Request::default();
    request.variation.short = short;
    Design::new(name.as_ref(), &request).unwrap()
}

#[test]
fn multiplies_lists_and_concatenates_blocks() {
    let text = "defaults sweep { seeds: 3, recipe: sgd }
                sweep grid { pass: [none, scale-channels(2) + h1], width: [4, 6] }
                sweep control { seeds: 1, recipe: adam, epochs: 7 }";
    let design = compile_design(text, &Request::default());
    let chain = "pass=scale-channels_2_+h1";
    assert_eq!(
        list_cell_names(&design),
        [
            "grid,width=4,pass=none",
            &format!("grid,width=4,{chain}"),
            "grid,width=6,pass=none",
            &format!("grid,width=6,{chain}"),
            "control"
        ]
    );
    assert_eq!(
        list_widths(&design),
        [[4, 8], [8, 16], [6, 12], [12, 24], [8, 16]]
    );
    let get_counts = |cell: &Cell| (cell.seeds, cell.get_settings().recipe.epochs);
    assert_eq!(
        [0, 4].map(|index| get_counts(&design.cells[index])),
        [(3, 2), (1, 7)]
    );
    assert_eq!(
        design.cells[1].get_title(),
        "grid, width=4, pass=scale-channels(2) + h1"
    );
}

#[test]
fn evaluates_values_with_varied_params() {
    let text = "param k = 1
                sweep { pass: scale-channels(k), k: [2, 3], width: k + 1, batch: 10 * k }";
    let design = compile_design(text, &Request::default());
    assert_eq!(list_widths(&design), [[6, 12], [12, 24]]);
    let batches = design
        .cells
        .iter()
        .map(|cell| cell.get_settings().recipe.batch);
    assert_eq!(Vec::from_iter(batches), [20, 30]);
}

#[test]
fn replaces_and_adds_axes_from_request() {
    let mut request = Request::default();
    request.overrides.lr = Some(0.5);
    request.variation.set = to_assignments(&[("width", "5")]);
    request.variation.vary = to_assignments(&[("data", "shapes,fashion-mnist")]);
    request.variation.passes = vec!["scale-channels(2)".into()];
    let design = compile_design("sweep { lr: [0.1, 0.2], width: [4, 6] }", &request);
    assert_eq!(
        list_cell_names(&design),
        ["data=shapes", "data=fashion-mnist"]
    );
    assert_eq!(list_widths(&design), [[10, 20]; 2]);
    let recipe = &design.cells[1].get_settings().recipe;
    assert_eq!((recipe.optimizer.lr, &*recipe.data), (0.5, "fashion-mnist"));
}

#[test]
fn sweeps_other_files_without_their_sweep_blocks() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "inner.net",
        "import \"small.net\"\nsweep inner { seeds: 9 }",
    );
    sandbox.write_file("outer.net", "import \"inner.net\"");
    let text = "sweep { network: [small.net, \"inner.net\"], width: 3, data: \"images\" }";
    sandbox.write_file("grid.net", text);
    let compile_file = |name| Design::new(&sandbox.get_path(name), &Request::default()).unwrap();
    assert_eq!(list_cell_names(&compile_file("outer.net")), ["all"]);
    let grid = compile_file("grid.net");
    assert_eq!(list_widths(&grid), [[3, 6]; 2]);
    assert_eq!(
        sandbox.get_path("images"),
        grid.cells[0].get_settings().recipe.data
    );
    let checked = sandbox.assert_success("check grid.net").stdout;
    assert_eq!(checked, "grid.net compiles (runs in its sweep: 2)\n");
    sandbox.assert_failure("train grid.net", "run them with `netc sweep`");
}

#[test]
fn assigns_unique_shell_safe_cell_names() {
    let long = "x".repeat(300);
    let blocks = [
        "../up",
        "up",
        "UP",
        "$(up)",
        "-",
        &format!("{long}a"),
        &format!("{long}b"),
    ];
    let text = blocks
        .map(|name| format!("sweep \"{name}\" {{}}\n"))
        .concat();
    let design = compile_design(&text, &Request::default());
    let mut names: Vec<_> = list_cell_names(&design)
        .iter()
        .map(|name| name.to_lowercase())
        .collect();
    for name in &names {
        assert!(name.len() < 200 && !name.starts_with(['.', '-']), "{name}");
        assert!(!name.contains(['/', '$', '(', ' ']), "{name}");
    }
    names.sort();
    names.dedup();
    assert_eq!(names.len(), blocks.len());
}

#[test]
fn rejects_invalid_sweeps_before_training() {
    let big = format!("{:?}", Vec::from_iter(1..=100));
    for (text, expected) in [
        ("sweep { widht: [4, 8] }", "did you mean `width`?"),
        ("sweep { width: [4, 0] }", "in `width=0`"),
        ("sweep { width: [4, 2 * 2] }", "the same value twice"),
        ("sweep { width: [] }", "has no values"),
        ("sweep { width: 4, width: 8 }", "declared twice"),
        ("sweep a {}\nsweep a {}", "declared twice"),
        (
            "sweep { pass: [h1, bottlenek] }",
            "did you mean `bottleneck`?",
        ),
        ("sweep { pass: [[h1, h2]] }", "h1 + bottleneck"),
        ("sweep { pass: h6 }", "cannot apply"),
        ("sweep { recipe: [sgd, adm] }", "there is no recipe `adm`"),
        (
            "sweep { network: \"smal.net\" }",
            "did you mean `small.net`?",
        ),
        ("sweep { seeds: [1, 2] }", "seeds 0 to 3"),
        ("sweep { batch: large }", "is not a number"),
        ("sweep { analyze: filter }", "`filters`"),
        ("sweep { width: [1, 2], seeds: 15000 }", "30000 runs"),
        (
            &format!("sweep {{ width: {big}, batch: {big} }}"),
            "more than 2000 combinations",
        ),
    ] {
        let text = format!("import \"small.net\"\n{text}");
        let error = try_compile_design(&text, &Request::default())
            .err()
            .expect(&text);
        assert!(error.contains(expected), "{text}\n{error}");
    }
    let sandbox = Sandbox::new();
    sandbox.assert_failure("sweep small.net --set depth=2", "has `param depth`");
    sandbox.assert_failure("sweep small.net --lr 1 --vary lr=1,2", "gives `lr` twice");
    sandbox.assert_failure(
        "sweep small.net --vary width=4,8 --only width=5",
        "nothing in the sweep",
    );
    sandbox.write_file(
        "short.net",
        "import \"small.net\"\nsweep {}\nshort { widht: 2 }",
    );
    sandbox.assert_failure("check short.net", "did you mean `width`?");
    assert!(!sandbox.get_path("sweeps").exists());
}

#[test]
fn reports_file_warnings_for_any_swept_network() {
    let sandbox = Sandbox::new();
    let program = "import \"small.net\"\narea stray { layer L { channels: 2 } }\neye -> stray.L";
    let collect_warnings = |sweep: &str| {
        sandbox.write_file("own.net", format!("{program}\n{sweep}"));
        sandbox.assert_success("check own.net").stderr
    };
    let expected = collect_warnings("");
    assert!(
        expected.contains("is removed from the network"),
        "{expected}"
    );
    for sweep in ["sweep { network: small.net }", "sweep { seeds: 2 }"] {
        let count = |text: &str| text.matches("is removed from the network").count();
        assert_eq!(count(&collect_warnings(sweep)), count(&expected), "{sweep}");
    }
}

#[test]
fn accepts_sweep_keywords_as_names_and_formats_blocks() {
    let text = "input short { shape: [1, 4, 4] }\nlayer sweep { channels: 2 }\nshort -> sweep\nreadout sweep";
    assert_eq!(
        source::parse("old.net", text)
            .unwrap()
            .network
            .layers()
            .len(),
        2
    );
    let formatted = syntax::format_source("grid.net", "sweep{pass:[none,h1+dense-kernels( 0.5 )]}");
    assert_eq!(
        formatted.unwrap(),
        "sweep { pass: [none, h1 + dense-kernels(0.5)] }\n"
    );
}

#[test]
fn compiles_published_experiments_in_stdlib() {
    let count_parameters = |design: &Design, name: &str| {
        let index = list_cell_names(design)
            .iter()
            .position(|candidate| *candidate == name)
            .expect(name);
        ParameterTable::new(&design.networks[index], 0).count_parameters() as f64
    };
    let table = compile_stdlib_design("table2.net", false);
    assert_eq!(table.cells.len(), 13);
    for recipe in table.cells.iter().map(|cell| &cell.get_settings().recipe) {
        assert_eq!((recipe.epochs, &*recipe.data), (300, "cifar10"));
        assert!(matches!(recipe.schedule, Schedule::Step { every: 100, .. }));
    }
    let h6 = source::load("h6.net".as_ref(), &[]).unwrap().network;
    assert_eq!(table.networks[6], h6.with_recipes(Vec::new()));
    assert!(
        (count_parameters(&table, "H5_matched") / count_parameters(&table, "baseline") - 1.0).abs()
            < 0.01
    );

    let figure = compile_stdlib_design("figure2.net", false);
    let denser = count_parameters(&figure, "grid,c_scale=0.6,sigma_scale=0.6");
    assert!((count_parameters(&figure, "wider") / denser - 1.0).abs() < 0.01);
    let recipe = &figure.cells[0].get_settings().recipe;
    assert_eq!(
        (recipe.epochs, recipe.optimizer.rule, recipe.optimizer.lr),
        (50, Rule::ADAM, 0.001)
    );

    let list_seed_counts =
        |design: Design| Vec::from_iter(design.cells.iter().map(|cell| cell.seeds));
    assert_eq!(
        list_seed_counts(compile_stdlib_design("multistream.net", false)),
        [16, 8, 8]
    );
    for name in [
        "table2.net",
        "figure2.net",
        "thresholds.net",
        "multistream.net",
    ] {
        for cell in compile_stdlib_design(name, true).cells {
            let recipe = &cell.get_settings().recipe;
            assert_eq!(
                (recipe.epochs, recipe.schedule, &*recipe.data),
                (5, Schedule::OneCycle, "cifar10")
            );
        }
    }
}
