"""Notices a header that is none: a title above it, or the first row of a file without one."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sklearn_pear._tables._inference import CATEGORY, NUMBER
from sklearn_pear._tables._schema import Schema


def check_header(labels: Sequence[Any], warn: bool = True) -> None:
    """pandas calls a column without a header "Unnamed: n"."""
    if len(labels) and re.fullmatch("sep=.?", str(labels[0])):
        raise ValueError(
            f"The first column is called {labels[0]!r}, which is Excel's line above the header. "
            "Read the file with skiprows=1."
        )
    unnamed = [label for label in labels if re.fullmatch(r"Unnamed: \d+", str(label))]
    if len(unnamed) >= max(2, len(labels) - 1) or len(unnamed) > max(2, len(labels) / 2):
        raise ValueError(
            f"Most columns have no name ({unnamed[:3]}), as when a title stands above the header. "
            "Read the file with skiprows= or header=, or name the columns."
        )
    if unnamed and warn:
        warnings.warn(
            f"Columns {unnamed} have no name and are used as features. If one is a saved index, "
            "read the file with index_col=0.",
            UserWarning,
            stacklevel=2,
        )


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
