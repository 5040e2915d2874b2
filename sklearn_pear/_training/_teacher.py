"""Distillation: the network learns a teacher's soft targets, on real rows and on mixtures of them.

Labels say nothing about the points between the rows, which are the ones that explainers ask for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_pear._teaching._additive import Additive, fit_additive
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._teaching._own import OwnTeacher
from sklearn_pear._teaching._own_bias import correct_to_quantile, warn_if_no_mean
from sklearn_pear._threads import LARGE_TABLE, threads_for
from sklearn_pear._training._batches import TensorRows, count_batches
from sklearn_pear._training._data import Stream, TrainingData
from sklearn_pear._training._schedule import Schedule
from sklearn_pear._training._settings import is_auto
from sklearn_pear.nn._tasks import Regression

# There is a mixed row for each real one, within these limits. More gain nothing, and cost the
# teacher's time to predict. A wide table gets fewer, so that they fit in memory.
MIXED_ROWS = (10_000, 50_000)
MAX_MIXED_CELLS = 5_000_000
MIN_MIXED_ROWS = 1000
# Boosting counts as gaining in full where it removes this share of the additive model's loss.
FULL_GAIN = 0.3
# Then the labels have this weight in a real row's target, since they show what the trees miss.
LABEL_WEIGHT = 0.3
# A quantile's soft targets get this share of its residuals as noise. Without it, the pinball loss
# would have a kink at every target.
RESIDUAL_WEIGHT = 0.3

# From the training row that each cell of a mixed row comes from, (rows, columns), to soft targets.
PredictMixed = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Teacher:
    """Without a teacher the targets are the labels, but a new network still starts additive."""

    additive: Additive | None = None
    soft_targets: np.ndarray | None = None  # of the training rows
    predict_mixed: PredictMixed | None = None
    # Only the built-in teacher measures these two, on held-out rows.
    loss: float | None = None
    boosting_gain: float = 1.0  # from 0 on an additive table to 1 where boosting gains in full


def fit_teacher(data: TrainingData) -> Teacher:
    seed = data.seed(Stream.TEACHER)
    with threads_for(data.all_rows.matrix.size, LARGE_TABLE):
        if data.teacher is None:
            return Teacher(_additive_start(data, seed))
        if is_auto(data.teacher):
            return _fit_built_in(data, np.random.default_rng(seed))
        return _fit_own(data, seed)


def training_rows(data: TrainingData, teacher: Teacher, net: Any, schedule: Schedule) -> TensorRows:
    """The rows that the whole network trains on, as tensors in the net's dtype and device."""
    rows = net.tensor_rows(data.training, data.validation)
    if teacher.predict_mixed is None:
        return rows
    matrix = data.training.matrix
    n_steps = schedule.max_epochs * count_batches(len(matrix), schedule.batch_size)
    affordable = max(MIN_MIXED_ROWS, MAX_MIXED_CELLS // rows.X.shape[1])
    size = min(schedule.mixed_rows * n_steps, affordable, int(np.clip(len(matrix), *MIXED_ROWS)))
    rng = np.random.default_rng(data.seed(Stream.MIXED_ROWS))
    with threads_for(matrix.size, LARGE_TABLE):
        sources = draw_sources(matrix.shape, size, data.training.weights, rng)
        mixed_targets = teacher.predict_mixed(sources, rng)
    rows.soft_targets = net.target_tensor(teacher.soft_targets)
    rows.mixed = net.input_tensor(mix(matrix, sources)), net.target_tensor(mixed_targets)
    return rows


def _basis(data: TrainingData) -> Basis:
    n_scores = Objective(data.task).n_scores
    n_rows = len(data.all_rows.matrix)
    return Basis.of(
        data.inputs, data.encoded_sample, data.knots, data.input_signs, n_rows, n_scores
    )


def _additive_start(
    data: TrainingData, seed: int, soft_targets: np.ndarray | None = None
) -> Additive | None:
    """The additive model of the labels or of these soft targets, if a new network starts as one."""
    task = data.task
    if data.earlier or not data.settings.starts_additive:
        return None
    if task.is_classifier and len(np.unique(data.all_rows.targets)) < task.n_outputs:
        return None  # a class that a stream's first chunk lacks would start too low to recover
    validation = data.validation if data.has_own_validation and soft_targets is None else None
    rng = np.random.default_rng(seed)
    folds = TeacherFolds.split(task, data.training, validation, rng, soft_targets)
    return fit_additive(Objective(task), _basis(data), folds)[0]


def _fit_built_in(data: TrainingData, rng: np.random.Generator) -> Teacher:
    task = data.task
    matrix = data.training.matrix
    validation = data.validation if data.has_own_validation else None
    folds = TeacherFolds.split(task, data.training, validation, rng)
    blend = Blend.fit(Objective(task), _basis(data), folds, data.signs, rng)
    boosting_gain = min(1, blend.gain / FULL_GAIN) ** 0.5

    def predict(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if blend.residuals is None:
            return blend.expected(rows)
        return blend.expected(rows) + RESIDUAL_WEIGHT * rng.choice(blend.residuals, len(rows))

    def predict_mixed(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return predict(mix(matrix, sources), rng)

    # On an additive table the labels add only noise, and so does a single count or amount.
    is_plain_mean = task.quantile is None and not task.has_log_link
    label_weight = LABEL_WEIGHT * boosting_gain if is_plain_mean else 0
    # A row that a large table's teacher never saw keeps its label, which tells more.
    soft_targets = task.soften(data.training.targets).copy()
    predicted = predict(matrix[folds.rows], rng)
    soft_targets[folds.rows] = predicted + label_weight * (soft_targets[folds.rows] - predicted)
    return Teacher(blend.additive, soft_targets, predict_mixed, blend.loss, boosting_gain)


def _fit_own(data: TrainingData, seed: int) -> Teacher:
    task = data.task
    rows = data.training
    assert rows.given is not None
    X = rows.given.X
    own = OwnTeacher.fit(data.teacher, task, rows, seed % 2**31)
    predicted = own.predict(X)
    correct: Callable[[np.ndarray], np.ndarray] = np.asarray
    if isinstance(task, Regression) and task.quantile is not None:
        correct = correct_to_quantile(data.teacher, task, rows, predicted, seed % 2**31)
    elif isinstance(task, Regression):
        warn_if_no_mean(task, rows, predicted)
    elif isinstance(data.teacher, FrozenEstimator) and rows.class_weights is not None:
        correct = partial(_reweighted, class_weights=rows.class_weights)

    def predict_mixed(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return correct(own.predict(mix(X, sources)))

    soft_targets = correct(predicted)
    return Teacher(_additive_start(data, seed, soft_targets), soft_targets, predict_mixed)


def _reweighted(probabilities: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """By Bayes' rule, what a teacher would have said had it been fitted with the class weights."""
    weighted = probabilities * class_weights + 1e-300
    return weighted / weighted.sum(axis=1, keepdims=True)
