"""A learned piecewise-linear curve for each numeric input."""

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear import _tuning
from sklearn_pear._tables._statistics import Statistics, describe

# An input without a curve goes flat this many of its ranges from its mean.
REACH = 2.0


class Curves(nn.Module):
    """Bends each input by itself, with knots at its quantiles, and is flat beyond its range.

    A curve starts between the input's ranks and its smoothly clipped robust scaling, so skew
    and outliers do no harm. An input with two values or fewer is only centred and scaled.
    """

    columns: Tensor  # (curves,) which inputs have a curve
    knots: Tensor  # (curves, knots), increasing
    start: Tensor  # (curves, knots) heights before training
    centre: Tensor  # (inputs,) for the inputs without one
    gain: Tensor
    reach: float = REACH

    def __init__(self, n_inputs: int, n_curves: int, n_knots: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(n_curves, dtype=torch.long))
        for name in ("knots", "start"):
            self.register_buffer(name, torch.zeros(n_curves, n_knots, dtype=torch.float32))
        for name in ("centre", "gain"):
            self.register_buffer(name, torch.zeros(n_inputs, dtype=torch.float32))
        # Each parameter is one segment's extra rise, so a step moves everything to its right.
        self.rises = nn.Parameter(torch.zeros(n_curves, n_knots, dtype=torch.float32))

    @classmethod
    def from_sample(
        cls, sample: np.ndarray, n_rows: int, statistics: Statistics | None = None
    ) -> "Curves":
        """The `statistics` cover all rows, so an input that is constant in the sample lives."""
        statistics = statistics or describe(sample.T)
        low, high = statistics["edges"][:, [0, -1]].T
        n_segments = int(np.clip(n_rows // _tuning.ROWS_PER_SEGMENT, *_tuning.N_SEGMENTS))
        placed = {
            j: _place(values, low[j], high[j], n_segments) for j, values in enumerate(sample.T)
        }
        found = {j: curve for j, curve in placed.items() if curve is not None}
        n_knots = max((len(knots) for knots, _ in found.values()), default=2)
        curves = cls(sample.shape[1], len(found), n_knots)
        for row, (position, (knots, heights)) in enumerate(found.items()):
            curves.columns[row] = position
            # Spare knots repeat the last one, and their segments are never reached.
            for buffer, values in ((curves.knots, knots), (curves.start, heights)):
                buffer[row] = torch.from_numpy(np.pad(values, (0, n_knots - len(values)), "edge"))
        curves.centre.copy_(torch.from_numpy(statistics["mean"]))
        curves.gain.copy_(torch.from_numpy(1 / np.where(high > low, high - low, np.inf)))
        return curves

    def forward(self, X: Tensor) -> Tensor:
        return self.evaluate(X, with_slopes=False)[0]

    def heights(self, dtype: torch.dtype) -> Tensor:
        offsets = self.rises.to(dtype).cumsum(dim=1)
        return self.start.to(dtype) + offsets - offsets.mean(dim=1, keepdim=True)

    def evaluate(self, X: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
        """The curves' values at X and, on request, their derivatives."""
        all_curved = len(self.columns) == X.shape[1]
        inputs = X if all_curved else X.index_select(1, self.columns)
        knots, dtype = self.knots.to(X.dtype), X.dtype
        inside = inputs.clamp(knots[:, 0], knots[:, -1])
        # Work is laid out (curves, rows), which is what searchsorted takes.
        points = inside.T.contiguous()
        right = torch.searchsorted(knots, points.detach()).clamp_(min=1)
        left = right.sub_(1)
        heights = self.heights(dtype)
        runs = knots.diff(dim=1)
        slopes = (heights.diff(dim=1) / runs.masked_fill(runs == 0, 1)).gather(1, left)
        low, start = heights.gather(1, left), knots.gather(1, left)
        # Row-major again, or the next product's rounding would depend on the number of threads.
        values = torch.addcmul(low, slopes, points - start).T.contiguous()
        derivatives = slopes.T * (inside == inputs) if with_slopes else None
        if all_curved:
            return values, derivatives
        gain = self.gain.to(dtype)
        scaled = (X - self.centre.to(dtype)) * gain
        held = scaled.clamp(-self.reach, self.reach)
        if derivatives is not None:
            derivatives = (gain * (held == scaled)).index_copy(1, self.columns, derivatives)
        return held.index_copy(1, self.columns, values), derivatives


def _place(
    values: np.ndarray, least: float, most: float, n_segments: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The knots of one input and their first heights."""
    if not ((values > least) & (values < most)).any():
        return None
    ordered = np.sort(values).astype(np.float64)
    ordered = np.concatenate(
        [[least] * int(least < ordered[0]), ordered, [most] * int(most > ordered[-1])]
    )
    distinct = np.unique(ordered)
    low, median, high = np.quantile(ordered, [0.05, 0.5, 0.95])
    spread = (high - low) / 3.29 or ordered.std()  # a normal's standard deviation
    levels = np.linspace(0, 1, n_segments + 1)
    points = np.unique(np.quantile(ordered, levels, method="inverted_cdf"))

    below, through = (np.searchsorted(ordered, points, side) for side in ("left", "right"))
    ranks = ((below + through) / (2 * len(ordered)) - 0.5) * 12**0.5
    scaled = (points - median) / spread
    heights = _tuning.RANK_SHARE * ranks + (1 - _tuning.RANK_SHARE) * scaled / np.hypot(
        1, scaled / 3
    )

    # Knots sit just below data values, so that no training row lies on a kink.
    previous = distinct[np.maximum(np.searchsorted(distinct, points) - 1, 0)]
    knots = points - 0.1 * (points - previous)
    knots[0] -= min(points[1] - points[0], spread)
    knots[-1] = points[-1] + min(points[-1] - points[-2], spread)
    knots = np.unique(knots.astype(np.float32))
    first, last = np.diff(heights)[[0, -1]] / np.diff(points)[[0, -1]]
    beyond = first * np.minimum(knots - points[0], 0) + last * np.maximum(knots - points[-1], 0)
    return knots, np.interp(knots, points, heights) + beyond
