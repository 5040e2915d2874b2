"""What the explainers need to know about each column of the training data."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

N_BINS = 4
Statistics = dict[str, np.ndarray]


def describe(columns: Iterable[np.ndarray], weights: np.ndarray | None = None) -> Statistics:
    """`describe_column` for each of the columns, one at a time to save memory."""
    return stack([describe_column(column, weights) for column in columns])


def stack(described: list[dict[str, ArrayLike]]) -> Statistics:
    return {name: np.array([each[name] for each in described], np.float64) for name in described[0]}


def moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """Mean and standard deviation, exact for a constant and safe from overflow."""
    low = float(values.min())
    high = float(values.max())
    if low == high:
        return low, 0.0
    size = max(abs(low), abs(high))
    work = np.divide(values, size, dtype=np.float64)
    mean = np.average(work, weights=weights)
    work -= mean
    work *= work
    return float(mean * size), float(np.sqrt(np.average(work, weights=weights)) * size)


def observed(
    column: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values that are not missing, with their weights. A single zero if there are none."""
    missing = np.isnan(column)
    if not missing.any():
        return column, weights
    if missing.all():
        return np.zeros(1), None
    return column[~missing], None if weights is None else weights[~missing]


def quartile_edges(column: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The minimum, the three quartiles and the maximum of the values that are not missing."""
    values, weights = observed(column, weights)
    if weights is None:
        quartiles = np.percentile(values, [25, 50, 75])
    else:
        quartiles = np.percentile(values, [25, 50, 75], weights=weights, method="inverted_cdf")
    return np.concatenate([[values.min()], quartiles, [values.max()]])


def bin_indices(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A value on an edge lies in the bin below. Equal quartiles leave empty bins."""
    indices = (values > edges[1:-1, None]).sum(axis=0, dtype=np.int8)
    if edges[0] < edges[1] == edges[-1]:  # a column that is mostly at its maximum needs two bins
        indices[values == edges[-1]] = N_BINS - 1
    return indices


def level_sums(
    codes: np.ndarray, n_codes: int, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By code, the weighted sum of each output of `targets`, and last the sum of the weights."""
    terms = np.column_stack([targets * weights[:, None], weights])
    return np.column_stack([np.bincount(codes, each, n_codes) for each in terms.T])


def level_means(sums: np.ndarray, prior_weight: float) -> np.ndarray:
    """Target encoding from the `level_sums` of centred targets: sum / (weight + prior_weight)."""
    return sums[:, :-1] / (sums[:, -1:] + prior_weight)


def main_direction(sums: np.ndarray, prior_weight: float) -> np.ndarray:
    """The mix of outputs in which the levels differ most: their means' first principal axis."""
    spread = level_means(sums, prior_weight) * np.sqrt(sums[:, -1:])
    direction = np.linalg.svd(spread, full_matrices=False)[2][0]
    return direction * np.sign(direction[np.argmax(abs(direction) > 1e-3)])


def sample_rows(n_rows: int, size: int, seed: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Positions of `size` rows that represent the weighted data; all rows if there are few."""
    rng = np.random.default_rng(seed)
    if weights is None:
        return np.sort(rng.choice(n_rows, min(size, n_rows), replace=False))
    # Systematic sampling: a row comes up in proportion to its weight, several times if heavy.
    order = rng.permutation(n_rows)
    cumulative = np.cumsum(weights[order])
    ticks = (np.arange(size) + rng.random()) / max(size, 1) * cumulative[-1]
    return np.sort(order[np.searchsorted(cumulative, ticks, side="right")])


def describe_column(
    column: np.ndarray, weights: np.ndarray | None, edges: np.ndarray | None = None
) -> dict[str, ArrayLike]:
    """Its moments, and those in each bin. NaN is missing. By default the bins are its quartiles."""
    missing_share = np.average(np.isnan(column), weights=weights)
    values, weights = observed(column, weights)
    mean, std = moments(values, weights)
    if edges is None:
        edges = quartile_edges(values, weights)
    bins = np.zeros((3, N_BINS))
    bin_of = bin_indices(values, edges)
    for index in range(N_BINS):
        inside = bin_of == index
        if inside.any():
            share = np.average(inside, weights=weights) * (1 - missing_share)
            part = None if weights is None else weights[inside]
            bins[:, index] = share, *moments(values[inside], part)
    return {
        "mean": mean,
        "std": std,
        "edges": edges,
        "bin_share": bins[0],
        "bin_mean": bins[1],
        "bin_std": bins[2],
        "missing_share": missing_share,
    }


def describe_flag(is_on: np.ndarray, weights: np.ndarray | None) -> dict[str, ArrayLike]:
    """`describe_column` of zeros and ones, from their two totals and so without a sort."""
    totals = np.bincount(is_on, weights, minlength=2)
    return describe_column(np.array([0.0, 1.0])[totals > 0], totals[totals > 0])


def nearest(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of the values, the index of the nearest of `rising`."""
    return np.searchsorted(rising[1:] / 2 + rising[:-1] / 2, values)


def between_knots(knots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each value, the index of the knot on its left, and its share of the way to the next."""
    place = np.interp(values, knots, np.arange(len(knots)))
    left = np.minimum(place.astype(int), max(0, len(knots) - 2))
    return left, place - left


def z_score(terms: np.ndarray, units: np.ndarray) -> float:
    """The sum of the terms over its standard error, if only those of one unit err together."""
    sums = np.bincount(units, terms)
    return float(sums.sum() / (np.linalg.norm(sums) or 1))


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum())
