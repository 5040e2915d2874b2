"""A linear model whose penalty is chosen on the folds: the network's start, and half a teacher.

scikit-learn's linear models take neither signs for their slopes nor all of our losses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds

from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._penalty_path import PenaltyPath
from sklearn_pear.nn._monotone import signs_by_input, weight_bounds
from sklearn_pear.nn._tasks import Task

FARTHEST = 8  # standard deviations, at which a number is cut off
SPARSE_INPUTS_PER_COLUMN = 8  # a design with more is mostly zeros
CHUNK_CELLS = 2**20
SAMPLE_ROWS = 2000  # on which a straight effect is matched by a curved one


@dataclass(frozen=True)
class Design:
    """The network's embedded inputs. A curved number also comes straight, for a straight effect."""

    inputs: Inputs
    embed: Callable[[np.ndarray], np.ndarray]
    curved: np.ndarray  # positions among the inputs

    def __call__(self, matrix: np.ndarray) -> Any:
        encoder = self.inputs.encoder
        is_sparse = len(encoder.mean) > SPARSE_INPUTS_PER_COLUMN * matrix.shape[1]
        origin, unit = self.origin_and_unit()
        mean = self.inputs.statistics["mean"][self.curved]
        std = self.inputs.statistics["std"][self.curved]
        chunks = []
        for rows in encoder.chunks(len(matrix)):
            encoded = encoder.transform(matrix[rows])
            embedded = (self.embed(encoded) - origin) / unit
            straight = (encoded[:, self.curved] - mean) / std
            chunk = np.hstack([embedded, straight.clip(-FARTHEST, FARTHEST)])
            chunks.append(sparse.csr_array(chunk) if is_sparse else chunk)
        return sparse.vstack(chunks, "csr") if is_sparse else np.vstack(chunks)

    def origin_and_unit(self) -> tuple[np.ndarray, np.ndarray]:
        """Levels stay 0 or 1, which keeps them sparse. A number without a curve is standardised."""
        statistics = self.inputs.statistics
        is_number = self.inputs.encoder.layout.role == Role.VALUE
        centre = np.where(is_number, statistics["mean"], 0)
        origin = self.embed(centre[None])[0]
        low, high = self.embed(statistics["edges"][:, [0, -1]].T)
        keeps_its_range = high - low == np.ptp(statistics["edges"], axis=1)
        is_raw = is_number & (statistics["std"] > 0) & keeps_its_range
        return origin, np.where(is_raw, statistics["std"], 1)


@dataclass(frozen=True)
class Linear:
    design: Design
    slopes: np.ndarray  # (design's columns, outputs), the mean over the folds
    intercepts: np.ndarray
    by_fold: np.ndarray  # (folds, rows, outputs) scores
    straight_per_curved: np.ndarray

    @classmethod
    def fit(
        cls, task: Task, design: Design, folds: TeacherFolds, by_column: np.ndarray
    ) -> "Linear":
        X = design(folds.matrix)
        path = PenaltyPath(task, X, folds)
        best = path.best(_bounds(task, design, by_column, path.shape))
        mean = best.mean(axis=1)
        by_fold = path.scores(best).swapaxes(0, 1).astype(np.float64)
        sample = X[: min(SAMPLE_ROWS, len(folds.rows))]
        return cls(design, mean[:-1], mean[-1], by_fold, _straight_per_curved(design, sample))

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        chunks = np.array_split(matrix, 1 + matrix.size // CHUNK_CELLS)
        return np.vstack([self.design(chunk) @ self.slopes for chunk in chunks]) + self.intercepts

    def on_embedded_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The nearest slopes (outputs, inputs) and intercepts for the network's linear path."""
        origin, unit = self.design.origin_and_unit()
        of_embedded, of_straight = np.split(self.slopes, [len(unit)])
        slopes = of_embedded.T / unit
        slopes[:, self.design.curved] += of_straight.T * self.straight_per_curved
        return slopes, self.intercepts - slopes @ origin


def _bounds(
    task: Task, design: Design, by_column: np.ndarray, shape: tuple[int, int, int]
) -> Bounds | None:
    signs = signs_by_input(by_column, design.inputs.encoder.layout)
    if signs is None:
        return None
    with_straight_and_intercept = np.concatenate([signs, signs[design.curved], [0]])
    sides = []
    for side in weight_bounds(with_straight_and_intercept, task.directions):
        for_one_fold = side.numpy().T[:, None]
        sides.append(np.broadcast_to(for_one_fold, shape).ravel())
    return Bounds(*sides)


def _straight_per_curved(design: Design, sample: Any) -> np.ndarray:
    """The least-squares slope of each straight number on its curved form."""
    first_straight = sample.shape[1] - len(design.curved)
    bent = dense(sample[:, design.curved])
    straight = dense(sample[:, first_straight:])
    slopes = (bent * straight).sum(axis=0) / np.maximum((bent * bent).sum(axis=0), 1e-12)
    return slopes.clip(min=0)
