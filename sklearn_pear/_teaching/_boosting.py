"""A few bags of boosting, which stop together when their judges gain no more.

A bag starts from a part of the additive model. From all of it, trees would miss interactions, since
they find those by first splitting on the columns' own effects.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._teaching._additive import Additive
from sklearn_pear._teaching._bag import Bag
from sklearn_pear._teaching._folds import TeacherFolds
from sklearn_pear._teaching._objective import Objective

N_BAGS = (2, 5)  # one bag loses several percent on a sharp table
BAGGED_ROWS = 10_000  # the bags are this over the rows and over the scores
BAGGED_COUNTS = 30_000  # likewise under a log link, where a bag depends much on the rows it omits
START_SHARES = (0.1, 0.7)  # of the additive model, for the first and the last bag
STAGE_ROUNDS = (10, 10, 15, 20, 30, 45, 70)  # short at first, while Newton's step is far off
LEAST_STAGE_GAIN = 0.002  # of the held-out loss; less is not worth another, longer stage
MAX_TREES = 600  # of a bag; each score adds a tree to every round
CHUNK_CELLS = 2**18  # rows that stay in the CPU's cache from one tree to the next
# On a wider table, trees read only the columns with the largest additive effects.
WIDE_COLUMNS = 100
NEEDED_SHARE = 0.95
KEPT_PER_NEEDED = 4  # for each column that is needed to reach that share of the effects
KEPT_COLUMNS = (40, 200)
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Boosting:
    bags: list[Bag]
    fold_of_bag: np.ndarray
    constant: np.ndarray
    n_stages: int
    fold_scores: np.ndarray  # (bags, rows, scores) after those stages

    @classmethod
    def fit(
        cls,
        additive: Additive,
        by_fold: np.ndarray,
        folds: TeacherFolds,
        signs: np.ndarray,
        rng: np.random.Generator,
    ) -> "Boosting | None":
        """`by_fold` are the additive scores. None where the rows are too few to split."""
        objective = additive.objective
        fold_of_bag = np.arange(count_bags(len(folds.rows), objective)) % len(by_fold)
        if not folds.judges.any() or not all(_varies(folds, fold) for fold in fold_of_bag):
            return None
        constant = objective.constant(folds.targets[folds.is_own], folds.weights[folds.is_own])
        n_levels = additive.encoder.n_levels
        columns = _choose_columns(additive, folds, rng)
        bags = []
        for fold, share in zip(fold_of_bag, _start_shares(len(fold_of_bag)), strict=True):
            start = constant + share * (by_fold[fold] - constant)
            training = ~folds.held_out[fold]
            bag = Bag.untrained(objective, folds, training, start, n_levels, signs, columns, rng)
            bags.append(bag)
        weights = folds.weights * folds.judges[fold_of_bag]
        return cls(bags, fold_of_bag, constant, *_grow(bags, folds.targets, weights, rng))

    def scores(self, matrix: np.ndarray, additive_scores: np.ndarray) -> np.ndarray:
        additions = []
        for chunk in np.array_split(matrix, 1 + matrix.size // CHUNK_CELLS):
            by_bag = [bag.additions(chunk, self.n_stages) for bag in self.bags]
            additions.append(np.mean(by_bag, axis=0))
        share = _start_shares(len(self.bags)).mean()
        return self.constant + share * (additive_scores - self.constant) + np.vstack(additions)


def count_bags(n_rows: int, objective: Objective) -> int:
    """Few rows need more bags to be steady, and can afford them."""
    rows = BAGGED_COUNTS if objective.task.has_log_link else BAGGED_ROWS
    affordable = rows / (n_rows * objective.n_scores)
    return int(np.clip(round(affordable), *N_BAGS))


def _start_shares(n_bags: int) -> np.ndarray:
    """Some tables suit a small share and some a large one, and bags that differ average better."""
    return np.linspace(*START_SHARES, n_bags)


def _varies(folds: TeacherFolds, fold: int | np.integer) -> bool:
    targets = folds.targets[~folds.held_out[fold]]
    return bool((targets != targets[:1]).any())


def _choose_columns(
    additive: Additive, folds: TeacherFolds, rng: np.random.Generator
) -> np.ndarray:
    n_columns = folds.matrix.shape[1]
    if n_columns <= WIDE_COLUMNS:
        return np.arange(n_columns)
    sizes = additive.sizes(folds.matrix[rng.permutation(len(folds.rows))[:SAMPLE_ROWS]])
    order = np.argsort(-sizes, kind="stable")
    n_needed = 1 + np.searchsorted(np.cumsum(sizes[order]), NEEDED_SHARE * sizes.sum())
    return np.sort(order[: np.clip(KEPT_PER_NEEDED * n_needed, *KEPT_COLUMNS)])


def _grow(
    bags: list[Bag], targets: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """The best number of stages for rows with these weights (bags, rows), and the scores then."""
    objective = bags[0].objective
    lowest = np.inf
    best = 0, np.zeros(0)
    n_trees = 0
    for n_stages, n_rounds in enumerate(STAGE_ROUNDS, start=1):
        for bag in bags:
            bag.grow(n_rounds, rng)
        loss = np.sum(weights * [objective.losses(bag.scores, targets) for bag in bags])
        has_gained = loss < (1 - LEAST_STAGE_GAIN) * lowest
        if loss < lowest or n_stages == 1:
            lowest = loss
            best = n_stages, np.array([bag.scores for bag in bags])
        n_trees += n_rounds * objective.n_scores
        if not has_gained or n_trees >= MAX_TREES:
            break
    return best
