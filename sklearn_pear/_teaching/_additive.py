"""A generalised additive model: the network's start, and the base of the built-in teacher.

It is a Bayesian ridge regression on the terms of `Basis`, fitted by Newton's method (penalised
iteratively reweighted least squares). The coefficients b of each penalty group have a normal prior
with one variance v, which is learned between the steps by MacKay's evidence update (Bayesian
Interpolation, 1992):

    v = sum(b_j^2) / sum(d_j),  where  d_j = 1 - penalty_j * inverse(Hessian)_jj

d_j is the degree of freedom that term j uses, from 0 to 1. scikit-learn's linear models take
neither such groups, nor monotonic constraints, nor all of our losses.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, lapack

from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._teaching._basis import ADDITIVE_ROWS, Basis, interpolate
from sklearn_pear._teaching._folds import MIN_ROWS, TeacherFolds
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._typing import Matrix

ADDITIVE_CELLS = 5_000_000  # the sample of ADDITIVE_ROWS is smaller on a wide table
N_SWEEPS = 10  # of Newton's method, after which the penalties have settled
FOLD_SWEEPS = 2  # from the model of all the rows to that of a fold, which is near it
# Validation rows may come from another time or place, and so may ask for stronger penalties.
STRONGER_PENALTIES = 4.0 ** np.arange(1, 8)

# Each variance is shrunk towards a common one, which counts as (this / rows) degrees of freedom,
# within the limits below. Few rows would otherwise pick columns by chance.
COMMON_PULL_ROWS = 400
COMMON_PULL = (0.2, 2.0)
FIRST_VARIANCE = 0.02  # a weak effect of a standardised term
FIRST_RAMP_VARIANCE = 0.004  # few rows hardly move it, and should leave a curve straight
VARIANCES = (1e-8, 1e3)  # limits, which keep the Hessian finite
LEAST_PENALTY = 1e-8  # of the curvature, so that collinear terms can be solved
LEAST_RESIDUAL_FREEDOM = 0.1  # as a fraction of the rows, in the estimate of the noise
N_HALVINGS = 8  # of a step that raises the loss
LONGER_STEPS = (2, 4, 8)  # tried for a quantile
# The Gram matrix is most of the cost. It is used again until the curvatures have changed by this
# fraction, which changes the steps a little, but not the optimum.
STALE_CURVATURE = 0.15
GRAM_ROWS = 2048  # are weighted at a time, since a copy of them all would set the peak of memory


@dataclass(frozen=True)
class Additive:
    """An intercept, a curve for each input that has knots, and a slope for each other input."""

    objective: Objective
    encoder: Encoder
    intercept: np.ndarray  # (scores,)
    slopes: np.ndarray  # (inputs, scores)
    knots: dict[int, np.ndarray]
    heights: dict[int, np.ndarray]  # (knots, scores)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        scores = np.empty((len(matrix), len(self.intercept)))
        for rows in self.encoder.chunks(len(matrix)):
            encoded = self.encoder.transform(matrix[rows])
            scores[rows] = self.intercept + encoded @ self.slopes
            for position in self.knots:
                scores[rows] += self.effect(position, encoded[:, position])
        return scores

    def effect(self, position: int, values: np.ndarray) -> np.ndarray:
        """What one input adds to the scores."""
        if position in self.knots:
            return interpolate(values, self.knots[position], self.heights[position])
        return np.outer(values, self.slopes[position])

    def variances(self, matrix: np.ndarray) -> np.ndarray:
        """The variance of each input's effect."""
        encoded = self.encoder.transform(matrix)
        return np.array([self.effect(*each).var(axis=0).sum() for each in enumerate(encoded.T)])


@dataclass(frozen=True)
class Estimate:
    coefficients: list[np.ndarray]  # by block: (1 + terms, scores)
    variances: np.ndarray  # by penalty group
    degrees: np.ndarray  # of freedom, that each penalty group uses for one score

    def scores(self, designs: list[Matrix]) -> np.ndarray:
        pairs = zip(designs, self.coefficients, strict=True)
        return np.sum([design @ each for design, each in pairs], axis=0)


