"""What the second phase of a fit trains: a correction to a network whose hidden layers are frozen.

    corrected scores = scores + sum of (ramps x their rises) - shrinkage x interactions

The scores and every attribution are linear in the rises and the shrinkage. So each is computed once
as a base plus a response, and a step of training needs no pass through the network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_pear.explainers._numerics import draw_normal
from sklearn_pear.nn._consensus import LossOptions

# The penalties that keep effects, against an excess loss that is a share of the held-out loss.
# On the squared change of SHAP's values, over their squared size. It keeps the reasons right.
SHAP_CHANGE = 3.0
# The same for the main effects on all training rows. It protects rare rows that no batch holds.
EFFECT_CHANGE = 0.3
# A column that the user lists in `keep_effects` has this on its own ratio as well.
LISTED_CHANGE = 30.0
# This share of the columns' mean squared size is added to each, so that one with next to no effect
# may still change.
SIZE_FLOOR = 0.02


@dataclass(frozen=True)
class EffectGrid:
    """Each column's main effect at points that cover its training distribution.

    Values are centred and multiplied by the root of their point's share of the rows. A sum of
    squares over the points is therefore a variance over all training rows, in which a rare level
    counts even if no batch holds it.
    """

    column: Tensor  # (ramps,) that each ramp belongs to
    loadings: Tensor  # (components, outputs)
    ramps: Tensor  # (ramps, points)
    effects: Tensor  # (columns, points, components)
    interactions: Tensor  # (columns,) the variance of the SHAP values that interactions add


@dataclass(frozen=True)
class LinearisedExplanations:
    """A group of explainers on the same rows."""

    labels: tuple[str, ...]
    values: Tensor  # (explainers, rows, columns)
    interactions: Tensor  # the part of the values that a shrinkage of 1 removes
    noise: Tensor  # the standard error of the real explainers
    responses: Tensor  # (ramps, explainers x rows)
    weights: Tensor  # (components, explainers x rows)

    def only(self, index: int) -> "LinearisedExplanations":
        """One of the explainers."""
        n_rows = self.values.shape[1]
        own = slice(index, index + 1)
        rows = slice(index * n_rows, (index + 1) * n_rows)
        by_explainer = self.values[own], self.interactions[own], self.noise[own]
        by_row = self.responses[:, rows].contiguous(), self.weights[:, rows]
        return LinearisedExplanations(self.labels[own], *by_explainer, *by_row)


class Correction(nn.Module):
    """The rises and the shrinkage, both zero at first."""

    def __init__(
        self, grid: EffectGrid, divergence: Callable[[Tensor, Tensor], Tensor], options: LossOptions
    ) -> None:
        """`divergence` gives the excess loss of scores, by row."""
        super().__init__()
        self.grid = grid
        self.divergence = divergence
        self.size_weight = options.size_weight
        column = grid.column
        is_listed = torch.zeros_like(grid.interactions)
        is_listed[list(options.listed_columns)] = 1
        self.sizes = grid.effects.square().sum(dim=(1, 2)) + grid.interactions
        self.is_used = torch.zeros_like(self.sizes).index_fill(0, column, 1)
        self.floor = SIZE_FLOOR * self.sizes.sum() / self.is_used.sum() + 1e-12
        by_listing = LISTED_CHANGE * is_listed / (self.sizes + self.floor)
        self.change_weights = EFFECT_CHANGE / (self.sizes.sum() + self.floor) + by_listing
        # Adam moves every parameter about equally far, so each is in units of its column's effect.
        spreads = self._by_column(grid.ramps.square().sum(dim=1)).clamp(min=0.01)
        self.units = ((self.sizes + self.floor) / spreads).sqrt().index_select(0, column)[:, None]
        self.steps = nn.Parameter(self.units.new_zeros(len(column), len(grid.loadings)))
        self.shrinkage = nn.Parameter(self.units.new_zeros(()))

    @property
    def rises(self) -> Tensor:
        """(ramps, components)"""
        return self.steps * self.units

    def attributions(
        self, linearised: LinearisedExplanations, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """With new noise of the real explainers' size, which no correction could make agree."""
        noise = linearised.noise * draw_normal(linearised.noise.shape, generator).to(self.units)
        values = linearised.values + noise + self.changes(linearised)
        return dict(zip(linearised.labels, values, strict=True))

    def changes(self, linearised: LinearisedExplanations) -> Tensor:
        """What the correction adds to the attributions."""
        by_ramp = linearised.responses * (self.rises @ linearised.weights)
        by_column = self._by_column(by_ramp).T.reshape(linearised.values.shape)
        return by_column - self.shrinkage * linearised.interactions

    def effect_penalty(self) -> Tensor:
        """How far the columns' effects have moved from those of the first phase."""
        grid = self.grid
        moves = self._by_column(grid.ramps[:, :, None] * self.rises[:, None])
        changes = moves.square().sum(dim=(1, 2)) + self.shrinkage.square() * grid.interactions
        sizes = (grid.effects + moves).square().sum(dim=(1, 2))
        sizes = sizes + (1 - self.shrinkage).square() * grid.interactions
        log_ratios = ((sizes + self.floor) / (self.sizes + self.floor)).log() / 2
        by_size = log_ratios.square().sum() / self.is_used.sum()
        return changes @ self.change_weights + self.size_weight * by_size

    def _by_column(self, by_ramp: Tensor) -> Tensor:
        totals = by_ramp.new_zeros(len(self.sizes), *by_ramp.shape[1:])
        return totals.index_add(0, self.grid.column, by_ramp)


@dataclass(frozen=True)
class LinearisedBatch:
    """Some rows as a `Correction` sees them. In the second phase, it is the criterion's X."""

    scores: Tensor  # (rows, outputs) of the first phase
    interactions: Tensor  # the part of the scores that a shrinkage of 1 removes
    ramps: Tensor  # (rows, ramps), less their means
    groups: list[LinearisedExplanations]
    shap: LinearisedExplanations  # or LIME, where SHAP is not trained
    correction: Any = None  # each lambda sets its own

    def corrected_scores(self) -> Tensor:
        correction = self.correction
        additions = self.ramps @ correction.rises @ correction.grid.loadings
        return self.scores + additions - correction.shrinkage * self.interactions

    def task_loss(self, scores: Tensor, first_scores: Tensor) -> Tensor:
        """The distance from the first phase: in predictions, in reasons and in main effects."""
        correction = self.correction
        loss = correction.divergence(scores, first_scores).mean() + correction.effect_penalty()
        size = self.shap.values.square().sum().clamp(min=1e-30)
        return loss + SHAP_CHANGE * correction.changes(self.shap).square().sum() / size
