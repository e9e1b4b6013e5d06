//! The authoring commands: `netc fmt`, `new`, `check` and `completions`.

use std::fs;

use netc::internals::syntax;
use netc::source;
use serde_json::{Value, json};

use crate::language::list_net_files;
use crate::random_networks;
use crate::sandbox::{SMALL_NETWORK, Sandbox};

fn format_text(text: &str) -> String {
    syntax::format_source("test.net", text).unwrap()
}

#[test]
fn normalizes_spaces_indentation_and_blank_lines() {
    let input = "\n\nparam n=2*( 3+-1 )#twice  \nlet  ks =[3,5 ,]   # sizes\n\n\n\narea V1\n{ layer a[ n ]{channels:4,} ;;\n
\tstream x ,y{layer b;layer c;}\n   # last\n\n}\nfor i in 0 .. n-1{}\nV1 . a [0],\nV1.*.b->\nV1.*.c {\nkernel : ks[0],\n  after:[relu,\nmaxpool (2,stride:1)\n], c:.5}
train t{data:fashion-mnist   # a name\n}";
    let expected = "\
param n = 2 * (3 + -1)  #twice
let ks = [3, 5,]        # sizes

area V1 {
  layer a[n] { channels: 4 }

  stream x, y { layer b; layer c }
  # last
}
for i in 0..n - 1 {}
V1.a[0],
  V1.*.b ->
  V1.*.c {
  kernel: ks[0]
  after: [relu,
    maxpool(2, stride: 1)
  ], c: .5
}
train t {
  data: fashion-mnist  # a name
}
";
    assert_eq!(format_text(input), expected);
    assert_eq!(
        format_text(&input.replace('\n', "\r\n")),
        expected.replace('\n', "\r\n")
    );
    assert_eq!(format_text(&input.replace('\n', "\r")), expected);
    assert_eq!(format_text(""), "");
}

#[test]
fn leaves_stdlib_examples_and_printed_networks_unchanged() {
    for path in [list_net_files("examples"), list_net_files("stdlib")].concat() {
        let text = fs::read_to_string(&path).unwrap();
        assert!(
            format_text(&text) == text,
            "run netc fmt on {}",
            path.display()
        );
        if let Ok(loaded) = source::load(&path, &[]) {
            let printed = loaded.network.to_string();
            assert_eq!(format_text(&printed), printed);
        }
    }
    for seed in 0..100 {
        let printed =
            random_networks::parse_network(&random_networks::generate_source(seed)).to_string();
        assert_eq!(format_text(&printed), printed);
    }
}

#[test]
fn formats_in_place_and_skips_invalid_files() {
    let sandbox = Sandbox::new();
    let (broken, latin) = (&b"layer  a {"[..], &b"let  a = 1 # 5 \xb5m\n"[..]);
    sandbox.write_file("broken.net", broken);
    sandbox.write_file("latin.net", latin);
    let check = sandbox.run_command("fmt --check small.net");
    assert_eq!(
        (check.exit_code, check.stdout.as_str()),
        (Some(1), "small.net\n")
    );
    assert_eq!(sandbox.read_text("small.net"), SMALL_NETWORK);

    sandbox.assert_failure(
        "fmt broken.net latin.net small.net",
        "not formatted: 2 of 3",
    );
    assert_eq!(sandbox.read_text("small.net"), format_text(SMALL_NETWORK));
    assert!(sandbox.read_file("broken.net") == broken && sandbox.read_file("latin.net") == latin);
    sandbox.assert_success("fmt --check small.net");

    sandbox.write_file("piped.net", "let  a=1");
    let input = fs::File::open(sandbox.get_path("piped.net")).unwrap();
    assert_eq!(
        sandbox
            .create_command("fmt -")
            .stdin(input)
            .output()
            .unwrap()
            .stdout,
        b"let a = 1\n"
    );
}

#[cfg(unix)]
#[test]
fn preserves_symlinks_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let sandbox = Sandbox::new();
    let (file, link) = (sandbox.get_path("small.net"), sandbox.get_path("link.net"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    sandbox.assert_success("fmt link.net");
    assert!(link.is_symlink() && sandbox.read_text("small.net") == format_text(SMALL_NETWORK));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn creates_valid_file_without_overwriting() {
    let sandbox = Sandbox::new();
    sandbox.assert_success("new mine");
    assert_eq!(
        sandbox.run_json("check mine.net"),
        json!({ "ok": true, "diagnostics": [], "truncated": false })
    );
    sandbox.assert_failure("new small.net", "exists");
    assert_eq!(sandbox.read_text("small.net"), SMALL_NETWORK);
}

#[test]
fn reports_lines_and_columns_as_json() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "bad.net",
        "input \"œil\" { shape: [1, 4, 4] }\r\nreadout \"œil\" { clases: 2 }",
    );
    let outcome = sandbox.run_command("check bad.net --json");
    assert_eq!(outcome.exit_code, Some(1));
    let label = json!({
        "file": "bad.net",
        "start": { "line": 2, "column": 17 },
        "end": { "line": 2, "column": 23 },
        "message": "not recognised",
    });
    let error = json!({
        "severity": "error",
        "message": "the readout has no property `clases`",
        "labels": [label],
        "help": "did you mean `classes`?",
    });
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(
        report,
        json!({ "ok": false, "diagnostics": [error], "truncated": false })
    );
}

#[test]
fn generates_completions_for_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Sandbox::new()
            .assert_success(&format!("completions {shell}"))
            .stdout;
        assert!(
            script.contains("inspect") && script.contains("resume"),
            "{shell}"
        );
    }
}
