"""A scikit-learn model of the user's as the teacher.

The network learns whatever the teacher predicts, so a teacher of means would undo a quantile loss.
Its predictions are therefore checked against the statistic that the loss stands for.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import QuantileRegressor

from sklearn_pear._rows import EncodedRows, Rows
from sklearn_pear._tables._statistics import effective_rows, sample_rows
from sklearn_pear._teaching._blend import Coverage
from sklearn_pear._teaching._folds import hold_out_in_turn
from sklearn_pear._typing import Estimator, Label, Model, TableLike
from sklearn_pear._wrappers._fitting import models_without_weights
from sklearn_pear._wrappers._unwrap import parts, seeded
from sklearn_pear.nn._tasks import ABSENT_SHARE, Regression, Task

# In a sample without repeats, the heaviest rows that hold this fraction of the weight are all kept.
SURE_FRACTION = 0.1
LEAST_ROWS = 10  # of each class in such a sample, so that the teacher's folds can be made

ENOUGH_ROWS = 2000  # to measure a teacher's bias on
CORRECTED_ERRORS = 2  # a quantile that is off by this many standard errors is corrected
# A warning needs a bias that is both certain and large.
WARNING_ERRORS = 4  # standard errors
WARNING_COVERAGE = 0.1  # as a fraction of the rows
WARNING_BIAS = 0.1  # in standard deviations of y


@dataclass(frozen=True)
class OwnTeacher:
    task: Task
    model: Any  # fitted; a classifier or a regressor, as the task says

    @classmethod
    def fit(cls, teacher: Estimator, task: Task, data: EncodedRows, seed: int) -> "OwnTeacher":
        wanted = "a classifier with predict_proba" if task.is_classifier else "a regressor"
        if task.is_classifier != is_classifier(teacher):
            raise ValueError(f"teacher must be {wanted}; got {teacher!r}.")
        model = teacher
        if not isinstance(teacher, FrozenEstimator):
            model = _fit(seeded(clone(teacher), seed), task, data, seed)
        # A stack shows this method only once it is fitted.
        if task.is_classifier and not hasattr(model, "predict_proba"):
            raise ValueError(f"teacher must be {wanted}; got {teacher!r}.")
        return cls(task, model)

    def predict(self, X: TableLike) -> np.ndarray:
        """The teacher's predictions, as soft targets for the network."""
        method = self.model.predict_proba if self.task.is_classifier else self.model.predict
        found = np.asarray(method(X), dtype=np.float64)
        if not np.isfinite(found).all():
            raise ValueError(f"The teacher {self.model!r} predicted NaN or infinity.")
        if isinstance(self.task, Regression):
            return _soft_values(self.task, found.reshape(len(found), -1))
        return _soft_classes(self.task, found, np.asarray(self.model.classes_).tolist())


def _fit(model: Model, task: Task, data: EncodedRows, seed: int) -> Model:
    weights = data.loss_weights
    if weights is not None and models_without_weights(model):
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


def _rows_by_weight(
    model: Estimator, task: Task, data: EncodedRows, weights: np.ndarray, seed: int
) -> np.ndarray:
    """For a teacher that takes no weights."""
    n_rows = len(weights)
    if not any(map(_holds_rows_out, parts(model).values())):
        return sample_rows(n_rows, n_rows, seed, weights)
    # Copies of a row would land on both sides of its split, so light rows are left out instead,
    # each with a chance that follows its weight (Poisson sampling).
    strata = data.targets if task.is_classifier else np.zeros(n_rows, dtype=int)
    sure_weight = np.quantile(weights, 1 - SURE_FRACTION, weights=weights, method="inverted_cdf")
    priorities = weights / (1 - np.random.default_rng(seed).random(n_rows))
    kept = priorities >= sure_weight
    for stratum in np.unique(strata):
        members = np.flatnonzero((strata == stratum) & (weights > 0))
        kept[members[np.argsort(priorities[members])[-LEAST_ROWS:]]] = True
    if kept.sum() < n_rows / 2:
        warnings.warn(
            f"The teacher takes no sample_weight, so it is fitted on {kept.sum()} of the {n_rows} "
            "rows, drawn by their weights. A teacher that takes weights would learn from them all.",
            stacklevel=2,
        )
    return np.flatnonzero(kept)


def _holds_rows_out(part: Estimator) -> bool:
    stops_early = getattr(part, "early_stopping", False)
    return hasattr(part, "cv") or bool(stops_early)


def _soft_values(task: Regression, values: np.ndarray) -> np.ndarray:
    if values.shape[1] != task.n_outputs:
        raise ValueError(
            f"y has {task.n_outputs} outputs, but the teacher predicts {values.shape[1]}."
        )
    soft = task.scaled(values)
    return soft.clip(min=ABSENT_SHARE) if task.has_log_link else soft


