"""Monotonic constraints by construction: weights of one sign, and monotone activations.

The first half of each hidden layer never sees a constrained input. The second half rises with
each of them, because every weight on the way there has the right sign.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._layout import Layout, Role

# A ReLU unit of the second half stops rising here. Without that it could only be convex.
CEILING = 1.0
# A curve keeps this share of its first rise, so that rounding cannot turn it round.
LEAST_RISE = 1e-3

Bounds = tuple[Tensor, Tensor]


def signs_by_input(by_column: np.ndarray, layout: Layout) -> np.ndarray | None:
    """None where nothing is constrained. The flag of a missing value stays free."""
    if not by_column.any():
        return None
    return by_column[layout.column] * (layout.role == Role.VALUE)


def unit_signs(size: int) -> np.ndarray:
    return (np.arange(size) >= size // 2).astype(int)


def ceilings(size: int) -> Tensor:
    return torch.from_numpy(np.where(unit_signs(size), CEILING, np.inf).astype(np.float32))


def layer_bounds(signs: np.ndarray, hidden: Sequence[int], directions: np.ndarray) -> list[Bounds]:
    """`signs` is -1, 0 or 1 per input, and `directions` -1 or 1 per output."""
    layers = [signs, *map(unit_signs, hidden), directions]
    return [weight_bounds(*pair) for pair in pairwise(layers)]


def weight_bounds(inputs: np.ndarray, outputs: np.ndarray) -> Bounds:
    """The lowest and highest value of each weight, (outputs, inputs)."""
    product = np.outer(outputs, inputs)
    is_free = inputs == 0
    low = np.where(is_free | (product < 0), -np.inf, 0)
    high = np.where(is_free | (product > 0), np.inf, 0)
    return torch.from_numpy(low.astype(np.float32)), torch.from_numpy(high.astype(np.float32))


def rise_bounds(signs: np.ndarray, start: Tensor) -> Bounds:
    """`signs` is per curve. A constrained one only rises; the weights after it carry the sign."""
    low = (LEAST_RISE - 1) * start.diff(dim=1, prepend=start[:, :1])
    low[torch.from_numpy(signs == 0)] = -torch.inf
    return low, torch.full_like(low, torch.inf)
