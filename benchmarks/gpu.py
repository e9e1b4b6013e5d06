#!/usr/bin/env python3
"""Run the checks that need a physical GPU: verification, compute-sanitizer and timings.

    benchmarks/gpu.py [WORKLOAD ...] [--modes eager,compile] [--out gpu.json]

Run it with a Python that has PyTorch, whose NVRTC netc uses too. PyTorch compiles in parallel
processes during the checks, and then one process is timed at a time. A failed task does not stop
the others, and results are saved after each task. The exit status is 1 if any task failed or could not
run. A missed speed target is only reported.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import compare

DIRECTORY = Path(__file__).resolve().parent
SMALL_NETWORK = DIRECTORY / "every_kernel.net"
PRECISIONS = ["tf32", "bf16"]
MODES = "eager_channels_last,compile,compile_channels_last"
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
TARGETS = {"vsn_s100": 4, "vsn_s050": 4, "densenet_cifar": 2, "malexnet": 2, "mcalexnet": 2}

Report = dict[str, Any]
Worker = subprocess.Popen[str]


class Results:
    """The report or the error of each task, by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reports: dict[str, Report] = {}

    def run_task(self, name: str, task: Callable[[], Report]) -> Report:
        try:
            report = task()
        except (subprocess.CalledProcessError, OSError) as error:
            report = {"failed": str(error), "output": getattr(error, "output", None)}
        self.reports[name] = report
        self.path.write_text(json.dumps(self.reports, indent=1))
        print(f"{name}: {report.get('failed', 'done')}", file=sys.stderr, flush=True)
        return report


def verify_network(args: argparse.Namespace, network: Path, precision: str, *wrapper: str) -> Report:
    options = ["--device", "cuda", "--precision", precision, "--batch", str(args.batch), "--json"]
    output = subprocess.check_output([*wrapper, args.netc, "verify", network, *options], text=True)
    return dict(json.loads(next(line for line in output.splitlines() if line.startswith("{"))))


def time_startup(args: argparse.Namespace) -> Report:
    """Return the wall time in seconds of `netc bench ventral.net`, with a cold and a warm kernel cache."""
    report = {}
    with tempfile.TemporaryDirectory() as cache:
        for state in ["cold", "warm"]:
            start = time.perf_counter()
            command = [args.netc, "bench", "ventral.net", "--device", "cuda", "--steps", "1"]
            subprocess.check_output(command, env={**os.environ, "NETC_CACHE": cache}, text=True)
            report[state] = time.perf_counter() - start
    return report


def run_bench(args: argparse.Namespace, workload: str, precision: str, *options: str) -> Report:
    return compare.time_netc_step(args, workload, "--device", "cuda", "--precision", precision, *options).report


def start_worker(args: argparse.Namespace, workload: str, precision: str, mode: str) -> Worker:
    script = [sys.executable, str(DIRECTORY / "torch_gpu_worker.py"), str(args.shared / "baseline/torch_baseline.py")]
    options = ["--device", "cuda", "--precision", precision, "--batch", str(args.batch), "--only", mode]
    # Each process would otherwise start a compiler for every core.
    environment = {**os.environ, "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    pipe = subprocess.PIPE
    return subprocess.Popen([*script, workload, *options], stdin=pipe, stdout=pipe, env=environment, text=True)


def time_worker(worker: Worker) -> Report:
    output, _ = worker.communicate("\n")
    if worker.returncode:
        raise subprocess.CalledProcessError(worker.returncode, worker.args)
    return dict(json.loads(output.splitlines()[-1]))


def format_timing(workload: str, precision: str, netc: Report, modes: dict[str, Report]) -> list[str]:
    times = {mode: report["step_ms"] for mode, report in modes.items() if "step_ms" in report}
    if not times or "failed" in netc:
        return [workload, precision, *["failed"] * 5]
    mode = min(times, key=times.__getitem__)
    ratio, target = times[mode] / netc["step_ms"], TARGETS.get(workload)
    verdict = f"{target}x, {'met' if ratio >= target else 'missed'}" if target else ""
    return [workload, precision, f"{netc['step_ms']:.2f}", f"{times[mode]:.2f}", f"{ratio:.2f}x", verdict, mode]


def run_checks(args: argparse.Namespace, results: Results) -> None:
    for precision in ["f32", *PRECISIONS]:
        verify = partial(verify_network, args, SMALL_NETWORK, precision)
        results.run_task(f"verify {SMALL_NETWORK.stem} {precision}", verify)
        for tool in SANITIZERS:
            results.run_task(
                f"{tool} {precision}", partial(verify, args.sanitizer, "--tool", tool, "--error-exitcode", "1")
            )
    for workload in args.workloads:
        for precision in PRECISIONS:
            network = args.shared / "workloads" / f"{workload}.net"
            results.run_task(f"verify {workload} {precision}", partial(verify_network, args, network, precision))


def main() -> None:
    parser = compare.build_parser(__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"), help="every report, as JSON")
    parser.add_argument("--sanitizer", default="compute-sanitizer", help="the path of compute-sanitizer")
    args = compare.parse_arguments(parser)
    os.environ["VIRTUAL_ENV"] = sys.prefix
    results, modes = Results(args.out), (args.modes or MODES).split(",")
    cases = [(workload, precision) for workload in args.workloads for precision in PRECISIONS]
    startup = results.run_task("start-up", partial(time_startup, args))

    rows = []
    with contextlib.ExitStack() as stack:
        workers = {(case, mode): start_worker(args, *case, mode) for case in cases for mode in modes}
        for worker in workers.values():
            stack.callback(worker.kill)
        run_checks(args, results)
        for worker in workers.values():
            assert worker.stdout
            worker.stdout.readline()
        for case in cases:
            name = " ".join(case)
            netc = results.run_task(f"netc {name}", partial(run_bench, args, *case, "--steps", "100"))
            results.run_task(f"profile {name}", partial(run_bench, args, *case, "--profile"))
            torch = {
                mode: results.run_task(f"{mode} {name}", partial(time_worker, workers[case, mode])) for mode in modes
            }
            rows.append(format_timing(*case, netc, torch))

    print(f"\nA training step at batch {args.batch}\n")
    header = ["Workload", "Precision", "netc, ms", "PyTorch, ms", "Speed-up", "Target", "PyTorch's best mode"]
    compare.print_table(header, rows)
    if "failed" not in startup:
        print(
            f"\nventral.net starts in {startup['cold']:.1f} s cold and {startup['warm']:.1f} s warm (targets 30 and 1)"
        )
    failed = [name for name, report in results.reports.items() if "failed" in report]
    if failed:
        sys.exit(f"\nFailed or could not run: {', '.join(failed)}. See {args.out}.")


if __name__ == "__main__":
    main()
