"""The built-in teacher: the additive model, and as much of boosting as held-out rows support.

    scores = additive + weight * (boosting - additive)

The weight is fitted on out-of-fold scores, which is stacking (Wolpert, 1992) with two models.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_pear._tables._statistics import effective_rows, z_score
from sklearn_pear._teaching._additive import Additive, fit_additive
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._boosting import Boosting, Show, count_bags
from sklearn_pear._teaching._folds import TeacherFolds

WEIGHTS = np.linspace(0, 1, 21)
# A weight that is fewer standard errors from zero is dropped. It would gain next to nothing, and
# make the model depend on the seed.
LEAST_Z = 2
N_RESIDUALS = 20_000
TIE = 1e-5  # a residual of the scaled target that counts as zero


@dataclass(frozen=True)
class Blend:
    additive: Additive
    boosting: Boosting | None = None
    weight: float = 0.0  # of boosting
    loss: float | None = None  # on held-out rows
    gain: float = 0.0  # the fraction of the additive model's loss that boosting takes away
    # For a quantile, from the residuals of held-out training rows.
    offset: np.ndarray | float = 0.0
    residuals: np.ndarray | None = None  # (rows, outputs) drawn by weight; their quantile is zero

    @classmethod
    def fit(cls, basis: Basis, folds: TeacherFolds, rng: np.random.Generator, show: Show) -> Self:
        show("additive model")
        additive, by_fold = fit_additive(basis, folds, rng, count_bags(folds))
        boosting = Boosting.fit(basis.inputs, additive, by_fold, folds, rng, show)
        if boosting is None:
            return cls(additive)
        validation = _HeldOut(folds, folds.validation, by_fold, boosting)
        weight = validation.shrunk_best_weight()
        loss = validation.loss(weight)
        gain = 1 - loss / validation.loss(0) if weight else 0.0
        blend = cls(additive, boosting, weight, loss, gain)
        own_held_out = folds.held_out & folds.is_own
        quantile = folds.objective.task.quantile
        if quantile is None or not own_held_out.any():
            return blend
        own = _HeldOut(folds, own_held_out, by_fold, boosting)
        residuals = own.targets - own.scores(weight)
        drawn = rng.choice(residuals, N_RESIDUALS, p=own.weights / own.weights.sum())
        offset = [_offset(each, own.weights, quantile) for each in residuals.T]
        centred = drawn - np.quantile(drawn, quantile, axis=0)
        return replace(blend, offset=np.array(offset), residuals=centred)

    def expected(self, matrix: np.ndarray, is_own: bool = False) -> np.ndarray:
        """With `is_own`, these are the folds' own rows, which the trees have predicted already."""
        objective = self.additive.objective
        scores = self.additive.scores(matrix)
        if self.boosting and self.weight:
            if is_own:
                boosted = self.boosting.fold_scores[:, : len(matrix)].mean(axis=0)
            else:
                boosted = self.boosting.scores(matrix, scores)
            scores += self.weight * (boosted - scores)
        return objective.task.expected(objective.by_output(scores)) + self.offset


@dataclass(frozen=True)
class Coverage:
    """How far the fraction of rows below their predictions is from the quantile."""

    miss: float  # that fraction, less the quantile
    error: float  # its standard error

    @classmethod
    def of(cls, residuals: np.ndarray, weights: np.ndarray, quantile: float) -> "Coverage":
        """Rows at the prediction count on whichever side helps."""
        below = np.average(residuals < -TIE, weights=weights)
        not_above = np.average(residuals <= TIE, weights=weights)
        covered = np.clip(quantile, below, not_above)
        variance = quantile * (1 - quantile) / effective_rows(weights)
        return cls(float(covered - quantile), variance**0.5)


def _offset(residuals: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """The shift that gives held-out rows the right coverage, as in split conformal prediction.

    A fitted quantile covers too few new rows. Only the part of that miss which is not noise is
    corrected: the James-Stein estimate, miss - error^2 / miss.
    """
    coverage = Coverage.of(residuals, weights, quantile)
    if abs(coverage.miss) <= coverage.error:
        return 0.0
    level = np.clip(quantile + coverage.error**2 / coverage.miss, 0, 1)
    return float(np.quantile(residuals, level, weights=weights, method="inverted_cdf"))


class _HeldOut:
    """The rows in `masks`, bag after bag, with the scores of models that did not learn them."""

    def __init__(
        self, folds: TeacherFolds, masks: np.ndarray, by_fold: np.ndarray, boosting: Boosting
    ) -> None:
        bag, rows = np.nonzero(masks[boosting.fold_of_bag])
        self.objective = folds.objective
        self.units = folds.units[rows]
        self.targets = folds.targets[rows]
        self.weights = folds.weights[rows]
        self.additive = by_fold[boosting.fold_of_bag[bag], rows]
        self.boosted = boosting.fold_scores[bag, rows]

    def scores(self, weight: float) -> np.ndarray:
        return self.additive + weight * (self.boosted - self.additive)

    def losses(self, weight: float) -> np.ndarray:
        return self.objective.losses(self.scores(weight), self.targets)

    def loss(self, weight: float) -> float:
        return float(np.average(self.losses(weight), weights=self.weights))

    def shrunk_best_weight(self) -> float:
        """The best weight w, times max(0, 1 - (LEAST_Z / z)^4), a smooth threshold.

        z is w over its standard error. Near a minimum it is twice the z-score of the gain in loss,
        whose standard error is taken over the rows, or over the groups if there are any.
        """
        best = float(min(WEIGHTS, key=self.loss))
        z = 2 * z_score(self.weights * (self.losses(0) - self.losses(best)), self.units)
        return best * (1 - (LEAST_Z / z) ** 4) if z > LEAST_Z else 0.0
