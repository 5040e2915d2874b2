"""Piecewise-linear curves of the numeric inputs."""

import numpy as np
import torch
from torch import Tensor, nn

# An input without a curve goes flat this many of its ranges from its mean.
REACH = 2.0


class Curves(nn.Module):
    """Maps each input by itself to one or more units, and is flat beyond the input's range.

    The units come in three groups.

    1. One for each input. An input with over two values passes through a learned curve, and any
       other is only centred and scaled.
    2. Extra learned curves for some inputs, so that each interaction can have a shape of its own.
    3. The main effects of the curved inputs, which the network adds straight to its scores. They
       are set by least squares and by the second phase of a fit, so they are no parameters.

    All curves of one input have the same knots.
    """

    columns: Tensor  # (curved,) which inputs have a curve
    knots: Tensor  # (curved, knots), increasing; a short row repeats its last knot
    parents: Tensor  # (extra,) the row of `knots` that each extra curve uses
    start: Tensor  # (curved + extra, knots) the learned curves' heights before training
    effects: Tensor  # (curved, components, knots) the main effects' heights
    centre: Tensor  # (inputs,) for the inputs without a curve
    gain: Tensor
    knot_rows: Tensor  # (curves,) the row of `knots` of every curve
    curve_units: Tensor  # (curves,) the unit that each curve fills
    sources: Tensor  # (units,) the input that each unit depends on
    order: Tensor  # (units,) where to find each unit among the plain inputs and then the curves

    def __init__(
        self,
        columns: np.ndarray,
        knots: np.ndarray,
        parents: np.ndarray,
        start: np.ndarray,
        effects: np.ndarray,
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
            "effects": effects,
            "centre": centre,
            "gain": gain,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        # Each parameter is one segment's extra rise, so a step moves everything to its right.
        self.rises = nn.Parameter(torch.zeros_like(self.start))
        self.set_effects(self.effects)

    def set_effects(self, effects: Tensor) -> None:
        """Give the main effects these heights, which may have another number of components."""
        self.effects = effects.to(self.knots).contiguous()
        n_inputs = len(self.centre)
        columns = self.columns.cpu()
        own_rows = torch.arange(len(columns))
        later_rows = torch.cat([self.parents.cpu(), own_rows.repeat_interleave(effects.shape[1])])
        curve_units = torch.cat([columns, n_inputs + torch.arange(len(later_rows))])
        order = torch.arange(n_inputs + len(later_rows))
        order[curve_units] = n_inputs + torch.arange(len(curve_units))
        derived = {
            "knot_rows": torch.cat([own_rows, later_rows]),
            "curve_units": curve_units,
            "sources": torch.cat([torch.arange(n_inputs), columns[later_rows]]),
            "order": order,
        }
        for name, indices in derived.items():
            self.register_buffer(name, indices.to(self.knots.device), persistent=False)

    def with_effects(self, effects: Tensor) -> "Curves":
        """New curves on the same knots, with these main effects and no extra curves."""
        columns, knots, centre, gain = (
            each.numpy() for each in (self.columns, self.knots, self.centre, self.gain)
        )
        start = np.zeros_like(knots)
        return Curves(columns, knots, columns[:0], start, effects.numpy(), centre, gain, self.reach)

    def forward(self, X: Tensor) -> Tensor:
        return self.evaluate(X, with_slopes=False)[0]

    def heights(self, dtype: torch.dtype) -> Tensor:
        """The heights of all curves at their knots, (curves, knots)."""
        offsets = self.rises.to(dtype).cumsum(dim=1)
        learned = self.start.to(dtype) + offsets - offsets.mean(dim=1, keepdim=True)
        return torch.cat([learned, self.effects.to(dtype).flatten(0, 1)])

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
        return by_input.index_select(0, self.knot_rows)

    def _in_unit_order(self, plain: Tensor, curved: Tensor) -> Tensor:
        # Not index_copy, which MPS lacks before torch 2.8.
        return torch.cat([plain, curved]).index_select(0, self.order)
