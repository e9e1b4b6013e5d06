#!/usr/bin/env python3
"""Time a training step at sizes that the workloads do not have, in netc and in PyTorch.

    benchmarks/scaling.py [CASE ...]

PyTorch runs eagerly, in the faster of its memory formats. It trains the exported module, whose
masks are applied after result update as in the baseline. For streams.net it has one grouped
convolution per level instead, which is the efficient formulation.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import ROOT, print_table, run_command

BATCH = 32
LAYOUTS = ["contiguous_format", "channels_last"]
STREAMS = ROOT / "benchmarks/streams.net"


def format_resized_network(name: str, image: str, side: int) -> str:
    return f'import "{name}.net"\ninput {image} {{ shape: [3, {side}, {side}] }}'


CASES = {
    "ventral": format_resized_network("ventral", "retina", 32),
    "ventral_64": format_resized_network("ventral", "retina", 64),
    "ventral_224": format_resized_network("ventral", "retina", 224),
    "densenet_64": format_resized_network("densenet", "image", 64),
    "densenet_128": format_resized_network("densenet", "image", 128),
    "mcalexnet_64": 'param side = 64\nimport "mcalexnet_cifar.net"',
    "hemisphere": 'import "hemisphere.net"',
    **{f"streams_{count}": f'param streams = {count}\nimport "{STREAMS}"' for count in [100, 1000, 10000]},
}


def compare_case(args: argparse.Namespace, case: str) -> list[str]:
    Path("in.net").write_text(CASES[case])
    subprocess.run(
        [args.netc, "export", "in.net", "--format", "torch", "-o", "module", "--force"], check=True, stdout=sys.stderr
    )
    netc_result = run_command(args.netc, "bench", "in.net", "--batch", BATCH, "--steps", args.steps, "--json")
    row = [f"`{case}`", f"{netc_result.report['step_ms']:,.0f}", f"{netc_result.peak_mb:,}"]
    script = [sys.executable, ROOT / "benchmarks/torch_step.py"]
    network = case.removeprefix("streams_") if case.startswith("streams_") else "module/model.py"
    baseline = args.shared / "baseline/torch_baseline.py"
    try:
        torch_results = [run_command(*script, network, layout, BATCH, args.steps, baseline) for layout in LAYOUTS]
    except subprocess.CalledProcessError as error:
        return [*row, f"Exited with status {error.returncode}", "", ""]
    step_ms, peak_mb = (
        min(result.report["step_ms"] for result in torch_results),
        min(result.peak_mb for result in torch_results),
    )
    return [*row, f"{step_ms:,.0f}", f"{peak_mb:,}", f"{step_ms / netc_result.report['step_ms']:.1f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"default: {' '.join(CASES)}")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--netc", type=os.path.abspath, default=ROOT / "target/release/netc")
    parser.add_argument("--shared", type=lambda path: Path(path).resolve(), default=ROOT.parent / "shared")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        rows = [compare_case(args, case) for case in args.cases]
    print_table(["Case", "netc, ms", "netc, MiB", "PyTorch, ms", "PyTorch, MiB", "Speed-up"], rows)


if __name__ == "__main__":
    main()
