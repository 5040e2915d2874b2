"""Mixed rows: real rows with some cells from others, like the points that explainers ask for."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_pear._tables._containers import as_table, dense, is_polars
from sklearn_pear._tables._statistics import sample_rows

MOST_SWAPPED = 0.5  # of a mixed row's cells; past a half, the donor would be the base row


def draw_sources(
    shape: tuple[int, ...], size: int, weights: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """For `size` mixed rows, the row that each cell comes from."""
    seed = int(rng.integers(2**31))
    pool = np.arange(shape[0])
    if weights is not None:
        pool = sample_rows(shape[0], 2 * size, seed, weights)
    base = rng.choice(pool, (size, 1))
    swapped = MOST_SWAPPED * rng.random((size, 1))
    # SHAP takes all the other cells from one row, and LIME each from a row of its own.
    donors = rng.choice(pool, (size, shape[1]))
    donors[::2] = donors[::2, :1]
    is_swapped = rng.random(donors.shape, dtype=np.float32) < swapped
    return np.where(is_swapped, donors, base)


def mix(X: Any, sources: np.ndarray) -> Any:
    """The mixed rows, in a container like X, which may be any table that a user passes."""
    if is_polars(X):
        pairs = zip(X.get_columns(), sources.T, strict=True)
        return type(X)([column.gather(rows) for column, rows in pairs])
    if isinstance(X, pd.DataFrame):
        columns = [X.iloc[rows, j].reset_index(drop=True) for j, rows in enumerate(sources.T)]
        return pd.concat(columns, axis=1).set_axis(X.columns, axis=1)
    cells = np.asarray(dense(as_table(X)))
    mixed = np.take_along_axis(cells, sources, axis=0)
    return sparse.csr_matrix(mixed) if sparse.issparse(X) else mixed
