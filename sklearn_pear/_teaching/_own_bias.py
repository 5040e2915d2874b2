"""Holds the user's own teacher to the statistic that the loss stands for.

The network learns whatever the teacher answers, so a teacher of means would undo a quantile loss.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import QuantileRegressor

from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._teaching._blend import Coverage, effective_rows
from sklearn_pear._teaching._folds import hold_out_in_turn
from sklearn_pear._teaching._own import OwnTeacher
from sklearn_pear.nn._tasks import Regression

ENOUGH_ROWS = 2000  # to judge a teacher on
# A miss counts from this many standard errors, and is told of from this size on.
CORRECTED_ERRORS = 2
TOLD_ERRORS = 4
TOLD_COVERAGE = 0.1  # as a share of the rows
TOLD_BIAS = 0.1  # in standard deviations of y


@dataclass(frozen=True)
class Correction:
    """A straight line for each output, from the teacher's answer to the quantile."""

    slopes: np.ndarray
    intercepts: np.ndarray

    def __call__(self, answers: np.ndarray) -> np.ndarray:
        return answers * self.slopes + self.intercepts


def correct_to_quantile(
    teacher: Any, task: Regression, data: EncodedRows, answers: np.ndarray, seed: int
) -> Correction:
    """`answers` are those of the fitted `teacher` on its own rows."""
    assert task.quantile is not None
    rows, answers = _unseen_answers(teacher, task, data, answers, seed)
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    slopes = np.ones(task.n_outputs)
    intercepts = np.zeros(task.n_outputs)
    coverages = []
    for output, (said, seen) in enumerate(zip(answers.T, data.targets[rows].T, strict=True)):
        coverage = Coverage.of(seen - said, weights, task.quantile)
        coverages.append(coverage)
        if abs(coverage.miss) > CORRECTED_ERRORS * coverage.error:
            line = _quantile_line(said, seen, weights, task.quantile, seed)
            slopes[output], intercepts[output] = line
    worst = max(coverages, key=lambda each: abs(each.miss))
    if abs(worst.miss) > max(TOLD_COVERAGE, TOLD_ERRORS * worst.error):
        share = task.quantile + worst.miss
        warnings.warn(
            f"The loss asks for the {task.quantile:g} quantile, but {share:.0%} of "
            "y lies below the teacher's predictions. They were shifted and scaled to that "
            "quantile, which misses a spread that depends on other columns. Use a teacher with "
            "the same quantile loss, or teacher='auto'.",
            UserWarning,
            stacklevel=2,
        )
    return Correction(slopes, intercepts)


def warn_if_no_mean(task: Regression, data: EncodedRows, answers: np.ndarray) -> None:
    """A teacher of medians, or of log(y), falls short of the mean of a skewed target."""
    weights = np.ones(len(answers)) if data.weights is None else data.weights
    seen = np.average(data.targets, axis=0, weights=weights)
    said = np.average(answers, axis=0, weights=weights)
    std = np.sqrt(np.average(np.square(data.targets - seen), axis=0, weights=weights))
    allowed = max(TOLD_BIAS, TOLD_ERRORS / np.sqrt(effective_rows(weights)))
    is_off = (np.abs(said - seen) > allowed * std) & (std > 0)
    if is_off.any():
        theirs, ours = task.decode(np.array([said, seen])).reshape(2, -1)[:, is_off.argmax()]
        warnings.warn(
            f"loss={task.loss.name!r} asks for the mean, but the teacher's predictions average "
            f"{theirs:.4g} where y averages {ours:.4g}, and the model follows the teacher. Use "
            "one that predicts the mean, or teacher='auto'.",
            UserWarning,
            stacklevel=2,
        )


def _unseen_answers(
    teacher: Any, task: Regression, data: EncodedRows, answers: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows, with the answers of copies that were not fitted on them, where that can be had."""
    all_rows = np.arange(len(answers))
    masks = hold_out_in_turn(np.zeros_like(all_rows), data.groups, np.random.default_rng(seed))
    if isinstance(teacher, FrozenEstimator) or not masks.any():
        return all_rows, answers
    assert data.given is not None
    unseen = answers.copy()
    is_done = np.zeros(len(answers), dtype=bool)
    for held_out in masks:
        try:
            copy = OwnTeacher.fit(teacher, task, data.take(all_rows[~held_out]), seed)
            unseen[held_out] = copy.predict(data.given.take(all_rows[held_out]).X)
        except ValueError:
            # It did work on all rows. An encoder, say, may refuse a level that this fold lacks.
            continue
        is_done |= held_out
        if is_done.sum() >= ENOUGH_ROWS:
            break
    rows = all_rows[is_done] if is_done.any() else all_rows
    return rows, unseen[rows]


def _quantile_line(
    said: np.ndarray, seen: np.ndarray, weights: np.ndarray, quantile: float, seed: int
) -> tuple[float, float]:
    rows = sample_rows(len(said), ENOUGH_ROWS, seed, weights)
    line = QuantileRegressor(quantile=quantile, alpha=0).fit(said[rows, None], seen[rows])
    # Copies that read no column differ only against their held-out rows, which gives a fall.
    slope = max(0.0, float(line.coef_[0]))
    intercept = np.quantile(seen - slope * said, quantile, weights=weights, method="inverted_cdf")
    return slope, float(intercept)
