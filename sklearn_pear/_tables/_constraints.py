"""Reads `monotonic_cst`."""

from collections.abc import Mapping
from numbers import Real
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
