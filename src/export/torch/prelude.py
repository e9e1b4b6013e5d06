"""A network exported by netc. It needs only torch and safetensors.

    model = load()
    logits = model(images)  # floats in 0..1, [images, channels, height, width]

The network normalises them itself. `preprocess(image)` makes one such image from Pillow's, and
`preprocess_files(paths)` makes a batch, as Brain-Score's `PytorchWrapper` needs.
Each layer is a submodule, which `model.get_submodule(LAYERS[name])` gives for a forward hook.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from torch import Tensor, nn

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

Triple = tuple[int, int, int]
Quadruple = tuple[int, int, int, int]

# Modules refer to these by name, because a lambda cannot be pickled.
FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {}


def convert_to_rgb(image: "Image", background: Triple, bit_depth: int | None) -> "Image":
    """Rotates the image upright, scales it to 8 bits, and composites its alpha on `background`."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Over 8 bits, which `convert` would clip.
        is_integer, image = image.mode != "F", image.convert("F")
        white = 2**bit_depth - 1 if bit_depth else 65535 if is_integer else 1
        values = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.float32)
        low, high = float(values.min()), float(values.max())
        is_nearly_black = is_integer and not bit_depth and 0 < high <= white / 4
        if is_nearly_black or not -white / 510 <= low <= high <= white + white / 510:
            raise ValueError(f"the image's values range from {low:g} to {high:g}, but white is {white}; set bit_depth")
        image = image.point(lambda value: value * (255 / white) + 0.5)
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")


def frame_image(image: "Image", shape: Triple, centre: float, crop: bool, background: Triple) -> Tensor:
    """Scales the `centre` fraction of an RGB image to fill `shape` if `crop`, or else to fit inside it."""
    from PIL import Image

    channels, height, width = shape
    if crop:
        scale = centre * min(image.width / width, image.height / height)
        size, window = (width, height), (scale * width, scale * height)
    else:
        scale = min(width / image.width, height / image.height)
        size = (max(int(scale * image.width + 0.5), 1), max(int(scale * image.height + 0.5), 1))
        window = (centre * image.width, centre * image.height)
    left, top = max(image.width - window[0], 0) / 2, max(image.height - window[1], 0) / 2
    scaled = image.resize(size, Image.Resampling.BILINEAR, (left, top, image.width - left, image.height - top))
    canvas = Image.new("RGB", (width, height), background)
    canvas.paste(scaled, ((width - size[0]) // 2, (height - size[1]) // 2))
    pixels = bytearray(canvas.convert("L" if channels == 1 else "RGB").tobytes())
    return torch.frombuffer(pixels, dtype=torch.uint8).reshape(height, width, -1).permute(2, 0, 1) / 255


def load_batch(paths: Iterable[str | Path], transform: Callable[["Image"], Tensor]) -> "NDArray[np.float32]":
    """Opens and transforms each file, and stacks the results."""
    from PIL import Image

    images = []
    for path in paths:
        with Image.open(path) as image:
            images.append(transform(image))
    return torch.stack(images).numpy()


def compute_identifier(model: nn.Module) -> str:
    """A cache key that changes with this file and with the model's current weights."""
    weights = save({key: value.contiguous() for key, value in model.state_dict().items()})
    return f"netc-{hashlib.sha256(Path(__file__).read_bytes() + weights).hexdigest()[:16]}"


class Input(nn.Module):
    """Normalises by the training set's statistics."""

    sources = ()
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean[:, None, None]) / self.deviation[:, None, None]


class Conv(nn.Module):
    """A convolution without the taps that only read padding, which is (left, right, top, bottom).

    A masked weight is zero and gets no gradient, so it stays zero in further training.
    """

    mask: Tensor | None

    def __init__(
        self, shape: Quadruple, stride: int, padding: Quadruple, masked: bool = False, bias: bool = False
    ) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        self.weight = nn.Parameter(torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(shape[0])) if bias else None
        self.register_buffer("mask", torch.zeros(shape, dtype=torch.uint8) if masked else None)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.mask is None else self.weight * self.mask
        left, right, top, bottom = self.padding
        if (left, top) == (right, bottom):
            return F.conv2d(x, weight, self.bias, self.stride, (top, left))
        return F.conv2d(F.pad(x, self.padding), weight, self.bias, self.stride)


class Connection(nn.Module):
    """conv(before(the source's channels, or a subset of them))."""

    channels: Tensor | None

    def __init__(self, source: str, conv: Conv, subset: bool = False, before: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.source, self.before, self.conv = source, nn.Sequential(*before), conv
        self.register_buffer("channels", torch.arange(conv.weight.shape[1]) if subset else None)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.conv(self.before(x if self.channels is None else x.index_select(1, self.channels)))
        return output


class Layer(nn.Module):
    """after(mean or sum of the inbound connections + bias)."""

    def __init__(self, *inbound: Connection, mean: bool, bias: bool, after: Sequence[nn.Module]) -> None:
        super().__init__()
        self.sources = [connection.source for connection in inbound]
        self.divisor = len(inbound) if mean else 1
        self.inbound = nn.ModuleList(inbound)
        self.bias = nn.Parameter(torch.zeros(len(inbound[0].conv.weight))) if bias else None
        self.after = nn.Sequential(*after)

    def forward(self, *maps: Tensor) -> Tensor:
        x, *others = (connection(source) for connection, source in zip(self.inbound, maps))
        x = sum(others, x)
        if self.divisor > 1:
            x = x / self.divisor
        output: Tensor = self.after(x if self.bias is None else x + self.bias[:, None, None])
        return output


class Elementwise(nn.Module):
    """An activation function, given by its formula."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return FORMULAS[self.name](x)


class Dense(nn.Linear):
    """A linear stage from a whole map to a 1x1 map."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))[:, :, None, None]


class Readout(nn.Module):
    """The features that the classifier reads."""

    def __init__(self, sources: Sequence[str], stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.sources, self.stages = sources, nn.Sequential(*stages)

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.flatten(self.stages(torch.cat(maps, 1)), 1)


class Network(nn.Module):
    def __init__(self, layers: dict[str, Input | Layer], readout: Readout, classifier: nn.Linear) -> None:
        super().__init__()
        self._sources = {path: layer.sources for path, layer in layers.items()}
        for path, layer in layers.items():
            *scopes, name = path.split(".")
            parent: nn.Module = self
            for scope in scopes:
                if not hasattr(parent, scope):
                    parent.add_module(scope, nn.Module())
                parent = parent.get_submodule(scope)
            parent.add_module(name, layer)
        self.readout, self.classifier = readout, classifier

    def forward(self, images: Tensor) -> Tensor:
        maps: dict[str, Tensor] = {}
        for path, sources in self._sources.items():
            maps[path] = self.get_submodule(path)(*([maps[source] for source in sources] or [images]))
        logits: Tensor = self.classifier(self.readout(*(maps[source] for source in self.readout.sources)))
        return logits

    def _load_weights(self, weights: str | Path | None) -> "Network":
        self.load_state_dict(load_file(weights or Path(__file__).with_name("model.safetensors")))
        return self.eval()
