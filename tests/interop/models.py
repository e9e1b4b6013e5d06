"""Compare exported models with netc's results. tests/suite/interop.rs writes the cases.

models.py CHECK DIRECTORY    runs CHECK on each directory inside DIRECTORY
"""

import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn, optim

TOLERANCE = 1e-4
State = dict[str, Tensor]


def load_module(case: Path) -> tuple[nn.Module, dict[str, Any]]:
    module = runpy.run_path(str(case / "model.py"))
    return module["load"](), module


def assert_close(name: str, actual: Tensor, expected: Tensor, absolute_tolerance: float = 0.0) -> None:
    """Within TOLERANCE of the largest value."""
    assert actual.shape == expected.shape, f"{name}: {actual.shape} against {expected.shape}"
    error, allowed = (
        float((actual - expected).abs().max()),
        TOLERANCE * float(expected.abs().max()) + absolute_tolerance,
    )
    assert error <= allowed, f"{name}: off by {error:.3g}, with {allowed:.3g} allowed"


def check_outputs(case: Path) -> None:
    """The logits and every layer, in PyTorch through hooks and in ONNX Runtime."""
    model, module = load_module(case)
    netc, activations = load_file(case / "netc.safetensors"), {}
    images = netc["images"] / 255
    for name, path in module["LAYERS"].items():
        model.get_submodule(path).register_forward_hook(lambda _, __, out, name=name: activations.update({name: out}))
    with torch.no_grad():
        pytorch = [model(images), *(activations[name] for name in module["LAYERS"])]
    assert list(model.modules())[-1] is model.classifier
    assert list(module["LAYERS"]) == json.loads((case / "layers.json").read_text(encoding="utf-8"))
    assert {path for paths in module["AREAS"].values() for path in paths} <= set(module["LAYERS"].values())

    onnx.checker.check_model(case / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(case / "model.onnx", providers=["CPUExecutionProvider"])
    runtime, single = (session.run(None, {"images": batch.numpy()}) for batch in (images, images[:1]))
    assert len(pytorch) == len(runtime) == len(netc) - 1
    for index, name in enumerate(["logits", *module["LAYERS"]]):
        actual = netc[str(index)]
        assert_close(f"PyTorch's {name}", actual, pytorch[index].flatten(1), 1e-6)
        assert_close(f"ONNX Runtime's {name}", actual, torch.from_numpy(runtime[index]).flatten(1), 1e-6)
        assert_close(f"ONNX Runtime's {name} alone", actual[:1], torch.from_numpy(single[index]).flatten(1), 1e-6)


def compute_margin(module: nn.Module, x: Tensor) -> float:
    """How near `x` is to a kink of a ReLU or a max pool, relative to its size. Exact ties do not count."""
    distances = x
    if isinstance(module, nn.MaxPool2d | nn.AdaptiveMaxPool2d):
        if isinstance(module, nn.MaxPool2d):
            padded = F.pad(x, [module.padding] * 4, value=-torch.inf)
            size, stride = module.kernel_size, module.stride
            windows = padded.unfold(2, size, stride).unfold(3, size, stride).flatten(4)
        else:
            windows = x.flatten(2)
        distances = windows - windows.amax(-1, keepdim=True)
    distances = distances[distances.abs() > 1e-12].abs()
    return float(distances.min() / x.abs().max()) if len(distances) else torch.inf


def run_five_steps(case: Path, dtype: torch.dtype, sample: Path, ulps: int = 0) -> tuple[float, State, State]:
    """The smallest margin, the first gradients, and the change of the state in five SGD steps."""
    model, module = load_module(case)
    model.to(dtype).train()
    for parameter in model.parameters():
        parameter.data *= 1 + ulps * torch.finfo(dtype).eps
    batches, margins = load_file(sample / "batches.safetensors"), [torch.inf]
    for stage in model.modules():
        if dtype == torch.float64 and isinstance(stage, nn.ReLU | nn.MaxPool2d | nn.AdaptiveMaxPool2d):
            stage.register_forward_pre_hook(lambda stage, x: margins.append(compute_margin(stage, x[0].detach())))
    settings = json.loads((case / "settings.json").read_text(encoding="utf-8"))
    for name in settings["frozen"]:
        model.get_submodule(module["LAYERS"][name]).requires_grad_(False).eval()
    start = {key: value.clone() for key, value in model.state_dict().items() if value.is_floating_point()}
    optimizer, gradients = optim.SGD(model.parameters(), lr=settings["lr"], momentum=0.9, weight_decay=0.01), {}
    for images, labels in zip(batches["images"], batches["labels"]):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(model(images.to(dtype) / 255), labels))
        gradients = gradients or {key: p.grad.clone() for key, p in model.named_parameters() if p.grad is not None}
        optimizer.step()
    state = model.state_dict()
    for key, mask in state.items():
        if key.endswith("conv.mask"):
            assert not state[key.removesuffix("mask") + "weight"][mask == 0].any(), key
    return min(margins), gradients, {key: state[key] - value for key, value in start.items()}


