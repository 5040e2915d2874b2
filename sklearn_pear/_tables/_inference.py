"""What kind of column this is. A fit decides it once, and the schema keeps the answer."""

from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from sklearn_pear._tables._categories import factorize, order_of
from sklearn_pear._tables._numbers import holds_numbers, warn_of_lost_digits
from sklearn_pear._tables._text import (
    are_lookalike_codes,
    check_text_column,
    is_measurement,
    stripped,
)
from sklearn_pear._tables._times import time_kind

NUMBER = "number"
CATEGORY = "category"
EMPTY = "empty"


def infer_kind(label: Any, column: pd.Series, is_named: bool) -> str:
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


def ranking_of(label: Any, column: pd.Series) -> list[Any]:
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
