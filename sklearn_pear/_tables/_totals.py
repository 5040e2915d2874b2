"""Notices a row of totals, as a spreadsheet has below its rows, wherever it now stands."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._inference import NUMBER
from sklearn_pear._tables._schema import Schema

MIN_TERMS = 10  # other rows that are not zero
ROUNDING = 1e-3  # by this share a total may miss the sum
PRECISE = 1e-6  # a miss that no value reaches by chance
TOWERING = 2.5  # times any other value
# After a split, or among subtotals, a total is no longer the sum, but of about its size.
ROUGH_RATIOS = (0.45, 10)
MIN_ROUGH_TERMS = 50
_CAPTION = re.compile(r"(grand |overall )?(totals?|totale|totaal|sum|summe|gesamt)\W*", re.I)


def check_for_totals(schema: Schema, table: Any, matrix: np.ndarray, y: np.ndarray) -> None:
    """Raise for a row that is the sum of the others, and warn of one that is about as large."""
    sums = defaultdict(list)  # by row, the columns in which it is the sum
    large = defaultdict(list)
    certain = set()
    n_columns = 0
    for label, column in _numeric_columns(schema, matrix, y):
        n_columns += 1
        row = int(np.abs(2 * column - column.sum()).argmin())
        total = column[row]
        rest = np.delete(column, row)
        miss = abs(total - rest.sum()) / max(abs(total), 1e-300)
        if miss <= ROUNDING and abs(total) > PRECISE and not np.isclose(rest, total).any():
            sums[row].append(label)
            is_at_an_end = row in (0, len(rest))
            if abs(total) > TOWERING * np.abs(rest).max() and (is_at_an_end or miss <= PRECISE):
                certain.add(row)
        elif _has_a_rough_total(column):
            large[int(column.argmax())].append(label)
    # One column can agree by chance, and a few among many.
    enough = max(2, n_columns / 2)
    for row in [*sums, *large]:
        if row in certain or len(sums[row]) >= enough or _has_a_caption(table, row):
            raise ValueError(
                f"Row {row} holds the totals of other rows, in {(sums[row] + large[row])[:5]}. "
                "Drop it, and any subtotals, from X and y; read_csv's skipfooter=1 leaves out a "
                "file's last row."
            )
    for row, labels in large.items():
        if len(labels) >= enough:
            warnings.warn(
                f"Row {row} is about as large as all other rows together, in {labels[:5]}. If it "
                "holds a table's totals, drop it, and any subtotals.",
                UserWarning,
                stacklevel=2,
            )


def _has_a_rough_total(column: np.ndarray) -> bool:
    """Where signs differ, any value is about the sum."""
    if column.min() < 0 or np.count_nonzero(column) <= MIN_ROUGH_TERMS:
        return False
    rest = column.sum() - column.max()
    low, high = ROUGH_RATIOS
    return low * rest <= column.max() <= high * rest


def _has_a_caption(table: Any, row: int) -> bool:
    if not isinstance(table, pd.DataFrame):
        return False
    cells = [table.index[row], *table.iloc[row]]
    return any(isinstance(cell, str) and _CAPTION.fullmatch(cell.strip()) for cell in cells)


def _numeric_columns(
    schema: Schema, matrix: np.ndarray, y: np.ndarray
) -> Iterator[tuple[Any, np.ndarray]]:
    """Those with enough to sum, with zero for a gap and at most 1 in size."""
    numbers = [j for j in range(len(schema.labels)) if schema.kind(j) == NUMBER]
    columns = [(schema.labels[j], matrix[:, j]) for j in numbers]
    if y.dtype.kind in "iuf":
        columns += [("y", output) for output in y.reshape(len(y), -1).T]
    for label, values in columns:
        column = np.nan_to_num(values.astype(np.float64))
        if np.count_nonzero(column) > MIN_TERMS and column.min() < column.max():
            yield label, column / np.abs(column).max()
