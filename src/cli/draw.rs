use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::arguments::Program;
use super::{Result, inspect, output, rewrite};
use crate::draw::Drawing;
use crate::lower::ParameterTable;
use crate::{files, source};

#[derive(Args)]
pub struct Draw {
    #[command(flatten)]
    program: Program,
    /// A .svg file, or a .dot file for Graphviz [default: standard output]
    #[arg(short, long, value_name = "OUT", value_parser = parse_image_path)]
    out: Option<PathBuf>,
    /// [default: a graph, or a matrix if the network is large]
    #[arg(long)]
    view: Option<View>,
    /// Draw one node per area, block or set of parallel streams
    #[arg(long)]
    areas: bool,
    /// Highlight differences from this network [default: the network before --pass]
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum View {
    /// Areas as boxes around their layers
    Graph,
    /// One column per source and one row per target
    Matrix,
    /// Graphviz source
    Dot,
}

impl Draw {
    pub fn run_command(self) -> Result {
        let compiled = self.program.compile_file()?;
        let baseline = (self.against.as_ref().map(|path| source::load(path, &[]))).transpose()?;
        if let Some(path) = &self.out {
            rewrite::require_distinct_output(path, baseline.iter().chain([&compiled]))?;
        }
        let (network, original) = (&compiled.network, compiled.original);
        let fit = compiled.fit.filter(|_| original.is_none());
        // A file's own passes are not highlighted.
        let original = original.filter(|_| !self.program.changes.pass.is_empty());
        let mut drawing = match baseline.map(|baseline| baseline.network).or(original) {
            Some(before) => Drawing::from_diff(&before, network),
            None => {
                let table = ParameterTable::new(network, inspect::read_seed(&self.program.file)?);
                let removed_items = fit.map_or_default(|fit| fit.removed_items);
                Drawing::with_layout(network, &table).with_pruned(&removed_items)
            }
        };
        if self.areas {
            drawing = drawing.merge_areas();
        }
        let is_svg =
            |out: &PathBuf| (out.extension()).is_some_and(|e| e.eq_ignore_ascii_case("svg"));
        let text = match (self.view, self.out.as_ref().map(is_svg)) {
            (Some(View::Dot), None | Some(false)) | (None, Some(false)) => drawing.render_dot(),
            (Some(View::Graph), None | Some(true)) => drawing.render_graph()?,
            (Some(View::Matrix), None | Some(true)) => drawing.render_matrix(),
            (None, _) => drawing.svg(),
            _ => return Err("--view dot requires a .dot file, and other views a .svg file".into()),
        };
        match self.out {
            Some(out) => Ok(files::write_bytes(&out, text)?),
            None => output::print_result(text.trim_end()),
        }
    }
}

/// Rejects other extensions, which would misstate the format or could overwrite a program.
fn parse_image_path(text: &str) -> Result<PathBuf, &'static str> {
    match text.to_lowercase().rsplit_once('.') {
        Some((_, "svg" | "dot" | "gv")) => Ok(text.into()),
        _ => Err("the name must end in .svg, .dot or .gv"),
    }
}
