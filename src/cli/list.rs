use clap::Args;
use serde_json::json;

use super::{Result, output};
use crate::diagnostic::suggest_choices;
use crate::source::stdlib;

#[derive(Args)]
pub struct List {
    /// Print the source of this file
    name: Option<String>,
    /// Print one JSON object
    #[arg(long, conflicts_with = "name")]
    json: bool,
}

impl List {
    pub fn run_command(self) -> Result {
        let names = stdlib::list_names();
        if let Some(name) = self.name {
            let Some(text) = stdlib::get_text(&name) else {
                let help = suggest_choices(&name, &names);
                return Err(format!("the standard library has no {name}: {help}").into());
            };
            return output::print_result(text.trim_end());
        }
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
        let files = (names.iter()).map(|name| (name, stdlib::get_description(name).unwrap_or("")));
        if self.json {
            let files = files.map(|(name, text)| json!({ "name": name, "description": text }));
            return output::print_json(&json!({ "files": files.collect::<Vec<_>>() }));
        }
        let lines = files.map(|(name, description)| format!("{name:width$}  {description}"));
        output::print_result(lines.collect::<Vec<_>>().join("\n"))
    }
}
