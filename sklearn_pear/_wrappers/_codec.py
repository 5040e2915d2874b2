"""A table as one number per cell, and back into what the model expects."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_pear._tables._containers import as_table, column_labels, dense, is_polars
from sklearn_pear._tables._numbers import holds_numbers
from sklearn_pear._tables._times import from_days, time_kind, to_days


class Codec:
    """Learns from the background and then from X, so that the codes do not depend on X."""

    def __init__(self, X: Any, background: Any, categorical: set[int]) -> None:
        self.original, self.table = X, as_table(X)
        other = self._aligned(as_table(background))
        frames = [pd.DataFrame(dense(each)) for each in (other, self.table)]
        self.n_background = len(frames[0])
        self.like = [frames[1].iloc[:, j] for j in range(other.shape[1])]
        self.values: dict[int, pd.Series] = {}  # of the categorical columns, by code
        self.times: dict[int, str] = {}
        # Columns of whole numbers to which the model reacts as to codes, with the values seen.
        self.snapped: dict[int, np.ndarray] = {}
        self.without_zero: set[int] = set()  # those of them in which the model refuses a 0
        for j, like in enumerate(self.like):
            parts = [frames[0].iloc[:, j], like]
            kinds = [time_kind(part) for part in parts if part.notna().any()]
            if any(kinds) and j not in categorical:
                self.times[j] = next(filter(None, kinds))
                self.like[j] = like if time_kind(like) else parts[0]
            elif j in categorical or not all(
                holds_numbers(part) or part.isna().all() for part in parts
            ):
                self.values[j] = _distinct(*parts)
        self.matrix = np.vstack([self._encode(frame) for frame in frames])
        if np.isinf(self.matrix).any():
            label = column_labels(self.table)[np.isinf(self.matrix).any(axis=0).argmax()]
            raise ValueError(f"Column {label!r} of X or background contains infinity.")

    def _aligned(self, other: Any) -> Any:
        labels = column_labels(self.table)
        both_named = isinstance(other, pd.DataFrame) and isinstance(self.table, pd.DataFrame)
        if both_named and column_labels(other) != labels:
            if set(labels) <= set(other.columns):
                return other[labels]
        elif other.shape[1] == len(labels):
            return other
        raise ValueError(
            f"background must have the columns of X, {labels}; got {column_labels(other)}."
        )

    def encode(self, table: Any) -> np.ndarray:
        return self._encode(
            pd.DataFrame(dense(self._aligned(as_table(table, column_labels(self.table)))))
        )

    def _encode(self, frame: pd.DataFrame) -> np.ndarray:
        matrix = np.empty(frame.shape)
        for j in range(frame.shape[1]):
            column = frame.iloc[:, j]
            if j in self.values:
                matrix[:, j] = pd.Index(_cells(self.values[j]), object).get_indexer(
                    pd.Index(_cells(column), object)
                )
                if (new := matrix[:, j] < 0).any():
                    raise ValueError(
                        f"Column {column.name!r} has the value {column[new].iloc[0]!r}, which has "
                        "no code: the first table did not hold it."
                    )
            elif j in self.times:
                matrix[:, j] = to_days(column.name, column, self.times[j])
            else:
                matrix[:, j] = (
                    np.nan if column.isna().all() else column.to_numpy(np.float64, na_value=np.nan)
                )
        return matrix

    def whole_columns(self) -> list[int]:
        is_whole = (np.nan_to_num(self.matrix) % 1 == 0).all(axis=0)
        return [
            j
            for j in np.flatnonzero(is_whole).tolist()
            if j not in self.values and j not in self.times
        ]

    def snap(self, columns: list[int]) -> None:
        """From now on, a fraction in these columns becomes the nearest value of the background."""
        for j in columns:
            seen = np.unique(self.matrix[: self.n_background, j])
            if len(seen := seen[~np.isnan(seen)]):
                self.snapped[j] = seen

    def decode(self, points: np.ndarray) -> Any:
        points = np.array(points, dtype=np.float64)  # the model may work in place
        for j, seen in self.snapped.items():
            nearest = seen[((seen[1:] + seen[:-1]) / 2).searchsorted(points[:, j])]
            is_no_code = (points[:, j] % 1 > 0) | ((points[:, j] == 0) & (j in self.without_zero))
            points[:, j] = np.where(is_no_code, nearest, points[:, j])
        if not isinstance(self.table, pd.DataFrame):
            for j, values in self.values.items():
                points[:, j] = values.to_numpy()[self._codes(points, j)]
            points = points.astype(_fitting(self.table.dtype, points))
            return sparse.csr_matrix(points) if sparse.issparse(self.table) else points
        frame = pd.DataFrame({j: self._column(points, j) for j in range(points.shape[1])})
        frame.columns = self.table.columns
        if is_polars(self.original):
            return self._to_polars(frame)
        return frame if isinstance(self.original, pd.DataFrame) else frame.to_numpy(dtype=object)

    def _codes(self, points: np.ndarray, j: int) -> np.ndarray:
        codes = points[:, j].round()
        if not (is_code := (codes >= 0) & (codes < len(self.values[j]))).all():
            raise ValueError(
                f"Column {column_labels(self.table)[j]!r} takes the codes 0 to "
                f"{len(self.values[j]) - 1}; got {points[~is_code, j][0]}."
            )
        return codes.astype(np.intp)

    def cells(self, j: int, numbers: np.ndarray) -> pd.Series:
        """The user's values for some numbers of one column."""
        points = np.zeros((len(numbers), j + 1))
        points[:, j] = numbers
        return self._column(points, j)

    def _column(self, points: np.ndarray, j: int) -> pd.Series:
        if j in self.values:
            return self.values[j].take(self._codes(points, j)).reset_index(drop=True)
        if j in self.times:
            return from_days(points[:, j], self.times[j], self.like[j])
        like = self.like[j]
        column = pd.Series(points[:, j]).astype(_fitting(self._dtypes[j], points[:, j]))
        return column.astype(object) if like.dtype == object and like.notna().any() else column

    @cached_property
    def _dtypes(self) -> list[Any]:
        return [like.infer_objects().dtype for like in self.like]

    def _to_polars(self, frame: pd.DataFrame) -> Any:
        columns = []
        for j, original in enumerate(self.original.get_columns()):
            column = frame.iloc[:, j]
            if j in self.values or j in self.times:
                cells = column.astype(object).where(column.notna(), None).tolist()
                columns.append(type(original)(original.name, cells, original.dtype, strict=False))
            else:
                series = type(original)(original.name, column.to_numpy(), nan_to_null=True)
                stays_whole = original.dtype.is_integer() and not (column % 1 > 0).any()
                columns.append(series.cast(original.dtype) if stays_whole else series)
        return type(self.original)(columns)


