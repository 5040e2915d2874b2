"""Cheap and steady stand-ins for LIME and SHAP in training, each up to a factor per row.

Both work on the score before the link, in which a network is nearly additive, and apply the link
afterwards. They share one pass through the curves and one through the layers.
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
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Head, Link
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import Shap

N_PATHS = 3  # for each row
N_POOLS = 16
POOL_ROWS = (192, 384)  # between these, three for each cell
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
        index: _Pools.of(each, reference).draw(generator)
        for index, each in enumerate(explainers)
        if isinstance(each, Lime)
    }
    points = [X, reference.background, *(pool.points for pool in pools.values())]
    sizes = [len(each) for each in points]
    embedded = function.model.embed(torch.cat(points))
    own, background, *pool_units = embedded.split(sizes)
    inner = _BeforeLink.of(function)
    scores = function.model.head(embedded).split(sizes)
    values = []
    by_pool = iter(zip(pool_units, scores[2:], strict=True))
    for index, explainer in enumerate(explainers):
        if isinstance(explainer, Lime):
            pool = pools[index]
            centred = _centred_lime(inner, X, own, pool, *next(by_pool))
            others = 1 - pool.cells.own_shares(X)
            values.append(centred if explainer.centered else centred / others.clamp(min=1e-6))
        else:
            chances = inner.chances(scores[0].detach(), scores[1].detach())
            by_unit = _shap(inner.function, own, background, chances, generator)
            values.append(reference.sum_by_column(function.model.to_inputs(by_unit)))
    return values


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

    def link(self, scores: Tensor) -> Tensor:
        if self.growth:
            return (self.growth * scores).clamp(max=LARGEST_EXPONENT).exp()
        return scores.sigmoid() if self.is_sigmoid else scores

    def chances(self, own: Tensor, background: Tensor) -> Tensor:
        """In proportion to the link's mean slope from each background row: (rows, background)."""
        ends = self.function.select(own[:, None])
        starts = self.function.select(background[None])
        rate = 1.0 if self.is_sigmoid else self.growth
        gaps = (rate * (ends - starts)).abs().clamp(min=1e-3)
        # In logarithms, and without the row's own factor, so that no slope rounds to zero.
        log_slopes = gaps / 2 + (-(-gaps).expm1() / gaps).log() + rate * starts / 2
        if self.is_sigmoid:
            log_slopes = log_slopes - softplus(starts)
        return log_slopes.softmax(dim=1)


