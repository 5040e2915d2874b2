"""Fast, differentiable approximations of LIME and SHAP, for training a whole network on them.

SHAP is approximated by expected gradients (Erion et al., arXiv 1906.10670), and LIME by a ridge
regression on a small pool of samples. Both work on the score before the link, in which a network is
nearly additive, and apply the link afterwards. Each is right up to one factor per row, which the
consensus term ignores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_pear._tables._layout import Role
from sklearn_pear.explainers._base import Explainer, is_built_in, run_explainer
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer, attribute_together
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Head, Link, StagedModel
from sklearn_pear.explainers._numerics import draw_uniform, solve_ridge
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import Shap

N_PATHS = 4  # gradients for each row's SHAP values; the steps of training average the noise
N_POOLS = 16  # sets of LIME's samples, so that the network cannot fit the noise of one
POOL_ROWS = (128, 256)  # the limits of a pool's size, which is two rows for each cell
RIDGE = 0.4  # the penalty of LIME's regression, in rows; a small pool has few in each cell
LINKED_ROWS = 24  # the rows of a pool over which the link is averaged


def attribute_in_training(
    explainers: dict[str, Explainer],
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator_on: Callable[[torch.device], torch.Generator],
    approximates: bool,
) -> dict[str, Tensor]:
    """Run several explainers on one batch, sharing passes through the network where they can."""
    arguments = function, X, reference, generator_on(X.device)
    values: dict[str, Tensor] = {}
    gradients = {
        label: explainer
        for label, explainer in explainers.items()
        if isinstance(explainer, GradientExplainer) and is_built_in(explainer)
    }
    if gradients:
        found = attribute_together(list(gradients.values()), *arguments)
        values.update(zip(gradients, found, strict=True))
    replaced = {label: each for label, each in explainers.items() if _has_approximation(each)}
    if replaced and approximates:
        found = approximate(list(replaced.values()), *arguments)
        values.update(zip(replaced, found, strict=True))
    for label, explainer in explainers.items():
        if label not in values:
            # A user's explainer is promised a generator on the CPU.
            device = X.device if is_built_in(explainer) else torch.device("cpu")
            values[label] = run_explainer(explainer, function, X, reference, generator_on(device))
    return values


def _has_approximation(explainer: Explainer) -> bool:
    if type(explainer) is Shap:
        is_default = explainer.method == "auto" and explainer.n_train_samples is None
        return is_default and explainer.baseline == "background"
    return type(explainer) is Lime and explainer.method == "quartile"


def approximate(
    explainers: Sequence[Explainer],
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator: torch.Generator,
) -> list[Tensor]:
    """The values of each `Lime` or `Shap`, from one shared pass through the curves."""
    pools = {
        index: _Pool.of(each, reference).draw(generator)
        for index, each in enumerate(explainers)
        if isinstance(each, Lime)
    }
    points = [X, reference.background, reference.mean[None]]
    points += [pool.points for pool in pools.values()]
    model = function.model
    own, background, mean, *by_pool = model.embed(torch.cat(points)).split(list(map(len, points)))
    inner = BeforeLink.of(function)
    values = []
    for index, explainer in enumerate(explainers):
        if not isinstance(explainer, Lime):
            chances = inner.log_secants(own, background).softmax(dim=1)
            uniform = draw_uniform((2, len(own), N_PATHS), generator).to(own)
            by_unit = expected_gradients(inner.function, own, background, chances, uniform)
            values.append(reference.sum_by_feature(model.to_inputs(by_unit)))
            continue
        pool = pools[index]
        own_cells = pool.cells.locate(X)
        found = _lime(model, inner, own_cells, pool, _Units(own, mean, by_pool.pop(0)))
        if explainer.centered:
            found = found * (1 - pool.cells.shares_of(own_cells))
        values.append(found)
    return values


@dataclass(frozen=True)
class _Units:
    """After the curves: the rows, the mean row and LIME's samples."""

    own: Tensor
    mean: Tensor
    pool: Tensor


