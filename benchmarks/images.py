#!/usr/bin/env python3
"""Time loading, `eval`, `record` and `predict` in netc and in PyTorch, in one run.

    benchmarks/images.py loading|memory|inference|predict [--photos DIR] [--images N]

Data directories of any size are built from symbolic links to the photographs. Run it with a Python that has PyTorch
and torchvision.
"""

import argparse
import itertools
import json
import os
import runpy
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import ROOT, print_table

BATCH = 128
# Almost no arithmetic, so that an epoch measures only loading, float conversion and normalisation.
PROBE = """input image { shape: [3, 224, 224] }
layer probe { channels: 1 }
image -> probe { stride: 224 }
readout probe { classes: 2 }
train loading { augment: [resized_crop, flip] }"""


def time_netc(args: argparse.Namespace, *arguments: object) -> tuple[float, int]:
    """Return the wall time in seconds and the peak resident set size in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([args.netc, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return time.perf_counter() - start, usage.ru_maxrss >> 10


def create_linked_dataset(args: argparse.Namespace, count: int) -> Path:
    directory = Path(f"photos{count}")
    for split, size in [("train", count), ("val", 1)]:
        for index, photo in zip(range(size), itertools.cycle(sorted(args.photos.glob("train/*/*")))):
            link = directory / split / photo.parent.name / f"{index}{photo.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo)
    return directory


def time_epoch(args: argparse.Namespace, data: object) -> tuple[float, int]:
    """Return the seconds for one epoch of PROBE, and the peak resident set size in MiB."""
    Path("probe.net").write_text(PROBE)
    _, peak = time_netc(args, "train", "probe.net", "--data", data, "--epochs", 1, "--out", f"{data}.run")
    return json.loads(Path(f"{data}.run/metrics.jsonl").read_text())["seconds"], peak


def time_call(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def benchmark_loading(args: argparse.Namespace) -> None:
    import torch
    from torchvision import datasets, io, transforms  # type: ignore[import-untyped]
    from torchvision.transforms import v2  # type: ignore[import-untyped]

    directory, normalisation = create_linked_dataset(args, args.images), ([0.5] * 3, [0.25] * 3)
    pillow = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    tensors = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    image_folders = {
        "Pillow": datasets.ImageFolder(
            directory / "train", transforms.Compose([*pillow, v2.Normalize(*normalisation)])
        ),
        "torchvision.io": datasets.ImageFolder(
            directory / "train",
            v2.Compose([*tensors, v2.Normalize(*normalisation, inplace=True)]),
            loader=lambda path: io.decode_image(path, io.ImageReadMode.RGB),
        ),
    }
    times = {}
    for name, images in image_folders.items():
        loader = torch.utils.data.DataLoader(images, BATCH, shuffle=True, num_workers=len(os.sched_getaffinity(0)))
        times[f"DataLoader, {name}"] = time_call(sum, (len(labels) for _, labels in loader))
    best = min(times.values())
    time_netc(args, "data", "pack", directory, "-o", "photos.pack")
    times |= {"netc, JPEG": time_epoch(args, directory)[0], "netc, pack": time_epoch(args, "photos.pack")[0]}
    rows = [[name, f"{args.images / seconds:.0f}", f"{best / seconds:.2f}x"] for name, seconds in times.items()]
    print_table(["Loader", "Images per second", "Relative to the best DataLoader"], rows)


def benchmark_memory(args: argparse.Namespace) -> None:
    rows = [[f"{count}", f"{time_epoch(args, create_linked_dataset(args, count))[1]}"] for count in (10_000, 100_000)]
    print_table(["Files", "Peak MiB"], rows)


def create_untrained_run(args: argparse.Namespace, network: str) -> Path:
    """Export `network` to the PyTorch module NETWORK.torch, and import that as a run."""
    time_netc(args, "export", f"{network}.net", "--format", "torch", "-o", f"{network}.torch")
    time_netc(args, "import", f"{network}.net", f"{network}.torch/model.safetensors", "-o", network)
    return Path(network)


def time_torch_inference(module: dict[str, Any], layout: Any, pixels: Any, layers: list[str]) -> float:
    """Return the seconds to run the in-memory `pixels` and to save the outputs of `layers`."""
    import numpy as np
    import torch

    model, outputs = module["load"]().to(memory_format=layout), {}
    for layer in layers:
        hooked = model.get_submodule(module["LAYERS"][layer])
        hooked.register_forward_hook(lambda _, __, output, layer=layer: outputs.update({layer: output}))

    def run_batches(pixels: Any) -> None:
        with torch.inference_mode(), open("torch.npy", "wb") as file:
            for batch in pixels.split(BATCH):
                model((batch / 255).contiguous(memory_format=layout)).topk(5)
                for output in outputs.values():
                    np.save(file, output.flatten(1).numpy())

    run_batches(pixels[:BATCH])
    return time_call(run_batches, pixels)


def benchmark_inference(args: argparse.Namespace) -> None:
    import torch
    from PIL import Image

    pixels, rows = torch.randint(256, (args.images, 3, 32, 32), dtype=torch.uint8), []
    for index, image in enumerate(pixels):
        Path(f"images/{index % 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(f"images/{index % 10}/{index}.png")
    for network in args.networks:
        run, module = create_untrained_run(args, network), runpy.run_path(f"{network}.torch/model.py")
        names = list(module["LAYERS"])
        layers = [names[len(names) * quarter // 4 - 1] for quarter in (1, 2, 3, 4)]
        flags = [f"--layer={layer}" for layer in layers]
        commands = {
            "eval": (["--data", "images"], []),
            "record": (["--images", "images", *flags, "-o", f"{network}.out"], layers),
        }
        for command, (arguments, recorded) in commands.items():
            netc_seconds, _ = time_netc(args, command, run, "--batch", BATCH, *arguments)
            layouts = (torch.contiguous_format, torch.channels_last)
            torch_seconds = min(time_torch_inference(module, layout, pixels, recorded) for layout in layouts)
            rates = [f"{args.images / seconds:.0f}" for seconds in (netc_seconds, torch_seconds)]
            rows.append([network, command, *rates, f"{torch_seconds / netc_seconds:.2f}x"])
    print_table(["Network", "Command", "netc, images/s", "PyTorch, images/s", "Speed-up"], rows)


def benchmark_predict(args: argparse.Namespace) -> None:
    photo, rows = min(args.photos.glob("train/*/*")), []
    for network in args.networks:
        run = create_untrained_run(args, network)
        times = [time_netc(args, "predict", run, photo)[0] for _ in range(5)]
        rows.append([network, f"{statistics.median(times):.3f}"])
    print_table(["Network", "Seconds, the median of 5 processes"], rows)


def main() -> None:
    benchmarks = {
        "loading": benchmark_loading,
        "memory": benchmark_memory,
        "inference": benchmark_inference,
        "predict": benchmark_predict,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--netc", type=os.path.abspath, default=ROOT / "target/release/netc")
    parser.add_argument("--photos", type=Path, default=ROOT.parent / "shared/data/photos", help="contains train/")
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--networks", nargs="+", default=["ventral", "densenet"], help="of the standard library")
    args = parser.parse_args()
    args.photos = args.photos.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        benchmarks[args.benchmark](args)


if __name__ == "__main__":
    main()
