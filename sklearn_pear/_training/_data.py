"""The first step of a fit: the table is read and encoded, and validation rows are held out."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from sklearn_pear._checks import derive_seed, is_auto, make_seed
from sklearn_pear._outcome import Outcome, resolve_outcome
from sklearn_pear._rows import EncodedRows, Rows
from sklearn_pear._rows._containers import ClassWeight, check_class_weight, weights_by_class
from sklearn_pear._tables._column_arguments import column_positions, read_signs
from sklearn_pear._tables._containers import as_table, column_labels, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._learning import learn_table, read_again
from sklearn_pear._tables._ranges import warn_of_huge_target
from sklearn_pear._tables._rarity import warn_of_rare_classes
from sklearn_pear._tables._spreadsheets import check_for_totals
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._fitted import FittedModel, Progress
from sklearn_pear._training._settings import Settings
from sklearn_pear._training._stages import show_stage
from sklearn_pear._training._user_callbacks import need_validation
from sklearn_pear._typing import Estimator, Label
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import MIN_COLUMNS, warn_too_few_columns
from sklearn_pear.nn._monotone import signs_by_input
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

# The curves' knots come from a sample of at most this many rows or cells, which bounds its memory.
SAMPLE_ROWS = 30_000
SAMPLE_CELLS = 4_000_000
MOST_DRAWS_PER_ROW = 4  # on average; a draw by weight repeats rows, and more would only cost time
BACKGROUND_ROWS = 100  # as many as people give the shap package


class Stream(IntEnum):
    """The independent random streams of a fit."""

    BACKGROUND = 0
    KNOTS = 1
    WEIGHTS = 2
    STEPS = 3
    HOLD_OUT = 4
    TEACHER = 5
    LEVELS = 6
    MIXED_ROWS = 7


@dataclass(frozen=True)
class TrainingData:
    """All that the later steps of a fit know of the user's table and parameters."""

    settings: Settings
    task: Task
    inputs: Inputs
    outcome: Outcome
    signs: np.ndarray  # the monotonic constraint of each column
    listed_columns: tuple[int, ...]  # those in `keep_effects`
    all_rows: EncodedRows
    training: EncodedRows  # all rows, less any that are held out for validation
    validation: EncodedRows | None  # those, or the user's own
    has_own_validation: bool
    stops_early: bool
    progress: Progress  # with these rows counted
    earlier: FittedModel | None  # the model that a warm start continues from; it is not changed
    is_stream: bool  # whether the rows are a chunk of `partial_fit`

    def at_lambda(self, value: float) -> "TrainingData":
        return replace(self, settings=_trainable(self.settings, value, self.inputs))

    def seed(self, stream: Stream) -> int:
        return derive_seed(self.progress.seed, stream)

    @property
    def teacher(self) -> Estimator | str | None:
        """None, the user's estimator, or "auto" for the built-in teacher."""
        return self.settings.teacher_for(self.is_stream)

    @property
    def has_earlier_chunks(self) -> bool:
        return self.is_stream and self.earlier is not None

    @property
    def input_signs(self) -> np.ndarray | None:
        """The monotonic constraint of each of the network's inputs, or None if there is none."""
        return signs_by_input(self.signs, self.inputs.encoder.layout)

    def draw_background(self, seed: int, size: int = BACKGROUND_ROWS) -> np.ndarray:
        """Encoded real rows, for SHAP to compare with during training. They are never saved."""
        rows = self.all_rows
        chosen = sample_rows(len(rows.matrix), size, seed, rows.weights)
        return self.inputs.encoder.transform(rows.matrix[chosen])

    @cached_property
    def sample(self) -> EncodedRows:
        """Rows drawn by weight, which stand for all of them."""
        rows = self.all_rows
        size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(self.inputs.encoder.mean)))
        size = min(size, MOST_DRAWS_PER_ROW * len(rows.matrix))
        chosen = sample_rows(len(rows.matrix), size, self.seed(Stream.KNOTS), rows.weights)
        return EncodedRows(rows.matrix[chosen], rows.targets[chosen])

    @cached_property
    def encoded_sample(self) -> np.ndarray:
        return self.inputs.encoder.transform(self.sample.matrix)


