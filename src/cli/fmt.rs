use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Result, output};
use crate::elaborate::SourceFile;
use crate::files::{self, FileError};
use crate::{source, syntax};

#[derive(Args)]
pub struct Fmt {
    /// The files to format in place, or - to format standard input to standard output
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write nothing; list the unformatted files, and fail if there are any
    #[arg(long)]
    check: bool,
}

impl Fmt {
    pub fn run_command(self) -> Result {
        let (mut failure_count, file_count) = (0, self.files.len());
        for file in &self.files {
            match self.format_file(file) {
                Ok(true) => {}
                Ok(false) => failure_count += 1,
                Err(error) if file_count == 1 => return Err(error),
                Err(error) => {
                    // The exit code depends on `failure_count`, after the last file.
                    let _ = super::report_error(error.as_ref());
                    failure_count += 1;
                }
            }
        }
        match failure_count {
            0 => Ok(()),
            _ => Err(format!("not formatted: {failure_count} of {file_count} files").into()),
        }
    }

    /// Returns whether `file` is formatted afterwards.
    fn format_file(&self, file: &Path) -> Result<bool> {
        let is_stdin = file == Path::new("-");
        let source = if is_stdin {
            source::read_file("<stdin>".as_ref(), io::stdin())
        } else {
            let reader = fs::File::open(file).map_err(FileError::wrap_read_error(file))?;
            source::read_file(file, reader)
        };
        let SourceFile { name, text, .. } = source.map_err(source::Diagnostics::from)?;
        let formatted = syntax::format_source(&name, &text)?;
        if is_stdin && !self.check {
            io::stdout().write_all(formatted.as_bytes())?;
        } else if formatted != text && self.check {
            output::print_result(name)?;
            return Ok(false);
        } else if formatted != text {
            replace_file(file, &formatted)?;
        }
        Ok(true)
    }
}

/// Follows symbolic links, and preserves the file's permissions.
fn replace_file(file: &Path, text: &str) -> Result<(), FileError> {
    let wrap_error = FileError::wrap_write_error(file);
    let permissions = fs::metadata(file).map_err(wrap_error)?.permissions();
    if permissions.readonly() {
        return Err(wrap_error(io::ErrorKind::PermissionDenied.into()));
    }
    files::write_atomically(&file.canonicalize().map_err(wrap_error)?, |writer| {
        (writer.get_ref().set_permissions(permissions)).map_err(wrap_error)?;
        writer.write_all(text.as_bytes()).map_err(wrap_error)
    })
}
