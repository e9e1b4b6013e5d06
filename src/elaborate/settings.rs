//! The properties of layers, connections, the input and the readout.

use std::rc::Rc;

use super::fields::{Field, Fields};
use super::value::{EvalResult, ValueKind};
use crate::anatomy::{Channels, Population, Projection};
use crate::elementwise::Elementwise;
use crate::limits::{MAX_CHANNELS, MAX_LAYERS, MAX_SIDE, MAX_STAGES, MAX_WINDOW};
use crate::network::{
    Combine, Density, Gaussian, LayerRole, Mask, Pooling, Readout, ReadoutStage, Shape, Stage,
    Window,
};

/// The properties of a `layer` or `defaults layer` statement.
#[derive(Clone, Debug, Default)]
pub struct LayerSettings {
    /// The channel count and the anatomical targets.
    pub population: Population,
    pub combine: Option<Combine>,
    pub bias: Option<bool>,
    pub before: Option<Vec<Stage>>,
    pub after: Option<Vec<Stage>>,
    pub block: Option<usize>,
    pub role: Option<LayerRole>,
    /// A property that affects the shape was invalid.
    pub is_poisoned: bool,
}

impl LayerSettings {
    pub fn from_fields(fields: &mut Fields, defaults: &Self) -> Self {
        let combines = [("mean", Combine::Mean), ("sum", Combine::Sum)];
        let shape_fields = ["channels", "neurons", "before", "after"];
        Self {
            population: read_population(fields, &defaults.population),
            combine: fields.read_value("combine", defaults.combine, |f| f.to_choice(&combines)),
            bias: fields.read_value("bias", defaults.bias, Field::to_boolean),
            before: fields.read_value("before", defaults.before.clone(), read_stages),
            after: fields.read_value("after", defaults.after.clone(), read_stages),
            block: fields.read_value("block", defaults.block, |f| f.to_count(1..=MAX_LAYERS)),
            role: fields.read_value("role", defaults.role, |f| f.to_choice(&LayerRole::NAMES)),
            is_poisoned: defaults.is_poisoned || fields.has_invalid_field(&shape_fields),
        }
    }
}

fn read_population(fields: &mut Fields, defaults: &Population) -> Population {
    Population {
        channels: fields.read_value("channels", defaults.channels, read_count_or_hint),
        neurons: fields.read_option("neurons", defaults.neurons, read_measurement),
        inputs: fields.read_option("inputs", defaults.inputs, read_measurement),
        rf: fields.read_option("rf", defaults.rf, read_measurement),
        reduction: fields.read_option("reduction", defaults.reduction, read_side),
        projecting: fields.read_option("projecting", defaults.projecting, Field::to_fraction),
    }
}

/// Accepts a range in which all squares and ratios are finite.
fn read_measurement(field: Field) -> EvalResult<f64> {
    field.to_positive().and(field.to_real(1e-6..=1e15))
}

fn read_count_or_hint(field: Field) -> EvalResult<Channels> {
    if !matches!(&field.value.kind, ValueKind::Call(call) if &*call.name.text == "about") {
        return read_channels(field).map(Channels::Exactly);
    }
    let read_count =
        |field: Field| (field.to_positive()).and(field.to_real(..=MAX_CHANNELS as f64));
    field.read_call("hint", &["about"], |_, fields| {
        (fields.read_required("channels", "about(130)", read_count)).map(Channels::About)
    })
}

/// The properties of a connection or a `defaults connection` statement.
#[derive(Clone, Debug, Default)]
pub struct ConnectionSettings {
    pub before: Option<Rc<[Stage]>>,
    pub kernel: Option<usize>,
    pub stride: Option<usize>,
    pub padding: Option<usize>,
    pub c: Option<f64>,
    pub sigma: Option<f64>,
    pub mask: Option<Mask>,
    /// The density at the centre of a Gaussian mask. It replaces `sigma`.
    pub peak: Option<f64>,
    pub flne: Option<f64>,
    pub inputs: Option<f64>,
    pub pruned: Option<bool>,
    /// A property that affects the target's shape was invalid.
    pub is_poisoned: bool,
}

