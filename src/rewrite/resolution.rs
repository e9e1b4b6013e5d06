//! Layer resolutions, and the pools that convert between them.

use crate::network::{Connection, Network, Pooling, Shape, Stage, Window};

/// The map that a layer's convolutions output, before any pool in its `after`.
#[derive(Clone, Copy)]
pub struct Resolution {
    /// The maximum cumulative stride over all paths.
    pub stride: usize,
    pub map: Shape,
}

/// Returns each layer's resolution, indexed by layer id.
pub fn compute_layer_resolutions(network: &Network) -> Vec<Resolution> {
    let map = network.get_shape(network.get_input());
    let mut resolutions = vec![Resolution { stride: 1, map }; network.layers().len()];
    let inbound = network.get_draft().list_inbound();
    for &id in network.get_sorted_layers() {
        let inputs = inbound[id].iter().map(|&id| {
            let connection = network.get_connection(id);
            resolutions[connection.source]
                .apply_stages(&network.layer(connection.source).after)
                .apply_stages(&connection.before)
                .apply_window(connection.window)
        });
        if let Some(coarsest) = inputs.max_by_key(|input| input.stride) {
            resolutions[id] = coarsest;
        }
    }
    resolutions
}

/// Returns the input and output of a connection's convolution, with strides relative to its source.
pub fn compute_conv_resolutions(network: &Network, connection: &Connection) -> [Resolution; 2] {
    let map = network.get_shape(connection.source);
    let input = Resolution { stride: 1, map }.apply_stages(&connection.before);
    [input, input.apply_window(connection.window)]
}

impl Resolution {
    fn apply_window(self, window: Window) -> Self {
        Self {
            stride: self.stride.saturating_mul(window.stride),
            map: window.infer_shape(self.map).expect("shapes are validated"),
        }
    }

    fn apply_stages(self, stages: &[Stage]) -> Self {
        stages.iter().fold(self, |input, &stage| Self {
            stride: input.stride.saturating_mul(match stage {
                Stage::Pool(_, Some(window)) => window.stride,
                Stage::Pool(_, None) => input.map.get_longest_side(),
                _ => 1,
            }),
            map: stage.infer_shape(input.map).expect("shapes are validated"),
        })
    }
}

/// Finds an average pool from the map size of `from` to that of `to`, preferring one that covers
/// every pixel. Returns no stages if the sizes are equal, and `None` if no such pool exists.
pub fn find_pool(from: Shape, to: Shape, stride: usize) -> Option<Vec<Stage>> {
    if from.has_same_map_size(to) {
        return Some(Vec::new());
    }
    let axes = [[from.height, to.height], [from.width, to.width]];
    let stride = stride.min(from.get_longest_side());
    let mut windows = (stride..=2 * from.get_longest_side()).filter_map(|kernel| {
        let overhang = |[from, to]: [usize; 2]| ((to - 1) * stride + kernel).saturating_sub(from);
        let padding = axes.map(overhang).into_iter().max()?.div_ceil(2);
        let window = Window::new(kernel, stride, padding);
        (padding <= kernel / 2 && window.infer_shape(from)?.has_same_map_size(to)).then_some(window)
    });
    let covers_input = |window: &Window| {
        let extent = |to: usize| (to - 1) * stride + window.kernel - window.padding;
        axes.iter().all(|&[from, to]| extent(to) >= from)
    };
    let window = (windows.clone().find(covers_input)).or_else(|| windows.next())?;
    Some(vec![Stage::Pool(Pooling::Average, Some(window))])
}

/// Calls [`find_pool`] with the strides nearest to the ratio of the two sizes.
pub fn find_pool_between(from: Shape, to: Shape) -> Option<Vec<Stage>> {
    let ratio = from.get_longest_side() as f64 / to.get_longest_side() as f64;
    let mut strides = [ratio.round(), ratio.ceil(), ratio.floor()].into_iter();
    strides.find_map(|stride| find_pool(from, to, (stride as usize).max(1)))
}

pub fn remove_pools(stages: &[Stage]) -> Vec<Stage> {
    let is_retained = |stage: &Stage| !matches!(stage, Stage::Pool(..));
    stages.iter().copied().filter(is_retained).collect()
}
