"""Learned piecewise-linear curves for the numeric inputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear import _tuning
from sklearn_pear._tables._statistics import Statistics
from sklearn_pear.nn._knots import extra_shapes

# An input without a curve goes flat this many of its ranges from its mean.
REACH = 2.0


class Curves(nn.Module):
    """Bends each input by itself, with knots at its quantiles, and is flat beyond its range.

    An input's first curve starts between its ranks and its smoothly clipped robust scaling, so
    skew and outliers do no harm. An input with two values or fewer is only centred and scaled.

    Some inputs have extra curves on the same knots, so that each interaction can have a bend of
    its own. The result has one unit for each input, and then one for each extra curve.
    """

    columns: Tensor  # (curved,) which inputs have a curve
    knots: Tensor  # (curved, knots), increasing
    parents: Tensor  # (extra,) the row of `knots` that each extra curve uses
    start: Tensor  # (curved + extra, knots) heights before training
    centre: Tensor  # (inputs,) for the inputs without a curve
    gain: Tensor
    knot_rows: Tensor  # (curved + extra,) the row of `knots` of every curve
    curve_units: Tensor  # (curved + extra,) the unit that each curve fills
    sources: Tensor  # (units,) the input that each unit depends on
    order: Tensor  # (units,) where to find each unit among the plain inputs and then the curves

    def __init__(
        self,
        columns: np.ndarray,
        knots: np.ndarray,
        parents: np.ndarray,
        start: np.ndarray,
        centre: np.ndarray,
        gain: np.ndarray,
        reach: float = REACH,
    ) -> None:
        super().__init__()
        self.reach = reach
        for name, positions in {"columns": columns, "parents": parents}.items():
            self.register_buffer(name, torch.tensor(positions, dtype=torch.long))
        for name, values in {
            "knots": knots,
            "start": start,
            "centre": centre,
            "gain": gain,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        # Each parameter is one segment's extra rise, so a step moves everything to its right.
        self.rises = nn.Parameter(torch.zeros_like(self.start))

        n_inputs = len(centre)
        curve_units = torch.cat([self.columns, n_inputs + torch.arange(len(parents))])
        order = torch.arange(n_inputs + len(parents))
        order[curve_units] = n_inputs + torch.arange(len(start))
        derived = {
            "knot_rows": torch.cat([torch.arange(len(columns)), self.parents]),
            "curve_units": curve_units,
            "sources": torch.cat([torch.arange(n_inputs), self.columns[self.parents]]),
            "order": order,
        }
        for name, indices in derived.items():
            self.register_buffer(name, indices, persistent=False)

    @classmethod
    def on_knots(
        cls,
        placed: dict[int, tuple[np.ndarray, np.ndarray]],
        statistics: Statistics,
        favoured: Sequence[int] = (),
        signs: np.ndarray | None = None,
    ) -> "Curves":
        """The first few `favoured` inputs that have a curve get extra ones."""
        low = statistics["edges"][:, 0]
        high = statistics["edges"][:, -1]
        columns = list(placed)
        knots = [points for points, _ in placed.values()]
        start = [heights for _, heights in placed.values()]
        parents = []
        chosen = [each for each in favoured if each in placed][: _tuning.MOST_BENT_INPUTS]
        for position in sorted(chosen):
            row = columns.index(position)
            must_rise = signs is not None and signs[position] != 0
            for heights in extra_shapes(len(knots[row]), must_rise):
                parents.append(row)
                start.append(heights)
        return cls(
            columns=np.array(columns, dtype=int),
            knots=_padded(knots),
            parents=np.array(parents, dtype=int),
            start=_padded(start),
            centre=statistics["mean"],
            gain=1 / np.where(high > low, high - low, np.inf),
        )

    def with_first_extras(self, parents: np.ndarray, heights: np.ndarray) -> "Curves":
        """Untrained curves, in which these come before the other extra ones."""
        return Curves(
            columns=self.columns.numpy(),
            knots=self.knots.numpy(),
            parents=np.append(parents, self.parents.numpy()),
            start=np.insert(self.start.numpy(), len(self.columns), heights, axis=0),
            centre=self.centre.numpy(),
            gain=self.gain.numpy(),
            reach=self.reach,
        )

    def forward(self, X: Tensor) -> Tensor:
        return self.evaluate(X, with_slopes=False)[0]

    def heights(self, dtype: torch.dtype) -> Tensor:
        offsets = self.rises.to(dtype).cumsum(dim=1)
        return self.start.to(dtype) + offsets - offsets.mean(dim=1, keepdim=True)

    def evaluate(self, X: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
        """The units' values at X and, on request, the derivative of each in its own input."""
        dtype = X.dtype
        all_curved = len(self.columns) == X.shape[1]
        knots = self.knots.to(dtype)
        # Work is laid out (curves, rows), which is what searchsorted takes.
        inputs = X.T.contiguous() if all_curved else X.T.index_select(0, self.columns)
        points = inputs.clamp(knots[:, :1], knots[:, -1:])
        segment = torch.searchsorted(knots, points.detach()).clamp_(min=1).sub_(1)
        past_knot = self._by_curve(points - knots.gather(1, segment))
        segment = self._by_curve(segment)
        runs = knots.diff(dim=1)
        runs = self._by_curve(runs.masked_fill(runs == 0, 1))
        heights = self.heights(dtype)
        slopes = (heights.diff(dim=1) / runs).gather(1, segment)
        values = torch.addcmul(heights.gather(1, segment), slopes, past_knot)
        derivatives = None
        if with_slopes:
            derivatives = slopes * self._by_curve(points == inputs)
        if not all_curved:
            gain = self.gain.to(dtype)[:, None]
            scaled = (X.T - self.centre.to(dtype)[:, None]) * gain
            held = scaled.clamp(-self.reach, self.reach)
            values = self._in_unit_order(held, values)
            if derivatives is not None:
                derivatives = self._in_unit_order(gain * (held == scaled), derivatives)
        # Row-major again, or the next product's rounding would depend on the number of threads.
        return values.T.contiguous(), None if derivatives is None else derivatives.T

    def _by_curve(self, by_input: Tensor) -> Tensor:
        return by_input.index_select(0, self.knot_rows) if len(self.parents) else by_input

    def _in_unit_order(self, plain: Tensor, curved: Tensor) -> Tensor:
        # Not index_copy, which MPS lacks before torch 2.8.
        return torch.cat([plain, curved]).index_select(0, self.order)


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    """Spare knots repeat the last one, and their segments are never reached."""
    width = max(map(len, rows), default=2)
    padded = [np.pad(row, (0, width - len(row)), "edge") for row in rows]
    return np.reshape(padded, (len(rows), width))
