"""Reads the rows, target and weights that a fit is given."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import check_dense_size, is_polars, is_sparse
from sklearn_pear._tables._spreadsheets import check_header


def read_rows(
    X: Any,
    table: Any,
    y: Any,
    sample_weight: Any,
    read_target: Callable[[np.ndarray], np.ndarray],
    groups: Any = None,
) -> Rows:
    """The rows whose weight is above zero. A polars frame stays one, for the user's teacher."""
    if is_sparse(table):
        check_dense_size(table.shape)
    check_header(table, warn=False)  # first, since a title above the header also spoils y
    given = Rows.of(X if is_polars(X) else table, y, sample_weight, groups)
    _refuse_missing_targets(given, table)
    rows = given.without_zero_weights()
    if rows.groups is not None and rows.n_units == 1:
        warnings.warn(
            f"groups puts every row in the one group {rows.groups[:1].tolist()[0]!r}, which "
            "cannot be held out, so the fit splits by rows.",
            UserWarning,
            stacklevel=5,
        )
        rows = replace(rows, groups=None)
    return replace(rows, y=read_target(rows.y))


def _refuse_missing_targets(rows: Rows, table: Any) -> None:
    is_missing = pd.isna(rows.y).reshape(len(rows), -1).any(axis=1)
    missing = np.flatnonzero(is_missing & rows.counts)
    if not len(missing):
        return
    row = int(missing[0])
    cure = "Drop these rows."
    if is_missing.all():
        cure = "That is every row: is y the empty column after a separator that ends each line?"
    elif isinstance(table, pd.DataFrame) and table.iloc[row].isna().all():
        cure = "The row is empty: call frame.dropna(how='all')."
    elif missing.tolist() == [0]:
        cure = "If that is a row of units, read the file with skiprows=[1]. Else drop it."
    raise ValueError(
        f"y contains NaN or another missing value in {len(missing)} rows; the first is "
        f"{rows.y[row]} in row {row}. {cure}"
    )