def _soft_classes(task: Task, probabilities: np.ndarray, theirs: list[Label]) -> np.ndarray:
    ours = task.labels.tolist()
    if any(label not in ours for label in theirs):
        raise ValueError(f"The teacher predicts the classes {theirs}, but y has {ours}.")
    soft = np.zeros((len(probabilities), len(ours)))
    soft[:, [ours.index(label) for label in theirs]] = probabilities
    return soft


def correct_to_quantile(
    teacher: Estimator, task: Regression, data: EncodedRows, predictions: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A straight line for each output, from the teacher's prediction to the quantile.

    `predictions` are those of the fitted `teacher` on its own rows.
    """
    assert task.quantile is not None
    rows, predictions = _out_of_fold(teacher, task, data, predictions, seed)
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    slopes = np.ones(task.n_outputs)
    intercepts = np.zeros(task.n_outputs)
    coverages = []
    for output, actual in enumerate(data.targets[rows].T):
        predicted = predictions[:, output]
        coverage = Coverage.of(actual - predicted, weights, task.quantile)
        coverages.append(coverage)
        if abs(coverage.miss) > CORRECTED_ERRORS * coverage.error:
            line = _quantile_line(predicted, actual, weights, task.quantile, seed)
            slopes[output], intercepts[output] = line
    worst = max(coverages, key=lambda each: abs(each.miss))
    if abs(worst.miss) > max(WARNING_COVERAGE, WARNING_ERRORS * worst.error):
        covered = task.quantile + worst.miss
        warnings.warn(
            f"The loss asks for the {task.quantile:g} quantile, but {covered:.0%} of "
            "y lies below the teacher's predictions. They were shifted and scaled to that "
            "quantile, which misses a spread that depends on other columns. Use a teacher with "
            "the same quantile loss, or teacher='auto'.",
            stacklevel=2,
        )
    return lambda predicted: predicted * slopes + intercepts


def warn_if_no_mean(task: Regression, data: EncodedRows, predictions: np.ndarray) -> None:
    """A teacher of medians, or of log(y), falls short of the mean of a skewed target."""
    weights = np.ones(len(predictions)) if data.weights is None else data.weights
    actual = np.average(data.targets, axis=0, weights=weights)
    predicted = np.average(predictions, axis=0, weights=weights)
    std = np.sqrt(np.average(np.square(data.targets - actual), axis=0, weights=weights))
    allowed = max(WARNING_BIAS, WARNING_ERRORS / np.sqrt(effective_rows(weights)))
    is_off = (np.abs(predicted - actual) > allowed * std) & (std > 0)
    if is_off.any():
        theirs, ours = task.decode(np.array([predicted, actual])).reshape(2, -1)[:, is_off.argmax()]
        warnings.warn(
            f"loss={task.loss.name!r} asks for the mean, but the teacher's predictions average "
            f"{theirs:.4g} where y averages {ours:.4g}, and the model follows the teacher. Use "
            "one that predicts the mean, or teacher='auto'.",
            stacklevel=2,
        )


def _out_of_fold(
    teacher: Estimator, task: Regression, data: EncodedRows, predictions: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows, with the predictions of refits that did not see them, where that can be had."""
    all_rows = np.arange(len(predictions))
    masks = hold_out_in_turn(np.zeros_like(all_rows), data.groups, np.random.default_rng(seed))
    if isinstance(teacher, FrozenEstimator) or not masks.any():
        return all_rows, predictions
    assert data.given is not None
    unseen = predictions.copy()
    is_done = np.zeros(len(predictions), dtype=bool)
    for held_out in masks:
        try:
            refit = OwnTeacher.fit(teacher, task, data.take(all_rows[~held_out]), seed)
            unseen[held_out] = refit.predict(data.given.take(all_rows[held_out]).X)
        except ValueError:
            # It did work on all rows. An encoder, say, may refuse a level that this fold lacks.
            continue
        is_done |= held_out
        if is_done.sum() >= ENOUGH_ROWS:
            break
    rows = all_rows[is_done] if is_done.any() else all_rows
    return rows, unseen[rows]


def _quantile_line(
    predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray, quantile: float, seed: int
) -> tuple[float, float]:
    rows = sample_rows(len(predicted), ENOUGH_ROWS, seed, weights)
    line = QuantileRegressor(quantile=quantile, alpha=0).fit(predicted[rows, None], actual[rows])
    # Out-of-fold predictions of a constant model correlate negatively with y, so clip at 0.
    slope = max(0.0, float(line.coef_[0]))
    intercept = np.quantile(
        actual - slope * predicted, quantile, weights=weights, method="inverted_cdf"
    )
    return slope, float(intercept)
