"""A few bags of histogram boosting, which stop together when their judges gain no more."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from sklearn_pear import _tuning
from sklearn_pear._teaching._bag import Bag, most_rounds
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear.nn._tasks import Task

FIRST_ROUNDS = 40
GROWTH = 1.7  # of the rounds, from one look at the judges to the next
STALE_SHARE = 0.8  # growth ends when the best round lies in this first share of them
CHUNK_CELLS = 2**18  # rows that stay in the CPU's cache from one tree to the next


@dataclass(frozen=True)
class Boosting:
    bags: list[Bag]
    fold_of_bag: np.ndarray
    n_rounds: int

    @classmethod
    def fit(
        cls,
        task: Task,
        folds: TeacherFolds,
        n_levels: np.ndarray,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Boosting | None":
        """`n_levels` and `signs` are per column. None where the rows are too few to split."""
        fold_of_bag = np.arange(_tuning.N_BAGS) % len(folds.held_out)
        training = ~folds.held_out[fold_of_bag]
        if not folds.judges.any() or not all(_varies(folds.targets[each]) for each in training):
            return None
        bags = [Bag.untrained(task, folds, each, n_levels, signs, rng) for each in training]
        return cls(bags, fold_of_bag, _grow(bags, folds, folds.judges[fold_of_bag]))

    def held_out_scores(self, masks: np.ndarray) -> np.ndarray:
        """Each bag's scores, one below the other, for its fold's rows in `masks` (folds, rows)."""
        pairs = zip(self.bags, masks[self.fold_of_bag], strict=True)
        return np.vstack([bag.scores(bag.table[rows], self.n_rounds) for bag, rows in pairs])

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        found = []
        for chunk in np.array_split(matrix, 1 + matrix.size // CHUNK_CELLS):
            by_bag = [bag.scores(bag.bins(chunk), self.n_rounds) for bag in self.bags]
            found.append(np.mean(by_bag, axis=0))
        return np.vstack(found)


def _varies(targets: np.ndarray) -> bool:
    return bool((targets != targets[:1]).any())


def _grow(bags: list[Bag], folds: TeacherFolds, judges: np.ndarray) -> int:
    """Gives the best number of rounds."""
    limit = most_rounds(bags[0].task)
    n_rounds = min(FIRST_ROUNDS, limit)
    losses = np.zeros(0)
    while True:
        by_bag = []
        for bag, rows in zip(bags, judges, strict=True):
            bag.grow(n_rounds)
            by_bag.append(_losses(bag, folds, rows, first_round=len(losses)))
        losses = np.append(losses, np.sum(by_bag, axis=0))
        best = int(losses.argmin()) + 1
        if best < STALE_SHARE * n_rounds or n_rounds == limit:
            return best
        n_rounds = min(limit, round(GROWTH * n_rounds) + 5)


def _losses(bag: Bag, folds: TeacherFolds, rows: np.ndarray, first_round: int) -> list[float]:
    """The summed loss of these rows after each round."""
    targets = torch.from_numpy(folds.targets[rows])
    weights = folds.weights[rows]
    losses = []
    for scores in islice(bag.staged_scores(bag.table[rows]), first_round, None):
        by_row = bag.task.losses(torch.from_numpy(scores), targets)
        losses.append(by_row.numpy() @ weights)
    return losses
