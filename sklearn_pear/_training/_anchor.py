"""Holds each column's effect near the teacher's, so that the term erases or invents none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_pear import _tuning
from sklearn_pear._checks import derive_seed
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._teaching._lesson import Ask
from sklearn_pear._teaching._mixing import mix
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._tensors import Tensors
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Regression, Task

MAX_CELLS = 2_000_000  # a wide table gets fewer pairs
LEAST_STEPS = 4


@dataclass(frozen=True)
class Anchor:
    """Pairs of rows that differ in one column, and how the teacher's answers differ there."""

    task: Task
    pairs: Tensor  # (steps, 2 * pairs, inputs): the real rows, then the changed ones
    changes: Tensor  # (steps, pairs, outputs)
    weights: Tensor  # (steps, pairs)

    @classmethod
    def to(
        cls, ask: Ask, task: Task, data: EncodedRows, tensors: Tensors, plan: TrainingPlan
    ) -> "Anchor":
        term = plan.term
        rng = np.random.default_rng(derive_seed(plan.seed, 3))
        reference = Reference.of(tensors.inputs)
        per_step = _tuning.ANCHOR_PAIRS
        affordable = MAX_CELLS // (per_step * len(reference.layout.column))
        n_steps = int(
            np.clip(min(affordable, plan.n_later_steps), LEAST_STEPS, _tuning.ANCHOR_STEPS)
        )
        chance = _chances(reference, term.named_columns)
        columns = rng.choice(len(chance), (n_steps, per_step), p=chance)
        real = _draw_rows(data, (n_steps, per_step, 1), rng)
        donors = _draw_rows(data, real.shape, rng)
        changed = np.where(columns[..., None] == np.arange(len(chance)), donors, real)
        sources = np.concatenate([real.repeat(len(chance), axis=2), changed], axis=1)
        sources = sources.reshape(-1, len(chance))
        before, after = np.split(ask(sources).reshape(n_steps, 2 * per_step, -1), 2, axis=1)
        changes = after - before

        sizes = np.square(changes).sum(axis=2)
        counts = np.bincount(columns.ravel(), minlength=len(chance))
        by_column = np.bincount(columns.ravel(), sizes.ravel(), len(chance)) / counts.clip(1)
        # A column's miss is measured against its own effect, unless that is next to nothing.
        unit = by_column + term.anchor_floor * by_column[reference.varying].mean()
        unit = np.where(unit > _tuning.LEAST_ANCHORED, unit, np.inf)
        importance = np.full(len(chance), term.anchor / len(reference.varying))
        importance[list(term.named_columns)] = _tuning.NAMED_ANCHOR
        weights = importance[columns] / (chance[columns] * unit[columns] * per_step)
        pairs = tensors.encode(mix(data.matrix, sources)).unflatten(0, (n_steps, 2 * per_step))
        return cls(task, pairs, tensors.targets(changes), tensors.targets(weights))

    def rows(self, turn: int) -> Tensor:
        return self.pairs[turn % len(self.pairs)]

    def loss(self, turn: int, scores: Tensor) -> Tensor:
        """`scores` are the network's for `rows(turn)`."""
        turn %= len(self.pairs)
        before, after = self._expected(scores.reshape(len(scores), -1)).chunk(2)
        return (after - before - self.changes[turn]).square().sum(dim=1) @ self.weights[turn]

    def _expected(self, scores: Tensor) -> Tensor:
        if not isinstance(self.task, Regression):
            return torch.softmax(scores, dim=1)
        return self.task.link.bend(scores) if self.task.has_log_link else scores


def _chances(reference: Reference, named: Sequence[int]) -> np.ndarray:
    """How often each column is swapped. The named ones get half of the pairs."""
    chance = np.zeros(reference.n_columns)
    chance[reference.varying] = 1 / len(reference.varying)
    if named:
        chance[list(named)] += 1 / len(named)
    return chance / chance.sum()


def _draw_rows(data: EncodedRows, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    size = int(np.prod(shape))
    pool = sample_rows(len(data.matrix), size, int(rng.integers(2**31)), data.loss_weights)
    return rng.choice(pool, shape)
