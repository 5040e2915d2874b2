"""A scikit-learn model of the user's as the teacher."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.nn._tasks import ABSENT_SHARE, Regression, Task


def fit_own(teacher: Any, task: Task, X: Any, y: np.ndarray, weights: Any, seed: int) -> Any:
    if task.picks_one != is_classifier(teacher) or (
        task.picks_one and not hasattr(teacher, "predict_proba")
    ):
        wanted = "a classifier with predict_proba" if task.picks_one else "a regressor"
        raise ValueError(f"teacher must be {wanted}; got {teacher!r}.")
    if isinstance(teacher, FrozenEstimator):
        return teacher
    teacher, y = seeded(clone(teacher), seed), y[:, 0] if y.shape[1:] == (1,) else y
    if weights is None:
        return teacher.fit(X, y)
    if not isinstance(teacher, Pipeline) and has_fit_parameter(teacher, "sample_weight"):
        return teacher.fit(X, y, sample_weight=weights / weights.mean())
    rows = sample_rows(len(y), len(y), seed, weights)
    return teacher.fit(take_rows(X, rows), y[rows])


def seeded(estimator: Any, seed: int) -> Any:
    """Give each unseeded part the seed. It would otherwise draw from NumPy's global generator."""
    parameters = estimator.get_params().items()
    names = [
        name
        for name, value in parameters
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(names, seed))


def ask_own(teacher: Any, task: Task, X: Any) -> np.ndarray:
    """The teacher's soft targets."""
    found = np.asarray(teacher.predict_proba(X) if task.picks_one else teacher.predict(X), float)
    if not np.isfinite(found).all():
        raise ValueError(f"The teacher {teacher!r} predicted NaN or infinity.")
    if isinstance(task, Regression):
        found, link = found.reshape(len(found), -1), task.link
        if found.shape[1] != task.n_outputs:
            raise ValueError(
                f"y has {task.n_outputs} outputs, but the teacher predicts {found.shape[1]}."
            )
        soft = (found - link.shift) / np.where(link.scale > 0, link.scale, np.inf)
        return soft.clip(ABSENT_SHARE) if link.growth else soft
    ours, theirs = task.labels.tolist(), np.asarray(teacher.classes_).tolist()
    if any(label not in ours for label in theirs):
        raise ValueError(f"The teacher predicts the classes {theirs}, but y has {ours}.")
    soft = np.zeros((len(found), len(ours)))
    soft[:, [ours.index(label) for label in theirs]] = found
    return soft
