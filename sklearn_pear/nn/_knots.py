"""Where an input's curves bend, and the shapes that they start from."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._rarity import safe_positions
from sklearn_pear._tables._resolution import are_resolved
from sklearn_pear._tables._statistics import nearest

ROWS_PER_SEGMENT = 100  # of a curve, so that each segment's slope rests on enough rows
N_SEGMENTS = (4, 256)
DISTILLED_SEGMENTS = 16  # at least, with a teacher; on the labels alone so many would fit noise
FINE_SEGMENTS = 512  # twice the bins of the teacher's trees, so that a knot is near each split
# A knot lies this share of the way to its nearest neighbour below a value that rows may have, so
# that no row sits on a kink, where rounding would decide its gradient.
KNOT_OFFSET = 0.1
RANK_WEIGHT = 0.25  # of the ranks in a curve's first shape; the rest is a robust scaling
EXTRA_CURVES = 4  # of an input; interactions are learned far less well from one shape
EXTRA_HEIGHT = 0.4  # of an extra curve's first shape, so that the first curve leads
NORMAL_SPAN = 3.29  # standard deviations between a normal's 5% and 95% quantiles
FARTHEST_KNOT = 1e15  # its square still fits in float32
N_BINS = 10  # by which an input's relevance is measured


@dataclass(frozen=True)
class Knots:
    """For each input with over two values, by its position. None of them is a person's amount."""

    points: dict[int, np.ndarray]  # at about its quantiles
    heights: dict[int, np.ndarray]  # of its first curve at those, before training
    candidates: dict[int, np.ndarray]  # a fine grid, from which knots may be added
    by_relevance: list[int]  # by the variance of the targets that their deciles explain


def place_knots(
    encoder: Encoder, rows: EncodedRows, sample: np.ndarray, targets: np.ndarray, has_teacher: bool
) -> Knots:
    """`sample` holds some of the `rows`, encoded and drawn by weight, and `targets` theirs."""
    n_segments = int(np.clip(len(rows.matrix) // ROWS_PER_SEGMENT, *N_SEGMENTS))
    if has_teacher:
        n_segments = max(n_segments, DISTILLED_SEGMENTS)
    points = {}
    heights = {}
    candidates = {}
    for j in np.flatnonzero((encoder.n_levels == 0) & ~encoder.constant):
        position = int(encoder.starts[j])
        allowed = safe_positions(rows.matrix[:, j], rows.groups)
        allowed = _within_float32((allowed - encoder.centre[j]) / encoder.scale[j])
        if len(allowed) > 2:
            counts = np.bincount(nearest(allowed, sample[:, position]), minlength=len(allowed))
            points[position], heights[position] = _first_curve(allowed, counts, n_segments)
            candidates[position] = _below(allowed)[_spread_evenly(counts, FINE_SEGMENTS)]
    centred = targets - targets.mean(axis=0)
    relevance = {position: _explained_variance(sample[:, position], centred) for position in points}
    by_relevance = sorted(points, key=relevance.__getitem__, reverse=True)
    return Knots(points, heights, candidates, by_relevance)


def extra_shapes(n_knots: int, must_rise: bool) -> np.ndarray:
    """The first heights (curves, knots) of an input's extra curves: waves, or else soft steps."""
    n_curves = min(EXTRA_CURVES, n_knots - 2)
    rank = np.linspace(0, 1, n_knots)
    number = np.arange(n_curves)[:, None]
    if must_rise:
        return EXTRA_HEIGHT * np.tanh(2 * (n_curves * rank - number - 0.5))
    return EXTRA_HEIGHT * np.cos(np.pi * (number + 2) * rank)


def _within_float32(rising: np.ndarray) -> np.ndarray:
    """Without positions that are too large, or so close that the slope between them would be."""
    rising = rising[np.abs(rising) < FARTHEST_KNOT]
    return rising[are_resolved(rising)] if len(rising) else rising


def _explained_variance(values: np.ndarray, centred_targets: np.ndarray) -> float:
    bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, N_BINS + 1)[1:-1]), values)
    totals = np.array([np.bincount(bins, output) for output in centred_targets.T])
    return float(np.sum(totals**2 / np.bincount(bins).clip(1)))


def _first_curve(
    allowed: np.ndarray, counts: np.ndarray, n_segments: int
) -> tuple[np.ndarray, np.ndarray]:
    """Its knots and heights, from the positions that may be stored and the rows nearest to each.

    The curve starts between the ranks and a smoothly clipped robust scaling, so that skew and
    outliers do no harm.
    """
    levels = [0.05, 0.5, 0.95]
    low, median, high = np.quantile(allowed, levels, weights=counts, method="inverted_cdf")
    spread = (high - low) / NORMAL_SPAN or np.cov(allowed, fweights=counts + 1) ** 0.5
    chosen = _spread_evenly(counts, n_segments)
    points = allowed[chosen]
    scaled = (points - median) / spread
    # These mid-ranks have the mean and spread of a standard normal.
    ranks = ((counts.cumsum() - counts / 2) / counts.sum() - 0.5) * 12**0.5
    heights = (1 - RANK_WEIGHT) * scaled / np.hypot(1, scaled / 3) + RANK_WEIGHT * ranks[chosen]

    # The outer knots lie beyond the ends, so that the least and the largest value have a slope.
    knots = _below(allowed)[chosen].astype(np.float64)
    knots[0] = points[0] - min(points[1] - points[0], spread)
    knots[-1] = points[-1] + min(points[-1] - points[-2], spread)
    knots = np.unique(knots.astype(np.float32))
    slopes = np.diff(heights) / np.diff(points)
    before = slopes[0] * np.minimum(knots - points[0], 0)
    after = slopes[-1] * np.maximum(knots - points[-1], 0)
    return knots, np.interp(knots, points, heights) + (before + after)


def _spread_evenly(counts: np.ndarray, n_segments: int) -> np.ndarray:
    """The indices of both ends and of the quantiles.

    A value counts for one segment's rows at most, or a column of zeros would have no other knot.
    """
    weights = np.minimum(counts, counts.sum() / n_segments)
    indices = np.arange(len(counts))
    levels = np.linspace(0, 1, n_segments + 1)[1:-1]
    inner = np.quantile(indices, levels, weights=weights, method="inverted_cdf")
    return np.union1d(indices[[0, -1]], inner)


def _below(allowed: np.ndarray) -> np.ndarray:
    gaps = np.pad(np.diff(allowed), 1, "edge")
    return (allowed - KNOT_OFFSET * np.minimum(gaps[:-1], gaps[1:])).astype(np.float32)
