"""The levels of a categorical column, and the code of each cell."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._text import warn_of_near_duplicates

MAX_CATEGORIES = 1000
# In a column of more than FEW_LEVELS, those with under MIN_ROWS share one input.
FEW_LEVELS, MIN_ROWS = 10, 5
UNSEEN = -1.0


def key(value: Any) -> Any:
    """A category as plain data, without stray spaces. Blank text is missing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Real | Decimal):
        return value if type(value) in (bool, int) else float(value)
    return str(value).strip() or None


def find_levels(
    label: Any, column: pd.Series, weights: np.ndarray | None, is_named: bool
) -> tuple[list[Any], list[Any]]:
    """The levels with an input of their own, and the rare ones."""
    codes, values = factorize(label, column)
    rows = np.bincount(codes + 1)[1:]
    if weights is not None:  # a heavy row stands for several
        rows = np.maximum(rows, np.bincount(codes + 1, weights / weights.mean())[1:])
    counts = Counter[Any]()
    numbers = {level for level in map(key, values) if not isinstance(level, str)}
    for level, count in zip(map(key, values), rows, strict=True):
        # read_csv can leave both 2 and "2" in one column.
        counts[_parsed(level) if _parsed(level) in numbers else level] += count
    counts.pop(None, None)
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {label!r} has {len(counts):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Drop it if it is an ID, or group its rare values."
        )
    warn_of_near_duplicates(f"Column {label!r}", counts)
    levels = sorted(counts, key=lambda level: (isinstance(level, str), level))
    rare = [level for level in levels if counts[level] < MIN_ROWS and len(levels) > FEW_LEVELS]
    if not is_named and len(rare) > 20 and sum(map(counts.__getitem__, rare)) > 0.75 * len(column):
        warnings.warn(
            f"Column {label!r} has a different value in nearly every row, so little can be learned "
            "from it. If it is an ID, drop it; if it holds amounts or dates, convert it.",
            UserWarning,
            stacklevel=2,
        )
    return [level for level in levels if level not in rare], rare


def factorize(label: Any, column: pd.Series) -> tuple[np.ndarray, Any]:
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Each value of the X argument must be a string or a number; column {label!r} holds "
            f"another kind ({error})."
        ) from error


class Codes:
    """The rare levels share the code after the others."""

    def __init__(self, levels: list[Any], rare: list[Any]) -> None:
        self.known: dict[Any, float] = {None: math.nan, **dict.fromkeys(rare, len(levels))}
        self.known |= {level: code for code, level in enumerate(levels)}
        # A file whose cells all look like numbers gives 2 where training saw "2", or the reverse.
        spellings = Counter(map(_parsed, self.known))
        self.parsed = {
            _parsed(level): code
            for level, code in self.known.items()
            if spellings[_parsed(level)] == 1
        }

    def of_value(self, value: Any) -> float:
        level = key(value)
        return self.known[level] if level in self.known else self.parsed.get(_parsed(level), UNSEEN)

    def of_column(self, column: pd.Series) -> np.ndarray:
        positions, values = factorize(column.name, column)
        # A missing cell has position -1, which picks the NaN at the end.
        return np.array([*map(self.of_value, values), np.nan])[positions]


def _parsed(level: Any) -> Any:
    """What read_csv makes of a level in a column that holds nothing else."""
    if isinstance(level, str):
        if level.lower() in ("true", "false"):
            return level.lower() == "true"
        for parse in (int, float):
            with suppress(ValueError):
                return number if math.isfinite(number := parse(level)) else level
    return level
