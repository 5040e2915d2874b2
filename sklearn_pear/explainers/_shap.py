"""Interventional Shapley values."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.special import comb
from torch import Generator, Tensor

from sklearn_pear._checks import check_count, check_option
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._function import BLOCK_ELEMENTS, CLASS_OUTPUTS, ExplainedFunction
from sklearn_pear.explainers._numerics import draw_order, draw_uniform, solve_ridge
from sklearn_pear.explainers._packages import run_shap_package
from sklearn_pear.explainers._reference import Reference

MAX_EXACT_COLUMNS = 20  # a million subsets for each background row
# The budgets count the model evaluations for each row.
CHEAP_EXACT_BUDGET = 6400  # six columns and a hundred background rows
DEFAULT_BUDGET = 2000  # the error is then near 2% of the values
TRAINING_BUDGET = 64  # the steps of training average the noise
# A user's background of over twice as many rows is replaced by a weighted sample of this size.
SAMPLED_ROWS = 256
GROUP_CELLS = 2**13  # background rows times columns that are walked at once, which bounds memory
KERNEL_RIDGE = 1e-3  # enough for float32, and too small to bias the values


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
        row, and at least one order; of a `background` with over 512 rows it takes a weighted
        sample of 256, which has the same base value. For "kernel", the subsets; None is 200.
    n_train_samples : int or None, default=None
        Orders in all that "auto" and "permutation" use where the whole network trains on the
        consensus loss, each with a random background row. None takes about 64 evaluations per row.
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
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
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
        game = _Game(function, X, reference, background, _equal_weights(background))
        if self.method == "kernel" and d > 1:
            return game.by_kernel(self.n_samples or 200, generator)
        is_long = function.may_sample_background and len(background) > 2 * SAMPLED_ROWS
        if is_long and self.n_samples is None and not self._is_exact(game):
            game = game.against(*_weighted_sample(function, background))
        if d == 1 or self._is_exact(game):
            return game.exact()
        if function.training:
            count = self.n_train_samples or max(1, TRAINING_BUDGET // (2 * d))
            chosen = draw_order(max(count, len(game.background)), generator)[:count]
            background = game.background[(chosen % len(game.background)).to(X.device)]
            weights = _equal_weights(background)
        else:
            count = self.n_samples or max(1, round(DEFAULT_BUDGET / (2 * d * len(game.background))))
            background = game.background.repeat(count, 1)
            weights = game.weights.repeat(1, count) / count
        size = max(1, GROUP_CELLS // d)
        groups = zip(background.split(size), weights.split(size, dim=1), strict=True)
        totals = (game.against(*group).by_permutations(generator) for group in groups)
        return sum(totals, X.new_zeros(()))

    def _is_exact(self, game: "_Game") -> bool:
        n_evaluations = 2**game.reference.n_columns * len(game.background)
        is_cheap = not game.function.training and n_evaluations <= CHEAP_EXACT_BUDGET
        return self.method == "exact" or (self.method == "auto" and is_cheap)

    def _background_of(self, reference: Reference) -> Tensor:
        return reference.background if self.baseline == "background" else reference.typical[None]

    def _base_values(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, values: Tensor
    ) -> Tensor:
        by_target, of_row = function.by_target()
        return by_target(self._background_of(reference)[None]).mean(dim=1)[of_row]


@dataclass(frozen=True)
class _Game:
    """Each row's cooperative game, and three ways to its Shapley values (rows, columns).

    A subset of the columns is worth the mean output when the others come from the background.
    """

    function: ExplainedFunction
    X: Tensor
    reference: Reference
    background: Tensor
    weights: Tensor  # (rows or 1, background)

    def against(self, background: Tensor, weights: Tensor) -> "_Game":
        return replace(self, background=background, weights=weights)

    def exact(self) -> Tensor:
        """Shapley's formula, as a sum over all subsets of the columns."""
        X = self.X
        d = self.reference.n_columns
        # They stay on the device, so that a training step copies nothing to it.
        powers, weight = self.reference.cached("exact shap", partial(_exact_tables, self.reference))
        values = X.new_zeros(len(X), d)
        for numbers in torch.arange(2**d, device=X.device).split(2**10):
            subsets = numbers[:, None] // powers % 2 == 1
            size = subsets.sum(dim=1, keepdim=True)
            coefficients = torch.where(subsets, weight[(size - 1).clamp(min=0)], -weight[size])
            values = values + self._worth(subsets) @ coefficients
        return values

    def by_kernel(self, n_subsets: int, generator: Generator) -> Tensor:
        """KernelSHAP (Lundberg and Lee, 2017): a regression on subsets drawn by its kernel."""
        X = self.X
        d = self.reference.n_columns
        sizes = torch.arange(1, d, device=generator.device)
        drawn = torch.multinomial(1 / (sizes * (d - sizes)), n_subsets, True, generator=generator)
        inner = draw_uniform((n_subsets, d), generator).argsort(dim=1) < sizes[drawn, None]
        ends = (torch.arange(2, device=inner.device) > 0)[:, None].expand(2, d)
        outputs = self._worth(torch.cat([ends, inner]).to(X.device))
        gains = outputs[:, 1:] - outputs[:, :1]
        # Least squares for the departure from an equal split, which keeps the sum exact.
        on_device = self.function.training and not X.is_cpu  # the step must not wait for a copy
        design = inner.to(X) if on_device else inner.cpu().double()
        share = design.mean(dim=1)
        centred = design - share[:, None]
        solver = _ridge_inverse(centred) if on_device else torch.linalg.pinv(centred, rtol=1e-8)
        return gains[:, :1] / d + (gains[:, 1:] - gains[:, :1] * share.to(X)) @ solver.to(X).T

    def by_permutations(self, generator: Generator) -> Tensor:
        """Antithetic permutations: for each background row, a random order and its reverse.

        The mean of the two is exact for main effects and for interactions of two columns.
        """
        X = self.X
        d = self.reference.n_columns
        position = draw_uniform((len(self.background), d), generator).argsort(dim=1).to(X.device)
        steps = torch.arange(len(self.background) * (d - 1), device=X.device)
        differences = []
        for block in steps.split(max(1, BLOCK_ELEMENTS // (2 * X.shape[1]))):
            other = block // (d - 1)
            keep = position[other] <= (block % (d - 1))[:, None]
            # The reverse order passes through the complements of the same subsets.
            outputs = self._mixed(other.repeat(2), torch.cat([keep, ~keep]))
            forwards, backwards = outputs.chunk(2, dim=1)
            differences.append(forwards - backwards)
        whole = (self.function(X)[:, None] - self.function(self.background[None]))[..., None]
        inner = torch.cat(differences, dim=1).view(len(X), -1, d - 1)
        chain = torch.cat([-whole, inner, whole], dim=2)
        gains = chain.diff(dim=2).gather(2, position.expand(len(X), -1, -1)) / 2
        return (gains * self.weights[..., None]).sum(dim=1)

    def _worth(self, subsets: Tensor) -> Tensor:
        """(rows, subsets), less the row's own output, so that a constant model gets exact zeros."""
        X = self.X
        totals = X.new_zeros(len(X), len(subsets))
        own = self.function(X)[:, None]
        pairs = torch.arange(len(subsets) * len(self.background), device=X.device)
        for block in pairs.split(min(2**14, max(1, BLOCK_ELEMENTS // X.shape[1]))):
            subset = block // len(self.background)
            other = block % len(self.background)
            outputs = self._mixed(other, subsets[subset])
            totals = totals.index_add(1, subset, (outputs - own) * self.weights[:, other])
        return totals

    def _mixed(self, others: Tensor, keep: Tensor) -> Tensor:
        return self.function.mixed(self.X, self.background[others], keep, self.reference.column)


def _equal_weights(background: Tensor) -> Tensor:
    return background.new_full((1, len(background)), 1 / len(background))


def _weighted_sample(function: ExplainedFunction, background: Tensor) -> tuple[Tensor, Tensor]:
    """A few of the background's rows, and weights (rows of X, sample) that stand for all of them.

    Rows with extreme predictions are drawn more often, so that a rare driver is among them. The
    weights are then calibrated (Deville and Sarndal, 1992) to the whole background's mean of each
    unit, which makes the additive part exact, and of the output, which keeps the base value.
    """
    pieces = background.split(function.points_per_call)
    units = torch.cat([function.model.embed(piece) for piece in pieces])
    scores = torch.cat([function.model(piece) for piece in pieces])
    is_classifier = function.output in CLASS_OUTPUTS
    served = scores.softmax(dim=1) if is_classifier else function.link.bend(scores)
    distances = (served - served.mean(dim=0)).abs().sum(dim=1).cpu().double().numpy()
    chances = 1 + distances / (distances.mean() or 1)
    rows = sample_rows(len(units), SAMPLED_ROWS, 0, chances)
    chosen, counts = np.unique(rows, return_counts=True)
    drawn = counts / chances[chosen] / np.sum(counts / chances[chosen])
    weights = _calibrated(drawn, units.nan_to_num().cpu().double().numpy(), chosen)
    by_target, of_row = function.by_target()
    outputs = by_target(background[None]).cpu().double().numpy()
    # A regression on the output then removes what is left of the error in its mean.
    deviations = outputs[:, chosen] - (outputs[:, chosen] @ drawn)[:, None]
    misses = (outputs.mean(axis=1) - outputs[:, chosen] @ weights)[:, None]
    variances = (deviations**2 @ drawn)[:, None]
    # An output that differs only by rounding needs no correction.
    varies = variances > 1e-20 * np.square(outputs).mean(axis=1, keepdims=True)
    weights = weights + drawn * deviations * misses / np.where(varies, variances, np.inf)
    return background[chosen], torch.tensor(weights).to(background)[of_row]


def _calibrated(weights: np.ndarray, features: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The nearest weights under which the chosen rows have the mean features of all rows.

    With many features that needs wild weights, so a ridge penalty rises until they are stable.
    """
    spreads = features.std(axis=0)
    features = features[:, spreads > 1e-12 * np.abs(features).max(axis=0)]
    standard = (features[chosen] - features.mean(axis=0)) / features.std(axis=0)
    miss = weights @ standard
    roots = np.sqrt(weights)
    left, singular, right = np.linalg.svd(roots[:, None] * (standard - miss), full_matrices=False)
    for penalty in (1e-14, 1e-4, 1e-2, 1):
        found = weights - roots * (left @ (singular / (singular**2 + penalty) * (right @ miss)))
        if np.square(found).sum() <= 2 * np.square(weights).sum():
            return found / found.sum()
    return weights


def _exact_tables(reference: Reference) -> tuple[Tensor, Tensor]:
    """The powers of two, and by size, the weight of a subset that lacks the column."""
    d = reference.n_columns
    weight = np.append(1 / (d * comb(d - 1, np.arange(d))), 0)
    return reference.tensor(2 ** np.arange(d)), reference.tensor(weight)


def _ridge_inverse(design: Tensor) -> Tensor:
    """Nearly the pseudo-inverse of a design whose rows sum to zero, even in float32."""
    d = design.shape[1]
    ridge = KERNEL_RIDGE * torch.eye(d, dtype=design.dtype, device=design.device)
    # Adding a constant fills the one direction that the design always lacks.
    return solve_ridge(design.T @ design + 1 / d + ridge, design.T)
