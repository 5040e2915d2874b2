"""Reads a parameter that lists columns."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np


def column_positions(name: str, listed: Iterable[Any], labels: list[Any]) -> set[int]:
    """`listed` holds names or positions, or one boolean for each column."""
    entries = list(listed)
    is_mask = all(isinstance(entry, bool | np.bool_) for entry in entries)
    if is_mask and len(entries) == len(labels):
        return set(np.flatnonzero(entries).tolist())
    return {_position(name, entry, labels) for entry in entries}


def _position(name: str, entry: Any, labels: list[Any]) -> int:
    is_integer = isinstance(entry, Integral) and not isinstance(entry, bool)
    if is_integer and -len(labels) <= entry < len(labels):
        if entry in labels and labels[entry] != entry:
            warnings.warn(
                f"{name} has {entry}, which is taken as a position: the column "
                f"{labels[entry]!r}. The column called {entry} is at {labels.index(entry)}.",
                UserWarning,
                stacklevel=2,
            )
        return int(entry) % len(labels)
    if entry not in labels:
        raise ValueError(f"{name} has {entry!r}, which is not a column of X: {labels[:20]}.")
    return labels.index(entry)
