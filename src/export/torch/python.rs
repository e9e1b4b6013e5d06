//! The text of `model.py`: a fixed prelude, and then the network as calls to it.

use std::collections::BTreeMap;

use twox_hash::XxHash3_64;

use super::modules::{Modules, format_boolean, format_items, quote_string};
use super::paths::list_module_paths;
use crate::train::Model;

/// The source of a self-contained module whose `load()` returns the `nn.Module`.
pub fn generate_source(model: &Model) -> String {
    let (modules, network) = (Modules::new(model), &model.network);
    let paths = list_module_paths(network);
    let (mut names, mut areas) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for &id in network.get_live_layers() {
        let (layer, path) = (network.layer(id), quote_string(&paths[id.to_index()]));
        names.push(format!("{}: {path}", quote_string(&layer.name)));
        if let Some(area) = &layer.area {
            areas.entry(area).or_default().push(path);
        }
    }
    let areas = areas
        .into_iter()
        .map(|(area, paths)| format!("{}: [{}]", quote_string(area), paths.join(", ")));
    let (names, areas) = (format_items(1, names), format_items(1, areas));
    let classes = format_items(1, model.classes.iter().map(|class| quote_string(class)));
    let layers = format_items(3, modules.layers);
    let stages = format_items(4, modules.readout_stages);
    let (sources, classifier) = (modules.readout_sources.join(", "), modules.classifier);
    let formulas = String::from_iter(modules.formulas);
    let (prelude, input) = (include_str!("prelude.py"), model.input());
    let input_shape = (input.channels, input.height, input.width);
    let options = model.get_image_options();
    let (centre, crop) = (options.centre, format_boolean(options.crop));
    let ([red, green, blue], bit_depth) = (options.background, options.bit_depth);
    let bit_depth = bit_depth.map_or("None".into(), |bits| bits.to_string());
    let (weights, normalisation) = (model.compute_weights_digest(), &model.normalisation);
    let identity = format!("{network}{weights}{normalisation:?}{options:?}");
    let digest = XxHash3_64::oneshot(identity.as_bytes());
    format!(
        r#"{prelude}

# Channels, height, width.
INPUT_SHAPE = {input_shape:?}

# The central fraction of an image's sides that is used.
CENTRE = {centre:?}

# Whether an image is cropped to the input's proportions, rather than padded.
CROP = {crop}

# The colour of padding, and the colour that alpha is composited on.
BACKGROUND = ({red}, {green}, {blue})

# The significant bits of images that store more than 8.
BIT_DEPTH: int | None = {bit_depth}

CLASSES = [{classes}]

# The submodule of each layer in the .net file.
LAYERS = {{{names}}}

# The submodules of each area.
AREAS = {{{areas}}}
{formulas}


class Network{digest:016X}(Network):
    """Named after the exported weights, since Brain-Score's default cache key is the class name."""


def preprocess(image: "Image", centre: float = CENTRE, crop: bool = CROP, bit_depth: int | None = BIT_DEPTH) -> Tensor:
    """A Pillow image as netc evaluates it: [channels, height, width] in 0..1."""
    return frame_image(convert_to_rgb(image, BACKGROUND, bit_depth), INPUT_SHAPE, centre, crop, BACKGROUND)


def preprocess_files(paths: Iterable[str | Path]) -> "NDArray[np.float32]":
    """Image files as netc evaluates them: [images, channels, height, width] in 0..1."""
    return load_batch(paths, preprocess)


def load(weights: str | Path | None = None) -> Network:
    """The network in evaluation mode, with the weights beside this file unless others are given."""
    return Network{digest:016X}(
        layers={{{layers}}},
        readout=Readout(
            sources=[{sources}],
            stages=[{stages}],
        ),
        classifier={classifier},
    )._load_weights(weights)
"#
    )
}
