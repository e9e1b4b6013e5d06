//! Hints for the syntax of other languages, and for typographic characters.

use super::grammar::Rule;

const DECLARATION_KEYWORDS: [&str; 5] = ["layer", "area", "stream", "input", "train"];

/// Returns the hint for a keyword of another language.
pub fn get_keyword_hint(word: &str) -> Option<&'static str> {
    Some(match word {
        "def" | "class" | "function" | "fn" | "macro" => {
            "write a template, as in `template column(size) { … }`"
        }
        "from" | "include" | "use" | "require" => "write it as in `import \"ventral.net\"`",
        "if" => {
            "there is no `if`: `for i in 0..n { … }` runs once if `n` is 1, and never if it is 0"
        }
        "while" => "write a loop as in `for i in 0..4 { … }`",
        "var" | "const" => "write it as in `let width = 16`",
        "output" => "write it as in `readout V4.L23 { classes: 10 }`",
        _ => return None,
    })
}

/// `parsed` is the prefix that matched `rule`, and `rest` starts with the unexpected token `found`.
pub fn get_token_hint(rule: Rule, parsed: &str, found: &str, rest: &str) -> Option<String> {
    let in_property = rule == Rule::single_property;
    let in_statement = rule == Rule::single_statement;
    let is_open = |open, close| parsed.matches(open).count() > parsed.matches(close).count();
    let first = parsed.split_whitespace().next().unwrap_or_default();
    let in_value = in_property || parsed.contains('=') || is_open('(', ')');
    let next = rest[found.len()..].chars().next().unwrap_or('\n');
    let is_word = found.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let is_number = found.starts_with(|c: char| c.is_ascii_digit());
    let is_declaration = !in_value && DECLARATION_KEYWORDS.contains(&first);
    let is_malformed_number = is_number && found.parse::<f64>().is_err();
    let precedes_digit =
        (rest[found.len()..].trim_start()).starts_with(|c: char| c.is_ascii_digit());
    let is_adjacent = parsed.ends_with(char::is_alphanumeric);
    let help = match found {
        "\u{FFFD}" | "\0" => "this is not UTF-8 text: save the file as UTF-8",
        "\"" if rest.contains('\u{FFFD}') => "this name is not UTF-8 text: save the file as UTF-8",
        "\"" => "close the quotes on the same line",
        "“" | "”" | "‘" | "’" | "'" => "use straight double quotes, as in `\"L2/3\"`",
        "→" | "⟶" | "–" | "—" | "−" | "=>" | "-->" => {
            "type an arrow as `->`, and a minus as `-`"
        }
        "<-" if matches!(first, "let" | "param") => "write it as in `let width = 16`",
        "<-" => "put the source first, as in `source -> target`",
        "<->" => "connections are directed, and a network has no cycles: write `A -> B`",
        "->" if parsed.contains("->") => "write each step on its own line: `A -> B`, then `B -> C`",
        "×" => "type `*` to multiply; a kernel is square and takes one number",
        "**" | "^" => "there are no powers: multiply, or take an item of a list, as in `widths[i]`",
        "//" if in_value && precedes_digit => {
            "divide and round down with `floor(a / b)`; a comment starts with `#`"
        }
        "//" | "/*" | "\"\"\"" => "a comment starts with `#`, and ends with its line",
        "%" if parsed.is_empty() => "a comment starts with `#`, and ends with its line",
        "%" if is_adjacent => "write a percentage as a fraction: `0.5` for 50%",
        "%" => "write a remainder as `a - b * floor(a / b)`; a comment starts with `#`",
        "/" | "-" | "+" if is_adjacent && !in_value => {
            "quote a name that is not an identifier, as in `\"L2/3\"`"
        }
        "-" if parsed.is_empty() => "statements need no `-`, and a list is written as `[a, b]`",
        "=" if in_property && !parsed.contains(':') => {
            "a property takes a colon, as in `kernel: 3`"
        }
        "=" if is_open('(', ')') => "an argument takes a colon, as in `maxpool(3, stride: 2)`",
        ":" if is_open('[', ']') && parsed.contains(" [") && !in_value => {
            "put properties in braces, as in `{ kernel: 3 }`"
        }
        ":" if is_open('[', ']') && !in_property => "write a range as in `0..4`, without its end",
        ":" if in_statement && !in_value && !matches!(first, "let" | "param") => {
            "put the body between `{` and `}`: indentation is not significant"
        }
        "(" | "[" if is_declaration || parsed.contains("->") && !in_value => {
            "put properties in braces, as in `{ channels: 16 }` or `{ kernel: 3 }`"
        }
        ";" if in_property => "separate properties with `,` or a new line",
        "." if in_value && is_adjacent => "write a number as in `1` or `0.5`",
        "," if is_open('(', ')') => {
            "a list takes square brackets, as in `[3, 32, 32]`; a kernel takes one number"
        }
        "," if in_property && next.is_ascii_digit() => {
            "write a number with a decimal point and no separators, as in `0.5` or `1000`"
        }
        "," if in_property => "put a list in brackets, as in `[3, 32, 32]`",
        "" if in_property && parsed.trim_end().ends_with(':') => {
            "put the value on the same line, and a list in brackets, as in `[crop(4), flip]`"
        }
        "" if in_property && !parsed.contains(':') => {
            "give it a value, or put a list in brackets, as in `after: [batchnorm, relu]`"
        }
        "" if is_open('[', ']') => "close the list with `]`",
        "" if is_open('(', ')') => "close the bracket with `)`",
        _ if in_property && parsed.is_empty() && found.starts_with('"') => {
            "a property's name takes no quotes, as in `kernel: 3`"
        }
        _ if is_number && in_value && found.contains(['x', 'X']) => {
            "a kernel is square and takes one number, as in `kernel: 3`; a shape is a list"
        }
        _ if is_malformed_number && in_value => {
            "write a number with no separators or units, as in `0.5` or `1000`"
        }
        _ if is_number && in_statement && !in_value && (is_declaration || is_malformed_number) => {
            &format!("quote a name that starts with a digit: `\"{found}\"`")
        }
        _ if is_word && is_open('[', ']') => "separate the items of a list with commas",
        _ if is_word && in_property && next == ':' => "separate properties with `,` or a new line",
        _ if is_word && is_declaration && next == ':' => {
            "put properties in braces, as in `{ channels: 16 }`"
        }
        _ if is_word && is_declaration && parsed.trim_end() != first => {
            "a name is one word, or else is quoted, as in `\"simple cells\"`"
        }
        _ => return None,
    };
    Some(help.into())
}
