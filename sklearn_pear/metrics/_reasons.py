"""The reasons of a row: the few columns that push it most."""

from typing import Any

import numpy as np

from sklearn_pear.metrics._agreement import resolve_k
from sklearn_pear.metrics._inputs import read_pair

# A contribution this far below the row's largest is rounding, not a reason.
ROUNDING = 1e-12


def top_reasons(values: np.ndarray, k: int | None, min_share: float = 0.0) -> np.ndarray:
    """The columns of the k largest positive values of each row, padded with -1."""
    k = min(3, values.shape[1]) if k is None else resolve_k(k, values.shape[1])
    top = np.argsort(-values, axis=1, kind="stable")[:, :k]
    pushes = np.take_along_axis(values, top, axis=1)
    is_real = pushes > ROUNDING * np.abs(values).max(axis=1, keepdims=True)
    is_large = pushes >= min_share * values.clip(0).sum(axis=1, keepdims=True)
    return np.where(is_real & is_large, top, -1)


def same_reasons(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.sort(first) == np.sort(second)).all(axis=1)


def reason_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
    by_row = same_reasons(*(top_reasons(each, k) for each in read_pair(a, b))).astype(np.float64)
    return float(by_row.mean()) if average else by_row
