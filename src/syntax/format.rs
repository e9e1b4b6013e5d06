//! The formatter. It normalizes spaces, indentation and blank lines, and preserves line breaks.
//! It operates on tokens, so it cannot drop or reorder a word or a comment.

use pest::iterators::Pair;
use unicode_width::UnicodeWidthStr;

use super::grammar::{Rule, is_space, parse_total_rule};
use super::parser::parse_file;
use crate::diagnostic::{Diagnostic, Diagnostics, FileId, Site, Span};

const INDENT: &str = "  ";
/// Wider lines are ignored when trailing comments are aligned.
const MAX_ALIGNED_WIDTH: usize = 100;

/// Formats `text`, preserving its line endings. Fails only on syntax and encoding errors.
pub fn format_source(name: &str, text: &str) -> Result<String, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    parse_file(name, text, &mut diagnostics);
    // Saving the replacement character would lose the original bytes.
    if let Some(start) = text.find('\u{FFFD}') {
        let span = Span::new(FileId(0), start, start + '\u{FFFD}'.len_utf8());
        let error = Diagnostic::error(format!("{name} is not UTF-8 text"));
        let error = error.with_label(&Site::from(span), "invalid byte sequence");
        diagnostics.add_diagnostic(error.help("save the file as UTF-8"));
    }
    if diagnostics.has_errors() {
        return Err(diagnostics);
    }
    let mut printer = Printer::default();
    printer.print_node(parse_total_rule(Rule::file, text));
    let uses_crlf = (text.find('\n')).is_some_and(|end| text[..end].ends_with('\r'));
    Ok(printer.render_lines(if uses_crlf { "\r\n" } else { "\n" }))
}

#[derive(Default)]
struct Line<'a> {
    indent: usize,
    code: String,
    comment: &'a str,
}

struct OpenBracket {
    indent: usize,
    is_brace: bool,
    /// The contents span several lines, so the closing brace gets its own line.
    is_multiline: bool,
}

#[derive(Default)]
struct Printer<'a> {
    lines: Vec<Line<'a>>,
    open: Vec<OpenBracket>,
    /// Line breaks since the last token.
    line_breaks: usize,
    /// The last line break was inside a statement or a property.
    is_continuation: bool,
    /// A `;` or `,` that is printed only if another token follows on the line.
    separator: Option<&'a str>,
    /// No space follows the last token.
    omit_space: bool,
    /// The last token was an opening brace or bracket.
    is_after_opener: bool,
}

impl<'a> Printer<'a> {
    fn print_node(&mut self, node: Pair<'a, Rule>) {
        let (rule, span, text) = (node.as_rule(), node.as_span(), node.get_input());
        // `data: fashion-mnist` is a name only if it has no spaces.
        let first_child = node.clone().into_inner().next();
        let is_data = rule == Rule::property && first_child.is_some_and(|c| c.as_str() == "data");
        let mut position = span.start();
        for child in node.into_inner() {
            self.print_gap(&text[position..child.as_span().start()], rule);
            position = child.as_span().end();
            let token = child.as_str();
            match child.as_rule() {
                Rule::expression if is_data && !token.contains(['"', '\n', '\r']) => {
                    let (value, _) = token.split_once('#').unwrap_or((token, ""));
                    self.print_token(value.trim_end_matches(is_space), false, false);
                    self.print_gap(&token[value.len()..], rule);
                }
                Rule::open_brace => {
                    self.print_open_brace(text[position..span.end()].contains(['\n', '\r']))
                }
                Rule::open_paren | Rule::open_bracket => {
                    let is_operand = matches!(rule, Rule::group | Rule::list | Rule::pass_list);
                    self.print_token(token, !is_operand, true);
                    let indent = self.get_line().indent;
                    self.push_bracket(indent, false, false);
                }
                Rule::close_brace | Rule::close_paren | Rule::close_bracket => {
                    self.print_closer(token)
                }
                Rule::comma | Rule::colon => self.print_token(token, true, false),
                Rule::dot | Rule::dots => self.print_token(token, true, true),
                Rule::minus => self.print_token(token, false, rule == Rule::operand),
                Rule::EOI => {}
                _ if child.clone().into_inner().is_empty() => self.print_token(token, false, false),
                _ => self.print_node(child),
            }
        }
        self.print_gap(&text[position..span.end()], rule);
    }

