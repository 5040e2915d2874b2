"""Histogram boosting on one fold, which grows a few rounds at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from sklearn_pear import _tuning
from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._far_groups import FarGroups
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._screening import choose_columns
from sklearn_pear.nn._tasks import ABSENT_SHARE, Regression, Task

TIE_BREAK = 1e-6  # of the scaled target
ABOVE_ZERO = 1e-12
MIN_ROUNDS = 10
LEAF_PENALTY = 1.0


@dataclass(frozen=True)
class Bag:
    task: Task
    bins: Bins
    models: list[Any]  # one for a classification, else one per output
    table: np.ndarray  # all rows of the folds, binned
    training: np.ndarray  # which of them it learns from
    targets: np.ndarray  # (training rows, models)
    weights: np.ndarray | None  # of the training rows
    far_groups: FarGroups | None = None  # the models learn what these leave

    @classmethod
    def untrained(
        cls,
        task: Task,
        folds: TeacherFolds,
        training: np.ndarray,
        n_levels: np.ndarray,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Bag":
        """A bag without trees."""
        bins, table = Bins.fit(folds, training, task.soften(folds.targets), n_levels, rng)
        models = _make_models(task, len(folds.rows), bins.signs(signs), rng)
        targets = _targets_for_boosting(task, folds.targets[training], rng)
        weights = folds.weights[training] if np.ptp(folds.weights[training]) else None
        kept = choose_columns(models, table[training], targets, weights, most_rounds(task))
        if not kept.all():
            bins = bins.only(kept)
            table = np.ascontiguousarray(table[:, kept])
            models = _make_models(task, len(folds.rows), bins.signs(signs), rng)
        far_groups = None
        if isinstance(task, Regression) and task.link.knee:
            far_groups = FarGroups.fit(
                table[training], targets, weights, task.link.knee, bins.signs(signs), rng
            )
            targets = targets - far_groups.offsets(table[training])
        return cls(task, bins, models, table, training, targets, weights, far_groups)

    def grow(self, n_rounds: int) -> None:
        """Add trees until there are this many rounds."""
        X = self.table[self.training]
        for model, y in zip(self.models, self.targets.T, strict=True):
            model.set_params(max_iter=n_rounds).fit(X, y, self.weights)

    def staged_scores(self, binned: np.ndarray) -> Iterator[np.ndarray]:
        """The scores after each round."""
        if self.task.picks_one:
            by_model = [self.models[0].staged_decision_function(binned)]
        else:
            by_model = [model.staged_predict(binned) for model in self.models]
        offsets = self._offsets(binned)
        return (self._as_scores(stage) + offsets for stage in zip(*by_model, strict=True))

    def scores(self, binned: np.ndarray, n_rounds: int) -> np.ndarray:
        if n_rounds < self.models[0].n_iter_:
            return next(islice(self.staged_scores(binned), n_rounds - 1, None))
        if self.task.picks_one:
            return self._as_scores([self.models[0].decision_function(binned)])
        predictions = [model.predict(binned) for model in self.models]
        return self._as_scores(predictions) + self._offsets(binned)

    def _offsets(self, binned: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.far_groups is None else self.far_groups.offsets(binned)

    def _as_scores(self, by_model: Any) -> np.ndarray:
        raw = np.column_stack(by_model)
        if isinstance(self.task, Regression):
            return self.task.scores_for(raw)
        if raw.shape[1] == 1:
            raw = raw * [-0.5, 0.5]
        if raw.shape[1] == self.task.n_outputs:
            return raw
        # Some classes have no rows here.
        scores = np.full((len(raw), self.task.n_outputs), np.log(ABSENT_SHARE))
        scores[:, self.models[0].classes_] = raw - raw.max(axis=1, keepdims=True)
        return scores


def most_rounds(task: Task) -> int:
    is_binary = task.picks_one and task.n_outputs == 2
    trees_per_round = 1 if is_binary else task.n_outputs
    return int(np.clip(_tuning.MAX_TREES // trees_per_round, MIN_ROUNDS, _tuning.MAX_ROUNDS))


def _make_models(task: Task, n_rows: int, signs: np.ndarray, rng: np.random.Generator) -> list[Any]:
    options: dict[str, Any] = {
        "learning_rate": _tuning.BOOSTING_RATE,
        "max_leaf_nodes": int(np.clip(n_rows // _tuning.ROWS_PER_LEAF, *_tuning.N_LEAVES)),
        "min_samples_leaf": _tuning.LEAST_ROWS_IN_LEAF,
        "l2_regularization": LEAF_PENALTY,
        "max_features": _tuning.COLUMN_SHARE,
        "monotonic_cst": signs if signs.any() else None,
        "early_stopping": False,
        "warm_start": True,
        "random_state": int(rng.integers(2**31)),
    }
    if not isinstance(task, Regression):
        return [HistGradientBoostingClassifier(**options)]
    loss = task.loss.boosting_name
    model = HistGradientBoostingRegressor(loss=loss, quantile=task.quantile, **options)
    return [clone(model) for _ in range(task.n_outputs)]


def _targets_for_boosting(task: Task, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if task.picks_one:
        return targets[:, None]
    if task.quantile is not None:
        # A row at the prediction pulls like one above it, so from many zeros no tree would move.
        return targets + TIE_BREAK * rng.uniform(-1, 1, targets.shape)
    # Poisson boosting refuses an output that is zero in all of a bag's rows.
    return targets + ABOVE_ZERO
