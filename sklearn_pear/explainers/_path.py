"""The mean gradient along a line, for a model that first passes each input through a curve.

A curve can do most of its rising within a tiny stretch of the line, which fixed points miss. So
the line is cut where the curves move most, and their slope over each piece is taken exactly.
"""

from dataclasses import replace

import torch
from torch import Tensor

from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import Head

N_REFINEMENTS = 3  # each moves the cuts nearer to where the curves rise
EVEN_SHARE = 0.2  # of the cuts stay evenly spread, so that no stretch goes without
# A row whose integral misses the change of the output by this share is done again, finer.
TOLERANCE = 0.01
FINER = 8  # times as many pieces


def mean_gradient_through_curves(
    function: ExplainedFunction, start: Tensor, X: Tensor, n_pieces: int
) -> Tensor:
    mean = mean_gradient(function, start, X, n_pieces)
    output = function.for_differences(X)
    change = output(X) - output(start.expand_as(X))
    error = (mean * (X - start)).sum(dim=1) - change
    (missed,) = (error.abs() > TOLERANCE * change.abs()).nonzero(as_tuple=True)
    again = replace(function, target=function.target[missed])
    for rows, part in again.blocks(FINER * n_pieces * X.shape[1]):
        mean[missed[rows]] = mean_gradient(part, start, X[missed[rows]], FINER * n_pieces)
    return mean


def mean_gradient(
    function: ExplainedFunction,
    start: Tensor,
    X: Tensor,
    n_pieces: int,
    n_refinements: int = N_REFINEMENTS,
) -> Tensor:
    """The midpoint rule for the head, times the curves' exact slope over each piece."""

    def line(steps: Tensor) -> Tensor:
        return torch.addcmul(start, steps[..., None], X[:, None] - start)

    def embed(points: Tensor) -> Tensor:
        return function.model.embed(points.flatten(0, 1)).unflatten(0, points.shape[:2])

    even = torch.linspace(0, 1, n_pieces + 1, dtype=X.dtype, device=X.device).repeat(len(X), 1)
    cuts = even
    with torch.no_grad():
        for _ in range(n_refinements):
            cuts = _spread_by_movement(cuts, embed(line(cuts)), even)

    borders = line(cuts)
    heights = embed(borders)
    runs = function.model.to_units(borders.diff(dim=1))
    reached = function.model.to_units(borders[:, 1:].abs())
    # Over a run near the rounding error, the slope at a point is more exact than a difference.
    is_long = runs.abs() > torch.finfo(X.dtype).eps ** 0.75 * (1 + reached)
    slopes = heights.diff(dim=1) / runs.where(is_long, 1)
    short = ~is_long.all(dim=2)
    if short.any():
        at_points = function.model.slopes(_middles(borders)[short])
        slopes[short] = slopes[short].where(is_long[short], at_points)
    gradients = replace(function, model=Head(function.model)).gradient(_middles(heights))
    by_unit = (gradients * slopes * cuts.diff(dim=1)[..., None]).sum(dim=1)
    return function.model.to_inputs(by_unit)


def _spread_by_movement(cuts: Tensor, heights: Tensor, even: Tensor) -> Tensor:
    """New cuts (rows, pieces + 1), between which the curves move about equally far."""
    moved = heights.diff(dim=1, prepend=heights[:, :1]).abs().sum(dim=2).cumsum(dim=1)
    progress = torch.lerp(moved / moved[:, -1:].clamp(min=1e-30), cuts, EVEN_SHARE)
    wanted = even * progress[:, -1:]
    right = torch.searchsorted(progress, wanted).clamp(1, cuts.shape[1] - 1)
    low = progress.gather(1, right - 1)
    high = progress.gather(1, right)
    share = ((wanted - low) / (high - low).clamp(min=1e-30)).clamp(0, 1)
    return torch.lerp(cuts.gather(1, right - 1), cuts.gather(1, right), share)


def _middles(values: Tensor) -> Tensor:
    return (values[:, 1:] + values[:, :-1]) / 2
