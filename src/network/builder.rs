//! Builds a network in Rust, with the defaults and validation of a `.net` file.

use super::checked::Network;
use super::draft::Draft;
use super::elements::{Combine, Connection, Layer, LayerId, Mask, ReadoutStage, Stage};
use super::geometry::{Shape, Window};
use super::path::{LayerPath, join_path};
use super::recipe::Recipe;
use crate::diagnostic::Diagnostics;

/// Collects layers and connections. [`Builder::readout`] validates them.
///
/// ```
/// use netc::network::{Builder, Connection, Layer, Pooling, ReadoutStage, Stage};
///
/// let mut builder = Builder::new("retina", [3, 32, 32]);
/// let l4 = builder.add(Layer::new("L4", 16).in_area("V1"));
/// let l23 = builder.add(Layer::new("L23", 32).in_area("V1"));
/// builder.connect(Connection::new(builder.input(), l4).with_kernel(5).with_stride(2));
/// builder.connect(Connection::new(l4, l23).with_kernel(3).with_sigma(0.5));
/// let pool = ReadoutStage::Plain(Stage::Pool(Pooling::Average, None));
/// let network = builder.readout([l23], 10, [pool])?;
///
/// let text = "input retina { shape: [3, 32, 32] }
///             area V1 {
///               layer L4 { channels: 16 }
///               layer L23 { channels: 32 }
///             }
///             retina -> V1.L4 { kernel: 5, stride: 2 }
///             V1.L4 -> V1.L23 { kernel: 3, sigma: 0.5 }
///             readout V1.L23 { classes: 10, stages: [avgpool(global)] }";
/// assert_eq!(network.to_string(), netc::source::parse("v1.net", text)?.network.to_string());
/// # Ok::<(), netc::source::Diagnostics>(())
/// ```
///
/// An error produces the same diagnostic as `netc check`, without a source location:
///
/// ```
/// use netc::network::{Builder, Connection, Layer};
///
/// let mut builder = Builder::new("retina", [3, 32, 32]);
/// let [a, b] = ["a", "b"].map(|name| builder.add(Layer::new(name, 4)));
/// for (source, target) in [(builder.input(), a), (a, b), (b, a)] {
///     builder.connect(Connection::new(source, target));
/// }
/// let diagnostics = builder.readout([b], 10, []).unwrap_err();
/// assert!(diagnostics.render(false).contains("a cycle"));
/// ```
#[derive(Clone, Debug)]
pub struct Builder(Draft);

impl Builder {
    /// Creates a builder whose input layer is called `input`.
    pub fn new(input: &str, [channels, height, width]: [usize; 3]) -> Self {
        let mut input = Layer::new(join_path("", input), channels);
        input.after.clear();
        Self(Draft {
            layers: vec![input],
            input_shape: Shape::new(channels, height, width),
            ..Draft::default()
        })
    }

    pub fn input(&self) -> LayerId {
        self.0.input
    }

    pub fn add(&mut self, layer: Layer) -> LayerId {
        self.0.add_layer(layer)
    }

    pub fn connect(&mut self, connection: Connection) {
        self.0.connections.push(connection);
    }

    /// The first recipe is the default.
    pub fn add_recipe(&mut self, recipe: Recipe) {
        self.0.recipes.push(recipe);
    }

    /// Sets the readout, and validates the network.
    pub fn readout(
        mut self,
        sources: impl Into<Vec<LayerId>>,
        classes: usize,
        stages: impl Into<Vec<ReadoutStage>>,
    ) -> Result<Network, Diagnostics> {
        self.0.readout.sources = sources.into();
        self.0.readout.classes = classes;
        self.0.readout.stages = stages.into();
        self.0.build()
    }
}

impl Layer {
    /// Moves the layer, with its current area if it has one, into `area`.
    pub fn in_area(self, area: &str) -> Self {
        let scope = join_path("", area);
        let inner = self.area.as_ref().map(|inner| format!("{scope}.{inner}"));
        Self {
            name: format!("{scope}.{}", LayerPath::from_path(&self.name).to_path()),
            area: inner.or(Some(scope)),
            ..self
        }
    }

    /// Also enables the bias, unless `stages` starts with batch norm.
    pub fn with_after(mut self, stages: impl Into<Vec<Stage>>) -> Self {
        self.after = stages.into();
        self.bias = self.needs_bias();
        self
    }

    pub fn with_combine(self, combine: Combine) -> Self {
        Self { combine, ..self }
    }
}

impl Connection {
    /// Also sets the padding to `kernel / 2`.
    pub fn with_kernel(mut self, kernel: usize) -> Self {
        self.window = Window::with_same_padding(kernel, self.window.stride);
        self
    }

    pub fn with_stride(mut self, stride: usize) -> Self {
        self.window.stride = stride;
        self
    }

    /// Must follow [`Connection::with_kernel`], which resets the padding.
    pub fn with_padding(mut self, padding: usize) -> Self {
        self.window.padding = padding;
        self
    }

    pub fn with_c(self, c: f64) -> Self {
        Self { c, ..self }
    }

    pub fn with_sigma(self, sigma: f64) -> Self {
        Self { sigma, ..self }
    }

    pub fn with_mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    pub fn with_before(mut self, stages: impl Into<Vec<Stage>>) -> Self {
        self.before = stages.into();
        self
    }
}
