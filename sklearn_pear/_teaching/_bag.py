"""Histogram boosting on one fold, which goes on from given scores.

scikit-learn's boosting takes no starting scores. So each stage of trees is fitted to Newton's step
from the scores so far, with the loss's curvature as its weight.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._far_groups import FarGroups
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective
from sklearn_pear.nn._tasks import Regression

BOOSTING_RATE = 0.15  # a lower one gains nothing, and needs more trees
ROWS_PER_LEAF = 150  # sets the size of a tree, within N_LEAVES
N_LEAVES = (8, 31)
LEAST_ROWS_IN_LEAF = 10
COLUMN_SHARE = 0.5  # tried at each split, so that the trees differ
TIE_BREAK = 1e-6  # of the scaled target
LEAF_PENALTY = 1.0
LEAST_CURVATURE = 0.02  # of the mean, so that a confident mistake asks for no endless step


@dataclass
class Bag:
    objective: Objective
    folds: TeacherFolds
    training: np.ndarray  # the rows of the folds that it learns from
    bins: Bins
    table: np.ndarray  # all rows of the folds, binned
    signs: np.ndarray  # of the table's columns
    scores: np.ndarray  # of those rows, after the stages so far
    far_groups: FarGroups | None = None
    stages: list[list[Any]] = field(default_factory=list)  # each has a model for each score

    @classmethod
    def untrained(
        cls,
        objective: Objective,
        folds: TeacherFolds,
        training: np.ndarray,
        start: np.ndarray,
        n_levels: np.ndarray,
        signs: np.ndarray,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> "Bag":
        """`n_levels` and `signs` go by column, and the trees read only `columns`."""
        task = objective.task
        bins, table = Bins.fit(folds, training, task.soften(folds.targets), n_levels, columns, rng)
        bag = cls(objective, folds, training, bins, table, bins.signs(signs), start)
        if isinstance(task, Regression) and task.link.knee:
            errors = (folds.targets - start)[training]
            weights = folds.weights[training]
            bag.far_groups = FarGroups.fit(
                table[training], errors, weights, task.link.knee, bag.signs, rng
            )
            bag.scores = start + bag.far_groups.offsets(table)
        return bag

    def grow(self, n_rounds: int, rng: np.random.Generator) -> None:
        """Add a stage."""
        X = self.table[self.training]
        stage = []
        for y, weights in zip(*self._steps(rng), strict=True):
            model = self._make_model(n_rounds, rng)
            stage.append(model.fit(X, y, weights if np.ptp(weights) else None))
        self.stages.append(stage)
        self.scores = self.scores + self._step_of(stage, self.table)

    def additions(self, matrix: np.ndarray, n_stages: int) -> np.ndarray:
        """What the first stages add to the starting scores."""
        binned = self.bins(matrix)
        total = np.sum([self._step_of(stage, binned) for stage in self.stages[:n_stages]], axis=0)
        return total if self.far_groups is None else total + self.far_groups.offsets(binned)

    def _steps(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What each score's trees learn, and its weights: (scores, rows)."""
        scores = self.scores[self.training]
        targets = self.folds.targets[self.training]
        weights = self.folds.weights[self.training, None]
        task = self.objective.task
        if task.quantile is not None:
            # A row at the prediction pulls like one above it, so from many ties no tree would move.
            errors = targets - scores + TIE_BREAK * rng.uniform(-1, 1, scores.shape)
            return errors.T, np.broadcast_to(weights, errors.shape).T
        slopes, curvatures = self.objective.derivatives(scores, targets)
        mean = curvatures.mean(axis=0)
        curvatures = np.maximum(curvatures, LEAST_CURVATURE * mean)
        # A regression's loss has no natural unit against the leaves' penalty.
        unit = 1 if task.is_classifier else mean
        return (-slopes / curvatures).T, (weights * curvatures / unit).T

    def _step_of(self, stage: list[Any], binned: np.ndarray) -> np.ndarray:
        return self.objective.tempered(np.column_stack([model.predict(binned) for model in stage]))

    def _make_model(self, n_rounds: int, rng: np.random.Generator) -> Any:
        quantile = self.objective.task.quantile
        n_leaves = np.clip(len(self.folds.rows) // ROWS_PER_LEAF, *N_LEAVES)
        return HistGradientBoostingRegressor(
            "squared_error" if quantile is None else "quantile",
            quantile=quantile,
            learning_rate=BOOSTING_RATE,
            max_iter=n_rounds,
            max_leaf_nodes=int(n_leaves),
            min_samples_leaf=LEAST_ROWS_IN_LEAF,
            l2_regularization=LEAF_PENALTY,
            max_features=COLUMN_SHARE,
            monotonic_cst=self.signs if self.signs.any() else None,
            early_stopping=False,
            random_state=int(rng.integers(2**31)),
        )
