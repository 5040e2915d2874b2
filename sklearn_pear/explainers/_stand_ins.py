"""Cheap and steady stand-ins for LIME and SHAP in training, each up to a factor per row.

Both work on the score before the link, in which a network is nearly additive, and apply the link
afterwards. They share one pass through the curves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_pear._tables._layout import Role
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._draws import draw_uniform
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Head, Link, StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._ridge import solve_ridge
from sklearn_pear.explainers._shap import Shap

N_PATHS = 4  # for each row
N_POOLS = 16
POOL_ROWS = (128, 256)  # between these, two for each cell
RIDGE = 0.4  # in rows; a small pool has few in each cell
LINKED_ROWS = 24  # of a pool, over which the link is averaged


def has_stand_in(explainer: Explainer) -> bool:
    if type(explainer) is Shap:
        is_default = explainer.method == "auto" and explainer.n_train_samples is None
        return is_default and explainer.baseline == "background"
    return type(explainer) is Lime and explainer.method == "quartile"


def attribute_by_stand_ins(
    explainers: Sequence[Explainer],
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator: torch.Generator,
) -> list[Tensor]:
    pools = {
        index: _Pool.of(each, reference).draw(generator)
        for index, each in enumerate(explainers)
        if isinstance(each, Lime)
    }
    points = [X, reference.background, reference.mean[None]]
    points += [pool.points for pool in pools.values()]
    model = function.model
    own, background, mean, *by_pool = model.embed(torch.cat(points)).split(list(map(len, points)))
    inner = _BeforeLink.of(function)
    values = []
    for index, explainer in enumerate(explainers):
        if not isinstance(explainer, Lime):
            by_unit = _shap(inner, own, background, generator)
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
class _BeforeLink:
    """An explained output as a link of a score: a sigmoid, an exponential or nothing."""

    function: ExplainedFunction  # gives the score
    is_sigmoid: bool
    growth: float

    @classmethod
    def of(cls, function: ExplainedFunction) -> "_BeforeLink":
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
    def chances(self, own: Tensor, background: Tensor) -> Tensor:
        """In proportion to the link's mean slope from each background row: (rows, background)."""
        if self.is_straight:
            return own.new_full((len(own), len(background)), 1 / len(background))
        scores = self.function.model(torch.cat([own, background]))
        ends = self.function.select(scores[: len(own), None])
        starts = self.function.select(scores[None, len(own) :])
        rate = 1.0 if self.is_sigmoid else self.growth
        gaps = (rate * (ends - starts)).abs().clamp(min=1e-3)
        # In logarithms, and without the row's own factor, so that no slope rounds to zero.
        log_slopes = gaps / 2 + (-(-gaps).expm1() / gaps).log() + rate * starts / 2
        if self.is_sigmoid:
            log_slopes = log_slopes - softplus(starts)
        return log_slopes.softmax(dim=1)


def _shap(
    inner: _BeforeLink, own: Tensor, background: Tensor, generator: torch.Generator
) -> Tensor:
    """By unit, from gradients of the head on straight lines from background rows to the row.

    Without a link, that is the Shapley value wherever the head is linear in each column by itself.
    """
    chances = inner.chances(own, background)
    choice, jitter = draw_uniform((2, len(own), N_PATHS), generator).to(own)
    chosen = torch.searchsorted(chances.cumsum(dim=1), choice).clamp(max=len(background) - 1)
    starts = background.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
    shares = (torch.arange(N_PATHS, device=own.device) + jitter) / N_PATHS
    runs = own[:, None] - starts
    slopes = inner.function.gradient(torch.addcmul(starts, shares[..., None], runs))
    # Most of the noise is that a few background rows miss the mean of them all. Each miss is made
    # up for at the slopes of the other paths, which adds nothing on average.
    other_slopes = (slopes.sum(dim=1, keepdim=True) - slopes) / (N_PATHS - 1)
    misses = starts - (chances @ background)[:, None]
    return (slopes * runs + other_slopes * misses).mean(dim=1)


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
    model: StagedModel, inner: _BeforeLink, own_cells: Tensor, pool: _Pool, units: _Units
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
