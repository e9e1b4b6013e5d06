//! Checks the manual's programs, commands, messages, images and links.
//!
//! A `net` block is a whole program, and a `net continued` block appends to the previous one. A
//! `net wrong` block does too, but only to produce the error in the next block.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use netc::draw::Drawing;
use netc::internals::lower::ParameterTable;
use netc::internals::syntax;
use netc::source;

use crate::image_directories::create_photo_sandbox;
use crate::sandbox::Sandbox;

/// Defines `netc` for a shell, with a limit on the images of the commands that read a data set.
const SHELL_PRELUDE: &str = r#"
netc() {
  case "$*" in
    *--results) "$NETC" "$@" ;;
    train* | eval* | sweep* | report* | "analyze lesion"* | "analyze filters"*) "$NETC" "$@" --limit 8 ;;
    *) "$NETC" "$@" ;;
  esac
}
"#;

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn list_pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(get_repository_root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension() == Some("md".as_ref()));
    docs.chain([get_repository_root().join("README.md")])
        .collect()
}

fn read_text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(get_repository_root().join(path)).unwrap()
}

/// Returns each fenced block's kind and text.
fn parse_blocks(page: &str) -> Vec<(&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .map(|block| block.split_once('\n').unwrap())
        .collect()
}

/// Checks every program of a page, and returns the last.
fn check_programs(page: &str) -> String {
    let (blocks, mut program) = (parse_blocks(page), String::new());
    for (index, &(kind, text)) in blocks.iter().enumerate() {
        match kind {
            "net" => program = text.into(),
            "net continued" => program += text,
            "net wrong" => {
                let errors = source::parse("model.net", &format!("{program}{text}")).unwrap_err();
                assert_eq!(blocks[index + 1].1.trim_end(), errors.to_string());
                continue;
            }
            _ => continue,
        }
        assert_eq!(syntax::format_source("model.net", text).unwrap(), text);
        let warnings = source::parse("model.net", &program).expect(text).warnings;
        assert!(warnings.is_empty(), "{warnings}");
    }
    program
}

/// Runs each line of the `sh` blocks of `page`, and parses the arguments in its `sh usage` blocks.
fn run_commands(sandbox: &Sandbox, page: &str) {
    let netc = sandbox.create_command("");
    for (kind, script) in parse_blocks(page) {
        for line in script.lines() {
            let line = match kind {
                "sh" => line.into(),
                "sh usage" => format!("{} --help", line.split(" -- ").next().unwrap()),
                _ => break,
            };
            let output = Command::new("sh")
                .args(["-c", &format!("{SHELL_PRELUDE}{line}")])
                .env("NETC", netc.get_program())
                .envs(netc.get_envs().map(|(key, value)| (key, value.unwrap())))
                .current_dir(sandbox.get_path(""))
                .output()
                .unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{line}\n{stderr}");
        }
    }
}

#[test]
fn compiles_and_formats_every_program() {
    let programs = list_pages()
        .into_iter()
        .map(|page| check_programs(&read_text(page)));
    assert!(programs.filter(|program| !program.is_empty()).count() >= 4);
}

#[test]
fn resolves_every_link() {
    let to_anchor = |heading: &str| {
        let words = heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in list_pages() {
        let text = read_text(&page);
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                read_text(&target)
                    .lines()
                    .any(|line| line.starts_with('#') && to_anchor(line) == heading)
            };
            if !target.exists() || !heading.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn matches_readme_drawing() {
    let network = source::parse("model.net", &check_programs(&read_text("README.md")))
        .unwrap()
        .network;
    assert!(
        Drawing::new(&network).svg() == read_text("docs/images/readme.svg"),
        "the image is out of date"
    );
}

#[test]
fn runs_tutorial_commands() {
    let (page, sandbox) = (read_text("docs/tutorial.md"), Sandbox::new());
    sandbox.write_file("model.net", check_programs(&page));
    run_commands(&sandbox, &page);
    assert!(sandbox.read_text("report.html").contains("dense"));
    assert!(
        sandbox.read_text("model.svg") == read_text("docs/images/tutorial.svg"),
        "the image is out of date"
    );
}

#[test]
fn runs_manual_of_version_0_1() {
    let (page, sandbox) = (
        read_text("tests/fixtures/manual_0_1.md"),
        create_photo_sandbox(),
    );
    sandbox.write_file("model.net", check_programs(&page));
    run_commands(&sandbox, &page);
}

#[test]
fn quotes_tested_neovim_configuration() {
    assert!(read_text("docs/editors.md").contains(&read_text("editors/neovim.lua")));
}

#[test]
fn matches_cornet_z_parameters_and_shapes() {
    let network = source::load(&get_repository_root().join("examples/cornet_z.net"), &[])
        .unwrap()
        .network;
    let weights = 3 * 64 * 49 + (64 * 128 + 128 * 256 + 256 * 512) * 9 + 512 * 1000;
    assert_eq!(
        ParameterTable::new(&network, 0).count_parameters(),
        weights + 64 + 128 + 256 + 512 + 1000
    );
    let sides = network
        .get_live_layers()
        .iter()
        .map(|&layer| network.get_shape(layer).height);
    assert_eq!(sides.collect::<Vec<_>>(), [224, 56, 28, 14, 7]);
}
