"""How each built-in explainer's values respond when an additive function is added to the scores.

Every one of them is linear in the function that it explains. Write the addition as a sum of basis
functions B, each of one input and with a weight. A column's attribution then changes by the weights
of its basis functions times these responses.

    Grad, SmoothGrad, Grad x Input   the mean slope of B at the explainer's points
    IntGrad                          (B at the row - B at the mean) / (the row - the mean)
    SHAP                             the mean over the background of (B at the row - B there)
    LIME                             B's mean in the row's cell - its mean elsewhere

Without a link that is exact. Through a link, such as the sigmoid, each response is multiplied by
the link's slope where the explainer looks. The change of that slope is left out, since it mostly
rescales a whole row.

Each class here also estimates its explainer's values, more cheaply than the explainer does and on
fixed samples, so that the difference between two models has little noise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from sklearn_pear.explainers import Explainer, Grad, GradXInput, IntGrad, Lime, Shap, SmoothGrad
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._expected_gradients import expected_gradients, log_secants
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer, mean_gradient
from sklearn_pear.explainers._model import StagedModel
from sklearn_pear.explainers._numerics import draw_uniform
from sklearn_pear.explainers._reference import Reference

# The main effects are taken exactly, so these budgets only need to cover the interactions.
N_PATHS = 16  # gradients for each row's SHAP values
N_PIECES = 8  # of IntGrad's line
N_SAMPLES = 2048  # of LIME
SHORTEST_RUN = 1e-4  # of a scaled input; over less, a slope is more exact than a difference


@dataclass
class Response(ABC):
    """One explainer on some rows. `function` is that of the model whose response is wanted."""

    explainer: Explainer
    function: ExplainedFunction
    X: Tensor
    reference: Reference
    generator: Generator  # the samples are drawn at once

    @abstractmethod
    def values(self, model: StagedModel) -> Tensor:
        """The attributions (rows, columns) of this or another model with the same outputs."""

    @abstractmethod
    def jacobian(self, basis: StagedModel) -> tuple[Tensor, Tensor]:
        """The responses (rows, units), and the weight of each score in them (rows, outputs).

        Adding w times unit m of `basis` to score k changes the attribution of that unit's column in
        row i by w * responses[i, m] * weights[i, k].
        """


@dataclass
class _Gradients(Response):
    """The mean gradient over `points` (rows, points, inputs), times `multiplier`."""

    explainer: GradientExplainer

    def __post_init__(self) -> None:
        self.multiplier = self.explainer._multiplier(self.X, self.reference)
        cheap = IntGrad(n_steps=N_PIECES) if isinstance(self.explainer, IntGrad) else self.explainer
        self.points, _ = cheap._probes(self.X, self.reference, self.generator, training=False)

    def values(self, model: StagedModel) -> Tensor:
        gradient = self._mean_gradient(replace(self.function, model=model))
        return self.reference.sum_by_feature(gradient * self.multiplier)

    def jacobian(self, basis: StagedModel) -> tuple[Tensor, Tensor]:
        scores = self.function.model(self.points.flatten(0, 1)).unflatten(0, self.points.shape[:2])
        responses = self._mean_slopes(basis) * basis.to_units(self.multiplier)
        return responses, _output_slopes(self.function, scores).mean(dim=1)

    def _mean_gradient(self, function: ExplainedFunction) -> Tensor:
        return function.gradient(self.points).mean(dim=1)

    def _mean_slopes(self, basis: StagedModel) -> Tensor:
        first, *others = self.points.unbind(dim=1)
        total = sum(map(basis.slopes, others), basis.slopes(first))
        return total / self.points.shape[1]


class _IntGrad(_Gradients):
    """A curve's mean slope along the line is a secant, which needs no points."""

    def _mean_gradient(self, function: ExplainedFunction) -> Tensor:
        return mean_gradient(function, self.reference.mean, self.X, N_PIECES, n_refinements=0)

    def _mean_slopes(self, basis: StagedModel) -> Tensor:
        start = self.reference.mean[None]
        runs = basis.to_units(self.X - start)
        secants = (basis.embed(self.X) - basis.embed(start)) / runs
        return secants.where(runs.abs() > SHORTEST_RUN, basis.slopes(self.X))


@dataclass
class _Shap(Response):
    """The link enters by its secant slope to each background row, as in DeepLIFT's rescale rule."""

    def __post_init__(self) -> None:
        if isinstance(self.explainer, Shap):
            self.background = self.explainer._background_of(self.reference)
        else:  # LIME's masks switch columns to their minimum, which is nearly SHAP against that row
            self.background = self.reference.low[None]
        self.uniform = draw_uniform((2, len(self.X), N_PATHS), self.generator).to(self.X)
        self.secants = self._secants(self.function.model)

    def values(self, model: StagedModel) -> Tensor:
        is_own = model is self.function.model
        chances, mean_secant = self.secants if is_own else self._secants(model)
        head = replace(self.function, model=model).before_link()
        units = model.embed(self.X), model.embed(self.background)
        by_unit = expected_gradients(head, *units, chances, self.uniform)
        return self.reference.sum_by_feature(model.to_inputs(by_unit)) * mean_secant

    def jacobian(self, basis: StagedModel) -> tuple[Tensor, Tensor]:
        model = self.function.model
        chances, mean_secant = self.secants
        responses = basis.embed(self.X) - chances @ basis.embed(self.background)
        midway = (model(self.X) + chances @ model(self.background)) / 2
        weights = _output_slopes(self.function.before_link(), midway[:, None])[:, 0]
        return responses, weights * mean_secant

    def _secants(self, model: StagedModel) -> tuple[Tensor, Tensor]:
        """The secant slopes as shares of their sum (rows, background), and their mean (rows, 1)."""
        function = replace(self.function, model=model)
        logs = log_secants(function, model.embed(self.X), model.embed(self.background))
        return logs.softmax(dim=1), logs.exp().mean(dim=1, keepdim=True)


