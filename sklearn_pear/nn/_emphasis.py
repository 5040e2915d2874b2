"""What the consensus term may be lowered by, and which part of an explanation it looks at."""

import torch
from torch import Tensor

from sklearn_pear import _tuning
from sklearn_pear.nn._disagreement import DEAD_ROW, row_sizes

# Against its row's mean magnitude, a column below this has no size worth holding.
LEAST_SIZE = 1e-6


def hold_sizes(pair: Tensor, weights: Tensor | None) -> Tensor:
    """The same attributions (2, rows, columns), with no gradient along a column's overall size.

    A rank term can fall by pushing the columns' sizes apart, until no mismatch changes their
    order. That erases columns, and makes all rows alike.
    """
    shares = (pair.abs() / row_sizes(pair)).mean(dim=0)
    if weights is not None:
        shares = shares * weights[:, None] / weights.mean().clamp(min=DEAD_ROW)
    sizes = shares.mean(dim=0) + LEAST_SIZE
    return pair * (sizes.detach() / sizes)


def top_disagreement(pair: Tensor) -> Tensor:
    """Per row, the distance between two soft choices of its largest column, from 0 to 1."""
    magnitudes = pair.abs()
    largest = magnitudes.amax(dim=2, keepdim=True)
    shares = magnitudes / torch.where(largest <= DEAD_ROW, torch.inf, largest)
    first, second = (_tuning.TOP_SHARPNESS * (shares + _tuning.TOP_FLOOR).log()).softmax(dim=2)
    return (first - second).abs().sum(dim=1) / 2