def _shap(
    head: ExplainedFunction,
    own: Tensor,
    background: Tensor,
    chances: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """By unit, from gradients of the head on straight lines from background rows to the row.

    Without a link, that is the Shapley value wherever the head is linear in each column by itself.
    """
    choice, jitter = draw_uniform((2, len(own), N_PATHS), generator).to(own)
    chosen = torch.searchsorted(chances.cumsum(dim=1), choice).clamp(max=len(background) - 1)
    starts = background.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
    shares = (torch.arange(N_PATHS, device=own.device) + jitter) / N_PATHS
    runs = own[:, None] - starts
    slopes = head.gradient(torch.addcmul(starts, shares[..., None], runs))
    # Most of the noise is that a few background rows miss the mean of them all. Each miss is made
    # up for at the slopes of the other paths, which adds nothing on average.
    other_slopes = (slopes.sum(dim=1, keepdim=True) - slopes) / (N_PATHS - 1)
    misses = starts - (chances @ background)[:, None]
    return (slopes * runs + other_slopes * misses).mean(dim=1)


@dataclass(frozen=True)
class _Pool:
    cells: Cells
    points: Tensor  # (rows, inputs)
    bins: Tensor  # (rows, inputs) the cell of a number, and 0 for any other input
    solver: Tensor  # (rows, cells) from outputs to the cells' effects


@dataclass(frozen=True)
class _Pools:
    """LIME's samples do not depend on the model, so a few pools and their regressions are kept."""

    cells: Cells
    points: Tensor
    bins: Tensor
    solvers: Tensor

    @classmethod
    def of(cls, lime: Lime, reference: Reference) -> "_Pools":
        key = f"pools {lime.zero_tied_minimum} {lime.n_train_samples}"
        pools = reference.cache.get(key)
        if not isinstance(pools, cls):
            pools = cls._make(Cells.of(reference, lime.zero_tied_minimum), lime.n_train_samples)
            reference.cache[key] = pools
        return pools

    @classmethod
    def _make(cls, cells: Cells, most_rows: int) -> "_Pools":
        n_rows = min(most_rows, int(np.clip(3 * cells.n_cells, *POOL_ROWS)))
        generator = torch.Generator().manual_seed(0)
        points = []
        bins = []
        solvers = []
        for _ in range(N_POOLS):
            drawn, within = cells.draw(n_rows, generator)
            design = cells.indicators(drawn).cpu().double()
            design -= design.mean(dim=0)
            solver = torch.linalg.solve(design @ design.T + torch.eye(n_rows), design)
            points.append(cells.values(drawn, within))
            bins.append(_bins_by_input(cells, drawn))
            solvers.append(cells.reference.tensor(solver.numpy()))
        return cls(cells, torch.stack(points), torch.stack(bins), torch.stack(solvers))

    def draw(self, generator: torch.Generator) -> _Pool:
        index = (draw_uniform((1,), generator) * N_POOLS).long().to(self.points.device)
        tables = self.points, self.bins, self.solvers
        return _Pool(self.cells, *(table.index_select(0, index)[0] for table in tables))


def _bins_by_input(cells: Cells, by_column: Tensor) -> Tensor:
    reference = cells.reference
    return by_column.index_select(1, reference.column) * reference.has(Role.VALUE)


def _centred_lime(
    inner: _BeforeLink, X: Tensor, own: Tensor, pool: _Pool, units: Tensor, scores: Tensor
) -> Tensor:
    """How the mean output moves when a column is put into the row's own cell.

    It leaves out LIME's kernel, which is so wide that it barely favours samples near the row. The
    linear path's part is read off the units, and only the rest needs the noisy regression.
    """
    cells = pool.cells
    reference = cells.reference
    function = inner.function
    model = function.model.whole  # type: ignore[attr-defined]
    own_cells = cells.locate(X)
    outputs = function.select(scores[None])  # (rows, pool)
    slopes = function.path_slopes(scores.detach().mean(dim=0), units.shape[1])  # (rows, units)
    centre = units.mean(dim=0)

    def by_column(by_unit: Tensor) -> Tensor:
        return reference.sum_by_column(model.to_inputs(by_unit))

    # The row counts as one more member of its cell, which the pool may lack.
    bins = model.to_units(pool.bins)
    own_bins = model.to_units(_bins_by_input(cells, own_cells))
    zeros = units.new_zeros(cells.missing_cell + 1, units.shape[1])
    is_number = model.to_units(reference.has(Role.VALUE))
    totals = zeros.scatter_add(0, bins, units).gather(0, own_bins) * is_number
    counts = zeros.scatter_add(0, bins, torch.ones_like(units)).gather(0, own_bins) * is_number
    moves = by_column(slopes * ((totals + own) / (counts + 1) - centre))

    rest = outputs - slopes @ units.T
    contrasts = cells.contrasts(rest @ pool.solver, own_cells)
    moves = moves + contrasts * (1 - cells.own_shares(X))
    if not (inner.is_sigmoid or inner.growth):
        return moves
    with torch.no_grad():
        outputs = outputs[:, :LINKED_ROWS, None]
        some = units[:LINKED_ROWS] - units[:LINKED_ROWS].mean(dim=0)
        parts = by_column((slopes[:, None] * some).flatten(0, 1)).view(len(X), len(some), -1)
    return (
        inner.link(outputs.detach() - parts + moves[:, None]) - inner.link(outputs.detach())
    ).mean(dim=1)
