//! Serializes diagnostics with 1-based lines and columns.

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Diagnostics, LineIndex, Severity};

impl Serialize for Diagnostics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut files = HashMap::new();
        serializer.collect_seq(self.to_sorted().into_iter().map(|diagnostic| {
            let labels = diagnostic.labels.iter().map(|(span, message)| {
                let create_index = || LineIndex::new(self.sources.get_text(span.file));
let lines = files.entry(span.file).or_insert_with(create_index);
let [start, end] = [span.start, span.end].map(|offset| {
                    let (line, before) = lines.locate_offset(offset as usize);
                    json!({ "line": line + 1, "column": before.chars().count() + 1 })
                });
                let file = self.sources.get_name(span.file);
                json!({ "file": file, "start": start, "end": end, "message": message })
            });
            json!({
                "severity": if diagnostic.severity == Severity::Error { "error" } else { "warning" },
                "message": diagnostic.title,
                "labels": labels.collect::<Vec<_>>(),
                "help": diagnostic.help,
            })
        }))
    }
}
