"""Explainers that average the input gradient over a few points per row."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Generator, Tensor

from sklearn_pear._checks import check_count, check_number, check_option
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._numerics import draw_uniform
from sklearn_pear.explainers._reference import Reference

UNITS = ("std", "range")
# IntGrad through learned curves cuts its line into pieces.
N_REFINEMENTS = 3  # each moves the cuts nearer to where the curves rise
EVEN_SHARE = 0.2  # of the cuts stay evenly spread, so that no stretch goes without
TOLERANCE = 0.01  # a row whose integral misses the output's change by this share is done again,
FINER = 8  # with this many times as many pieces

# Points (rows, points, inputs) and their weights (points,), or None for a plain mean.
Probes = tuple[Tensor, Tensor | None]


class GradientExplainer(Explainer):
    """A subclass says at which points to take gradients, and what to multiply their mean by.

    Split this way, several explainers can share one pass through the network.
    """

    unit: str  # of a slope

    def attribute(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
    ) -> Tensor:
        """Compute the attributions of a batch; see :meth:`Explainer.attribute`."""
        state = None if function.training else generator.get_state()
        values = []
        for rows, part in function.blocks(self._n_points() * X.shape[1]):
            if state is not None:
                generator.set_state(state)  # the same noise for every block
            values.append(self._attribute_block(part, X[rows], reference, generator))
        return torch.cat(values)

    def _attribute_block(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
    ) -> Tensor:
        return attribute_together([self], function, X, reference, generator)[0]

    def _n_points(self) -> int:
        return 1

    def _probes(
        self, X: Tensor, reference: Reference, generator: Generator, training: bool
    ) -> Probes:
        return X[:, None], None

    def _multiplier(self, X: Tensor, reference: Reference) -> Tensor:
        """This one makes a slope."""
        return reference.slope_steps(X, self._unit_length(reference))

    def _unit_length(self, reference: Reference) -> Tensor:
        return reference.std if self.unit == "std" else reference.span


def attribute_together(
    explainers: Sequence[GradientExplainer],
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator: Generator,
) -> list[Tensor]:
    """The attributions of each explainer, from one pass through the network."""
    probes = [each._probes(X, reference, generator, function.training) for each in explainers]
    gradients = function.gradient(torch.cat([points for points, _ in probes], dim=1))
    parts = gradients.split([points.shape[1] for points, _ in probes], dim=1)
    values = []
    for explainer, (_, weights), part in zip(explainers, probes, parts, strict=True):
        mean = part.mean(dim=1) if weights is None else (part * weights[:, None]).sum(dim=1)
        values.append(reference.sum_by_feature(mean * explainer._multiplier(X, reference)))
    return values


class Grad(GradientExplainer):
    """The signed gradient: a slope.

    Parameters
    ----------
    unit : {"std", "range"}, default="std"
        Give the change of the output per training standard deviation, or per training range.

    Examples
    --------
    >>> from sklearn_pear.explainers import Grad
    >>> Grad().kind
    'slope'
    """

    kind = "slope"

    def __init__(self, *, unit: str = "std") -> None:
        self.unit = unit

    def _check_params(self) -> None:
        check_option("unit", self.unit, UNITS)


class GradXInput(GradientExplainer):
    """The gradient times the distance from a baseline: a contribution.

    Parameters
    ----------
    baseline : {"mean", "min"}, default="mean"
        Each column's training mean, or its training minimum as in the paper.

    Examples
    --------
    >>> from sklearn_pear.explainers import GradXInput
    >>> GradXInput().kind
    'contribution'
    """

    def __init__(self, *, baseline: str = "mean") -> None:
        self.baseline = baseline

    def _check_params(self) -> None:
        check_option("baseline", self.baseline, ("mean", "min"))

    def _multiplier(self, X: Tensor, reference: Reference) -> Tensor:
        return X - (reference.mean if self.baseline == "mean" else reference.low)


class IntGrad(GradientExplainer):
    """The mean gradient on the line from the training mean to the row.

    Parameters
    ----------
    multiply_by_inputs : bool, default=False
        False gives a slope, as in the paper's code. True gives textbook integrated gradients: a
        contribution that sums to the output minus the output at the mean.
    n_steps : int, default=256
        Points on the line: Gauss-Legendre points or, for a network with learned curves, points
        placed where the curves move most, and eight times as many for a row whose integral is
        off by over 1%.
    n_train_steps : int or None, default=2
        Stratified random points used in training instead. None trains on `n_steps` fixed ones.
    unit : {"std", "range"}, default="std"
        The unit of a slope; see :class:`Grad`.

    Examples
    --------
    >>> from sklearn_pear.explainers import IntGrad
    >>> IntGrad().kind, IntGrad(multiply_by_inputs=True).kind
    ('slope', 'contribution')
    """

    def __init__(
        self,
        *,
        multiply_by_inputs: bool = False,
        n_steps: int = 256,
        n_train_steps: int | None = 2,
        unit: str = "std",
    ) -> None:
        self.multiply_by_inputs = multiply_by_inputs
        self.n_steps = n_steps
        self.n_train_steps = n_train_steps
        self.unit = unit

    @property
    def kind(self) -> str:  # type: ignore[override]
        """A contribution if multiplied by the inputs, else a slope."""
        return "contribution" if self.multiply_by_inputs else "slope"

    def _check_params(self) -> None:
        check_option("multiply_by_inputs", self.multiply_by_inputs, (False, True))
        check_count("n_steps", self.n_steps)
        check_count("n_train_steps", self.n_train_steps, also=[None])
        check_option("unit", self.unit, UNITS)

    def _n_points(self) -> int:
        return self.n_steps

    def _attribute_block(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
    ) -> Tensor:
        if function.training or not function.model.is_curved:
            return super()._attribute_block(function, X, reference, generator)
        mean = _mean_gradient_through_curves(function, reference.mean, X, self.n_steps)
        return reference.sum_by_feature(mean * self._multiplier(X, reference))

    def _probes(
        self, X: Tensor, reference: Reference, generator: Generator, training: bool
    ) -> Probes:
        weights = None
        if training and (n_steps := self.n_train_steps):
            jitter = draw_uniform((len(X), n_steps), generator)
            steps = ((torch.arange(n_steps, device=jitter.device) + jitter) / n_steps).to(X)
        else:
            steps, weights = _gauss_legendre(self.n_steps, X.dtype, X.device)
        return torch.addcmul(reference.mean, steps[..., None], X[:, None] - reference.mean), weights

    def _multiplier(self, X: Tensor, reference: Reference) -> Tensor:
        return X - reference.mean if self.multiply_by_inputs else super()._multiplier(X, reference)

    def _base_values(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, values: Tensor
    ) -> Tensor:
        return function(reference.mean[None])


class SmoothGrad(GradientExplainer):
    """The mean gradient under Gaussian noise: a slope.

    Parameters
    ----------
    noise : float, default=0.25
        The noise's standard deviation, in `unit`.
    n_samples : int, default=64
        Noisy copies of each row.
    n_train_samples : int or None, default=2
        Copies used in training instead. None trains on `n_samples`.
    unit : {"std", "range"}, default="std"
        The unit of the slope and of the noise; see :class:`Grad`.

    Examples
    --------
    >>> from sklearn_pear.explainers import SmoothGrad
    >>> SmoothGrad(noise=0.5).kind
    'slope'
    """

    kind = "slope"

    def __init__(
        self,
        *,
        noise: float = 0.25,
        n_samples: int = 64,
        n_train_samples: int | None = 2,
        unit: str = "std",
    ) -> None:
        self.noise = noise
        self.n_samples = n_samples
        self.n_train_samples = n_train_samples
        self.unit = unit

    def _check_params(self) -> None:
        check_number("noise", self.noise)
        check_count("n_samples", self.n_samples)
        check_count("n_train_samples", self.n_train_samples, also=[None])
        check_option("unit", self.unit, UNITS)

    def _n_points(self) -> int:
        return self.n_samples

    def _probes(
        self, X: Tensor, reference: Reference, generator: Generator, training: bool
    ) -> Probes:
        shape = (len(X), self.n_train_samples or self.n_samples) if training else (self.n_samples,)
        noise = torch.randn(*shape, X.shape[1], generator=generator, device=generator.device).to(X)
        return X[:, None] + noise * (self.noise * self._unit_length(reference)), None


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _gauss_legendre(n_steps: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    nodes, weights = np.polynomial.legendre.leggauss(n_steps)
    return tuple(torch.from_numpy(each / 2).to(device, dtype) for each in (nodes + 1, weights))


def _mean_gradient_through_curves(
    function: ExplainedFunction, start: Tensor, X: Tensor, n_pieces: int
) -> Tensor:
    """The mean gradient from `start` to each row, where each input passes through a curve.

    A curve can do most of its rising within a tiny stretch of the line, which fixed points miss. So
    the line is cut where the curves move most, and their slope over each piece is taken exactly.
    """
    mean = mean_gradient(function, start, X, n_pieces, N_REFINEMENTS)
    output = function.for_differences(X)
    change = output(X) - output(start.expand_as(X))
    error = (mean * (X - start)).sum(dim=1) - change
    (missed,) = (error.abs() > TOLERANCE * change.abs()).nonzero(as_tuple=True)
    n_finer = FINER * n_pieces
    for rows, part in function.take(missed).blocks(n_finer * X.shape[1]):
        mean[missed[rows]] = mean_gradient(part, start, X[missed[rows]], n_finer, N_REFINEMENTS)
    return mean


def mean_gradient(
    function: ExplainedFunction, start: Tensor, X: Tensor, n_pieces: int, n_refinements: int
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
    gradients = function.of_units().gradient(_middles(heights))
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
