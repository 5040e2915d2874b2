"""The built-in teacher: a linear model and boosting, weighted on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._coverage import Coverage
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._linear import Linear
from sklearn_pear.nn._tasks import Task

SHARES = np.linspace(0, 1, 11)
N_RESIDUALS = 20_000


@dataclass(frozen=True)
class Blend:
    task: Task
    linear: Linear
    boosting: Boosting | None = None
    share: float = 0.0  # of boosting
    unexplained: float = 1.0  # the held-out loss, over that of a model that reads no column
    # For a quantile, from the residuals of held-out training rows.
    offset: np.ndarray | float = 0.0
    scatter: np.ndarray | None = None  # (rows, outputs) drawn by weight; their quantile is zero

    @classmethod
    def fit(
        cls,
        task: Task,
        folds: TeacherFolds,
        linear: Linear,
        boosting: Boosting | None,
        rng: np.random.Generator,
    ) -> "Blend":
        if boosting is None:
            return cls(task, linear)
        judges = _HeldOut.of(folds, folds.judges, linear, boosting)
        losses = [judges.loss(task, judges.scores(share)) for share in SHARES]
        share = float(SHARES[np.argmin(losses)])
        constant = task.start(judges.targets, judges.weights)
        blind = judges.loss(task, np.tile(constant, (len(judges.targets), 1)))
        blend = cls(task, linear, boosting, share, min(losses) / blind if blind else 1.0)
        own_held_out = folds.held_out & folds.is_own
        if task.quantile is None or not own_held_out.any():
            return blend
        own = _HeldOut.of(folds, own_held_out, linear, boosting)
        residuals = own.targets - own.scores(share)
        drawn = rng.choice(residuals, N_RESIDUALS, p=own.weights / own.weights.sum())
        offset = [_offset(each, own.weights, task.quantile) for each in residuals.T]
        scatter = drawn - np.quantile(drawn, task.quantile, axis=0)
        return replace(blend, offset=np.array(offset), scatter=scatter)

    def expected(self, matrix: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(matrix), self.task.n_outputs))
        if self.share < 1:
            scores += (1 - self.share) * self.linear.scores(matrix)
        if self.boosting and self.share:
            scores += self.share * self.boosting.scores(matrix)
        return self.task.expected(scores) + self.offset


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

    targets: np.ndarray
    weights: np.ndarray
    straight: np.ndarray
    boosted: np.ndarray

    @classmethod
    def of(
        cls, folds: TeacherFolds, masks: np.ndarray, linear: Linear, boosting: Boosting
    ) -> "_HeldOut":
        bag, rows = np.nonzero(masks[boosting.fold_of_bag])
        straight = linear.by_fold[boosting.fold_of_bag[bag], rows]
        boosted = boosting.held_out_scores(masks)
        return cls(folds.targets[rows], folds.weights[rows], straight, boosted)

    def scores(self, share: float) -> np.ndarray:
        return self.straight + share * (self.boosted - self.straight)

    def loss(self, task: Task, scores: np.ndarray) -> float:
        return task.mean_loss(scores, self.targets, self.weights)
