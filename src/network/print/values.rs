//! Prints property values, stages and recipes in source syntax.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use crate::network::elements::{Pooling, ReadoutStage, Stage};
use crate::network::geometry::Window;
use crate::network::path::quote_name;
use crate::network::recipe::{Optimizer, Recipe, Rule, Schedule};

pub type Properties = Vec<(&'static str, String)>;

/// Formats `items` as `[a, b]`.
pub fn format_array(items: &[impl Display]) -> String {
    format!("[{}]", items.iter().format(", "))
}

/// Returns the shortest text that parses back to `value`.
pub fn format_number(value: f64) -> String {
    format!("{value:?}").trim_end_matches(".0").into()
}

/// Formats ` { name: value, … }`, or an empty string if there are no properties.
pub fn format_block(properties: &Properties) -> String {
    match format_arguments(properties).strip_prefix(',') {
        Some(pairs) => format!(" {{{pairs} }}"),
        None => String::new(),
    }
}

/// Formats `, name: value` for each property.
fn format_arguments(properties: &Properties) -> String {
    let format_pair = |(name, value): &(&str, String)| format!(", {name}: {value}");
    properties.iter().map(format_pair).collect()
}

/// Lists the properties of `window` that differ from `default`.
fn list_non_default(window: Window, default: Window) -> Properties {
    let values = [
        ("kernel", window.kernel, default.kernel),
        ("stride", window.stride, default.stride),
        ("padding", window.padding, default.padding),
    ];
    let changed = (values.into_iter()).filter(|(_, value, default)| value != default);
    Vec::from_iter(changed.map(|(name, value, _)| (name, value.to_string())))
}

pub fn list_conv_properties(window: Window) -> Properties {
    list_non_default(window, Window::new(1, 1, window.kernel / 2))
}

impl Display for Stage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BatchNorm => f.write_str("batchnorm"),
            Self::Relu => f.write_str("relu"),
            Self::Elementwise(operator) => f.write_str(operator.get_name()),
            Self::Dropout(probability) => write!(f, "dropout({})", format_number(probability)),
            Self::Pool(pooling, window) => {
                let name = match pooling {
                    Pooling::Max => "maxpool",
                    Pooling::Average => "avgpool",
                };
                let Some(window @ Window { kernel, .. }) = window else {
                    return write!(f, "{name}(global)");
                };
                let properties = list_non_default(window, Window::new(kernel, kernel, 0));
                write!(f, "{name}({kernel}{})", format_arguments(&properties))
            }
        }
    }
}

impl Display for ReadoutStage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Plain(stage) => stage.fmt(f),
            Self::Conv { channels, window } => {
                let arguments = format_arguments(&list_conv_properties(window));
                write!(f, "conv({channels}{arguments})")
            }
            Self::Dense { units } => write!(f, "dense({units})"),
        }
    }
}

impl Display for Recipe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "train {} {{", quote_name(&self.name))?;
        writeln!(f, "  data: {}", quote_name(&self.data))?;
        writeln!(f, "  epochs: {}\n  batch: {}", self.epochs, self.batch)?;
        writeln!(f, "  optimizer: {}", self.optimizer)?;
        writeln!(f, "  schedule: {}", self.schedule)?;
        if let Some(augment) = &self.augment {
            writeln!(f, "  augment: {}", format_array(augment))?;
        }
        writeln!(f, "}}")
    }
}

impl Display for Optimizer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [lr, weight_decay] = [self.lr, self.weight_decay].map(format_number);
        match self.rule {
            Rule::Sgd { momentum } => {
                write!(f, "sgd(lr: {lr}, momentum: {}", format_number(momentum))?
            }
            Rule::Adam {
                beta1,
                beta2,
                epsilon,
                decoupled,
            } => {
                let name = if decoupled { "adamw" } else { "adam" };
                let [beta1, beta2, eps] = [beta1, beta2, epsilon].map(format_number);
                write!(f, "{name}(lr: {lr}, betas: [{beta1}, {beta2}], eps: {eps}")?
            }
        }
        write!(f, ", weight_decay: {weight_decay})")
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Constant => f.write_str("constant"),
            Self::Step { every, factor } => {
                write!(f, "step(every: {every}, factor: {})", format_number(factor))
            }
            Self::Cosine => f.write_str("cosine"),
            Self::OneCycle => f.write_str("onecycle"),
        }
    }
}