    /// Prints the text between nodes: keywords, separators, comments and line breaks.
    fn print_gap(&mut self, mut text: &'a str, parent: Rule) {
        loop {
            text = text.trim_start_matches(is_space);
            let find_end = |ends: fn(char) -> bool| text.find(ends).unwrap_or(text.len());
            let length = match text.chars().next() {
                None => return,
                Some('\n' | '\r') => {
                    self.line_breaks += 1;
                    self.is_continuation =
                        !matches!(parent, Rule::file | Rule::block | Rule::properties);
                    if text.starts_with("\r\n") { 2 } else { 1 }
                }
                Some(';' | ',') => {
                    self.separator = Some(&text[..1]);
                    1
                }
                Some('#') => {
                    let length = find_end(|c| matches!(c, '\n' | '\r'));
                    self.print_comment(text[..length].trim_end());
                    length
                }
                Some(_) => {
                    let length = find_end(|c| is_space(c) || matches!(c, '\n' | '\r' | '#'));
                    self.print_token(&text[..length], false, false);
                    length
                }
            };
            text = &text[length..];
        }
    }

    fn get_line(&mut self) -> &mut Line<'a> {
        self.lines
            .last_mut()
            .expect("the first token starts a line")
    }

    fn push_line(&mut self, indent: usize) {
        let line = Line::default();
        self.lines.push(Line { indent, ..line });
        self.line_breaks = 0;
    }

    fn push_bracket(&mut self, indent: usize, is_brace: bool, is_multiline: bool) {
        self.open.push(OpenBracket {
            indent,
            is_brace,
            is_multiline,
        });
        self.is_after_opener = true;
    }

    fn get_indent(&self) -> usize {
        self.open.last().map_or(0, |open| open.indent + 1)
    }

    /// Starts a new line if a break is pending, and returns whether it did.
    fn start_line(&mut self) -> bool {
        if self.line_breaks == 0 && !self.lines.is_empty() {
            return false;
        }
        if self.line_breaks > 1 && !self.is_after_opener && !self.lines.is_empty() {
            self.push_line(0);
        }
        let is_hanging = self.is_continuation && self.open.last().is_none_or(|open| open.is_brace);
        self.push_line(self.get_indent() + usize::from(is_hanging));
        self.is_after_opener = false;
        true
    }

    fn print_token(&mut self, text: &str, omit_space_before: bool, omit_space_after: bool) {
        if self.is_after_opener && self.open.last().is_some_and(|open| open.is_multiline) {
            (self.line_breaks, self.is_continuation) = (1, false);
        }
        let separator = self.separator.take().filter(|_| !self.is_after_opener);
        if !self.start_line() && !omit_space_before && !self.omit_space {
            self.get_line().code.extend([separator.unwrap_or(""), " "]);
        }
        self.get_line().code += text;
        (self.omit_space, self.is_after_opener) = (omit_space_after, false);
    }

    fn print_comment(&mut self, text: &'a str) {
        self.start_line();
        self.get_line().comment = text;
    }

    fn print_open_brace(&mut self, is_multiline: bool) {
        self.line_breaks = usize::from(!self.get_line().comment.is_empty());
        self.print_token("{", false, false);
        self.push_bracket(self.get_indent(), true, is_multiline);
    }

    fn print_closer(&mut self, text: &str) {
        let open = self.open.pop().expect("valid brackets are balanced");
        let is_empty = std::mem::take(&mut self.is_after_opener);
        self.separator = None;
        if open.is_multiline || self.line_breaks > 0 {
            self.push_line(open.indent);
            self.get_line().code += text;
            self.omit_space = false;
        } else {
            self.print_token(text, !open.is_brace || is_empty, false);
        }
    }

    /// Aligns the trailing comments of adjacent lines.
    fn render_lines(self, line_end: &str) -> String {
        let has_trailer = |line: &Line| !line.code.is_empty() && !line.comment.is_empty();
        let get_width = |line: &Line| INDENT.len() * line.indent + line.code.width();
        let mut text = String::new();
        for group in self.lines.chunk_by(|a, b| has_trailer(a) && has_trailer(b)) {
            let widths = group.iter().map(get_width);
            let column = widths.filter(|&width| width <= MAX_ALIGNED_WIDTH).max();
            for line in group {
                let gap = column.unwrap_or(0).saturating_sub(get_width(line)) + 2;
                let padding = " ".repeat(if has_trailer(line) { gap } else { 0 });
                let indent = INDENT.repeat(line.indent);
                text.extend([&indent, &line.code, &padding, line.comment, line_end]);
            }
        }
        text
    }
}
