"""Reads the parameters that say something of each column, or list some."""

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd


def read_signs(constraints: Any, labels: list[Any]) -> np.ndarray:
    """-1, 0 or 1 for each column."""
    if constraints is None:
        return np.zeros(len(labels), dtype=int)
    if isinstance(constraints, Mapping | pd.Series):
        if unknown := [name for name in dict(constraints) if name not in labels]:
            raise ValueError(
                f"monotonic_cst names {unknown}, which X does not have; its columns are "
                f"{labels[:20]}. In a Pipeline, set_output(transform='pandas') keeps the names."
            )
        constraints = [constraints.get(label, 0) for label in labels]
    if np.shape(constraints) != (len(labels),):
        raise ValueError(
            f"monotonic_cst must be a dict, or hold one value for each of the {len(labels)} "
            f"columns; got {constraints!r}."
        )
    for label, sign in zip(labels, constraints, strict=True):
        if not isinstance(sign, Real) or isinstance(sign, bool) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1; got {sign!r} for {label!r}.")
    return np.array(constraints, dtype=int)


def read_categorical(categorical_features: Any, labels: list[Any]) -> set[int]:
    if isinstance(categorical_features, str) and categorical_features == "auto":
        return set()
    if not isinstance(categorical_features, list) and np.ndim(categorical_features) != 1:
        raise ValueError(
            "categorical_features must be 'auto' or a list of column names or positions; "
            f"got {categorical_features!r}."
        )
    return column_positions("categorical_features", categorical_features, labels)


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
