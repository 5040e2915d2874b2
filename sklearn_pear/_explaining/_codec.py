"""Encodes a table as one float for each cell, and decodes it into what the model expects."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_pear._explaining._reading import ColumnUses, records_as_frame
from sklearn_pear._explanation import category_ranks
from sklearn_pear._tables._containers import as_table, column_labels, column_of, dense, is_polars
from sklearn_pear._tables._inference import CATEGORY, NUMBER, holds_numbers
from sklearn_pear._tables._inputs import ColumnReader
from sklearn_pear._tables._times import from_days, time_kind, to_days
from sklearn_pear._typing import Matrix, Table, TableLike
from sklearn_pear._wrappers._unwrap import Chain


class Codec:
    """A category's codes follow the background first, so that they do not depend on X.

    A column that reaches a Pear model unchanged has a reader, which says what kind it is. Any other
    column is judged by its dtype, unless a step of the Pipeline takes it as a category.
    """

    # Older pickles of a view lack these three.
    readers: Mapping[int, ColumnReader] = MappingProxyType({})
    # By column, the code that stands for each code, where the model reads several levels alike.
    merged: Mapping[int, np.ndarray] = MappingProxyType({})
    ignored: frozenset[int] = frozenset()  # by the model, so that they may hold anything

    def __init__(
        self, X: TableLike, background: TableLike, uses: ColumnUses, all_levels: bool = False
    ) -> None:
        """`all_levels` gives a code also to the levels that only the readers know."""
        self.original = X
        self.table = as_table(X)
        self.readers = uses.readers
        self.ignored = uses.ignored
        other = self._aligned(as_table(background))
        self.n_background = other.shape[0]
        in_background = _columns(other)
        in_rows = _columns(self.table)
        self.like = list(in_rows)  # the form in which each column is given back
        self.values: dict[int, pd.Series] = {}  # of the categorical columns, by code
        self.ordered: set[int] = set()  # those of them whose codes follow an order
        self.times: dict[int, str] = {}
        # Columns in which a fraction becomes the nearest of these whole numbers; see `snap_codes`.
        self.snapped: dict[int, np.ndarray] = {}
        self.without_zero: set[int] = set()  # those of them in which the model refuses a 0
        for j, parts in enumerate(zip(in_background, in_rows, strict=True)):
            reader = self.readers.get(j)
            kind = reader.kind if reader else _kind(parts, j in uses.categorical)
            if kind == CATEGORY:
                self._list_codes(j, *parts, all_levels)
            elif kind != NUMBER:
                self.times[j] = kind
                if not time_kind(in_rows[j]):
                    self.like[j] = in_background[j]
        self.matrix = np.vstack([self.encode(in_background), self.encode(in_rows)])
        if np.isinf(self.matrix).any():
            label = column_labels(self.table)[np.isinf(self.matrix).any(axis=0).argmax()]
            raise ValueError(f"Column {label!r} of X or background contains infinity.")

    @classmethod
    def of(cls, chain: Chain, X: TableLike, all_levels: bool = False) -> "Codec":
        """With X as its own background."""
        X = records_as_frame(chain, X)
        return cls(X, X, ColumnUses(chain, as_table(X)), all_levels)

    @property
    def background(self) -> np.ndarray:
        """The first rows of `matrix`. Those of X follow."""
        return self.matrix[: self.n_background]

    def _list_codes(self, j: int, background: pd.Series, rows: pd.Series, all_levels: bool) -> None:
        reader = self.readers.get(j)
        values = _list_values(background, rows, reader)
        if reader and all_levels:
            is_array = not isinstance(self.table, pd.DataFrame)
            values = _add_known_values(values, reader, only_numbers=is_array)
        ranks = reader.ordinals(values) if reader else category_ranks(values)
        if ranks is not None:  # the missing value, whose rank is NaN, comes last
            self.ordered.add(j)
            values = values.iloc[np.argsort(ranks, kind="stable")]
        self.values[j] = values

    def _aligned(self, other: Table) -> Table:
        """With the columns of X, in their order."""
        labels = column_labels(self.table)
        is_named = isinstance(self.table, pd.DataFrame)
        if is_named and isinstance(other, pd.DataFrame) and column_labels(other) != labels:
            if set(labels) <= set(other.columns):
                return other[labels]
        elif other.shape[1] == len(labels):
            return other
        raise ValueError(
            f"background must have the columns of X, {labels}; got {column_labels(other)}."
        )

    def columns_of(self, table: TableLike) -> list[pd.Series]:
        """The columns of another table, in the order of the first."""
        return _columns(self._aligned(as_table(table, column_labels(self.table))))

    def with_levels_of(self, columns: list[pd.Series]) -> "Codec":
        """A copy that gives the next codes to their new levels, or itself if they have none."""
        grown = {
            j: _list_values(values, columns[j], self.readers.get(j))
            for j, values in self.values.items()
            if (find_codes(values, columns[j], self.readers.get(j)) < 0).any()
        }
        if not grown:
            return self
        codec = copy(self)
        codec.values = {**self.values, **grown}
        codec.merged = {}
        return codec

    def encode(self, columns: list[pd.Series]) -> np.ndarray:
        """Each of their levels must have a code."""
        return np.column_stack([self._numbers(j, column) for j, column in enumerate(columns)])

    def _numbers(self, j: int, column: pd.Series) -> np.ndarray:
        reader = self.readers.get(j)
        if j in self.values:
            codes = find_codes(self.values[j], column, reader)
            return (self.merged[j][codes] if j in self.merged else codes).astype(np.float64)
        if reader:
            return reader.numbers(column)
        if j in self.ignored and not (holds_numbers(column) or j in self.times):
            return np.full(len(column), np.nan)
        if j in self.times:
            return to_days(column.name, column, self.times[j])
        if column.isna().all():
            return np.full(len(column), np.nan)
        return column.to_numpy(np.float64, na_value=np.nan)

    def decode(self, points: np.ndarray) -> TableLike:
        """From rows like those of `matrix` to a table like X, in its container and dtypes."""
        points = np.array(points, dtype=np.float64)  # the model may work in place
        for j, seen in self.snapped.items():
            column = points[:, j]
            borders = (seen[1:] + seen[:-1]) / 2
            is_no_code = column % 1 > 0
            if j in self.without_zero:
                is_no_code |= column == 0
            points[:, j] = np.where(is_no_code, seen[borders.searchsorted(column)], column)
        if not isinstance(self.table, pd.DataFrame):
            return self._to_array(points, self.table)
        frame = pd.DataFrame({j: self._cells(j, column) for j, column in enumerate(points.T)})
        frame.columns = self.table.columns
        if is_polars(self.original):
            return self._to_polars(frame, self.original)
        return frame if isinstance(self.original, pd.DataFrame) else frame.to_numpy(dtype=object)

    def _cells(self, j: int, numbers: np.ndarray) -> pd.Series:
        """The user's values for some numbers of one column."""
        like = self.like[j]
        if j in self.values:
            return self.values[j].take(self._codes(j, numbers)).reset_index(drop=True)
        if j in self.times:
            zone = self.readers[j].zone if j in self.readers else None
            return from_days(numbers, self.times[j], like, zone)
        column = pd.Series(numbers).astype(_dtype_for(self._dtypes[j], numbers))
        return column.astype(object) if like.dtype == object and like.notna().any() else column

    def _codes(self, j: int, numbers: np.ndarray) -> np.ndarray:
        codes = numbers.round()
        is_code = (codes >= 0) & (codes < len(self.values[j]))
        if not is_code.all():
            raise ValueError(
                f"Column {column_labels(self.table)[j]!r} takes the codes 0 to "
                f"{len(self.values[j]) - 1}; got {numbers[~is_code][0]}."
            )
        return codes.astype(np.intp)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return [like.infer_objects().dtype for like in self.like]

    def _to_array(self, points: np.ndarray, like: Matrix) -> Matrix:
        categories = {j: self._cells(j, points[:, j]).to_numpy() for j in self.values}
        for j, cells in categories.items():
            points[:, j] = cells
        array = points.astype(_dtype_for(like.dtype, points))
        for j, cells in categories.items():  # again, since a float rounds a long code
            array[:, j] = cells
        return sparse.csr_matrix(array) if sparse.issparse(like) else array

    def _to_polars(self, frame: pd.DataFrame, like: Any) -> TableLike:
        columns = []
        for j, original in enumerate(like.get_columns()):
            make_series = type(original)
            column = frame.iloc[:, j]
            if j in self.values or j in self.times:
                cells = column.astype(object).where(column.notna(), None).tolist()
                was_text = j in self.times and not original.dtype.is_temporal()
                dtype = None if was_text else original.dtype
                series = make_series(original.name, cells, dtype, strict=False)
                if series.null_count() > cells.count(None):  # a level that the dtype cannot hold
                    series = make_series(original.name, cells, strict=False)
            else:
                numbers = column.to_numpy(np.float64, na_value=np.nan)
                series = make_series(original.name, numbers, nan_to_null=True)
                if original.dtype.is_integer() and not (numbers % 1 > 0).any():
                    series = series.cast(original.dtype)
            columns.append(series)
        return type(like)(columns)


