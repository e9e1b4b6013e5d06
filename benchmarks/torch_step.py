#!/usr/bin/env python3
"""Time one PyTorch network in one memory format for scaling.py, and print JSON.

torch_step.py MODULE|STREAMS LAYOUT BATCH STEPS BASELINE
"""

import json
import runpy
import statistics
import sys
from typing import Any

import torch
from images import time_call
from torch import nn


def build_grouped_network(streams: int) -> nn.Module:
    """Build the equivalent of streams.net from grouped convolutions."""
    stages: list[nn.Module] = []
    for inputs, width, kernel, stride, groups in [
        (3, 2, 5, 2, 1),
        (2 * streams, 4, 3, 2, streams),
        (4 * streams, 4, 3, 1, streams),
    ]:
        convolution = nn.Conv2d(inputs, width * streams, kernel, stride, kernel // 2, groups=groups, bias=False)
        stages += [convolution, nn.BatchNorm2d(width * streams), nn.ReLU()]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * streams, 10))


def time_torch_step(model: nn.Module, shape: tuple[int, ...], layout: torch.memory_format, steps: int) -> float:
    """Return the median step time in milliseconds, after one warm-up step."""
    model.train().to(memory_format=layout)
    convolutions: list[Any] = [module for module in model.modules() if getattr(module, "mask", None) is not None]
    masks = [(module.weight.data, module.mask) for module in convolutions]
    for module in convolutions:
        module.mask = None
    images, labels = torch.rand(shape).contiguous(memory_format=layout), torch.randint(10, shape[:1])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)

    def run_step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
        for weight, mask in masks:
            weight.mul_(mask)

    return 1000 * statistics.median([time_call(run_step) for _ in range(1 + steps)][1:])


def main(network: str, layout: str, batch: str, steps: str, baseline: str) -> None:
    runpy.run_path(baseline)["keep_freed_memory"]()
    if network.isdigit():
        model, shape = build_grouped_network(int(network)), (3, 32, 32)
    else:
        module = runpy.run_path(network)
        model, shape = module["load"](), module["INPUT_SHAPE"]
    print(json.dumps({"step_ms": time_torch_step(model, (int(batch), *shape), getattr(torch, layout), int(steps))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
