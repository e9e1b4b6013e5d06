//! Infers the syntactic context of an offset from tokens, so that it works on incomplete text.

use crate::syntax::{self, is_identifier};

#[derive(Default)]
pub struct Cursor<'a> {
    pub offset: usize,
    /// The name at the cursor, without quotes. It may be empty.
    pub word: &'a str,
    /// The path that qualifies it: `V2` and `*` in `V2.*.L4`.
    pub prefix: Vec<&'a str>,
    /// The names of each enclosing `area` or `stream`, is_root first, up to any template.
    pub scopes: Vec<Vec<&'a str>>,
    pub template: Option<&'a str>,
    pub context: CursorContext<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CursorContext<'a> {
    #[default]
    Comment,
    /// The first word of a statement.
    Start,
    /// Directly after this first word.
    After(&'a str),
    /// Later in a statement.
    Within,
    /// The name of a property of this kind of statement.
    Property(&'a str),
    /// The value of this property.
    Value(&'a str),
    /// The start of an argument of this call.
    Argument(&'a str),
}

/// An open brace or bracket.
#[derive(Default)]
struct Frame<'a> {
    opener: &'a str,
    /// The tokens of its current statement, property or argument.
    item: Vec<&'a str>,
    /// For a property block, the kind of its statement.
    owner: Option<&'a str>,
}

fn is_name(token: &str) -> bool {
    token.len() > 1 && token.starts_with('"') || is_identifier(token)
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, offset: usize) -> Self {
        use CursorContext::*;
        let mut cursor = Self {
            offset,
            ..Self::default()
        };
        let line_end = (text[offset..].find(['\n', '\r'])).map_or(text.len(), |end| offset + end);
        let mut frames = vec![Frame::default()];
        for (start, token) in syntax::split_tokens(&text[..line_end]) {
            let contains_offset = (start..=start + token.len()).contains(&offset);
            if contains_offset && token.starts_with('#') && start < offset {
                return cursor;
            } else if contains_offset && is_name(token) {
                cursor.word = token.trim_matches('"');
                break;
            } else if start >= offset {
                break;
            }
            consume_token(&mut frames, token);
        }

        for pair in frames.windows(2).filter(|pair| pair[1].opener == "{") {
            match &pair[0].item[..] {
                ["area" | "stream", names @ ..] if pair[1].owner.is_none() => {
                    let names = names.iter().filter(|name| **name != ",");
                    let names = names.map(|name| name.trim_matches('"'));
                    cursor.scopes.push(names.collect());
                }
                ["template", name, ..] => (cursor.template, cursor.scopes) = (Some(*name), vec![]),
                _ => {}
            }
        }
        let (top, outer) = frames.split_last().expect("the root frame remains");
        let mut rest = &top.item[..];
        while let [before @ .., name, "."] = rest {
            cursor.prefix.insert(0, name.trim_matches('"'));
            rest = before;
        }
        let callee = outer.last().and_then(|frame| frame.item.last());
        let property = frames.iter().rev().find(|frame| frame.owner.is_some());
        cursor.context = match (top.opener, &top.item[..], top.owner) {
            (_, [], Some(owner)) => Property(owner),
            ("(", [], _) => callee.map_or(Within, |name| Argument(name)),
            ("" | "{", [], None) => Start,
            ("" | "{", [first] | [first, "\""], None) => After(first),
            ("" | "{", ["rewrite", .., ","], None) => After("rewrite"),
            _ => (property.and_then(|frame| frame.item.first())).map_or(Within, |name| Value(name)),
        };
        cursor
    }
}

fn consume_token<'a>(frames: &mut Vec<Frame<'a>>, token: &'a str) {
    let is_root = frames.len() == 1;
    let top = frames.last_mut().expect("the root frame remains");
    let in_block = matches!(top.opener, "" | "{") && top.owner.is_none();
    match token {
        "{" | "(" | "[" => {
            let owner = match top.item[..] {
                _ if token != "{" => None,
                _ if top.item.contains(&"->") => Some("connection"),
                ["area" | "stream" | "template" | "for", ..] | [] => None,
                ["defaults", owner] | [owner, ..] => Some(owner),
            };
            frames.push(Frame {
                opener: token,
                item: Vec::new(),
                owner,
            });
        }
        "}" => {
            let brace = frames.iter().rposition(|frame| frame.opener == "{");
            frames.truncate(brace.unwrap_or(1));
            frames[brace.unwrap_or(1) - 1].item.clear();
        }
        ")" | "]" if !is_root && top.opener != "{" => drop(frames.pop()),
        "\n" | "\r" if matches!(top.item.last(), Some(&("," | "->" | "+" | "-" | "/"))) => {}
        "\n" | "\r" | ";" => top.item.clear(),
        "," if !in_block => top.item.clear(),
        _ if token.starts_with('#') || token.trim_matches(syntax::is_space).is_empty() => {}
        _ => top.item.push(token),
    }
}
