"""Reads the rows of a search, and divides them into folds."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from sklearn_pear._estimators._base import has_our_fit, read_rows
from sklearn_pear._rows import PerRow, Rows
from sklearn_pear._rows._containers import Fold
from sklearn_pear._tables._containers import as_table
from sklearn_pear._typing import Model, Params, TableLike
from sklearn_pear._wrappers._fitting import (
    Splitter,
    count_folds,
    declines,
    own_requests,
    requested,
    routing_is_on,
)
from sklearn_pear._wrappers._unwrap import find_pear, parts

CV: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None


def as_rows(X: TableLike, y: PerRow, weights: PerRow, groups: PerRow, params: Params) -> Rows:
    if y is None:
        raise ValueError("The task score requires y to be passed, but the target y is None.")
    (X,) = indexable(X)
    rows = replace(Rows.of(X, y, weights, groups), params=params)
    # A step or a scorer may look rows up by the index of y.
    if isinstance(y, pd.Series | pd.DataFrame) and np.asarray(y).dtype != object:
        return replace(rows, y=y)
    return rows


def make_folds(estimator: Model, rows: Rows, cv: CV, seed: int) -> tuple[Rows, list[Fold]]:
    """The rows without those of weight zero, and the folds as positions among them."""
    _, pear = find_pear(estimator)
    if has_our_fit(pear):
        # Bad input should be reported in the user's own row numbers, not in those of a fold.
        # What a table may be is up to a Pipeline's first step.
        table = as_table(rows.X) if pear is estimator else np.zeros((len(rows), 1))
        read_rows(table, table, rows.y, rows.weights, pear._read_target)
    rows = _with_aliased_groups(estimator, rows)
    is_kept = rows.has_weight
    if declines(pear, "fit", "sample_weight", rows.params):  # they are meant for the scorers alone
        is_kept = np.ones(len(rows), dtype=bool)
    kept = rows if is_kept.all() else rows.without_zero_weights()
    y = np.asarray(kept.y)
    if not is_classifier(pear) and y.dtype.kind in "OU" and has_our_fit(pear):
        # The regressor reads decimals and numbers in text, which scorers refuse.
        kept = replace(kept, y=pear._read_target(y).reshape(y.shape))
    if (n_folds := count_folds(cv)) is not None:
        return kept, kept.folds(n_folds, is_classifier(estimator), seed)
    return kept, _folds_of_splitter(rows, is_kept, cv, is_classifier(estimator))


def _with_aliased_groups(estimator: Model, rows: Rows) -> Rows:
    """Groups that are addressed to a step, by its name or by an alias, count for the folds too."""
    if rows.groups is not None:
        return rows
    for prefix, part in reversed(parts(estimator).items()):
        name = own_requests(part, "fit").get("groups") if routing_is_on() else f"{prefix}groups"
        if isinstance(name, str) and rows.params.get(name) is not None:
            checked = Rows.of(rows.X, rows.y, rows.weights, rows.params[name])
            return replace(rows, groups=checked.groups)
    return rows


def _folds_of_splitter(rows: Rows, is_kept: np.ndarray, cv: CV, stratify: bool) -> list[Fold]:
    """A splitter or a list of folds refers to all the rows, and the result to the kept ones."""
    y = _without_missing(rows, is_kept, rows.y).y
    groups = None if rows.groups is None else _without_missing(rows, is_kept, rows.groups).groups
    splitter = check_cv(cv, y, classifier=stratify)
    arguments = {"groups": groups}
    if routing_is_on() and hasattr(splitter, "get_metadata_routing"):
        arguments = requested(
            splitter, "split", rows.params | replace(rows, groups=groups).metadata
        )
    new_positions = np.cumsum(is_kept) - 1
    folds = []
    for fold in splitter.split(rows.X, y, **arguments):
        train, test = (new_positions[part][is_kept[part]] for part in map(np.asarray, fold))
        folds.append((train, test))
    if not folds:
        raise ValueError(f"cv gave no folds; got {cv!r}. A generator can be used only once.")
    return folds


def _without_missing(rows: Rows, is_kept: np.ndarray, values: np.ndarray) -> Rows:
    """A dropped row may lack its target or group, so a splitter sees another row's instead."""
    is_missing = pd.isna(np.asarray(values)).reshape(len(rows), -1).any(axis=1)
    is_replaced = is_missing & ~is_kept
    if not is_replaced.any():
        return rows
    return rows.take(np.where(is_replaced, is_kept.argmax(), np.arange(len(rows))))
