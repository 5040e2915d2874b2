"""Distillation: the network learns a teacher's soft targets, on real rows and on mixtures of them.

Labels say nothing about the points between the rows, which are the ones that explainers ask for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_pear._checks import is_auto
from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching._additive import Additive, fit_additive
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._boosting import Show
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._teaching._own import OwnTeacher, correct_to_quantile, warn_if_no_mean
from sklearn_pear._threads import LARGE_TABLE, threads_for
from sklearn_pear._training._data import Stream, TrainingData
from sklearn_pear._training._stages import show_stage
from sklearn_pear._typing import Estimator
from sklearn_pear.nn._knots import Knots, place_knots
from sklearn_pear.nn._tasks import Regression

# There are a few mixed rows for each real one, within these limits. The network learns fewer by
# heart, and more cost the teacher's time to predict. A tiny or a wide table gets fewer.
MIXED_ROWS = (20_000, 50_000)
MIXED_PER_ROW = 3
MOST_MIXED_PER_ROW = 10
MAX_MIXED_CELLS = 5_000_000
MIN_MIXED_ROWS = 1000
# This share of the mixed rows comes from the rows on which the additive model is far from the
# teacher. They are often outliers, around which a network would otherwise extrapolate.
HARD_SHARE = 0.2
# Rank swapping moves a cell past about this many training rows, or this share of them if less.
SWAP_RANKS = 20
SWAP_SHARE = 0.015
SAMPLE_ROWS = 30_000  # bounds the time that fitting the main effects takes
# Boosting counts as gaining in full where it removes this share of the additive model's loss.
FULL_GAIN = 0.3
# Then the labels have this weight in a real row's target, since they show what the trees miss.
LABEL_WEIGHT = 0.2
# A network learns the fine detail of boosting's later stages slowly. It gets more steps and mixed
# rows in proportion, up to a limit, once those stages gain this share of the loss, or on a noisy
# table that share of all that boosting gains. Fewer rows than DETAILED_ROWS bear out less of it.
DETAILED_GAIN = 0.08
DETAILED_SHARE = 0.25
DETAILED_ROWS = 20_000
MOST_CAPACITY = 4
# A quantile's soft targets get this share of its residuals as noise. Without it, the pinball loss
# would have a kink at every target.
RESIDUAL_WEIGHT = 0.3


@dataclass(frozen=True)
class Teacher:
    """Without a teacher the targets are the labels, but a new network still starts additive."""

    knots: Knots | None = None
    additive: Additive | None = None
    soft_targets: np.ndarray | None = None  # of the training rows
    mixed: EncodedRows | None = None  # with their soft targets
    # The ordinary mixed rows, to which the main effects are fitted, unless the teacher is additive.
    # Real rows would bring the labels' noise into fine curves.
    sample: EncodedRows | None = None
    # Only the built-in teacher measures these two, on held-out rows.
    loss: float | None = None
    gain: float = FULL_GAIN  # the share of the additive model's loss that boosting removes
    capacity_factor: float = 1.0  # above 1 on a large table with fine detail

    @property
    def relative_gain(self) -> float:
        """From 0 on an additive table to 1 where boosting gains in full."""
        return min(1, self.gain / FULL_GAIN) ** 0.5


def fit_teacher(data: TrainingData) -> Teacher:
    seed = data.seed(Stream.TEACHER)
    stage = show_stage("teacher", data.settings.verbose)
    with stage, threads_for(data.all_rows.matrix.size, LARGE_TABLE):
        knots = _place_knots(data)
        if data.teacher is None:
            return Teacher(knots, _additive_start(data, knots, seed))
        if isinstance(data.teacher, str):  # "auto"
            return _fit_built_in(data, knots, np.random.default_rng(seed), stage.set_postfix_str)
        return _fit_own(data, data.teacher, knots, seed)


def _place_knots(data: TrainingData) -> Knots | None:
    """None where neither a new built-in network nor the built-in teacher needs them."""
    settings = data.settings
    is_new = not data.earlier and settings.is_built_in and not settings.is_paper
    if not is_new and not is_auto(data.teacher):
        return None
    targets = data.task.soften(data.sample.targets)
    has_teacher = data.teacher is not None
    encoder = data.inputs.encoder
    return place_knots(encoder, data.all_rows, data.encoded_sample, targets, has_teacher)


def _basis(data: TrainingData, knots: Knots | None) -> Basis:
    assert knots is not None
    n_scores = Objective(data.task).n_scores
    n_rows = len(data.all_rows.matrix)
    return Basis.of(data.inputs, data.encoded_sample, knots, data.input_signs, n_rows, n_scores)


def _additive_start(
    data: TrainingData, knots: Knots | None, seed: int, soft_targets: np.ndarray | None = None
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
    return fit_additive(_basis(data, knots), folds, rng)[0]


def _fit_built_in(
    data: TrainingData, knots: Knots | None, rng: np.random.Generator, show: Show
) -> Teacher:
    task = data.task
    matrix = data.training.matrix
    validation = data.validation if data.has_own_validation else None
    folds = TeacherFolds.split(task, data.training, validation, rng)
    blend = Blend.fit(_basis(data, knots), folds, rng, show)
    show("soft targets")
    capacity = _capacity_factor(blend, len(folds.rows))
    teacher = Teacher(
        knots, blend.additive, loss=blend.loss, gain=blend.gain, capacity_factor=capacity
    )

    def predict(rows: np.ndarray, is_own: bool = False) -> np.ndarray:
        expected = blend.expected(rows, is_own)
        if blend.residuals is None:
            return expected
        return expected + RESIDUAL_WEIGHT * rng.choice(blend.residuals, len(rows))

    # On an additive table the labels add only noise, and so does a single count or amount.
    is_plain_mean = task.quantile is None and not task.has_log_link
    label_weight = LABEL_WEIGHT * teacher.relative_gain if is_plain_mean else 0
    # A row that a large table's teacher never saw keeps its label, which tells more.
    soft_targets = task.soften(data.training.targets).copy()
    predicted = predict(folds.matrix[folds.is_own], is_own=True)
    soft_targets[folds.rows] = predicted + label_weight * (soft_targets[folds.rows] - predicted)
    teacher = replace(teacher, soft_targets=soft_targets)
    return _with_mixed_rows(data, teacher, lambda sources: predict(mix(matrix, sources)))


def _capacity_factor(blend: Blend, n_rows: int) -> float:
    if blend.boosting is None or not blend.gain:
        return 1.0
    usual = min(DETAILED_GAIN, DETAILED_SHARE * blend.gain)
    detail = blend.weight * blend.boosting.late_gain / usual * min(1, n_rows / DETAILED_ROWS)
    return float(np.clip(detail, 1, MOST_CAPACITY))


def _fit_own(data: TrainingData, model: Estimator, knots: Knots | None, seed: int) -> Teacher:
    task = data.task
    rows = data.training
    assert rows.given is not None
    X = rows.given.X
    own = OwnTeacher.fit(model, task, rows, seed % 2**31)
    predicted = own.predict(X)
    correct: Callable[[np.ndarray], np.ndarray] = np.asarray
    if isinstance(task, Regression) and task.quantile is not None:
        correct = correct_to_quantile(model, task, rows, predicted, seed % 2**31)
    elif isinstance(task, Regression):
        warn_if_no_mean(task, rows, predicted)
    elif isinstance(model, FrozenEstimator) and rows.class_weights is not None:
        correct = partial(_reweighted, class_weights=rows.class_weights)
    soft_targets = correct(predicted)
    teacher = Teacher(knots, _additive_start(data, knots, seed, soft_targets), soft_targets)
    return _with_mixed_rows(data, teacher, lambda sources: correct(own.predict(mix(X, sources))))


def _with_mixed_rows(
    data: TrainingData, teacher: Teacher, predict: Callable[[np.ndarray], np.ndarray]
) -> Teacher:
    """`predict` gives soft targets from the training row that each cell comes from."""
    rows = data.training
    n_rows = len(rows.matrix)
    affordable = min(MOST_MIXED_PER_ROW * n_rows, MAX_MIXED_CELLS // len(data.inputs.encoder.mean))
    wanted = np.clip(MIXED_PER_ROW * n_rows, *MIXED_ROWS) * teacher.capacity_factor
    size = int(min(wanted, max(MIN_MIXED_ROWS, affordable)))
    if teacher.gain:  # trees take long to predict, and a short training reaches few rows
        size = max(MIN_MIXED_ROWS, int(size * np.clip(2 * teacher.relative_gain, 0.3, 1)))
    rng = np.random.default_rng(data.seed(Stream.MIXED_ROWS))
    chances = _chances_of_hard_rows(data, teacher)
    n_hard = 0 if chances is None else int(HARD_SHARE * size)
    sources = draw_sources(rows.matrix.shape, size - n_hard, rows.weights, rng)
    if n_hard:
        sources = np.vstack([sources, draw_sources(rows.matrix.shape, n_hard, chances, rng)])
    _swap_with_neighbours(sources, rows.matrix, rng)
    mixed = EncodedRows(mix(rows.matrix, sources), predict(sources))
    sample = mixed.take(np.arange(min(size - n_hard, SAMPLE_ROWS))) if teacher.gain else None
    return replace(teacher, mixed=mixed.take(rng.permutation(size)), sample=sample)


def _swap_with_neighbours(
    sources: np.ndarray, matrix: np.ndarray, rng: np.random.Generator
) -> None:
    """Rank swapping, in place: each cell is exchanged for a close value of the same column.

    That makes new rows near the real ones, which a network could otherwise learn by heart.
    """
    n_rows = len(sources)
    reach = min(SWAP_RANKS, SWAP_SHARE * len(matrix)) * n_rows / len(matrix)
    for own, column in zip(sources.T, matrix.T, strict=True):
        order = np.argsort(column[own])
        noise = reach * rng.standard_normal(n_rows)
        own[order] = own[order[np.argsort(np.arange(n_rows) + noise)]]


def _chances_of_hard_rows(data: TrainingData, teacher: Teacher) -> np.ndarray | None:
    """Each training row's weight, times the additive model's squared miss of its soft target."""
    rows = data.training
    additive = teacher.additive
    if additive is None or not teacher.gain:
        return None
    expected = data.task.expected(additive.objective.by_output(additive.scores(rows.matrix)))
    misses = np.square(teacher.soft_targets - expected).sum(axis=1) + 1e-12
    return misses if rows.weights is None else misses * rows.weights


def _reweighted(probabilities: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """By Bayes' rule, what a teacher would have said had it been fitted with the class weights."""
    weighted = probabilities * class_weights + 1e-300
    return weighted / weighted.sum(axis=1, keepdims=True)