def _columns(table: Table) -> list[pd.Series]:
    frame = pd.DataFrame(dense(table))
    return [column_of(frame, j) for j in range(frame.shape[1])]


def _kind(parts: tuple[pd.Series, ...], is_categorical: bool) -> str:
    """For a column without a reader."""
    if is_categorical:
        return CATEGORY
    filled = [part for part in parts if part.notna().any()]
    for part in filled:
        if kind := time_kind(part):
            return kind
    return NUMBER if all(map(holds_numbers, filled)) else CATEGORY


def _dtype_for(dtype: Any, values: np.ndarray) -> Any:
    """The user's dtype of integers where it can hold the values."""
    if dtype.kind not in "iu":
        return np.float64
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    fits = (values % 1 == 0) & (values >= limits.min) & (values <= limits.max)
    if not isinstance(dtype, np.dtype):  # pandas' own integers may be missing
        fits |= np.isnan(values)
    return dtype if fits.all() else np.float64


def _list_values(background: pd.Series, rows: pd.Series, reader: ColumnReader | None) -> pd.Series:
    """Each level once, as it first appears, in a dtype of the user's that holds them all."""
    if background.dtype == rows.dtype:
        return _distinct(pd.concat([background, rows], ignore_index=True), reader)
    both = pd.concat([background.astype(object), rows.astype(object)], ignore_index=True)
    values = _distinct(both, reader)
    dtypes = [d for d in (rows.dtype, background.dtype) if isinstance(d, pd.CategoricalDtype)]
    for dtype in dtypes:
        if values.dropna().isin(dtype.categories).all():
            return values.astype(dtype)
    if reader:
        return values  # it takes any dtype, and floats would merge long codes
    return values.infer_objects().astype("category") if dtypes else values.infer_objects()


