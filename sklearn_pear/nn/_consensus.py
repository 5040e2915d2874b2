"""The consensus term: its options, the rows that it explains, and its part for leading reasons."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_pear._outcome import RISKIEST_SHARE, Outcome
from sklearn_pear.nn._disagreement import DEAD_ROW, row_sizes

# Magnitudes far below this share of their row's mean count as tied. A lower floor spends the term
# on columns whose order LIME's noise decides anyway.
RANK_FLOOR = 0.03
# The share of the term that consensus_focus="top" gives the leading reasons in a `ConsensusLoss`.
TOP_WEIGHT = 0.5
# The temperature of the softmax that picks a first reason, as a share of the row's largest value.
FIRST_REASON_TEMPERATURE = 0.12
LEAST_CHANCE = 0.05  # so that a hopeless row does not outweigh the others
# A letter of decline carries up to this many reasons. The sets of the first two, three and four
# have this share of the term for reasons between them, and the first reason has the rest.
MOST_REASONS = 4
LEADING_SHARE = 0.65
# Those are compared on a scale that turns logarithmic at this share of the row's largest value.
LEADING_KNEE = 0.3
LEADING_TEMPERATURE = 0.11  # on that scale; a lower one gains little, and makes seeds differ more
# Against its row's mean magnitude, a column below this has no size worth holding.
LEAST_SIZE = 1e-6


@dataclass(frozen=True)
class ExplainerGroup:
    """Explainers that are trained to agree with each other, and their weights in the term."""

    labels: tuple[str, ...]
    output: str  # what they explain of a classifier
    max_rows: int | None  # of each batch
    order_weight: float  # for the order of all the columns
    reason_weight: float = 0.0  # for the riskiest rows' leading reasons


@dataclass(frozen=True)
class LossOptions:
    """What a fit sets in its `ConsensusLoss`. It is saved with the model, so it is plain data."""

    groups: tuple[ExplainerGroup, ...] = ()  # with none, all the explainers make one group
    scale: float = 1.0  # multiplies the term
    listed_columns: tuple[int, ...] = ()  # those in `keep_effects`
    explained_class: str = "predicted"  # or "true"
    rank_strength: float | None = None  # of the soft rank; None goes by the number of columns
    # Rank log(magnitude / the row's mean + floor). None ranks raw magnitudes, as in the paper.
    rank_floor: float | None = RANK_FLOOR
    # Take the root of the Spearman term, straightened below this value. It then follows the share
    # of pairs out of order.
    rank_knee: float | None = None


def nearness_to(outcome: Outcome, scores: Tensor, is_classifier: bool) -> Tensor:
    """How near to the outcome each row of a classifier is, or each row and output otherwise."""
    if not is_classifier:
        return outcome.sign * scores.flatten()
    log_chances = scores.log_softmax(dim=1)
    if outcome.position is None:
        return log_chances.amax(dim=1)
    return log_chances[:, outcome.position]


def count_riskiest(n_rows: int) -> int:
    return math.ceil(RISKIEST_SHARE * n_rows)


def hold_sizes(pair: Tensor, weights: Tensor | None) -> Tensor:
    """The same attributions (2, rows, columns), with no gradient along a column's overall size.

    A rank term can fall by pushing the columns' sizes apart, until no mismatch changes their
    order. That erases columns, and makes all rows alike.
    """
    relative = (pair.abs() / row_sizes(pair.detach())).mean(dim=0)
    if weights is not None:
        relative = relative * weights[:, None] / weights.mean().clamp(min=DEAD_ROW)
    sizes = relative.mean(dim=0) + LEAST_SIZE
    return pair * (sizes.detach() / sizes)


def reason_disagreement(contributions: Tensor) -> Tensor:
    """From two explainers' contributions towards the outcome, (2, rows, columns), to (rows,).

    It is near 0 where they name the same leading reasons in the same order, and at most 1.
    """
    first = first_reason_disagreement(contributions)
    return torch.lerp(first, leading_reasons_disagreement(contributions), LEADING_SHARE)


def leading_reasons_disagreement(contributions: Tensor) -> Tensor:
    """A smooth measure of whether the two name different sets of two, three and four reasons.

    A column belongs to a set of k by a sigmoid of its distance from the midpoint between the kth
    value and the next. Zeros are ranked too, so that a negative contribution is never a reason.
    """
    heights = (_over_largest(contributions) / LEADING_KNEE).asinh()
    leading = pad(heights, (0, MOST_REASONS + 1)).topk(MOST_REASONS + 1, dim=2).values
    midpoints = (leading[..., 1:-1] + leading[..., 2:]) / 2  # (2, rows, sets)
    first, second = ((heights[:, :, None] - midpoints[..., None]) / LEADING_TEMPERATURE).sigmoid()
    return 1 - (-(first - second).square().sum(dim=2)).exp().mean(dim=1)


def first_reason_disagreement(contributions: Tensor) -> Tensor:
    """A smooth measure of whether the two name different first reasons.

    Each picks a column by a softmax of its contributions over their largest magnitude. The result
    is the negative log of the chance that they pick the same one, scaled to reach about 1. The
    chance itself would have no gradient where they are far apart.
    """
    first, second = (_over_largest(contributions) / FIRST_REASON_TEMPERATURE).softmax(dim=2)
    chance = (first * second).sum(dim=1)
    return (LEAST_CHANCE + (1 - LEAST_CHANCE) * chance).log() / math.log(LEAST_CHANCE)


def _over_largest(contributions: Tensor) -> Tensor:
    largest = contributions.detach().abs().amax(dim=2, keepdim=True)
    return contributions / torch.where(largest <= DEAD_ROW, torch.inf, largest)