@dataclass
class _Lime(Response):
    """A column's value is the mean output with it in the row's cell, less that with it elsewhere.

    LIME's samples have independent columns, so its regression estimates just that. Its wide kernel
    is left out, which loses only a part of what LIME sees of interactions.
    """

    explainer: Lime

    def __post_init__(self) -> None:
        self.cells = Cells.of(self.reference, self.explainer.zero_tied_minimum)
        self.pool_cells, within = self.cells.draw_evenly(N_SAMPLES, self.generator)
        self.pool = self.cells.values(self.pool_cells, within)
        self.indicators = self.cells.indicators(self.pool_cells)
        self.own_cells = self.cells.locate(self.X)
        self.shares = self.cells.shares_of(self.own_cells)
        self.factor = 1 - self.shares if self.explainer.centered else torch.ones_like(self.shares)
        # All rows share the pool, so its outputs are needed only once for each explained class.
        self.by_target, self.target_of_row = self.function.by_target()
        self.scores = self.function.model(self.pool)

    def values(self, model: StagedModel) -> Tensor:
        """The linear part of the head is a control variate, whose contrasts have little noise."""
        units = model.embed(self.pool)
        scores = model.head(units)
        path = model.path_by_unit(units.dtype)
        assert path is not None
        slopes = self._slopes(scores).mean(dim=1) @ path  # (targets, units)
        rest = self.by_target.select(scores[None]) - slopes @ units.T
        column = model.to_units(self.reference.column)
        by_unit = slopes[self.target_of_row] * self._contrasts(units, model.embed(self.X), column)
        linear = self.reference.sum_by_feature(model.to_inputs(by_unit))
        return self.factor * (linear + self._output_contrasts(rest))

    def jacobian(self, basis: StagedModel) -> tuple[Tensor, Tensor]:
        column = basis.to_units(self.reference.column)
        contrasts = self._contrasts(basis.embed(self.pool), basis.embed(self.X), column)
        slopes = self._slopes(self.scores)
        # A strong column moves the link's slope, so that the slope differs between its cells.
        sizes = slopes.norm(dim=2)
        change = self._output_contrasts(sizes / sizes.mean(dim=1, keepdim=True).clamp(min=1e-30))
        inside = 1 + (1 - self.shares) * change
        elsewhere = 1 - self.shares * change
        factor = self.factor * (inside * elsewhere).clamp(min=0)
        return contrasts * factor.index_select(1, column), slopes.mean(dim=1)[self.target_of_row]

    def _slopes(self, scores: Tensor) -> Tensor:
        """The derivative of each explained output in the scores, (targets, pool, outputs)."""
        return _output_slopes(self.by_target, scores.expand(len(self.by_target.target), -1, -1))

    def _output_contrasts(self, outputs: Tensor) -> Tensor:
        """From values (targets, pool) to their contrasts (rows, columns)."""
        centred = outputs - outputs.mean(dim=1, keepdim=True)
        by_cell = centred @ self.indicators / (self.indicators.sum(dim=0) + 1)
        return self.cells.contrasts(by_cell[self.target_of_row], self.own_cells)

    def _contrasts(self, on_pool: Tensor, own: Tensor, column: Tensor) -> Tensor:
        """The contrasts (rows, functions) of functions that each depend on one `column`."""
        pool_cells = self.pool_cells.index_select(1, column)
        own_cells = self.own_cells.index_select(1, column)
        zeros = own.new_zeros(self.cells.shares.shape[1], len(column))
        counts = zeros.scatter_add(0, pool_cells, torch.ones_like(on_pool)).gather(0, own_cells)
        totals = zeros.scatter_add(0, pool_cells, on_pool).gather(0, own_cells)
        # As in LIME, the row is a sample too, and it may be the only one in its cell.
        inside = (totals + own) / (counts + 1)
        n_others = len(on_pool) - counts
        elsewhere = (on_pool.sum(dim=0) - totals) / n_others.clamp(min=1)
        return (inside - elsewhere) * (n_others > 0)


_RESPONSES: dict[type, type[Response]] = {
    **dict.fromkeys([Grad, GradXInput, SmoothGrad], _Gradients),
    IntGrad: _IntGrad,
    Shap: _Shap,
    Lime: _Lime,
}


def has_response(explainer: Explainer) -> bool:
    """False for a user's subclass too, which may compute anything."""
    return type(explainer) in _RESPONSES


def response_of(
    explainer: Explainer,
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator: Generator,
) -> Response:
    has_masks = isinstance(explainer, Lime) and explainer.method == "mask"
    kind = _Shap if has_masks else _RESPONSES[type(explainer)]
    return kind(explainer, function, X, reference, generator)


def _output_slopes(function: ExplainedFunction, scores: Tensor) -> Tensor:
    """The derivative of each row's output in the scores, both of shape (rows, points, outputs)."""
    with torch.enable_grad():
        scores = scores.detach().clone().requires_grad_()
        return torch.autograd.grad(function.select(scores).sum(), scores)[0]
