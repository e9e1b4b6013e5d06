"""Time one mode of the PyTorch baseline on a GPU, in two phases so that many can compile at once.

    torch_gpu_worker.py BASELINE.py WORKLOAD --device cuda --precision P --only MODE

It compiles and prints `ready`. After a line on standard input, it has exclusive use of the GPU: cuDNN
selects its algorithms, and the baseline captures and times its step as in a standalone run.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import torch


def main() -> None:
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    baseline = importlib.import_module(Path(sys.argv[0]).stem)
    capture = baseline.as_cuda_graph

    def compile_and_capture(step: Callable[[], None]) -> object:
        # `deterministic` is in the key of cuDNN's cache, so these choices are not reused. Capture
        # needs the first backward pass to have run on a side stream.
        torch.cuda.synchronize()
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            step()
        torch.cuda.synchronize()
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
        print("ready", flush=True)
        sys.stdin.readline()
        return capture(step)

    vars(baseline)["as_cuda_graph"] = compile_and_capture
    baseline.main()


if __name__ == "__main__":
    main()
