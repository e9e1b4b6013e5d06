//! Parses text into a syntax tree, with error recovery, and formats it.

mod ast;
mod ast_builder;
mod format;
mod grammar;
mod parse_errors;
mod parser;
mod syntax_hints;

pub use ast::*;
pub use format::format_source;
pub use grammar::{KEYWORDS, is_identifier, is_quotable, is_space, split_tokens};
pub use parser::{parse_expression, parse_file, parse_passes, parse_property};
