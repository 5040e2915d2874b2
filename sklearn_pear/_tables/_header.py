"""Notices a file without a header, whose first row has become the names of the columns."""

import warnings
from contextlib import suppress

import numpy as np

from sklearn_pear._tables._inference import CATEGORY, NUMBER
from sklearn_pear._tables._schema import Schema


def warn_of_lost_header(schema: Schema, matrix: np.ndarray) -> None:
    """Names such as years or wavelengths pass, because they are not like their columns' values."""
    labels = schema.labels
    if not all(isinstance(label, str) for label in labels) or _count_up(labels):
        return
    like_a_value = [label for j, label in enumerate(labels) if _fits(schema, j, matrix[:, j])]
    if len(like_a_value) > len(labels) / 2:
        warnings.warn(
            f"The names of the columns, such as {like_a_value[:3]}, look like a row of the data. "
            "If the file has no header, read it with header=None, or that row is lost.",
            UserWarning,
            stacklevel=2,
        )


def _count_up(labels: list[str]) -> bool:
    """As those of a frame that was saved without names do, or years, or hours."""
    if not all(label.isdecimal() for label in labels):
        return False
    return bool((np.diff([float(label) for label in labels]) == 1).all())


def _fits(schema: Schema, j: int, values: np.ndarray) -> bool:
    label = schema.labels[j]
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
