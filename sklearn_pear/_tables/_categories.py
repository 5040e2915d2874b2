"""The levels of a categorical column, and which of them a cell holds."""

import math
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._containers import LARGEST_EXACT
from sklearn_pear._tables._text import warn_of_near_duplicates

# In a column of more than FEW_LEVELS, those with under MIN_ROWS are rare, and share inputs.
FEW_LEVELS = 10
MIN_ROWS = 5
# In a column of more than MANY_LEVELS, so are all but the MOST_KEPT most frequent.
MANY_LEVELS = 1000
MOST_KEPT = 40
JSON_DECIMALS = 10  # pandas' to_json rounds to these
UNSEEN = -1.0
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


def key(value: Any) -> Any:
    """A category as plain data, without stray spaces. Blank text is missing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal) and value.is_finite() and abs(value) >= LARGEST_EXACT:
        return int(value)
    if isinstance(value, Real | Decimal):
        return value if type(value) in (bool, int) else float(value)
    return str(value).strip() or None


def order_of(column: pd.Series) -> list[Any] | None:
    """The levels of an ordered category, from the lowest, whether or not they occur."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return None
    levels = dict.fromkeys(map(key, column.dtype.categories))
    return [level for level in levels if level is not None]


def find_levels(
    label: Any, column: pd.Series, weights: np.ndarray | None, is_named: bool
) -> tuple[list[Any], list[Any]]:
    """The levels with an input of their own, and the rare ones."""
    counts = _count_levels(label, column, weights)
    warn_of_near_duplicates(f"Column {label!r}", counts)
    levels = sorted(counts, key=lambda level: (isinstance(level, str), level))
    if len(levels) <= FEW_LEVELS:
        return levels, []
    has_long_tail = len(levels) > MANY_LEVELS
    if has_long_tail or not is_named:
        _warn_of_identifiers(label, counts, len(column))
    frequent = [level for level in levels if counts[level] >= MIN_ROWS]
    if has_long_tail:
        frequent = sorted(frequent, key=counts.__getitem__, reverse=True)[:MOST_KEPT]
    kept = set(frequent)
    own = [level for level in levels if level in kept]
    rare = [level for level in levels if level not in kept]
    return own, rare


def factorize(label: Any, column: pd.Series) -> tuple[np.ndarray, Any]:
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError) as error:  # the second is pyarrow's
        raise TypeError(
            f"Each value of the X argument must be a string or a number; column {label!r} holds "
            f"another kind ({error})."
        ) from error


class Levels:
    """Finds a cell among a column's levels, also after a file has changed its type or rounded it.

    Two texts that differ are the same level only if they are one date, or the same letters in
    another Unicode form. A spelling that fits two levels fits none.
    """

    def __init__(self, label: Any, levels: list[Any]) -> None:
        self._label = label
        self._exact: dict[Any, float] = {level: place for place, level in enumerate(levels)}
        self._exact[None] = math.nan
        self._floats = {level for level in levels if isinstance(level, float)}
        spelled = defaultdict(set)
        for place, level in enumerate(levels):
            for spelling in _spellings(level):
                spelled[spelling].add(place)
        self._spelled = dict(spelled)

    def of_value(self, value: Any) -> float:
        """The level's position, NaN for a gap, or UNSEEN."""
        level = key(value)
        if isinstance(level, int | float) and abs(level) >= LARGEST_EXACT:
            return self._of_long_code(level)
        if level in self._exact:
            return self._exact[level]
        parsed = _parsed(level)
        if isinstance(parsed, str):
            return self._by_meaning.get(_meaning(parsed), UNSEEN)
        if isinstance(level, str) and not isinstance(parsed, bool):
            return self._exact.get(parsed, UNSEEN)
        return self._only(parsed if parsed in self._spelled else _rounded(parsed))

    def of_column(self, column: pd.Series) -> np.ndarray:
        positions, values = factorize(self._label, column)
        found = [self.of_value(value) for value in values.tolist()]
        # A missing cell has position -1, which picks the NaN at the end.
        return np.array([*found, np.nan])[positions]

    @cached_property
    def _by_meaning(self) -> dict[Any, float]:
        places: dict[Any, float] = {}
        for level, place in self._exact.items():
            if isinstance(level, str):
                meaning = _meaning(level)
                places[meaning] = UNSEEN if meaning in places else place
        return places

    def _only(self, spelling: Any) -> float:
        places = self._spelled.get(spelling, ())
        return next(iter(places)) if len(places) == 1 else UNSEEN

    def _of_long_code(self, level: float) -> float:
        if isinstance(level, float):
            if len(self._spelled.get(("long", level), ())) > 1:
                raise ValueError(
                    f"Column {self._label!r} has the code {level!r} as a float, which cannot tell "
                    "apart its codes past 2**53. Read the column with dtype='Int64' or dtype=str."
                )
            return self._exact.get(level, self._only(("long", level)))
        if level in self._exact:
            return self._exact[level]
        if float(level) in self._floats:  # training saw it as a float
            return self._exact[float(level)]
        return self._only(level)


def _count_levels(label: Any, column: pd.Series, weights: np.ndarray | None) -> Counter[Any]:
    codes, values = factorize(label, column)
    rows = np.bincount(codes + 1)[1:]
    if weights is not None:  # a heavy row stands for several
        rows = np.maximum(rows, np.bincount(codes + 1, weights / weights.mean())[1:])
    levels = [key(value) for value in values.tolist()]
    numbers = {level for level in levels if not isinstance(level, str | None)}
    counts = Counter[Any]()
    for level, count in zip(levels, rows.tolist(), strict=True):
        # read_csv can leave both 2 and "2" in one column.
        is_number = bool(numbers) and _parsed(level) in numbers
        counts[_parsed(level) if is_number else level] += count
    counts.pop(None, None)
    return counts


def _warn_of_identifiers(label: Any, counts: Counter[Any], n_rows: int) -> None:
    few = [count for count in counts.values() if count < MIN_ROWS]
    if len(few) > 20 and sum(few) > 0.75 * n_rows:
        warnings.warn(
            f"Column {label!r} has a different value in nearly every row, so little can be learned "
            "from it. If it is an ID, drop it; if it holds amounts or dates, convert it.",
            UserWarning,
            stacklevel=2,
        )


def _spellings(level: Any) -> Iterable[Any]:
    """The values that a level can come back as, from CSV, JSON or another dtype."""
    parsed = _parsed(level)
    if isinstance(parsed, str):
        return
    yield parsed
    if abs(parsed) >= LARGEST_EXACT:
        yield "long", float(parsed)
    elif parsed % 1:
        single = np.float32(parsed)
        yield _rounded(parsed)
        yield _rounded(float(single))
        if float(single) == parsed:
            yield _rounded(float(str(single)))


def _meaning(text: str) -> Any:
    """What all ways to save a text share. macOS parts a letter from its accent."""
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return pd.Timestamp(text)
    return unicodedata.normalize("NFC", text)


def _rounded(number: Any) -> Any:
    """A tiny number is left as it is, so that it is not taken for zero."""
    return round(number, JSON_DECIMALS) or number


def _parsed(level: Any) -> Any:
    """What read_csv makes of a level in a column that holds nothing else."""
    if not isinstance(level, str):
        return level
    if level.lower() in ("true", "false"):
        return level.lower() == "true"
    for parse in (int, float):
        with suppress(ValueError, OverflowError):
            number = parse(level)
            return number if math.isfinite(number) else level
    return level