def _add_known_values(values: pd.Series, reader: ColumnReader, only_numbers: bool) -> pd.Series:
    """Append the levels that the model knows and the table lacks."""
    rare = [] if reader.rare_value is None else [reader.rare_value]
    known = pd.Series([*reader.known_values(), *rare], dtype=object)
    if only_numbers:
        known = known[[isinstance(value, Real) for value in known]]
    lacking = known[find_codes(values, known, reader) < 0]
    if not len(lacking):
        return values
    extended = pd.concat([values.astype(object), lacking], ignore_index=True)
    if values.dtype.name == "category" and lacking.dropna().isin(values.cat.categories).all():
        return extended.astype(values.dtype)
    return extended


def find_codes(values: pd.Series, column: pd.Series, reader: ColumnReader | None) -> np.ndarray:
    """The position of each cell among `values`, or -1."""
    known = pd.Index(_levels(values, reader), dtype=object)
    return known.get_indexer(pd.Index(_levels(column, reader), dtype=object))


def _distinct(column: pd.Series, reader: ColumnReader | None) -> pd.Series:
    return column[~pd.Series(_levels(column, reader), dtype=object).duplicated()]


def _levels(column: pd.Series, reader: ColumnReader | None) -> np.ndarray:
    if reader:
        return reader.levels(column)
    return np.where(column.isna(), np.array(None), column.to_numpy(dtype=object))
