//! Arguments, progress and printing: one file per command.

mod analyze;
mod arguments;
mod bench;
mod check;
mod completions;
mod data;
mod diff;
mod draw;
mod emit;
mod errors;
mod eval;
mod experiments;
mod export;
mod fit;
mod fmt;
mod hints;
mod import;
mod inspect;
mod list;
mod new;
mod output;
mod predict;
mod progress;
mod record;
mod report;
mod reporter;
mod rewrite;
mod status;
mod sweep;
mod train;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::errors::report_error;
use self::status::{Reported, Result};

/// A language and compiler for neural networks wired like the brain.
#[derive(Parser)]
#[command(version, after_help = "Start with: netc train ventral.net")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Thread count [default: one per core]
    #[arg(long, global = true, value_name = "N", value_parser = arguments::create_count_parser(1024))]
    threads: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Create a .net file from a commented example
    New(new::New),
    /// Report every error and warning in a network
    Check(check::Check),
    /// Format .net files
    Fmt(fmt::Fmt),
    /// Show a network's layers, connections and costs
    Inspect(inspect::Inspect),
    /// Draw a network as SVG or DOT
    Draw(draw::Draw),
    /// Apply passes to a network, and print the result as a .net file
    Rewrite(rewrite::Rewrite),
    /// Compare two networks
    Diff(diff::Diff),
    /// Show the standard library
    List(list::List),
    /// Solve a network from its anatomy, and compare the two
    Fit(fit::Fit),
    /// Print one stage of the compiler
    Emit(emit::Emit),
    /// Train a network into a run directory
    Train(train::Train),
    /// Train a grid of networks, recipes and seeds, locally or on a Slurm cluster
    Sweep(Box<sweep::SweepCommand>),
    #[command(hide = true)]
    SweepWorker(sweep::Worker),
    /// Evaluate a run on a data set's held-out images
    Eval(eval::Eval),
    /// Predict the classes of images
    Predict(predict::Predict),
    /// Write layer activations for images as .npy files
    Record(record::Record),
    /// Pack, show or check a data set
    #[command(subcommand)]
    Data(data::Data),
    /// Measure how brain-like runs are: filters, lesions, tuning and similarity
    Analyze(analyze::Analyze),
    /// Write one HTML page with the training, architecture and analyses of runs
    Report(Box<report::Report>),
    /// Benchmark training steps
    Bench(bench::Bench),
    /// Check a GPU against the CPU, one operation at a time
    Verify(verify::Verify),
    /// Export a model to PyTorch or ONNX
    Export(export::Export),
    /// Create a run from PyTorch weights
    Import(import::Import),
    /// Run the language server
    #[cfg(feature = "lsp")]
    Lsp {
        /// Accepted for compatibility: standard input and output are the only transport
        #[arg(long)]
        stdio: bool,
    },
    /// Print a shell's completion script
    Completions(completions::Completions),
}

pub fn main() -> ExitCode {
    match run_command(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(error.as_ref()),
    }
}

fn run_command(cli: Cli) -> Result {
    if let Some(threads) = cli.threads {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
        builder.build_global()?;
    }
    match cli.command {
        Command::New(command) => command.run_command(),
        Command::Check(command) => command.run_command(),
        Command::Fmt(command) => command.run_command(),
        #[cfg(feature = "lsp")]
        Command::Lsp { .. } => crate::lsp::run_server(),
        Command::Completions(command) => command.run_command(Cli::command()),
        Command::Inspect(command) => command.run_command(),
        Command::Draw(command) => command.run_command(),
        Command::Rewrite(command) => command.run_command(),
        Command::Diff(command) => command.run_command(),
        Command::List(command) => command.run_command(),
        Command::Fit(command) => command.run_command(),
        Command::Emit(command) => command.run_command(),
        Command::Train(command) => command.run_command(),
        Command::Sweep(command) => command.run_command(cli.threads),
        Command::SweepWorker(command) => command.run_command(),
        Command::Eval(command) => command.run_command(),
        Command::Predict(command) => command.run_command(),
        Command::Record(command) => command.run_command(),
        Command::Data(data::Data::Pack(command)) => command.run_command(),
        Command::Data(data::Data::Show(command)) => command.run_command(),
        Command::Data(data::Data::Check(command)) => command.run_command(),
        Command::Analyze(command) => command.run_command(),
        Command::Report(command) => command.run_command(),
        Command::Bench(command) => command.run_command(),
        Command::Verify(command) => command.run_command(),
        Command::Export(command) => command.run_command(),
        Command::Import(command) => command.run_command(),
    }
}
