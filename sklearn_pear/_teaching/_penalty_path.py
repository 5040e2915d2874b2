"""Fits a linear model to all folds at once, with a weaker and weaker penalty."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, minimize

from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear.nn._tasks import Task

PENALTIES = np.geomspace(1000, 0.01, 8)  # against the summed loss, like scikit-learn's 1 / C
UNJUDGED_PENALTY = 1.0
SOLVER_OPTIONS = {"maxiter": 40, "ftol": 1e-5}


class PenaltyPath:
    """Coefficients have the shape (columns + 1, folds, outputs), with the intercepts last."""

    def __init__(self, task: Task, X: Any, folds: TeacherFolds) -> None:
        n_folds = len(folds.held_out)
        self.task = task
        self.smooth_task = task.smoothed()
        self.folds = folds
        # Single precision is twice as fast, but too coarse for the deviance of a steady target.
        self.X = X.astype(np.float32) if task.picks_one else X
        self.shape = (X.shape[1] + 1, n_folds, task.n_outputs)
        # These three go by row, then by fold.
        self.targets = folds.targets.repeat(n_folds, axis=0)
        self.training_weights = (folds.weights * ~folds.held_out).T.ravel()
        self.judging_weights = (folds.weights * folds.judges).T.ravel()

    def best(self, bounds: Bounds | None) -> np.ndarray:
        """Weaken the penalty for as long as the judges gain."""
        is_own = self.folds.is_own
        best = np.zeros(self.shape)
        best[-1] = self.task.start(self.folds.targets[is_own], self.folds.weights[is_own])
        if not self.folds.judges.any():
            return self._solve(best, UNJUDGED_PENALTY, bounds)
        lowest = np.inf
        for penalty in PENALTIES[is_own.sum() >= PENALTIES]:
            candidate = self._solve(best, penalty, bounds)
            scores = self.scores(candidate).reshape(-1, self.task.n_outputs)
            loss = self.task.mean_loss(scores, self.targets, self.judging_weights)
            if not loss < lowest:
                break
            best = candidate
            lowest = loss
        return best

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """(rows, folds, outputs)"""
        by_column = coefficients.reshape(self.shape[0], -1).astype(self.X.dtype)
        scores = self.X @ by_column[:-1]
        scores += by_column[-1]
        return scores.reshape(-1, *self.shape[1:])

    def _solve(self, start: np.ndarray, penalty: float, bounds: Bounds | None) -> np.ndarray:
        result = minimize(
            self._objective,
            start.ravel(),
            args=(penalty,),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options=SOLVER_OPTIONS,
        )
        return result.x.reshape(self.shape)

    def _objective(self, flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        """The value and its gradient."""
        n_rows = self.X.shape[0]
        scores = torch.from_numpy(self.scores(flat).reshape(-1, self.task.n_outputs))
        scores.requires_grad_()
        losses = self.smooth_task.losses(scores, torch.from_numpy(self.targets))
        loss = (losses * torch.from_numpy(self.training_weights)).sum()
        (by_score,) = torch.autograd.grad(loss, scores)
        by_row = by_score.numpy().reshape(n_rows, -1)
        slopes = flat.reshape(self.shape[0], -1)[:-1]
        value = loss.item() + penalty / 2 * np.square(slopes).sum()
        gradient = np.vstack([self.X.T @ by_row + penalty * slopes, by_row.sum(axis=0)])
        return value / n_rows, gradient.ravel() / n_rows
