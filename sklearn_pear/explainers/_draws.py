"""Random numbers on the generator's own device, so that a training step never waits for a copy."""

import torch
from torch import Tensor


def draw_uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def draw_normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def draw_order(size: int, generator: torch.Generator) -> Tensor:
    # CUDA's randperm makes a short order on the CPU.
    return draw_uniform((size,), generator).argsort()