def read_training_data(
    settings: Settings,
    task: Task,
    rows: Rows,
    validation: Rows | None,
    earlier: FittedModel | None,
    is_stream: bool,
    had_weights: bool,
) -> TrainingData:
    """`had_weights` says whether the user's weights differed, if only by dropping rows."""
    given = rows
    # The paper trains on the rows as they come.
    rows, places = (given, slice(None)) if settings.is_paper else given.observations()
    table = as_table(rows.X)
    labels = column_labels(table)
    targets = task.encode(rows.y)
    weights = rows.relative_weights
    groups = None if rows.groups is None else pd.factorize(rows.groups)[0]
    class_weights = _class_weights(settings.class_weight, task, targets, weights)
    progress = earlier.progress if earlier else Progress(make_seed(settings.random_state))
    signs = earlier.signs if earlier else _read_signs(settings, task, labels)
    level_seed = derive_seed(progress.seed, Stream.LEVELS)
    soft = task.soften(targets)
    with show_stage("reading the table", settings.verbose):
        if earlier:
            inputs = earlier.inputs
            matrix = read_again(inputs, table, weights, soft, groups, level_seed)
            is_flat_beyond_range = isinstance(earlier.module, Network) and earlier.module.is_curved
            inputs.warn_of_drift(matrix, is_flat_beyond_range)
        else:
            schema, matrix = learn_table(
                table, settings.categorical_features, weights, signs != 0, soft, groups, level_seed
            )
            inputs = Inputs.fit(schema, matrix, weights, settings.resolved_scaling, groups)
    # A row of totals has counted every copy.
    check_for_totals(inputs.schema, as_table(given.X), matrix[places], np.asarray(given.y))
    if task.is_classifier and not is_stream:
        warn_of_rare_classes(targets, groups)
    if not task.is_classifier and task.quantile is None:
        warn_of_huge_target(rows.y, weights)
    all_rows = EncodedRows(matrix, targets, weights, groups, class_weights, rows)

    settings = _trainable(settings, settings.consensus_lambda, inputs)
    stops_early = settings.stops_early(is_stream, validation is not None)
    training = all_rows
    held_out = None
    if validation is not None:
        held_out = EncodedRows(
            matrix=dense(inputs.read(as_table(validation.X), "X_val")),
            targets=task.encode(validation.y),
            weights=validation.relative_weights,
            class_weights=class_weights,
        )
    elif stops_early or need_validation(settings.callbacks):
        seed = derive_seed(progress.seed, Stream.HOLD_OUT)
        training, held_out = all_rows.split(task.is_classifier, seed)
        if held_out is None:
            _check_validation_is_optional(settings, len(matrix))

    progress = replace(
        _count_rows(progress, all_rows, is_stream),
        had_weights=progress.had_weights or had_weights,
        had_groups=progress.had_groups or groups is not None,
        had_validation=progress.had_validation or validation is not None,
        came_in_steps=is_stream or earlier is not None,
    )
    if is_stream and earlier and is_auto(settings.reasons_for):
        outcome = earlier.outcome  # the rarer class must not change from chunk to chunk
    else:
        classes = task.labels if task.is_classifier else None
        outcome = resolve_outcome(settings.reasons_for, classes, targets, weights)
    listed = column_positions("keep_effects", settings.listed_columns, labels)
    return TrainingData(
        settings=settings,
        task=task,
        inputs=inputs,
        outcome=outcome,
        signs=signs,
        listed_columns=tuple(sorted(listed)),
        all_rows=all_rows,
        training=training,
        validation=held_out,
        has_own_validation=validation is not None,
        stops_early=stops_early and held_out is not None,
        progress=progress,
        earlier=earlier,
        is_stream=is_stream,
    )


def _class_weights(
    class_weight: ClassWeight, task: Task, targets: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """The weight of each class, from the user's `class_weight`."""
    if class_weight is None:
        return None
    check_class_weight(class_weight, task.labels)
    by_class = weights_by_class(class_weight, task.labels, targets, weights)
    if not by_class[targets].any():
        raise ValueError(f"class_weight gives every row zero weight; got {class_weight}.")
    return by_class


def _read_signs(settings: Settings, task: Task, labels: list[Label]) -> np.ndarray:
    signs = read_signs(settings.monotonic_cst, labels)
    if signs.any() and task.is_classifier and task.n_outputs > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression; got {task.n_outputs} classes."
        )
    return signs


def _trainable(settings: Settings, consensus_lambda: float, inputs: Inputs) -> Settings:
    """The settings with this lambda, or with 0 where too few columns vary to compare ranks."""
    n_varying = len(Reference.of(inputs).varying)
    if consensus_lambda > 0 and n_varying < MIN_COLUMNS:
        warn_too_few_columns(n_varying)
        consensus_lambda = 0
    return replace(settings, consensus_lambda=consensus_lambda)


def _check_validation_is_optional(settings: Settings, n_rows: int) -> None:
    if need_validation(settings.callbacks) or not is_auto(settings.early_stopping):
        raise ValueError(
            f"Got {n_rows} rows, too few to hold out a tenth for validation. Pass "
            "X_val, or set early_stopping=False and let callbacks monitor the training rows."
        )


def _count_rows(progress: Progress, rows: EncodedRows, is_stream: bool) -> Progress:
    """A stream adds up its chunks, and any other fit counts only its own rows."""
    n_earlier = progress.n_rows if is_stream else 0
    n_rows = n_earlier + len(rows.targets)
    weight = rows.mean_loss_weight
    mean_weight = float(weight + (progress.mean_weight - weight) * n_earlier / n_rows)
    return replace(progress, n_rows=n_rows, mean_weight=mean_weight)
