"""Decides what kind a column is, which a fit does once, and reads a column of numbers."""

import warnings
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sklearn_pear._tables._categories import Level, factorize, order_of
from sklearn_pear._tables._containers import LARGEST_EXACT
from sklearn_pear._tables._text import (
    KEEP,
    are_lookalike_codes,
    as_numbers,
    check_text_column,
    is_measurement,
    stripped,
    why_not_numbers,
)
from sklearn_pear._tables._times import time_kind
from sklearn_pear._typing import Label

NUMBER = "number"
CATEGORY = "category"
EMPTY = "empty"
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def infer_kind(label: Label, column: pd.Series, is_named: bool) -> str:
    """One of the three kinds above, DATE or DURATION.

    `is_named` says whether `categorical_features` lists the column.
    """
    if column.isna().all():
        return EMPTY
    if not is_named and holds_numbers(column):
        warn_of_lost_digits(label, column)
        return NUMBER
    found = infer_dtype(column.dropna())
    if found == "complex":
        raise ValueError(f"Complex data not supported; got it in column {label!r}.")
    if not is_named and (kind := time_kind(column)):
        return kind
    distinct = factorize(label, column)[1]
    values = stripped(distinct)
    if (values == "").all():
        return EMPTY
    if is_named or found == "categorical" or not values.str.contains(r"[\d;\t|,]").any():
        return CATEGORY
    if is_measurement(values):
        texts = stripped([value for value in distinct.tolist() if isinstance(value, str)])
        return CATEGORY if are_lookalike_codes(label, texts, len(column)) else NUMBER
    check_text_column(label, column)
    return CATEGORY


def ranking_of(label: Label, column: pd.Series) -> list[Level]:
    """The order along which a monotonic constraint holds in a categorical column."""
    if order := order_of(column):
        return order
    if infer_dtype(column.dropna()) == "boolean":
        return [False, True]
    raise ValueError(
        f"monotonic_cst constrains {label!r}, which is categorical and has no order. Give it one, "
        "with pd.Categorical(column, categories=[lowest, ..., highest], ordered=True) or a polars "
        "Enum, or leave it out."
    )


def holds_numbers(column: pd.Series) -> bool:
    if column.dtype != object:
        return infer_dtype(column) in _NUMERIC
    return infer_dtype(column.dropna()) in _NUMERIC


def read_numbers(label: Label, column: pd.Series) -> np.ndarray:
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


def check_finite(label: Label, numbers: np.ndarray) -> None:
    rows = np.flatnonzero(np.isinf(numbers))
    if len(rows):
        raise ValueError(
            f"Column {label!r} contains infinity: {numbers[rows[0]]} in row {rows[0]}. Replace it "
            "with a finite number, or with NaN if it is unknown."
        )


def warn_of_lost_digits(label: Label, column: pd.Series) -> None:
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
            stacklevel=2,
        )
