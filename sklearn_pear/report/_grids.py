"""The values of a column at which its effect is measured."""

import numpy as np

N_LEVELS = 6
QUANTILES = [0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98]
# A value or a figure that this many rows share is nobody's own.
LEAST_SHARED_ROWS = 5


def level_grid(codes: np.ndarray) -> np.ndarray:
    """The commonest categories."""
    counts = np.bincount(codes.astype(int))
    common = np.argsort(-counts, kind="stable")[:N_LEVELS]
    return common[counts[common] >= LEAST_SHARED_ROWS].astype(np.float64)


def number_grid(column: np.ndarray, include_rows: bool) -> np.ndarray:
    values = column[~np.isnan(column)]
    if not len(values):
        return values
    grid = np.unique(np.quantile(values, QUANTILES, method="nearest"))
    # A column that is mostly one value, such as a debt of 0, shows its effect in the others.
    if len(grid) < N_LEVELS:
        others = np.quantile(np.unique(values), QUANTILES[1:-1:2], method="nearest")
        grid = np.union1d(grid, others)
    return grid if include_rows else _without_own_values(grid, values)


def _without_own_values(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replace a value that few rows have with a mean of several such values, or drop it."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    rare = np.sort(values[counts[index] < LEAST_SHARED_ROWS])
    is_rare = np.isin(grid, rare)
    # An even number, since the mean of an odd number of evenly spaced values is one of them.
    width = LEAST_SHARED_ROWS + 1
    if len(rare) < width:
        return grid[~is_rare]
    starts = np.clip(rare.searchsorted(grid[is_rare]) - width // 2, 0, len(rare) - width)
    windows = rare[starts[:, None] + np.arange(width)]
    means = windows.mean(axis=1)
    if not (values % 1).any():
        means = means.round()  # a model may take only whole numbers here
    return np.union1d(grid[~is_rare], means)
