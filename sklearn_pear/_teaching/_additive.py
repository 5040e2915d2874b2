"""A smooth additive model: the network's start, and the base of the built-in teacher."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._teaching._basis import Basis, interpolate
from sklearn_pear._teaching._evidence import Estimate, Evidence
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective

N_SWEEPS = 10  # of Newton's method, after which the penalties have settled
FOLD_SWEEPS = 2  # from the model of all the rows to that of a fold, which is near it
# Validation rows may come from another time or place, and so may ask for stronger penalties.
STRONGER_PENALTIES = 4.0 ** np.arange(1, 8)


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

    def sizes(self, matrix: np.ndarray) -> np.ndarray:
        """By column, the variance of its inputs' effects."""
        encoded = self.encoder.transform(matrix)
        by_input = [self.effect(*each).var(axis=0).sum() for each in enumerate(encoded.T)]
        return np.bincount(self.encoder.layout.column, by_input)


def fit_additive(
    objective: Objective, basis: Basis, folds: TeacherFolds, n_folds: int = 0
) -> tuple[Additive, np.ndarray]:
    """The model, and the scores (folds, rows, scores) of copies that leave the first folds out."""
    designs = basis.designs(folds.matrix)
    smooth = Objective(objective.task.smoothed())
    evidence = Evidence(smooth, basis, designs, folds.targets, folds.weights, folds.groups)
    own = evidence if folds.is_own.all() else evidence.take(np.flatnonzero(folds.is_own))
    estimate = own.improve(own.constant(), N_SWEEPS)
    if own is not evidence:
        estimate = _judged(estimate, own, replace(evidence, weights=folds.weights * ~folds.is_own))
    by_fold = []
    for held_out in folds.held_out[:n_folds, folds.is_own]:
        copy = estimate
        if held_out.any():
            part = own.take(np.flatnonzero(~held_out))
            copy = part.improve(estimate, FOLD_SWEEPS, sets_penalties=own is evidence)
            del part  # or two folds' copies of the design would be held at once
        by_fold.append(copy.scores(designs))
    return _as_model(objective, basis, estimate), np.array(by_fold)


def _judged(estimate: Estimate, own: Evidence, judges: Evidence) -> Estimate:
    """Strengthen all penalties for as long as the validation rows gain."""

    def loss(each: Estimate) -> float:
        return judges.objective.losses(each.scores(judges.designs), judges.targets) @ judges.weights

    variances = estimate.variances
    for factor in STRONGER_PENALTIES:
        stronger = replace(estimate, variances=variances / factor)
        stronger = own.improve(stronger, FOLD_SWEEPS, sets_penalties=False)
        if not loss(stronger) < loss(estimate):
            break
        estimate = stronger
    return estimate


def _as_model(objective: Objective, basis: Basis, estimate: Estimate) -> Additive:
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
