#!/usr/bin/env python3
"""Time a training step in netc and in PyTorch, in one run, and print the ratios.

    benchmarks/compare.py [WORKLOAD ...] [--batch N] [--modes eager,eager_channels_last]

PyTorch reports the step time of its fastest mode and the lowest peak memory of any mode. netc runs
first_result and after it, and the slower run is reported. Memory is the peak resident set size of the process.
Run it with a Python that has PyTorch.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ["vsn_s100", "vsn_s050", "densenet_cifar", "malexnet", "mcalexnet"]


@dataclass
class CommandResult:
    """The JSON output and peak resident set size of a command."""

    report: dict[str, Any]
    peak_mb: int


def run_command(*command: object) -> CommandResult:
    arguments = [str(word) for word in command]
    print("$", *arguments, file=sys.stderr, flush=True)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    return CommandResult(json.loads(output), usage.ru_maxrss >> 10)


def time_netc_step(args: argparse.Namespace, workload: str, *options: str) -> CommandResult:
    program = args.shared / "workloads" / f"{workload}.net"
    return run_command(args.netc, "bench", program, "--batch", args.batch, "--json", *options)


def time_torch_step(args: argparse.Namespace, workload: str, *options: str) -> dict[str, Any]:
    baseline = args.shared / "baseline" / "torch_baseline.py"
    modes = ["--modes", args.modes] if args.modes else []
    report = run_command(sys.executable, baseline, workload, "--batch", args.batch, *modes, *options).report
    timed = {mode: result["step_ms"] for mode, result in report["modes"].items() if "step_ms" in result}
    failed = [mode for mode in report["modes"] if mode not in timed]
    note = f" ({', '.join(failed)} failed)" if failed else ""
    return {**report, "mode": min(timed, key=timed.__getitem__) + note}


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--modes", help="PyTorch's modes, separated by commas; default: all")
    parser.add_argument("--netc", type=Path, default=ROOT / "target/release/netc")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="contains workloads/ and baseline/")
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    if not args.netc.is_file():
        parser.error(f"{args.netc} is missing: run `cargo build --release`, or give --netc")
    for workload in args.workloads:
        if not (args.shared / "workloads" / f"{workload}.net").is_file():
            parser.error(f"{args.shared / 'workloads'} has no {workload}.net")
    return args


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--steps", type=int, default=7, help="steps to time in each of PyTorch's modes")
    parser.add_argument("--threads", help="for both; default: one per core")
    parser.add_argument("--avx2", action="store_true", help="limit netc, PyTorch and its libraries to AVX2")
    args = parse_arguments(parser)
    if args.threads:
        os.environ.update(RAYON_NUM_THREADS=args.threads, OMP_NUM_THREADS=args.threads)
    if args.avx2:
        os.environ.update(NETC_SIMD="avx2", ATEN_CPU_CAPABILITY="avx2")
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")
    rows = []
    for workload in args.workloads:
        first_result = time_netc_step(args, workload)
        torch_report = time_torch_step(args, workload, "--steps", str(args.steps))
        netc_result = max(first_result, time_netc_step(args, workload), key=lambda run: run.report["step_ms"])
        step_ms = netc_result.report["step_ms"]
        rows.append(
            [
                workload,
                f"{step_ms:.1f}",
                f"{torch_report['step_ms']:.1f}",
                f"{torch_report['step_ms'] / step_ms:.2f}x",
                f"{netc_result.peak_mb}",
                f"{torch_report['peak_mb']}",
                f"{netc_result.peak_mb / torch_report['peak_mb']:.2f}",
                torch_report["mode"],
            ]
        )
        print(*rows[-1], file=sys.stderr, flush=True)
    print(f"Batch {args.batch}, PyTorch {torch_report['torch']} on {torch_report['threads']} threads\n")
    header = ["Workload", "netc, ms", "PyTorch, ms", "Speed-up", "netc, MiB", "PyTorch, MiB", "Memory ratio"]
    print_table([*header, "PyTorch's best mode"], rows)


if __name__ == "__main__":
    main()
