"""Random draws and a linear solve that are safe on every device.

Numbers are drawn on the generator's own device, so that a training step never waits for a copy.
"""

import torch
from torch import Generator, Tensor


def draw_uniform(shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def draw_order(size: int, generator: Generator) -> Tensor:
    # CUDA's randperm makes a short order on the CPU.
    return draw_uniform((size,), generator).argsort()


def draw_seed(generator: Generator) -> int:
    """For a library that has a generator of its own."""
    return int(torch.randint(2**31, (), generator=generator, device=generator.device))


def solve_ridge(gram: Tensor, moment: Tensor) -> Tensor:
    """Solve a ridge regression, in which only `moment` depends on the model's weights.

    No gradient passes through a solver, since on MPS that backward is missing or wrong.
    """
    if gram.dtype.itemsize < 4:  # no solver takes the half precision of a user's module
        return solve_ridge(gram.float(), moment.float()).to(gram.dtype)
    if gram.device.type == "mps":
        # MPS has no solver before torch 2.7.
        inverse = torch.linalg.inv(gram.cpu())
        return inverse.to(gram.device) @ moment
    # The _ex forms do not wait for the device to report a singular matrix.
    if moment.requires_grad:
        return torch.linalg.inv_ex(gram).inverse @ moment
    return torch.linalg.solve_ex(gram, moment).result
