//! The words that are valid in each cursor context, with their descriptions.

use super::cursor::CursorContext::{self, *};
use crate::elementwise::Elementwise;
use crate::rewrite::CATALOG;
use crate::source::stdlib::{get_description, list_names};

const TABLE: &str = include_str!("vocabulary.txt");

pub fn list_words(context: CursorContext) -> Vec<(String, String)> {
    let key = match context {
        Comment | Within => return Vec::new(),
        After("import") => {
            let describe = |name: &str| (name.into(), get_description(name).unwrap_or("").into());
            return list_names().into_iter().map(describe).collect();
        }
        After("rewrite") | Value("pass") => {
            return Vec::from_iter(CATALOG.iter().flat_map(|pass| {
                let description = format!("{}{}: {}", pass.name, pass.arguments, pass.summary);
                let names = [pass.name].into_iter().chain(pass.alias);
                names.map(move |name| (name.into(), description.clone()))
            }));
        }
        Start => "start".into(),
        After(first) => format!("{first}_"),
        Property(owner) => format!("{owner}{{}}"),
        Value(property) => format!("{property}:"),
        Argument(call) => format!("{call}()"),
    };
    let words = TABLE.lines().filter_map(|line| {
        let (keys, rest) = line.split_once(" | ")?;
        let (word, description) = rest.split_once(" | ")?;
        let is_match = keys.split(' ').any(|other| other == key);
        is_match.then(|| (word.into(), description.into()))
    });
    let is_stage = matches!(context, Value("before" | "after" | "stages"));
    let stages = Elementwise::iter_operators().filter(|_| is_stage);
    let stages = stages.map(|stage| (stage.get_name().into(), stage.get_description().into()));
    words.chain(stages).collect()
}