impl ConnectionSettings {
    pub fn from_fields(fields: &mut Fields, defaults: &Self) -> Self {
        let (mask, peak) = fields.read_field("mask", read_mask).unzip();
        let sigma = fields.read_field("sigma", |field| match peak.flatten() {
            Some(_) => field.reject_value("omitted if the mask has a `peak`", "remove one"),
            None => field.to_fraction(),
        });
        let before = fields.read_field("before", read_stages).map(Rc::from);
        let shape_fields = ["before", "kernel", "stride", "padding", "flne"];
        Self {
            before: before.or(defaults.before.clone()),
            kernel: fields.read_value("kernel", defaults.kernel, read_window_size),
            stride: fields.read_value("stride", defaults.stride, read_window_size),
            padding: fields.read_value("padding", defaults.padding, read_padding),
            c: fields.read_value("c", defaults.c, Field::to_fraction),
            sigma: sigma.or(defaults.sigma),
            mask: mask.or(defaults.mask),
            peak: peak.unwrap_or(defaults.peak.filter(|_| sigma.is_none())),
            flne: fields.read_value("flne", defaults.flne, |f| f.to_real(0.0..=1.0)),
            inputs: fields.read_option("inputs", defaults.inputs, read_measurement),
            pruned: fields.read_value("pruned", defaults.pruned, Field::to_boolean),
            is_poisoned: defaults.is_poisoned || fields.has_invalid_field(&shape_fields),
        }
    }

    pub fn to_projection(&self) -> Projection {
        Projection {
            inputs: self.inputs,
            kernel: self.kernel,
            stride: self.stride,
            padding: self.padding,
            c: self.c,
            density: self.get_density(),
        }
    }

    pub fn get_density(&self) -> Option<Density> {
        match (self.mask, self.peak) {
            (Some(Mask::Gaussian(gaussian)), Some(peak)) => Some(Density::Peak(gaussian, peak)),
            _ => self.sigma.map(Density::Sigma),
        }
    }
}

/// Returns the mask and its optional `peak`.
fn read_mask(field: Field) -> EvalResult<(Mask, Option<f64>)> {
    let names = ["snip", "random", "gaussian"];
    field.read_call("mask", &names, |name, fields| match name {
        "snip" => Some((Mask::Snip, None)),
        "random" => Some((Mask::Random, None)),
        _ => {
            let peak = fields.read_argument("peak", Field::to_fraction);
            let example = "gaussian(peak: 0.5, width: 2)";
            let width =
                fields.read_required("width", example, |f| f.to_real(Gaussian::WIDTH_RANGE))?;
            Some((Mask::Gaussian(Gaussian { width }), peak))
        }
    })
}

/// The properties of an `input` statement.
#[derive(Clone, Copy, Debug)]
pub struct InputSettings {
    /// `None` after an error.
    pub shape: Option<Shape>,
    pub field: Option<f64>,
    pub rf: Option<f64>,
}

impl InputSettings {
    pub fn from_fields(fields: &mut Fields) -> Self {
        Self {
            shape: fields.read_required("shape", "{ shape: [3, 32, 32] }", read_shape),
            field: fields.read_field("field", |field| field.to_real(1.0..=1e6)),
            rf: fields.read_field("rf", read_measurement),
        }
    }

    /// An input that resizes an imported one inherits `field` and `rf`.
    pub fn inherit_fields(self, imported: Self) -> Self {
        let (field, rf) = (self.field.or(imported.field), self.rf.or(imported.rf));
        Self { field, rf, ..self }
    }
}

fn read_shape(field: Field) -> EvalResult<Shape> {
    let [channels, height, width] = field.to_tuple("[3, 32, 32]")?;
    Ok(Shape {
        channels: read_channels(channels)?,
        height: read_side(height)?,
        width: read_side(width)?,
    })
}

/// Returns a readout without sources.
pub fn read_readout(fields: &mut Fields) -> Readout {
    let names = [list_stage_names(), vec!["conv", "dense"]].concat();
    let read_stage = |field: Field| field.read_call("stage", &names, read_readout_stage);
    Readout {
        sources: Vec::new(),
        classes: fields.read_value("classes", 10, read_channels),
        stages: fields.read_value("stages", Vec::new(), |f| read_sequence(f, read_stage)),
    }
}

