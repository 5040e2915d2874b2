"""A scikit-learn model of the user's as the teacher."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from sklearn_pear._rows import EncodedRows, Rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._wrappers._fitting import taken_by
from sklearn_pear._wrappers._unwrap import parts, seeded
from sklearn_pear.nn._tasks import ABSENT_SHARE, Regression, Task

# In a sample without repeats, the heaviest rows that hold this share of the weight are all kept.
SURE_SHARE = 0.1
LEAST_ROWS = 10  # of each class in such a sample, so that the teacher's folds can be made


@dataclass(frozen=True)
class OwnTeacher:
    task: Task
    model: Any  # fitted

    @classmethod
    def fit(cls, teacher: Any, task: Task, data: EncodedRows, seed: int) -> "OwnTeacher":
        _check_kind(teacher, task)
        model = teacher
        if not isinstance(teacher, FrozenEstimator):
            model = _fit(seeded(clone(teacher), seed), task, data, seed)
        # A stack shows this method only once it is fitted.
        if task.is_classifier and not hasattr(model, "predict_proba"):
            raise _no_probabilities(teacher)
        return cls(task, model)

    def predict(self, X: Any) -> np.ndarray:
        """Its soft targets."""
        method = self.model.predict_proba if self.task.is_classifier else self.model.predict
        found = np.asarray(method(X), dtype=np.float64)
        if not np.isfinite(found).all():
            raise ValueError(f"The teacher {self.model!r} predicted NaN or infinity.")
        if isinstance(self.task, Regression):
            return _soft_values(self.task, found.reshape(len(found), -1))
        return _soft_classes(self.task, found, np.asarray(self.model.classes_).tolist())


def _fit(model: Any, task: Task, data: EncodedRows, seed: int) -> Any:
    weights = data.loss_weights
    if weights is not None and not taken_by(model, ["sample_weight"]):
        data = data.take(_rows_by_weight(model, task, data, weights, seed))
        weights = None
    assert data.given is not None
    y = data.given.y
    return Rows(
        X=data.given.X,
        y=y[:, 0] if y.shape[1:] == (1,) else y,
        weights=None if weights is None else weights / weights.mean(),
        groups=data.groups,
    ).fit(model)


def _no_probabilities(teacher: Any) -> ValueError:
    return ValueError(f"teacher must be a classifier with predict_proba; got {teacher!r}.")


def _check_kind(teacher: Any, task: Task) -> None:
    if task.is_classifier and not is_classifier(teacher):
        raise _no_probabilities(teacher)
    if not task.is_classifier and is_classifier(teacher):
        raise ValueError(f"teacher must be a regressor; got {teacher!r}.")


def _rows_by_weight(
    model: Any, task: Task, data: EncodedRows, weights: np.ndarray, seed: int
) -> np.ndarray:
    """For a teacher that takes no weights."""
    n_rows = len(weights)
    if not any(map(_holds_rows_out, parts(model).values())):
        return sample_rows(n_rows, n_rows, seed, weights)
    # Copies of a row would land on both sides of its split, so light rows are left out instead.
    strata = data.targets if task.is_classifier else np.zeros(n_rows, dtype=int)
    sure_weight = np.quantile(weights, 1 - SURE_SHARE, weights=weights, method="inverted_cdf")
    lots = weights / (1 - np.random.default_rng(seed).random(n_rows))
    kept = lots >= sure_weight
    for stratum in np.unique(strata):
        members = np.flatnonzero((strata == stratum) & (weights > 0))
        kept[members[np.argsort(lots[members])[-LEAST_ROWS:]]] = True
    if kept.sum() < n_rows / 2:
        warnings.warn(
            f"The teacher takes no sample_weight, so it is fitted on {kept.sum()} of the {n_rows} "
            "rows, drawn by their weights. A teacher that takes weights would learn from them all.",
            UserWarning,
            stacklevel=2,
        )
    return np.flatnonzero(kept)


def _holds_rows_out(part: Any) -> bool:
    stops_early = getattr(part, "early_stopping", False)
    return hasattr(part, "cv") or bool(stops_early)


def _soft_values(task: Regression, values: np.ndarray) -> np.ndarray:
    if values.shape[1] != task.n_outputs:
        raise ValueError(
            f"y has {task.n_outputs} outputs, but the teacher predicts {values.shape[1]}."
        )
    soft = task.scaled(values)
    return soft.clip(min=ABSENT_SHARE) if task.has_log_link else soft


def _soft_classes(task: Task, probabilities: np.ndarray, theirs: list[Any]) -> np.ndarray:
    ours = task.labels.tolist()
    if any(label not in ours for label in theirs):
        raise ValueError(f"The teacher predicts the classes {theirs}, but y has {ours}.")
    soft = np.zeros((len(probabilities), len(ours)))
    soft[:, [ours.index(label) for label in theirs]] = probabilities
    return soft
