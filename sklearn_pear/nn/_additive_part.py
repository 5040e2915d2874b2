"""Splits a network into an additive part and its interactions, and writes a correction into it."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_pear.explainers._model import OutputGradient, StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._responses import Ramps
from sklearn_pear.nn._network import Network, to_array

# A curve's correction has at most this many ramps. Finer ones would fit the few rows that it sees.
MOST_RAMPS = 24


class AdditivePart(StagedModel):
    """A network whose layers are replaced by their best linear approximation in the units.

    The slopes of that are the layers' mean gradient over some rows, which keeps every monotonic
    constraint. What the layers add beyond it counts as the network's interactions. A correction
    is written into a copy of the network, so that this one stays as the first phase left it.
    """

    is_curved = True

    def __init__(self, network: Network, X: Tensor) -> None:
        assert network.curves is not None
        self.network = network
        self.curves = network.curves
        _move_constrained_effects(network)
        last = network.layers[-1]
        self.has_interactions = len(network.layers) > 1 and bool(last.get_parameter("weight").any())
        self.first_weights = _correctable(network)
        units = network.embed(X)

        def mean_scores(shift: Tensor) -> Tensor:
            return network.head(units + shift).mean(dim=0)

        self.path = torch.autograd.functional.jacobian(mean_scores, torch.zeros_like(units[0]))
        self.bias = (network.head(units) - units @ self.path.T).mean(dim=0)
        self.knots = to_array(self.curves.knots)
        self.curve_of_input = {each: row for row, each in enumerate(self.curves.columns.tolist())}
        self.ramps = self._make_ramps()
        self.ramp_means = self.ramps(X).mean(dim=0)
        is_curved = self.ramps.floor == 0
        self.curved = is_curved.nonzero()[:, 0]
        self.straight = (~is_curved).nonzero()[:, 0]
        # For each ramp of a curve: that curve, and the ramp's heights at its knots.
        self.curve_rows = torch.searchsorted(self.curves.columns, self.ramps.source[self.curved])
        offsets = self.curves.knots[self.curve_rows] - self.ramps.origin[self.curved, None]
        self.ramp_heights = (offsets * self.ramps.gain[self.curved, None]).clamp(0, 1)

    @property
    def whole(self) -> StagedModel:
        """The quickest model that equals the network."""
        return self.network if self.has_interactions else self

    def embed(self, X: Tensor) -> Tensor:
        return self.network.embed(X)

    def slopes(self, X: Tensor) -> Tensor:
        return self.network.slopes(X)

    def to_units(self, by_input: Tensor) -> Tensor:
        return self.network.to_units(by_input)

    def to_inputs(self, by_unit: Tensor) -> Tensor:
        return self.network.to_inputs(by_unit)

    def path_by_unit(self, dtype: torch.dtype) -> Tensor:
        return self.path

    def head(self, embedded: Tensor) -> Tensor:
        return torch.addmm(self.bias, embedded, self.path.T)

    def input_gradient(self, X: Tensor, seed: OutputGradient, embedded: bool) -> Tensor:
        units, slopes = (X, None) if embedded else self.curves.evaluate(X, with_slopes=True)
        gradient = (seed(self.head(units)) if callable(seed) else seed) @ self.path
        return gradient if slopes is None else self.to_inputs(gradient * slopes)

    def effects(self, X: Tensor, reference: Reference) -> Tensor:
        """What each column adds to each component of the scores, (columns, rows, components)."""
        by_unit = self.embed(X).T[..., None] * (self.network.loadings @ self.path).T[:, None]
        totals = by_unit.new_zeros(reference.n_columns, *by_unit.shape[1:])
        return totals.index_add(0, self.to_units(reference.column), by_unit)

    def grid_edges(self, position: int) -> np.ndarray:
        """Values of an input that halve each of its ramps, or that part its two values."""
        if position not in self.curve_of_input:
            return to_array(self.curves.centre[position, None])
        borders = self._borders(position)
        return np.union1d(borders, (borders[1:] + borders[:-1]) / 2)

    def rise_bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the most rise (ramps, components) that keeps each effect monotone."""
        shape = len(self.ramps.source), len(self.network.loadings)
        endless = self.path.new_full(shape, torch.inf)
        if self.network.signs is None:
            return -endless, endless
        signs = torch.as_tensor(self.network.signs).to(self.path)[self.ramps.source, None]
        slack = torch.empty_like(endless)
        path = self.network.loadings @ self.first_weights[0]
        slack[self.straight] = path.T[self.ramps.source[self.straight]].abs()
        # A ramp may take from each segment of the main effect no more than that segment's rise.
        shares = self.ramp_heights.diff(dim=1)[:, None]
        rises = self.first_weights[-1][self.curve_rows].diff(dim=2).abs()
        slack[self.curved] = (rises / shares).where(shares > 1e-6, torch.inf).amin(dim=2)
        return (-slack).where(signs > 0, -endless), slack.where(signs < 0, endless)

    @torch.no_grad()
    def correct(self, network: Network, rises: Tensor, shrinkage: Tensor) -> None:
        """Make `network` equal this one's, plus the ramps, less a share of its interactions."""
        path, weight, bias, effects = self.first_weights
        by_score = rises @ network.loadings
        path = path.lerp(self.path[:, : network.n_read], shrinkage)
        path = path.index_add(1, self.ramps.source[self.straight], by_score[self.straight].T)
        bias = bias.lerp(self.bias, shrinkage) - self.ramp_means @ by_score
        additions = rises[self.curved, :, None] * self.ramp_heights[:, None]
        effects = effects.index_add(0, self.curve_rows, additions)
        if network.signs is not None:  # rounding must not turn a flat stretch round
            signs = torch.as_tensor(network.signs).to(effects)[self.curves.columns, None, None]
            effects = effects.where(signs == 0, signs * (signs * effects).cummax(dim=2).values)
        new = path, (1 - shrinkage) * weight, bias, effects
        for target, values in zip(_correctable(network), new, strict=True):
            target.copy_(values)

    def _borders(self, position: int) -> np.ndarray:
        """The knots of an input at which its ramps begin and end."""
        knots = np.unique(self.knots[self.curve_of_input[position]])
        n_ramps = min(MOST_RAMPS, len(knots) - 1)
        return knots[np.linspace(0, len(knots) - 1, n_ramps + 1).round().astype(int)]

    def _make_ramps(self) -> Ramps:
        """An input without a curve has one ramp, which is its unit."""
        curves = self.curves
        ramps = []
        scalings = zip(curves.centre.tolist(), curves.gain.tolist(), strict=True)
        for position, (centre, gain) in enumerate(scalings):
            if position in self.curve_of_input:
                borders = self._borders(position).tolist()
                for low, high in pairwise(borders):
                    ramps.append((position, low, 1 / (high - low), 0.0, 1.0))
            elif gain:
                ramps.append((position, centre, gain, -curves.reach, curves.reach))
        source, *others = zip(*ramps, strict=True)
        return Ramps(curves.columns.new_tensor(source), *map(curves.centre.new_tensor, others))


def _correctable(network: Network) -> list[Any]:
    """The weights that a correction changes."""
    assert network.curves is not None
    last = network.layers[-1]
    return [network.linear_path, last.weight, last.bias, network.curves.effects]


@torch.no_grad()
def _move_constrained_effects(network: Network) -> None:
    """Turn the linear path of each constrained curve into a main effect, which can be flattened."""
    curves = network.curves
    assert curves is not None and network.linear_path is not None
    if network.signs is None:
        return
    heights = curves.heights(curves.effects.dtype)
    for row, position in enumerate(curves.columns.tolist()):
        if network.signs[position]:
            by_component = network.loadings @ network.linear_path[:, position]
            curves.effects[row] += by_component[:, None] * heights[row]
            network.linear_path[:, position] = 0
