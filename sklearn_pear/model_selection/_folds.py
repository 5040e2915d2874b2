"""Reads the rows that are to be cross-validated, and divides them into folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from sklearn_pear._estimators._arguments import read_rows
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._wrappers._fitting import (
    DEFAULT_FOLDS,
    arguments_to_share,
    fit_steps_once,
    is_number_of_folds,
)
from sklearn_pear._wrappers._requests import declines, own_requests, requested, routing_is_on
from sklearn_pear._wrappers._unwrap import find_pear, last_step, parts
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.model_selection._scorers import AgreementScorer
from sklearn_pear.model_selection._sweep import Fold, holding_warnings

# A smaller table is not read in advance: it would need 100,000 inputs to pass the size limit.
_LARGE_TABLE = 5000


@dataclass(frozen=True)
class SearchFolds:
    rows: Rows  # without those of weight zero
    positions: list[Fold]  # of the training and the test rows among them

    def __len__(self) -> int:
        return len(self.positions)


def count_columns(X: Any) -> int:
    """0 for what is not a table, such as the texts that a Pipeline's first step reads."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    return shape[1] if len(shape) == 2 else 0


def check_sizes(estimator: Any, rows: Rows, agreement: Any) -> None:
    """Refuse before any training what the refit or the scorer would refuse after it.

    A fold may lie under a size limit that the whole table does not.
    """
    if count_columns(rows.X):
        is_ours = isinstance(agreement, AgreementScorer)
        check_limits(estimator, rows.X, agreement.input_explainers if is_ours else [])
    arguments = arguments_to_share(estimator, rows.metadata, rows.params)
    if len(rows) < _LARGE_TABLE or arguments is None or not _has_our_fit(last_step(estimator)):
        return

    def read(pear: Any, X: Any, y: Any, **given: Any) -> Iterator[Any]:
        yield pear._read_data(X, y, **given)

    # The number of inputs shows only once the steps and the one-hot encoding have run.
    with holding_warnings():  # the fits give them again
        next(fit_steps_once(clone(estimator), copy_of(rows.X), rows.y, arguments, read))


def as_rows(X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]) -> Rows:
    (X,) = indexable(X)
    rows = replace(Rows.of(X, y, sample_weight, groups), params=params)
    # A step or a scorer may look rows up by the index of y.
    if isinstance(y, pd.Series | pd.DataFrame) and np.asarray(y).dtype != object:
        return replace(rows, y=y)
    return rows


def read_folds(estimator: Any, rows: Rows, cv: Any, seed: int) -> SearchFolds:
    """A number of folds shuffles the rows, stratifies classes and keeps groups together."""
    _check_input(estimator, rows)
    rows = _with_aliased_groups(estimator, rows)
    counts = _rows_that_count(estimator, rows)
    kept = rows if counts.all() else rows.take(np.flatnonzero(counts))
    kept = _with_a_numeric_target(estimator, kept)
    stratify = is_classifier(estimator)
    if is_number_of_folds(cv):
        n_folds = DEFAULT_FOLDS if cv is None else cv
        return SearchFolds(kept, kept.folds(n_folds, stratify, seed))
    # A splitter or a list of folds refers to all of the user's rows.
    numbers = np.cumsum(counts) - 1
    positions = []
    for fold in _split_all_rows(rows, counts, cv, stratify):
        train, test = (np.arange(len(rows))[np.asarray(part)] for part in fold)
        positions.append((numbers[train[counts[train]]], numbers[test[counts[test]]]))
    if not positions:
        raise ValueError(f"cv gave no folds; got {cv!r}. A generator can be used only once.")
    return SearchFolds(kept, positions)


def _check_input(estimator: Any, rows: Rows) -> None:
    """Bad input should be reported in the user's own row numbers, not in those of a fold."""
    _, pear = find_pear(estimator)
    if not _has_our_fit(pear):
        return
    # What a table may be is up to a Pipeline's first step.
    table = as_table(rows.X) if pear is estimator else np.zeros((len(rows), 1))
    read_rows(table, table, rows.y, rows.weights, pear._read_target)


def _with_aliased_groups(estimator: Any, rows: Rows) -> Rows:
    """Groups that are addressed to a step, by its name or by an alias, count for the folds too."""
    if rows.groups is not None:
        return rows
    for prefix, part in reversed(parts(estimator).items()):
        name = own_requests(part, "fit").get("groups") if routing_is_on() else f"{prefix}groups"
        if isinstance(name, str) and rows.params.get(name) is not None:
            checked = Rows.of(rows.X, rows.y, rows.weights, rows.params[name])
            return replace(rows, groups=checked.groups)
    return rows


def _rows_that_count(estimator: Any, rows: Rows) -> np.ndarray:
    """A row of weight zero is dropped, unless the weights are meant for the scorers alone."""
    _, pear = find_pear(estimator)
    has_declined = routing_is_on() and declines(pear, "fit", "sample_weight", rows.params)
    return np.ones(len(rows), dtype=bool) if has_declined else rows.counts


def _with_a_numeric_target(estimator: Any, rows: Rows) -> Rows:
    """The regressor reads decimals and numbers in text, which scorers refuse."""
    _, pear = find_pear(estimator)
    y = np.asarray(rows.y)
    if is_classifier(pear) or y.dtype.kind not in "OU" or not _has_our_fit(pear):
        return rows
    return replace(rows, y=pear._read_target(y).reshape(y.shape))


def _split_all_rows(rows: Rows, counts: np.ndarray, cv: Any, stratify: bool) -> Any:
    y = _without_missing(rows, counts, rows.y).y
    arguments = {}
    if rows.groups is not None:
        arguments["groups"] = _without_missing(rows, counts, rows.groups).groups
    splitter = check_cv(cv, y, classifier=stratify)
    if routing_is_on() and hasattr(splitter, "get_metadata_routing"):
        arguments = requested(splitter, "split", rows.metadata | rows.params | arguments)
    else:
        arguments.setdefault("groups", None)
    return splitter.split(rows.X, y, **arguments)


def _without_missing(rows: Rows, counts: np.ndarray, values: Any) -> Rows:
    """A dropped row may lack its target or group, so a splitter sees another row's instead."""
    is_missing = pd.isna(np.asarray(values)).reshape(len(rows), -1).any(axis=1)
    is_replaced = is_missing & ~counts
    if not is_replaced.any():
        return rows
    return rows.take(np.where(is_replaced, counts.argmax(), np.arange(len(rows))))


def _has_our_fit(model: Any) -> bool:
    """A subclass with a `fit` of its own may take any table and any target."""
    return type(model).fit is BasePear.fit
