"""A linear model whose penalty is chosen on the folds: the network's start, and half a teacher.

scikit-learn's linear models take neither signs for their slopes nor all of our losses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import Bounds, minimize

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._teaching._folds import Folds
from sklearn_pear.nn._monotone import signs_by_input, weight_bounds
from sklearn_pear.nn._tasks import Task

PENALTIES = np.geomspace(1000, 0.01, 8)  # against the summed loss, like scikit-learn's 1 / C
MAX_ITERATIONS = 40
FARTHEST = 8  # standard deviations, at which a number is cut off


@dataclass(frozen=True)
class Design:
    """The network's embedded inputs. A curved number also comes straight, for a straight effect."""

    inputs: Inputs
    embed: Callable[[np.ndarray], np.ndarray]
    curved: np.ndarray  # positions among the inputs

    def __call__(self, matrix: np.ndarray) -> Any:
        encoder, statistics = self.inputs.encoder, self.inputs.statistics
        is_sparse, chunks = len(encoder.mean) > 8 * matrix.shape[1], []
        origin, unit = self.origin_and_unit()
        mean, std = statistics["mean"][self.curved], statistics["std"][self.curved]
        for rows in encoder.chunks(len(matrix)):
            encoded = encoder.transform(matrix[rows])
            straight = ((encoded[:, self.curved] - mean) / std).clip(-FARTHEST, FARTHEST)
            chunk = np.hstack([(self.embed(encoded) - origin) / unit, straight])
            chunks.append(sparse.csr_array(chunk) if is_sparse else chunk)
        return sparse.vstack(chunks, "csr") if is_sparse else np.vstack(chunks)

    def origin_and_unit(self) -> tuple[np.ndarray, np.ndarray]:
        """Levels stay 0 or 1, which keeps them sparse. A number without a curve is standardised."""
        statistics = self.inputs.statistics
        is_number = self.inputs.encoder.layout.role == Role.VALUE
        origin = self.embed(np.where(is_number, statistics["mean"], 0)[None])[0]
        low, high = self.embed(statistics["edges"][:, [0, -1]].T)
        is_raw = (
            is_number & (statistics["std"] > 0) & (high - low == np.ptp(statistics["edges"], 1))
        )
        return origin, np.where(is_raw, statistics["std"], 1)


@dataclass(frozen=True)
class Linear:
    design: Design
    slopes: np.ndarray  # (design's columns, outputs), the mean over the folds
    intercepts: np.ndarray
    by_fold: np.ndarray  # (folds, rows, outputs) scores
    straight_per_curved: np.ndarray

    @classmethod
    def fit(cls, task: Task, design: Design, folds: Folds, by_column: np.ndarray) -> "Linear":
        X = design(folds.matrix)
        problem = _Problem(task, X, folds)
        signs = signs_by_input(by_column, design.inputs.encoder.layout)
        bounds = None
        if signs is not None:
            extended = np.concatenate([signs, signs[design.curved], [0]])
            low, high = (
                each.numpy().T[:, None] for each in weight_bounds(extended, task.directions)
            )
            bounds = Bounds(*(np.broadcast_to(each, problem.shape).ravel() for each in (low, high)))
        best = problem.best_along_path(bounds)
        mean = best.mean(axis=1)
        bent, straight = (
            sparse.csr_array(X[:2000][:, part]).toarray()
            for part in (design.curved, slice(X.shape[1] - len(design.curved), None))
        )
        ratio = (bent * straight).sum(axis=0) / np.maximum((bent * bent).sum(axis=0), 1e-12)
        return cls(design, mean[:-1], mean[-1], problem.scores(best).swapaxes(0, 1), ratio.clip(0))

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        chunks = np.array_split(matrix, 1 + matrix.size // 2**20)
        return np.vstack([self.design(chunk) @ self.slopes for chunk in chunks]) + self.intercepts

    def on_embedded_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The nearest slopes (outputs, inputs) and intercepts for the network's linear path."""
        origin, unit = self.design.origin_and_unit()
        slopes = self.slopes[: len(unit)].T / unit
        slopes[:, self.design.curved] += self.slopes[len(unit) :].T * self.straight_per_curved
        return slopes, self.intercepts - slopes @ origin


class _Problem:
    """All folds' models at once, as coefficients of shape (columns + 1, folds, outputs)."""

    def __init__(self, task: Task, X: Any, folds: Folds) -> None:
        self.task, self.X, self.folds = task, X, folds
        self.shape = X.shape[1] + 1, len(folds.held_out), task.n_outputs
        self.targets = folds.targets.repeat(len(folds.held_out), axis=0)  # by row, then by fold
        self.training, self.held_out = (
            (folds.weights * mask).T.ravel() for mask in (~folds.held_out, folds.held_out)
        )

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        flat = coefficients.reshape(self.shape[0], -1)
        return (self.X @ flat[:-1] + flat[-1]).reshape(-1, *self.shape[1:])

    def objective(self, flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        coefficients, n_rows = flat.reshape(self.shape[0], -1), self.X.shape[0]
        scores = torch.from_numpy(self.scores(flat).reshape(-1, self.shape[2])).requires_grad_()
        losses = self.task.losses(scores, torch.from_numpy(self.targets))
        loss = (losses * torch.from_numpy(self.training)).sum()
        by_score = torch.autograd.grad(loss, scores)[0].numpy().reshape(n_rows, -1)
        slopes = coefficients[:-1]
        gradient = np.vstack([self.X.T @ by_score + penalty * slopes, by_score.sum(axis=0)])
        return (
            loss.item() + penalty / 2 * np.square(slopes).sum()
        ) / n_rows, gradient.ravel() / n_rows

    def best_along_path(self, bounds: Bounds | None) -> np.ndarray:
        """Weaken the penalty for as long as the held-out rows gain."""
        own, n_rows = slice(len(self.folds.rows)), len(self.folds.rows)
        best, lowest = np.zeros(self.shape), np.inf
        best[-1] = self.task.start(self.folds.targets[own], self.folds.weights[own])
        options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-5}
        for penalty in PENALTIES[n_rows >= PENALTIES] if self.held_out.any() else [1.0]:
            flat = minimize(
                self.objective,
                best.ravel(),
                (penalty,),
                "L-BFGS-B",
                True,
                bounds=bounds,
                options=options,
            ).x
            if not self.held_out.any():
                return flat.reshape(self.shape)
            scores = self.scores(flat).reshape(-1, self.shape[2])
            loss = self.task.mean_loss(scores, self.targets, self.held_out)
            gain = 1 - loss / lowest if lowest else 0
            if gain > 0:
                best, lowest = flat.reshape(self.shape), loss
            if not gain > (1e-3 if penalty < 10 else 0):
                break
        return best
