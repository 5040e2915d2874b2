"""The levels of a categorical column, and which of them a cell holds."""

import math
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import compress
from numbers import Real
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from sklearn_pear._tables._containers import LARGEST_EXACT
from sklearn_pear._tables._rarity import MIN_PEOPLE, are_shared, count_people, singles_out
from sklearn_pear._tables._text import warn_of_near_duplicates
from sklearn_pear._typing import Label

Level: TypeAlias = str | float  # a category as plain data; it may also be an int or a bool

# Past this many levels, an input for each is slow and learns little. Then only the most frequent
# keep one, provided that enough others are left to fill pools.
_MANY_LEVELS = 1000
_MOST_KEPT = 40
_MIN_POOLED = 50
_SHORT_SCALE = 10  # grades; a longer order may be a list of people
_JSON_DECIMALS = 10  # pandas' to_json rounds to these
UNSEEN = -1.0
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


class HiddenLevels(TypedDict):
    """All that is kept of a column's rare levels."""

    n_rows: int
    share: float  # of the training rows
    are_numbers: bool


def key(value: Label) -> Level | None:
    """A category as plain data, without stray spaces. Blank text is missing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal) and value.is_finite() and abs(value) >= LARGEST_EXACT:
        return int(value)
    if isinstance(value, Real | Decimal):
        return value if type(value) is bool or type(value) is int else float(value)
    return str(value).strip() or None


def order_of(column: pd.Series) -> list[Level] | None:
    """The levels of an ordered category, from the lowest, whether or not they occur."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return None
    levels = dict.fromkeys(map(key, column.dtype.categories))
    return [level for level in levels if level is not None]


def is_exact_float(level: Level) -> bool:
    return not isinstance(level, str) and float(level) == level


def find_levels(
    label: Label, column: pd.Series, groups: np.ndarray | None, is_named: bool
) -> dict[str, Any]:
    """What a fit may store of a categorical column, by the fields of `Schema`.

    Nothing if the column is as good as empty, since fewer than five people fill it.
    """
    codes, levels = _sorted_levels(label, column)
    if singles_out(codes >= 0, groups):
        return {}
    warn_of_near_duplicates(f"Column {label!r}", levels)
    rows = count_people(codes, len(levels))
    has_long_tail = len(levels) > _MANY_LEVELS
    if has_long_tail or not is_named:
        _warn_of_identifiers(label, rows, len(column))
    is_shared = are_shared(codes, len(levels), groups)
    is_own = is_shared.copy()
    if has_long_tail and is_own.sum() >= _MOST_KEPT + _MIN_POOLED:
        is_own[np.argsort(-rows * is_own, kind="stable")[_MOST_KEPT:]] = False
    own = list(compress(levels, is_own))
    pooled = list(compress(levels, is_shared & ~is_own))

    order = order_of(column) or []
    lone = set(compress(levels, count_people(codes, len(levels), groups) == 1))
    merged = {} if pooled else _merge_rare_grades(order, own, lone)
    kept = {*own, *pooled, *merged}
    is_hidden = np.array([level not in kept for level in levels])
    found: dict[str, Any] = {"categories": own}
    if merged:
        found["merged"] = merged
    if n_rows := int(rows[is_hidden].sum()):
        are_numbers = all(map(is_exact_float, compress(levels, is_hidden)))
        share = n_rows / len(column)
        found["hidden"] = HiddenLevels(n_rows=n_rows, share=share, are_numbers=are_numbers)
    # The hidden levels share one code, if enough people stand behind them together.
    together = np.append(np.where(is_hidden, 0, -1), -1)[codes]
    if pooled or not own or are_shared(together, 1, groups)[0]:
        found["rare"] = pooled
    if order := [level for level in order if level in kept]:
        found["orders"] = order
    return found


