//! Locates and reads `.net` files.

use std::io::{self, Read};
use std::path::Path;

use super::stdlib;
use crate::diagnostic::{Cause, Diagnostic, find_spelling_correction, format_list};
use crate::elaborate::SourceFile;
use crate::limits::MAX_SOURCE_BYTES;

/// The name of the program in a run directory.
pub const RUN_NETWORK_FILE: &str = "model.net";

pub fn load_import(importer: &SourceFile, name: &str) -> Result<SourceFile, Diagnostic> {
    let file = find_file(importer.directory.as_deref(), Path::new(name))?;
    // A user's `ventral.net` may import the standard library file of the same name.
    let shadowed = find_stdlib_file(name).filter(|_| file.identity == importer.identity);
    Ok(shadowed.unwrap_or(file))
}

/// Resolves `path` relative to the working directory.
pub fn find_root_file(path: &Path) -> Result<SourceFile, Diagnostic> {
    find_file(Some(Path::new("")), path)
}

/// Resolves `name` relative to the source named `referrer`.
pub fn find_sibling_file(referrer: &str, name: &str) -> Result<SourceFile, Diagnostic> {
    let directory = Path::new(referrer).parent();
    find_file(directory.filter(|&d| d != stdlib::DIRECTORY), name.as_ref())
}

/// Reads `name` from `directory`, or else from the standard library. A run directory resolves to
/// its program.
pub fn find_file(directory: Option<&Path>, name: &Path) -> Result<SourceFile, Diagnostic> {
    let mut path = directory.unwrap_or(Path::new("")).join(name);
    if directory.is_some() {
        if path.is_dir() {
            let (run, file) = (path.display().to_string(), RUN_NETWORK_FILE);
            path.push(file);
            if !path.is_file() {
                let title = format!("{run} is not a run directory: it has no {file}");
                return Err(Diagnostic::error(title));
            }
        }
        match std::fs::File::open(&path) {
            Ok(file) => return read_file(&path, file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(diagnose_unreadable_file(&path, &error)),
        }
    }
    find_stdlib_file(&name.to_string_lossy()).ok_or_else(|| diagnose_missing_file(&path))
}

pub fn read_file(path: &Path, reader: impl Read) -> Result<SourceFile, Diagnostic> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let result = (reader.take(MAX_SOURCE_BYTES as u64 + 1)).read_to_end(&mut bytes);
    if result.map_err(|error| diagnose_unreadable_file(path, &error))? > MAX_SOURCE_BYTES {
        let limit = MAX_SOURCE_BYTES >> 20;
        let title = format!("{name} is over {limit} MiB, the limit for a program");
        return Err(Diagnostic::error(title).help("check that it is a .net file"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        let error = Diagnostic::error(format!("{name} is not UTF-8 text"));
        return Err(error.help("save a .net file as UTF-8, and a table as CSV"));
    }
    Ok(create_source_file(path, text.into_owned()))
}

pub fn create_source_file(path: &Path, text: String) -> SourceFile {
    let canonical_path = path.canonicalize().unwrap_or_else(|_| path.into());
    SourceFile {
        name: path.display().to_string(),
        identity: canonical_path.display().to_string(),
        directory: Some(path.parent().unwrap_or(Path::new("")).into()),
        text,
    }
}

fn find_stdlib_file(name: &str) -> Option<SourceFile> {
    let path = format!("{}/{name}", stdlib::DIRECTORY);
    Some(SourceFile {
        text: stdlib::get_text(name)?.into(),
        identity: path.clone(),
        name: path,
        directory: None,
    })
}

fn diagnose_unreadable_file(path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot read {}: {error}", path.display()))
}

fn diagnose_missing_file(path: &Path) -> Diagnostic {
    let directory = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let siblings = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
    let siblings = siblings.iter().filter(|name| name.ends_with(".net"));
    let library = stdlib::list_names();
    let candidates = Vec::from_iter(siblings.map(String::as_str).chain(library.clone()));
    let name = path.with_extension("net");
    let name = &*name.file_name().unwrap_or_default().to_string_lossy();
    let exact_match = candidates.contains(&name).then_some(name);
    let help = match exact_match.or_else(|| find_spelling_correction(name, candidates)) {
        Some(correction) => format!("did you mean `{correction}`?"),
        None => format!("the standard library has {}", format_list(library, "and")),
    };
    let error = Diagnostic::error(format!("there is no file {}", path.display()));
    error.with_cause(Cause::MissingFile).help(help)
}
