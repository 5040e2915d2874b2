"""Holds each column's effect near the one that a network without the consensus term has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear import _tuning
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._batches import TensorRows
from sklearn_pear._training._recipe import Term
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import evaluation_mode
from sklearn_pear.nn._tasks import Task

MAX_CELLS = 2_000_000  # a wide table gets fewer pairs
ROWS_PER_CALL = 1024


@dataclass(frozen=True)
class Anchor:
    """Pairs of rows that differ in one column, and how the plain network's scores differ there."""

    task: Task
    pairs: Tensor  # (steps, 2 * pairs, inputs): the real rows, then the changed ones
    changes: Tensor  # (steps, pairs, outputs)
    weights: Tensor  # (steps, pairs)

    @classmethod
    def to(
        cls,
        plain: nn.Module,
        task: Task,
        rows: TensorRows,
        reference: Reference,
        term: Term,
        seed: int,
    ) -> "Anchor":
        rng = np.random.default_rng(seed)
        per_step = _tuning.ANCHOR_PAIRS
        n_steps = int(np.clip(MAX_CELLS // (per_step * rows.X.shape[1]), 4, _tuning.ANCHOR_STEPS))
        chance = _chances(reference, term.named_columns)
        columns = rng.choice(len(chance), (n_steps, per_step), p=chance)
        real = _draw_rows(rows, columns.shape, rng)
        donors = _draw_rows(rows, columns.shape, rng)
        is_swapped = torch.from_numpy(reference.layout.column == columns[..., None])
        changed = torch.where(is_swapped.to(real.device), donors, real)
        pairs = torch.cat([real, changed], dim=1)
        with torch.no_grad(), evaluation_mode(plain):
            parts = pairs.flatten(0, 1).split(ROWS_PER_CALL)
            scores = torch.cat([plain(part) for part in parts])
        changes = _changes(task, scores.reshape(n_steps, 2 * per_step, -1))

        sizes = changes.square().sum(dim=2).cpu().double().numpy()
        counts = np.bincount(columns.ravel(), minlength=len(chance))
        by_column = np.bincount(columns.ravel(), sizes.ravel(), len(chance)) / counts.clip(1)
        # A column's miss is measured against its own effect, unless that is next to nothing.
        unit = by_column + _tuning.ANCHOR_FLOOR * by_column[reference.varying].mean()
        importance = np.full(len(chance), term.anchor / len(reference.varying))
        importance[list(term.named_columns)] = _tuning.NAMED_ANCHOR
        weights = importance[columns] / (
            chance[columns] * np.where(unit > 0, unit, np.inf)[columns]
        )
        return cls(task, pairs, changes, torch.from_numpy(weights / per_step).to(changes))

    def rows(self, turn: int) -> Tensor:
        return self.pairs[turn % len(self.pairs)]

    def loss(self, turn: int, scores: Tensor) -> Tensor:
        """`scores` are the network's for `rows(turn)`."""
        turn %= len(self.pairs)
        changes = _changes(self.task, scores.reshape(len(scores), -1))
        return (changes - self.changes[turn]).square().sum(dim=1) @ self.weights[turn]


def _chances(reference: Reference, named: Sequence[int]) -> np.ndarray:
    """How often each column is swapped. The named ones get half of the pairs."""
    chance = np.zeros(reference.n_columns)
    chance[reference.varying] = 1 / len(reference.varying)
    if named:
        chance[list(named)] += 1 / len(named)
    return chance / chance.sum()


def _draw_rows(rows: TensorRows, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    size = int(np.prod(shape))
    pool = sample_rows(len(rows), size, int(rng.integers(2**31)), rows.weights)
    positions = torch.from_numpy(rng.choice(pool, size)).to(rows.X.device)
    return rows.X.index_select(0, positions).reshape(*shape, -1)


def _changes(task: Task, scores: Tensor) -> Tensor:
    if task.picks_one:
        scores = scores - scores.mean(dim=-1, keepdim=True)
    real, changed = scores.chunk(2, dim=-2)
    return changed - real
