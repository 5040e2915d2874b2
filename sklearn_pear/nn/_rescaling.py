"""Rescales a network's main effects and its interactions, and changes nothing else.

    scores = constant + the columns' main effects + interactions

Each main effect is cut into bands, and each band is multiplied by a factor. The interactions are
all multiplied by one weight. The result is again an ordinary network.
"""

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.linalg import null_space
from torch import Tensor

from sklearn_pear.explainers._model import StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._bands import ROUNDING, cut_by_height, cut_by_value, keeping_the_mean
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network, to_array
from sklearn_pear.nn._partial_dependence import Grid, MainEffect, main_effects


class Bands(StagedModel):
    """The bands of a network's main effects, as functions of its inputs. The network is on the CPU.

    Their units are those of `Curves`: one for each input, and then each curve's bands.
    """

    def __init__(
        self, network: Network, reference: Reference, grids: list[Grid], X: Tensor, is_tied: bool
    ) -> None:
        """Main effects are means over the rows X. `is_tied` makes all classes share the factors."""
        assert network.curves is not None
        self.network = network
        self.column = reference.column
        self.is_tied = is_tied
        self.loadings = _complete(network.loadings) if is_tied else network.loadings
        self.mean_of_layers = network.mean_of_layers(X)
        effects = list(main_effects(network, reference, grids, X, self.loadings))
        cut = cut_by_value if is_tied else cut_by_height
        bands = [cut(effect.total, effect.grid) for effect in effects]
        self.by_input, self.by_curve = _as_weights(network.curves, grids, bands)
        of_layers = [effect.of_layers for effect in effects]
        self.layers_by_input, self.layers_by_curve = _as_weights(network.curves, grids, of_layers)
        self.curves = network.curves.with_effects(self.by_curve.flatten(1, 2))
        # These have a first axis for the columns.
        self.variances = _stack([effect.grid.mean(effect.total**2) for effect in effects])
        least_factors = _stack([self._least_factors(effect) for effect in effects])
        self.least_factors = least_factors[:, :1] if is_tied else least_factors
        with_grids = list(zip(bands, grids, strict=True))
        self.projections = _stack([keeping_the_mean(*each, is_tied) for each in with_grids])
        self.covariances = _stack([self._covariances(*each) for each in with_grids if is_tied])

    def embed(self, X: Tensor) -> Tensor:
        return self.curves(X)

    def slopes(self, X: Tensor) -> Tensor:
        slopes = self.curves.evaluate(X, with_slopes=True)[1]
        assert slopes is not None
        return slopes

    def to_units(self, by_input: Tensor) -> Tensor:
        return by_input.index_select(-1, self.curves.sources)

    def by_column(self, by_unit: Tensor) -> Tensor:
        """From (rows, units), such as their values, to (rows, columns, components, bands)."""
        n_inputs = len(self.by_input)
        is_plain = self.by_input.flatten(1).any(dim=1)
        of_inputs = by_unit[:, :n_inputs][:, is_plain, None, None] * self.by_input[is_plain]
        of_curves = by_unit[:, n_inputs:].reshape(len(by_unit), *self.by_curve.shape[:3])
        totals = by_unit.new_zeros(len(by_unit), len(self.variances), *self.by_input.shape[1:])
        totals.index_add_(1, self.column[is_plain], of_inputs)
        return totals.index_add_(1, self.column[self.curves.columns], of_curves)

    def relative_change(self, changes: Tensor) -> Tensor:
        """The largest share by which these changes of tied factors move an effect on any class.

        `changes` has the shape (columns, 1, bands), and the result (columns, 1, 1).
        """
        variances = changes[:, None] @ self.covariances @ changes[..., None]
        return variances.amax(dim=1).clamp(min=1e-12).sqrt()

    def rescaled(self, factors: Tensor, interaction_weight: float) -> Network:
        """A copy of the network, with these factors and this weight on its interactions."""
        network = Network.load(self.network.dump())
        self.write(network, factors, interaction_weight)
        return network

    def additive(self) -> Network:
        """The main effects alone, in a network that has no hidden layers to compute."""
        state = self.rescaled(torch.ones(self.projections.shape[:3]), 0.0).dump()
        _, bias = state["layers"][-1]
        return Network.load({**state, "layers": [[np.zeros_like(state["linear_path"]), bias]]})

    @torch.no_grad()
    def write(self, network: Network, factors: Tensor, interaction_weight: float) -> None:
        """Turn `network` into that copy. It has the same hidden layers, on any device."""
        first = self.network
        assert first.curves is not None and first.linear_path is not None
        changes = (factors - 1)[self.column]
        # The layers hold a part of each main effect, which must not shrink with them.
        lost = 1 - interaction_weight
        by_input = (self.by_input * changes).sum(dim=2) + lost * self.layers_by_input
        by_curve = (self.by_curve * changes[first.curves.columns, ..., None]).sum(dim=2)
        effects = by_curve + lost * self.layers_by_curve
        effects[:, : len(first.loadings)] += first.curves.effects
        path = first.linear_path.clone()
        path[:, : len(by_input)] += (by_input @ self.loadings).T
        if first.signs is not None:
            _keep_constraints(first, path, effects)
        weight, bias = first.layers[-1](path.dtype)
        new_values = {
            "linear_path": path,
            f"layers.{len(first.layers) - 1}.weight": interaction_weight * weight,
            f"layers.{len(first.layers) - 1}.bias": bias.lerp(self.mean_of_layers, lost),
        }
        for name, values in new_values.items():
            network.get_parameter(name).copy_(values)
        network.set_main_effects(effects, self.loadings)

    def _least_factors(self, effect: MainEffect) -> np.ndarray:
        """By component, the factor under which a monotonic constraint would not be certain.

        Only the part of an effect that bypasses the layers can be lowered, and only until it is
        flat. So the factor is the largest share that the layers have of any rise.
        """
        n_knots = len(effect.grid.knots)
        signs = self.network.signs
        if signs is None or not signs[effect.grid.inputs[0]]:
            return np.zeros(len(self.loadings))
        rises = abs(np.diff(effect.total[:n_knots], axis=0))
        of_layers = abs(np.diff(effect.of_layers[:n_knots], axis=0))
        shares = of_layers / np.where(rises > ROUNDING * rises.sum(axis=0), rises, np.inf)
        return shares.max(axis=0, initial=0).clip(max=1)

    def _covariances(self, bands: np.ndarray, grid: Grid) -> np.ndarray:
        """Of a column's bands in each score (outputs, bands, bands), over their sum."""
        by_output = (bands.mT @ to_array(self.loadings)).transpose(2, 0, 1)
        covariances = by_output.mT @ (grid.shares[:, None] * by_output)
        return covariances / (covariances.sum(axis=(1, 2), keepdims=True) + 1e-30)


