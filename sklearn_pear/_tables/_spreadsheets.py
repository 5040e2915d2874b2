"""Notices the parts of a spreadsheet that are no data: a title, a lost header, a row of totals.

Only what cannot be chance is an error. The rest is a warning.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from sklearn_pear._tables._inference import CATEGORY, NUMBER
from sklearn_pear._tables._schema import Schema
from sklearn_pear._typing import Label, Table

# A total is over this many times any other value. The last of 1, 2, 4, 8, ... is only twice.
_TIMES_THE_NEXT = 2.5
_SURE_TIMES_THE_NEXT = 10  # from here on, one column is evidence enough
_MIN_TERMS = 10  # different values, since among few small counts one can be the sum by chance
_EXACT = 1e-6  # the share by which a sum may be off
_ROUNDED = 1e-3  # the same, for a total that is shown with fewer digits
# After a split, or among subtotals, a total is not the sum, but between these multiples of it.
_ROUGH_RATIOS = (0.45, 10)
_MIN_ROUGH_TERMS = 50  # in fewer rows, a skewed column often has such a value
_CAPTION = re.compile(r"(grand |overall )?(totals?|totale|totaal|sum|summe|gesamt)\W*", re.I)


def check_header(table: Table, warn: bool = True) -> None:
    """pandas calls a column without a header "Unnamed: n". An empty one does no harm."""
    if not isinstance(table, pd.DataFrame):
        return
    if re.fullmatch("sep=.?", str(table.columns[0])):
        raise ValueError(
            f"The first column is called {table.columns[0]!r}, which is Excel's line above the "
            "header. Read the file with skiprows=1."
        )
    is_unnamed = [bool(re.fullmatch(r"Unnamed: \d+", str(label))) for label in table.columns]
    unnamed = table.loc[:, is_unnamed].dropna(axis=1, how="all")
    labels = list(unnamed.columns)
    # Below a title, the real header turns every column into text.
    are_text = all(dtype.kind in "OU" for dtype in unnamed.dtypes)
    if are_text and len(labels) >= max(2, is_unnamed.count(False) + 1):
        raise ValueError(
            f"Most columns have no name ({labels[:3]}), as when a title stands above the header. "
            "Read the file with skiprows= or header=, or name the columns."
        )
    if labels and warn:
        warnings.warn(
            f"Columns {labels} have no name and are used as features. If one is a saved index, "
            "read the file with index_col=0.",
            stacklevel=2,
        )


def warn_of_lost_header(schema: Schema, matrix: np.ndarray) -> None:
    """Names such as years or wavelengths pass, because they are not like their columns' values."""
    labels = [label for label in schema.labels if isinstance(label, str)]
    if len(labels) < len(schema.labels) or _are_consecutive(labels):
        return
    like_a_value = [
        label for j, label in enumerate(labels) if _is_like_a_value(schema, j, matrix[:, j])
    ]
    if len(like_a_value) > len(labels) / 2:
        warnings.warn(
            f"The names of the columns, such as {like_a_value[:3]}, look like a row of the data. "
            "If the file has no header, read it with header=None, or that row is lost.",
            stacklevel=2,
        )


def _are_consecutive(labels: list[str]) -> bool:
    """Whether the names are consecutive numbers, such as years or a frame's default names."""
    if not all(label.isdecimal() for label in labels):
        return False
    return bool((np.diff([float(label) for label in labels]) == 1).all())


def _is_like_a_value(schema: Schema, j: int, values: np.ndarray) -> bool:
    """Whether the name of column j could be one of its cells."""
    label = str(schema.labels[j])
    # read_csv turns the second "7" into "7.1", and the second "yes" into "yes.1".
    spellings = [label, label.rpartition(".")[0] or label]
    if schema.kind(j) == CATEGORY:
        return any(schema.finders[j].of_value(each) >= 0 for each in spellings)
    if schema.kind(j) != NUMBER:
        return False
    for spelling in spellings:
        with suppress(ValueError):
            number = float(spelling)
            low = np.nanmin(values)
            high = np.nanmax(values)
            slack = (high - low) / 4
            if low - slack <= number <= high + slack:
                return True
    return False


def check_for_totals(schema: Schema, table: Table, matrix: np.ndarray, y: np.ndarray) -> None:
    """Raise for a row that is the sum of the others, and warn of one that is about as large."""
    large = defaultdict(list)  # by row, the columns in which it is about the sum
    evidence: dict[int, int] = defaultdict(int)  # by row; 2 is enough
    n_columns = 0
    for label, column in _numeric_columns(schema, matrix, y):
        n_columns += 1
        row = int(column.argmax())
        rest = np.delete(column, row)
        if np.abs(rest).max() > 1 / _TIMES_THE_NEXT or len(np.unique(rest)) <= _MIN_TERMS:
            continue
        miss = abs(1 - rest.sum())
        if miss <= _ROUNDED or _sum_to_roughly_one(rest):
            large[row].append(label)
        if miss <= _EXACT:
            evidence[row] += 2 if np.abs(rest).max() < 1 / _SURE_TIMES_THE_NEXT else 1
    for row, labels in large.items():
        if evidence[row] >= 2 or _has_a_caption(table, row):
            raise ValueError(
                f"Row {row} holds the totals of other rows, in {labels[:5]}. Drop it, and any "
                "subtotals, from X and y."
            )
    for row, labels in large.items():
        if len(labels) >= max(2, n_columns / 2):
            warnings.warn(
                f"Row {row} is about as large as all other rows together, in {labels[:5]}. If it "
                "holds a table's totals, drop it, and any subtotals.",
                stacklevel=2,
            )


def _sum_to_roughly_one(terms: np.ndarray) -> bool:
    """Whether the terms sum to roughly 1. With mixed signs, that could be chance."""
    if terms.min() < 0 or np.count_nonzero(terms) < _MIN_ROUGH_TERMS:
        return False
    low, high = _ROUGH_RATIOS
    return bool(low <= 1 / terms.sum() <= high)


def _has_a_caption(table: Table, row: int) -> bool:
    if not isinstance(table, pd.DataFrame):
        return False
    cells = [table.index[row], *table.iloc[row]]
    return any(isinstance(cell, str) and _CAPTION.fullmatch(cell.strip()) for cell in cells)


def _numeric_columns(
    schema: Schema, matrix: np.ndarray, y: np.ndarray
) -> Iterator[tuple[Label, np.ndarray]]:
    """Each divided by its largest value in size, and with zero for a missing value."""
    numbers = [j for j in range(len(schema.labels)) if schema.kind(j) == NUMBER]
    columns = [(schema.labels[j], matrix[:, j]) for j in numbers]
    if y.dtype.kind in "iuf":
        columns += [("y", output) for output in y.reshape(len(y), -1).T]
    for label, values in columns:
        column = np.nan_to_num(values.astype(np.float64))
        if np.count_nonzero(column) > _MIN_TERMS and column.min() < column.max():
            yield label, column / column[np.abs(column).argmax()]