@dataclass(frozen=True)
class BeforeLink:
    """An explained output as a link of a score: a sigmoid, an exponential or nothing."""

    function: ExplainedFunction  # gives the score
    is_sigmoid: bool
    growth: float

    @classmethod
    def of(cls, function: ExplainedFunction) -> "BeforeLink":
        is_sigmoid = function.output == "probability"
        output = "log_odds" if is_sigmoid else function.output
        head = replace(function, model=Head(function.model), output=output, link=Link())
        return cls(head, is_sigmoid, function.link.growth)

    @property
    def is_straight(self) -> bool:
        return not (self.is_sigmoid or self.growth)

    def link(self, scores: Tensor) -> Tensor:
        if self.growth:
            return (self.growth * scores).clamp(max=LARGEST_EXPONENT).exp()
        return scores.sigmoid()

    @torch.no_grad()
    def log_secants(self, own: Tensor, background: Tensor) -> Tensor:
        """The logarithm of the link's mean slope between two scores, (rows, background).

        For a sigmoid that slope is sinh(g) / (4 g cosh(a / 2) cosh(b / 2)), where g = (a - b) / 2.
        In logarithms it does not round to zero for a confident row.
        """
        if self.is_straight:
            return own.new_zeros(len(own), len(background))
        scores = self.function.model(torch.cat([own, background]))
        rate = 1.0 if self.is_sigmoid else self.growth
        ends = rate * self.function.select(scores[: len(own), None])
        starts = rate * self.function.select(scores[None, len(own) :])
        gaps = (ends - starts).abs().clamp(min=1e-3)
        logs = (gaps + starts + ends) / 2 + (rate * -(-gaps).expm1() / gaps).log()
        return logs - softplus(starts) - softplus(ends) if self.is_sigmoid else logs


def expected_gradients(
    head: ExplainedFunction, own: Tensor, background: Tensor, chances: Tensor, uniform: Tensor
) -> Tensor:
    """SHAP values by unit, from gradients on straight lines from background rows to each row.

    That is the Shapley value wherever the head is linear in each column by itself. `chances`
    (rows, background) weigh the background rows, and `uniform` (2, rows, paths) holds the draws.
    """
    choice, jitter = uniform
    n_paths = choice.shape[1]
    chosen = torch.searchsorted(chances.cumsum(dim=1), choice).clamp(max=len(background) - 1)
    starts = background.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
    steps = (torch.arange(n_paths, device=own.device) + jitter) / n_paths
    runs = own[:, None] - starts
    slopes = head.gradient(torch.addcmul(starts, steps[..., None], runs))
    # A leave-one-out control variate, which removes most of the noise from sampling the background.
    other_slopes = (slopes.sum(dim=1, keepdim=True) - slopes) / (n_paths - 1)
    deviations = starts - (chances @ background)[:, None]
    return (slopes * runs + other_slopes * deviations).mean(dim=1)


