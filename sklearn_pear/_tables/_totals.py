"""Notices a row of totals, as a spreadsheet has below its rows, wherever it now stands."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from sklearn_pear._tables._inference import NUMBER
from sklearn_pear._tables._schema import Schema

MIN_TERMS = 10  # other rows that are not zero
ROUNDING = 1e-3  # by this share a total may miss the sum
# After a split, or among subtotals, a total is no longer the sum, but of about its size.
ROUGH_RATIOS = (0.45, 10)
MIN_ROUGH_TERMS = 50


def check_for_totals(schema: Schema, matrix: np.ndarray, y: np.ndarray | None) -> None:
    """Raise for a row that is the sum of the others, and warn of one that is about as large."""
    exact = defaultdict(list)  # by row, the columns in which it is the sum
    rough = defaultdict(list)
    n_columns = 0
    for label, column in _numeric_columns(schema, matrix, y):
        n_terms = np.count_nonzero(column) - 1
        if n_terms < MIN_TERMS or column.min() == column.max():
            continue
        n_columns += 1
        column = column / np.abs(column).max()
        row = int(np.abs(2 * column - column.sum()).argmin())
        total = column[row]
        rest = np.delete(column, row)
        is_lone = abs(total) > 1e-6 and not np.isclose(rest, total, ROUNDING, 0).any()
        towers = abs(total) > 2.5 * np.abs(rest).max()
        if is_lone and abs(total - rest.sum()) <= ROUNDING * abs(total):
            exact[row].append((label, towers))
        elif n_terms >= MIN_ROUGH_TERMS and _is_about_the_sum(column):
            rough[int(column.argmax())].append(label)
    for row, found in exact.items():
        # One column can agree by chance, and a few among many.
        is_at_an_end = row in (0, len(matrix) - 1)
        is_clear = is_at_an_end and any(towers for _, towers in found)
        if is_clear or len(found) >= max(2, n_columns / 2):
            raise ValueError(
                f"Row {row} holds the totals of the other rows, in "
                f"{[label for label, _ in found][:5]}. Drop it from X and y; read_csv's "
                "skipfooter=1 leaves out a file's last row."
            )
    for row, labels in rough.items():
        if len(labels) >= max(2, n_columns / 2):
            warnings.warn(
                f"Row {row} is about as large as all other rows together, in {labels[:5]}. If it "
                "holds a table's totals, drop it, and any subtotals.",
                UserWarning,
                stacklevel=2,
            )


def _is_about_the_sum(column: np.ndarray) -> bool:
    """Of its largest value. Where signs differ, any value is about the sum."""
    rest = column.sum() - column.max()
    low, high = ROUGH_RATIOS
    return column.min() >= 0 and low * rest <= column.max() <= high * rest


def _numeric_columns(
    schema: Schema, matrix: np.ndarray, y: np.ndarray | None
) -> Iterator[tuple[Any, np.ndarray]]:
    """With zero for a gap."""
    for j, label in enumerate(schema.labels):
        if schema.kind(j) == NUMBER:
            yield label, np.nan_to_num(matrix[:, j].astype(np.float64))
    if y is not None and y.dtype.kind in "iuf":
        for output in y.reshape(len(y), -1).T:
            yield "y", output.astype(np.float64)
