"""A few bags of histogram boosting, which stop together when their held-out rows gain no more."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from sklearn_pear import _tuning
from sklearn_pear._teaching._bins import Bins
from sklearn_pear._teaching._folds import Folds
from sklearn_pear.nn._tasks import ABSENT_SHARE, Regression, Task

FIRST_ROUNDS = 40
GROWTH = 1.7
MIN_ROUNDS = 10


@dataclass(frozen=True)
class Bag:
    task: Task
    bins: Bins
    models: list[Any]  # one for a classification, else one per output

    def staged_scores(self, binned: np.ndarray) -> Iterator[np.ndarray]:
        if isinstance(self.task, Regression):
            stages = zip(*(model.staged_predict(binned) for model in self.models), strict=True)
            return (self.task.scores_for(np.column_stack(stage)) for stage in stages)
        return map(self.for_all_classes, self.models[0].staged_decision_function(binned))

    def for_all_classes(self, raw: np.ndarray) -> np.ndarray:
        raw = raw.reshape(len(raw), -1)
        raw = raw * [-0.5, 0.5] if raw.shape[1] == 1 else raw
        if raw.shape[1] == self.task.n_outputs:
            return raw
        scores = np.full((len(raw), self.task.n_outputs), np.log(ABSENT_SHARE))
        scores[:, self.models[0].classes_] = raw - raw.max(axis=1, keepdims=True)
        return scores


@dataclass(frozen=True)
class Boosting:
    bags: list[Bag]
    n_rounds: int
    held_out_scores: list[np.ndarray]  # of each bag

    @classmethod
    def fit(
        cls,
        task: Task,
        folds: Folds,
        n_levels: np.ndarray,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Boosting | None":
        """`n_levels` and `signs` are per column. None where the rows are too few to split."""
        masks = np.resize(folds.held_out, (_tuning.N_BAGS, len(folds.matrix)))
        if not all(held.any() and _varies(folds.targets[~held]) for held in masks):
            return None
        n_trees = 1 if task.picks_one and task.n_outputs == 2 else task.n_outputs
        limit = int(np.clip(_tuning.MAX_TREES // n_trees, MIN_ROUNDS, _tuning.MAX_ROUNDS))
        bags, tables = [], []
        for held in masks:
            bins, binned = Bins.fit(folds, ~held, task.soften(folds.targets), n_levels, rng)
            models = _make_models(task, len(folds.rows), bins.signs(signs), rng)
            bags.append(Bag(task, bins, models))
            tables.append(binned)
        n_rounds, losses = min(FIRST_ROUNDS, limit), np.zeros(0)
        while True:
            for bag, binned, held in zip(bags, tables, masks, strict=True):
                _grow(bag, n_rounds, binned[~held], folds.targets[~held], folds.weights[~held])
            later = [
                _losses(bag, len(losses), binned[held], folds.targets[held], folds.weights[held])
                for bag, binned, held in zip(bags, tables, masks, strict=True)
            ]
            losses = np.append(losses, np.sum(later, axis=0))
            best = int(losses.argmin()) + 1
            if best < 0.8 * n_rounds or n_rounds == limit:
                break
            n_rounds = min(limit, round(GROWTH * n_rounds) + 5)
        scores = [
            _after(bag, best, binned[held])
            for bag, binned, held in zip(bags, tables, masks, strict=True)
        ]
        return cls(bags, best, scores)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        return np.mean([_after(bag, self.n_rounds, bag.bins(matrix)) for bag in self.bags], axis=0)


def _varies(targets: np.ndarray) -> bool:
    return bool((targets != targets[:1]).any())


def _make_models(task: Task, n_rows: int, signs: np.ndarray, rng: np.random.Generator) -> list[Any]:
    options: dict[str, Any] = {
        "learning_rate": _tuning.BOOSTING_RATE,
        "max_leaf_nodes": int(np.clip(n_rows // _tuning.ROWS_PER_LEAF, *_tuning.N_LEAVES)),
        "min_samples_leaf": _tuning.LEAST_ROWS_IN_LEAF,
        "l2_regularization": 1.0,
        "max_features": _tuning.COLUMN_SHARE,
        "monotonic_cst": signs if signs.any() else None,
        "early_stopping": False,
        "warm_start": True,
        "random_state": int(rng.integers(2**31)),
    }
    if not isinstance(task, Regression):
        return [HistGradientBoostingClassifier(**options)]
    options |= {"loss": task.loss.boosting_name, "quantile": task.quantile}
    return [HistGradientBoostingRegressor(**options) for _ in range(task.n_outputs)]


def _grow(bag: Bag, n_rounds: int, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
    # Poisson boosting refuses an output that is zero in all of a bag's rows.
    targets = targets if bag.task.picks_one else targets + 1e-12
    for model, y in zip(bag.models, targets.reshape(len(X), -1).T, strict=True):
        model.set_params(max_iter=n_rounds).fit(X, y, weights if np.ptp(weights) else None)


def _losses(
    bag: Bag, start: int, X: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> list[float]:
    """The summed loss after each round from `start` on."""
    target, stages = torch.from_numpy(targets), islice(bag.staged_scores(X), start, None)
    return [bag.task.losses(torch.from_numpy(each), target).numpy() @ weights for each in stages]


def _after(bag: Bag, n_rounds: int, binned: np.ndarray) -> np.ndarray:
    if n_rounds < bag.models[0].n_iter_:
        return next(islice(bag.staged_scores(binned), n_rounds - 1, None))
    if isinstance(bag.task, Regression):
        return bag.task.scores_for(np.column_stack([each.predict(binned) for each in bag.models]))
    return bag.for_all_classes(bag.models[0].decision_function(binned))
