//! Shape inference, and the checks that depend on shapes.

use std::cmp::Reverse;

use itertools::Itertools;

use super::draft::{Draft, Removal, SourceMap};
use super::elements::{Connection, ConnectionId, LayerId, ReadoutStage, Stage};
use super::geometry::{Shape, Window};
use super::topology::{MAX_LABELS, Topology};
use crate::diagnostic::{Diagnostic, Diagnostics, Site};
use crate::limits::{MAX_CHANNELS, MAX_KERNEL_WEIGHTS, MAX_SIDE, MAX_SOURCE_CHANNELS};

/// The name and location of the element that an error refers to.
type Subject<'a> = (&'a str, Option<&'a Site>);

/// Returns each layer's output shape, or `None` if the layer is unreachable or has an error.
pub fn infer_shapes(
    draft: &Draft,
    topology: &Topology,
    source_map: &SourceMap,
    diagnostics: &mut Diagnostics,
) -> Vec<Option<Shape>> {
    let mut inference = ShapeInference {
        draft,
        source_map,
        diagnostics,
        shapes: vec![None; draft.layers.len()],
    };
    let inbound = draft.list_inbound();
    for &id in &topology.order {
        let is_reachable = topology.removals[id] != Some(Removal::Unreachable);
        if is_reachable && !source_map.poisoned.contains(&id) {
            inference.shapes[id] = inference.infer_layer_shape(id, &inbound[id]);
        }
    }
    inference.check_readout();
    inference.check_source_channels();
    inference.shapes
}

struct ShapeInference<'a> {
    draft: &'a Draft,
    source_map: &'a SourceMap,
    diagnostics: &'a mut Diagnostics,
    shapes: Vec<Option<Shape>>,
}

/// The input and output shapes of a connection's convolution.
struct ConvShapes<'a> {
    connection: &'a Connection,
    site: Option<&'a Site>,
    input: Shape,
    output: Shape,
}

impl<'a> ShapeInference<'a> {
    fn report_error<T>(
        &mut self,
        title: String,
        site: Option<&Site>,
        label: String,
        help: String,
    ) -> Option<T> {
        let error = Diagnostic::error(title).with_label(site, label).help(help);
        self.diagnostics.add_diagnostic(error);
        None
    }

    fn get_subject(&self, id: LayerId) -> Subject<'a> {
        let site = self.source_map.get_layer_site(id);
        (&self.draft.layers[id].name, site)
    }

    fn infer_layer_shape(&mut self, id: LayerId, inbound: &[ConnectionId]) -> Option<Shape> {
        if id == self.draft.input {
            return Some(self.draft.input_shape);
        }
        let (layer, subject) = (&self.draft.layers[id], self.get_subject(id));
        let convs = Vec::from_iter(inbound.iter().filter_map(|&c| self.infer_conv_shapes(c)));
        let first = convs.first()?.output;
        if convs.iter().any(|conv| conv.output != first) {
            let error = build_mismatch_error(self.draft, &layer.name, &convs);
            self.diagnostics.add_diagnostic(error);
            return None;
        }
        let sum = self.check_map_size(first, subject)?;
        self.apply_stages(&layer.after, sum, subject)
    }

    fn infer_conv_shapes(&mut self, id: ConnectionId) -> Option<ConvShapes<'a>> {
        let (draft, connection) = (self.draft, &self.draft.connections[id]);
        let site = self.source_map.connections.get(id.to_index());
        let target = self.get_subject(connection.target);
        let source = self.shapes[connection.source]?;
        let input = self.apply_stages(&connection.before, source, target)?;
        let input = input.with_channels(draft.count_source_channels(connection));
        let channels = draft.layers[connection.target].channels;
        let name = draft.format_connection(connection);
        Some(ConvShapes {
            output: self.apply_conv(input, channels, connection.window, (&name, site))?,
            connection,
            site,
            input,
        })
    }

    fn apply_conv(
        &mut self,
        input: Shape,
        channels: usize,
        window: Window,
        (name, site): Subject,
    ) -> Option<Shape> {
        let kernel = window.kernel;
        self.check_weight_count([input.channels, channels, kernel * kernel], (name, site))?;
        window
            .infer_shape(input.with_channels(channels))
            .or_else(|| {
                let padding = (kernel - input.height.min(input.width)).div_ceil(2);
                let title = format!("the kernel of {name} does not fit its map");
                let label = format!("{kernel}×{kernel} on a map of {}", input.format_map_size());
                let help = format!("use a smaller kernel, or at least `padding: {padding}`");
                self.report_error(title, site, label, help)
            })
    }

    fn apply_stages(&mut self, stages: &[Stage], input: Shape, subject: Subject) -> Option<Shape> {
        stages.iter().try_fold(input, |shape, stage| {
            if let Some(output) = stage.infer_shape(shape) {
                return self.check_map_size(output, subject);
            }
            let side = shape.height.min(shape.width);
            let title = format!("the pool of {} does not fit its map", subject.0);
            let label = format!("`{stage}` on a map of {}", shape.format_map_size());
            let help = format!(
                "use a window of at most {side}, or `global`, or smaller strides before it"
            );
            self.report_error(title, subject.1, label, help)
        })
    }

    fn check_map_size(&mut self, shape: Shape, (name, site): Subject) -> Option<Shape> {
        if shape.get_longest_side() <= MAX_SIDE && shape.channels <= MAX_CHANNELS {
            return Some(shape);
        }
        let title = format!("the map of {name} is too large");
        let help = format!("the limit is {MAX_CHANNELS} channels and {MAX_SIDE} pixels per side");
        self.report_error(title, site, format!("this is {shape}"), help)
    }

    fn check_weight_count(&mut self, factors: [usize; 3], (name, site): Subject) -> Option<()> {
        let count: u128 = factors.iter().map(|&factor| factor as u128).product();
        if count <= MAX_KERNEL_WEIGHTS as u128 {
            return Some(());
        }
        let title = format!("{name} has too many weights");
        let remedy = "use fewer channels, a smaller kernel or a smaller map";
        let help = format!("the limit is {MAX_KERNEL_WEIGHTS}: {remedy}");
        self.report_error(title, site, format!("{count} in one kernel"), help)
    }

    /// Bounds the channel lists, which are allocated before a memory estimate exists.
    fn check_source_channels(&mut self) -> Option<()> {
        let mut total = 0;
        let index = self.draft.connections.iter().position(|connection| {
            total += self.draft.layers[connection.source].channels;
            total > MAX_SOURCE_CHANNELS
        })?;
        let title = "the connections read too many channels".into();
        let remedy = "use fewer channels or connections";
        let help = format!("the limit is {MAX_SOURCE_CHANNELS} source channels in total: {remedy}");
        let site = self.source_map.connections.get(index);
        self.report_error(title, site, "this one exceeds the limit".into(), help)
    }

    fn check_readout(&mut self) -> Option<()> {
        let (readout, site) = (&self.draft.readout, self.source_map.readout.as_ref());
        let get_source = |&id: &LayerId| Some((&self.draft.layers[id].name, self.shapes[id]?));
        let sources: Option<Vec<_>> = readout.sources.iter().map(get_source).collect();
        let sources = sources?;
        let &(first_name, first) = sources.first()?;
        if let Some(&(name, other)) = sources.iter().find(|(_, s)| !s.has_same_map_size(first)) {
            let [first, other] = [first, other].map(Shape::format_map_size);
            let title = "the sources of the readout have different sizes".into();
            let label = format!("{first_name} is {first} and {name} is {other}");
            let help = "make their sizes equal, with a stride or with a pool in `after`".into();
            return self.report_error(title, site, label, help);
        }
        let channels = sources.iter().map(|(_, shape)| shape.channels).sum();
        let (subject, units) = (("the readout", site), readout.classes);
        let mut shape = self.check_map_size(first.with_channels(channels), subject)?;
        for &stage in itertools::chain(&readout.stages, &[ReadoutStage::Dense { units }]) {
            shape = match stage {
                ReadoutStage::Plain(stage) => self.apply_stages(&[stage], shape, subject)?,
                ReadoutStage::Conv { channels, window } => {
                    let shape = self.apply_conv(shape, channels, window, subject)?;
                    self.check_map_size(shape, subject)?
                }
                ReadoutStage::Dense { units } => {
                    let factors = [shape.channels, shape.count_pixels(), units];
                    self.check_weight_count(factors, subject)?;
                    stage.infer_shape(shape)?
                }
            };
        }
        Some(())
    }
}

