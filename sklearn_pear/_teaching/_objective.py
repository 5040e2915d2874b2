"""A task's loss as Newton's method takes it. Two classes have one score here: the log-odds."""

from dataclasses import dataclass

import numpy as np
import torch

from sklearn_pear.nn._tasks import Regression, Task

LEAST_CURVATURE = 1e-9
FROM_LOG_ODDS = np.array([[-0.5, 0.5]])


@dataclass(frozen=True)
class Objective:
    task: Task

    @property
    def is_binary(self) -> bool:
        return self.task.is_classifier and self.task.n_outputs == 2

    @property
    def n_scores(self) -> int:
        return 1 if self.is_binary else self.task.n_outputs

    def by_output(self, scores: np.ndarray) -> np.ndarray:
        """The task's own scores."""
        return scores @ FROM_LOG_ODDS if self.is_binary else scores

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best scores of a model that reads no column."""
        scores = self.task.start(targets, weights)
        return np.diff(scores) if self.is_binary else scores

    def losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        by_output = torch.from_numpy(self.by_output(scores))
        return self.task.losses(by_output, torch.from_numpy(targets)).numpy()

    def derivatives(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of each row's loss in each score, and its expected curvature."""
        task = self.task
        if isinstance(task, Regression):
            gradients, curvatures = task.loss.derivatives(scores, targets, task.link.growth)
            unit = task.unit * task.n_outputs
            return gradients / unit, curvatures / unit + LEAST_CURVATURE
        chances = task.expected(self.by_output(scores))[:, -self.n_scores :]
        seen = task.soften(targets)[:, -self.n_scores :]
        return chances - seen, chances * (1 - chances) + LEAST_CURVATURE

    def tempered(self, steps: np.ndarray) -> np.ndarray:
        """Damp long Newton steps, which overshoot where the link is exponential.

        There the step is y / mean - 1, while log(y / mean) would reach y. asinh keeps a short step
        as it is, and grows like the logarithm.
        """
        growth = self.task.link.growth if isinstance(self.task, Regression) else 1.0
        return np.arcsinh(growth * steps) / growth if growth else steps