/// Reads a list whose length is limited, because it may be copied into every layer.
pub fn read_sequence<T>(field: Field, read: impl Fn(Field) -> EvalResult<T>) -> EvalResult<Vec<T>> {
    if field.value.flatten_items().len() > MAX_STAGES {
        return field.reject_value(&format!("a list of at most {MAX_STAGES}"), "shorten it");
    }
    field.map_items(read)
}

fn read_channels(field: Field) -> EvalResult<usize> {
    field.to_count(1..=MAX_CHANNELS)
}

pub fn read_side(field: Field) -> EvalResult<usize> {
    field.to_count(1..=MAX_SIDE)
}

/// Reads a kernel size or a stride.
fn read_window_size(field: Field) -> EvalResult<usize> {
    field.to_count(1..=MAX_WINDOW)
}

pub fn read_padding(field: Field) -> EvalResult<usize> {
    field.to_count(0..=MAX_WINDOW)
}

pub fn build_window(
    kernel: Option<usize>,
    stride: Option<usize>,
    padding: Option<usize>,
) -> Window {
    let window = Window::with_same_padding(kernel.unwrap_or(1), stride.unwrap_or(1));
    let padding = padding.unwrap_or(window.padding);
    Window { padding, ..window }
}

fn list_stage_names() -> Vec<&'static str> {
    let mut names = vec!["batchnorm", "relu", "dropout", "maxpool", "avgpool"];
    names.extend(Elementwise::iter_operators().map(Elementwise::get_name));
    names
}

fn read_stages(field: Field) -> EvalResult<Vec<Stage>> {
    let names = list_stage_names();
    read_sequence(field, |item| item.read_call("stage", &names, read_stage))
}

fn read_stage(name: &str, fields: &mut Fields) -> Option<Stage> {
    let read_probability = |field: Field| field.to_real(0.0..1.0);
    Some(match name {
        "batchnorm" => Stage::BatchNorm,
        "relu" => Stage::Relu,
        "dropout" => Stage::Dropout(fields.read_required("p", "dropout(0.5)", read_probability)?),
        "maxpool" => Stage::Pool(Pooling::Max, read_pool_window(fields)?),
        "avgpool" => Stage::Pool(Pooling::Average, read_pool_window(fields)?),
        _ => Stage::Elementwise(Elementwise::from_name(name)?),
    })
}

/// Returns `Some(None)` for global pooling.
fn read_pool_window(fields: &mut Fields) -> Option<Option<Window>> {
    let kernel = fields.read_required("kernel", "maxpool(2)", |f| match f.value.as_word() {
        Some(_) => f.to_choice(&[("global", None)]),
        None => read_window_size(f).map(Some),
    });
    if kernel == Some(None) {
        return Some(None);
    }
    let kernel = kernel.flatten();
    let stride = fields.read_argument("stride", read_window_size).or(kernel);
    // As in PyTorch: with more padding, a window could contain only padding.
    let max_padding = kernel.map_or(MAX_WINDOW, |kernel| kernel / 2);
    let padding = fields.read_argument("padding", |field| field.to_count(0..=max_padding));
    Some(Some(build_window(
        Some(kernel?),
        stride,
        padding.or(Some(0)),
    )))
}

fn read_readout_stage(name: &str, fields: &mut Fields) -> Option<ReadoutStage> {
    match name {
        "dense" => {
            let units = fields.read_required("units", "dense(512)", read_channels)?;
            Some(ReadoutStage::Dense { units })
        }
        "conv" => {
            let channels = fields.read_required("channels", "conv(64)", read_channels);
            let kernel = fields.read_argument("kernel", read_window_size);
            let stride = fields.read_field("stride", read_window_size);
            let window = build_window(kernel, stride, fields.read_field("padding", read_padding));
            channels.map(|channels| ReadoutStage::Conv { channels, window })
        }
        _ => read_stage(name, fields).map(ReadoutStage::Plain),
    }
}