def padded_texts(label: Label, column: pd.Series, levels: list[Level]) -> dict[str, Level | None]:
    """The cells with surrounding spaces that are read as one of the levels, or as missing."""
    known = {None, *levels}
    texts = [each for each in factorize(label, column)[1].tolist() if isinstance(each, str)]
    return {str(text): key(text) for text in texts if text != text.strip() and key(text) in known}


def factorize(label: Label, column: pd.Series) -> tuple[np.ndarray, pd.Index]:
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

    def __init__(self, label: Label, levels: list[Level]) -> None:
        self._label = label
        self._exact: dict[Level, float] = {level: place for place, level in enumerate(levels)}
        self._floats = {level for level in levels if isinstance(level, float)}
        spelled = defaultdict(set)
        for place, level in enumerate(levels):
            for spelling in _spellings(level):
                spelled[spelling].add(place)
        self._spelled = dict(spelled)

    def of_value(self, value: Label) -> float:
        """The level's position, NaN for a missing value, or UNSEEN."""
        level = key(value)
        if level is None:
            return math.nan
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
    def _by_meaning(self) -> dict[str | pd.Timestamp, float]:
        places: dict[str | pd.Timestamp, float] = {}
        for level, place in self._exact.items():
            if isinstance(level, str):
                meaning = _meaning(level)
                places[meaning] = UNSEEN if meaning in places else place
        return places

    def _only(self, spelling: Hashable) -> float:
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


def _merge_rare_grades(order: list[Level], own: list[Level], lone: set[Level]) -> dict[Level, int]:
    """For each rare or unused grade of an ordered scale, the code of the nearest in `own`.

    A long order is no scale if most of it is rare. Nor is a text one of its grades if one person
    alone has it (it is `lone`) and it is over twice as long as the grades are: it may be a name.
    """
    is_long = len(order) > _SHORT_SCALE
    if not order or not own or (is_long and 2 * len(own) < len(order)):
        return {}
    place_of = {level: place for place, level in enumerate(order)}
    own_places = np.array([place_of.get(level, np.inf) for level in own])
    longest = max(len(str(level)) for level in own)
    return {
        level: int(np.abs(own_places - place).argmin())
        for level, place in place_of.items()
        if level not in own and not (is_long and level in lone and len(str(level)) > 2 * longest)
    }


def _sorted_levels(label: Label, column: pd.Series) -> tuple[np.ndarray, list[Level]]:
    """Each cell's place among the levels, or -1 if it is missing, and the levels."""
    codes, values = factorize(label, column)
    found = [key(value) for value in values.tolist()]
    numbers: set[Level] = {level for level in found if not isinstance(level, str | None)}
    if numbers:  # read_csv can leave both 2 and "2" in one column
        found = [_parsed(each) if each and _parsed(each) in numbers else each for each in found]
    present = {level for level in found if level is not None}
    levels = sorted(present, key=lambda level: (isinstance(level, str), level))
    places: dict[Level | None, int] = {level: place for place, level in enumerate(levels)}
    return np.array([places.get(level, -1) for level in [*found, None]])[codes], levels


def _warn_of_identifiers(label: Label, rows_by_level: np.ndarray, n_rows: int) -> None:
    few = rows_by_level[rows_by_level < MIN_PEOPLE]
    if len(few) > 20 and few.sum() > 0.75 * n_rows:
        warnings.warn(
            f"Column {label!r} has a different value in nearly every row, so little can be learned "
            "from it. If it is an ID, drop it; if it holds amounts or dates, convert it.",
            stacklevel=2,
        )


def _spellings(level: Level) -> Iterable[Hashable]:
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


def _meaning(text: str) -> str | pd.Timestamp:
    """One form for all the ways to save a text. macOS saves a letter and its accent apart."""
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return pd.Timestamp(text)
    return unicodedata.normalize("NFC", text)


def _rounded(number: float) -> float:
    """A tiny number is left as it is, so that it is not taken for zero."""
    return round(number, _JSON_DECIMALS) or number


def _parsed(level: Level) -> Level:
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
