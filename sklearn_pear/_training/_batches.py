"""Batches as slices of tensors. skorch's DataLoader would fetch them row by row."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import as_tensor
from sklearn_pear._tables._statistics import sample_rows


class Batch(tuple[Any, Tensor]):
    """The real rows and their labels, which skorch's callbacks expect."""

    weights: Tensor | None = None
    # What the loss gets in their place, if anything: an X whose first rows are the real ones, and
    # soft targets.
    for_loss: tuple[Tensor, Tensor] | None = None


class TensorRows(Dataset):
    """Encoded rows with their targets and loss weights."""

    def __init__(
        self,
        X: Tensor,
        y: Tensor,
        weights: np.ndarray | None = None,
        validation: "TensorRows | None" = None,
    ) -> None:
        super().__init__(X, y)
        self.weights = weights
        self.validation = validation
        self.soft_targets: Tensor | None = None  # a teacher's, to train on in place of y
        self.mixed: TensorRows | None = None  # its mixed rows, with their soft targets


def split_rows(rows: Dataset, y: Tensor | None = None) -> tuple[Dataset, TensorRows | None]:
    """skorch's `train_split`."""
    return rows, getattr(rows, "validation", None)


class Batches:
    """One pass over the rows: in order, or with a seed in a new random order for each epoch.

    In a random order a row comes up in proportion to its weight. Weighing each batch by itself
    would lose most of the weight of a rare, heavy row.
    """

    def __init__(
        self,
        rows: Dataset,
        batch_size: int,
        seed: int | None = None,
        n_mixed: int = 0,
        most: int | None = None,
    ) -> None:
        self.rows = rows
        self.batch_size = batch_size
        self.seed = seed
        self.n_mixed = n_mixed
        self.most = most
        self.epoch = 0

    def __len__(self) -> int:
        return count_batches(len(self.rows), self.batch_size, self.most)

    def __iter__(self) -> Iterator[Batch]:
        rows = self.rows
        X = as_tensor(rows.X)
        y = X.new_zeros(len(X)) if rows.y is None else as_tensor(rows.y)
        order, weights = self._order_and_weights()
        positions = torch.from_numpy(order).to(X.device)
        by_row = None if weights is None else torch.from_numpy(weights / weights.mean()).to(X)
        n_batches = len(self)
        last = count_batches(len(X), self.batch_size) - 1
        first_step = self.epoch * n_batches
        self.epoch += 1
        for number in range(n_batches):
            start = number * self.batch_size
            stop = len(X) if number == last else start + self.batch_size
            index = positions[start:stop]
            batch = Batch((X.index_select(0, index), y.index_select(0, index)))
            if by_row is not None:
                batch.weights = by_row.index_select(0, index)
            if self.n_mixed and getattr(rows, "mixed", None):
                batch.for_loss = self._with_mixed_rows(batch[0], index, first_step + number)
            yield batch

    def _order_and_weights(self) -> tuple[np.ndarray, np.ndarray | None]:
        n_rows = len(self.rows)
        order = np.arange(n_rows)
        weights = getattr(self.rows, "weights", None)
        if self.seed is None:
            return order, weights
        seed = derive_seed(self.seed, self.epoch)
        if weights is not None:
            order = sample_rows(n_rows, n_rows, seed, weights)
        return np.random.default_rng(seed + 1).permutation(order), None

    def _with_mixed_rows(self, X: Tensor, index: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The real rows X, at `index`, and this step's mixed rows; and the soft targets of both."""
        mixed, mixed_targets = self.rows.mixed.X, self.rows.mixed.y
        n_starts = max(1, len(mixed) - self.n_mixed + 1)
        start = step * self.n_mixed % n_starts
        part = slice(start, start + self.n_mixed)
        real_targets = self.rows.soft_targets.index_select(0, index)
        return torch.cat([X, mixed[part]]), torch.cat([real_targets, mixed_targets[part]])


def count_batches(n_rows: int, batch_size: int, most: int | None = None) -> int:
    """A last batch of one row joins the one before, since batch normalisation fails on it."""
    n_batches = max(1, math.ceil((n_rows - (batch_size > 1)) / batch_size))
    return min(n_batches, most or n_batches)
