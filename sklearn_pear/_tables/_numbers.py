"""A column that the fit took for numbers, however it is held now."""

import warnings
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sklearn_pear._tables._containers import LARGEST_EXACT
from sklearn_pear._tables._text import KEEP, as_numbers, stripped, why_not_numbers

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def holds_numbers(column: pd.Series) -> bool:
    if column.dtype != object:
        return infer_dtype(column) in _NUMERIC
    return infer_dtype(column.dropna()) in _NUMERIC


def read_numbers(label: Any, column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    cells = pd.Series(column.to_numpy(dtype=object), dtype=object).dropna()
    is_number = np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in cells], bool)
    texts = stripped(column)[~is_number]
    parsed = as_numbers(texts)
    unread = texts[parsed.isna() & (texts != "")]
    if len(unread):
        cause = why_not_numbers(label, column)
        raise ValueError(
            f"Column {label!r} held numbers in training; got {unread.iloc[0]!r}. {cause}."
        )
    numbers = np.full(len(column), np.nan)
    numbers[cells.index[is_number]] = cells[is_number].to_numpy(dtype=np.float64)
    numbers[texts.index] = parsed
    return numbers


def check_finite(label: Any, numbers: np.ndarray) -> None:
    rows = np.flatnonzero(np.isinf(numbers))
    if len(rows):
        raise ValueError(
            f"Column {label!r} contains infinity: {numbers[rows[0]]} in row {rows[0]}. Replace it "
            "with a finite number, or with NaN if it is unknown."
        )


def warn_of_lost_digits(label: Any, column: pd.Series) -> None:
    """For whole numbers that differ, but are one float."""
    if column.dtype.kind == "f":
        return
    present = column.dropna()
    floats = present.to_numpy(dtype=np.float64)
    if np.abs(floats).max() < LARGEST_EXACT:
        return
    if len(np.unique(floats)) < present.nunique():
        warnings.warn(
            f"Column {label!r} has whole numbers past 2**53, and as numbers some of them cannot be "
            f"told apart. {KEEP}",
            UserWarning,
            stacklevel=2,
        )