/// Suggests a window change that gives `conv` the map size of `expected`.
fn suggest_window_change(conv: &ConvShapes, expected: Shape) -> Option<String> {
    let input = conv.input.with_channels(expected.channels);
    let fits = |window: Window| window.infer_shape(input) == Some(expected);
    let window = conv.connection.window;
    let ratio = input.height.div_ceil(expected.height);
    let mut strides = [ratio, ratio + 1, ratio - 1].into_iter();
    let stride = strides.find(|&stride| stride > 0 && fits(Window { stride, ..window }));
    let padding = (0..=window.kernel / 2).find(|&padding| fits(Window { padding, ..window }));
    let is_off_by_one = conv.output.height.abs_diff(expected.height) == 1;
    match (stride, padding) {
        (Some(stride), _) => Some(format!("`stride: {stride}`")),
        (None, Some(padding)) => Some(format!("`padding: {padding}`")),
        _ => (is_off_by_one && window.kernel.is_multiple_of(2)).then(|| "an odd kernel".into()),
    }
}

fn build_mismatch_error(draft: &Draft, layer: &str, convs: &[ConvShapes]) -> Diagnostic {
    // One connection represents each size. The most frequent size is the likeliest intention.
    let counts = convs.iter().counts_by(|conv| conv.output);
    let distinct = convs.iter().unique_by(|conv| conv.output).take(MAX_LABELS);
    let distinct = Vec::from_iter(distinct.sorted_by_key(|conv| Reverse(counts[&conv.output])));
    let mut error = Diagnostic::error(format!("the inputs of {layer} have different sizes"));
    let get_name = |conv: &ConvShapes| &draft.layers[conv.connection.source].name;
    for conv in &distinct {
        let label = format!("{} gives {}", get_name(conv), conv.output.format_map_size());
        error = error.with_label(conv.site, label);
    }
    let help = distinct.iter().find_map(|expected| {
        let others = (distinct.iter()).filter(|other| other.output != expected.output);
        let lines = others.map(|other| {
            let (source, size) = (get_name(other), other.input.format_map_size());
            let change = suggest_window_change(other, expected.output)?;
            let line = format!("{source} is {size}, so {source} -> {layer} needs {change}");
            Some(line)
        });
        Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
    });
    error.help(help.unwrap_or("choose strides and padding that give one size".into()))
}