def _as_weights(
    curves: Curves, grids: list[Grid], values: list[np.ndarray]
) -> tuple[Tensor, Tensor]:
    """The weights with which a network gives centred `values` (points, ...) on each column's grid.

    They are those of the inputs' own units, (inputs, ...), and the heights of the main effects'
    curves, (curves, ..., knots). An input's own unit has a mean of 0 and a range of 1.
    """
    all_knots = to_array(curves.knots)
    row_of_input = {position: row for row, position in enumerate(curves.columns.tolist())}
    by_input = np.zeros((len(curves.centre), *values[0].shape[1:]))
    by_curve = np.zeros((*all_knots.shape, *values[0].shape[1:]))
    for grid, own in zip(grids, values, strict=True):
        n_knots = len(grid.knots)
        if not n_knots:
            by_input[grid.inputs] = own
            continue
        number, *flags = grid.inputs
        heights = own[:n_knots]
        for flag in flags:
            by_input[flag] = own[-1] - _at(grid.points[-1, 0], grid.knots, heights)
            heights = heights + by_input[flag] * curves.centre[flag].item()
        if number in row_of_input:
            row = row_of_input[number]
            by_curve[row] = heights[grid.knots.searchsorted(all_knots[row])]
        else:
            by_input[number] = heights[-1] - heights[0]
    return _stack(by_input), _stack(by_curve).movedim(1, -1)


def _at(value: float, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Linear interpolation along the first axis of `heights`."""
    if len(knots) == 1:
        return heights[0]
    return make_interp_spline(knots, heights, k=1)(np.clip(value, knots[0], knots[-1]))


def _keep_constraints(network: Network, path: Tensor, effects: Tensor) -> None:
    """Give each part of a constrained effect its sign again, in the new `path` and `effects`.

    A factor below 1 may have made `effects` fall where the linear path's curves rise. Their sum
    still rises, so those curves move into `effects`. What is left to mend then is rounding.
    """
    curves = network.curves
    assert curves is not None and network.signs is not None
    signs = torch.from_numpy(network.signs).to(path)
    by_component = network.loadings @ path
    heights = curves.heights(path.dtype)
    for curve, unit in enumerate(curves.curve_units[: len(curves.start)]):
        if signs[curves.sources[unit]]:
            effects[curves.knot_rows[curve]] += by_component[:, unit, None] * heights[curve]
            by_component[:, unit] = 0
    by_unit = network.to_units(signs)[: network.n_read]
    signed = by_unit * (by_unit * by_component).clamp(min=0)
    path.copy_(path.where(by_unit == 0, network.loadings.T @ signed))
    by_curve = signs[curves.columns, None, None]
    rising = np.maximum.accumulate(to_array(by_curve * effects), axis=2)
    effects.copy_(effects.where(by_curve == 0, by_curve * torch.from_numpy(rising)))


def _complete(loadings: Tensor) -> Tensor:
    """With the contrasts added that very many classes leave out of their main effects' curves."""
    known = np.vstack([to_array(loadings), np.ones(loadings.shape[1])])
    return torch.cat([loadings, _stack(null_space(known).T)])


def _stack(arrays: list[np.ndarray] | np.ndarray) -> Tensor:
    return torch.tensor(np.asarray(arrays), dtype=torch.float32)
