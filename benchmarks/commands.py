#!/usr/bin/env python3
"""Time every command on a small input, a large one and one ten times larger.

    benchmarks/commands.py networks|images

`networks` uses streams.net with 10, 1,000 and 10,000 streams, and hemisphere.net. `images` runs
ventral.net on 40, 400 and 4,000 photographs. Each cell is the wall time and peak memory of the process.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from compare import ROOT, print_table
from images import create_linked_dataset, time_netc

# Each column runs these in order, in its own directory, which contains `in.net`.
NETWORK_COMMANDS = {
    "check": "check in.net",
    "inspect": "inspect in.net",
    "emit": "emit in.net --stage plan",
    "emit (CUDA)": "emit in.net --stage cuda",
    "rewrite": "rewrite in.net --pass h1,h2,h3 -o flat.net",
    "fmt": "fmt flat.net --check",
    "diff": "diff in.net flat.net",
    "draw": "draw in.net -o in.svg",
    "draw (matrix)": "draw in.net --view matrix -o in.svg",
    "train, 32 images": "train in.net --epochs 1 --limit 32 -o run",
    "eval, 32 images": "eval run --limit 32 --batch 32",
    "predict": "predict run {photo}",
    "export (PyTorch)": "export run --format torch -o module",
    "export (ONNX)": "export run --format onnx -o in.onnx",
    "import": "import run module/model.safetensors -o imported",
    "analyze filters": "analyze filters run --limit 32",
    "report": "report run --no-data -o report.html",
}
IMAGE_COMMANDS = {
    "data check": "data check {data}",
    "data pack": "data pack {data} -o images.pack",
    "train": "train ventral.net --data {data} --epochs 1 -o run",
    "eval": "eval run --data {data}/train",
    "predict": "predict run {data}/train",
    "record": "record run --images {data}/train --layer V4 -o responses",
    "analyze lesion": "analyze lesion run --data {data}/train",
    "analyze size": "analyze size run --images {data}/train",
    "analyze sparseness": "analyze sparseness run --images {data}/train",
    "analyze rsa": "analyze rsa run --images {data}/train",
}


def time_commands(args: argparse.Namespace, commands: dict[str, str], **placeholders: object) -> list[str]:
    cells = []
    for name, command in commands.items():
        try:
            seconds, peak = time_netc(args, *(argument.format(**placeholders) for argument in command.split()))
            cells.append(f"{seconds:.2f} s, {peak} MiB")
        except subprocess.CalledProcessError as error:
            # Status 1 means that a documented limit was exceeded. Any other status is a bug.
            if error.returncode != 1:
                raise
            cells.append("Refused")
        print(name, cells[-1], flush=True)
    return cells


def benchmark_networks(args: argparse.Namespace) -> dict[str, list[str]]:
    streams = (ROOT / "benchmarks/streams.net").read_text()
    programs = {f"{n:,} streams": streams.replace("streams = 1000", f"streams = {n}") for n in [10, 1000, 10000]}
    columns = {}
    for name, text in {**programs, "The hemisphere": 'import "hemisphere.net"'}.items():
        os.chdir(tempfile.mkdtemp(dir=args.scratch))
        Path("in.net").write_text(text)
        columns[name] = time_commands(args, NETWORK_COMMANDS, photo=min(args.photos.glob("train/*/*")))
    return columns


def benchmark_images(args: argparse.Namespace) -> dict[str, list[str]]:
    columns = {}
    for count in [40, 400, 4000]:
        os.chdir(tempfile.mkdtemp(dir=args.scratch))
        columns[f"{count:,} images"] = time_commands(args, IMAGE_COMMANDS, data=create_linked_dataset(args, count))
    return columns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["networks", "images"])
    parser.add_argument("--netc", type=os.path.abspath, default=ROOT / "target/release/netc")
    parser.add_argument("--photos", type=lambda path: Path(path).resolve(), default=ROOT.parent / "shared/data/photos")
    args = parser.parse_args()
    run_benchmark, commands = (
        (benchmark_networks, NETWORK_COMMANDS) if args.benchmark == "networks" else (benchmark_images, IMAGE_COMMANDS)
    )
    with tempfile.TemporaryDirectory() as args.scratch:
        columns = run_benchmark(args)
    print_table(["Command", *columns], [[f"`{name}`", *cells] for name, *cells in zip(commands, *columns.values())])


if __name__ == "__main__":
    main()
