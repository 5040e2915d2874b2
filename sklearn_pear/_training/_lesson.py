"""What a fit learns from: the labels, or a teacher's answers on real and mixed rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator

from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._boosting import Boosting
from sklearn_pear._teaching._folds import Folds
from sklearn_pear._teaching._linear import Design, Linear
from sklearn_pear._teaching._mixing import draw_sources, mix
from sklearn_pear._teaching._own import ask_own, fit_own
from sklearn_pear._training._data import Data
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._settings import is_auto

LABEL_SHARE = 0.3
MIXED_ROWS, MAX_MIXED_ROWS, MIN_MIXED_ROWS, MAX_MIXED_CELLS = 10_000, 50_000, 1000, 5_000_000


@dataclass(frozen=True)
class Lesson:
    """Soft targets for the training rows, and mixed rows with theirs."""

    real_targets: np.ndarray
    mixed: np.ndarray
    mixed_targets: np.ndarray
    unexplained: float = 1.0


def teach(
    model: FittedModel,
    teacher: Any,
    data: Data,
    validation: Data | None,
    n_mixed: int,
    starts_linear: bool,
    seed: int,
) -> Lesson | None:
    """Ask the teacher, if any. With `starts_linear`, also start the network as a linear model."""
    rng, task = np.random.default_rng(seed), model.task
    size = max(MIN_MIXED_ROWS, MAX_MIXED_CELLS // len(model.inputs.encoder.mean))
    shape, size = (
        data.matrix.shape,
        min(n_mixed, size, MAX_MIXED_ROWS, max(MIXED_ROWS, len(data.matrix))),
    )
    lesson, targets, weights = None, data.targets, data.loss_weights
    if teacher is not None and not is_auto(teacher):
        lesson = _ask_own(model, teacher, data, draw_sources(shape, size, data.weights, rng), seed)
        targets, validation = lesson.real_targets, None
    if not (starts_linear or is_auto(teacher)):
        return lesson
    held_out = (
        (validation.matrix, validation.targets, validation.loss_weights) if validation else None
    )
    folds = Folds.split(task, (data.matrix, targets, weights), held_out, rng)
    linear = Linear.fit(task, _design(model), folds, model.module.signs)
    if starts_linear:
        model.module.start_linear(*linear.on_embedded_inputs())
    if not is_auto(teacher):
        return lesson
    boosting = Boosting.fit(task, folds, model.inputs.encoder.n_levels, model.signs, rng)
    mixed = mix(data.matrix, draw_sources(shape, size, data.weights, rng))
    return _ask_blend(Blend.fit(task, folds, linear, boosting, rng), data, folds.rows, mixed, rng)


def _design(model: FittedModel) -> Design:
    network = model.copy_module()

    def embed(encoded: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return network.embed(torch.from_numpy(encoded)).numpy()

    curved = np.zeros(0, dtype=int) if network.curves is None else network.curves.columns.numpy()
    return Design(model.inputs, embed, curved)


def _ask_blend(
    blend: Blend, data: Data, sampled: np.ndarray, mixed: np.ndarray, rng: np.random.Generator
) -> Lesson:
    # A row that a large table's teacher never saw keeps its label, which tells more.
    real = blend.task.soften(data.targets).copy()
    real[sampled] += (1 - LABEL_SHARE) * (blend.expected(data.matrix[sampled]) - real[sampled])
    mixed_targets = blend.expected(mixed)
    if blend.task.quantile is not None:
        # Without the real rows' scatter, the loss would have a kink at every target.
        mixed_targets += LABEL_SHARE * (rng.choice(blend.residuals, len(mixed)) - blend.offset)
    return Lesson(real, mixed, mixed_targets, blend.unexplained)


def _ask_own(
    model: FittedModel, teacher: Any, data: Data, sources: np.ndarray, seed: int
) -> Lesson:
    task = model.task
    teacher = fit_own(teacher, task, data.X, data.y, data.loss_weights, seed % 2**31)
    answers = [ask_own(teacher, task, rows) for rows in (data.X, mix(data.X, sources))]
    if isinstance(teacher, FrozenEstimator) and data.class_weights is not None:
        tilted = [each * data.class_weights + 1e-300 for each in answers]
        answers = [each / each.sum(axis=1, keepdims=True) for each in tilted]
    return Lesson(answers[0], mix(data.matrix, sources), answers[1])
