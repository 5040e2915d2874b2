"""What a fit learns from: the labels, or a teacher's answers on real and mixed rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_pear import _tuning
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._linear import Design, Linear
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._teaching._own import OwnTeacher
from sklearn_pear._teaching._own_bias import correct_to_quantile, warn_if_no_mean
from sklearn_pear.nn._tasks import Regression, Task

# A wide table gets fewer mixed rows, so that they fit in memory.
MAX_MIXED_CELLS = 5_000_000
MIN_MIXED_ROWS = 1000


@dataclass(frozen=True)
class Answers:
    """Soft targets for the training rows, and mixed rows with theirs."""

    real_targets: np.ndarray
    mixed: np.ndarray
    mixed_targets: np.ndarray


@dataclass(frozen=True)
class TeacherOutputs:
    answers: Answers | None = None  # None leaves the labels
    linear: Linear | None = None
    unexplained: float = 1.0  # the teacher's held-out loss, over that of a constant


@dataclass(frozen=True)
class TeacherInputs:
    """What is to be taught."""

    task: Task
    inputs: Inputs
    signs: np.ndarray  # the monotonic constraint of each column
    data: EncodedRows
    validation: EncodedRows | None
    design: Design | None  # of the linear model; None where none is wanted
    n_mixed: int  # the mixed rows that training could use


def teach(course: TeacherInputs, teacher: Any, seed: int) -> TeacherOutputs:
    """`teacher` is None, the user's estimator, or "auto" for the built-in one."""
    rng = np.random.default_rng(seed)
    if teacher is None:
        return TeacherOutputs(linear=_linear_start(course, rng))
    if isinstance(teacher, str):
        return _ask_built_in(course, rng)
    answers = _ask_own(course, teacher, _draw_sources(course, rng), seed)
    taught = replace(course, validation=None)
    return TeacherOutputs(answers, _linear_start(taught, rng, answers.real_targets))


def _linear_start(
    course: TeacherInputs, rng: np.random.Generator, targets: np.ndarray | None = None
) -> Linear | None:
    if course.design is None:
        return None
    folds = TeacherFolds.split(course.task, course.data, course.validation, rng, targets)
    return Linear.fit(course.task, course.design, folds, course.signs)


def _draw_sources(course: TeacherInputs, rng: np.random.Generator) -> np.ndarray:
    matrix = course.data.matrix
    n_inputs = len(course.inputs.encoder.mean)
    affordable = max(MIN_MIXED_ROWS, MAX_MIXED_CELLS // n_inputs)
    wanted = int(np.clip(len(matrix), *_tuning.MIXED_ROWS))
    size = min(course.n_mixed, affordable, wanted)
    return draw_sources(matrix.shape, size, course.data.weights, rng)


def fit_built_in(course: TeacherInputs, rng: np.random.Generator) -> tuple[Blend, np.ndarray]:
    """The built-in teacher, and the positions of the training rows that it has seen."""
    task = course.task
    assert course.design is not None
    folds = TeacherFolds.split(
        task, course.data, course.validation, rng, least_folds=_tuning.N_BAGS
    )
    linear = Linear.fit(task, course.design, folds, course.signs)
    boosting = Boosting.fit(task, folds, course.inputs.encoder.n_levels, course.signs, rng)
    return Blend.fit(task, folds, linear, boosting, rng), folds.rows


def _ask_built_in(course: TeacherInputs, rng: np.random.Generator) -> TeacherOutputs:
    data = course.data
    blend, seen = fit_built_in(course, rng)
    mixed = mix(data.matrix, _draw_sources(course, rng))

    # A row that a large table's teacher never saw keeps its label, which tells more.
    real_targets = course.task.soften(data.targets).copy()
    shift = blend.expected(data.matrix[seen]) - real_targets[seen]
    real_targets[seen] += (1 - _tuning.LABEL_SHARE) * shift
    mixed_targets = blend.expected(mixed)
    if blend.scatter is not None:
        # Without the real rows' scatter, the loss would have a kink at every target.
        mixed_targets += _tuning.LABEL_SHARE * rng.choice(blend.scatter, len(mixed))
    return TeacherOutputs(
        Answers(real_targets, mixed, mixed_targets), blend.linear, blend.unexplained
    )


def _ask_own(course: TeacherInputs, teacher: Any, sources: np.ndarray, seed: int) -> Answers:
    task = course.task
    data = course.data
    assert data.given is not None
    seed %= 2**31
    own = OwnTeacher.fit(teacher, task, data, seed)
    real_targets = own.ask(data.given.X)
    mixed_targets = own.ask(mix(data.given.X, sources))
    if isinstance(task, Regression) and task.quantile is not None:
        correct = correct_to_quantile(teacher, task, data, real_targets, seed)
        real_targets = correct(real_targets)
        mixed_targets = correct(mixed_targets)
    elif isinstance(task, Regression):
        warn_if_no_mean(task, data, real_targets)
    elif isinstance(teacher, FrozenEstimator) and data.class_weights is not None:
        real_targets = _tilt(real_targets, data.class_weights)
        mixed_targets = _tilt(mixed_targets, data.class_weights)
    return Answers(real_targets, mix(data.matrix, sources), mixed_targets)


def _tilt(probabilities: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """What a teacher would have said, had it been fitted with the class weights."""
    tilted = probabilities * class_weights + 1e-300
    return tilted / tilted.sum(axis=1, keepdims=True)
