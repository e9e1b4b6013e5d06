//! Splits, and the parsing of their directory names, such as `seg_train`, `TestSet` or `val2017`.

use std::path::Path;

use super::scan;

/// These may follow a role word with no separator, and alone they name no class.
const GENERIC_WORDS: [&str; 5] = ["set", "data", "dataset", "images", "imgs"];

/// A part of a data set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Train,
    /// Held out: only evaluation opens it.
    Test,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Training,
    Validation,
    Test,
}

pub struct SplitName {
    pub role: Role,
    /// The other words, which the splits of one data set usually share.
    pub qualifiers: Vec<String>,
}

impl SplitName {
    /// Returns `None` unless exactly one word of the file name refers to a split.
    pub fn parse_path(path: &Path) -> Option<Self> {
        let (mut roles, mut qualifiers) = (Vec::new(), Vec::new());
        for word in split_words(&scan::get_file_name(path)) {
            match find_role(&word) {
                Some(role) => roles.push(role),
                None if GENERIC_WORDS.contains(&word.as_str()) => {}
                None => qualifiers.push(word),
            }
        }
        let [role] = roles[..] else { return None };
        Some(Self { role, qualifiers })
    }
}

pub fn is_split_name(path: &Path) -> bool {
    SplitName::parse_path(path).is_some()
}

pub fn has_role(path: &Path, role: Role) -> bool {
    SplitName::parse_path(path).is_some_and(|name| name.role == role)
}

pub fn has_generic_name(path: &Path) -> bool {
    GENERIC_WORDS.contains(&scan::get_file_name(path).to_lowercase().as_str())
}

fn find_role(word: &str) -> Option<Role> {
    let stems = GENERIC_WORDS.map(|suffix| word.strip_suffix(suffix));
    let mut stems = stems.into_iter().flatten().chain([word]);
    stems.find_map(|stem| match stem {
        "train" | "training" => Some(Role::Training),
        "val" | "valid" | "validate" | "validation" => Some(Role::Validation),
        "dev" | "eval" | "evaluation" => Some(Role::Validation),
        "test" | "testing" | "holdout" | "heldout" => Some(Role::Test),
        _ => None,
    })
}

/// Splits at punctuation, between letters and digits, and at the capitals of camel case.
fn split_words(name: &str) -> Vec<String> {
    let characters = Vec::from_iter(name.chars());
    let is_same_word = |left: &char, right: &char| {
        left.is_numeric() == right.is_numeric() && !(left.is_lowercase() && right.is_uppercase())
    };
    (characters.split(|character| !character.is_alphanumeric()))
        .flat_map(|run| run.chunk_by(is_same_word))
        .map(|word| String::from_iter(word).to_lowercase())
        .collect()
}
