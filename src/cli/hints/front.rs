//! Restates compiler diagnostics in terms of the command line.

use crate::diagnostic::{Cause, Diagnostics};

/// The prefix of each source name that the library generates, and the flag that supplied its text.
const SOURCE_FLAGS: [(&str, &str); 3] = [
    ("<override ", "--set "),
    ("<axis ", "--vary "),
    ("<pass", "--pass"),
];

pub fn add_flag_hints(diagnostics: &Diagnostics) -> Diagnostics {
    let mut diagnostics = diagnostics.clone();
    for (name, _) in &mut diagnostics.sources.0 {
        for (prefix, flag) in SOURCE_FLAGS {
            if let Some(argument) = name.strip_circumfix(prefix, '>') {
                *name = format!("{flag}{argument}");
            }
        }
    }
    for diagnostic in &mut diagnostics.list {
        let (title, help) = (&mut diagnostic.title, &mut diagnostic.help);
        let old_help = help.as_deref().unwrap_or_default();
        *help = Some(match &diagnostic.cause {
            None | Some(Cause::MissingFile) => continue,
            Some(Cause::UnknownOverride(name)) => {
                *title = format!("`--set {name}`: {title}");
                continue;
            }
            Some(Cause::DuplicateOverride(name)) => {
                *title = format!("the command line gives `{name}` twice");
                "list all its values in one --vary".into()
            }
            Some(Cause::MissingNetwork) => format!("run them with `netc sweep`, or {old_help}"),
            Some(Cause::BareAssignment) => format!("{old_help} with `--set`"),
            Some(Cause::InvalidDependency) => "`netc check` on that file locates the error".into(),
        });
    }
    diagnostics
}
