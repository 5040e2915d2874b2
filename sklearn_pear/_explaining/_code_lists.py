"""The user's values for the codes of a categorical column."""

from numbers import Real

import numpy as np
import pandas as pd

from sklearn_pear._tables._column_reader import ColumnReader


def list_values(background: pd.Series, rows: pd.Series, reader: ColumnReader | None) -> pd.Series:
    """Each level once, as it first appears, in a dtype of the user's that holds them all."""
    if background.dtype == rows.dtype:
        return _distinct(pd.concat([background, rows], ignore_index=True), reader)
    both = pd.concat([background.astype(object), rows.astype(object)], ignore_index=True)
    values = _distinct(both, reader)
    dtypes = [each.dtype for each in (rows, background) if each.dtype.name == "category"]
    for dtype in dtypes:
        if values.dropna().isin(dtype.categories).all():
            return values.astype(dtype)
    if reader:
        return values  # it takes any dtype, and floats would merge long codes
    return values.infer_objects().astype("category") if dtypes else values.infer_objects()


def add_known_values(values: pd.Series, reader: ColumnReader, only_numbers: bool) -> pd.Series:
    """Append the levels that the model knows and the table lacks."""
    rare = [] if reader.rare_value is None else [reader.rare_value]
    known = pd.Series([*reader.known_values(), *rare], dtype=object)
    if only_numbers:
        known = known[[isinstance(value, Real) for value in known]]
    lacking = known[find_codes(values, known, reader) < 0]
    if not len(lacking):
        return values
    extended = pd.concat([values.astype(object), lacking], ignore_index=True)
    if values.dtype.name == "category" and lacking.dropna().isin(values.dtype.categories).all():
        return extended.astype(values.dtype)
    return extended


def put_in_order(values: pd.Series, reader: ColumnReader | None) -> pd.Series | None:
    """From the lowest level to the highest, and then the gap. None if there is no order."""
    if reader:
        ranks = reader.ordinals(values)
    elif values.dtype.name == "category" and values.dtype.ordered:
        ranks = np.where(values.isna(), np.nan, values.cat.codes)
    else:
        ranks = None
    return None if ranks is None else values.iloc[np.argsort(ranks, kind="stable")]


def find_codes(values: pd.Series, column: pd.Series, reader: ColumnReader | None) -> np.ndarray:
    """The position of each cell among `values`, or -1."""
    known = pd.Index(_levels(values, reader), dtype=object)
    return known.get_indexer(pd.Index(_levels(column, reader), dtype=object))


def _distinct(column: pd.Series, reader: ColumnReader | None) -> pd.Series:
    return column[~pd.Series(_levels(column, reader), dtype=object).duplicated()]


def _levels(column: pd.Series, reader: ColumnReader | None) -> np.ndarray:
    if reader:
        return reader.levels(column)
    return np.where(column.isna(), np.array(None), column.to_numpy(dtype=object))
