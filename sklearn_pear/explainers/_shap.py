"""Interventional Shapley values."""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import comb
from torch import Tensor

from sklearn_pear._checks import check_count, check_option
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._draws import draw_order, draw_uniform
from sklearn_pear.explainers._function import BLOCK_ELEMENTS, ExplainedFunction
from sklearn_pear.explainers._packages import run_shap_package
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._ridge import solve_ridge

MAX_EXACT_COLUMNS = 20
# Model evaluations per row.
CHEAP_EXACT_BUDGET = 6400
DEFAULT_BUDGET = 2000
TRAINING_BUDGET = 64
KERNEL_RIDGE = 1e-3


class Shap(Explainer):
    """Interventional Shapley values: contributions that sum to the output minus its base value.

    Parameters
    ----------
    method : {"auto", "exact", "permutation", "kernel"}, default="auto"
        "exact" tries every subset of up to 20 columns. "permutation" walks random column
        orders forwards and backwards, equally often for each background row. "kernel" is
        KernelSHAP, as in the paper. "auto" is exact up to 6,400 model evaluations per row
        (6 columns with 100 background rows), else "permutation".
    n_samples : int or None, default=None
        For "permutation", the orders per background row; None takes about 2,000 evaluations per
        row, and at least one order. For "kernel", the subsets; None is 200.
    n_train_samples : int or None, default=None
        Orders in all that "auto" and "permutation" use in training, each with a random
        background row. None takes about 64 evaluations per row; but in a fit with a
        teacher, "auto" then trains on a few gradients along paths from background rows.
    baseline : {"background", "mean"}, default="background"
        An absent column takes its value from each background row in turn, or from the mean as
        in the paper.
    backend : {"torch", "shap"}, default="torch"
        "shap" runs the shap package, for evaluation only. There "auto" is exact up to 12 columns.

    Examples
    --------
    >>> from sklearn_pear.explainers import Shap
    >>> Shap(method="exact").differentiable, Shap(backend="shap").differentiable
    (True, False)
    """

    _training_rows = 32

    def __init__(
        self,
        *,
        method: str = "auto",
        n_samples: int | None = None,
        n_train_samples: int | None = None,
        baseline: str = "background",
        backend: str = "torch",
    ) -> None:
        self.method = method
        self.n_samples = n_samples
        self.n_train_samples = n_train_samples
        self.baseline = baseline
        self.backend = backend

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        """False for the shap package."""
        return self.backend == "torch"

    def _check_params(self) -> None:
        check_option("method", self.method, ("auto", "exact", "permutation", "kernel"))
        check_count("n_samples", self.n_samples, also=[None])
        check_count("n_train_samples", self.n_train_samples, also=[None])
        check_option("baseline", self.baseline, ("background", "mean"))
        check_option("backend", self.backend, ("torch", "shap"))

    def _check_width(self, n_columns: int) -> None:
        if self.method == "exact" and n_columns > MAX_EXACT_COLUMNS:
            raise ValueError(
                f"Exact Shapley values take at most {MAX_EXACT_COLUMNS} features; got {n_columns}. "
                "Use method='permutation'."
            )

    def attribute(
        self,
        function: ExplainedFunction,
        X: Tensor,
        reference: Reference,
        generator: torch.Generator,
    ) -> Tensor:
        """Compute the attributions of a batch; see :meth:`Explainer.attribute`."""
        background = self._background_of(reference)
        d = reference.n_columns
        self._check_width(d)
        function = function.for_differences(X)
        if self.backend == "shap":
            return run_shap_package(
                function, X, reference, background, generator, self.method, self.n_samples
            )
        cheap = not function.training and 2**d * len(background) <= CHEAP_EXACT_BUDGET
        if d == 1 or self.method == "exact" or (self.method == "auto" and cheap):
            return _exact(function, X, reference, background)
        if self.method == "kernel":
            return _kernel(function, X, reference, background, self.n_samples or 200, generator)
        if function.training:
            count = self.n_train_samples or max(1, TRAINING_BUDGET // (2 * d))
            chosen = draw_order(max(count, len(background)), generator)[:count]
            background = background[(chosen % len(background)).to(X.device)]
        else:
            count = self.n_samples or max(1, round(DEFAULT_BUDGET / (2 * d * len(background))))
            background = background.repeat(count, 1)
        groups = background.split(max(1, 2**13 // d))
        totals = (_permutations(function, X, reference, group, generator) for group in groups)
        return sum(totals, X.new_zeros(())) / len(background)

    def _background_of(self, reference: Reference) -> Tensor:
        return reference.background if self.baseline == "background" else reference.typical[None]

    def _base_values(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, values: Tensor
    ) -> Tensor:
        return function(self._background_of(reference)[None]).mean(dim=1)


def _subset_values(
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    background: Tensor,
    subsets: Tensor,
) -> Tensor:
    """The mean output (rows, subsets) when only a subset's columns come from the row.

    It is measured from the row's own output, so that a constant model gets exact zeros.
    """
    totals = X.new_zeros(len(X), len(subsets))
    own = function(X)[:, None]
    pairs = torch.arange(len(subsets) * len(background), device=X.device)
    for block in pairs.split(min(2**14, max(1, BLOCK_ELEMENTS // X.shape[1]))):
        subset = block // len(background)
        other = block % len(background)
        keep = subsets[subset].index_select(1, reference.column)
        totals = totals.index_add(1, subset, function.mixed(X, background[other], keep) - own)
    return totals / len(background)


def _exact(
    function: ExplainedFunction, X: Tensor, reference: Reference, background: Tensor
) -> Tensor:
    d = reference.n_columns
    powers, weight = _exact_tables(reference)
    values = X.new_zeros(len(X), d)
    for numbers in torch.arange(2**d, device=X.device).split(2**10):
        subsets = numbers[:, None] // powers % 2 == 1
        size = subsets.sum(dim=1, keepdim=True)
        coefficients = torch.where(subsets, weight[(size - 1).clamp(min=0)], -weight[size])
        values = values + _subset_values(function, X, reference, background, subsets) @ coefficients
    return values


def _exact_tables(reference: Reference) -> Any:
    """Kept on the device, so that a training step copies nothing to it."""
    if "exact shap" not in reference.cache:
        d = reference.n_columns
        # The weight of a subset of each size that lacks the column; the full set has none.
        weight = np.append(1 / (d * comb(d - 1, np.arange(d))), 0)
        powers = 2 ** np.arange(d)
        reference.cache["exact shap"] = reference.tensor(powers), reference.tensor(weight)
    return reference.cache["exact shap"]


def _kernel(
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    background: Tensor,
    n_subsets: int,
    generator: torch.Generator,
) -> Tensor:
    d = reference.n_columns
    sizes = torch.arange(1, d, device=generator.device)
    drawn = torch.multinomial(1 / (sizes * (d - sizes)), n_subsets, True, generator=generator)
    inner = draw_uniform((n_subsets, d), generator).argsort(dim=1) < sizes[drawn, None]
    ends = (torch.arange(2, device=inner.device) > 0)[:, None].expand(2, d)
    outputs = _subset_values(
        function, X, reference, background, torch.cat([ends, inner]).to(X.device)
    )
    gains = outputs[:, 1:] - outputs[:, :1]
    # Least squares for the departure from an equal split, which keeps the sum exact.
    if function.training and not X.is_cpu:
        design = inner.to(X)  # the step must not wait for a copy
        invert: Any = _ridge_inverse
    else:
        design = inner.cpu().double()
        invert = partial(torch.linalg.pinv, rtol=1e-8)
    share = design.mean(dim=1)
    solver = invert(design - share[:, None]).to(X)
    return gains[:, :1] / d + (gains[:, 1:] - gains[:, :1] * share.to(X)) @ solver.T


def _ridge_inverse(design: Tensor) -> Tensor:
    """Nearly the pseudo-inverse of a design whose rows sum to zero, even in float32."""
    d = design.shape[1]
    ridge = KERNEL_RIDGE * torch.eye(d, dtype=design.dtype, device=design.device)
    # Adding a constant fills the one direction that the design always lacks.
    return solve_ridge(design.T @ design + 1 / d + ridge, design.T)


def _permutations(
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    background: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The sum over background of the gains along one random order and its reverse."""
    d = reference.n_columns
    position = draw_uniform((len(background), d), generator).argsort(dim=1).to(X.device)
    by_input = position.index_select(1, reference.column)
    steps = torch.arange(len(background) * (d - 1), device=X.device)
    gaps = []
    for block in steps.split(max(1, BLOCK_ELEMENTS // (2 * X.shape[1]))):
        other = block // (d - 1)
        keep = by_input[other] <= (block % (d - 1))[:, None]
        # The reverse order passes through the complements of the same subsets.
        outputs = function.mixed(X, background[other].repeat(2, 1), torch.cat([keep, ~keep]))
        forwards, backwards = outputs.chunk(2, dim=1)
        gaps.append(forwards - backwards)
    whole = (function(X)[:, None] - function(background[None]))[..., None]
    chain = torch.cat([-whole, torch.cat(gaps, dim=1).view(len(X), -1, d - 1), whole], dim=2)
    return chain.diff(dim=2).gather(2, position.expand(len(X), -1, -1)).sum(dim=1) / 2
