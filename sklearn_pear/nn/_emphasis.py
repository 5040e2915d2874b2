"""What the consensus term may be lowered by, and which part of an explanation it looks at."""

import math

import torch
from torch import Tensor

from sklearn_pear import _tuning
from sklearn_pear._outcome import RISKIEST_SHARE, Outcome
from sklearn_pear.nn._disagreement import DEAD_ROW, row_sizes

# Against its row's mean magnitude, a column below this has no size worth holding.
LEAST_SIZE = 1e-6


def hold_sizes(pair: Tensor, weights: Tensor | None) -> Tensor:
    """The same attributions (2, rows, columns), with no gradient along a column's overall size.

    A rank term can fall by pushing the columns' sizes apart, until no mismatch changes their
    order. That erases columns, and makes all rows alike.
    """
    shares = (pair.abs() / row_sizes(pair.detach())).mean(dim=0)
    if weights is not None:
        shares = shares * weights[:, None] / weights.mean().clamp(min=DEAD_ROW)
    sizes = shares.mean(dim=0) + LEAST_SIZE
    return pair * (sizes.detach() / sizes)


def nearness_to(outcome: Outcome, scores: Tensor, classifies: bool) -> Tensor:
    """For each row of a classifier, or each row and output of a regressor."""
    if not classifies:
        return outcome.sign * scores.flatten()
    log_chances = scores.log_softmax(dim=1)
    if outcome.position is None:
        return log_chances.amax(dim=1)
    return log_chances[:, outcome.position]


def count_riskiest(n_rows: int) -> int:
    return math.ceil(RISKIEST_SHARE * n_rows)


def first_reason_disagreement(pushes: Tensor) -> Tensor:
    """Per row, the distance between two soft choices of its largest push, from 0 to 1."""
    pushes = pushes.relu()
    largest = pushes.amax(dim=2, keepdim=True)
    shares = pushes / torch.where(largest <= DEAD_ROW, torch.inf, largest)
    first, second = (_tuning.TOP_SHARPNESS * (shares + _tuning.TOP_FLOOR).log()).softmax(dim=2)
    return (first - second).abs().sum(dim=1) / 2
