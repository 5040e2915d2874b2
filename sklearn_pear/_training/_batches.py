"""Batches as slices of tensors. skorch's DataLoader would fetch them row by row."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from skorch.dataset import Dataset
from torch import Tensor


class Rows(Dataset):
    """Encoded rows with their targets and loss weights."""

    def __init__(self, X: Tensor, y: Tensor, weights: Tensor | None, n_held_out: int = 0) -> None:
        super().__init__(X, y)
        self.weights, self.n_held_out = weights, n_held_out

    def part(self, rows: slice) -> "Rows":
        return Rows(
            self.X[rows], self.y[rows], None if self.weights is None else self.weights[rows]
        )


def split_rows(rows: Any, y: Any = None) -> tuple[Any, Any]:
    """skorch's `train_split`: the validation rows are the last ones."""
    n = getattr(rows, "n_held_out", 0)
    return (rows.part(slice(-n)), rows.part(slice(-n, None))) if n else (rows, None)


class Batch(tuple[Tensor, Tensor]):
    """The (X, y) pair that skorch's callbacks expect, which also carries the weights."""

    weights: Tensor | None = None


class Batches:
    """One pass over the rows, shuffled anew each time if there is a generator."""

    def __init__(
        self, rows: Any, batch_size: int, generator: torch.Generator | None = None
    ) -> None:
        self.rows, self.batch_size, self.generator = rows, batch_size, generator

    def __len__(self) -> int:
        return count_batches(len(self.rows), self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        rows, size = self.rows, self.batch_size
        X = torch.as_tensor(rows.X)
        y = torch.zeros(len(X)) if rows.y is None else torch.as_tensor(rows.y)
        weights = getattr(rows, "weights", None)
        if self.generator is None:
            order = torch.arange(len(X), device=X.device)
        else:
            order = torch.randperm(len(X), generator=self.generator).to(X.device)
        for number in range(len(self)):
            index = order[number * size : None if number == len(self) - 1 else (number + 1) * size]
            batch = Batch((X.index_select(0, index), y.index_select(0, index)))
            if weights is not None:
                batch.weights = weights.index_select(0, index)
            yield batch


def count_batches(n_rows: int, batch_size: int) -> int:
    """A last batch of one row joins the one before, since batch normalisation fails on it."""
    return max(1, math.ceil((n_rows - (batch_size > 1)) / batch_size))
