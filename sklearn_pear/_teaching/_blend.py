"""The built-in teacher: the additive model, and as much of boosting as held-out rows bear out."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._teaching._additive import Additive, fit_additive
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._boosting import Boosting, count_bags
from sklearn_pear._teaching._coverage import Coverage
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective

SHARES = np.linspace(0, 1, 21)
N_RESIDUALS = 20_000


@dataclass(frozen=True)
class Blend:
    additive: Additive
    boosting: Boosting | None = None
    share: float = 0.0  # of boosting
    loss: float | None = None  # on held-out rows
    gain: float = 0.0  # the share of the additive model's loss that boosting takes away
    # For a quantile, from the residuals of held-out training rows.
    offset: np.ndarray | float = 0.0
    residuals: np.ndarray | None = None  # (rows, outputs) drawn by weight; their quantile is zero

    @classmethod
    def fit(
        cls,
        objective: Objective,
        basis: Basis,
        folds: TeacherFolds,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Blend":
        """`signs` are the columns' monotonic constraints."""
        additive, by_fold = fit_additive(
            objective, basis, folds, count_bags(len(folds.rows), objective)
        )
        boosting = Boosting.fit(additive, by_fold, folds, signs, rng)
        if boosting is None:
            return cls(additive)
        judges = _HeldOut.of(objective, folds, folds.judges, by_fold, boosting)
        share = judges.earned_share()
        loss = judges.loss(share)
        gain = 1 - loss / judges.loss(0) if share else 0.0
        blend = cls(additive, boosting, share, loss, gain)
        own_held_out = folds.held_out & folds.is_own
        quantile = objective.task.quantile
        if quantile is None or not own_held_out.any():
            return blend
        own = _HeldOut.of(objective, folds, own_held_out, by_fold, boosting)
        residuals = own.targets - own.scores(share)
        drawn = rng.choice(residuals, N_RESIDUALS, p=own.weights / own.weights.sum())
        offset = [_offset(each, own.weights, quantile) for each in residuals.T]
        centred = drawn - np.quantile(drawn, quantile, axis=0)
        return replace(blend, offset=np.array(offset), residuals=centred)

    def expected(self, matrix: np.ndarray) -> np.ndarray:
        objective = self.additive.objective
        scores = self.additive.scores(matrix)
        if self.boosting and self.share:
            scores += self.share * (self.boosting.scores(matrix, scores) - scores)
        return objective.task.expected(objective.by_output(scores)) + self.offset


def _offset(residuals: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """A fitted quantile covers too few new rows. This mends as much of the miss as is not noise."""
    coverage = Coverage.of(residuals, weights, quantile)
    if abs(coverage.miss) <= coverage.error:
        return 0.0
    level = np.clip(quantile + coverage.error**2 / coverage.miss, 0, 1)
    return float(np.quantile(residuals, level, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True)
class _HeldOut:
    """Rows with the scores of models that did not learn from them, bag after bag."""

    objective: Objective
    units: np.ndarray  # each row's number, or that of its group
    targets: np.ndarray
    weights: np.ndarray
    additive: np.ndarray
    boosted: np.ndarray

    @classmethod
    def of(
        cls,
        objective: Objective,
        folds: TeacherFolds,
        masks: np.ndarray,
        by_fold: np.ndarray,
        boosting: Boosting,
    ) -> "_HeldOut":
        bag, rows = np.nonzero(masks[boosting.fold_of_bag])
        additive = by_fold[boosting.fold_of_bag[bag], rows]
        boosted = boosting.fold_scores[bag, rows]
        units = np.arange(len(folds.targets))
        if folds.groups is not None:
            units[folds.is_own] = np.unique(folds.groups, return_inverse=True)[1]
        return cls(
            objective, units[rows], folds.targets[rows], folds.weights[rows], additive, boosted
        )

    def scores(self, share: float) -> np.ndarray:
        return self.additive + share * (self.boosted - self.additive)

    def losses(self, share: float) -> np.ndarray:
        return self.objective.losses(self.scores(share), self.targets)

    def loss(self, share: float) -> float:
        return float(np.average(self.losses(share), weights=self.weights))

    def earned_share(self) -> float:
        """The best share, less the part of it that noise in these rows could explain."""
        best = float(min(SHARES, key=self.loss))
        gains = np.bincount(self.units, self.weights * (self.losses(0) - self.losses(best)))
        if gains.sum() <= 0:
            return 0.0
        # Near its best, a share is twice as many standard errors from zero as its gain is.
        noise_share = np.square(gains).sum() / (2 * gains.sum()) ** 2
        return best * max(0.0, 1 - noise_share)
