"""The built-in teacher: a linear model and boosting, weighted on held-out rows."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._folds import Folds
from sklearn_pear._teaching._linear import Linear
from sklearn_pear.nn._tasks import Task

SHARES = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Blend:
    task: Task
    linear: Linear
    boosting: Boosting | None
    share: float  # of boosting
    residuals: np.ndarray  # (rows, outputs) of held-out rows, drawn by weight
    unexplained: float  # the held-out loss, over that of a model that reads no column

    @classmethod
    def fit(
        cls,
        task: Task,
        folds: Folds,
        linear: Linear,
        boosting: Boosting | None,
        rng: np.random.Generator,
    ) -> "Blend":
        if boosting is None:
            return cls(task, linear, None, 0.0, np.zeros((1, task.n_outputs)), 1.0)
        used = np.arange(len(boosting.bags)) % len(folds.held_out)
        fold, rows = np.nonzero(folds.held_out[used])
        straight, bent = linear.by_fold[used[fold], rows], np.vstack(boosting.held_out_scores)
        targets, weights = folds.targets[rows], folds.weights[rows]
        losses = [
            task.mean_loss(straight + each * (bent - straight), targets, weights) for each in SHARES
        ]
        share = float(SHARES[np.argmin(losses)])
        residuals = task.soften(targets) - task.expected(straight + share * (bent - straight))
        residuals = rng.choice(residuals, 20_000, p=weights / weights.sum())
        blind = task.mean_loss(
            np.tile(task.start(targets, weights), (len(rows), 1)), targets, weights
        )
        return cls(task, linear, boosting, share, residuals, min(losses) / blind if blind else 1.0)

    def expected(self, matrix: np.ndarray) -> np.ndarray:
        scores = (1 - self.share) * self.linear.scores(matrix)
        if self.boosting and self.share:
            scores += self.share * self.boosting.scores(matrix)
        return self.task.expected(scores) + self.offset

    @property
    def offset(self) -> np.ndarray | float:
        """A fitted quantile covers too few new rows. This makes it cover the held-out ones."""
        quantile = self.task.quantile
        return 0.0 if quantile is None else np.quantile(self.residuals, quantile, axis=0)
