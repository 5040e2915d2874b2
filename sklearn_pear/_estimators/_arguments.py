"""Reads the rows, target and weights that a fit is given."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length

from sklearn_pear._checks import check_weights
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._containers import check_dense_size, is_polars, is_sparse, take_rows
from sklearn_pear._tables._text import check_header


@dataclass(frozen=True)
class FitArguments:
    """What `fit` or `partial_fit` was called with."""

    X: Any
    y: Any
    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None
    groups: Any = None
    is_stream: bool = False
    classes: Any = None

    def __post_init__(self) -> None:
        if self.X_val is None and self.y_val is None and self.sample_weight_val is None:
            return
        for name in ("X_val", "y_val"):
            if getattr(self, name) is None:
                raise ValueError(f"Validation rows need both X_val and y_val; got {name}=None.")


def read_rows(
    X: Any,
    table: Any,
    y: Any,
    sample_weight: Any,
    read_target: Callable[[np.ndarray], np.ndarray],
    groups: Any = None,
) -> EncodedRows:
    """The rows whose weight is above zero. Their targets are not yet encoded."""
    if not is_polars(X):
        X = table
    y = _as_array(y)
    check_consistent_length(table, y)
    if is_sparse(table):
        check_dense_size(table.shape)
    weights = check_weights(sample_weight, len(y))
    had_weights = weights is not None
    group_codes = _number_groups(groups, weights, len(y))
    mean_weight = 1.0
    if sample_weight is not None:
        given = np.atleast_1d(np.asarray(sample_weight, dtype=np.float64))
        mean_weight = float(given[given > 0].mean())
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        X = take_rows(X, kept)
        table = take_rows(table, kept)
        y = y[kept]
        weights = check_weights(weights[kept], len(kept))
    if isinstance(table, pd.DataFrame) and pd.isna(y).any():
        check_header(list(table.columns), warn=False)  # a title above the header leaves such gaps
    _refuse_missing_targets(y, table)
    y = read_target(y)
    return EncodedRows(
        X=X,
        table=table,
        y=y,
        targets=y,
        weights=weights,
        mean_weight=mean_weight,
        groups=group_codes,
        had_weights=had_weights,
    )


@contextmanager
def naming_errors(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from error


def _number_groups(groups: Any, weights: np.ndarray | None, n_rows: int) -> np.ndarray | None:
    """The group of each row whose weight is above zero, numbered from 0."""
    if groups is None:
        return None
    # As objects, 1 and "1" stay apart, and a NaN among text stays missing.
    labels = np.asarray(groups, dtype=object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        got = f"shape {labels.shape}" if labels.ndim else repr(groups)
        raise ValueError(
            f"groups must have one label per row, shape ({n_rows},); got {got}. Pass a column "
            "such as frame['customer'], or frame.groupby(columns).ngroup() for several."
        )
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    codes, _ = pd.factorize(labels.ravel()[rows])
    missing = rows[codes < 0]
    if len(missing):
        raise ValueError(
            f"groups has a missing value in {len(missing)} rows; the first is row {missing[0]}. "
            "Give each such row a group of its own."
        )
    if not codes.any():
        warnings.warn(
            f"groups puts every row in the one group {labels.ravel()[rows[0]]!r}, which cannot be "
            "held out, so the fit splits by rows.",
            UserWarning,
            stacklevel=6,
        )
        return None
    return codes


def _as_array(y: Any) -> np.ndarray:
    if hasattr(y, "toarray"):
        raise ValueError("y must be dense; got a sparse matrix. Call y.toarray().")
    if np.ma.is_masked(y):
        y = np.ma.filled(y.astype(object), np.nan)
    array = np.asarray(y)
    if array.ndim == 0:
        raise ValueError(f"y must have one entry per row; got {y!r}.")
    # NumPy would turn a NaN in a list of text into the label "nan".
    is_text_list = isinstance(y, list | tuple) and array.dtype.kind == "U"
    return np.asarray(y, dtype=object) if is_text_list and pd.isna(list(y)).any() else array


def _refuse_missing_targets(y: np.ndarray, table: Any) -> None:
    missing = np.flatnonzero(pd.isna(y).reshape(len(y), -1).any(axis=1))
    if len(missing):
        row = int(missing[0])
        is_empty = isinstance(table, pd.DataFrame) and table.iloc[row].isna().all()
        cure = "The row is empty: call frame.dropna(how='all')." if is_empty else "Drop these rows."
        if missing.tolist() == [0] and not is_empty:
            cure = "If that is a row of units, read the file with skiprows=[1]. Else drop it."
        if len(missing) == len(y):
            cure = "That is every row: is y the empty column after a separator that ends each line?"
        raise ValueError(
            f"y contains NaN or another missing value in {len(missing)} rows; the first is "
            f"{y[row]} in row {row}. {cure}"
        )
