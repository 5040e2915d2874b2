"""Fits scikit-learn's linear models and boosting to encoded rows, for one loss and one output."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from sklearn_pear._refitting._losses import LogLoss, Loss
from sklearn_pear._rows import Rows
from sklearn_pear._tables._statistics import sample_rows

PENALTIES = np.logspace(-1, 3, 5)  # against the summed loss, like scikit-learn's 1 / C
N_FOLDS = 3
LEAST_ROWS_TO_TUNE = 10  # in each class
MOST_QUANTILE_ROWS = 5000  # the linear program's time grows faster than its rows
ROUNDS = 100
MOST_ROUNDS = 500
ALWAYS_STOPS_FROM = 10_000  # rows, as scikit-learn's boosting does
TIE_BREAKER = 1e-6  # of the target's spread


@dataclass(frozen=True)
class Problem:
    """Classes are counted from 0, and weights have a mean of 1."""

    rows: Rows
    loss: Loss
    signs: np.ndarray  # per input
    seed: int

    @property
    def classifies(self) -> bool:
        return self.loss.name == "log_loss"

    @property
    def can_be_split(self) -> bool:
        rows = self.rows
        if not self.classifies:
            return rows.n_units >= LEAST_ROWS_TO_TUNE
        parts = [rows.take(np.flatnonzero(rows.y == label)) for label in np.unique(rows.y)]
        return min(part.n_units for part in parts) >= LEAST_ROWS_TO_TUNE

    def mean_loss(self, rows: Rows, found: np.ndarray) -> float:
        return float(np.average(self.loss.by_row(rows.y, found), weights=rows.weights))


@dataclass(frozen=True)
class Fit:
    """A fitted model, the inputs that it reads, and the unit of its predictions."""

    model: Any
    inputs: np.ndarray  # 0 for an input that is left out, else 1
    unit: float = 1.0

    def outputs(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(X * self.inputs)
        return self.unit * self.model.predict(X * self.inputs)


def fit_linear(problem: Problem, tuned: bool) -> Fit:
    rows = problem.rows
    if problem.loss.quantile is not None:
        chosen = sample_rows(len(rows), MOST_QUANTILE_ROWS, problem.seed)
        return _linear_within_signs(replace(problem, rows=rows.take(chosen)), 1.0)
    if not (tuned and problem.can_be_split):
        return _linear_within_signs(problem, 1.0)
    losses = np.zeros(len(PENALTIES))
    for train, test in rows.folds(N_FOLDS, problem.classifies, problem.seed):
        part = replace(problem, rows=rows.take(train))
        held_out = rows.take(test)
        for index, penalty in enumerate(PENALTIES):
            found = _linear_within_signs(part, penalty).outputs(held_out.X)
            losses[index] += problem.mean_loss(held_out, found)
    return _linear_within_signs(problem, PENALTIES[losses.argmin()])


def _linear_within_signs(problem: Problem, penalty: float) -> Fit:
    """Leave out each input whose slope breaks its constraint, the worst first, and fit again."""
    rows = problem.rows
    inputs = np.ones(len(problem.signs))
    unit = _unit_of(problem)
    y = rows.y if problem.classifies else rows.y / unit
    while True:
        model = _fit_line(problem.loss, replace(rows, X=rows.X * inputs, y=y), penalty)
        agreement = np.atleast_2d(model.coef_)[0] * problem.signs * inputs
        if agreement.min() >= 0:
            return Fit(model, inputs, unit)
        inputs[agreement.argmin()] = 0


def _fit_line(loss: Loss, rows: Rows, penalty: float) -> Any:
    if not isinstance(loss, LogLoss):
        return loss.linear_model(penalty, len(rows)).fit(rows.X, rows.y, rows.weights)
    # Lighter rows mean a stronger penalty, whose own parameter differs between versions.
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return LogisticRegression(max_iter=1000).fit(rows.X, rows.y, weights / penalty)


def _unit_of(problem: Problem) -> float:
    """A deviance's penalty, and a solver's tolerance, would depend on the scale of y."""
    rows = problem.rows
    if problem.loss.power is None and problem.loss.quantile is None:
        return 1.0
    return float(np.average(np.abs(rows.y), weights=rows.weights)) or 1.0


def fit_boosting(problem: Problem, tuned: bool) -> Fit:
    rows = problem.rows
    if problem.loss.quantile is not None:
        # Where many rows tie with the starting quantile, boosting would never move from it.
        noise = np.random.default_rng(problem.seed).normal(size=len(rows))
        rows = replace(rows, y=rows.y + TIE_BREAKER * _spread(rows.y) * noise)
    model = _boosting_model(problem)
    stops = (tuned or len(rows) > ALWAYS_STOPS_FROM) and problem.can_be_split
    model.set_params(max_iter=MOST_ROUNDS if tuned and stops else ROUNDS, early_stopping=stops)
    if stops and rows.groups is not None:
        # Boosting's own validation rows would share groups with its training rows.
        model.set_params(early_stopping=False)
        model.set_params(max_iter=_best_rounds(model, problem, rows))
    return Fit(model.fit(rows.X, rows.y, rows.weights), np.ones(len(problem.signs)))


def _spread(y: np.ndarray) -> float:
    """Outliers do not count, and neither do the ties."""
    distances = np.abs(y - np.median(y))
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _best_rounds(model: Any, problem: Problem, rows: Rows) -> int:
    train, held_out = rows.split(problem.classifies, problem.seed)
    model.fit(train.X, train.y, train.weights)
    stages = model.staged_predict_proba if problem.classifies else model.staged_predict
    losses = [problem.mean_loss(held_out, found) for found in stages(held_out.X)]
    return int(np.argmin(losses)) + 1


def _boosting_model(problem: Problem) -> Any:
    loss = problem.loss
    signs = problem.signs if problem.signs.any() else None
    options = {"monotonic_cst": signs, "random_state": problem.seed}
    if problem.classifies:
        return HistGradientBoostingClassifier(**options)
    return HistGradientBoostingRegressor(loss.boosting_name, quantile=loss.quantile, **options)
