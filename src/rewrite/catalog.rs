//! The names and argument parsers of the built-in passes.

use super::pass::Pass;
use super::passes::*;
use crate::diagnostic::{Diagnostic, Site};
use crate::elaborate::{EvalError, Field, Fields, Value, ValueKind};
use crate::limits;

/// Exceeds every network within the limits, and is exact as an `f64`.
const MAX_PARAMETERS: usize = 1 << 50;

/// Counts the parameters of the file whose name is written at a site.
pub type ParameterCounter<'a> = dyn FnMut(&str, &Site) -> Result<usize, Diagnostic> + 'a;

pub struct CatalogEntry {
    pub name: &'static str,
    /// The name in Tripp 2019.
    pub alias: Option<&'static str>,
    /// The argument syntax, with the defaults of optional arguments.
    pub arguments: &'static str,
    pub summary: &'static str,
    parse: fn(&mut Fields, &mut ParameterCounter) -> Option<Box<dyn Pass>>,
}

pub const CATALOG: [CatalogEntry; 12] = [
    CatalogEntry {
        name: "uniform-kernels",
        alias: Some("h1"),
        arguments: "(kernel: 3)",
        summary: "Sets every kernel size.",
        parse: |fields, _| {
            let kernel = fields.read_argument("kernel", |f| f.to_count(1..=limits::MAX_WINDOW));
            box_pass(kernel.map_or_default(|kernel| UniformKernels { kernel }))
        },
    },
    CatalogEntry {
        name: "dense-kernels",
        alias: Some("h2"),
        arguments: "(min_c: 0.5)",
        summary: "Sets `sigma` to 1, and raises `c` to at least `min_c`.",
        parse: |fields, _| {
            let min_c = fields.read_argument("min_c", |f| f.to_real(0.0..=1.0));
            box_pass(min_c.map_or_default(|min_c| DenseKernels { min_c }))
        },
    },
    CatalogEntry {
        name: "bottleneck",
        alias: Some("h3"),
        arguments: "(growth: 0.3, ratio: 4)",
        summary: "Replaces each layer with a 3×3 layer `growth` times as wide, after a 1×1 layer `ratio` times as wide as that.",
        parse: |fields, _| {
            let defaults = Bottleneck::default();
            let growth = fields.read_argument("growth", Field::to_positive);
            let ratio = fields.read_argument("ratio", Field::to_positive);
            box_pass(Bottleneck {
                growth: growth.unwrap_or(defaults.growth),
                ratio: ratio.unwrap_or(defaults.ratio),
            })
        },
    },
    CatalogEntry {
        name: "blocks",
        alias: Some("h4"),
        arguments: "(stem: 24, compression: 0.5, resolution: densenet)",
        summary: "Adds a stem, removes sparsity, and makes each resolution a block, joined by transitions. `resolution: own` preserves the map sizes.",
        parse: |fields, _| {
            let defaults = Blocks::default();
            let stem = fields.read_argument("stem", |f| f.to_count(1..=limits::MAX_CHANNELS));
            let compression = fields.read_argument("compression", Field::to_fraction);
            let resolution =
                fields.read_argument("resolution", |f| f.to_choice(&BlockResolution::NAMES));
            box_pass(Blocks {
                stem: stem.unwrap_or(defaults.stem),
                compression: compression.unwrap_or(defaults.compression),
                resolution: resolution.unwrap_or(defaults.resolution),
            })
        },
    },
    CatalogEntry {
        name: "uniform-growth",
        alias: Some("h5"),
        arguments: "",
        summary: "Sets each module's width to the mean of its block, or else of its resolution.",
        parse: |_, _| box_pass(UniformGrowth),
    },
    CatalogEntry {
        name: "dense-connect",
        alias: Some("h6"),
        arguments: "(exits: true)",
        summary: "Adds every forward connection within a block. With `exits`, the transition or readout after a block reads all of it.",
        parse: |fields, _| {
            let exits = fields.read_argument("exits", Field::to_boolean);
            box_pass(exits.map_or_default(|exits| DenseConnect { exits }))
        },
    },
    CatalogEntry {
        name: "cut-cross-resolution",
        alias: None,
        arguments: "",
        summary: "Removes the connections between resolutions. A layer with no other input keeps its largest.",
        parse: |_, _| box_pass(CutCrossResolution),
    },
    CatalogEntry {
        name: "scale-sparsity",
        alias: None,
        arguments: "(c: FACTOR, sigma: FACTOR)",
        summary: "Multiplies the logarithms of `c`, of `sigma`, or of both: 0 is dense, and 1 changes nothing.",
        parse: |fields, _| {
            let factor = |field: Field| field.to_real(0.0..);
            let c = match fields.has_field("sigma") {
                true => fields.read_argument("c", factor),
                false => fields.read_required("c", "scale-sparsity(c: 0.5, sigma: 0.5)", factor),
            };
            let sigma = fields.read_argument("sigma", factor);
            box_pass(ScaleSparsity {
                c: c.unwrap_or(1.0),
                sigma: sigma.unwrap_or(1.0),
            })
        },
    },
    CatalogEntry {
        name: "scale-channels",
        alias: None,
        arguments: "(FACTOR)",
        summary: "Multiplies every layer's channels.",
        parse: |fields, _| {
            let factor = fields.read_required("factor", "scale-channels(0.5)", Field::to_positive);
            box_pass(ScaleChannels { factor: factor? })
        },
    },
    CatalogEntry {
        name: "match-parameters",
        alias: None,
        arguments: "(COUNT or \"FILE.net\", tolerance: 0.01)",
        summary: "Scales every layer's channels to reach COUNT parameters, or the count of FILE.net.",
        parse: |fields, count_parameters| {
            let example = "match-parameters(\"ventral.net\")";
            let count =
                fields.read_required("count", example, |field| match field.value.to_file_name() {
                    Some(name) => Ok(count_parameters(&name, &field.value.site)?),
                    None => field.to_count(1..=MAX_PARAMETERS),
                });
            let tolerance = fields.read_argument("tolerance", |f| f.to_real(0.0..1.0));
            box_pass(MatchParameters {
                count: count?,
                tolerance: tolerance.unwrap_or(MatchParameters::TOLERANCE),
            })
        },
    },
    CatalogEntry {
        name: "threshold",
        alias: None,
        arguments: "(flne: 0.02)",
        summary: "Drops connections with a smaller `flne` or, with `share:`, a smaller fraction of their target's total.",
        parse: |fields, _| {
            let limit = |field: Field| field.to_real(0.0..=1.0);
            let threshold = match fields.read_field("share", limit) {
                Some(share) => Some(Threshold::Share(share)),
                None => fields.read_argument("flne", limit).map(Threshold::Flne),
            };
            box_pass(threshold.unwrap_or_default())
        },
    },
    CatalogEntry {
        name: "remove",
        alias: None,
        arguments: "(PATH, …)",
        summary: "Removes areas, streams or layers, such as V4, V2.*.L6 or c1[0..4].",
        parse: |fields, _| {
            let parse = |field: Field| field.map_items(parse_layer_path);
            let mut paths = fields.read_required("layers", "remove(V4, V2.thin)", parse)?;
            while let Some(more) = fields.read_argument("more layers", parse) {
                paths.extend(more);
            }
            box_pass(Remove { paths })
        },
    },
];

fn box_pass(pass: impl Pass + 'static) -> Option<Box<dyn Pass>> {
    Some(Box::new(pass))
}

/// Parses a pass from a program or a command line.
pub fn parse_pass(
    value: &Value,
    count_parameters: &mut ParameterCounter,
) -> Result<Box<dyn Pass>, Vec<Diagnostic>> {
    let aliases = CATALOG.iter().filter_map(|entry| entry.alias);
    let names = Vec::from_iter(CATALOG.iter().map(|entry| entry.name).chain(aliases));
    let pass = Field::new("a pass", value).read_call("pass", &names, |name, fields| {
        let mut entries = CATALOG.iter();
        let entry = entries.find(|entry| entry.name == name || entry.alias == Some(name))?;
        (entry.parse)(fields, count_parameters)
    });
    pass.map_err(EvalError::into_errors)
}

fn parse_layer_path(field: Field) -> Result<String, EvalError> {
    let help = "write it as in `remove(V4, c1[3])`";
    match field.value.kind {
        ValueKind::Path(_) => Ok(field.value.to_source()),
        _ => field.reject_value("areas, streams or layers", help),
    }
}
