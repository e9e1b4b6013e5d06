//! Invalid programs. Each snapshot in `tests/diagnostics/` has a program and its diagnostics.

use std::fs;

use netc::internals::random::Key;
use netc::source::{self, Compilation, Diagnostics};

use crate::language::{assert_round_trip, list_net_files};
use crate::sandbox::Sandbox;

const INPUT: &str = "input image { shape: [3, 16, 16] }\n";

fn render_diagnostics(result: Result<Compilation, Diagnostics>) -> String {
    result
        .map_or_else(|errors| errors, |loaded| loaded.warnings)
        .render(false)
}

pub fn assert_diagnostic_snapshot(name: &str, program: &str, rendered: &str) {
    assert!(!rendered.is_empty(), "{name} produces no diagnostic");
    insta::with_settings!(
        { snapshot_path => "../diagnostics", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!(name, format!("{program}\n\n{}\n\n{rendered}", "─".repeat(60))) }
    );
}

/// Each program gets [`INPUT`] as its first line.
macro_rules! snapshot_tests {
    ($($name:ident: $($line:literal)+;)*) => {$(
        #[test]
        fn $name() {
            let program = INPUT.to_string() + &[$($line),+].join("\n");
            assert_diagnostic_snapshot(stringify!($name), &program, &render_diagnostics(source::parse("model.net", &program)));
        }
    )*};
}

snapshot_tests! {
    reports_independent_errors:
        "layer A { channels 4 }"
        "layer B { channels: 4, combine: summ }"
        "layer C { channels: 4 }"
        "layer D { channels: 4 }"
        "image -> A { kernal: 3 }"
        "imag -> B"
        "image -> D { sigma: 2 }"
        "image -> -> A"
        "A -> B { stride: 0 }"
        "readout B";
    reports_each_syntax_error:
        "layr A { channels: 4 }"
        "layer B { channels = 4 }"
        "area 7a { }"
        "layer L2/3 { channels: 4 }"
        "layer “C” { channels: 4 }"
        "image → A"
        "image -> A -> B"
        "image -> B { sigma: 0,5 }"
        "// a comment"
        "param width 16"
        "for i in 0..4"
        "prune flne > 0.1"
        "let x = (1 + 2"
        "readout B { stages: [relu batchnorm] }";
    reports_unclosed_properties:
        "layer A { channels: 4"
        "image -> A { kernel: 3"
        "readout A";
    reports_unclosed_area:
        "area V1 {"
        "  layer A { channels: 4 }"
        "image -> V1.A"
        "readout V1.A";
    reports_stray_brace:
        "layer A { channels: 4 } }"
        "image -> A"
        "readout A";
    reports_unknown_names:
        "param width = 4"
        "area V1 { layer L4 { channels: widht }; layer L23 { channels: sqrt(width) } }"
        "layer c[4] { channels: 4, after: [rleu] }"
        "image -> V1.L4, V1.L32, c"
        "L4 -> c[4]"
        "V1 -> c[0]"
        "V1.*.L5 -> c[1]"
        "readout c";
    reports_unknown_template:
        "template column(size) { layer L4 { channels: size } }"
        "area V1 { colum(4) }"
        "area V2 { column() }"
        "area V4 { column(4, 8) }"
        "image -> V1.L4, V2.L4, V4.L4"
        "readout V1.L4";
    reports_duplicates:
        "layer A { channels: 4, channels: 8 }"
        "layer A { channels: 4 }"
        "for i in 0..2 { layer B { channels: 4 } }"
        "image -> A, B"
        "image -> A { kernel: 3 }"
        "readout A"
        "readout B";
    reports_cycle:
        "defaults layer { channels: 4 }"
        "layer V1; layer V2; layer V4"
        "image -> V1"
        "V1 -> V2"
        "V2 -> V4"
        "V4 -> V1"
        "readout V4";
    reports_size_mismatch:
        "defaults layer { channels: 4 }"
        "layer V1; layer V2; layer V4"
        "image -> V1"
        "V1 -> V2 { kernel: 3, stride: 2 }"
        "V2 -> V4 { kernel: 3, stride: 2 }"
        "V1 -> V4 { kernel: 9, stride: 2 }"
        "readout V4";
    reports_readout_size_mismatch:
        "layer A { channels: 4 }"
        "image -> A { stride: 2 }"
        "readout image, A";
    reports_values_out_of_range:
        "layer A { channels: 10 / 4, after: [dropout(1), maxpool(2, padding: 2)] }"
        "layer B[0] { channels: 1 / 0 }"
        "layer C"
        "image -> A, B, C { c: 50, flne: -1 }"
        "readout A"
        "train quick { epochs: 0, optimizer: sgd(lr: 0.1, momentum: 1) }";
    reports_empty_map:
        "layer A { channels: 4, after: [maxpool(3)] }"
        "layer B { channels: 4 }"
        "image -> A { stride: 8 }"
        "image -> B { kernel: 21, padding: 0 }"
        "readout A";
    reports_missing_input:
        "layer A { channels: 4 }"
        "layer B { channels: 4 }"
        "A -> B"
        "readout B";
    reports_missing_readout:
        "layer A { channels: 4 }"
        "image -> A"
        "A -> image";
    reports_unreachable_readout:
        "layer A { channels: 4 }"
        "layer B { channels: 4 }"
        "image -> A { flne: 0.1 }"
        "A -> B"
        "prune flne < 0.15"
        "readout B";
    reports_removed_area:
        "area V1 { layer L4 { channels: 4 } }"
        "area V4 { layer L4 { channels: 4 } }"
        "image -> V1.L4, V4.L4"
        "V4.L4 -> V1.L4 { flne: 0.1 }"
        "prune flne < 0.15"
        "readout V1.L4";
    reports_error_in_template:
        "template cell(size) { layer L4 { channels: size / 2 } }"
        "template column(size) { cell(size + 1) }"
        "area V1 { column(3) }"
        "area V2 { column(4) }"
        "image -> V1.L4, V2.L4"
        "readout V1.L4";
    reports_unbounded_recursion:
        "template again(n) { again(n + 1) }"
        "again(0)";
    reports_unbounded_loop:
        "for i in 0..1e9 { }";
    reports_too_many_source_channels:
        "layer A { channels: 1e6 }"
        "layer B[100] { channels: 1 }"
        "image -> A"
        "A -> B"
        "readout B";
    reports_too_many_weights:
        "layer A { channels: 1e6 }"
        "layer B { channels: 1e6 }"
        "image -> A"
        "A -> B { kernel: 3 }"
        "readout B";
}

