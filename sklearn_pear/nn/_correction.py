"""The module that the second phase of a fit trains, and its criterion.

    corrected scores = scores + sum of (factor - 1) x band - (1 - weight) x interactions

The scores and every attribution are linear in the factors and the weight. So each is computed once
as a value and a Jacobian, and a step of training needs no pass through the network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._rescaling import Bands
from sklearn_pear.nn._tasks import Task

# The docs promise factors from 1/2 to 2, and a weight from 1/2 to 1. These stay inside that, which
# leaves room for rounding and for a user who averages the interactions over other rows.
LEAST_FACTOR = 0.53
MOST_FACTOR = 1.9
# With several classes, the most by which a column's effect on one of them may change, as a share of
# that effect. Both are root mean squares.
MOST_CHANGE = 1 - LEAST_FACTOR
TINY = 1e-20

# The penalties that keep the reasons right, against an excess loss that is a share of the loss.
EFFECT_CHANGE = 0.3  # on the main effects' and interactions' squared change, over their variance
SIZE_CHANGE = 0.14  # on the squared logarithm of the factor by which a column's attributions change
# The size of a column that has well under this share of the attributions is free, within bounds.
MINOR_SHARE = 0.025

# From new scores and the first phase's to each row's excess loss.
Divergence = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class LinearisedExplanations:
    """A group of explainers on the same rows."""

    values: Tensor  # (explainers, rows, columns)
    interactions: Tensor  # the part of the values that a weight of 0 would remove
    jacobian: Tensor  # (explainers, rows, columns, the column's factors)
    outputs: Tensor  # (outputs, rows) is 1 for the output that a row explains; a classifier has one

    def corrected(self, factors: Tensor, interaction_weight: Tensor) -> Tensor:
        by_factors = (self.jacobian * (factors - 1).flatten(1)).sum(dim=3)
        return self.values + by_factors - (1 - interaction_weight) * self.interactions


@dataclass(frozen=True)
class LinearisedRows:
    """The input of a `Correction`."""

    scores: Tensor  # (rows, outputs) of the first phase
    interactions: Tensor  # the part of the scores that a weight of 0 would remove
    bands: Tensor  # (rows, columns, components, bands)
    groups: Sequence[LinearisedExplanations] = ()  # validation rows have none

    def __len__(self) -> int:
        return len(self.scores)

    def changes(self, factors: Tensor) -> Tensor:
        """What the factors add to each main effect, (rows, columns, components)."""
        return (self.bands * (factors - 1)).sum(dim=3)


class Correction(nn.Module):
    """A factor for each band of each main effect, and a weight on the interactions.

    All start at 1. After `project` they are within their bounds, whatever a step did.
    """

    def __init__(
        self,
        bands: Bands,
        divergence: Divergence,
        rows: LinearisedRows,
        held_columns: Sequence[int] = (),
        holds_interactions: bool = False,
    ) -> None:
        """`rows` serve only to measure how much a step costs."""
        super().__init__()
        self.bands = bands

        def cost(change: Tensor) -> Tensor:
            """The excess loss of a change of the scores, extrapolated from a tenth of it."""
            return 100 * divergence(rows.scores + change / 10, rows.scores).mean().abs()

        # Adam moves every parameter about equally far. On a precise target that would cost many
        # times the loss, so steps are shortened by the root of their cost (Jacobi preconditioning).
        costs = bands.variances * torch.stack([cost(each) for each in bands.loadings])
        if bands.is_tied:
            costs = costs.sum(dim=1, keepdim=True)
        self.units = (1 + costs[..., None]).rsqrt()
        self.units[list(held_columns)] = 0
        self.shrinkage_unit = 0.0 if holds_interactions else (1 + cost(rows.interactions)) ** -0.5
        self.most_fall = 1 - bands.least_factors.clamp(min=LEAST_FACTOR)[..., None]
        self.steps = nn.Parameter(costs.new_zeros(bands.projections.shape[:3]))
        self.shrinkage = nn.Parameter(costs.new_zeros(()))

    def factors(self) -> Tensor:
        """(columns, components, bands), with one component where the classes share the factors.

        Changes that go too far are scaled back together, since clipping one would move the mean.
        """
        changes = (self.bands.projections @ (self.steps * self.units)[..., None])[..., 0]
        reach = torch.maximum(changes / (MOST_FACTOR - 1), -changes / (self.most_fall + 1e-6))
        reach = reach.amax(dim=2, keepdim=True)
        if self.bands.is_tied:
            reach = torch.maximum(reach, self.bands.relative_change(changes) / MOST_CHANGE)
        return 1 + changes / reach.clamp(min=1)

    def interaction_weight(self) -> Tensor:
        return 1 - self.shrinkage * self.shrinkage_unit

    def forward(self, rows: LinearisedRows) -> Tensor:
        by_factors = rows.changes(self.factors()).sum(dim=1) @ self.bands.loadings
        return rows.scores + by_factors - (1 - self.interaction_weight()) * rows.interactions

    @torch.no_grad()
    def project(self) -> None:
        """Projected gradient descent: a parameter that went on past its bound could not return."""
        units = self.units + TINY
        self.steps.clamp_(-self.most_fall / units, (MOST_FACTOR - 1) / units)
        most_shrinkage = (1 - LEAST_FACTOR) / (self.shrinkage_unit + TINY)
        self.shrinkage.clamp_(0, float(most_shrinkage))


class CorrectionLoss(ConsensusLoss):
    """The consensus loss of a `Correction`, whose task is to stay near the first phase."""

    def __init__(self, *args: Any, divergence: Divergence, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.divergence = divergence

    def _terms(
        self,
        task: Task,
        module: Correction,
        X: LinearisedRows,
        output: Tensor,
        target: Tensor,
        weights: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The target holds the first phase's scores, or the labels of validation rows."""
        if not X.groups:
            return task.losses(output, target).mean(), []
        factors = module.factors()
        interaction_weight = module.interaction_weight()
        reference = self._reference_like(output)
        terms = []
        for group, linearised in zip(self._groups, X.groups, strict=True):
            values = linearised.corrected(factors, interaction_weight)
            terms.append(self._term(group, dict(zip(group.labels, values, strict=True)), reference))
        interactions = X.interactions.square().sum(dim=1).mean()
        moved = X.changes(factors).square().sum(dim=(1, 2)).mean()
        moved = moved + (1 - interaction_weight).square() * interactions
        loss = self.divergence(output, target).mean()
        loss = loss + EFFECT_CHANGE * moved / (module.bands.variances.sum() + interactions + TINY)
        # The last explainer of the last group is SHAP, unless the user named others.
        size_change = _size_change(linearised.values[-1], values[-1], linearised.outputs)
        return loss + SIZE_CHANGE * size_change, terms


def _size_change(before: Tensor, after: Tensor, outputs: Tensor) -> Tensor:
    """How far the columns' sizes in each output differ between two attributions (rows, columns)."""
    largest = before.abs().max() + TINY
    before = (before / largest).square()
    after = (after / largest).square()
    log_ratios = ((outputs @ after + TINY) / (outputs @ before + TINY)).log() / 2
    # In the fourth power, a rare flag counts for more than a column that is weak in every row.
    sizes = (outputs @ before.square()) ** 0.25
    shares = sizes / (sizes.sum(dim=1, keepdim=True) + TINY)
    relevance = 1 - 1 / (1 + (shares / MINOR_SHARE) ** 6)
    return (relevance * log_ratios.square()).sum(dim=1).mean()
