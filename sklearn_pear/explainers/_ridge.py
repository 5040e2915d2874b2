"""A linear solve that is safe on every device."""

import torch
from torch import Tensor


def solve_ridge(gram: Tensor, moment: Tensor) -> Tensor:
    """Solve a ridge regression, in which only `moment` depends on the model's weights.

    No gradient passes through a solver, since on MPS that backward is missing or wrong.
    """
    if gram.device.type == "mps":
        # MPS has no solver before torch 2.7.
        inverse = torch.linalg.inv(gram.cpu())
        return inverse.to(gram.device) @ moment
    # The _ex forms do not wait for the device to report a singular matrix.
    if moment.requires_grad:
        return torch.linalg.inv_ex(gram).inverse @ moment
    return torch.linalg.solve_ex(gram, moment).result
