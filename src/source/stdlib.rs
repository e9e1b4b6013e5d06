//! The files of `stdlib/`, embedded in the binary.

use include_dir::{Dir, include_dir};

pub static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/stdlib");

/// The directory name in diagnostics.
pub const DIRECTORY: &str = "<stdlib>";

/// Lists the `.net` files in alphabetical order.
pub fn list_names() -> Vec<&'static str> {
    let names = FILES.files().filter_map(|file| file.path().to_str());
    let mut names: Vec<&str> = names.filter(|name| name.ends_with(".net")).collect();
    names.sort_unstable();
    names
}

pub fn get_text(name: &str) -> Option<&'static str> {
    FILES.get_file(name)?.contents_utf8()
}

/// Returns the comment on the first line of the file `name`.
pub fn get_description(name: &str) -> Option<&'static str> {
    get_text(name)?.lines().next()?.strip_prefix("# ")
}
