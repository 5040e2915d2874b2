"""Turns the two arguments of a metric into aligned matrices."""

import warnings
from typing import Any

import numpy as np
import pandas as pd


def read_pair(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    first = _read("a", a)
    second = _read("b", b)
    if first.shape != second.shape:
        raise ValueError(f"a and b must have one shape; got {first.shape} and {second.shape}.")
    names = _names(a)
    other_names = _names(b)
    if names is not None and other_names is not None and names != other_names:
        if set(names) != set(other_names) or len(set(names)) < len(names):
            raise ValueError(f"a and b must name the same features; got {names} and {other_names}.")
        second = second[:, [other_names.index(name) for name in names]]
    return first, second


def warn_if_kinds_differ(a: Any, b: Any) -> None:
    if {str(getattr(side, "kind", "")) for side in (a, b)} == {"slope", "contribution"}:
        warnings.warn(
            "A sign metric is comparing a slope with a contribution. Their signs differ even for "
            "a linear model; use two explainers of one kind, or a metric without signs.",
            UserWarning,
            stacklevel=4,
        )


def _names(side: Any) -> list[Any] | None:
    if isinstance(side, pd.Series):
        return list(side.index)
    names = getattr(side, "feature_names", getattr(side, "columns", None))
    return None if names is None else list(names)


def _read(name: str, side: Any) -> np.ndarray:
    values = np.asarray(side.values if hasattr(side, "feature_names") else side, dtype=np.float64)
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(
            f"{name} must be one row or (rows, features), and not empty; got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity, which cannot be ranked.")
    return np.atleast_2d(values)