@dataclass(frozen=True)
class BayesianFit:
    """The rows that an additive model learns from, and the steps that improve an estimate."""

    objective: Objective
    basis: Basis
    designs: list[Matrix]
    targets: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None  # of rows that may err together
    # By block: the curvatures (rows, scores) at which `_gram` was last computed, and its result.
    grams: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "BayesianFit":
        others = np.setdiff1d(np.arange(len(self.targets)), rows, assume_unique=True)
        grams = {
            index: (curvatures[rows], gram - _gram(self.designs[index][others], curvatures[others]))
            for index, (curvatures, gram) in self.grams.items()
        }
        return replace(
            self,
            grams=grams,
            designs=[design[rows] for design in self.designs],
            targets=self.targets[rows],
            weights=self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    def constant(self) -> Estimate:
        shapes = [(design.shape[1], self.objective.n_scores) for design in self.designs]
        coefficients = [np.zeros(shape) for shape in shapes]
        coefficients[0][0] = self.objective.constant(self.targets, self.weights)
        variances = np.where(self.basis.is_ramps, FIRST_RAMP_VARIANCE, FIRST_VARIANCE)
        return Estimate(coefficients, variances, np.zeros(len(variances)))

    def improve(self, estimate: Estimate, n_sweeps: int, sets_penalties: bool = True) -> Estimate:
        for _ in range(n_sweeps):
            swept = self._sweep(estimate)
            estimate = swept if sets_penalties else replace(swept, variances=estimate.variances)
        return estimate

    def _sweep(self, estimate: Estimate) -> Estimate:
        """One Newton step for each block in turn, and then new variances."""
        scores = estimate.scores(self.designs)
        gradients, curvatures = self._derivatives(scores)
        noise = self._noise(gradients, curvatures, estimate.degrees.sum())
        precisions = self._design_effects(gradients, estimate.degrees) / estimate.variances
        n_groups = len(estimate.variances)
        coefficients: list[np.ndarray] = []
        degrees = np.zeros(n_groups)
        squares = np.zeros(n_groups)
        for index, block in enumerate(self.basis.blocks):
            design = self.designs[index]
            before = estimate.coefficients[index]
            if coefficients:
                gradients, curvatures = self._derivatives(scores)
            by_term = np.append(0, precisions[block.penalty_groups])
            penalties = np.outer(by_term, noise)
            gradient = design.T @ gradients + penalties * before
            step = np.empty_like(before)
            for k, gram in enumerate(self._recent_gram(index, curvatures)):
                terms = penalties[:, k], gradient[:, k], before[:, k], block.signs
                step[:, k], used = _newton_step(gram, *terms)
                degrees += np.bincount(block.penalty_groups, used[1:], n_groups)
            moves = design @ step
            length = self._step_length(scores, moves, before, step, penalties)
            scores = scores + length * moves
            after = before + length * step
            coefficients.append(after)
            squares += np.bincount(block.penalty_groups, np.square(after[1:]).sum(axis=1), n_groups)
        variances = self._variances(estimate.variances, squares, degrees)
        return Estimate(coefficients, variances, degrees / len(noise))

    def _recent_gram(self, index: int, curvatures: np.ndarray) -> np.ndarray:
        if index in self.grams:
            before, gram = self.grams[index]
            change = np.abs(curvatures - before).sum(axis=0)
            if (change < STALE_CURVATURE * before.sum(axis=0)).all():
                return gram
        self.grams[index] = curvatures, _gram(self.designs[index], curvatures)
        return self.grams[index][1]

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, curvatures = self.objective.derivatives(scores, self.targets)
        return gradients * self.weights[:, None], curvatures * self.weights[:, None]

    def _noise(self, gradients: np.ndarray, curvatures: np.ndarray, n_used: float) -> np.ndarray:
        """The dispersion of each score, which turns the loss into a likelihood.

        It is sum(gradient^2) / sum(curvature), as in the sandwich estimator, so that a heavy row
        does not count as many independent ones. For classes the expected value of that is known.
        """
        if self.objective.task.is_classifier:
            return self.weights @ curvatures / curvatures.sum(axis=0)
        return _scatter(gradients, n_used) / curvatures.sum(axis=0)

    def _design_effects(self, gradients: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """By penalty group, how many rows tell as much as one independent row would.

        For terms that are constant within each cluster, that is how much more the clusters' summed
        errors scatter than those of independent rows (Kish's design effect). What varies within a
        cluster keeps all of its evidence.
        """
        if self.clusters is None:
            return np.ones(len(degrees))
        shared = self._shared
        of_clusters = _scatter(self._add_up @ gradients, degrees @ shared).sum()
        of_rows = _scatter(gradients, degrees.sum()).sum()
        evidence = of_rows / of_clusters if of_clusters > of_rows else 1.0
        return 1 / (1 - shared + shared * evidence)

    @cached_property
    def _add_up(self) -> sparse.csr_array:
        """(clusters, rows), whose product with a matrix sums the rows of each cluster."""
        assert self.clusters is not None
        codes = np.unique(self.clusters, return_inverse=True)[1]
        return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))

    @cached_property
    def _shared(self) -> np.ndarray:
        """By penalty group, the fraction of the other rows of a row's cluster with its values."""
        n_groups = len(self.basis.is_ramps)
        together = np.zeros(n_groups)
        apart = np.zeros(n_groups)
        for block, design in zip(self.basis.blocks, self.designs, strict=True):
            centred = design if sparse.issparse(design) else design - design.mean(axis=0)
            sums = self._add_up @ centred
            together += np.bincount(block.penalty_groups, (sums**2).sum(axis=0)[1:], n_groups)
            apart += np.bincount(block.penalty_groups, (centred**2).sum(axis=0)[1:], n_groups)
        n_alike = together / np.where(apart > 0, apart, np.inf) - 1
        sizes = self._add_up.sum(axis=1)
        n_others = max(1, sizes @ (sizes - 1)) / sizes.sum()
        return np.clip(n_alike / n_others, 0, 1)

    def _step_length(
        self,
        scores: np.ndarray,
        moves: np.ndarray,
        coefficients: np.ndarray,
        step: np.ndarray,
        penalties: np.ndarray,
    ) -> float:
        """Backtracking line search. `moves` is what the whole `step` adds to the scores."""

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
        self, before: np.ndarray, squares: np.ndarray, degrees: np.ndarray
    ) -> np.ndarray:
        """MacKay's update, shrunk towards the geometric mean of the penalty groups of its kind.

        Ramps are a kind, and so are the terms that describe clusters: a strong effect of a row's
        own value says nothing of how much its site matters.
        """
        kinds = self.basis.is_ramps.astype(int)
        if self.clusters is not None:
            kinds += 2 * self._shared.round().astype(int)
        votes = degrees + 1e-12
        log_sums = np.bincount(kinds, votes * np.log(before))
        common = np.exp(log_sums[kinds] / np.bincount(kinds, votes)[kinds])
        n_units = len(self.targets) if self.clusters is None else self._add_up.shape[0]
        pull = np.clip(COMMON_PULL_ROWS / n_units, *COMMON_PULL)
        return np.clip((squares + pull * common) / (degrees + pull), *VARIANCES)


