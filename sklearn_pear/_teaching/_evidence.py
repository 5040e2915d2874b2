"""Fits the additive model by Newton steps, between which the data set each group's penalty.

A group's coefficients are taken to be drawn with one variance, which MacKay's evidence update
estimates. scikit-learn's linear models take neither such groups, nor signs, nor all of our losses.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, lapack
from sklearn.utils import gen_batches

from sklearn_pear._tables._containers import dense
from sklearn_pear._teaching._basis import Basis
from sklearn_pear._teaching._objective import Objective

# The common penalty counts as this over n terms. Few rows would pick columns by chance.
COMMON_PULL_ROWS = 400
COMMON_PULL = (0.2, 2.0)
FIRST_VARIANCE = 0.02
FIRST_RAMP_VARIANCE = 0.004  # few rows hardly move it, and should leave a curve straight
VARIANCES = (1e-8, 1e3)
LEAST_PENALTY = 1e-8  # of the curvature, so that terms which depend on each other can be solved
N_HALVINGS = 8  # of a step that raises the loss
LONGER_STEPS = (2, 4, 8)
LEAST_FREE_SHARE = 0.1  # of the rows count as not used up by the fit
GRAM_ROWS = 2048  # are weighted at a time, since a copy of them all would set the peak of memory


@dataclass(frozen=True)
class Estimate:
    coefficients: list[np.ndarray]  # by block: (1 + terms, scores)
    variances: np.ndarray  # by group
    repeats: np.ndarray  # by group: how many rows tell as much as one independent row would
    n_used: float = 0.0  # the effective number of terms of a score

    def scores(self, designs: list[Any]) -> np.ndarray:
        pairs = zip(designs, self.coefficients, strict=True)
        return np.sum([design @ each for design, each in pairs], axis=0)


@dataclass(frozen=True)
class Evidence:
    """The rows that an additive model learns from."""

    objective: Objective
    basis: Basis
    designs: list[Any]
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None  # of the rows

    def take(self, rows: np.ndarray) -> "Evidence":
        return replace(
            self,
            designs=[design[rows] for design in self.designs],
            targets=self.targets[rows],
            weights=self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def constant(self) -> Estimate:
        shapes = [(design.shape[1], self.objective.n_scores) for design in self.designs]
        coefficients = [np.zeros(shape) for shape in shapes]
        coefficients[0][0] = self.objective.constant(self.targets, self.weights)
        variances = np.where(self.basis.is_ramps, FIRST_RAMP_VARIANCE, FIRST_VARIANCE)
        return Estimate(coefficients, variances, np.ones(len(variances)))

    def improve(self, estimate: Estimate, n_sweeps: int, sets_penalties: bool = True) -> Estimate:
        for _ in range(n_sweeps):
            swept = self._sweep(estimate)
            estimate = swept if sets_penalties else replace(swept, variances=estimate.variances)
        return estimate

    def _sweep(self, estimate: Estimate) -> Estimate:
        """One Newton step for each block in turn, and then new variances."""
        scores = estimate.scores(self.designs)
        slopes, curvatures = self._derivatives(scores)
        noise = self._noise(slopes, curvatures, estimate.n_used)
        repeats = np.maximum(estimate.repeats, self._repeats(slopes))
        coefficients: list[np.ndarray] = []
        n_determined = np.zeros(len(repeats))
        squares = np.zeros(len(repeats))
        for block, design, before in zip(
            self.basis.blocks, self.designs, estimate.coefficients, strict=True
        ):
            if coefficients:
                slopes, curvatures = self._derivatives(scores)
            by_term = np.append(0, (repeats / estimate.variances)[block.groups])
            penalties = np.outer(by_term, noise)
            gradient = design.T @ slopes + penalties * before
            step = np.empty_like(before)
            for k in range(len(noise)):
                gram = _gram(design, curvatures[:, k])
                terms = penalties[:, k], gradient[:, k], before[:, k], block.signs
                step[:, k], determined = _newton_step(gram, *terms)
                n_determined += np.bincount(block.groups, determined[1:], len(repeats))
            moves = design @ step
            length = self._step_length(scores, moves, before, step, penalties)
            scores = scores + length * moves
            after = before + length * step
            coefficients.append(after)
            squares += np.bincount(block.groups, np.square(after[1:]).sum(axis=1), len(repeats))
        variances = self._variances(estimate.variances, squares, n_determined)
        return Estimate(coefficients, variances, repeats, n_determined.sum() / len(noise))

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = self.objective.derivatives(scores, self.targets)
        return slopes * self.weights[:, None], curvatures * self.weights[:, None]

    def _noise(self, slopes: np.ndarray, curvatures: np.ndarray, n_used: float) -> np.ndarray:
        """By score, what the loss is divided by to be a likelihood, whatever the weights mean."""
        if self.objective.task.is_classifier:
            return self.weights @ curvatures / curvatures.sum(axis=0)
        free_share = max(LEAST_FREE_SHARE, 1 - n_used / len(slopes))
        return np.square(slopes).sum(axis=0) / curvatures.sum(axis=0) / free_share

    def _repeats(self, slopes: np.ndarray) -> np.ndarray:
        """Where a group's rows err together, a column that they share has less evidence."""
        if self.groups is None:
            return np.ones(len(self.basis.is_ramps))
        sizes = np.bincount(self.groups)
        n_pairs = max(1, int(sizes @ (sizes - 1)))
        sums = self._add_up @ slopes
        covariance = (np.square(sums).sum() - np.square(slopes).sum()) / n_pairs
        correlation = covariance / max(np.square(slopes).sum() / len(slopes), 1e-300)
        n_others = n_pairs / len(slopes)
        # What varies within a group keeps all of its evidence.
        shared = np.minimum(1, self._n_alike / n_others)
        return 1 / (1 - shared + shared / (1 + n_others * np.clip(correlation, 0, 1)))

    @cached_property
    def _add_up(self) -> Any:
        """(groups of rows, rows)"""
        n_rows = len(self.targets)
        return sparse.csr_array((np.ones(n_rows), (self.groups, np.arange(n_rows))))

    @cached_property
    def _n_alike(self) -> np.ndarray:
        """By group of terms, how many other rows of a row's group have the same values."""
        n_groups = len(self.basis.is_ramps)
        together = np.zeros(n_groups)
        apart = np.zeros(n_groups)
        for block, design in zip(self.basis.blocks, self.designs, strict=True):
            centred = design if sparse.issparse(design) else design - design.mean(axis=0)
            sums = self._add_up @ centred
            together += np.bincount(block.groups, (sums**2).sum(axis=0)[1:], n_groups)
            apart += np.bincount(block.groups, (centred**2).sum(axis=0)[1:], n_groups)
        return np.maximum(0, together / np.where(apart > 0, apart, np.inf) - 1)

    def _step_length(
        self,
        scores: np.ndarray,
        moves: np.ndarray,
        coefficients: np.ndarray,
        step: np.ndarray,
        penalties: np.ndarray,
    ) -> float:
        def total(length: float) -> float:
            loss = self.objective.losses(scores + length * moves, self.targets) @ self.weights
            return loss + np.sum(penalties * np.square(coefficients + length * step)) / 2

        lengths = 0.5 ** np.arange(N_HALVINGS)
        if self.objective.task.quantile is not None:
            # On its shallow side, a quantile's step covers only a part of the way.
            return float(min([0, *lengths, *LONGER_STEPS], key=total))
        before = total(0)
        return next((length for length in lengths if total(length) < before), 0.0)

    def _variances(
        self, before: np.ndarray, squares: np.ndarray, n_determined: np.ndarray
    ) -> np.ndarray:
        """Each is drawn towards the geometric mean of its kind, the harder the fewer the rows."""
        kinds = self.basis.is_ramps.astype(int)
        votes = n_determined + 1e-12
        log_common = np.bincount(kinds, votes * np.log(before)) / np.bincount(kinds, votes)
        common = np.exp(log_common[kinds])
        n_units = len(self.targets) if self.groups is None else len(np.unique(self.groups))
        pull = np.clip(COMMON_PULL_ROWS / n_units, *COMMON_PULL)
        return np.clip((squares + pull * common) / (n_determined + pull), *VARIANCES)