fn assert_multi_file_snapshot(name: &str, files: &[(&str, &str)]) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let errors = source::load(&directory.path().join(files[0].0), &[]).unwrap_err();
    let prefix = directory.path().join("").display().to_string();
    let rendered = errors.render(false).replace(&prefix, "");
    let program: Vec<_> = files
        .iter()
        .map(|(name, text)| format!("# {name}\n{text}"))
        .collect();
    assert_diagnostic_snapshot(name, &program.join("\n\n"), &rendered);
}

#[test]
fn reports_import_cycle() {
    assert_multi_file_snapshot(
        "import_cycle",
        &[("a.net", "import \"b.net\""), ("b.net", "import \"a.net\"")],
    );
}

#[test]
fn reports_error_in_import() {
    let main = format!("{INPUT}import \"parts.net\"\nimport \"prats.net\"\nreadout image");
    assert_multi_file_snapshot(
        "error_in_an_import",
        &[("a.net", &main), ("parts.net", "let half = 1 / 0")],
    );
}

#[test]
fn names_exceeded_limit() {
    let doubling: String = (0..99)
        .map(|i| format!("let a{} = [a{i}, a{i}]\n", i + 1))
        .collect();
    let wrapping: String = (0..99)
        .map(|i| format!("let a{} = [a{i}]\n", i + 1))
        .collect();
    for (program, limit) in [
        ("area a {".repeat(100_000), "nest more than 32"),
        (
            format!("let x = {}1", "(".repeat(100_000)),
            "nest more than 32",
        ),
        (format!("let a0 = 1\n{wrapping}"), "nests more than 32"),
        (format!("let a0 = 1\n{doubling}"), "over 3000000 steps"),
        (
            "for i in 0..1e4 { for j in 0..1e4 { let k = i } }".into(),
            "over 3000000 steps",
        ),
        (
            "template t() { t(); t() }\nt()".into(),
            "more than 100 deep",
        ),
        (
            "layer a[1e9] { channels: 1 }".into(),
            "more than 50000 layers",
        ),
        (
            "layer a[9999] { channels: 1 }\na -> a".into(),
            "more than 200000 connections",
        ),
        (
            format!("layer {} {{ channels: 1 }}", "a".repeat(100_000)),
            "longer than 1000 bytes",
        ),
        ("? !\n".repeat(100_000), "Only the first 100"),
    ] {
        let rendered = render_diagnostics(source::parse("big.net", &format!("{INPUT}{program}")));
        assert!(rendered.contains(limit), "{limit}: {rendered}");
    }
}

