"""What two complementary refits get wrong in each other's rows: how much, and in what order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from sklearn_pear._refitting._losses import loss_of
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of, take_rows
from sklearn_pear._typing import Model
from sklearn_pear._wrappers._unwrap import unwrap

# Errors are compared within runs of neighbouring rows: short ones show a customer's visits, and
# long ones a slow drift.
RUN_LENGTHS = (4, 32)
# They follow the order if they are alike by this many standard errors, and also so much that the
# variance of their mean grows by this factor, which is the design effect.
STANDARD_ERRORS = 4.5
DESIGN_EFFECT = 1.5
# A target that turns from rising to falling, or back, no more often than this was sorted.
SORTED_TURNS = 6
SPARSITY_WINDOW = 0.5  # of the distance from a quantile's level to 0 or 1
SMALLEST_MEAN = 1e-12


@dataclass(frozen=True)
class Residuals:
    """Of one row for each observation, in the table's order. Arrays are (rows, outputs)."""

    model: Model  # one of the refits
    observed: np.ndarray  # a class is 0 or 1
    predicted: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pair: list[Any], halves: list[np.ndarray], rows: Rows) -> "Residuals | None":
        """None for a model that predicts neither a number nor the probabilities of one label."""
        model = pair[0]
        classifies = is_classifier(model)
        method = "predict_proba" if classifies else "predict"
        has_errors = rows.y.size == len(rows) if classifies else rows.y.dtype.kind in "biuf"
        if not (has_errors and hasattr(model, method)):
            return None
        observed = rows.y.reshape(len(rows), -1)
        if classifies:
            observed = observed == np.asarray(model.classes_)
        predicted = np.zeros(observed.shape)
        for refit, other_half in zip(pair, halves[::-1], strict=True):
            found = getattr(refit, method)(copy_of(take_rows(rows.X, other_half)))
            predicted[other_half] = np.reshape(found, (len(other_half), -1))
        # Copies are one observation, with their summed weight.
        labels = rows.blocks() if rows.groups is None else None
        labels = np.arange(len(rows)) if labels is None else pd.factorize(labels)[0]
        first = np.unique(labels, return_index=True)[1]
        weights = np.bincount(labels, rows.relative_weights)
        return cls(model, observed[first].astype(np.float64), predicted[first], weights)

    def noise(self) -> np.ndarray:
        """By output, the squared standard error of a fitted constant, over `unit_variance`.

        That is the dispersion over the effective number of rows, as a sandwich estimate.
        """
        errors = self.observed - self.predicted
        shares = self.weights / self.weights.sum()
        level = loss_of(unwrap(self.model).final).quantile
        if level is None:
            variance = shares @ unit_variance(self.model, self.predicted)
            return shares**2 @ errors**2 / variance.clip(SMALLEST_MEAN)
        # A quantile's error rests on the errors' density there, as Siddiqui estimated it.
        step = SPARSITY_WINDOW * min(level, 1 - level)
        low, high = np.quantile(errors, [level - step, level + step], axis=0)
        return np.sum(shares**2) * level * (1 - level) * ((high - low) / (2 * step)) ** 2

    def follow_the_order(self) -> bool:
        """Whether neighbouring rows have alike errors, and not because y itself was sorted."""
        targets = self.observed
        if is_classifier(self.model):
            targets = pd.factorize(targets.argmax(axis=1))[0][:, None]
        if min(map(_count_turns, targets.T)) <= SORTED_TURNS:
            return False
        errors = self.observed - self.predicted
        centred = errors - errors.mean(axis=0)
        return any(_are_alike_in_runs(each, n) for each in centred.T for n in RUN_LENGTHS)


def unit_variance(model: Model, predicted: np.ndarray) -> np.ndarray:
    """How a target's variance goes with its prediction, as in a generalised linear model."""
    if is_classifier(model):
        return predicted * (1 - predicted)
    return predicted.clip(SMALLEST_MEAN) ** (loss_of(unwrap(model).final).power or 0)


def _count_turns(values: np.ndarray) -> int:
    steps = np.sign(np.diff(values))
    return int(np.count_nonzero(np.diff(steps[steps != 0])))


def _are_alike_in_runs(errors: np.ndarray, length: int) -> bool:
    """A test of the errors' products within runs, by the variance that random signs would give."""
    runs = np.arange(len(errors)) // length
    sums, squares, fourths = (np.bincount(runs, errors**power) for power in (1, 2, 4))
    products = np.sum(sums**2 - squares)
    variance = 2 * np.sum(squares**2 - fourths).clip(0)
    is_large = products > (DESIGN_EFFECT - 1) * squares.sum()
    return bool(is_large and products > STANDARD_ERRORS * np.sqrt(variance))