def _gram(design: Any, curvatures: np.ndarray) -> np.ndarray:
    roots = np.sqrt(curvatures)[:, None]
    gram = np.zeros((design.shape[1], design.shape[1]))
    for rows in gen_batches(len(roots), GRAM_ROWS):
        weighted = design[rows] * roots[rows]
        gram += dense(weighted.T @ weighted)
    return gram


def _newton_step(
    gram: np.ndarray,
    penalties: np.ndarray,
    gradient: np.ndarray,
    coefficients: np.ndarray,
    signs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The step, and how far the data determine each term. One that breaks its sign ends at 0."""
    penalties = np.maximum(penalties, LEAST_PENALTY * (gram.diagonal() + gram[0, 0]))
    hessian = gram + np.diag(penalties)
    is_free = (coefficients != 0) | (signs * gradient <= 0)
    while True:
        step = np.where(is_free, 0, -coefficients)
        factor = cholesky(hessian[np.ix_(is_free, is_free)], lower=True, check_finite=False)
        pull = (gradient + hessian @ step)[is_free]
        step[is_free] = -cho_solve((factor, True), pull, check_finite=False)
        breaks_sign = signs * (coefficients + step) < 0
        if not breaks_sign.any():
            break
        is_free &= ~breaks_sign
    inverse, _ = lapack.dtrtri(factor, lower=True)
    determined = np.zeros(len(step))
    determined[is_free] = 1 - penalties[is_free] * np.square(inverse).sum(axis=0)
    return step, determined.clip(0)