def check_training(case: Path) -> None:
    """Rounding can move a unit across a kink, so PyTorch alone first picks the best-conditioned sample."""
    results = {sample: run_five_steps(case, torch.float64, sample) for sample in sorted(case.glob("sample*"))}
    sample = max(results, key=lambda sample: results[sample][0])
    rounded = [run_five_steps(case, torch.float32, sample, ulps)[1:] for ulps in (-1, 0, 1)]
    start = load_file(case / "model.safetensors")
    changes = {key: value - start[key] for key, value in load_file(sample / "trained.safetensors").items()}
    for index, actual in enumerate([load_file(sample / "gradients.safetensors"), changes]):
        for key, value in results[sample][1 + index].items():
            # Also allow for PyTorch's own error in f32, as where a true gradient is zero.
            error = max(float((run[index][key] - value).abs().max()) for run in rounded)
            assert_close(key, actual[key], value, 1e-6 + 10 * error)


def check_optimizers(case: Path) -> None:
    """PyTorch's optimizer and scheduler, given netc's gradients."""
    rule, schedule = case.name.split("-")
    netc = load_file(case / "netc.safetensors")
    weights, steps = nn.Parameter(netc["start"].double()), len(netc["gradients"])
    optimizer = {
        "sgd": optim.SGD([weights], lr=0.05, momentum=0.9, weight_decay=0.1),
        "adam": optim.Adam([weights], lr=0.05, weight_decay=0.1),
        "adamw": optim.AdamW([weights], lr=0.05, weight_decay=0.1),
    }[rule]
    schedulers: dict[str, Callable[[], optim.lr_scheduler.LRScheduler]] = {
        "constant": lambda: optim.lr_scheduler.ConstantLR(optimizer, factor=1.0),
        "step": lambda: optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.3),
        "cosine": lambda: optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
        "onecycle": lambda: optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps, cycle_momentum=False),
    }
    scheduler = schedulers[schedule]()
    for step, (gradient, rate) in enumerate(zip(netc["gradients"], netc["rates"]), 1):
        assert abs(rate / optimizer.param_groups[0]["lr"] - 1) < 1e-9, f"the rate of step {step}"
        weights.grad = gradient.double()
        optimizer.step()
        if schedule != "step" or step % 4 == 0:
            scheduler.step()
    assert_close("the weights' change", netc["end"] - netc["start"], weights.detach() - netc["start"])


def fine_tune_module(case: Path) -> None:
    """Fine-tunes as a user would, and saves the weights and their logits for netc to read back."""
    model, module = load_module(case)
    assert not model.training and module["CLASSES"][0] == "red horizontal"
    assert module["AREAS"] == {"V1": ["V1.simple", "V1.complex"]}
    images = load_file(case / "images.safetensors")["images"] / 255
    optimizer = optim.AdamW(model.train().parameters(), lr=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(model(images), torch.arange(len(images))))
        optimizer.step()
    save_file(model.state_dict(), case / "tuned.safetensors")
    save_file({"logits": model.eval()(images).detach()}, case / "logits.safetensors")


def check_brain_score_recipe(case: Path) -> None:
    """Runs the manual's recipe, with a mock of the wrapper, on images that netc recorded."""
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    recipe = manual.split("### Brain-Score")[1].split("```python")[1].split("```")[0]
    sys.modules["brainscore_vision.model_helpers.activations.pytorch"] = SimpleNamespace(
        PytorchWrapper=lambda model, preprocessing, identifier: SimpleNamespace(**locals())
    )
    os.chdir(case)
    Path("recipe.py").write_text(recipe, encoding="utf-8")
    sys.path.insert(0, str(case))
    variables = runpy.run_path("recipe.py")
    sys.path.pop(0)
    del sys.modules["module"], sys.modules["module.model"]

    # Brain-Score pads a batch of paths into a NumPy array, and needs NumPy images for microsaccades.
    wrapper, names = variables["wrapper"], Path("recorded/images.txt").read_text().splitlines()
    images = wrapper.preprocessing(np.array([f"../../images/{name}" for name in names]))
    expected = torch.from_numpy(np.load("recorded/eye.npy")).reshape(images.shape)
    eye = wrapper.model.eye
    error = 255 * (eye(torch.from_numpy(images)) - expected).abs() * eye.deviation[:, None, None]
    assert error.max() < 2.5, error.amax((1, 2, 3))
    assert variables["layers"] == ["V1.simple", "V1.complex"]

    class_names = {type(load_module(directory / "module")[0]).__name__ for directory in case.parent.iterdir()}
    assert len(class_names) == len(list(case.parent.iterdir()))
    assert variables["compute_identifier"](variables["load"]()) == wrapper.identifier
    wrapper.model.classifier.bias.data += 1
    assert variables["compute_identifier"](wrapper.model) != wrapper.identifier


def write_reserved_names(case: Path) -> None:
    """Writes the names that a submodule cannot have."""
    names = [name for name in dir(nn.Module()) if name in ("_modules", "__class__") or name[0] != "_"]
    (case / "names.txt").write_text("\n".join(names))


def main() -> None:
    check, cases, failures = globals()[sys.argv[1]], sorted(Path(sys.argv[2]).iterdir()), 0
    torch.set_num_threads(1)
    for case in cases:
        try:
            check(case)
        except AssertionError as error:
            failures += 1
            print(f"{case.name}: {error!r}")
    sys.exit(f"{failures} of {len(cases)} cases failed" if failures or not cases else 0)


if __name__ == "__main__":
    main()
