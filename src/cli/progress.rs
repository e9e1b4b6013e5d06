//! A progress bar on standard error. It is drawn only on a terminal.

use std::fmt::Display;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::analysis::Progress;
use crate::data::DownloadProgress;

/// Shows one task at a time, and clears itself when dropped.
#[derive(Default)]
pub struct Bar(Option<(String, ProgressBar)>);

impl Bar {
    /// A new `task` resets the estimate of the remaining time.
    pub fn show_task(&mut self, task: &str, completed: usize, total: usize, message: String) {
        self.0.take_if(|(shown, _)| shown != task);
        let (_, bar) = self.0.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}  {eta} left");
            let bar = ProgressBar::new(total as u64)
                .with_style(style.expect("the template is valid"))
                .with_prefix(task.to_owned())
                .with_position(completed as u64)
                .with_finish(ProgressFinish::AndClear);
            bar.reset_eta();
            (task.into(), bar)
        });
        bar.set_position(completed as u64);
        bar.set_message(message);
    }

    pub fn show_download(&mut self, download: DownloadProgress) {
        let (url, bytes) = (download.url, download.received_bytes);
        let name = url.rsplit('/').next().unwrap_or(url);
        if self.0.as_ref().is_none_or(|(shown, _)| shown != name) {
            self.print_note(format_args!("Downloading {url}"));
        }
        let message = HumanBytes(bytes).to_string();
        let total = download.total_bytes.unwrap_or(0);
        self.show_task(name, bytes as usize, total as usize, message);
    }

    pub fn show_analysis(&mut self, progress: Progress) {
        match progress {
            Progress::Downloading(download) => self.show_download(download),
            Progress::Working { task, done, total } => self.show_task(task, done, total, "".into()),
        }
    }

    /// Prints a line above the bar.
    pub fn print_note(&self, text: impl Display) {
        match &self.0 {
            Some((_, bar)) => bar.suspend(|| output::print_note(text)),
            None => output::print_note(text),
        }
    }
}