#[test]
fn compiles_long_chain_without_stack_overflow() {
    let sum = vec!["1"; 50_000].join(" + ");
    let program = format!(
        "{INPUT}let n = {sum} - 1\nlayer a[n] {{ channels: 1 }}\nimage -> a[0]
         for i in 1..n {{ a[i - 1] -> a[i] }}\nreadout a[n - 1]"
    );
    assert_eq!(
        source::parse("long.net", &program)
            .unwrap()
            .network
            .get_live_layers()
            .len(),
        50_000
    );
    let rendered = render_diagnostics(source::parse(
        "long.net",
        &format!("{program}\na[n - 1] -> a[0]"),
    ));
    assert!(
        rendered.contains("a cycle: a[0] -> a[1]") && rendered.len() < 5000,
        "{rendered}"
    );
}

#[test]
fn compiles_or_rejects_corrupted_program() {
    let fragments =
        "{ } [ ] ( ) , : . .. -> * \" # \n \r é 0 -1 1e99 0.5 layer for V1 global \u{1b}";
    let fragments: Vec<&str> = fragments.split(' ').collect();
    let mut compiled_count = 0;
    for (file, path) in list_net_files("examples").iter().enumerate() {
        let original = fs::read_to_string(path).unwrap();
        for case in 0..600 {
            let mut draws =
                (0..).map(|index| Key::new(file as u64).fold_index(case).fold_index(index));
            let mut draw_below = |bound: usize| draws.next().unwrap().sample_index(bound);
            let mut text = original.clone();
            for _ in 0..=draw_below(3) {
                let start = text.floor_char_boundary(draw_below(text.len()));
                let end = text.ceil_char_boundary(start + draw_below(6));
                text.replace_range(start..end, fragments[draw_below(fragments.len())]);
            }
            match source::parse("corrupted.net", &text) {
                Ok(loaded) => {
                    assert_round_trip(&loaded.network);
                    compiled_count += 1;
                }
                Err(errors) => assert!(errors.render(true).contains('×'), "{text}"),
            }
        }
    }
    assert!(compiled_count > 0);
}

#[test]
fn names_flags_only_on_the_command_line() {
    let sandbox = Sandbox::new();
    sandbox.write_file("bare.net", "width = 16");
    let load = |file: &str, set: &[(&str, &str)]| {
        let set = set.iter().map(|&(name, text)| (name.into(), text.into()));
        render_diagnostics(source::load(&sandbox.get_path(file), &Vec::from_iter(set)))
    };
    for (rendered, expected) in [
        (load("small.net", &[("depth", "2")]), "has no `param depth`"),
        (load("small.net", &[("width", "2 *")]), "<override width>:1"),
        (load("bare.net", &[]), "to allow overrides"),
    ] {
        assert!(
            rendered.contains(expected) && !rendered.contains("--"),
            "{rendered}"
        );
    }
    sandbox.assert_failure(
        "check small.net --set depth=2",
        "`--set depth`: the program",
    );
    sandbox.assert_failure("check small.net --set width=2*", "[--set width:1");
    sandbox.assert_failure("check small.net --pass h1+", "[--pass:1");
    sandbox.assert_failure("sweep small.net --vary width=2*", "[--vary width:1");
    sandbox.assert_failure("check bare.net", "overrides with `--set`");
}
