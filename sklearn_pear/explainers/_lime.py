"""LIME for tables."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from sklearn_pear._checks import check_count, check_option
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._cells import POOL_ELEMENTS, Cells
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._numerics import draw_seed, draw_uniform, solve_ridge
from sklearn_pear.explainers._packages import run_lime_package
from sklearn_pear.explainers._reference import Reference

KERNEL_WIDTH = 0.75  # times the root of the number of columns, as in the lime package
LASSO_PENALTY = 1e-4  # as in the paper's variant
MAX_COLUMNS = 2000  # each row solves a system of this size
CACHED_ELEMENTS = 2**18  # the regressions of a few rows, which then stay in the CPU's cache
# The rows of one pool share its noise, which no mean over them removes. So there are several.
N_POOLS = 4


class Lime(Explainer):
    """The lime package's default tabular method with every column kept: contributions.

    A column's value is the local effect of lying in the row's quartile (or category), against
    lying elsewhere. The package's samples do not depend on the row, so rows share pools of them.
    These are spread evenly, by a Sobol sequence, which leaves less noise than the package has.

    It departs from the package in two kinds of column. Where over three quarters of the rows are at
    the maximum, that value is a bin of its own, whereas the package has one bin and gives 0. And a
    tied minimum is sampled as itself; see `zero_tied_minimum`.

    Parameters
    ----------
    method : {"quartile", "mask"}, default="quartile"
        "mask" is the paper's variant: columns are switched off to their training minimum at
        random, and a Lasso is fitted under a cosine kernel.
    n_samples : int or None, default=None
        Samples per explanation. None is 5,000 for "quartile" and 200 for "mask".
    n_train_samples : int, default=512
        The most samples that a step uses where the whole network trains on the consensus loss.
    zero_tied_minimum : bool, default=False
        Where a quarter or more of a column equals its minimum, the lime package samples 0 in
        place of that minimum, which can reverse the column's sign. True does the same.
    backend : {"torch", "lime"}, default="torch"
        "lime" runs the lime package as it is, for evaluation only, whatever `zero_tied_minimum`
        says. Numbers with two values, and constrained categories, are declared to it as categories.
    centered : bool, default=False
        True multiplies each value by (1 - the share of background rows in the row's quartile or
        category). The row is then contrasted with the average row, as in SHAP, and not with the
        rows that lie elsewhere. It needs ``method="quartile"``, and works with either backend.

    Examples
    --------
    >>> from sklearn_pear.explainers import Lime
    >>> Lime().differentiable, Lime(backend="lime").differentiable
    (True, False)
    """

    _training_rows = 32

    def __init__(
        self,
        *,
        method: str = "quartile",
        n_samples: int | None = None,
        n_train_samples: int = 512,
        zero_tied_minimum: bool = False,
        backend: str = "torch",
        centered: bool = False,
    ) -> None:
        self.method = method
        self.n_samples = n_samples
        self.n_train_samples = n_train_samples
        self.zero_tied_minimum = zero_tied_minimum
        self.backend = backend
        self.centered = centered

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        """False for the lime package."""
        return self.backend == "torch"

    def _check_params(self) -> None:
        check_option("method", self.method, ("quartile", "mask"))
        check_count("n_samples", self.n_samples, 2, also=[None])
        check_count("n_train_samples", self.n_train_samples, 2)
        check_option("zero_tied_minimum", self.zero_tied_minimum, (True, False))
        check_option("backend", self.backend, ("torch", "lime"))
        check_option("centered", self.centered, (True, False))
        if self.centered and self.method == "mask":
            raise ValueError(
                "centered=True needs the quartiles and categories of method='quartile'; "
                f"got {self!r}."
            )
        if self.backend == "lime" and self.method == "mask":
            raise ValueError(f"The lime package has only method='quartile'; got {self!r}.")

    def _check_width(self, n_columns: int) -> None:
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns:,} columns, and LIME's limit is {MAX_COLUMNS:,}. "
                "Select columns first, or use a gradient explainer."
            )

    def attribute(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
    ) -> Tensor:
        """Compute the attributions of a batch; see :meth:`Explainer.attribute`."""
        self._check_width(reference.n_columns)
        function = function.for_differences(X)
        n_samples = self._budget()
        if function.training:
            n_samples = min(n_samples, self.n_train_samples)
        if self.method == "mask":
            return _by_masking(function, X, reference, n_samples, generator)
        cells = Cells.of(reference, self.zero_tied_minimum)
        if self.backend == "lime":
            values = run_lime_package(function, X, cells, n_samples, generator)
        else:
            values = _by_quartiles(function, X, cells, n_samples, generator)
        if self.centered:
            return values * (1 - cells.shares_of(cells.locate(X)))
        return values

    def _budget(self) -> int:
        """The number of samples outside training."""
        if self.n_samples is not None:
            return self.n_samples
        return 200 if self.method == "mask" else 5000


def _by_quartiles(
    function: ExplainedFunction, X: Tensor, cells: Cells, n_samples: int, generator: Generator
) -> Tensor:
    if function.training:
        return _on_one_pool(function, X, cells, cells.draw, n_samples, generator)
    # A row's own cells pick its pool, so the other rows of the batch do not matter.
    pool_of_row = cells.locate(X).sum(dim=1) % N_POOLS
    seeds = [draw_seed(generator) for _ in range(N_POOLS)]
    values = X.new_zeros(len(X), cells.reference.n_columns)
    for pool in pool_of_row.unique().tolist():
        rows = pool_of_row == pool
        part = function.take(rows)
        own = Generator().manual_seed(seeds[pool])
        values[rows] = _on_one_pool(part, X[rows], cells, cells.draw_evenly, n_samples, own)
    return values


def _on_one_pool(
    function: ExplainedFunction,
    X: Tensor,
    cells: Cells,
    draw: Callable[[int, Generator], tuple[Tensor, Tensor]],
    n_samples: int,
    generator: Generator,
) -> Tensor:
    """Each row's weighted ridge regression on the same samples, as (rows, columns)."""
    cache_key = None
    if not function.training:  # the weights then change at each step
        cache_key = [generator.get_state(), torch.tensor(n_samples, device="cpu"), *cells.tables]
    pool_cells, within = draw(n_samples - 1, generator)
    size = max(1, POOL_ELEMENTS // X.shape[1])
    chunks = zip(pool_cells.split(size), within.split(size), strict=True)
    scores = function.pool_scores((cells.values(*chunk) for chunk in chunks), cache_key)
    own_outputs = function(X)[:, None]
    # Cells are compared as floats, which is several times faster than a cast of the result.
    own_cells = cells.locate(X).to(within.dtype)[..., None]
    pool_cells = pool_cells.T.to(within.dtype)
    d = len(pool_cells)
    ridge = torch.eye(d, dtype=X.dtype, device=X.device)
    values = []
    for rows, part in function.blocks(n_samples * d, CACHED_ELEMENTS if X.is_cpu else None):
        differs = X.new_empty(len(part.target), d, n_samples - 1)
        torch.ne(own_cells[rows], pool_cells, out=differs)
        # The lime package's kernel is exp(-distance ** 2 / (2 * width ** 2)).
        weights = differs.sum(dim=1).div_(-2 * KERNEL_WIDTH**2 * d).exp_()
        # Its first sample is the row itself, which is all zeros here and has the weight 1.
        changes = part.select(scores) - own_outputs[rows]
        gram, moment = _normal_equations(differs, weights, changes, weight_at_zero=1)
        values.append(-solve_ridge(gram + ridge, moment)[..., 0])
    return torch.cat(values)


def _by_masking(
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    n_samples: int,
    generator: Generator,
) -> Tensor:
    """The paper's variant: a Lasso on random masks, under a cosine kernel."""
    masks = (draw_uniform((n_samples, reference.n_columns), generator) < 0.5).to(X.device)
    keep = masks.index_select(1, reference.column)
    outputs = function.mixed(X, reference.low.expand(n_samples, -1), masks, reference.column)
    outputs = outputs - outputs[:, :1]  # so that a constant model gets exact zeros
    squares = ((X - reference.low) / reference.span.where(reference.span > 0, 1)).nan_to_num() ** 2
    # The cosine between a vector and its masked copy is the ratio of their lengths.
    cosine = (squares @ keep.T.to(X) / squares.sum(dim=1, keepdim=True).clamp(min=1e-30)).sqrt()
    weights = (-((1 - cosine) ** 2) / 2).softmax(dim=1)
    values = []
    for rows, _ in function.blocks(masks.shape[1] * max(masks.shape)):
        design = masks.T.to(X).expand(len(weights[rows]), -1, -1)
        values.append(_lasso(*_normal_equations(design, weights[rows], outputs[rows])))
    return torch.cat(values)


def _normal_equations(
    design: Tensor, weights: Tensor, outputs: Tensor, weight_at_zero: float = 0
) -> tuple[Tensor, Tensor]:
    """Weighted least squares with an intercept; `design` is (rows, columns, samples).

    `weight_at_zero` is that of one more sample, whose design and output are 0.
    """
    total = weights.sum(dim=1, keepdim=True) + weight_at_zero
    mean = (outputs * weights).sum(dim=1, keepdim=True) / total
    weighted = design * weights[:, None]
    sums = weighted.sum(dim=2, keepdim=True)
    gram = weighted @ design.mT - sums * sums.mT / total[..., None]
    return gram, ((outputs - mean)[:, None] @ weighted.mT).mT


def _lasso(gram: Tensor, moment: Tensor, n_iterations: int = 100) -> Tensor:
    """Proximal gradient steps (ISTA). Random masks are nearly orthogonal, so a few suffice."""
    step = 1 / torch.linalg.matrix_norm(gram, ord=1, keepdim=True).clamp(min=1e-12)
    coefficients = torch.zeros_like(moment)
    for _ in range(n_iterations):
        moved = coefficients + step * (moment - gram @ coefficients)
        coefficients = moved.sign() * (moved.abs() - step * LASSO_PENALTY).relu()
    return coefficients[..., 0]
