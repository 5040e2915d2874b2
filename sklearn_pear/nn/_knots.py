"""Where an input's curves bend, and the shapes that they start from."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._tables._statistics import Statistics

ROWS_PER_SEGMENT = 100  # of a curve, so that each segment's slope rests on enough rows
N_SEGMENTS = (4, 256)
TAUGHT_SEGMENTS = 16  # at least, with a teacher; on the labels alone so many would fit noise
RANK_WEIGHT = 0.25  # of the ranks in a curve's first shape; the rest is a robust scaling
EXTRA_CURVES = 4  # of an input; interactions are learned far less well from one shape
EXTRA_HEIGHT = 0.4  # of an extra curve's first shape, so that the first curve leads
NORMAL_SPAN = 3.29  # standard deviations between a normal's 5% and 95% quantiles
N_BINS = 10  # by which an input's relevance is measured


@dataclass(frozen=True)
class Knots:
    """For each input with over two values, by its position."""

    points: dict[int, np.ndarray]  # at about its quantiles
    heights: dict[int, np.ndarray]  # of its first curve, before training
    by_relevance: list[int]  # by the variance of the targets that their deciles explain


def place_knots(
    sample: np.ndarray, targets: np.ndarray, statistics: Statistics, n_rows: int, has_teacher: bool
) -> Knots:
    """`sample` holds encoded rows and `targets` theirs. The `statistics` cover all `n_rows`."""
    n_segments = int(np.clip(n_rows // ROWS_PER_SEGMENT, *N_SEGMENTS))
    if has_teacher:
        n_segments = max(n_segments, TAUGHT_SEGMENTS)
    points = {}
    heights = {}
    for position, (values, edges) in enumerate(zip(sample.T, statistics["edges"], strict=True)):
        if found := _knots_and_heights(values, edges[0], edges[-1], n_segments):
            points[position], heights[position] = found
    centred = targets - targets.mean(axis=0)
    relevance = {position: _explained_variance(sample[:, position], centred) for position in points}
    return Knots(points, heights, sorted(points, key=relevance.__getitem__, reverse=True))


def _explained_variance(values: np.ndarray, centred_targets: np.ndarray) -> float:
    bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, N_BINS + 1)[1:-1]), values)
    totals = np.array([np.bincount(bins, output) for output in centred_targets.T])
    return float(np.sum(totals**2 / np.bincount(bins).clip(1)))


def _knots_and_heights(
    values: np.ndarray, least: float, most: float, n_segments: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """None for an input with two values or fewer.

    The curve starts between the ranks and a smoothly clipped robust scaling, so that skew and
    outliers do no harm.
    """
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
    heights = (1 - RANK_WEIGHT) * scaled / np.hypot(1, scaled / 3)
    heights += RANK_WEIGHT * _standard_ranks(ordered, points)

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
    n_curves = min(EXTRA_CURVES, n_knots - 2)
    rank = np.linspace(0, 1, n_knots)
    number = np.arange(n_curves)[:, None]
    if must_rise:
        return EXTRA_HEIGHT * np.tanh(2 * (n_curves * rank - number - 0.5))
    return EXTRA_HEIGHT * np.cos(np.pi * (number + 2) * rank)


def _standard_ranks(ordered: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mid-ranks, with the mean and spread of a standard normal."""
    below = np.searchsorted(ordered, points, "left")
    through = np.searchsorted(ordered, points, "right")
    return ((below + through) / (2 * len(ordered)) - 0.5) * 12**0.5
