//! Converts between byte offsets and line and column numbers.

/// Lines end at `\n`, `\r\n` or `\r`, and are counted from 0.
pub struct LineIndex<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> LineIndex<'a> {
    pub fn new(text: &'a str) -> Self {
        let ends = text.match_indices(['\n', '\r']).map(|(index, _)| index);
        let ends = ends.filter(|&index| !text[index..].starts_with("\r\n"));
        let starts = [0].into_iter().chain(ends.map(|index| index + 1)).collect();
        Self { text, starts }
    }

    /// Returns the index of the line that contains `offset`, and that line's text up to `offset`.
    pub fn locate_offset(&self, offset: usize) -> (usize, &'a str) {
        let line = self.starts.partition_point(|&start| start <= offset) - 1;
        (line, &self.text[self.starts[line]..offset])
    }

    /// Returns the byte offset of a UTF-16 `column`, clamped to the end of the line and of the text.
    pub fn get_offset(&self, line: usize, column: usize) -> usize {
        let start = self.starts.get(line).copied().unwrap_or(self.text.len());
        let mut units = 0;
        let rest = &self.text[start..];
        let length = rest.find(|character: char| {
            units += character.len_utf16();
            units > column || matches!(character, '\n' | '\r')
        });
        start + length.unwrap_or(rest.len())
    }
}
