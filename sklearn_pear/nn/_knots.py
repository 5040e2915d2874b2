"""Where an input's curves bend, and the shapes that they start from."""

import numpy as np

from sklearn_pear import _tuning
from sklearn_pear._tables._statistics import Statistics

NORMAL_SPAN = 3.29  # standard deviations between a normal's 5% and 95% quantiles


def place_all_knots(
    sample: np.ndarray, n_segments: int, statistics: Statistics
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By input with over two values. The `statistics` cover all rows, and not just the sample."""
    placed = {}
    for position, (values, edges) in enumerate(zip(sample.T, statistics["edges"], strict=True)):
        if found := place_knots(values, edges[0], edges[-1], n_segments):
            placed[position] = found
    return placed


def place_knots(
    values: np.ndarray, least: float, most: float, n_segments: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The knots of one input and its first curve's heights. None for two values or fewer."""
    if not ((values > least) & (values < most)).any():
        return None
    ordered = np.sort(values).astype(np.float64)
    if least < ordered[0]:
        ordered = np.append(least, ordered)
    if most > ordered[-1]:
        ordered = np.append(ordered, most)
    low, median, high = np.quantile(ordered, [0.05, 0.5, 0.95])
    spread = (high - low) / NORMAL_SPAN or ordered.std()
    levels = np.linspace(0, 1, n_segments + 1)
    points = np.unique(np.quantile(ordered, levels, method="inverted_cdf"))
    scaled = (points - median) / spread
    heights = (1 - _tuning.RANK_SHARE) * scaled / np.hypot(1, scaled / 3)
    heights += _tuning.RANK_SHARE * _standard_ranks(ordered, points)

    # Knots sit just below data values, so that no training row lies on a kink.
    distinct = np.unique(ordered)
    previous = distinct[np.maximum(np.searchsorted(distinct, points) - 1, 0)]
    knots = points - 0.1 * (points - previous)
    knots[0] -= min(points[1] - points[0], spread)
    knots[-1] = points[-1] + min(points[-1] - points[-2], spread)
    knots = np.unique(knots.astype(np.float32))
    slopes = np.diff(heights) / np.diff(points)
    before = slopes[0] * np.minimum(knots - points[0], 0)
    after = slopes[-1] * np.maximum(knots - points[-1], 0)
    return knots, np.interp(knots, points, heights) + (before + after)


def extra_shapes(n_knots: int, must_rise: bool) -> np.ndarray:
    """The first heights (curves, knots) of an input's extra curves: waves, or else soft steps."""
    n_curves = min(_tuning.EXTRA_CURVES, n_knots - 2)
    rank = np.linspace(0, 1, n_knots)
    number = np.arange(n_curves)[:, None]
    if must_rise:
        return _tuning.EXTRA_HEIGHT * np.tanh(2 * (n_curves * rank - number - 0.5))
    return _tuning.EXTRA_HEIGHT * np.cos(np.pi * (number + 2) * rank)


def _standard_ranks(ordered: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mid-ranks, with the mean and spread of a standard normal."""
    below = np.searchsorted(ordered, points, "left")
    through = np.searchsorted(ordered, points, "right")
    return ((below + through) / (2 * len(ordered)) - 0.5) * 12**0.5
