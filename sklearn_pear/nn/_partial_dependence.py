"""Each column's main effect on a network's scores: its partial dependence (Friedman, 2001)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._statistics import between_knots
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._network import Network, to_array

PAIRS_PER_PIECE = 4096  # of a point and a row; their activations stay in the CPU's cache


@dataclass(frozen=True)
class Grid:
    """Where one column's effect is measured: at its levels, or at its knots and a missing value."""

    inputs: np.ndarray  # the positions of the column's inputs
    points: np.ndarray  # (points, those inputs)
    shares: np.ndarray  # of the rows; a row between two knots is shared out between them
    knots: np.ndarray  # a number's first points, in rising order; a category has none

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over the rows, of values whose first axis is for the points."""
        return np.tensordot(self.shares, values, axes=1)


@dataclass(frozen=True)
class MainEffect:
    """A column's partial dependence (points, components), less its mean over the rows."""

    grid: Grid
    total: np.ndarray
    of_layers: np.ndarray  # the part of it that passes through the hidden layers


def make_grids(network: Network, reference: Reference, sample: np.ndarray) -> list[Grid]:
    """A grid for each column, with the shares that it has of these encoded rows."""
    assert network.curves is not None
    layout = reference.layout
    curved = dict(zip(network.curves.columns.tolist(), to_array(network.curves.knots), strict=True))
    grids = []
    for inputs in _positions_by_column(layout.column):
        first = inputs[0]
        cells = sample[:, inputs]
        if layout.role[first] == Role.LEVEL:
            grids.append(Grid(inputs, np.eye(len(inputs)), cells.mean(axis=0), np.zeros(0)))
            continue
        # A number without a curve has a straight effect, which its two ends fix.
        ends = reference.training["edges"][first, [0, -1]]
        knots = np.unique(curved.get(first, ends)).astype(np.float64)
        grids.append(_grid_of_number(inputs, knots, cells, layout.fill[first]))
    return grids


def _grid_of_number(inputs: np.ndarray, knots: np.ndarray, cells: np.ndarray, fill: float) -> Grid:
    """A second input flags a missing value, for which the first holds `fill`."""
    is_missing = cells[:, 1:].any(axis=1)
    left, onwards = between_knots(knots, cells[~is_missing, 0])
    counts = np.bincount(left, 1 - onwards, len(knots))
    counts[1:] += np.bincount(left, onwards, len(knots))[:-1]
    points = knots[:, None]
    if len(inputs) > 1:
        points = np.vstack([np.pad(points, [(0, 0), (0, 1)]), [fill, 1]])
        counts = np.append(counts, is_missing.sum())
    return Grid(inputs, points, counts / len(cells), knots)


@torch.no_grad()
def main_effects(
    network: Network, reference: Reference, grids: list[Grid], X: Tensor, loadings: Tensor
) -> Iterator[MainEffect]:
    """Each column is set to each point of its grid in all rows of X, and the scores are averaged.

    `loadings` turn the scores into components. The first layer is linear in the units, so only
    that column's part of its sums is exchanged.
    """
    points = np.zeros((max(len(grid.points) for grid in grids), X.shape[1]))
    for grid in grids:
        points[: len(grid.points), grid.inputs] = grid.points
    at_points = network.embed(torch.from_numpy(points).to(X))
    at_rows = network.embed(X)
    path = network.path_by_unit(X.dtype)
    assert path is not None
    weight, bias = network.layers[0](X.dtype)
    sums = torch.addmm(bias, at_rows[:, : network.n_read], weight.T)
    unit_columns = to_array(network.to_units(reference.column))
    for grid, units in zip(grids, _positions_by_column(unit_columns), strict=True):
        own = at_points[: len(grid.points)]
        direct = own[:, units] @ path[:, units].T
        of_layers = torch.zeros_like(direct)
        if network.uses_layers:
            read = units[units < network.n_read]
            others = sums - at_rows[:, read] @ weight[:, read].T
            pieces = (own[:, read] @ weight[:, read].T).split(max(1, PAIRS_PER_PIECE // len(X)))
            means = [network.later_layers(others + each[:, None]).mean(dim=1) for each in pieces]
            of_layers = torch.cat(means)
        total = _centred((direct + of_layers) @ loadings.T, grid)
        yield MainEffect(grid, total, _centred(of_layers @ loadings.T, grid))


def _centred(values: Tensor, grid: Grid) -> np.ndarray:
    array = to_array(values).astype(np.float64)
    return array - grid.mean(array)


def _positions_by_column(column: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(column, kind="stable"), np.bincount(column).cumsum()[:-1])
