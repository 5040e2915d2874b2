"""What a fit learns from: the labels, or a teacher's answers on real and mixed rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_pear import _tuning
from sklearn_pear._rows import EncodedRows
from sklearn_pear._teaching._additive import Additive, fit_additive
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._boosting import Boosting, count_bags
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._teaching._own import OwnTeacher
from sklearn_pear._teaching._own_bias import correct_to_quantile, warn_if_no_mean
from sklearn_pear.nn._tasks import Regression, Task

# A wide table gets fewer mixed rows, so that they fit in memory.
MAX_MIXED_CELLS = 5_000_000
MIN_MIXED_ROWS = 1000

# From the training row that each cell comes from, (rows, columns), to soft targets.
Ask = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Answers:
    """Soft targets for the training rows, and mixed rows with theirs."""

    real_targets: np.ndarray
    mixed: np.ndarray
    mixed_targets: np.ndarray


@dataclass(frozen=True)
class TeacherOutputs:
    additive: Additive | None = None
    answers: Answers | None = None  # None leaves the labels
    ask: Ask | None = None
    # Only the built-in teacher measures these, on held-out rows.
    loss: float | None = None
    intricacy: float = 1.0  # see `Blend`


@dataclass(frozen=True)
class TeacherInputs:
    """What is to be taught."""

    task: Task
    signs: np.ndarray  # the monotonic constraint of each column
    data: EncodedRows
    validation: EncodedRows | None
    basis: Basis | None  # of the additive model; None where none is wanted
    n_inputs: int
    n_mixed: int  # the mixed rows that training could use


def teach(course: TeacherInputs, teacher: Any, seed: int) -> TeacherOutputs:
    """`teacher` is None, the user's estimator, or "auto" for the built-in one."""
    rng = np.random.default_rng(seed)
    if teacher is None:
        return TeacherOutputs(_additive_start(course, rng))
    if isinstance(teacher, str):
        return _ask_built_in(course, rng)
    real_targets, ask = _fit_own(course, teacher, seed % 2**31)
    sources = _draw_sources(course, rng)
    answers = Answers(real_targets, mix(course.data.matrix, sources), ask(sources))
    additive = _additive_start(replace(course, validation=None), rng, real_targets)
    return TeacherOutputs(additive, answers, ask)


def fit_built_in(course: TeacherInputs, rng: np.random.Generator) -> tuple[Blend, np.ndarray]:
    """The built-in teacher, and the positions of the training rows that it has seen."""
    assert course.basis is not None
    objective = Objective(course.task)
    folds = TeacherFolds.split(course.task, course.data, course.validation, rng)
    n_bags = count_bags(len(folds.rows), objective)
    additive, by_fold = fit_additive(objective, course.basis, folds, n_bags)
    boosting = Boosting.fit(additive, by_fold, folds, course.signs, rng)
    return Blend.fit(additive, by_fold, boosting, folds, rng), folds.rows


def _additive_start(
    course: TeacherInputs, rng: np.random.Generator, targets: np.ndarray | None = None
) -> Additive | None:
    if course.basis is None:
        return None
    folds = TeacherFolds.split(course.task, course.data, course.validation, rng, targets)
    return fit_additive(Objective(course.task), course.basis, folds)[0]


def _draw_sources(course: TeacherInputs, rng: np.random.Generator) -> np.ndarray:
    matrix = course.data.matrix
    affordable = max(MIN_MIXED_ROWS, MAX_MIXED_CELLS // course.n_inputs)
    wanted = int(np.clip(len(matrix), *_tuning.MIXED_ROWS))
    size = min(course.n_mixed, affordable, wanted)
    return draw_sources(matrix.shape, size, course.data.weights, rng)


def _ask_built_in(course: TeacherInputs, rng: np.random.Generator) -> TeacherOutputs:
    data = course.data
    blend, seen = fit_built_in(course, rng)
    mixed = mix(data.matrix, _draw_sources(course, rng))

    # A row that a large table's teacher never saw keeps its label, which tells more.
    real_targets = course.task.soften(data.targets).copy()
    labels = real_targets[seen]
    answers = blend.expected(data.matrix[seen])
    mixed_targets = blend.expected(mixed)
    if blend.scatter is None:
        # Labels tell the network what trees miss. On an additive table they are only noise, and
        # a single count or amount is mostly noise on any table.
        share = 0 if course.task.has_log_link else _tuning.LABEL_SHARE
        answers += share * blend.intricacy * (labels - answers)
    else:
        # Without scatter, a quantile's loss would have a kink at every target.
        answers += _tuning.SCATTER * rng.choice(blend.scatter, len(seen))
        mixed_targets += _tuning.SCATTER * rng.choice(blend.scatter, len(mixed))
    real_targets[seen] = answers

    def ask(sources: np.ndarray) -> np.ndarray:
        return blend.expected(mix(data.matrix, sources))

    all_answers = Answers(real_targets, mixed, mixed_targets)
    return TeacherOutputs(blend.additive, all_answers, ask, blend.loss, blend.intricacy)


def _fit_own(course: TeacherInputs, teacher: Any, seed: int) -> tuple[np.ndarray, Ask]:
    """The soft targets of the training rows, and a way to ask about others."""
    task = course.task
    data = course.data
    assert data.given is not None
    X = data.given.X
    own = OwnTeacher.fit(teacher, task, data, seed)
    answers = own.ask(X)
    correct: Callable[[np.ndarray], np.ndarray] = np.asarray
    if isinstance(task, Regression) and task.quantile is not None:
        correct = correct_to_quantile(teacher, task, data, answers, seed)
    elif isinstance(task, Regression):
        warn_if_no_mean(task, data, answers)
    elif isinstance(teacher, FrozenEstimator) and data.class_weights is not None:
        correct = partial(_tilt, class_weights=data.class_weights)
    return correct(answers), lambda sources: correct(own.ask(mix(X, sources)))


def _tilt(probabilities: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """What a teacher would have said, had it been fitted with the class weights."""
    tilted = probabilities * class_weights + 1e-300
    return tilted / tilted.sum(axis=1, keepdims=True)
