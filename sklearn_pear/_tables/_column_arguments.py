"""Reads the parameters that refer to columns, such as `monotonic_cst`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sklearn_pear._checks import is_auto
from sklearn_pear._typing import Label

# Names or positions, one boolean for each column, or "auto".
Columns: TypeAlias = Sequence[Any] | np.ndarray | pd.Index | pd.Series
Signs: TypeAlias = Mapping[Any, int] | Sequence[int] | np.ndarray | pd.Series  # by column


def read_signs(constraints: Signs | None, labels: list[Label]) -> np.ndarray:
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


def read_categorical(categorical_features: Columns, labels: list[Label]) -> set[int]:
    if is_auto(categorical_features):
        return set()
    if not isinstance(categorical_features, list) and np.ndim(categorical_features) != 1:
        raise ValueError(
            "categorical_features must be 'auto' or a list of column names or positions; "
            f"got {categorical_features!r}."
        )
    return column_positions("categorical_features", categorical_features, labels)


def column_positions(name: str, listed: Iterable[Label], labels: list[Label]) -> set[int]:
    """`listed` holds names or positions, or one boolean for each column."""
    entries = list(listed)
    are_booleans = [isinstance(entry, bool | np.bool_) for entry in entries]
    if not any(are_booleans):
        return {_position(name, entry, labels) for entry in entries}
    if not all(are_booleans) or len(entries) != len(labels):
        raise ValueError(
            f"As a mask, {name} must hold one boolean for each of the {len(labels)} columns; "
            f"got {entries[:20]} of length {len(entries)}."
        )
    return {j for j, is_listed in enumerate(entries) if is_listed}


def _position(name: str, entry: Label, labels: list[Label]) -> int:
    if isinstance(entry, Integral) and -len(labels) <= int(entry) < len(labels):
        if entry in labels and labels[entry] != entry:
            warnings.warn(
                f"{name} has {entry}, which is taken as a position: the column "
                f"{labels[entry]!r}. The column called {entry} is at {labels.index(entry)}.",
                stacklevel=2,
            )
        return int(entry) % len(labels)
    if entry not in labels:
        raise ValueError(f"{name} has {entry!r}, which is not a column of X: {labels[:20]}.")
    return labels.index(entry)
