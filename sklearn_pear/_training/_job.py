"""The first part of a fit, which needs no recipe: the table is read, and rows are held out."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._checks import derive_seed, make_seed
from sklearn_pear._rows import EncodedRows, Rows
from sklearn_pear._rows._class_weights import check_class_weight, weights_by_class
from sklearn_pear._tables._column_arguments import read_signs
from sklearn_pear._tables._containers import as_table, column_labels, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._learning import learn_table, read_again
from sklearn_pear._tables._totals import check_for_totals
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._resolve import resolve_scaling
from sklearn_pear._training._settings import Settings
from sklearn_pear.nn._tasks import Task


class Stream(IntEnum):
    """The independent random streams of a fit."""

    BACKGROUND = 0
    KNOTS = 1
    WEIGHTS = 2
    STEPS = 3
    HOLD_OUT = 4
    TEACHER = 5
    LEVELS = 6


@dataclass(frozen=True)
class Job:
    task: Task
    inputs: Inputs
    labels: list[Any]  # of the columns
    signs: np.ndarray  # the monotonic constraint of each column
    seed: int
    data: EncodedRows
    validation: EncodedRows | None = None  # the user's own
    earlier: FittedModel | None = None  # the model to go on from; it is not changed
    is_stream: bool = False
    had_weights: bool = False  # that differ, if only by dropping rows

    @classmethod
    def read(
        cls,
        settings: Settings,
        task: Task,
        rows: Rows,
        validation: Rows | None,
        earlier: FittedModel | None,
    ) -> "Job":
        table = as_table(rows.X)
        labels = column_labels(table)
        targets = task.encode(rows.y)
        weights = rows.relative_weights
        groups = None if rows.groups is None else pd.factorize(rows.groups)[0]
        class_weights = _class_weights(settings.class_weight, task, targets, weights)
        soft = task.soften(targets)
        if earlier:
            seed = earlier.progress.seed
            signs = earlier.signs
            inputs, matrix = _read_again(earlier, table, weights, soft, groups)
        else:
            seed = make_seed(settings.random_state)
            signs = _read_signs(settings, task, labels)
            inputs, matrix = _learn(settings, table, weights, signs, soft, groups, seed)
        check_for_totals(inputs.schema, table, matrix, np.asarray(rows.y))
        data = EncodedRows(matrix, targets, weights, groups, class_weights, rows)
        held_out = None
        if validation is not None:
            held_out = EncodedRows(
                matrix=dense(inputs.read(as_table(validation.X), "X_val")),
                targets=task.encode(validation.y),
                weights=validation.relative_weights,
                class_weights=class_weights,
            )
        return cls(task, inputs, labels, signs, seed, data, held_out, earlier)

    @property
    def n_earlier_rows(self) -> int:
        """The rows of a stream's earlier chunks."""
        if self.is_stream and self.earlier:
            return self.earlier.progress.n_rows
        return 0

    @cached_property
    def split(self) -> tuple[EncodedRows, EncodedRows | None]:
        """Training and validation rows, for a fit that wants both. There may be too few."""
        if self.validation:
            return self.data, self.validation
        return self.data.split(self.task.picks_one, derive_seed(self.seed, Stream.HOLD_OUT))


def _class_weights(
    class_weight: Any, task: Task, targets: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    if class_weight is None:
        return None
    check_class_weight(class_weight, task.labels)
    by_class = weights_by_class(class_weight, task.labels, targets, weights)
    if not by_class[targets].any():
        raise ValueError(f"class_weight gives every row zero weight; got {class_weight}.")
    return by_class


def _read_signs(settings: Settings, task: Task, labels: list[Any]) -> np.ndarray:
    signs = read_signs(settings.monotonic_cst, labels)
    if signs.any() and task.picks_one and task.n_outputs > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression; got {task.n_outputs} classes."
        )
    return signs


def _learn(
    settings: Settings,
    table: Any,
    weights: np.ndarray | None,
    signs: np.ndarray,
    soft_targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> tuple[Inputs, np.ndarray]:
    schema, matrix = learn_table(
        table,
        settings.categorical_features,
        weights,
        signs != 0,
        soft_targets,
        groups,
        derive_seed(seed, Stream.LEVELS),
    )
    return Inputs.fit(schema, matrix, weights, resolve_scaling(settings), groups), matrix


def _read_again(
    earlier: FittedModel,
    table: Any,
    weights: np.ndarray | None,
    soft_targets: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[Inputs, np.ndarray]:
    inputs = earlier.inputs
    seed = earlier.progress.seed
    matrix = read_again(
        inputs, table, weights, soft_targets, groups, derive_seed(seed, Stream.LEVELS)
    )
    inputs.warn_of_drift(matrix, goes_flat=getattr(earlier.module, "is_curved", False))
    return inputs, matrix
