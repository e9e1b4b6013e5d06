//! Seeded mutations of valid programs never panic the parser, the checker or the formatter.

#[path = "../../.fuzz/invariants.rs"]
mod invariants;

use std::fs;

use netc::internals::syntax;

use crate::language::list_net_files;
use crate::random_networks::TestRng;

const NUMBERS: [&str; 12] = [
    "0",
    "-1",
    "0.5",
    "1e-320",
    "1e308",
    "1e999",
    "1024",
    "65536",
    "4294967296",
    "9007199254740993",
    "18446744073709551616",
    "(0 / 0)",
];
const SPACES: [&str; 8] = [" ", "\t", "\n", "\r\n", "\n\n\n", ";", " # é\n", "\u{A0}"];

fn mutate_text(text: &str, rng: &mut TestRng) -> String {
    let mut tokens: Vec<&str> = syntax::split_tokens(text).map(|(_, token)| token).collect();
    for _ in 0..rng.choose_item(&[1, 1, 2, 3]) {
        let mut choose_index = |predicate: fn(&str) -> bool| {
            let indices: Vec<usize> = (0..tokens.len())
                .filter(|&index| predicate(tokens[index]))
                .collect();
            if indices.is_empty() {
                0
            } else {
                rng.choose_item(&indices)
            }
        };
        let is_code = |token: &str| token != " " && !token.starts_with('#');
        let (first, second) = (choose_index(is_code), choose_index(is_code));
        let number = choose_index(|token| token.parse::<f64>().is_ok());
        match rng.draw_integer(0, 4) {
            0 => drop(tokens.remove(first)),
            1 => tokens.swap(first, second),
            2 => drop(tokens.splice(
                first..first,
                vec![tokens[first]; rng.choose_item(&[1, 1, 2, 100])],
            )),
            3 => tokens[number] = rng.choose_item(&NUMBERS),
            _ => tokens.insert(first, rng.choose_item(&SPACES)),
        }
    }
    tokens.concat()
}

#[test]
fn compiles_or_rejects_mutants_and_formats_them_losslessly() {
    let (mut formatted, mut compiled, mut rejected) = (0, 0, 0);
    for path in [list_net_files("stdlib"), list_net_files("examples")].concat() {
        let original = fs::read_to_string(&path).unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        // A program with imports may run the anatomy solver, which is slow.
        let mutant_count = if original.contains("\nimport ") {
            3
        } else {
            30
        };
        for seed in 0..mutant_count {
            let text = mutate_text(&original, &mut TestRng::new(seed, name));
            // Shown only if the test fails.
            println!("{name}, seed {seed}");
            let formatted_text = invariants::check_formatting(&text);
            formatted += usize::from(formatted_text.is_some());
            match invariants::check_compilation(&text, formatted_text.as_deref()) {
                true => compiled += 1,
                false => rejected += 1,
            }
        }
    }
    assert!(
        formatted > compiled && compiled > 20 && rejected > 20,
        "{formatted} {compiled} {rejected}"
    );
}
