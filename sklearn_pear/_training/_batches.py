"""Batches as slices of tensors. skorch's DataLoader would fetch them row by row."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._tables._statistics import sample_rows


class Rows(Dataset):
    """Encoded rows with their targets and loss weights, and what a teacher adds to them."""

    def __init__(self, X: Tensor, y: Tensor, weights: np.ndarray | None = None) -> None:
        super().__init__(X, y)
        self.weights = weights
        self.taught: Tensor | None = None  # soft targets, to train on in place of y
        self.mixed: tuple[Tensor, Tensor] | None = None
        self.validation: Rows | None = None


def split_rows(rows: Any, y: Any = None) -> tuple[Any, Any]:
    """skorch's `train_split`."""
    return rows, getattr(rows, "validation", None)


class Batch(tuple[Tensor, Tensor]):
    """The real rows and labels, which skorch's callbacks expect."""

    weights: Tensor | None = None
    # What the loss gets instead: those rows, then mixed ones, with soft targets.
    taught: tuple[Tensor, Tensor] | None = None


class Batches:
    """One pass over the rows: in order, or with a seed in a new random order for each epoch.

    In a random order a row comes up in proportion to its weight. Weighing each batch by itself
    would lose most of the weight of a rare, heavy row.
    """

    def __init__(
        self, rows: Any, batch_size: int, seed: int | None = None, epoch: int = 0, n_mixed: int = 0
    ) -> None:
        self.rows, self.batch_size, self.n_mixed = rows, batch_size, n_mixed
        self.seed, self.epoch = seed, epoch

    def __len__(self) -> int:
        return count_batches(len(self.rows), self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        rows, size = self.rows, self.batch_size
        X = torch.as_tensor(rows.X)
        y = X.new_zeros(len(X)) if rows.y is None else torch.as_tensor(rows.y)
        weights, order = getattr(rows, "weights", None), np.arange(len(X))
        if self.seed is not None:
            seed = derive_seed(self.seed, self.epoch)
            order = order if weights is None else sample_rows(len(X), len(X), seed, weights)
            order, weights = np.random.default_rng(seed + 1).permutation(order), None
        by_row = None if weights is None else torch.from_numpy(weights / weights.mean()).to(X)
        positions, first_step = torch.from_numpy(order).to(X.device), self.epoch * len(self)
        self.epoch += 1
        for number in range(len(self)):
            index = positions[
                number * size : None if number == len(self) - 1 else (number + 1) * size
            ]
            batch = Batch((X.index_select(0, index), y.index_select(0, index)))
            if by_row is not None:
                batch.weights = by_row.index_select(0, index)
            if self.n_mixed and getattr(rows, "mixed", None):
                start = (
                    (first_step + number)
                    * self.n_mixed
                    % max(1, len(rows.mixed[0]) - self.n_mixed + 1)
                )
                mixed, targets = (each[start : start + self.n_mixed] for each in rows.mixed)
                batch.taught = (
                    torch.cat([batch[0], mixed]),
                    torch.cat([rows.taught.index_select(0, index), targets]),
                )
            yield batch


def count_batches(n_rows: int, batch_size: int) -> int:
    """A last batch of one row joins the one before, since batch normalisation fails on it."""
    return max(1, math.ceil((n_rows - (batch_size > 1)) / batch_size))
