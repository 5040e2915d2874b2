"""Brings every accepted container down to three: a pandas frame, an array or a CSR matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

MAX_DENSE_CELLS = 500_000_000


def is_polars(X: Any) -> bool:
    return type(X).__module__.partition(".")[0] == "polars"


def is_sparse(table: Any) -> bool:
    if isinstance(table, pd.DataFrame):
        return any(isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes)
    return sparse.issparse(table)


def from_records(X: Any, names: Any = None) -> Any:
    """A list of dicts as a frame. Their keys have no order, so it takes that of `names`."""
    if not (isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X)):
        return X
    frame = pd.DataFrame(list(X))
    if names is None or list(frame.columns) == list(names) or set(frame.columns) != set(names):
        return frame
    return frame[list(names)]


def as_table(X: Any, names: Any = None) -> Any:
    """A two-dimensional, non-empty table. Numeric arrays are not copied."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise TypeError("X is a dict. Pass [X] for one row, or pd.DataFrame(X) for columns.")
    X = from_records(X, names)
    if is_polars(X) and hasattr(X, "collect"):
        raise TypeError("X is a lazy polars frame; call X.collect() first.")
    if is_polars(X) and hasattr(X, "get_columns"):
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()})
    if isinstance(X, pd.DataFrame):
        if not len(X):
            raise ValueError(f"X has no rows; got shape {X.shape}.")
        if not X.shape[1]:
            raise ValueError(
                f"X has no columns; got shape {X.shape}. If it comes from a file with semicolons "
                "or tabs, pass sep=';' or sep='\\t' to read_csv; if a title stands above the "
                "header, pass skiprows=."
            )
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        # NumPy would turn the numbers beside a text column into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X) or X.dtype.kind in "biuf":
        return X
    return pd.DataFrame(X.astype(str) if X.dtype.kind in "ST" else X)


def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Rows by position, in a container of the same kind."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, list | tuple):
        return [X[row] for row in np.arange(len(X))[rows]]
    return X[rows] if is_polars(X) else np.asanyarray(X)[rows]


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def column_labels(table: Any) -> list[Any]:
    return list(table.columns) if isinstance(table, pd.DataFrame) else list(range(table.shape[1]))


def dense(matrix: Any) -> np.ndarray:
    if not sparse.issparse(matrix):
        return matrix
    check_dense_size(matrix.shape)
    return matrix.toarray()


def check_dense_size(shape: tuple[int, ...], what: str = "columns") -> None:
    if shape[0] * shape[1] > MAX_DENSE_CELLS:
        raise ValueError(
            f"X is too large to make dense: {shape[0]:,} rows by {shape[1]:,} {what}, and the "
            f"limit "
            f"is {MAX_DENSE_CELLS:,} cells. Select columns first, or feed partial_fit in chunks."
        )


def copy_of(X: Any) -> Any:
    """For a model whose steps may work in place."""
    return X.copy() if hasattr(X, "copy") else X


def _from_polars(column: Any) -> pd.Series:
    # Column by column, because polars' own to_pandas needs pyarrow.
    kind = type(column.dtype).__name__
    if kind in ("Categorical", "Enum"):
        return pd.Series(column.to_list(), dtype="category")
    if kind == "Boolean":
        return pd.Series(column.to_list(), dtype="boolean")
    return pd.Series(column.to_numpy())
