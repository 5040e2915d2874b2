"""Gives a new network the teacher's main effects, with all of their fine structure.

Gradient descent learns a sharp effect of one column slowly, and cannot learn it between two knots.
So knots are added where the teacher's effect changes, and the heights are set by least squares.
Both take Newton steps on the task loss against the teacher's soft targets: with the slopes g and
the curvatures h of the rows' losses, the best step for a set of rows is -sum(g) / sum(h).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg import solveh_banded
from sklearn.tree import DecisionTreeRegressor
from skorch.callbacks import Callback
from torch import nn

from sklearn_pear._tables._statistics import between_knots, nearest
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._fitted import network_scores
from sklearn_pear._training._teacher import Teacher
from sklearn_pear._training._user_callbacks import Net
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._network import Network, to_array

# A jump earns its knots if it explains this many times the noise of one training row. Akaike's
# criterion asks for 2, which lets in more of the trees' noise.
LEAST_GAIN = 3.0
REFIT_AFTER = 0.4  # of the epochs; the layers then still have time to adapt
# With fewer rows than this for each height, the heights would fit the interactions as noise. Then
# only the inputs with a jump are fitted.
ROWS_PER_HEIGHT = 4
N_SWEEPS = 2  # of backfitting, which fits one column at a time to what the others leave
# Neighbouring knots are tied with the weight of this many rows, so that one without rows follows.
SMOOTHING = 0.5


def choose_knots(data: TrainingData, teacher: Teacher) -> dict[int, np.ndarray]:
    """For each input with a curve, its usual knots and those on both sides of each jump.

    The jumps are the splits of a pruned regression tree on that one input, which is fitted to what
    the teacher knows beyond its additive model.
    """
    knots = teacher.knots
    assert knots is not None
    if teacher.additive is None or teacher.sample is None:
        return knots.points
    rows = teacher.sample
    objective = Objective(data.task.smoothed())
    slopes, curvatures = objective.derivatives(teacher.additive.scores(rows.matrix), rows.targets)
    weights = curvatures.mean(axis=1)
    steps = -slopes / weights[:, None]
    n_rows = min(len(data.training.targets), len(rows.targets))
    least_gain = LEAST_GAIN * _dispersion(objective, data, teacher) / n_rows
    least_gain /= weights.mean()  # a tree's error is a weighted mean, and counts for each score
    tree = DecisionTreeRegressor(ccp_alpha=least_gain, random_state=0)
    encoded = data.inputs.encoder.transform(rows.matrix)
    chosen = dict(knots.points)
    for position in knots.by_relevance:
        candidates = knots.candidates[position]
        cell = nearest(candidates, encoded[:, position])
        totals = np.bincount(cell, weights)
        used = np.flatnonzero(totals)
        sums = np.column_stack([np.bincount(cell, weights * each) for each in steps.T])
        tree.fit(used[:, None], sums[used] / totals[used, None], totals[used])
        fitted = tree.predict(np.arange(len(totals))[:, None]).reshape(sums.shape)
        steps -= fitted[cell]
        jumps = np.flatnonzero(np.diff(fitted[used], axis=0).any(axis=1))
        sides = candidates[used[np.union1d(jumps, jumps + 1)]]
        chosen[position] = np.union1d(chosen[position], sides)
    return chosen


def _dispersion(objective: Objective, data: TrainingData, teacher: Teacher) -> float:
    """Pearson's estimate of the labels' noise, with what interactions add to it."""
    assert teacher.additive is not None
    rows = data.sample
    slopes, curvatures = objective.derivatives(teacher.additive.scores(rows.matrix), rows.targets)
    return float(np.square(slopes).sum() / curvatures.sum())


def fit_main_effects(network: nn.Module, data: TrainingData, teacher: Teacher) -> None:
    """Move the heights of the network's main effects to the least loss on the teacher's sample.

    An input with a monotonic constraint is left to its learned curve, which keeps the constraint.
    """
    rows = teacher.sample
    if rows is None or not isinstance(network, Network) or network.curves is None:
        return
    curves = network.curves
    knots = to_array(curves.knots)
    free = {
        row: position
        for row, position in enumerate(curves.columns.tolist())
        if network.signs is None or not network.signs[position]
    }
    n_heights = sum(len(np.unique(knots[row])) for row in free) * len(network.loadings)
    if n_heights * ROWS_PER_HEIGHT > len(rows.targets):
        free = {row: free[row] for row in free if _has_jump(curves, row, teacher)}
    if not free:
        return
    encoder = data.inputs.encoder
    encoded = encoder.transform(rows.matrix)
    bases = {row: _HatBasis(np.unique(knots[row]), encoded[:, free[row]]) for row in free}

    objective = Objective(data.task.smoothed())
    scores = network_scores(network, encoder, rows.matrix)
    if objective.is_binary:
        scores = np.diff(scores)
    to_components = objective.by_output(np.eye(objective.n_scores)) @ to_array(network.loadings).T
    to_scores = np.linalg.pinv(to_components)
    if data.task.is_classifier and not objective.is_binary:
        # Each class steps as if the others stood still, so Friedman's factor shortens the steps.
        to_components *= 1 - 1 / objective.n_scores
    effects = to_array(curves.effects).astype(np.float64)
    for _ in range(N_SWEEPS):
        for row, basis in bases.items():
            slopes, curvatures = objective.derivatives(scores, rows.targets)
            by_score = np.column_stack(list(map(basis.newton_step, slopes.T, curvatures.T)))
            steps = objective.tempered(by_score) @ to_components
            scores += basis.at_rows(steps @ to_scores)
            effects[row] += np.pad(steps.T, [(0, 0), (0, knots.shape[1] - len(steps))], "edge")
    curves.effects.copy_(torch.from_numpy(effects))


def _has_jump(curves: Curves, row: int, teacher: Teacher) -> bool:
    """Whether `choose_knots` gave this curve more than the usual knots."""
    usual = teacher.knots.points.get(int(curves.columns[row]), ()) if teacher.knots else ()
    return len(curves.knots[row].unique()) > len(usual)


@dataclass(eq=False)
class RefitMainEffects(Callback):
    """At first the main effects take up some of the interactions, until the layers learn those."""

    data: TrainingData
    teacher: Teacher
    n_epochs: int
    epoch: int = 0

    def on_epoch_begin(self, net: Net, **kwargs: Any) -> None:
        if self.epoch == math.ceil(REFIT_AFTER * self.n_epochs):
            fit_main_effects(net.module_, self.data, self.teacher)
        self.epoch += 1


class _HatBasis:
    """Some rows on a piecewise-linear curve. Each lies between two knots, and weighs on both."""

    def __init__(self, knots: np.ndarray, values: np.ndarray) -> None:
        self.n_knots = len(knots)
        self.left, self.on_right = between_knots(knots, values)
        self.on_left = 1 - self.on_right

    def at_rows(self, heights: np.ndarray) -> np.ndarray:
        return heights[self.left] + self.on_right[:, None] * np.diff(heights, axis=0)[self.left]

    def newton_step(self, slopes: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """The change of the heights. Only neighbours share rows, so the Hessian is tridiagonal."""
        tie = SMOOTHING * curvatures.mean()
        beside = np.bincount(self.left, curvatures * self.on_left * self.on_right, self.n_knots)
        beside[:-1] -= tie
        # A row's two weights add up to 1, which gives the sum of each row of the Hessian.
        diagonal = self._by_knot(curvatures) - beside - np.roll(beside, 1)
        return solveh_banded([diagonal, beside], -self._by_knot(slopes), lower=True)

    def _by_knot(self, by_row: np.ndarray) -> np.ndarray:
        totals = np.bincount(self.left, by_row * self.on_left, self.n_knots)
        return totals + np.bincount(self.left + 1, by_row * self.on_right, self.n_knots)