@dataclass(frozen=True)
class _Pool:
    """LIME's samples do not depend on the model, so a few sets of them are made once."""

    cells: Cells
    is_number: Tensor  # (inputs,)
    # Until one set is drawn, these have a first axis for the sets.
    points: Tensor  # (rows, inputs)
    bins: Tensor  # (rows, inputs) the cell of a number, and 0 for any other input
    solver: Tensor  # (rows, cells) from outputs to the cells' effects

    @classmethod
    def of(cls, lime: Lime, reference: Reference) -> "_Pool":
        key = f"pools {lime.zero_tied_minimum} {lime.n_train_samples}"
        pool = reference.cache.get(key)
        if not isinstance(pool, cls):
            pool = cls._make(Cells.of(reference, lime.zero_tied_minimum), lime.n_train_samples)
            reference.cache[key] = pool
        return pool

    @classmethod
    def _make(cls, cells: Cells, most_rows: int) -> "_Pool":
        reference = cells.reference
        n_rows = min(most_rows, int(np.clip(2 * cells.n_cells, *POOL_ROWS)))
        is_number = reference.has(Role.VALUE)
        drawn, within = cells.draw(N_POOLS * n_rows, torch.Generator().manual_seed(0))
        points = cells.values(drawn, within)
        bins = drawn.index_select(1, reference.column) * is_number
        # A user's module may have a dtype in which nothing can be solved.
        design = cells.indicators(drawn).float().unflatten(0, (N_POOLS, n_rows))
        design = design - design.mean(dim=1, keepdim=True)
        ridge = RIDGE * torch.eye(n_rows, dtype=design.dtype, device=design.device)
        solver = solve_ridge(design @ design.mT + ridge, design).to(points.dtype)
        shape = N_POOLS, n_rows, -1
        return cls(cells, is_number, points.reshape(shape), bins.reshape(shape), solver)

    def draw(self, generator: torch.Generator) -> "_Pool":
        index = (draw_uniform((1,), generator) * N_POOLS).long().to(self.points.device)
        tables = self.points, self.bins, self.solver
        return _Pool(
            self.cells, self.is_number, *(each.index_select(0, index)[0] for each in tables)
        )


def _lime(
    model: StagedModel, inner: BeforeLink, own_cells: Tensor, pool: _Pool, units: _Units
) -> Tensor:
    """The mean output with a column in the row's cell, less that with the column elsewhere.

    It leaves out LIME's kernel, which is so wide that it barely favours samples near the row. The
    linear path's part is read off the units, and only the rest needs the noisy regression.
    """
    cells = pool.cells
    shares = cells.shares_of(own_cells)
    scores = model.head(units.pool)
    outputs = inner.function.select(scores[None])  # (rows, pool)
    path = model.path_by_unit(scores.dtype)
    slopes = torch.zeros_like(units.own)
    if path is not None:
        slopes = inner.function.path_slopes(scores.detach().mean(dim=0), path)

    def by_column(by_unit: Tensor) -> Tensor:
        return cells.reference.sum_by_feature(model.to_inputs(by_unit))

    on_path = by_column(slopes * _unit_contrasts(model, own_cells, shares, pool, units))
    effects = (outputs - slopes @ units.pool.T) @ pool.solver
    contrasts = on_path + cells.contrasts(effects, own_cells)
    if inner.is_straight:
        return contrasts
    with torch.no_grad():
        some = units.pool[:LINKED_ROWS] - units.pool.mean(dim=0)
        own_parts = by_column((slopes[:, None] * some).flatten(0, 1))
        without = outputs[:, :LINKED_ROWS, None] - own_parts.unflatten(0, (len(slopes), -1))
    elsewhere = without - (shares * contrasts)[:, None]
    return (inner.link(elsewhere + contrasts[:, None]) - inner.link(elsewhere)).mean(dim=1)


def _unit_contrasts(
    model: StagedModel, own_cells: Tensor, shares: Tensor, pool: _Pool, units: _Units
) -> Tensor:
    """Each unit's mean in the row's cell, less its mean elsewhere."""
    column = model.to_units(pool.cells.reference.column)
    is_number = model.to_units(pool.is_number)
    bins = model.to_units(pool.bins)
    own_bins = own_cells.index_select(1, column) * is_number
    zeros = units.own.new_zeros(pool.cells.missing_cell + 1, len(column))
    counts = zeros.scatter_add(0, bins, torch.ones_like(units.pool)).gather(0, own_bins)
    totals = zeros.scatter_add(0, bins, units.pool).gather(0, own_bins)
    inside = (totals + units.own) / (counts + 1)  # the row counts, as the pool may lack its cell
    n_others = len(units.pool) - counts
    others = (units.pool.sum(dim=0) - totals) / n_others.clamp(min=1)
    of_numbers = (inside - others) * (n_others > 0)
    # A level's unit is straight, so its mean is known.
    of_levels = (units.own - units.mean) / (1 - shares.index_select(1, column)).clamp(min=1e-6)
    return torch.where(is_number, of_numbers, of_levels)
