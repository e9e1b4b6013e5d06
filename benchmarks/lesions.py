#!/usr/bin/env python3
"""Time silencing each first-layer stream in netc and in the exported PyTorch model, and compare.

    benchmarks/lesions.py RUN DATA [--layer c1]

DATA has class directories under val/. netc's time covers the whole command, including loading the
model and the images, the intact pass and the filter measures. PyTorch's covers only its loop over the
streams, on in-memory images, in the faster memory format.
"""

import argparse
import json
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

BATCH = 128


def silence_streams(model: nn.Module, streams: list[nn.Module], images: Tensor) -> tuple[float, list[Tensor]]:
    """Return the elapsed seconds, and the top-5 classes of each image with each stream silenced."""
    start, results = time.perf_counter(), []
    for stream in streams:
        with stream.register_forward_hook(lambda _, __, output: torch.zeros_like(output)), torch.inference_mode():
            results.append(torch.cat([model(batch).topk(5).indices for batch in torch.split(images, BATCH)]))
    return time.perf_counter() - start, results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--layer", default="c1", help="the layer array whose elements are silenced")
    parser.add_argument("--netc", default=Path(__file__).resolve().parent.parent / "target/release/netc")
    args = parser.parse_args()

    def run_netc(*arguments: object) -> str:
        return subprocess.run([args.netc, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        run_netc("export", args.run, "--format", "torch", "-o", directory / "torch")
        module = runpy.run_path(str(directory / "torch/model.py"))
        model, (input_name, *layers) = module["load"](), module["LAYERS"]
        # Recording the input layer gives PyTorch exactly the pixels that netc evaluates.
        run_netc("record", args.run, "--images", args.data / "val", "--layer", input_name, "-o", directory / "input")
        inputs = torch.from_numpy(np.load(directory / f"input/{input_name}.npy")).view(-1, *module["INPUT_SHAPE"])
        paths = (directory / "input/images.txt").read_text().splitlines()
        start = time.perf_counter()
        netc_output = run_netc(
            "analyze", "lesion", args.run, "--data", args.data, "--each", args.layer, "--json", "-o", directory
        )
        netc_seconds = time.perf_counter() - start

    normalise = model.get_submodule(module["LAYERS"][input_name])
    images = inputs * normalise.deviation[:, None, None] + normalise.mean[:, None, None]
    labels = torch.tensor([[module["CLASSES"].index(Path(path).parent.name)] for path in paths])
    streams = [model.get_submodule(module["LAYERS"][name]) for name in layers if name.startswith(f"{args.layer}[")]

    def time_layout(layout: torch.memory_format) -> float:
        model.to(memory_format=layout)
        batch = images[:BATCH].contiguous(memory_format=layout)
        return min(silence_streams(model, streams[:1], batch)[0] for _ in range(3))

    layout = min([torch.contiguous_format, torch.channels_last], key=time_layout)
    seconds, predictions = silence_streams(
        model.to(memory_format=layout), streams, images.contiguous(memory_format=layout)
    )
    for row, classes in zip(json.loads(netc_output)["lesions"][1:], predictions, strict=True):
        for top in [1, 5]:
            assert round(row[f"top{top}"] * len(labels)) == (classes[:, :top] == labels).sum(), row
    print(f"{len(streams)} lesions on {len(labels)} images, with the same accuracies")
    print(f"netc {netc_seconds:.2f} s, PyTorch {seconds:.2f} s ({layout}): {netc_seconds / seconds:.2f} of its time")


if __name__ == "__main__":
    main()
