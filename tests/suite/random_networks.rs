//! Seeded random networks, as `.net` text: small, and with every edge case of the language.

use std::fmt::Write;

use netc::internals::random::Key;
use netc::network::{Network, Window};

/// A sequential generator on top of the counter-based keys.
pub struct TestRng {
    key: Key,
    counter: u64,
}

impl TestRng {
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self {
            key: Key::new(seed).fold_name(purpose),
            counter: 0,
        }
    }

    fn draw_key(&mut self) -> Key {
        self.counter += 1;
        self.key.fold_index(self.counter)
    }

    /// Uniform in `low..=high`.
    pub fn draw_integer(&mut self, low: usize, high: usize) -> usize {
        low + self.draw_key().sample_index(high - low + 1)
    }

    pub fn draw_float(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.draw_key().sample_uniform()
    }

    pub fn draw_bool(&mut self, probability: f32) -> bool {
        self.draw_key().sample_uniform() < probability
    }

    pub fn choose_item<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.draw_key().sample_index(items.len())].clone()
    }
}

/// Height and width.
type Size = [usize; 2];

/// The maximum side of a feature map, whatever the padding.
const MAX_SIDE: usize = 20;

#[derive(Clone, Copy)]
enum Stage {
    Text(&'static str),
    Pool(&'static str, Option<Window>),
}

impl Stage {
    fn compute_output_size(self, size: Size) -> Option<Size> {
        match self {
            Self::Text(_) => Some(size),
            Self::Pool(_, None) => Some([1, 1]),
            Self::Pool(_, Some(window)) => apply_window(window, size),
        }
    }

    fn to_source(self) -> String {
        match self {
            Self::Text(text) => text.into(),
            Self::Pool(name, None) => format!("{name}(global)"),
            Self::Pool(
                name,
                Some(Window {
                    kernel,
                    stride,
                    padding,
                }),
            ) => {
                format!("{name}({kernel}, stride: {stride}, padding: {padding})")
            }
        }
    }
}

fn apply_window(window: Window, [height, width]: Size) -> Option<Size> {
    Some([
        window.compute_output_size(height)?,
        window.compute_output_size(width)?,
    ])
}

fn apply_stages(stages: &[Stage], size: Size) -> Option<Size> {
    stages
        .iter()
        .try_fold(size, |size, stage| stage.compute_output_size(size))
}

fn format_stages(stages: &[Stage]) -> String {
    let stages: Vec<_> = stages.iter().map(|stage| stage.to_source()).collect();
    format!("[{}]", stages.join(", "))
}

/// The input, a layer, or the sibling streams of one layer.
#[derive(Clone)]
struct Node {
    name: String,
    streams: Option<usize>,
    size: Size,
}

struct Generator {
    rng: TestRng,
    text: String,
    nodes: Vec<Node>,
    /// Whether a layer may still have over 100 channels. One such layer keeps tests fast.
    allows_wide: bool,
}

impl Generator {
    fn draw_channels(&mut self) -> usize {
        if self.allows_wide && self.rng.draw_bool(0.5) {
            self.allows_wide = false;
            return self.rng.draw_integer(101, 140);
        }
        let maximum = self.rng.choose_item(&[3, 8, 8, 15, 27]);
        self.rng.draw_integer(1, maximum)
    }

    fn draw_stage(&mut self, size: Size) -> Stage {
        let pool = self.rng.choose_item(&["maxpool", "avgpool"]);
        let stage = match self.rng.draw_integer(0, 19) {
            0..=5 => Stage::Text("batchnorm"),
            6..=11 => Stage::Text("relu"),
            12..=14 => Stage::Text(self.rng.choose_item(&[
                "dropout(0.1)",
                "dropout(0.25)",
                "dropout(0.5)",
            ])),
            15 => Stage::Pool(pool, None),
            _ => {
                let kernel = self.rng.choose_item(&[1, 2, 2, 3, 3, 4]);
                let (stride, padding) = (
                    self.rng.choose_item(&[1, 1, 2, 2, 3]),
                    self.rng.draw_integer(0, kernel / 2),
                );
                Stage::Pool(
                    pool,
                    Some(Window {
                        kernel,
                        stride,
                        padding,
                    }),
                )
            }
        };
        match stage.compute_output_size(size) {
            Some(_) => stage,
            None => self.draw_stage(size),
        }
    }

    /// Half of the lists come from `common`, which the compiler fuses. The rest are in any order.
    fn draw_stages(&mut self, size: Size, common: &[&[&'static str]]) -> Vec<Stage> {
        if self.rng.draw_bool(0.5) {
            return self
                .rng
                .choose_item(common)
                .iter()
                .map(|text| Stage::Text(text))
                .collect();
        }
        let mut stages = Vec::new();
        for _ in 0..self.rng.draw_integer(0, 4) {
            stages.push(self.draw_stage(apply_stages(&stages, size).unwrap()));
        }
        stages
    }

    /// Any window that fits: even, strided, wider than the map, or padded past its own width.
    fn draw_window(&mut self, size: Size) -> (Window, Size) {
        let kernel = self.rng.choose_item(&[1, 1, 1, 2, 3, 3, 3, 4, 5, 6, 7, 11]);
        let stride = self.rng.choose_item(&[1, 1, 1, 1, 2, 2, 3, 4]);
        let padding = if self.rng.draw_bool(0.6) {
            kernel / 2
        } else {
            self.rng.draw_integer(0, kernel + 1)
        };
        let window = Window {
            kernel,
            stride,
            padding,
        };
        let max_side = MAX_SIDE.min(size[0].max(size[1]) + 4);
        match apply_window(window, size) {
            Some(output) if output.iter().all(|&side| side <= max_side) => (window, output),
            _ => self.draw_window(size),
        }
    }

    fn add_connection(&mut self, source: &Node, target: &Node, window: Window) {
        let Window {
            kernel,
            stride,
            padding,
        } = window;
        let mut properties = format!("kernel: {kernel}, stride: {stride}, padding: {padding}");
        if self.rng.draw_bool(0.3) {
            write!(
                properties,
                ", c: {}",
                self.rng.choose_item(&[0.1, 0.4, 0.5, 0.8])
            )
            .unwrap();
        }
        if self.rng.draw_bool(0.4) {
            write!(
                properties,
                ", sigma: {}",
                self.rng.choose_item(&[0.02, 0.1, 0.3, 0.6, 0.9])
            )
            .unwrap();
        }
        let (source_name, target_name) = (&source.name, &target.name);
        match source.streams {
            Some(streams) if target.streams == source.streams => writeln!(
                self.text,
                "for i in 0..{streams} {{\n  {source_name}[i] -> {target_name}[i] {{ {properties} }}\n}}"
            ),
            _ => writeln!(self.text, "{source_name} -> {target_name} {{ {properties} }}"),
        }
        .unwrap();
    }

    fn add_layer(&mut self) {
        let earlier = self.nodes.clone();
        let first = if self.rng.draw_bool(0.8) {
            earlier.last().unwrap().clone()
        } else {
            self.rng.choose_item(&earlier)
        };
        let before = match self.rng.draw_bool(0.55) {
            true => self.draw_stages(first.size, &[&["batchnorm", "relu"]]),
            false => Vec::new(),
        };
        let (window, size) = self.draw_window(apply_stages(&before, first.size).unwrap());
        let after = self.draw_stages(
            size,
            &[
                &["batchnorm", "relu"],
                &["batchnorm", "relu"],
                &["relu"],
                &[],
            ],
        );
        let streams = match first.streams {
            Some(_) if self.rng.draw_bool(0.5) => first.streams,
            _ => self
                .rng
                .draw_bool(0.25)
                .then(|| self.rng.draw_integer(2, 5)),
        };
        let channels = if streams.is_some() {
            self.rng.draw_integer(1, 7)
        } else {
            self.draw_channels()
        };
        let node = Node {
            name: format!("l{}", earlier.len()),
            streams,
            size: apply_stages(&after, size).unwrap(),
        };
        writeln!(
            self.text,
            "layer {}{} {{ channels: {channels}, combine: {}{}, before: {}, after: {} }}",
            node.name,
            streams.map_or(String::new(), |streams| format!("[{streams}]")),
            self.rng.choose_item(&["mean", "sum"]),
            self.rng
                .choose_item(&["", "", ", bias: true", ", bias: false"]),
            format_stages(&before),
            format_stages(&after),
        )
        .unwrap();
        self.add_connection(&first, &node, window);
        for other in earlier.iter().filter(|other| other.name != first.name) {
            let Some(input) = apply_stages(&before, other.size).filter(|_| self.rng.draw_bool(0.7))
            else {
                continue;
            };
            let mut windows = (0..60).map(|_| self.draw_window(input));
            if let Some((window, _)) = windows.find(|&(_, output)| output == size) {
                self.add_connection(other, &node, window);
            }
        }
        self.nodes.push(node);
    }

    fn add_readout(&mut self) {
        let last = self.nodes.pop().unwrap();
        let mut size = last.size;
        let others = self
            .nodes
            .iter()
            .filter(|node| node.size == size && self.rng.draw_bool(0.7));
        let mut sources: Vec<_> = others.map(|node| node.name.clone()).collect();
        sources.insert(self.rng.draw_integer(0, sources.len()), last.name);
        let mut stages = Vec::new();
        for _ in 0..self.rng.draw_integer(0, 5) {
            stages.push(match self.rng.draw_integer(0, 5) {
                0 => {
                    let kernel = self.rng.draw_integer(1, 4);
                    size = apply_window(
                        Window {
                            kernel,
                            stride: 1,
                            padding: kernel / 2,
                        },
                        size,
                    )
                    .unwrap();
                    format!("conv({}, kernel: {kernel})", self.draw_channels())
                }
                1 => {
                    size = [1, 1];
                    format!("dense({})", self.draw_channels())
                }
                _ => {
                    let stage = self.draw_stage(size);
                    size = stage.compute_output_size(size).unwrap();
                    stage.to_source()
                }
            });
        }
        let (sources, stages) = (sources.join(", "), stages.join(", "));
        let classes = self.rng.choose_item(&[2, 3, 7, 10, 19]);
        writeln!(
            self.text,
            "readout {sources} {{ classes: {classes}, stages: [{stages}] }}"
        )
        .unwrap();
    }
}

/// Generates the `.net` program of `seed`.
pub fn generate_source(seed: u64) -> String {
    let mut rng = TestRng::new(seed, "network");
    let allows_wide = rng.draw_bool(0.15);
    let max_side = if allows_wide {
        4
    } else {
        rng.choose_item(&[5, 8, 8, 15])
    };
    let size = [rng.draw_integer(1, max_side), rng.draw_integer(2, max_side)];
    let text = format!(
        "input image {{ shape: [{}, {}, {}] }}\n",
        rng.draw_integer(1, 4),
        size[0],
        size[1]
    );
    let nodes = vec![Node {
        name: "image".into(),
        streams: None,
        size,
    }];
    let mut generator = Generator {
        rng,
        text,
        nodes,
        allows_wide,
    };
    for _ in 0..generator.rng.draw_integer(1, 4) {
        generator.add_layer();
    }
    generator.add_readout();
    generator.text
}

pub fn parse_network(text: &str) -> Network {
    match netc::source::parse("random.net", text) {
        Ok(loaded) => loaded.network,
        Err(errors) => panic!("{text}\n{}", errors.render(false)),
    }
}