def fit_additive(
    basis: Basis, folds: TeacherFolds, rng: np.random.Generator, n_folds: int = 0
) -> tuple[Additive, np.ndarray]:
    """The model, and the scores (folds, rows, scores) of refits without each of the first folds."""
    objective = folds.objective
    matrix = folds.matrix
    folds = folds.sampled(np.clip(ADDITIVE_CELLS // matrix.shape[1], MIN_ROWS, ADDITIVE_ROWS), rng)
    designs = basis.designs(folds.matrix)
    smooth = Objective(objective.task.smoothed())
    full = BayesianFit(smooth, basis, designs, folds.targets, folds.weights, folds.clusters)
    own = full if folds.is_own.all() else full.take(np.flatnonzero(folds.is_own))
    estimate = own.improve(own.constant(), N_SWEEPS)
    if own is not full:
        estimate = _validated(estimate, own, replace(full, weights=folds.weights * ~folds.is_own))
    by_fold = []
    for held_out in folds.held_out[:n_folds, folds.is_own]:
        refit = estimate
        if held_out.any():
            part = own.take(np.flatnonzero(~held_out))
            refit = part.improve(estimate, FOLD_SWEEPS, sets_penalties=own is full)
            del part  # or two folds' copies of the design would be held at once
        by_fold.append(_as_model(objective, basis, refit).scores(matrix))
    return _as_model(objective, basis, estimate), np.array(by_fold)


def _validated(estimate: Estimate, own: BayesianFit, validation: BayesianFit) -> Estimate:
    """Strengthen all penalties for as long as the validation rows gain."""

    def loss(each: Estimate) -> float:
        scores = each.scores(validation.designs)
        return validation.objective.losses(scores, validation.targets) @ validation.weights

    variances = estimate.variances
    for factor in STRONGER_PENALTIES:
        stronger = replace(estimate, variances=variances / factor)
        stronger = own.improve(stronger, FOLD_SWEEPS, sets_penalties=False)
        if not loss(stronger) < loss(estimate):
            break
        estimate = stronger
    return estimate


def _as_model(objective: Objective, basis: Basis, estimate: Estimate) -> Additive:
    """Add up the terms of each input, into one slope or one curve."""
    encoder = basis.inputs.encoder
    slopes = np.zeros((len(encoder.mean), objective.n_scores))
    knots = {}
    heights: dict[int, np.ndarray] = {}
    for block, coefficients in zip(basis.blocks, estimate.coefficients, strict=True):
        first = 1
        for terms in block.members:
            own = coefficients[first : first + len(terms)]
            first += len(terms)
            if terms.knots is None:
                slopes[terms.inputs] = terms.heights * own
            else:
                position = int(terms.inputs[0])
                knots[position] = terms.knots
                heights[position] = heights.get(position, 0) + terms.heights @ own
    intercept = np.sum([each[0] for each in estimate.coefficients], axis=0)
    return Additive(objective, encoder, intercept, slopes, knots, heights)


def _scatter(errors: np.ndarray, n_used: float) -> np.ndarray:
    """The sum of squared errors (units, scores), with what `n_used` fitted terms took from it."""
    return np.square(errors).sum(axis=0) / max(LEAST_RESIDUAL_FREEDOM, 1 - n_used / len(errors))


def _gram(design: Matrix, curvatures: np.ndarray) -> np.ndarray:
    """X'WX for each score, (scores, terms, terms), with its curvatures as W."""
    roots = np.sqrt(curvatures)
    gram = np.zeros((roots.shape[1], design.shape[1], design.shape[1]))
    for start in range(0, len(roots), GRAM_ROWS):
        rows = slice(start, start + GRAM_ROWS)
        for k, root in enumerate(roots[rows].T):
            weighted = design[rows] * root[:, None]
            gram[k] += dense(weighted.T @ weighted)
    return gram


def _newton_step(
    gram: np.ndarray,
    penalties: np.ndarray,
    gradient: np.ndarray,
    coefficients: np.ndarray,
    signs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The step, and each term's degree of freedom.

    This is an active-set method: a term that would break its monotonic constraint is held at 0.
    """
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
    used = np.zeros(len(step))
    used[is_free] = 1 - penalties[is_free] * np.square(inverse).sum(axis=0)
    return step, used.clip(0)
