"""Which columns are categories, and the table as one number per cell."""

import warnings
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from sklearn_pear._tables._containers import column_labels, dense
from sklearn_pear._tables._text import (
    DATE_CURE,
    NUMBER_CURE,
    check_header,
    check_text_column,
    warn_of_near_duplicates,
)

MAX_CATEGORIES = 1000
UNSEEN = -1.0

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TEMPORAL = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}


@dataclass(frozen=True)
class Schema:
    """Per column, its label and its categories (None for a number)."""

    labels: list[Any]
    categories: list[list[Any] | None]

    @classmethod
    def infer(cls, table: Any, categorical_features: Any) -> "Schema":
        labels = column_labels(table)
        check_header(labels)
        named = _positions(categorical_features, labels)
        categories = [
            _categories(label, _column(table, position), position in named)
            if position in named or isinstance(table, pd.DataFrame)
            else None
            for position, label in enumerate(labels)
        ]
        return cls([_key(label) if label != "" else label for label in labels], categories)

    def read(self, table: Any) -> Any:
        """Numbers as they are and categories as codes; NaN is missing, and UNSEEN a new category.

        An array or a sparse matrix without categories is returned as it is.
        """
        matrix = table
        if isinstance(table, pd.DataFrame) or any(self.categories):
            matrix = np.empty(table.shape, order="F")
            for position, categories in enumerate(self.categories):
                column = _column(table, position)
                matrix[:, position] = (
                    _numbers(self.labels[position], column)
                    if categories is None
                    else _codes(column, categories)
                )
        if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
            row, position = np.argwhere(np.isinf(dense(matrix)))[0]
            raise ValueError(
                f"Column {self.labels[position]!r} contains infinity: {matrix[row, position]} in "
                f"row {row}. Replace it with a finite number, or with NaN if it is unknown."
            )
        return matrix

    def unseen(self, table: Any, matrix: Any) -> dict[Any, list[Any]]:
        """A few new categories of each column that has any."""
        return {
            self.labels[position]: list(map(_key, _column(table, position)[new].unique()[:3]))
            for position, categories in enumerate(self.categories)
            if categories is not None and (new := matrix[:, position] == UNSEEN).any()
        }


def holds_numbers(column: pd.Series) -> bool:
    if column.dtype == object and column.isna().all():
        return True
    return infer_dtype(column.dropna() if column.dtype == object else column) in _NUMERIC


def _column(table: Any, position: int) -> pd.Series:
    if not isinstance(table, pd.DataFrame):
        values = dense(table[:, [position]])[:, 0]
        return pd.Series(values.astype(np.float64))
    column = table.iloc[:, position]
    return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column


def _key(value: Any) -> Any:
    """A category as plain data, without stray spaces. Blank text is missing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Real | Decimal):
        return value if type(value) in (bool, int) else float(value)
    return str(value).strip() or None


def _categories(label: Any, column: pd.Series, is_named: bool) -> list[Any] | None:
    if column.isna().all() or (not is_named and holds_numbers(column)):
        return None
    kind = infer_dtype(column.dropna())
    if kind == "complex":
        raise ValueError(f"Complex data not supported; got it in column {label!r}.")
    if kind in _TEMPORAL and not is_named:
        raise ValueError(f"Column {label!r} holds dates or times ({column.dtype}). {DATE_CURE}.")
    codes, values = _factorize(label, column)
    counts: dict[Any, int] = {}
    for value, count in zip(values, np.bincount(codes + 1)[1:], strict=True):
        counts[_key(value)] = counts.get(_key(value), 0) + count
    counts.pop(None, None)
    if not is_named and kind != "categorical":
        # The first few thousand values show what a column holds.
        check_text_column(label, list(counts)[:5000], np.array(list(counts.values())[:5000]))
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {label!r} has {len(counts):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Drop it if it is an ID, or group its rare values."
        )
    if not is_named and len(counts) > max(20, 0.9 * len(column)):
        warnings.warn(
            f"Column {label!r} has a different value in nearly every row. If it is an ID, drop it.",
            UserWarning,
            stacklevel=2,
        )
    warn_of_near_duplicates(f"Column {label!r}", counts)
    return sorted(counts, key=lambda key: (isinstance(key, str), key)) or None


def _factorize(label: Any, column: pd.Series) -> tuple[np.ndarray, Any]:
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Each value of the X argument must be a string or a number; column {label!r} holds "
            f"another kind ({error})."
        ) from error


def _codes(column: pd.Series, categories: list[Any]) -> np.ndarray:
    positions, values = _factorize(column.name, column)
    known: dict[Any, float] = {category: code for code, category in enumerate(categories)}
    known[None] = np.nan
    # A missing cell has position -1, which picks the NaN at the end.
    return np.array([*(known.get(_key(value), UNSEEN) for value in values), np.nan])[positions]


def _numbers(label: Any, column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    present = column.notna().to_numpy() & np.array([_key(value) is not None for value in column])
    for value in column[present]:
        if not isinstance(value, Real | Decimal | np.bool_):
            raise ValueError(
                f"Column {label!r} held numbers in training; got {value!r}. {NUMBER_CURE}."
            )
    numbers = np.full(len(column), np.nan)
    numbers[present] = column[present].to_numpy(dtype=np.float64)
    return numbers


def _positions(categorical_features: Any, labels: list[Any]) -> set[int]:
    if isinstance(categorical_features, str) and categorical_features == "auto":
        return set()
    if np.ndim(categorical_features) != 1:
        raise ValueError(
            "categorical_features must be 'auto' or a list of column names or positions; "
            f"got {categorical_features!r}."
        )
    entries = list(categorical_features)
    if len(entries) == len(labels) and all(isinstance(e, bool | np.bool_) for e in entries):
        return set(np.flatnonzero(entries).tolist())
    positions = set()
    for entry in entries:
        is_position = isinstance(entry, Integral) and not isinstance(entry, bool)
        if is_position and -len(labels) <= entry < len(labels):
            positions.add(int(entry) % len(labels))
        elif isinstance(entry, str) and entry in labels:
            positions.add(labels.index(entry))
        else:
            raise ValueError(
                f"categorical_features has {entry!r}, which is not a column of X: {labels[:20]}."
            )
    return positions
