"""Brings every accepted container down to three: a pandas frame, an array or a CSR matrix."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array


def is_polars(X: Any) -> bool:
    return type(X).__module__.partition(".")[0] == "polars"


def as_table(X: Any) -> Any:
    """A two-dimensional, non-empty table. Numeric arrays are not copied."""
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
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _from_polars(column: Any) -> pd.Series:
    # Column by column, because polars' own to_pandas needs pyarrow.
    kind = type(column.dtype).__name__
    if kind in ("Categorical", "Enum"):
        return pd.Series(column.to_list(), dtype="category")
    if kind == "Boolean":
        return pd.Series(column.to_list(), dtype="boolean")
    return pd.Series(column.to_numpy())
