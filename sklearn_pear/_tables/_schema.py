"""Which columns are categories, and the table as one number per cell."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from sklearn_pear._tables._categories import UNSEEN, Codes, factorize, find_levels, key
from sklearn_pear._tables._containers import column_labels, dense
from sklearn_pear._tables._positions import column_positions
from sklearn_pear._tables._text import (
    as_numbers,
    check_header,
    check_text_column,
    is_measurement,
    stripped,
    why_not_numbers,
)
from sklearn_pear._tables._times import time_kind, to_days

EMPTY = "empty"
# Up to this many rows, pandas' time per column outweighs a loop over the cells.
FEW_ROWS = 8
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


@dataclass(frozen=True)
class Schema:
    """Per column, its label and its categories (None for a number)."""

    labels: list[Any]
    categories: list[list[Any] | None]
    rare: dict[int, list[Any]] = field(default_factory=dict)  # levels that share one more code
    kinds: dict[int, str] = field(default_factory=dict)  # dates, durations and empty columns
    from_frame: bool = False

    @classmethod
    def infer(
        cls, table: Any, categorical_features: Any, weights: Any = None, ordered: Any = None
    ) -> "Schema":
        """`ordered` marks the columns with a monotonic constraint, which must be numbers."""
        labels, is_frame = column_labels(table), isinstance(table, pd.DataFrame)
        check_header(labels)
        named = _positions(categorical_features, labels)
        keys = [key(label) if label != "" else label for label in labels]
        schema = cls(keys, [None] * len(labels), from_frame=is_frame)
        for j in range(len(labels)) if is_frame else sorted(named):
            column, is_ordered = column_of(table, j), ordered is not None and ordered[j]
            if not (is_ordered and j not in named and infer_dtype(column.dropna()) == "boolean"):
                schema._learn(j, labels[j], column, weights, j in named)
            if is_ordered and schema.categories[j] is not None:
                raise ValueError(
                    f"monotonic_cst constrains {labels[j]!r}, which is categorical and so has no "
                    "order. Turn it into numbers, or leave it out."
                )
        return schema

    def _learn(self, j: int, label: Any, column: pd.Series, weights: Any, is_named: bool) -> None:
        if column.isna().all():
            self.kinds[j] = EMPTY
            return
        if not is_named and holds_numbers(column):
            return
        found = infer_dtype(column.dropna())
        if found == "complex":
            raise ValueError(f"Complex data not supported; got it in column {label!r}.")
        if not is_named and (kind := time_kind(column)):
            self.kinds[j] = kind
            return
        values = stripped(factorize(label, column)[1])
        if (values == "").all():
            self.kinds[j] = EMPTY
            return
        if not is_named and found != "categorical" and values.str.contains(r"[\d;\t|,]").any():
            if is_measurement(values):
                return
            check_text_column(label, stripped(column))
        self.categories[j], rare = find_levels(label, column, weights, is_named)
        if rare:
            self.rare[j] = rare

    @cached_property
    def codes(self) -> dict[int, Codes]:
        columns = enumerate(self.categories)
        return {
            j: Codes(levels, self.rare.get(j, [])) for j, levels in columns if levels is not None
        }

    @property
    def n_levels(self) -> np.ndarray:
        return np.array(
            [len(levels or ()) + (j in self.rare) for j, levels in enumerate(self.categories)]
        )

    def read(self, table: Any) -> Any:
        """Numbers as they are and categories as codes; NaN is missing, and UNSEEN a new category.

        An array or a sparse matrix without categories is returned as it is.
        """
        matrix, is_frame = table, isinstance(table, pd.DataFrame)
        if is_frame and self.from_frame:
            self._check_order(list(table.columns))
        if is_frame or self.codes or set(self.kinds.values()) - {EMPTY}:
            matrix = np.empty(table.shape, order="F")
            cells = table.to_numpy(dtype=object).T if is_frame and len(table) <= FEW_ROWS else None
            for j in range(table.shape[1]):
                plain = None if cells is None else self._read_cells(j, cells[j])
                matrix[:, j] = self._read_column(j, column_of(table, j)) if plain is None else plain
        if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
            row, position = np.argwhere(np.isinf(dense(matrix)))[0]
            raise ValueError(
                f"Column {self.labels[position]!r} contains infinity: {matrix[row, position]} in "
                f"row {row}. Replace it with a finite number, or with NaN if it is unknown."
            )
        return matrix

    def _read_column(self, j: int, column: pd.Series) -> np.ndarray:
        if j in self.codes:
            return self.codes[j].of_column(column)
        if self.kinds.get(j) == EMPTY:
            return np.where(column.isna() | (column.astype(str).str.strip() == ""), np.nan, 1)
        if j in self.kinds:
            return to_days(self.labels[j], column, self.kinds[j])
        return _numbers(self.labels[j], column)

    def _read_cells(self, j: int, cells: np.ndarray) -> Any:
        """`_read_column` for plain Python values, and None for any others."""
        types = set(map(type, cells))
        if j in self.codes and types <= {str, int, bool}:
            return [self.codes[j].of_value(cell) for cell in cells]
        return (
            cells if j not in self.codes and j not in self.kinds and types <= {int, float} else None
        )

    def _check_order(self, labels: list[Any]) -> None:
        """scikit-learn checks only labels that are all strings."""
        if labels == self.labels:
            return
        now, before = ([str(key(label)) for label in each] for each in (labels, self.labels))
        is_unnamed = list(range(len(labels))) in (labels, self.labels)
        if now != before and (set(now) == set(before) or not is_unnamed):
            raise ValueError(
                f"X must have the columns of the fit, in the same order: {self.labels[:20]}; "
                f"got {labels[:20]}."
            )

    def unseen(self, table: Any, matrix: Any) -> dict[int, list[Any]]:
        """A few new categories of each column that has any."""
        columns = np.flatnonzero((matrix == UNSEEN).any(axis=0)).tolist() if self.codes else []
        return {
            j: list(map(key, column_of(table, j)[matrix[:, j] == UNSEEN].unique()[:3]))
            for j in columns
            if j in self.codes
        }


def holds_numbers(column: pd.Series) -> bool:
    if column.dtype == object and column.isna().all():
        return True
    return infer_dtype(column.dropna() if column.dtype == object else column) in _NUMERIC


def column_of(table: Any, position: int) -> pd.Series:
    if not isinstance(table, pd.DataFrame):
        values = dense(table[:, [position]])[:, 0]
        return pd.Series(values.astype(np.float64))
    column = table.iloc[:, position]
    return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column


def _numbers(label: Any, column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    cells = pd.Series(column.to_numpy(dtype=object), dtype=object).dropna()
    is_number = np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in cells], bool)
    texts, numbers = stripped(column)[~is_number], np.full(len(column), np.nan)
    numbers[cells.index[is_number]] = cells[is_number].to_numpy(dtype=np.float64)
    numbers[texts.index] = parsed = as_numbers(texts)
    if len(bad := texts[parsed.isna() & (texts != "")]):
        cause = why_not_numbers(label, stripped(column))
        raise ValueError(
            f"Column {label!r} held numbers in training; got {bad.iloc[0]!r}. {cause}."
        )
    return numbers


def _positions(categorical_features: Any, labels: list[Any]) -> set[int]:
    if isinstance(categorical_features, str) and categorical_features == "auto":
        return set()
    if not isinstance(categorical_features, list) and np.ndim(categorical_features) != 1:
        raise ValueError(
            "categorical_features must be 'auto' or a list of column names or positions; "
            f"got {categorical_features!r}."
        )
    return column_positions("categorical_features", categorical_features, labels)
