use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::error::ErrorKind::MissingRequiredArgument;
use clap::{Args, Command};

use super::arguments::{NetworkChanges, Program, require_absent};
use super::diff::Totals;
use super::{Result, output};
use crate::files;
use crate::rewrite::CATALOG;
use crate::source::Compilation;

const EXAMPLE: &str = "netc rewrite ventral.net --pass h1 --pass 'bottleneck(growth: 0.2)'";

#[derive(Args)]
#[command(after_help = format!("For example: {EXAMPLE}"))]
pub struct Rewrite {
    /// A .net file, a run directory, or the name of one in the standard library [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    changes: NetworkChanges,
    /// Path of the result [default: standard output]
    #[arg(long, short, value_name = "OUT")]
    out: Option<PathBuf>,
    /// Overwrite OUT if it exists
    #[arg(long)]
    force: bool,
    /// List the passes
    #[arg(long, exclusive = true)]
    list: bool,
}

impl Rewrite {
    pub fn run_command(self) -> Result {
        if self.list {
            return output::print_result(format_catalog());
        }
        if self.file.is_none() && io::stdin().is_terminal() {
            let message = format!("specify FILE, or pipe one in. For example:\n\n  {EXAMPLE}");
            let mut command = Self::augment_args(Command::new("netc rewrite"));
            command.error(MissingRequiredArgument, message).exit();
        }
        let (file, changes) = (self.file.unwrap_or("-".into()), self.changes);
        let compiled = Program { file, changes }.compile_file()?;
        let text = compiled.network.to_string();
        match self.out.filter(|out| out != "-") {
            Some(out) => save_network(&compiled, &out, &text, self.force)?,
            None => output::print_result(text.trim_end())?,
        }
        if let Some(original) = &compiled.original {
            let totals = [original, &compiled.network].map(Totals::new);
            output::print_note(Totals::format_table(["Before", "After"], &totals));
        }
        Ok(())
    }
}

/// Never overwrites a source file, because `text` has no comments, templates or `param`s.
pub fn save_network(compiled: &Compilation, out: &Path, text: &str, force: bool) -> Result {
    require_distinct_output(out, [compiled])?;
    require_absent([out.into()], force)?;
    Ok(files::write_bytes(out, text)?)
}

/// Fails if `output_path` is a file that one of `networks` was compiled from.
pub fn require_distinct_output<'a>(
    output_path: &Path,
    networks: impl IntoIterator<Item = &'a Compilation>,
) -> Result {
    let input_paths = networks.into_iter().flat_map(|c| &c.input_paths);
    // A shell may have redirected standard input from the output file.
    let input_paths = (input_paths.map(PathBuf::as_path)).chain([Path::new("/dev/stdin")]);
    Ok(files::require_distinct_outputs([output_path], input_paths)?)
}

fn format_catalog() -> String {
    let entries = CATALOG.map(|entry| {
        let alias = entry.alias.map_or_default(|alias| format!(", or {alias}"));
        let (name, arguments, summary) = (entry.name, entry.arguments, entry.summary);
        let summary = summary.replace(". ", ".\n    ");
        format!("{name}{arguments}{alias}\n    {summary}")
    });
    entries.join("\n")
}
