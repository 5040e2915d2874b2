"""The reasons of a row: the few columns with the largest positive contributions."""

from typing import Any

import numpy as np

from sklearn_pear.metrics._agreement import is_reason, read_pair, resolve_k


def count_reasons(k: int | None, n_columns: int) -> int:
    return min(3, n_columns) if k is None else resolve_k(k, n_columns)


def top_reasons(values: np.ndarray, k: int | None, min_share: float = 0.0) -> np.ndarray:
    """The columns of the k largest positive values of each row, padded with -1."""
    top = np.argsort(-values, axis=1, kind="stable")[:, : count_reasons(k, values.shape[1])]
    counts = np.take_along_axis(is_reason(values, min_share), top, axis=1)
    return np.where(counts, top, -1)


def same_reasons(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.sort(first) == np.sort(second)).all(axis=1)


def reason_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
    by_row = same_reasons(*(top_reasons(each, k) for each in read_pair(a, b))).astype(np.float64)
    return float(by_row.mean()) if average else by_row