def _fitting(dtype: Any, values: np.ndarray) -> Any:
    """The user's dtype of integers where it can hold the values."""
    if dtype.kind not in "iu" or isinstance(dtype, pd.SparseDtype):
        return np.float64
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    fits = (values % 1 == 0) & (values >= limits.min) & (values <= limits.max)
    return (
        dtype
        if (fits | (np.isnan(values) & (not isinstance(dtype, np.dtype)))).all()
        else np.float64
    )


def _cells(column: pd.Series) -> np.ndarray:
    return np.where(column.isna(), np.array(None), column.to_numpy(dtype=object))


def _distinct(background: pd.Series, rows: pd.Series) -> pd.Series:
    """Each value once, in a dtype of the user's that holds them all."""
    if background.dtype == rows.dtype:
        both = pd.concat([background, rows], ignore_index=True)
        return both[~pd.Series(_cells(both), dtype=object).duplicated()]
    both = pd.concat([background.astype(object), rows.astype(object)], ignore_index=True)
    values = both[~pd.Series(_cells(both), dtype=object).duplicated()]
    dtypes = [
        each.dtype for each in (rows, background) if isinstance(each.dtype, pd.CategoricalDtype)
    ]
    for dtype in dtypes:
        if values.dropna().isin(dtype.categories).all():
            return values.astype(dtype)
    return values.infer_objects().astype("category") if dtypes else values.infer_objects()
